//! The model proxy. A tool call reaches the client only once it is whole and has been allowed; all else goes through.

mod anthropic;
mod chat;
mod closed;
mod coding;
mod history;
mod hosted;
mod kept;
mod pool;
mod reply;
mod request;
mod responses;
mod route;
mod sse;
mod stream;
mod tools;
mod turn;
mod upstream;
mod wrap;

use std::io;
use std::sync::Arc;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, StatusCode};
use pinfold::entry::{self, Entry};
use pinfold::{Error, Guard};
use prometheus_client::metrics::counter::Counter;

use self::coding::Decoder;
use self::route::Route;
use self::tools::Toolsets;
use self::upstream::{Upstream, unreachable};
use crate::buffer::Buffer;
use crate::serve::{self, Failure, Gateway, Metrics, Response};
use crate::{blocking, client};

/// A larger request is read off the threads that serve the others, in bytes.
const MAX_INLINE: usize = 256 << 10;
/// What is between two ends of one connection, and isn't passed on.
static HOP_BY_HOP: [HeaderName; 10] = [
    header::CONNECTION,
    header::EXPECT,
    header::HOST,
    HeaderName::from_static("keep-alive"),
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

/// One `[providers.NAME]`, ready to serve.
pub(crate) struct Provider {
    pub name: String,
    upstream: Upstream,
    pub wraps: bool,
    headers: HeaderMap,
    /// It knows where the agents' files are.
    pub guard: Guard,
    toolsets: Toolsets,
    tokens: Counter,
}

/// Who asks which provider.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub gateway: Arc<Gateway>,
    pub provider: Arc<Provider>,
    pub agent: Arc<str>,
}

impl Provider {
    pub(crate) fn new(name: &str, written: &entry::Provider, guard: &Guard, metrics: &Metrics) -> Result<Self, Error> {
        Ok(Self {
            name: name.to_owned(),
            upstream: Upstream::new(written).map_err(|why| Error::Input(format!("the `url` of `{name}`: {why}")))?,
            wraps: written.wrap,
            headers: client::configured(&written.headers, Entry(guard).machine())?,
            guard: Entry(guard).for_files_at(written.roots.as_ref())?,
            toolsets: Toolsets::default(),
            tokens: metrics.tokens_of(name),
        })
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let named = headers.get(header::CONNECTION).and_then(|names| names.to_str().ok()).unwrap_or_default();
    let is_own = |name: &&HeaderName| {
        HOP_BY_HOP.contains(name) || named.split(',').any(|its| its.trim().eq_ignore_ascii_case(name.as_str()))
    };
    headers.keys().filter(is_own).cloned().collect::<Vec<_>>().iter().for_each(|name| drop(headers.remove(name)));
    headers
}

impl Exchange {
    /// `path` is what follows the provider's name. The request has no token of pinfold's in it any more.
    pub(crate) async fn serve(
        self,
        shard: usize,
        path: &str,
        request: Request<hyper::body::Incoming>,
    ) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let route = route::find(&head.method, path).ok_or_else(|| {
            let why = "could carry a tool call that pinfold can't judge, so it is refused";
            Failure::new(StatusCode::FORBIDDEN, format!("{} {path:.200} {why}", head.method))
        })?;
        let (mut body, mut headers) = (serve::read(body).await?, end_to_end(head.headers));
        headers.remove(header::CONTENT_LENGTH);
        let mut turn = None;
        if let Route::Turn(api) | Route::Prompt(api) = route {
            let (started, changed) = self.prepare(api, route == Route::Turn(api), &headers, &body)?;
            if let Some(changed) = changed {
                body = Buffer::hold(changed.into_bytes()).map_err(Failure::unread)?;
                headers.remove(header::CONTENT_ENCODING);
            }
            turn = Some(started);
        } else if route == Route::Metered {
            turn = Some(request::start(&self, &[], body.len())?);
        }
        if turn.is_some() {
            let accepted = headers.remove(header::ACCEPT_ENCODING).and_then(|asked| coding::acceptable(&asked));
            headers.extend(accepted.map(|accepted| (header::ACCEPT_ENCODING, accepted)));
        }
        headers.extend(self.provider.headers.iter().map(|(name, value)| (Some(name.clone()), value.clone())));
        let sent = self.provider.upstream.send(shard, (head.method, path, head.uri.query()), headers, body).await;
        let is_at_work = sent.as_ref().is_ok_and(|sent| sent.as_ref().is_none_or(|it| it.status().is_success()));
        turn.iter_mut().for_each(|turn| turn.is_billed &= is_at_work);
        let silent = || Failure::new(StatusCode::GATEWAY_TIMEOUT, "the provider hasn't answered within its `timeout`");
        let (head, incoming) = sent?.ok_or_else(silent)?.into_parts();
        let (status, mut headers) = (head.status, end_to_end(head.headers));
        let is_json =
            headers.get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        match (turn.filter(|_| route != Route::Metered || is_json), route) {
            // The client would follow it past the gateway.
            (Some(_), _) if status.is_redirection() => {
                Err(unreachable(&format!("it answers {status}; correct its `url`")))
            }
            (Some(turn), Route::Turn(api)) if status.is_success() => {
                reply::relay(Some(api), turn, (status, headers), incoming).await
            }
            (Some(turn), _) if status.is_success() => reply::relay(None, turn, (status, headers), incoming).await,
            (turn, _) => {
                // It comes from the console's origin.
                headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
                let is_suspect = |turn: &turn::Turn| turn.kept.as_ref().is_some_and(|kept| kept.may_be_mistaken());
                if let Some(turn) = turn.filter(|turn| status == StatusCode::BAD_REQUEST && is_suspect(turn)) {
                    return reply::refused(turn, headers, incoming).await;
                }
                let chunks = futures_util::stream::try_unfold(incoming, async |mut incoming| {
                    Ok(incoming.chunk().await.map_err(std::io::Error::other)?.map(|chunk| (chunk, incoming)))
                });
                Ok(serve::respond(status, headers, serve::streamed(chunks)))
            }
        }
    }

    fn prepare(
        &self,
        api: route::Api,
        is_a_turn: bool,
        headers: &HeaderMap,
        body: &bytes::Bytes,
    ) -> Result<(turn::Turn, Option<String>), Failure> {
        let prepare = || {
            let plain =
                Decoder::of(headers).and_then(|mut decoder| decoder.push(body.clone())).map_err(Failure::unread)?;
            let text = simdutf8::compat::from_utf8(&plain).map_err(|error| Failure::unread(io::Error::other(error)))?;
            request::prepare(self, api, is_a_turn, text.trim_start_matches('\u{feff}'))
        };
        if body.len() > MAX_INLINE || headers.contains_key(header::CONTENT_ENCODING) {
            blocking(prepare)
        } else {
            prepare()
        }
    }
}
