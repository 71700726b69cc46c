//! `pinfold serve`: the listener, its connections and their limits, and a shutdown that lets requests end.

mod access;
mod api;
mod console;
mod gateway;
mod http;
mod metrics;
mod outlet;
mod policy;
mod routes;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use pinfold::entry::Entry;
use pinfold::{Builder, Error};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use self::access::Access;
pub use self::access::TOKEN_TIME;
pub(crate) use self::gateway::Gateway;
pub(crate) use self::http::{Failure, Response, answer, own, read, respond, streamed, whole};
use self::metrics::Counted;
pub(crate) use self::metrics::Metrics;
pub(crate) use self::outlet::{KEEP_ALIVE, Outlet};
use self::policy::Loaded;
use crate::{blocking, journal, remark};

/// More connections wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;
/// How long a request's head may take to come, which is also how long a connection may stand idle, and its size.
const HEAD_TIME: Duration = Duration::from_secs(75);
const MAX_HEAD: usize = 128 << 10;
/// How long a client may leave what it is sent unread.
const READ_TIME: Duration = Duration::from_mins(2);
/// How long a request's line may wait to be written.
const JOURNAL_TIME: Duration = Duration::from_millis(100);
/// How long the open requests have after a signal.
const DRAIN_TIME: Duration = Duration::from_secs(30);

/// How the gateway is reached.
pub struct Options {
    /// Its address. With port 0 the system picks one.
    pub listen: SocketAddr,
    /// The names that it is known by, besides `localhost` and its addresses.
    pub hosts: Vec<String>,
}

/// How many runtimes serve connections. Each has one thread, and its own connections to the providers, since a request
/// that stays on one core costs a quarter less.
pub(crate) fn shards() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(16));
    *COUNT
}

/// Serves until a signal comes. `announce` is told the address once connections are taken there.
pub fn serve(builder: Builder, options: Options, announce: impl FnOnce(SocketAddr)) -> Result<(), Error> {
    // The link to a remote MCP server has a runtime of another kind, which serves nothing else.
    pinfold::entry::relieve_with(|work| match Handle::try_current().map(|it| it.runtime_flavor()) {
        Ok(tokio::runtime::RuntimeFlavor::MultiThread) => blocking(work),
        _ => work(),
    });
    let (builder, metrics) = (builder.prepare_ahead(true), Metrics::new());
    // It is taken before the policy that will be in force is read, so that no change falls between the two.
    let taken = policy::fingerprint(&builder.clone().build()?);
    let loaded = Loaded::new(&builder, &metrics)?;
    // Another file could come to be the nearest, and so could none.
    let builder = loaded.guard.policy_file().map(|file| builder.policy(file));
    let access =
        Access { is_loopback: options.listen.ip().is_loopback(), hosts: options.hosts, known: Default::default() };
    let gateway = Arc::new(Gateway::new(loaded, access, metrics));
    let failed = |error| Error::Input(format!("can't listen on {}: {error}", options.listen));
    let runtime = || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(failed);
    let (first, others) = (runtime()?, (1..shards()).map(|_| runtime()).collect::<Result<Vec<_>, _>>()?);
    let runtimes: Vec<Handle> = [&first].into_iter().chain(&others).map(|it| it.handle().clone()).collect();
    let served = first.block_on(async {
        let (mut signals, listener) = (Signals::new()?, TcpListener::bind(options.listen).await?);
        journal::make_structured();
        journal::write("info", "listening", json!({ "address": listener.local_addr()? }));
        warn(&gateway);
        builder.map(|builder| tokio::spawn(policy::watch(Arc::clone(&gateway), builder, taken)));
        tokio::spawn(async {
            loop {
                tokio::time::sleep(JOURNAL_TIME).await;
                journal::flush();
            }
        });
        announce(listener.local_addr()?);
        let connections = GracefulShutdown::new();
        tokio::select! {
            () = accept(listener, &gateway, &runtimes, &connections) => {}
            () = signals.next() => {}
        }
        journal::write("info", "draining", json!({ "connections": connections.count() }));
        gateway.is_closing.send_replace(true);
        gateway.sessions.give_up();
        tokio::select! {
            () = connections.shutdown().then(|()| outlet::all_ended()) => {}
            () = tokio::time::sleep(DRAIN_TIME) => remark("some requests were still open, and have been cut off"),
            () = signals.next() => {}
        }
        gateway.sessions.end_all().await;
        Ok(())
    });
    // What is still running is told to end as its request is dropped.
    others.into_iter().chain([first]).for_each(|runtime| runtime.shutdown_timeout(Duration::from_secs(3)));
    pinfold::entry::stop_preparing();
    journal::flush();
    served.map_err(failed)
}

fn warn(gateway: &Gateway) {
    let loaded = gateway.loaded();
    loaded.warn();
    if !gateway.access.is_loopback {
        remark(
            "other machines can connect, and tokens and keys travel in the clear unless a TLS proxy stands in front",
        );
    }
    match blocking(|| Entry(&loaded.guard).tokens()) {
        Ok(tokens) if tokens.iter().any(|token| token.agent.is_none()) => {}
        Ok(_) => journal::write("info", "the console needs a token: `pinfold token create --operator`", ()),
        Err(error) => remark(&format!("calls are denied until the store can be used: {error}")),
    }
}

async fn accept(listener: TcpListener, gateway: &Arc<Gateway>, runtimes: &[Handle], connections: &GracefulShutdown) {
    let (places, mut http) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD);
    for (shard, runtime) in runtimes.iter().enumerate().cycle() {
        let Ok(place) = Arc::clone(&places).acquire_owned().await else { return };
        let stream = match listener.accept().await.and_then(|(stream, _)| hand_over(stream, runtime)) {
            Ok(stream) => stream,
            Err(error) => {
                remark(&format!("a connection couldn't be accepted: {error}"));
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
        };
        let (counted, gateway) = (Counted::new(&gateway.metrics.connections), Arc::clone(gateway));
        let service = service_fn(move |request| {
            let response = routes::serve(Arc::clone(&gateway), shard, request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = connections.watch(http.serve_connection(TokioIo::new(stream), service));
        runtime.spawn(async move { (connection.await, place, counted).0 });
    }
}

fn hand_over(stream: TcpStream, runtime: &Handle) -> io::Result<TcpStream> {
    // Not every kernel has it.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&stream, READ_TIME.as_millis().try_into().unwrap_or(u32::MAX)).ok();
    stream.set_nodelay(true)?;
    let (stream, _inside) = (stream.into_std()?, runtime.enter());
    TcpStream::from_std(stream)
}

/// The requests to shut down.
struct Signals {
    #[cfg(unix)]
    all: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    fn new() -> io::Result<Self> {
        #[cfg(unix)]
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self {
            #[cfg(unix)]
            all: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?],
        })
    }

    async fn next(&mut self) {
        #[cfg(unix)]
        {
            let [terminate, interrupt] = &mut self.all;
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        }
        #[cfg(not(unix))]
        tokio::signal::ctrl_c().await.ok();
    }
}
