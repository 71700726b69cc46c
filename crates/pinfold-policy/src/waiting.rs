//! Marks what may take long, so that a server can judge the usual call on the thread that has it.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::time::{Duration, Instant};

/// How long a lock is expected to be held at most.
const BRIEF: Duration = Duration::from_millis(2);

type Relief = fn(&mut dyn FnMut());

static RELIEF: OnceLock<Relief> = OnceLock::new();

/// From now on, whatever may take long is run through `relief`.
pub fn relieve_with(relief: Relief) {
    RELIEF.get_or_init(|| relief);
}

/// Does what may wait for another process, a disk or a database, or go through many files.
pub fn slowly<T>(mut work: impl FnMut() -> T) -> T {
    let mut done = None;
    RELIEF.get().inspect(|relief| relief(&mut || done = Some(work())));
    done.unwrap_or_else(work)
}

/// Takes a lock whose holder may be at something slow. A panic mustn't be able to leave its value half changed.
pub fn take_turn<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let mut start = None;
    loop {
        match mutex.try_lock() {
            Ok(held) => return held,
            Err(TryLockError::Poisoned(held)) => return held.into_inner(),
            Err(_) if start.get_or_insert_with(Instant::now).elapsed() < BRIEF => std::thread::yield_now(),
            Err(_) => return slowly(|| mutex.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }
}
