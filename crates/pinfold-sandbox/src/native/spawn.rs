//! Starts a sandbox's processes without copying the host's memory, however large that is.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::child::{Fittings, Launch, Phase, Stack};
use super::slots::Slots;
use super::step::{Action, Step, c_string};
use super::turn::Turn;
use super::ushered::Usher;
use super::{init, sys};
use crate::executor::{ExecutorError, Job};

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
    /// This machine doesn't let it make or use namespaces. Nothing has run.
    NoNamespaces(String),
    Setup(ExecutorError),
}

impl<E: Into<ExecutorError>> From<E> for SpawnError {
    fn from(error: E) -> Self {
        Self::Setup(error.into())
    }
}

/// A sandbox's first process. When process 1 dies, the kernel kills every other. An usher does that itself.
pub(super) struct Init {
    pub pidfd: OwnedFd,
    pub farewell: PipeReader,
    pub usher: Option<Arc<Usher>>,
}

impl Init {
    /// Is ready once the command has ended, and all else with it.
    pub(super) fn ended(&self) -> BorrowedFd<'_> {
        if self.usher.is_some() { self.farewell.as_fd() } else { self.pidfd.as_fd() }
    }

    pub(super) fn kill(&self) {
        match &self.usher {
            Some(usher) => usher.end(),
            None => drop(process::pidfd_send_signal(&self.pidfd, Signal::KILL)),
        }
    }

    /// Kills the sandbox, and returns when none of its processes is left.
    pub(super) fn end(&self) {
        self.kill();
        if self.usher.is_some() {
            retry_on_intr(|| poll(&mut [PollFd::new(&self.farewell, PollFlags::IN)], None)).ok();
        } else {
            let any_kind = WaitIdOptions::from_bits_retain(libc::__WALL as u32);
            retry_on_intr(|| process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED | any_kind)).ok();
        }
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.end();
    }
}

/// The host's part in building a sandbox. It works while process 1 does.
pub(super) trait Builder {
    /// While the namespaces are made.
    fn fit(&mut self) -> Result<Fittings, ExecutorError>;
    /// While process 1 runs the steps.
    fn meanwhile(&mut self);
    /// Whether the command must wait for [`finish`](Self::finish).
    fn has_more_to_do(&self) -> bool;
    /// When the sandbox is built, and the command's program not yet started.
    fn finish(&mut self) -> io::Result<()>;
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
        cpus: sched_getaffinity(None).ok(),
        turn: Turn::of_parent(),
        command_turn: Turn::of_child(),
        failure: OnceLock::new(),
        has_started: AtomicBool::new(false),
    };
    let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_PIDFD | libc::CLONE_CHILD_CLEARTID;
    let second = || launch.second();
    let (stack, first, mut pidfd) = (Stack::new(), || launch.first(&second), -1 as c_int);
    let pid = {
        let _blocked = sys::SignalsBlocked::new();
        // SAFETY: This function returns only after both children have left this memory, or after `init`, which is
        // dropped before all that they borrow, has killed and awaited them.
        unsafe { stack.start(flags, &first, &raw mut pidfd, launch.turn.as_ptr()) }
    };
    let pid = pid.map_err(|errno| SpawnError::NoNamespaces(format!("can't create namespaces ({errno})")))?;
    // SAFETY: The clone succeeded, so the kernel put a new descriptor there.
    let init = Init { pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, farewell, usher: None };

    let apart = Apart::new(pid, launch.cpus);
    let fittings = builder.fit()?;
    let fittings = launch.fittings.get_or_init(|| fittings);
    // A child that has died can't be mapped, and has a better reason to give.
    let mapped = fittings.ids.map(pid).or_else(|error| launch.failure.get().map(drop).ok_or(error));
    mapped.map_err(|error| SpawnError::NoNamespaces(format!("can't map the user's id ({error})")))?;
    drop(apart);
    launch.turn.resume();
    builder.meanwhile();
    if !builder.has_more_to_do() {
        launch.turn.waive();
    }
    if launch.turn.await_child() {
        builder.finish()?;
        launch.turn.resume();
        launch.turn.await_child();
    }
    match launch.failure.get() {
        None if launch.has_started.load(SeqCst) => Ok(init),
        None => Err(unavailable("it was killed while it was being built")),
        Some((phase, errno)) => Err(explain(*phase, *errno, &fittings.steps, plan.job)),
    }
}

fn explain(phase: Phase, errno: Errno, steps: &[Step], job: &Job) -> SpawnError {
    let restricted = |what: &str| SpawnError::NoNamespaces(format!("can't {what} ({errno})"));
    unavailable(&match phase {
        Phase::Executing => return SpawnError::Program(errno),
        Phase::Parting => return restricted("create namespaces"),
        Phase::Networking => return restricted("set up a private network"),
        Phase::Step(number) => match steps.get(number) {
            // A container covers parts of its `/proc`, and the kernel then refuses a new one.
            Some(Step(action, _))
                if number == 0 || matches!(action, Action::Mount { kind, .. } if *kind == c"proc") =>
            {
                return restricted(&action.to_string());
            }
            step => format!("can't {} ({errno})", step.map(|Step(action, _)| action.to_string()).unwrap_or_default()),
        },
        Phase::Confining => format!("can't start a process under Landlock and seccomp ({errno})"),
        Phase::Entering => format!("can't enter {:?} ({errno})", job.folder),
        Phase::Reaping => format!("can't start process 1 from memory ({errno}); see `vm.memfd_noexec`"),
    })
}

/// Keeps a child off this CPU until it is dropped. The scheduler would often queue it behind its parent instead.
struct Apart(Pid, Option<CpuSet>);

impl Apart {
    fn new(child: Pid, all: Option<CpuSet>) -> Self {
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

fn unavailable(cause: &str) -> SpawnError {
    ExecutorError::Unavailable(cause.to_owned()).into()
}
