//! The model proxy. A tool call reaches the client only once it is whole and has been allowed; all else goes through.

mod anthropic;
mod chat;
mod coding;
mod history;
mod hosted;
mod reply;
mod request;
mod responses;
mod route;
mod sse;
mod stream;
mod tools;
mod turn;
mod wrap;

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, StatusCode};
use pinfold::entry::{self, Entry};
use pinfold::{Error, Guard};
use prometheus_client::metrics::counter::Counter;

use self::coding::Decoder;
use self::reply::Incoming;
use self::route::Route;
use self::tools::Toolsets;
use crate::serve::{self, Failure, Gateway, Metrics, Response};
use crate::{blocking, client};

/// A larger request is read off the threads that serve the others, in bytes.
const MAX_INLINE: usize = 256 << 10;
/// What is between two ends of one connection, and isn't passed on.
const HOP_BY_HOP: [HeaderName; 7] = [
    header::CONNECTION,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

/// One `[providers.NAME]`, ready to serve.
pub(crate) struct Provider {
    name: String,
    url: String,
    is_far: bool,
    wraps: bool,
    patience: Duration,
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
            url: written.url.clone(),
            is_far: written.is_far,
            wraps: written.wrap,
            patience: written.timeout,
            headers: client::configured(&written.headers, Entry(guard).machine())?,
            guard: Entry(guard).for_files_at(written.roots.as_ref())?,
            toolsets: Toolsets::default(),
            tokens: metrics.tokens_of(name),
        })
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let named = headers.get(header::CONNECTION).cloned();
    let named = named.iter().filter_map(|names| names.to_str().ok()).flat_map(|names| names.split(','));
    named.map(str::trim).chain(["keep-alive"]).for_each(|name| drop(headers.remove(name)));
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(name)));
    headers
}

impl Exchange {
    /// `path` is what follows the provider's name. The request has no token of pinfold's in it any more.
    pub(crate) async fn serve(self, path: &str, request: Request<hyper::body::Incoming>) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let route = route::find(&head.method, path).ok_or_else(|| {
            let why = "could carry a tool call that pinfold can't judge, so it is refused";
            Failure::new(StatusCode::FORBIDDEN, format!("{} {path:.200} {why}", head.method))
        })?;
        let (mut body, mut headers) = (serve::read(body).await?, end_to_end(head.headers));
        [header::HOST, header::CONTENT_LENGTH, header::EXPECT].iter().for_each(|name| drop(headers.remove(name)));
        let mut turn = None;
        if let Route::Turn(api) | Route::Prompt(api) = route {
            let (started, changed) = self.prepare(api, &headers, &body)?;
            if let Some(changed) = changed {
                body = changed.into();
                headers.remove(header::CONTENT_ENCODING);
            }
            let accepted = headers.remove(header::ACCEPT_ENCODING).and_then(|asked| coding::acceptable(&asked));
            headers.extend(accepted.map(|accepted| (header::ACCEPT_ENCODING, accepted)));
            turn = Some(started);
        }
        let Provider { url, is_far, patience, .. } = &*self.provider;
        headers.extend(self.provider.headers.clone());
        let url = route::join(url, path, head.uri.query()).parse();
        let mut request = reqwest::Request::new(head.method, url.map_err(|_| unreachable("its URL is invalid"))?);
        (*request.headers_mut(), *request.body_mut()) = (headers, Some(body.into()));
        let sent = tokio::time::timeout(*patience, self.gateway.client(*is_far)?.execute(request)).await;
        let silent = |_| Failure::new(StatusCode::GATEWAY_TIMEOUT, "the provider hasn't answered within its `timeout`");
        let mut response = sent.map_err(silent)?.map_err(|error| unreachable(&client::cause(error)))?;
        let (status, mut headers) = (response.status(), end_to_end(std::mem::take(response.headers_mut())));
        let incoming = Incoming { response, patience: *patience };
        match (turn, route) {
            // The client would follow it past the gateway.
            (Some(_), _) if status.is_redirection() => {
                Err(unreachable(&format!("it answers {status}; correct its `url`")))
            }
            (Some(turn), Route::Turn(api)) if status.is_success() => {
                reply::relay(Some(api), turn, headers, incoming).await
            }
            (Some(turn), _) if status.is_success() => reply::relay(None, turn, headers, incoming).await,
            _ => {
                // It comes from the console's origin.
                headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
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
        headers: &HeaderMap,
        body: &bytes::Bytes,
    ) -> Result<(turn::Turn, Option<String>), Failure> {
        let bad = |why: &dyn std::fmt::Display| {
            Failure::new(StatusCode::BAD_REQUEST, format!("the request can't be read: {why}"))
        };
        let prepare = || {
            let plain =
                Decoder::of(headers).and_then(|mut decoder| decoder.push(body.clone())).map_err(|it| bad(&it))?;
            request::prepare(self, api, str::from_utf8(&plain).map_err(|it| bad(&it))?.trim_start_matches('\u{feff}'))
        };
        if body.len() > MAX_INLINE || headers.contains_key(header::CONTENT_ENCODING) {
            blocking(prepare)
        } else {
            prepare()
        }
    }
}

fn unreachable(why: &str) -> Failure {
    Failure::new(StatusCode::BAD_GATEWAY, format!("the provider can't be reached: {why}"))
}
