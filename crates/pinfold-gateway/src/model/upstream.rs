//! The connections to one provider. It adds no header of its own, follows no redirect, and repeats no request.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::HeaderMap;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use pinfold::entry;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::timeout;

use crate::buffer::Buffer;
use crate::client;
use crate::serve::{Failure, shards};

pub(super) struct Upstream {
    base: Uri,
    /// One for each of the gateway's runtimes.
    pools: Vec<Pool>,
    /// How long it may be silent.
    patience: Duration,
}

enum Pool {
    Direct(Client<HttpsConnector<HttpConnector>, Full<Bytes>>),
    /// Through the proxy that the environment names.
    Tunnelled(Client<HttpsConnector<Tunnel<HttpConnector>>, Full<Bytes>>),
}

/// The body that the provider is sending.
pub(super) struct Incoming {
    body: hyper::body::Incoming,
    patience: Duration,
}

fn pools<C: Connect + Clone>(connector: C) -> impl Iterator<Item = Client<C, Full<Bytes>>> {
    (0..shards())
        .map(move |_| Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector.clone()))
}

pub(super) fn unreachable(why: &str) -> Failure {
    Failure::new(StatusCode::BAD_GATEWAY, format!("the provider can't be reached: {why}"))
}

impl Upstream {
    pub(super) fn new(written: &entry::Provider) -> Result<Self, String> {
        let url = url::Url::parse(&written.url).map_err(|error| error.to_string())?;
        if url.authority().contains('@') {
            return Err("it can't hold a password; use `headers`".to_owned());
        }
        let base: Uri = url.as_str().parse().map_err(|error| client::root_cause(&error))?;
        let tls =
            ClientConfig::builder_with_provider(client::cryptography().into()).with_safe_default_protocol_versions();
        let tls = tls.and_then(|tls| match url.scheme() {
            "https" => tls.with_platform_verifier(),
            // It is never used, so it needs none of the system's certificates.
            _ => Ok(tls.with_root_certificates(RootCertStore::empty())),
        });
        let tls = HttpsConnectorBuilder::new().with_tls_config(tls.map_err(|it| it.to_string())?.with_no_client_auth());
        let (tls, mut tcp) = (tls.https_or_http().enable_http1(), HttpConnector::new());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        tcp.set_connect_timeout(Some(client::CONNECT_TIME));
        let pools = match Matcher::from_env().intercept(&base).filter(|_| written.is_far) {
            None => pools(tls.wrap_connector(tcp)).map(Pool::Direct).collect(),
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
                let tunnel = proxy
                    .basic_auth()
                    .cloned()
                    .into_iter()
                    .fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
                pools(tls.wrap_connector(tunnel)).map(Pool::Tunnelled).collect()
            }
            Some(_) => return Err("the proxy that the environment names for it must start with http://".to_owned()),
        };
        Ok(Self { base, pools, patience: written.timeout })
    }

    /// A version that both the base URL and `path` have is said once.
    fn uri(&self, path: &str, query: Option<&str>) -> Option<Uri> {
        let start = self.base.path().trim_end_matches('/');
        let start = start.strip_suffix("/v1").filter(|_| path.starts_with("/v1/")).unwrap_or(start);
        let path = if start.is_empty() && path.is_empty() { "/" } else { path };
        let mut parts = self.base.clone().into_parts();
        parts.path_and_query =
            Some([start, path, query.map_or("", |_| "?"), query.unwrap_or("")].concat().try_into().ok()?);
        Uri::from_parts(parts).ok()
    }

    /// `Ok(None)` if it has been silent for too long.
    pub(super) async fn send(
        &self,
        shard: usize,
        (method, path, query): (Method, &str, Option<&str>),
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Option<Response<Incoming>>, Failure> {
        let (mut request, uri) = (Request::new(Full::new(body)), self.uri(path, query));
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        *request.uri_mut() = uri.ok_or_else(|| unreachable("its URL is invalid"))?;
        let response = match self.pools.get(shard).ok_or_else(|| unreachable("there is no way to it"))? {
            Pool::Direct(client) => client.request(request),
            Pool::Tunnelled(client) => client.request(request),
        };
        let Ok(response) = timeout(self.patience, response).await else { return Ok(None) };
        let response = response.map_err(|error| unreachable(&client::root_cause(&error)))?;
        Ok(Some(response.map(|body| Incoming { body, patience: self.patience })))
    }
}

impl Incoming {
    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, String> {
        let silent = |_| format!("it has been silent for {} seconds", self.patience.as_secs());
        let frame = timeout(self.patience, self.body.frame()).await.map_err(silent)?.transpose();
        Ok(frame.map_err(|error| client::root_cause(&error))?.and_then(|frame| frame.into_data().ok()))
    }

    pub(super) async fn whole(&mut self) -> Result<Bytes, String> {
        let mut all = Buffer::default();
        while let Some(chunk) = self.chunk().await? {
            all.write_all(&chunk).map_err(|error| error.to_string())?;
        }
        Ok(all.into())
    }
}
