//! The open connections to one origin. A general client's pool, which serves many, took a twentieth of a request's time.

use std::error::Error;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::rt::{Read, Write};
use hyper::{Request, Response, Uri};
use tower_service::Service;

use crate::lock;

/// One that has been idle for longer is closed, since something on the way may have forgotten it.
const IDLE_TIME: Duration = Duration::from_secs(90);

type Cause = Box<dyn Error + Send + Sync>;
type Sender = SendRequest<Full<Bytes>>;
/// The last to be used is last.
type Idle = Mutex<Vec<(Sender, Instant)>>;

pub(super) struct Pool {
    connect: Box<dyn Fn() -> BoxFuture<'static, Result<Sender, Cause>> + Send + Sync>,
    idle: Arc<Idle>,
    sweeping: Once,
}

/// A connection on which a response is coming.
pub(super) struct Lease {
    sender: Sender,
    idle: Arc<Idle>,
}

/// Closes those that have been idle for too long, as long as their pool lasts.
async fn sweep(idle: Weak<Idle>) {
    let is_kept = |(sender, since): &(Sender, Instant)| !sender.is_closed() && since.elapsed() < IDLE_TIME;
    while idle.upgrade().map(|idle| lock(&idle).retain(is_kept)).is_some() {
        tokio::time::sleep(IDLE_TIME / 10).await;
    }
}

impl Pool {
    pub(super) fn new<C>(connector: C, origin: Uri) -> Self
    where
        C: Service<Uri, Error = Cause, Future: Send> + Clone + Send + Sync + 'static,
        C::Response: Read + Write + Unpin + Send + 'static,
    {
        let connect = move || {
            let (mut connector, origin) = (connector.clone(), origin.clone());
            async move {
                std::future::poll_fn(|context| connector.poll_ready(context)).await?;
                let (sender, connection) = http1::handshake(connector.call(origin).await?).await?;
                tokio::spawn(connection);
                Ok(sender)
            }
            .boxed()
        };
        Self { connect: Box::new(connect), idle: Arc::default(), sweeping: Once::new() }
    }

    fn take_idle(&self) -> Option<Sender> {
        self.sweeping.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(&self.idle)))));
        let mut idle = lock(&self.idle);
        let last = idle.iter().rposition(|(sender, _)| sender.is_ready())?;
        Some(idle.remove(last).0)
    }

    /// A request is tried on another connection only if none of it has been written.
    pub(super) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<(Response<Incoming>, Lease), Cause> {
        loop {
            let idle = self.take_idle();
            let (is_reused, mut sender) = match idle {
                Some(sender) => (true, sender),
                None => (false, (self.connect)().await?),
            };
            match sender.try_send_request(request).await {
                Ok(response) => return Ok((response, Lease { sender, idle: Arc::clone(&self.idle) })),
                Err(mut error) => {
                    request = error.take_message().filter(|_| is_reused).ok_or_else(|| error.into_error())?
                }
            }
        }
    }
}

impl Lease {
    /// For a response that has been read to its end. Otherwise the connection is closed.
    pub(super) fn give_back(self) {
        lock(&self.idle).push((self.sender, Instant::now()));
    }
}
