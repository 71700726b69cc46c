//! Short-lived processes that do for the host what takes another namespace, which a process with threads can't enter.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::{Errno, Result};
use rustix::process::{WaitOptions, waitpid};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};

use super::child::Stack;
use super::slots::{Slot, Slots};
use super::spawn::Init;
use super::step::{Step, c_string, copy_tree};
use super::sys::SignalsBlocked;

impl Init {
    /// Runs further steps in the running sandbox's namespaces.
    pub(super) fn enter(&self, spaces: ThreadNameSpaceType, steps: &[Step], slots: &Slots) -> Result<()> {
        let work = || {
            move_into_thread_name_spaces(self.pidfd.as_fd(), spaces | ThreadNameSpaceType::USER)?;
            steps.iter().try_for_each(|step| step.run(slots))
        };
        // SAFETY: Steps only make system calls.
        unsafe { in_helper(0, work) }
    }
}

/// A mount of the host's file at `path`, and of nothing above it.
pub(super) fn detach(path: &Path) -> Result<OwnedFd> {
    let (path, mut slots) = (c_string(path), Slots::new());
    let work = || {
        let file =
            openat2(CWD, path.as_c_str(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        slots.put(Slot::Result, copy_tree(file.as_fd())?)
    };
    // SAFETY: `work` only makes system calls.
    unsafe { in_helper(libc::CLONE_NEWUSER | libc::CLONE_NEWNS, work) }?;
    slots.take(Slot::Result).ok_or(Errno::BADF)
}

/// # Safety
///
/// `work` doesn't allocate, lock or unwind.
unsafe fn in_helper(flags: c_int, work: impl Fn() -> Result<()>) -> Result<()> {
    let errno = AtomicI32::new(Errno::INTR.raw_os_error());
    let main = || {
        errno.store(work().err().map_or(0, Errno::raw_os_error), SeqCst);
        0
    };
    let (stack, _blocked) = (Stack::new(), SignalsBlocked::new());
    // SAFETY: With CLONE_VFORK this returns only once the child has exited. The rest is the caller's promise.
    let pid = unsafe { stack.start(flags | libc::CLONE_VFORK, main, ptr::null_mut(), ptr::null_mut()) }?;
    waitpid(Some(pid), WaitOptions::from_bits_retain(libc::__WALL as u32))?;
    match errno.load(SeqCst) {
        0 => Ok(()),
        errno => Err(Errno::from_raw_os_error(errno)),
    }
}
