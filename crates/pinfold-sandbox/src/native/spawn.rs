//! Starts a sandbox's processes without copying the host's memory, however large that is.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::child::{Command, Fittings, Launch, Phase, Stack};
use super::design::Design;
use super::ids::Ids;
use super::limits::Limits;
use super::seccomp::Filter;
use super::slots::{Slot, Slots};
use super::step::{Action, Step};
use super::streams::Streams;
use super::turn::Turn;
use super::ushered::Usher;
use super::{init, sys};
use crate::executor::ExecutorError;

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
    /// One of these is ready once the command has ended, and all else with it. Process 1 may be killed before it can
    /// say so, while a process that the host is starting holds the pipe open.
    pub(super) fn ended(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [Some(self.farewell.as_fd()), self.usher.is_none().then(|| self.pidfd.as_fd())]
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

/// A sandbox that has no program yet. It dies with the thread that has started it.
pub(super) struct Hull {
    /// Before `init`, after which the id may be another's.
    placing: Option<Placing>,
    /// Before `launch`, so that the children are gone before the memory that they use is.
    init: Init,
    launch: Arc<Launch>,
    id: Pid,
}

impl Hull {
    /// Starts the two processes. They make the namespaces while the caller works out the rest.
    pub(super) fn start(network: Vec<Step>) -> Result<Self, SpawnError> {
        let (farewell, farewell_end) = io::pipe()?;
        let launch = Arc::new(Launch {
            network,
            fittings: OnceLock::new(),
            command: OnceLock::new(),
            slots: Slots::new(),
            init: init::executable()?,
            farewell: farewell_end.into(),
            host: process::pidfd_open(process::getpid(), PidfdFlags::empty()).map_err(io::Error::from)?,
            stack: Stack::new(),
            command_stack: Stack::new(),
            cpus: sched_getaffinity(None).ok(),
            turn: Turn::of_parent(),
            command_turn: Turn::of_child(),
            failure: OnceLock::new(),
            is_built: AtomicBool::new(false),
            has_started: AtomicBool::new(false),
        });
        let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_PIDFD | libc::CLONE_CHILD_CLEARTID;
        let (shared, mut pidfd): (&Launch, c_int) = (&launch, -1);
        let id = {
            let _blocked = sys::SignalsBlocked::new();
            // SAFETY: A hull gives up its `Launch` only after both children have left this memory, or after `init` has
            // killed and awaited them. The kernel writes `pidfd` before the call returns.
            unsafe { shared.stack.start(flags, move || shared.first(), &raw mut pidfd, shared.turn.as_ptr()) }
        };
        let id = id.map_err(|errno| SpawnError::NoNamespaces(format!("can't create namespaces ({errno})")))?;
        // SAFETY: The clone succeeded, so the kernel put a new descriptor there.
        let init = Init { pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, farewell, usher: None };
        let placing = launch.cpus.map(|all| Placing { child: id, all }).inspect(Placing::elsewhere);
        Ok(Self { init, placing, launch, id })
    }

    /// Returns when the sandbox stands, under these limits.
    pub(super) fn build(&mut self, design: &Arc<Design>) -> Result<Limits, SpawnError> {
        let (launch, slots) = (&*self.launch, &self.launch.slots);
        let (ids, stage) = Ids::new(design.stage_size.as_deref());
        stage.map(|stage| slots.put(Slot::Stage, stage)).transpose().map_err(io::Error::from)?;
        design.abi.ruleset().and_then(|ruleset| slots.put(Slot::Ruleset, ruleset)).map_err(io::Error::from)?;
        // A child that has died can't be mapped, and has a better reason to give.
        let mapped = ids.map(self.id).or_else(|error| launch.failure.get().map(drop).ok_or(error));
        mapped.map_err(|error| SpawnError::NoNamespaces(format!("can't map the user's id ({error})")))?;
        launch.fittings.set(Fittings { design: Arc::clone(design), ids, filter: Filter::new(design.calls) }).ok();
        // This CPU is about to be free, while process 2 has work on the other.
        self.placing.iter().for_each(Placing::here);
        launch.turn.resume();
        design.add_rights(slots);
        launch.turn.await_child();
        self.placing = None;
        launch.verdict(&launch.is_built)?;
        Ok(design.limits.on(slots)?)
    }

    /// Whether it still waits for its program, and nothing has gone wrong with it.
    pub(super) fn stands(&self) -> bool {
        self.launch.failure.get().is_none() && self.launch.command_turn.await_child()
    }

    /// Returns once the command runs.
    pub(super) fn launch(self, command: Command, streams: &Streams) -> Result<(Init, Slots), SpawnError> {
        streams.prepare(&self.launch.slots)?;
        self.launch.command.set(command).ok();
        self.launch.command_turn.resume();
        self.launch.command_turn.await_end();
        self.launch.turn.await_end();
        self.launch.verdict(&self.launch.has_started)?;
        let launch = Arc::into_inner(self.launch).ok_or(io::Error::from(io::ErrorKind::ResourceBusy))?;
        Ok((self.init, launch.slots))
    }
}

impl Launch {
    /// Why the children haven't come as far as `milestone`, unless they have.
    fn verdict(&self, milestone: &AtomicBool) -> Result<(), SpawnError> {
        match self.failure.get() {
            None if milestone.load(SeqCst) => Ok(()),
            None => Err(unavailable("it was killed while it was being built")),
            Some((phase, errno)) => Err(self.explain(*phase, *errno)),
        }
    }

    fn explain(&self, phase: Phase, errno: Errno) -> SpawnError {
        let restricted = |what: &str| SpawnError::NoNamespaces(format!("can't {what} ({errno})"));
        unavailable(&match phase {
            Phase::Executing => return SpawnError::Program(errno),
            Phase::Parting => return restricted("create namespaces"),
            Phase::Networking => return restricted("set up a private network"),
            Phase::Step(number) => match self.fittings.get().and_then(|fittings| fittings.design.steps.get(number)) {
                // A container covers parts of its `/proc`, and the kernel then refuses a new one.
                Some(Step(action, _))
                    if number == 0 || matches!(action, Action::Mount { kind, .. } if *kind == c"proc") =>
                {
                    return restricted(&action.to_string());
                }
                step => {
                    format!("can't {} ({errno})", step.map(|Step(action, _)| action.to_string()).unwrap_or_default())
                }
            },
            Phase::Confining => format!("can't start a process under Landlock and seccomp ({errno})"),
            Phase::Entering => {
                format!("can't enter {:?} ({errno})", self.command.get().map_or(c"", |command| &command.folder))
            }
            Phase::Reaping => format!("can't start process 1 from memory ({errno}); see `vm.memfd_noexec`"),
        })
    }
}

/// Chooses a child's CPUs until it is dropped. The scheduler would often queue all three processes on one.
struct Placing {
    child: Pid,
    all: CpuSet,
}

impl Placing {
    fn elsewhere(&self) {
        let mut others = self.all;
        others.unset(sched_getcpu());
        // With one CPU the set is empty, which the kernel refuses.
        sched_setaffinity(Some(self.child), &others).ok();
    }

    fn here(&self) {
        let mut own = CpuSet::new();
        own.set(sched_getcpu());
        sched_setaffinity(Some(self.child), &own).ok();
    }
}

impl Drop for Placing {
    fn drop(&mut self) {
        sched_setaffinity(Some(self.child), &self.all).ok();
    }
}

fn unavailable(cause: &str) -> SpawnError {
    ExecutorError::Unavailable(cause.to_owned()).into()
}
