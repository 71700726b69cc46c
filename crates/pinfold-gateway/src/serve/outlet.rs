//! A body that a task of its own writes. So the client has what has been sent, and signs of life, while that task waits
//! for a disk or a database.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::sleep;

use super::http::{Body, streamed};
use crate::lock;

/// How much is gathered for one write to a client, as a rule and at most, in bytes.
const USUAL_WRITE: usize = 4 << 10;
const MAX_UNSENT: usize = 32 << 10;
/// How long a connection that waits is left silent.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// Each outlet has a receiver.
static OPEN: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

tokio::task_local! {
    /// That of the body which this task writes.
    static OWN: Outlet;
}

/// The writing end of a body.
#[derive(Clone)]
pub(crate) struct Outlet(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    unsent: Vec<u8>,
    /// Whether more is about to come, which may as well share a write with what is there.
    is_corked: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
    _open: Option<watch::Receiver<()>>,
}

/// Uncorks when it is dropped.
struct Cork(Outlet);

/// Ends when it is dropped.
struct Task(JoinHandle<()>);

/// Lets all else that is ready on this thread run. What this task has sent stays for its next write.
pub(super) async fn give_way() {
    match OWN.try_with(Outlet::cork) {
        Ok(_cork) => yield_now().await,
        // hyper polls a request again without being woken, which would end a bare yield.
        Err(_) => drop(tokio::spawn(yield_now()).await),
    }
}

/// Ends when no body's work is left. That may outlast its connection, to store what a reply has cost.
pub(super) async fn all_ended() {
    OPEN.closed().await;
}

impl Outlet {
    /// A body of what `work` sends, which is dropped if the client goes. The body says `filler` whenever it has been
    /// silent for a while, which must be harmless between any two sends.
    ///
    /// It is given once `work` first waits, so that the response's head shares a write with its start.
    pub(crate) async fn body<F>(filler: &'static str, work: impl FnOnce(Self) -> F) -> Body
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let out = Self(Arc::new(State { _open: Some(OPEN.subscribe()), ..State::default() }.into()));
        let (cork, work) = (out.cork(), Box::pin(work(out.clone())));
        let mut task = Task(tokio::spawn(OWN.scope(out.clone(), async {
            drop(cork);
            work.await;
        })));
        poll_fn(|context| out.poll_unsent(context, |_| Some(()))).await;
        let (mut end, mut silence) = (None, None);
        streamed(futures_util::stream::poll_fn(move |context| {
            if end.is_none() {
                end = Some(task.0.poll_unpin(context)).filter(Poll::is_ready);
            }
            let chunk = match (out.poll_unsent(context, State::take), &end) {
                (Poll::Ready(sent), _) => sent,
                (_, Some(Poll::Ready(Ok(())))) => return Poll::Ready(None),
                (_, Some(_)) => return Poll::Ready(Some(Err(io::Error::other("the body's task has failed")))),
                (_, None) => {
                    ready!(silence.get_or_insert_with(|| Box::pin(sleep(KEEP_ALIVE))).as_mut().poll(context));
                    Bytes::from_static(filler.as_bytes())
                }
            };
            silence = None;
            Poll::Ready(Some(Ok(chunk)))
        }))
    }

    pub(crate) fn send(&self, bytes: impl AsRef<[u8]>) {
        let mut state = lock(&self.0);
        if state.unsent.is_empty() {
            state.unsent.reserve(USUAL_WRITE);
        }
        state.unsent.extend_from_slice(bytes.as_ref());
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    /// Waits for the client to take what has been sent, if that is much.
    pub(crate) async fn make_room(&self) {
        poll_fn(|context| {
            let mut state = lock(&self.0);
            state.writer = (state.unsent.len() > MAX_UNSENT).then(|| context.waker().clone());
            if state.writer.is_some() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    fn cork(&self) -> Cork {
        lock(&self.0).is_corked = true;
        Cork(self.clone())
    }

    /// Waits until it isn't corked, and `find` finds something.
    fn poll_unsent<T>(&self, context: &Context<'_>, find: impl FnOnce(&mut State) -> Option<T>) -> Poll<T> {
        let mut state = lock(&self.0);
        let found = if state.is_corked { None } else { find(&mut state) };
        state.reader = found.is_none().then(|| context.waker().clone());
        found.map_or(Poll::Pending, Poll::Ready)
    }
}

impl State {
    fn take(&mut self) -> Option<Bytes> {
        self.writer.take().into_iter().for_each(Waker::wake);
        (!self.unsent.is_empty()).then(|| std::mem::take(&mut self.unsent).into())
    }
}

impl Drop for Cork {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.is_corked = false;
        state.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use http_body_util::BodyExt;
    use tokio::sync::oneshot;
    use tokio::time::timeout;

    use super::*;

    async fn next(body: &mut Body) -> Option<io::Result<Bytes>> {
        Some(body.frame().await?.map(|frame| frame.into_data().unwrap()))
    }

    #[tokio::test]
    async fn to_give_way_splits_no_write_and_to_wait_does() {
        let (go, gone) = oneshot::channel();
        let mut body = Outlet::body("", async |out| {
            out.send("a");
            give_way().await;
            out.send("b");
            gone.await.unwrap();
            out.send("c");
        })
        .await;
        assert_eq!(next(&mut body).await.unwrap().unwrap(), "ab");
        go.send(()).unwrap();
        assert_eq!(next(&mut body).await.unwrap().unwrap(), "c");
        assert!(next(&mut body).await.is_none());
    }

    #[tokio::test]
    async fn work_goes_no_faster_than_the_client_and_ends_with_it() {
        let (count, (alive, ended)) = (Arc::new(AtomicUsize::new(0)), oneshot::channel::<()>());
        let sends = Arc::clone(&count);
        let mut body = Outlet::body("", async move |out| {
            let _alive = alive;
            while sends.fetch_add(1, SeqCst) < 100 {
                out.send([0; MAX_UNSENT + 1]);
                out.make_room().await;
            }
        })
        .await;
        for reads in 0..3 {
            for _ in 0..10 {
                yield_now().await;
            }
            assert_eq!(count.load(SeqCst), reads + 1);
            next(&mut body).await.unwrap().unwrap();
        }
        drop(body);
        assert!(timeout(KEEP_ALIVE, ended).await.unwrap().is_err());
    }

    #[tokio::test]
    async fn a_body_whose_work_panics_does_not_pass_for_whole() {
        let mut body = Outlet::body("", async |out| {
            out.send("a");
            panic!("as meant");
        })
        .await;
        assert_eq!(next(&mut body).await.unwrap().unwrap(), "a");
        assert!(next(&mut body).await.unwrap().is_err());
    }
}
