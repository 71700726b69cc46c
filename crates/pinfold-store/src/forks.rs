//! Lets a host fork while its other threads judge calls.
//!
//! No lock is carried into the child, where nothing would release it, and no connection, which neither SQLite nor
//! PostgreSQL lets two processes share. The state is atomic, since a lock around it could be carried over too.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use pinfold_policy::take_turn;

static IS_FORKING: AtomicBool = AtomicBool::new(false);
static THREADS_AT_WORK: AtomicUsize = AtomicUsize::new(0);
static STORES: Mutex<Vec<Weak<dyn Connected>>> = Mutex::new(Vec::new());

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// What a store keeps open between transactions.
pub(crate) trait Connected: Send + Sync {
    /// The next transaction connects anew.
    fn disconnect(&self);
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
}

impl Drop for Work {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            THREADS_AT_WORK.fetch_sub(1, SeqCst);
        }
    }
}

/// Has `connections` closed before each fork.
pub(crate) fn watched<T: Connected + 'static>(connections: T) -> Arc<T> {
    let (_work, connections) = (Work::start(), Arc::new(connections));
    let mut stores = take_turn(&STORES);
    stores.retain(|store| store.strong_count() > 0);
    stores.push(Arc::<T>::downgrade(&connections));
    connections
}

/// Waits for the work that is under way, holds back any more until [`after_fork`], and closes every connection.
pub fn before_fork() {
    wait_while(|| IS_FORKING.swap(true, SeqCst));
    wait_while(|| THREADS_AT_WORK.load(SeqCst) > 0);
    take_turn(&STORES).iter().filter_map(Weak::upgrade).for_each(|store| store.disconnect());
}

/// Lets work go on, in each of the two processes.
pub fn after_fork(is_the_child: bool) {
    if is_the_child {
        // A thread that was about to wait is counted, and isn't here.
        THREADS_AT_WORK.store(0, SeqCst);
    }
    IS_FORKING.store(false, SeqCst);
}
