//! Lets a host fork while its other threads judge calls or run WASM.
//!
//! No lock is carried into the child, where nothing would release it. The state is atomic, since a lock around it could
//! be carried over too.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

static IS_FORKING: AtomicBool = AtomicBool::new(false);
static THREADS_AT_WORK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Something brief that a fork waits for. It belongs to its thread, which may start more inside it.
#[must_use]
pub struct Work(PhantomData<*const ()>);

fn wait_while(holds: impl Fn() -> bool) {
    while holds() {
        std::thread::sleep(Duration::from_micros(200));
    }
}

impl Work {
    /// Waits for a fork that is under way.
    pub fn start() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            THREADS_AT_WORK.fetch_add(1, SeqCst);
            while IS_FORKING.load(SeqCst) {
                THREADS_AT_WORK.fetch_sub(1, SeqCst);
                wait_while(|| IS_FORKING.load(SeqCst));
                THREADS_AT_WORK.fetch_add(1, SeqCst);
            }
        }
        Self(PhantomData)
    }

    /// Before a fork: waits for the work that is under way, and holds back any more.
    pub fn pause() {
        wait_while(|| IS_FORKING.swap(true, SeqCst));
        wait_while(|| THREADS_AT_WORK.load(SeqCst) > 0);
    }

    /// Lets work go on, in each of the two processes.
    pub fn resume(is_the_child: bool) {
        if is_the_child {
            // A thread that was about to wait is counted, and isn't here.
            THREADS_AT_WORK.store(0, SeqCst);
        }
        IS_FORKING.store(false, SeqCst);
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            THREADS_AT_WORK.fetch_sub(1, SeqCst);
        }
    }
}
