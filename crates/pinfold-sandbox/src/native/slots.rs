//! Descriptors that a child opens for the host, in the table that the two share.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::{Errno, Result};
use rustix::process::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// The root of what the sandbox sees.
    View,
    /// A tmpfs that holds the masks and the private folders, mounted where no path leads.
    Stage,
    /// An unchanged copy of the host's tree, inside the stage.
    Host,
    /// The mount namespace, which keeps the masks in place for a last look after process 1 has gone.
    Mounts,
    Ruleset,
    /// The pidfd of the command.
    Command,
    /// Where the command's calls reach the broker.
    Notices,
    Null,
    /// The two ends of the sandbox's terminal.
    Master,
    Terminal,
    Dns,
    Proxy,
    Relay4,
    Relay6,
    /// What a helper was asked to open.
    Result,
}

const EMPTY: i32 = -1;

pub(super) struct Slots([AtomicI32; Slot::Result as usize + 1]);

impl Slots {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| AtomicI32::new(EMPTY)))
    }

    #[expect(clippy::indexing_slicing, reason = "there is a cell for each slot")]
    pub(super) fn cell(&self, slot: Slot) -> &AtomicI32 {
        &self.0[slot as usize]
    }

    /// Fills a slot, which must be empty.
    pub(super) fn put(&self, slot: Slot, fd: OwnedFd) -> Result<()> {
        let filled = self.cell(slot).compare_exchange(EMPTY, fd.as_raw_fd(), Ordering::SeqCst, Ordering::SeqCst);
        filled.map(|_| std::mem::forget(fd)).map_err(|_| Errno::EXIST)
    }

    pub(super) fn get(&self, slot: Slot) -> Result<BorrowedFd<'_>> {
        match self.cell(slot).load(Ordering::SeqCst) {
            EMPTY => Err(Errno::BADF),
            // SAFETY: The slot owns the descriptor, and gives it up only through `&mut self`.
            fd => Ok(unsafe { BorrowedFd::borrow_raw(fd) }),
        }
    }

    /// The command's id, as the host knows it.
    pub(super) fn command(&self) -> Option<Pid> {
        id_of(self.get(Slot::Command).ok()?)
    }

    pub(super) fn take(&mut self, slot: Slot) -> Option<OwnedFd> {
        release(self.cell(slot))
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.0.iter().for_each(|cell| drop(release(cell)));
    }
}

fn release(cell: &AtomicI32) -> Option<OwnedFd> {
    let fd = cell.swap(EMPTY, Ordering::SeqCst);
    // SAFETY: The cell owned the descriptor, and no longer holds it.
    (fd != EMPTY).then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The id of the process that a pidfd is of.
pub(super) fn id_of(pidfd: BorrowedFd<'_>) -> Option<Pid> {
    let about = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()));
    let pid: u32 = about.ok()?.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()?;
    Pid::from_raw(pid.try_into().ok()?)
}
