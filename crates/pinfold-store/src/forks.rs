//! Carries no connection into a forked child. Neither SQLite nor PostgreSQL lets two processes share one.

use std::sync::{Arc, Mutex, Weak};

use pinfold_policy::{Work, take_turn};

static STORES: Mutex<Vec<Weak<dyn Connected>>> = Mutex::new(Vec::new());

/// What a store keeps open between transactions.
pub(crate) trait Connected: Send + Sync {
    /// The next transaction connects anew.
    fn disconnect(&self);
}

/// Has `connections` closed before each fork.
pub(crate) fn watched<T: Connected + 'static>(connections: T) -> Arc<T> {
    let (_work, connections) = (Work::start(), Arc::new(connections));
    let mut stores = take_turn(&STORES);
    stores.retain(|store| store.strong_count() > 0);
    stores.push(Arc::<T>::downgrade(&connections));
    connections
}

/// Stops all work until [`Work::resume`], and closes every connection.
pub fn before_fork() {
    Work::pause();
    take_turn(&STORES).iter().filter_map(Weak::upgrade).for_each(|store| store.disconnect());
}
