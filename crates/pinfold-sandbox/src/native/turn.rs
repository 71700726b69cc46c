//! Lets a parent and a child that share memory take turns. Nothing here allocates or locks.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use rustix::thread::futex;

/// The kernel writes this when the child stops sharing the memory.
const GONE: u32 = 0;
const CHILD: u32 = 1;
const PARENT: u32 = 2;

pub(super) struct Turn(AtomicU32);

impl Turn {
    pub(super) fn of_parent() -> Self {
        Self(AtomicU32::new(PARENT))
    }

    pub(super) fn of_child() -> Self {
        Self(AtomicU32::new(CHILD))
    }

    /// For `CLONE_CHILD_CLEARTID`.
    pub(super) fn as_ptr(&self) -> *mut u32 {
        self.0.as_ptr()
    }

    pub(super) fn await_parent(&self) {
        self.wait_while(|turn| turn == PARENT);
    }

    /// Gives the parent a turn, and waits for its own.
    pub(super) fn pause(&self) {
        self.hand_back();
        self.await_parent();
    }

    pub(super) fn hand_back(&self) {
        self.pass(CHILD, PARENT);
    }

    pub(super) fn resume(&self) {
        self.pass(PARENT, CHILD);
    }

    /// `true` if the child has paused, `false` if it has exited or become another program.
    pub(super) fn await_child(&self) -> bool {
        self.wait_while(|turn| turn == CHILD) == PARENT
    }

    /// Returns when the child has exited or become another program.
    pub(super) fn await_end(&self) {
        self.wait_while(|turn| turn != GONE);
    }

    fn pass(&self, from: u32, to: u32) {
        if self.0.compare_exchange(from, to, SeqCst, SeqCst).is_ok() {
            futex::wake(&self.0, futex::Flags::empty(), i32::MAX.unsigned_abs()).ok();
        }
    }

    fn wait_while(&self, must_wait: impl Fn(u32) -> bool) -> u32 {
        loop {
            match self.0.load(SeqCst) {
                turn if must_wait(turn) => drop(futex::wait(&self.0, futex::Flags::empty(), turn, None)),
                turn => return turn,
            }
        }
    }
}
