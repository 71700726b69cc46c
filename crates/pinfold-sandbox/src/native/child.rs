//! What runs between the clone and the exec. It shares the host's memory, so it must not allocate, lock or unwind.
//!
//! Process 1 mounts the files while process 2, the command, makes the network and installs its filter. Then the first
//! becomes the init, and the second waits to be told its program.
//!
//! Both share `errno` with the host's thread too. Outside the steps, only a failure that ends the run sets it here.
//! While the steps run, the host makes no call whose `errno` it looks at.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::io::{Errno, Result};
use rustix::process::{self, Pid, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets, CpuSet, ThreadNameSpaceType, UnshareFlags};

use super::design::Design;
use super::ids::Ids;
use super::seccomp::Filter;
use super::slots::{Slot, Slots};
use super::step::Step;
use super::turn::Turn;
use super::{landlock, sys};

const STACK_SIZE: usize = 256 << 10;

/// What a child was doing.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Parting,
    Networking,
    Step(usize),
    Confining,
    Entering,
    Executing,
    Reaping,
}

/// One of the command's standard streams.
pub(super) enum Stream {
    Fd(OwnedFd),
    Slot(Slot),
}

impl Stream {
    pub(super) fn descriptor<'a>(&'a self, slots: &'a Slots) -> Result<BorrowedFd<'a>> {
        match self {
            Self::Fd(fd) => Ok(fd.as_fd()),
            Self::Slot(slot) => slots.get(*slot),
        }
    }
}

/// Strings, and the array of pointers to them that `execve` takes.
pub(super) struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

// SAFETY: The pointers lead only to the strings that it owns, which never change.
unsafe impl Send for Strings {}
// SAFETY: As above.
unsafe impl Sync for Strings {}

impl FromIterator<CString> for Strings {
    fn from_iter<I: IntoIterator<Item = CString>>(strings: I) -> Self {
        let owned: Vec<CString> = strings.into_iter().collect();
        Self { pointers: owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect(), _owned: owned }
    }
}

/// What the host works out while the namespaces are being made.
pub(super) struct Fittings {
    pub design: Arc<Design>,
    pub ids: Ids,
    pub filter: Filter,
}

/// What process 2 is to become.
pub(super) struct Command {
    pub folder: CString,
    pub program: CString,
    pub arguments: Strings,
    /// The arguments for the shell, should the program be a script without a `#!` line.
    pub as_script: Strings,
    pub environment: Strings,
    pub streams: [Stream; 3],
}

/// All that the two children need.
pub(super) struct Launch {
    /// The steps that furnish a private network. If there are none, the host's is shared.
    pub network: Vec<Step>,
    /// Set before process 1's first turn.
    pub fittings: OnceLock<Fittings>,
    /// Set before the command's last.
    pub command: OnceLock<Command>,
    pub slots: Slots,
    pub init: OwnedFd,
    pub farewell: OwnedFd,
    /// The host's pidfd.
    pub host: OwnedFd,
    pub stack: Stack,
    pub command_stack: Stack,
    /// The CPUs that the command may use.
    pub cpus: Option<CpuSet>,
    /// Between the host and process 1.
    pub turn: Turn,
    /// Between the command and whoever waits for it: first process 1, then the host.
    pub command_turn: Turn,
    /// The first thing that went wrong.
    pub failure: OnceLock<(Phase, Errno)>,
    /// Whether process 1 has done all of its steps.
    pub is_built: AtomicBool,
    /// Whether the command has come as far as its program.
    pub has_started: AtomicBool,
}

pub(super) struct Stack(Vec<u128>);

impl Stack {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(STACK_SIZE / size_of::<u128>()))
    }

    /// Starts a process that runs `main` on this stack, in this process's memory and with its descriptors.
    ///
    /// # Safety
    ///
    /// Until the child execs or exits, `self`, `pidfd`, `cleared` and what `main` borrows stay alive, this stack has no
    /// other user, and signals are blocked in it. `main` doesn't allocate, lock or unwind.
    pub(super) unsafe fn start<F: Fn() -> c_int + Copy>(
        &self,
        flags: c_int,
        main: F,
        pidfd: *mut c_int,
        cleared: *mut u32,
    ) -> Result<Pid> {
        extern "C" fn enter<F: Fn() -> c_int>(main: *mut c_void) -> c_int {
            // SAFETY: `start` has put one there.
            unsafe { (*main.cast::<F>())() }
        }
        const { assert!(size_of::<F>() <= 64 && align_of::<F>() <= 16) };
        let top = self.0.as_ptr().wrapping_add(self.0.capacity() - 4).cast_mut().cast::<c_void>();
        // SAFETY: The last 64 bytes are this stack's own, and the child's frames grow down from below them.
        unsafe { top.cast::<F>().write(main) };
        let flags = flags | libc::CLONE_VM | libc::CLONE_FILES;
        // SAFETY: The caller's promise. The stack is aligned to 16 bytes.
        let pid = unsafe { libc::clone(enter::<F>, top, flags, top, pidfd, ptr::null_mut::<c_void>(), cleared) };
        Pid::from_raw(sys::check(pid)? as i32).ok_or(Errno::SRCH)
    }
}

/// How a child ends if it doesn't become another program.
type Attempt = std::result::Result<Infallible, (Phase, Errno)>;

fn during(phase: Phase) -> impl Fn(Errno) -> (Phase, Errno) + Copy {
    move |errno| (phase, errno)
}

fn unshare(spaces: UnshareFlags) -> Result<()> {
    // SAFETY: Only unsharing descriptors is unsafe.
    unsafe { thread::unshare_unsafe(spaces - UnshareFlags::FILES) }
}

impl Launch {
    /// Process 1: starts the command, builds the sandbox, and becomes the init.
    pub(super) fn first(&self) -> c_int {
        self.fail(self.build())
    }

    /// Process 2: makes the network, confines itself, and becomes the command.
    fn second(&self) -> c_int {
        self.fail(self.confine())
    }

    fn fail(&self, Err(failure): Attempt) -> c_int {
        self.failure.set(failure).ok();
        125
    }

    fn build(&self) -> Attempt {
        let confining = during(Phase::Confining);
        self.follow_the_host().map_err(confining)?;
        sys::reset_signals();
        unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS).map_err(during(Phase::Parting))?;
        let flags = libc::CLONE_PIDFD | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD;
        let pidfd = self.slots.cell(Slot::Command).as_ptr();
        // SAFETY: The host keeps `self` until both processes have left its memory. If
        // this process ends first, the kernel kills the other before the host can reap it. Signals are still blocked.
        unsafe { self.command_stack.start(flags, || self.second(), pidfd, self.command_turn.as_ptr()) }
            .map_err(confining)?;

        let fittings = self.await_fittings().map_err(confining)?;
        let umask = process::umask(Mode::empty());
        for (number, step) in fittings.design.steps.iter().enumerate() {
            step.run(&self.slots).map_err(during(Phase::Step(number)))?;
        }
        process::umask(umask);
        if !self.command_turn.await_child() {
            return Err(confining(Errno::CHILD));
        }
        if !self.network.is_empty() {
            let join = |command| thread::move_into_thread_name_spaces(command, ThreadNameSpaceType::NETWORK);
            self.slots.get(Slot::Command).and_then(join).map_err(during(Phase::Networking))?;
        }
        self.is_built.store(true, SeqCst);
        self.turn.hand_back();
        self.become_init().map_err(during(Phase::Reaping))
    }

    fn follow_the_host(&self) -> Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // That signal never comes if the host has died already.
        let has_died = poll(&mut [PollFd::new(&self.host, PollFlags::IN)], Some(&Timespec::default()))? > 0;
        if has_died { Err(Errno::SRCH) } else { Ok(()) }
    }

    fn await_fittings(&self) -> Result<&Fittings> {
        self.turn.await_parent();
        self.fittings.get().ok_or(Errno::INVAL)
    }

    fn become_init(&self) -> Result<Infallible> {
        sys::keep_only([self.farewell.as_fd(); 3])?;
        let (arguments, none) = ([c"pinfold-init".as_ptr(), ptr::null()], [ptr::null::<c_char>()]);
        let init = self.init.as_raw_fd();
        // SAFETY: Both arrays end in a null pointer.
        sys::check(unsafe {
            libc::syscall(libc::SYS_execveat, init, c"".as_ptr(), &arguments, &none, libc::AT_EMPTY_PATH)
        })?;
        Err(Errno::IO)
    }

    fn confine(&self) -> Attempt {
        let confining = during(Phase::Confining);
        if !self.network.is_empty() {
            let furnish = |()| self.network.iter().try_for_each(|step| step.run(&self.slots));
            unshare(UnshareFlags::NEWNET).and_then(furnish).map_err(during(Phase::Networking))?;
        }
        // Before it sleeps, or it would wake on the CPU that process 1 needs, and wait there.
        self.cpus.map(|cpus| thread::sched_setaffinity(None, &cpus));
        let fittings = self.await_fittings().map_err(confining)?;
        self.give_up_rights(fittings).map_err(confining)?;
        self.command_turn.pause();

        let command = self.command.get().ok_or(confining(Errno::INVAL))?;
        process::chdir(command.folder.as_c_str()).map_err(during(Phase::Entering))?;
        self.close_in(command).map_err(confining)?;
        self.has_started.store(true, SeqCst);
        command.execute().map_err(during(Phase::Executing))
    }

    /// All that needn't wait for the mounts.
    fn give_up_rights(&self, fittings: &Fittings) -> Result<()> {
        process::setsid()?;
        // Under no_new_privs an exec gains nothing beyond this set, even for root.
        thread::set_no_new_privs(true)?;
        let kept = fittings.ids.capabilities;
        thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?;
        self.slots.put(Slot::Notices, fittings.filter.install()?)
    }

    /// Nobody answers the filter yet, so this makes none of the calls that go to the broker.
    fn close_in(&self, command: &Command) -> Result<()> {
        if let Ok(terminal) = self.slots.get(Slot::Terminal) {
            process::ioctl_tiocsctty(terminal)?;
        }
        landlock::restrict_self(self.slots.get(Slot::Ruleset)?)?;
        let [input, output, error] = command.streams.each_ref().map(|stream| stream.descriptor(&self.slots));
        sys::keep_only([input?, output?, error?])?;
        sys::unblock_signals()
    }
}

impl Command {
    fn execute(&self) -> Result<Infallible> {
        let execute = |program: *const c_char, arguments: &Strings| {
            // SAFETY: The strings outlive the call, and both arrays end in a null pointer.
            sys::check(unsafe {
                libc::execve(program, arguments.pointers.as_ptr(), self.environment.pointers.as_ptr())
            })
        };
        match execute(self.program.as_ptr(), &self.arguments) {
            Err(Errno::NOEXEC) => execute(c"/bin/sh".as_ptr(), &self.as_script),
            other => other,
        }?;
        Err(Errno::IO)
    }
}
