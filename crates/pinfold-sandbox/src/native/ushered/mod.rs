//! A sandbox whose mounts don't hold the rules: a container, or a bare process where namespaces are forbidden.
//!
//! The usher starts its command under a seccomp filter, and the broker's steward makes its calls on files and sockets.

mod bare;
mod link;
#[path = "../../../usher/protocol.rs"]
mod protocol;

use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use pinfold_policy::{Environment, Reach, SafetyPolicy};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

pub(super) use self::bare::{NO_NAMESPACES, run_bare};
pub(crate) use self::link::{EXECUTABLE, Usher};
use super::attend::Started;
use super::broker::{Loopback, proxy_variables, ushered_sockets};
use super::furniture;
use super::landlock::Abi;
use super::limits::Limits;
pub(crate) use super::limits::Means;
use super::seccomp::{self, Filter};
use super::slots::{Slot, Slots};
use super::spawn::Init;
use super::step::c_string;
use super::streams::Streams;
use crate::executor::{ExecutorError, Job};
use crate::files::Grounds;
use crate::outcome::{Enforced, Outcome};
use crate::report::Report;
use crate::scratch::Scratch;
use crate::survey::Node;

/// How many seconds after the time-out the usher ends the command by itself.
const LATE: u64 = 2;

const NESTED: &str = "pinfold is inside a sandbox that already brokers its system calls, such as another pinfold's or \
    LXD's, and the kernel allows one broker only; run it outside";

const NOTES: [&str; 4] = [
    crate::files::UNDELETABLE,
    "pinfold makes each call on a file for the program, which is slower than mounts",
    "a denied path's size and times can be seen, and a program that races pinfold's check can run or watch it",
    "pinfold makes every connection, and refuses Unix datagram sockets",
];

/// What a steward must know.
pub(super) struct Ushered {
    pub grounds: Grounds,
    pub stand_ins: Vec<(PathBuf, String)>,
    pub own_loopback: Option<Loopback>,
}

/// Where the usher is.
pub(crate) struct Venue<'a> {
    /// The usher is at its other end.
    pub socket: OwnedFd,
    pub grounds: Grounds,
    pub survey: &'a Node,
    /// The run's own folder, and where the sandbox has that. Its home is in there.
    pub scratch: (&'a Scratch, &'a Path),
    /// The home that is kept for the session, and where the sandbox has that.
    pub kept_home: Option<(PathBuf, PathBuf)>,
    pub environment: Environment,
    /// The paths at which the program may be.
    pub programs: Vec<PathBuf>,
    pub ruleset: Option<OwnedFd>,
    pub capabilities: u64,
    pub means: Means,
    /// The executor, its layers, and its own notes.
    pub enforced: Enforced,
}

impl Venue<'_> {
    fn is_apart(&self) -> bool {
        self.grounds.shared.is_some()
    }

    /// Fills the home, and sets the variables that lead to the sandbox's own files.
    fn furnish(&mut self, job: &Job, policy: &SafetyPolicy) -> io::Result<Ushered> {
        let ((scratch, inside), reach) = (self.scratch, policy.allow_network.reach());
        let (real, own) =
            self.kept_home.take().map_or_else(|| scratch.folder("home").map(|it| (it, inside.join("home"))), Ok)?;
        let home = policy.real_home().filter(|home| !self.grounds.is_own(home)).map_or(own, Path::to_owned);
        furniture::fill_home(&real, policy, self.survey, !self.is_apart())?;

        let own_loopback = (!self.is_apart() && reach != Reach::Everything).then(Loopback::new);
        let tmp = if self.grounds.is_own(Path::new("/tmp")) {
            "/tmp".into()
        } else {
            scratch.folder("tmp").map(|_| inside.join("tmp"))?
        };
        let folder = self.grounds.stored(&job.folder).into_owned();
        self.environment.extend((reach == Reach::Listed).then(|| proxy_variables(own_loopback)).into_iter().flatten());
        let places =
            furniture::Places { home: &home, folder: &folder, tmp: &tmp, git_ignore: &inside.join("gitignore") };
        let ignored = places.announce((job, policy), self.survey, &mut self.environment);
        ignored.map(|patterns| fs::write(scratch.path.join("gitignore"), patterns)).transpose()?;

        let stand_in = |(name, text): (&str, String)| {
            let path = Path::new("/etc").join(name);
            let text = match (name, own_loopback) {
                ("resolv.conf", Some(_)) => text + "options use-vc\n",
                // Its loopback has no IPv6 address, and a server on `localhost` would try each.
                ("hosts", Some(_)) => text.split_inclusive('\n').filter(|line| !line.starts_with("::1")).collect(),
                _ => text,
            };
            (path.canonicalize().ok().filter(|_| !self.is_apart()).unwrap_or(path), text)
        };
        let stand_ins =
            furniture::stand_ins(policy, (&home, reach), !self.is_apart()).into_iter().map(stand_in).collect();
        Ok(Ushered { grounds: self.grounds.clone(), stand_ins, own_loopback })
    }

    pub(crate) fn run(mut self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError> {
        let (ushered, is_apart, slots) = (self.furnish(job, policy)?, self.is_apart(), Slots::new());
        let (limits, mut steps) = (Limits::new(policy, self.means)?, Vec::new());
        let (streams, ends) = Streams::new(
            job,
            &Path::new("/dev/ptmx").canonicalize().unwrap_or_default().to_string_lossy(),
            &mut steps,
        )?;
        let mut host = Slots::new();
        rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .and_then(|root| host.put(Slot::View, root))
            .and_then(|()| steps.iter().try_for_each(|step| step.run(&host)))
            .map_err(io::Error::from)?;
        streams.prepare(&host)?;
        let options = seccomp::Options {
            allow_subprocess: policy.allow_subprocess,
            fix_affinity: policy.max_cpus.is_some(),
            is_ushered: true,
            is_bare: !is_apart,
            ..Default::default()
        };
        let variables =
            self.environment.iter().map(|(name, value)| c_string([name.as_os_str(), value].join("=".as_ref())));
        let order = link::Command {
            programs: self.programs.iter().map(c_string).collect(),
            arguments: job.command.iter().map(c_string).collect(),
            environment: variables.collect(),
            folder: c_string(&*self.grounds.stored(&job.folder)),
            filter: Filter::new(options),
            capabilities: self.capabilities,
            deadline: policy.timeout.map_or(0, |timeout| timeout.as_secs().min(u32::MAX.into()) + LATE),
            has_terminal: host.get(Slot::Terminal).is_ok(),
        }
        .write()?;
        let ((gate_end, mut gate), (farewell, farewell_end)) = (io::pipe()?, io::pipe()?);
        let streams_ends =
            ends.iter().map(|end| end.descriptor(&host)).collect::<Result<Vec<_>, _>>().map_err(io::Error::from)?;
        let others = [order.as_fd(), gate_end.as_fd(), farewell_end.as_fd()]
            .into_iter()
            .chain(self.ruleset.as_ref().map(AsFd::as_fd));
        let started = Usher::start(self.socket, &Vec::from_iter(streams_ends.into_iter().chain(others)), is_apart);
        let (usher, [notices, command, pidfd]) = started.map_err(|errno| {
            ExecutorError::Unavailable(match errno {
                Errno::BUSY => NESTED.to_owned(),
                _ => format!("can't start a process under a seccomp filter that pinfold answers ({errno})"),
            })
        })?;
        drop((ends, farewell_end));
        let usher = Arc::new(usher);
        let _dismissal = Dismissal(Arc::clone(&usher));
        let init = Init { pidfd, farewell, usher: Some(Arc::clone(&usher)) };

        let terminal = [Slot::Master, Slot::Terminal].into_iter().filter_map(|slot| Some((slot, host.take(slot)?)));
        [(Slot::Notices, notices), (Slot::Command, command)]
            .into_iter()
            .chain(terminal)
            .try_for_each(|(slot, fd)| slots.put(slot, fd))
            .map_err(io::Error::from)?;
        let id = slots.command().ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let root =
            rustix::fs::open(format!("/proc/{}/root", id.as_raw_pid()), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        root.and_then(|root| slots.put(Slot::View, root))
            .and_then(|()| ushered_sockets(policy.allow_network.reach(), &usher, ushered.own_loopback, &slots))
            .map_err(|errno| ExecutorError::Unavailable(format!("can't reach into the sandbox ({errno})")))?;
        let mut limits = limits.on(&slots)?;
        gate.write_all(&[0])?;

        let notes = NOTES.into_iter().map(str::to_owned).chain(self.enforced.notes).collect();
        let enforced = super::notes::complete(Enforced { notes, ..self.enforced }, policy, &limits);
        let (at, report) = (Instant::now(), Arc::new(Report::new(job)));
        let (shields, brokered) = Default::default();
        // The kernel is trusted with no socket here.
        let started =
            Started { job, policy, at, init, slots, streams, abi: Abi(0), shields, brokered, ushered: Some(ushered) };
        Ok(started.see_through(&mut limits, &report, enforced, || ()).0)
    }
}

/// The sandbox's services may hold the usher's socket for a while yet.
struct Dismissal(Arc<Usher>);

impl Drop for Dismissal {
    fn drop(&mut self) {
        self.0.dismiss();
    }
}
