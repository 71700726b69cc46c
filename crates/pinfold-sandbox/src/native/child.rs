//! What runs between the clone and the exec. It shares the host's memory, so it must not allocate, lock or unwind.
//!
//! It shares `errno` with the host's thread too. While the host surveys, only a failure that ends the run sets it here.
//! While the steps run, the host makes no call whose `errno` it looks at.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::io::{Errno, Result};
use rustix::process::{self, Pid, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags, futex};

use super::ids::Ids;
use super::seccomp::Filter;
use super::slots::{Slot, Slots};
use super::step::Step;
use super::{landlock, sys};

/// The values of [`Launch::turn`]. The kernel writes the first, when process 1 stops sharing the host's memory.
pub(super) const GONE: u32 = 0;
pub(super) const CHILD: u32 = 1;
pub(super) const HOST: u32 = 2;

/// The values of [`Launch::phase`] beyond the steps' numbers.
pub(super) const NETWORKING: usize = usize::MAX - 4;
pub(super) const CONFINING: usize = usize::MAX - 3;
pub(super) const ENTERING: usize = usize::MAX - 2;
pub(super) const EXECUTING: usize = usize::MAX - 1;
pub(super) const STARTED: usize = usize::MAX;

const STACK_SIZE: usize = 256 << 10;

/// One of the command's standard streams.
pub(super) enum Stream {
    Fd(OwnedFd),
    Slot(Slot),
}

/// Strings, and the array of pointers to them that `execve` takes.
pub(super) struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl FromIterator<CString> for Strings {
    fn from_iter<I: IntoIterator<Item = CString>>(strings: I) -> Self {
        let owned: Vec<CString> = strings.into_iter().collect();
        Self { pointers: owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect(), _owned: owned }
    }
}

/// What the host works out while process 1 is already making the network.
pub(super) struct Fittings {
    pub steps: Vec<Step>,
    pub ids: Ids,
    pub filter: Filter,
    pub environment: Strings,
    pub streams: [Stream; 3],
}

/// All that the two children need.
pub(super) struct Launch<'a> {
    /// The steps that furnish a private network. If there are none, the host's is shared.
    pub network: &'a [Step],
    /// Set before the child's first turn.
    pub fittings: OnceLock<Fittings>,
    pub slots: &'a Slots,
    pub folder: CString,
    pub program: CString,
    pub arguments: Strings,
    /// The arguments for the shell, should the program be a script without a `#!` line.
    pub as_script: Strings,
    pub init: OwnedFd,
    pub farewell: OwnedFd,
    /// The host's pidfd.
    pub host: OwnedFd,
    pub command_stack: Stack,
    pub turn: AtomicU32,
    /// What the children were last doing, and the error that stopped them.
    pub phase: AtomicUsize,
    pub errno: AtomicI32,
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
    /// Until the child execs or exits, `self`, `main`, `pidfd` and `cleared` stay alive, this stack has no other user,
    /// and signals are blocked in it. `main` doesn't allocate, lock or unwind.
    pub(super) unsafe fn start<F: Fn() -> c_int>(
        &self,
        flags: c_int,
        main: &F,
        pidfd: *mut c_int,
        cleared: *mut u32,
    ) -> Result<Pid> {
        extern "C" fn enter<F: Fn() -> c_int>(main: *mut c_void) -> c_int {
            // SAFETY: This is the reference that `start` was given.
            unsafe { (*main.cast::<F>())() }
        }
        let top = self.0.as_ptr().wrapping_add(self.0.capacity()).cast_mut().cast();
        let flags = flags | libc::CLONE_VM | libc::CLONE_FILES;
        let main = ptr::from_ref(main).cast_mut().cast();
        // SAFETY: The caller's promise. The stack is aligned to 16 bytes.
        let pid = unsafe { libc::clone(enter::<F>, top, flags, main, pidfd, ptr::null_mut::<c_void>(), cleared) };
        Pid::from_raw(sys::check(pid)? as i32).ok_or(Errno::SRCH)
    }
}

impl Launch<'_> {
    /// Process 1: builds the sandbox, starts the command, and becomes the init.
    pub(super) fn first(&self) -> c_int {
        self.fail(self.build())
    }

    fn fail(&self, Err(errno): Result<Infallible>) -> c_int {
        self.errno.store(errno.raw_os_error(), SeqCst);
        125
    }

    fn build(&self) -> Result<Infallible> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // That signal never comes if the host has died already.
        if poll(&mut [PollFd::new(&self.host, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
            return Err(Errno::SRCH);
        }
        sys::reset_signals();
        if !self.network.is_empty() {
            self.phase.store(NETWORKING, SeqCst);
            // SAFETY: Only unsharing descriptors is unsafe.
            unsafe { thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
            self.network.iter().try_for_each(|step| step.run(self.slots))?;
        }
        self.await_turn();
        let fittings = self.fittings.get().ok_or(Errno::INVAL)?;
        let umask = process::umask(Mode::empty());
        for (number, step) in fittings.steps.iter().enumerate() {
            self.phase.store(number, SeqCst);
            step.run(self.slots)?;
        }
        process::umask(umask);
        self.phase.store(CONFINING, SeqCst);
        self.turn.store(HOST, SeqCst);
        futex::wake(&self.turn, futex::Flags::empty(), 1)?;
        self.await_turn();

        let (flags, pidfd) = (libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD, self.slots.cell(Slot::Command));
        // SAFETY: With CLONE_VFORK this returns only once the child has left the stack. Signals are still blocked.
        unsafe {
            self.command_stack.start(flags, &|| self.fail(self.command(fittings)), pidfd.as_ptr(), ptr::null_mut())
        }?;
        match self.errno.load(SeqCst) {
            0 => self.phase.store(STARTED, SeqCst),
            errno => return Err(Errno::from_raw_os_error(errno)),
        }
        sys::keep_only([self.farewell.as_fd(); 3])?;
        let (arguments, none) = ([c"pinfold-init".as_ptr(), ptr::null()], [ptr::null::<c_char>()]);
        let init = self.init.as_raw_fd();
        // SAFETY: Both arrays end in a null pointer.
        sys::check(unsafe {
            libc::syscall(libc::SYS_execveat, init, c"".as_ptr(), &arguments, &none, libc::AT_EMPTY_PATH)
        })?;
        Err(Errno::IO)
    }

    fn await_turn(&self) {
        while self.turn.load(SeqCst) == HOST {
            futex::wait(&self.turn, futex::Flags::empty(), HOST, None).ok();
        }
    }

    /// Process 2: confines itself, and becomes the command.
    fn command(&self, fittings: &Fittings) -> Result<Infallible> {
        process::setsid()?;
        if let Ok(terminal) = self.slots.get(Slot::Terminal) {
            process::ioctl_tiocsctty(terminal)?;
        }
        self.phase.store(ENTERING, SeqCst);
        process::chdir(self.folder.as_c_str())?;
        self.phase.store(CONFINING, SeqCst);
        // Under no_new_privs an exec gains nothing beyond this set, even for root.
        thread::set_no_new_privs(true)?;
        let kept = fittings.ids.capabilities;
        thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?;
        landlock::restrict_self(self.slots.get(Slot::Ruleset)?)?;
        self.slots.put(Slot::Notices, fittings.filter.install()?)?;
        let [input, output, error] = fittings.streams.each_ref().map(|stream| self.stream(stream));
        sys::keep_only([input?, output?, error?])?;
        sys::unblock_signals()?;

        self.phase.store(EXECUTING, SeqCst);
        let execute = |program: *const c_char, arguments: &Strings| {
            // SAFETY: The strings outlive the call, and both arrays end in a null pointer.
            sys::check(unsafe {
                libc::execve(program, arguments.pointers.as_ptr(), fittings.environment.pointers.as_ptr())
            })
        };
        match execute(self.program.as_ptr(), &self.arguments) {
            Err(Errno::NOEXEC) => execute(c"/bin/sh".as_ptr(), &self.as_script),
            other => other,
        }?;
        Err(Errno::IO)
    }

    fn stream<'a>(&'a self, stream: &'a Stream) -> Result<BorrowedFd<'a>> {
        match stream {
            Stream::Fd(fd) => Ok(fd.as_fd()),
            Stream::Slot(slot) => self.slots.get(*slot),
        }
    }
}
