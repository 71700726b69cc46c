//! Lets a request wait until its connection has written what it has. A bare yield wouldn't, since hyper polls a body
//! again without being woken, and before it writes.

use std::future::poll_fn;
use std::pin::pin;

use tokio::task::yield_now;

tokio::task_local! {
    /// How often the connection has been polled.
    static COUNT: u64;
}

/// Serves a connection whose requests may [`give_way`].
pub(super) async fn counted<T>(connection: impl Future<Output = T>) -> T {
    let (mut connection, mut count) = (pin!(connection), 0);
    poll_fn(|context| {
        count += 1;
        COUNT.sync_scope(count, || connection.as_mut().poll(context))
    })
    .await
}

/// Lets the connection write, and all else that is ready on this thread run.
pub(crate) async fn give_way() {
    let first = COUNT.try_get().ok();
    while first.is_some() && COUNT.try_get().ok() == first {
        yield_now().await;
    }
}
