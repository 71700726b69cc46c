//! What every executor is given, and what it promises.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use pinfold_policy::{ExecutorName, Home, RuleRef, SafetyPolicy};
use serde::Serialize;

use crate::outcome::Outcome;
use crate::report::{Observer, Witness, lock};

/// Runs programs in a sandbox. `tests/contract` holds each executor to the same behaviour.
pub trait Executor: Send + Sync {
    /// Runs `job` to its end, after which none of its processes is left.
    ///
    /// The executor enforces all of `policy`, or starts nothing and names what it can't enforce.
    fn run(&self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError>;

    /// Tries each feature that it relies on. `policy` is one that lets the system's `true` run.
    fn probe(&self, policy: &SafetyPolicy) -> Vec<Feature>;
}

/// The executor of that name, if this system has it.
pub fn executor(name: ExecutorName) -> Result<Box<dyn Executor>, ExecutorError> {
    match name {
        #[cfg(target_os = "linux")]
        ExecutorName::Native => Ok(Box::new(crate::Native::default())),
        #[cfg(target_os = "linux")]
        ExecutorName::Docker => Ok(Box::new(crate::Docker::default())),
        #[cfg(all(target_os = "linux", feature = "wasm"))]
        ExecutorName::Wasm => Ok(Box::new(crate::Wasm::default())),
        #[cfg(all(target_os = "linux", feature = "microvm"))]
        ExecutorName::Firecracker => Ok(Box::new(crate::MicroVm::new(crate::Launcher::Firecracker))),
        #[cfg(all(target_os = "linux", feature = "microvm"))]
        ExecutorName::Qemu => Ok(Box::new(crate::MicroVm::new(crate::Launcher::Qemu))),
        _ => Err(ExecutorError::Unavailable(
            "this executor needs Linux, and a pinfold that was built with it".to_owned(),
        )),
    }
}

/// Whether a sandbox under `policy` has this machine's programs, rather than some of its own.
pub fn has_the_hosts_programs(policy: &SafetyPolicy) -> bool {
    match policy.executor {
        #[cfg(all(target_os = "linux", feature = "microvm"))]
        ExecutorName::Firecracker | ExecutorName::Qemu => crate::MicroVm::has_the_hosts_system(policy.machine()),
        other => other == ExecutorName::Native,
    }
}

/// What a microVM's guest is built from.
#[derive(Clone, Debug, Default)]
pub struct GuestRecipe {
    /// A kernel's image, or its Debian package. Without one, the distribution's is fetched.
    pub kernel: Option<PathBuf>,
    /// The folder with an image's modules, if that isn't the usual one.
    pub modules: Option<PathBuf>,
    /// A folder that is to be its system, in place of this machine's.
    pub root: Option<PathBuf>,
    /// Or a container image.
    pub image: Option<String>,
    /// Whether QEMU is to emulate the processor, rather than use KVM.
    pub emulate: bool,
}

/// A program to run, and how to talk to it.
#[derive(Clone, Default)]
pub struct Job {
    /// The program and its arguments, passed on byte for byte.
    pub command: Vec<OsString>,
    /// Where it starts: absolute, and without symlinks.
    pub folder: PathBuf,
    /// Its standard input.
    pub input: Input,
    /// Its standard output and error.
    pub output: Output,
    /// The folder that serves as its home under `home = "session"`.
    pub session_home: Option<PathBuf>,
    /// Whether pip is to install into that home. It would otherwise write to Python's own folder, or refuse to.
    pub keeps_packages: bool,
    /// A way to signal it.
    pub control: Option<Control>,
    /// Hears of each violation as it happens.
    pub observer: Option<Arc<dyn Observer>>,
    /// Hears of the files and hosts that it uses, which slows it.
    pub witness: Option<Witness>,
    /// Makes a filter for each stream of its output. The limits on output count what that gives.
    pub filter: Option<Arc<dyn Fn() -> Filter + Send + Sync>>,
    /// Makes it a server, with this in place of `input` and of its standard output.
    pub channel: Option<Arc<Channel>>,
    /// Takes its changes. Its policy is then one that this has loosened.
    #[cfg(target_os = "linux")]
    pub stage: Option<Arc<crate::Stage>>,
    /// Where the native executor looks for a sandbox that stands already, and leaves one for the next such job.
    #[cfg(target_os = "linux")]
    pub spares: Option<Arc<crate::Spares>>,
}

#[cfg(target_os = "linux")]
impl Job {
    /// Its staged trees, each with a copy of it.
    pub(crate) fn copies(&self) -> Result<Vec<(PathBuf, PathBuf)>, ExecutorError> {
        self.stage.as_ref().map_or(Ok(Vec::new()), |stage| stage.copies())
    }

    /// The home that is kept for its session, if it is to have one.
    pub(crate) fn kept_home(&self, policy: &SafetyPolicy) -> io::Result<Option<PathBuf>> {
        let session = self.session_home.as_ref().filter(|_| policy.home == Some(Home::Session));
        session.map(|home| crate::scratch::private_folder(home).and_then(|()| home.canonicalize())).transpose()
    }
}

/// The two ends of a server, which lasts for many calls.
pub struct Channel {
    pub(crate) input: PipeReader,
    pub(crate) output: Box<Listener>,
    pub(crate) probe: Mutex<Option<Box<dyn Fn() -> bool + Send>>>,
}

type Listener = dyn Fn(&[u8]) + Send + Sync;

impl Channel {
    /// `output` hears each chunk that the server writes, unfiltered and uncounted, on a thread of the sandbox's.
    pub fn new(input: PipeReader, output: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        Self { input, output: Box::new(output), probe: Mutex::default() }
    }

    /// `false` once the sandbox has ended, or is being ended because it no longer holds to its policy.
    pub fn is_sound(&self) -> bool {
        lock(&self.probe).as_ref().is_none_or(|probe| probe())
    }
}

/// Takes each chunk of a stream, with whether that has ended, and gives what is to be passed on.
pub type Filter = Box<dyn FnMut(&[u8], bool) -> Vec<u8> + Send>;

/// Where a program's standard input comes from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Input {
    /// Nowhere, as with `/dev/null`.
    #[default]
    Nothing,
    /// This process's standard input.
    Inherit,
    /// These bytes.
    Bytes(Vec<u8>),
}

/// Where a program's standard output and error go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// Into the outcome.
    #[default]
    Capture,
    /// To this process's own, as they are written.
    Inherit,
}

/// Signals a running program from another thread. One control serves one run at a time.
#[derive(Clone, Debug)]
pub struct Control(Arc<(PipeReader, PipeWriter, AtomicBool)>);

impl Control {
    /// A control that no run uses yet.
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(Arc::new((reader, writer, AtomicBool::new(false)))))
    }

    /// A control that passes on the signals that this process gets. They no longer end or suspend this process, so it
    /// suits a program that runs one command and exits.
    pub fn of_this_process() -> io::Result<Self> {
        let control = Self::new()?;
        #[cfg(target_os = "linux")]
        crate::native::signals::forward(control.0.1.try_clone()?.into())?;
        Ok(control)
    }

    /// Sends a signal to the program's process group.
    ///
    /// After `SIGHUP`, `SIGINT`, `SIGQUIT` or `SIGTERM` it has two seconds to exit, and then the whole tree is killed.
    pub fn signal(&self, number: i32) -> io::Result<()> {
        (&self.0.1).write_all(&[u8::try_from(number).map_err(|_| io::ErrorKind::InvalidInput)?])
    }

    /// Kills the run at once. One that still waits in the queue for approval stops waiting.
    pub fn cancel(&self) -> io::Result<()> {
        const SIGKILL: i32 = 9;
        self.0.2.store(true, Ordering::Relaxed);
        self.signal(SIGKILL)
    }

    #[doc(hidden)]
    pub fn is_cancelled(&self) -> bool {
        self.0.2.load(Ordering::Relaxed)
    }

    /// Takes a signal that has come while no program runs, and says whether it would have ended it.
    #[cfg(all(target_os = "linux", feature = "microvm"))]
    pub(crate) fn asks_to_end(&self) -> bool {
        let mut number = [0];
        let has_come = is_readable(self.signals()) && io::Read::read_exact(&mut self.signals(), &mut number).is_ok();
        has_come && ENDING_SIGNALS.contains(&number[0].into())
    }

    pub(crate) fn signals(&self) -> &PipeReader {
        &self.0.0
    }
}

/// SIGHUP, SIGINT, SIGQUIT, SIGKILL and SIGTERM.
#[cfg(all(target_os = "linux", any(feature = "wasm", feature = "microvm")))]
pub(crate) const ENDING_SIGNALS: [i32; 5] = [1, 2, 3, 9, 15];

#[cfg(all(target_os = "linux", feature = "microvm"))]
pub(crate) fn is_readable(file: impl std::os::fd::AsFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Why nothing was run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExecutorError {
    /// This machine lacks something. The text names it, and the fix.
    #[error("can't set up the sandbox, so nothing was run: {0}")]
    Unavailable(String),
    /// A rule or a limit can't be enforced. The text names it, and the fix.
    #[error("the sandbox can't enforce {0}")]
    Unenforceable(String),
}

/// Refuses the run if there is such a rule.
pub(crate) fn refuse(rule: Option<(RuleRef, &str)>, executor: &str) -> Result<(), ExecutorError> {
    rule.map_or(Ok(()), |(rule, why)| {
        Err(ExecutorError::Unenforceable(format!("{rule} on the {executor} executor: {why}")))
    })
}

impl ExecutorError {
    pub(crate) fn cause(self) -> String {
        let (Self::Unavailable(cause) | Self::Unenforceable(cause)) = self;
        cause
    }
}

impl From<io::Error> for ExecutorError {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// One thing that an executor relies on, as this machine has it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Feature {
    /// Such as `landlock`.
    pub name: &'static str,
    /// Whether it works in full.
    pub works: bool,
    /// Whether nothing runs without it.
    pub required: bool,
    /// What it gives here or, if it falls short, how to get more.
    pub detail: String,
}

impl Feature {
    pub(crate) fn of(name: &'static str, required: bool, found: Result<String, ExecutorError>) -> Self {
        let works = found.is_ok();
        let detail = found.unwrap_or_else(ExecutorError::cause);
        Self { name, works, required, detail }
    }
}
