//! The fallback for a machine that forbids user namespaces: the usher is a child of the host's, with nothing around it.
//!
//! Landlock lets the kernel itself do no more than run programs and bind sockets, and keeps other processes from being
//! traced. All else is the steward's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pinfold_policy::{Access, Reach, SafetyPolicy};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::thread::{CapabilitySet, capabilities};

use super::{EXECUTABLE, Means, Venue};
use crate::executor::{ExecutorError, Job};
use crate::files::Grounds;
use crate::native::landlock::{self, Abi};
use crate::outcome::{Enforced, Outcome};
use crate::scratch::Scratch;
use crate::survey::{Kind, Node, survey};

pub(in crate::native) const NO_NAMESPACES: &str = "there are no user namespaces here";
const IN_A_COPY: &str =
    "it runs in a copy of the workspace, and an absolute path shows the real one to `stat`, `cd` and `exec`";
const OWN_FOLDERS: &str =
    "the private folders are on disk, and what it makes in /tmp or /dev/shm is the host's until the run ends";
const OWN_LOOPBACK: &str = "its servers are on a loopback address of their own, and it has no UDP";

/// The topmost paths at or in which the rules allow `access`.
fn tops<'a>(node: &'a Node, access: Access, found: &mut Vec<&'a Path>) {
    let is_awaited = |child: &Node| child.kind == Kind::Absent && child.leads_to(access);
    if node.inside.contains(access) || node.opens_by_glob || node.children.iter().any(is_awaited) {
        found.push(&node.path);
    } else {
        node.children.iter().for_each(|child| tops(child, access, found));
    }
}

fn ruleset(abi: Abi, root: &Node, grounds: &Grounds) -> io::Result<OwnedFd> {
    let ruleset = abi.ruleset()?;
    for (access, bits) in [(Access::READ, landlock::RUNNING), (Access::WRITE, landlock::BINDING)] {
        let mut paths: Vec<&Path> = grounds
            .own
            .iter()
            .chain(&grounds.commons)
            .chain(grounds.copies.iter().map(|(_, copy)| copy))
            .map(PathBuf::as_path)
            .collect();
        tops(root, access, &mut paths);
        for path in paths {
            // A rule that can't be added only leaves something closed.
            let file = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
            file.and_then(|file| landlock::allow(ruleset.as_fd(), file.as_fd(), bits)).ok();
        }
    }
    Ok(ruleset)
}

/// `why` says what is wrong with namespaces here.
pub(in crate::native) fn run_bare(
    (job, policy): (&Job, &SafetyPolicy),
    program: PathBuf,
    (abi, may_use_cgroups): (Abi, bool),
    why: &str,
) -> Result<Outcome, ExecutorError> {
    if !Path::new("/proc/thread-self/children").exists() {
        let cause = "without them it needs a kernel that lists a process's children (CONFIG_PROC_CHILDREN)";
        return Err(ExecutorError::Unavailable(format!("{NO_NAMESPACES} (pinfold {why}), and {cause}")));
    }
    let thorough = Vec::from_iter(policy.machine().home.as_deref());
    let (survey, scratch) =
        (survey(&policy.allow_filesystem, &[], &thorough)?, Scratch::new(policy.machine(), "n", |_| ())?);
    let kept_home = job.kept_home(policy)?;
    let own = [scratch.path.clone()].into_iter().chain(kept_home.clone()).collect();
    let grounds = Grounds::on_the_host(own, job.copies()?);
    let (socket, its_end) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).map_err(io::Error::from)?;
    let is_limited = policy.allow_network.reach() != Reach::Everything;
    let notes = [
        Some(format!("{NO_NAMESPACES} (pinfold {why})")),
        Some(OWN_FOLDERS.to_owned()),
        is_limited.then(|| OWN_LOOPBACK.to_owned()),
        job.stage.as_ref().map(|_| IN_A_COPY.to_owned()),
    ];
    let venue = Venue {
        socket,
        ruleset: Some(ruleset(abi, &survey, &grounds)?),
        grounds,
        survey: &survey,
        scratch: (&scratch, &scratch.path),
        kept_home: kept_home.map(|home| (home.clone(), home)),
        environment: policy.env.clone(),
        programs: vec![program],
        // Root can then look into the folders that it may work in.
        capabilities: (capabilities(None).map_err(io::Error::from)?.effective & CapabilitySet::DAC_OVERRIDE).bits(),
        means: Means::Own { may_use_cgroups, has_namespaces: false },
        enforced: Enforced {
            layers: vec!["landlock", "seccomp"],
            notes: notes.into_iter().flatten().collect(),
            ..Enforced::default()
        },
    };
    let executable = crate::native::init::in_memory(EXECUTABLE)?;
    let mut usher = Command::new(format!("/proc/self/fd/{}", executable.as_raw_fd()))
        .env_clear()
        .stdin(its_end)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| {
            ExecutorError::Unavailable(format!("can't start a process from memory ({error}); see `vm.memfd_noexec`"))
        })?;
    let outcome = venue.run(job, policy);
    usher.wait()?;
    outcome
}
