//! Starts a sandbox's processes without copying the host's memory, however large that is.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use rustix::thread::{CpuSet, futex, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::child::{self, Fittings, Launch, Stack};
use super::slots::Slots;
use super::step::{Step, c_string};
use super::{init, sys};
use crate::executor::{ExecutorError, Job};

const NO_NAMESPACES: &str = "it needs unprivileged user namespaces. Check the sysctl `user.max_user_namespaces`; \
    on Ubuntu, `kernel.apparmor_restrict_unprivileged_userns`; in a container, its seccomp profile";

/// What is known of a sandbox before its files are surveyed.
pub(super) struct Blueprint<'a> {
    pub job: &'a Job,
    pub program: &'a Path,
    /// The steps that furnish a private network. If there are none, the host's is shared.
    pub network: Vec<Step>,
}

pub(super) enum SpawnError {
    /// The sandbox stood, but the program couldn't be started in it.
    Program(Errno),
    Setup(ExecutorError),
}

impl<E: Into<ExecutorError>> From<E> for SpawnError {
    fn from(error: E) -> Self {
        Self::Setup(error.into())
    }
}

/// A sandbox's process 1. When it dies, the kernel kills every other.
pub(super) struct Init {
    pub pidfd: OwnedFd,
    pub farewell: PipeReader,
}

impl Init {
    pub(super) fn kill(&self) {
        process::pidfd_send_signal(&self.pidfd, Signal::KILL).ok();
    }

    /// Kills the sandbox, and returns when none of its processes is left.
    pub(super) fn end(&self) {
        self.kill();
        let any_kind = WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        retry_on_intr(|| process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED | any_kind)).ok();
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.end();
    }
}

/// The host's part in building a sandbox. It works while process 1 does.
pub(super) trait Builder {
    /// While process 1 makes the network.
    fn fit(&mut self) -> Result<Fittings, ExecutorError>;
    /// While process 1 runs the steps.
    fn meanwhile(&mut self);
    /// When the sandbox is built, and the command not yet started.
    fn finish(&mut self, init: Pid) -> io::Result<()>;
}

/// Returns once the command runs. The sandbox dies with the calling thread.
pub(super) fn spawn(plan: Blueprint<'_>, slots: &Slots, builder: &mut impl Builder) -> Result<Init, SpawnError> {
    let (farewell, farewell_end) = io::pipe()?;
    let words = || plan.job.command.iter().map(c_string);
    let launch = Launch {
        network: &plan.network,
        fittings: OnceLock::new(),
        slots,
        folder: c_string(&plan.job.folder),
        program: c_string(plan.program),
        arguments: words().collect(),
        as_script: [c_string("sh"), c_string(plan.program)].into_iter().chain(words().skip(1)).collect(),
        init: init::executable()?,
        farewell: farewell_end.into(),
        host: process::pidfd_open(process::getpid(), PidfdFlags::empty()).map_err(io::Error::from)?,
        command_stack: Stack::new(),
        turn: AtomicU32::new(child::HOST),
        phase: AtomicUsize::new(child::CONFINING),
        errno: AtomicI32::new(0),
    };
    let spaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
    let flags = spaces | libc::CLONE_PIDFD | libc::CLONE_CHILD_CLEARTID;
    let (stack, main, mut pidfd) = (Stack::new(), || launch.first(), -1 as c_int);
    let pid = {
        let _blocked = sys::SignalsBlocked::new();
        // SAFETY: This function returns only after `turn` says that the child has left this memory, or after `init`,
        // which is dropped before all that the child borrows, has killed and awaited it.
        unsafe { stack.start(flags, &main, &raw mut pidfd, launch.turn.as_ptr()) }
    };
    let pid = pid.map_err(|errno| unavailable(&format!("can't create namespaces ({errno}); {NO_NAMESPACES}")))?;
    // SAFETY: The clone succeeded, so the kernel put a new descriptor there.
    let init = Init { pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, farewell };

    let apart = Apart::new(pid);
    let fittings = builder.fit()?;
    let fittings = launch.fittings.get_or_init(|| fittings);
    // A child that has died can't be mapped, and has a better reason to give.
    let mapped =
        fittings.ids.map(pid).or_else(|error| if launch.errno.load(SeqCst) == 0 { Err(error) } else { Ok(()) });
    mapped.map_err(|error| unavailable(&format!("can't map the user's id ({error}); {NO_NAMESPACES}")))?;
    pass_turn(&launch.turn, || builder.meanwhile());
    drop(apart);
    if launch.turn.load(SeqCst) == child::HOST {
        builder.finish(pid)?;
        pass_turn(&launch.turn, || ());
    }
    let errno = Errno::from_raw_os_error(launch.errno.load(SeqCst).max(1));
    match launch.phase.load(SeqCst) {
        child::STARTED if launch.errno.load(SeqCst) == 0 => Ok(init),
        child::STARTED => {
            Err(unavailable(&format!("can't start process 1 from memory ({errno}); see `vm.memfd_noexec`")))
        }
        child::EXECUTING => Err(SpawnError::Program(errno)),
        child::ENTERING => Err(unavailable(&format!("can't enter {:?} ({errno})", plan.job.folder))),
        child::NETWORKING => Err(unavailable(&format!("can't set up a private network ({errno}); {NO_NAMESPACES}"))),
        0 => Err(unavailable(&format!("can't mount in a user namespace ({errno}); {NO_NAMESPACES}"))),
        number => Err(unavailable(&match fittings.steps.get(number) {
            Some(Step(action, _)) => format!("can't {action} ({errno})"),
            None => format!("can't start a process under Landlock and seccomp ({errno})"),
        })),
    }
}

/// Keeps a child off this CPU until it is dropped. The scheduler would often queue it behind its parent instead.
struct Apart(Pid, Option<CpuSet>);

impl Apart {
    fn new(child: Pid) -> Self {
        let all = sched_getaffinity(None).ok();
        if let Some(mut others) = all {
            others.unset(sched_getcpu());
            // With one CPU the set is empty, which the kernel refuses.
            sched_setaffinity(Some(child), &others).ok();
        }
        Self(child, all)
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        self.1.map(|all| sched_setaffinity(Some(self.0), &all));
    }
}

/// Lets the child go on, and waits until it pauses again or is gone.
fn pass_turn(turn: &AtomicU32, meanwhile: impl FnOnce()) {
    if turn.compare_exchange(child::HOST, child::CHILD, SeqCst, SeqCst) != Err(child::GONE) {
        futex::wake(turn, futex::Flags::empty(), 1).ok();
    }
    meanwhile();
    while turn.load(SeqCst) == child::CHILD {
        futex::wait(turn, futex::Flags::empty(), child::CHILD, None).ok();
    }
}

fn unavailable(cause: &str) -> SpawnError {
    ExecutorError::Unavailable(cause.to_owned()).into()
}
