//! The connections to one provider. It adds no header of its own, follows no redirect, and repeats no request.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use hyper::header::{HOST, HeaderMap, HeaderValue};
use hyper::http::uri::PathAndQuery;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use pinfold::entry;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::timeout;

use super::pool::{Lease, Pool};
use crate::buffer::Buffer;
use crate::client;
use crate::serve::{Failure, shards};

pub(super) struct Upstream {
    /// The base URL's path and authority.
    start: String,
    host: HeaderValue,
    /// One for each of the gateway's runtimes.
    pools: Vec<Pool>,
    /// How long it may be silent.
    patience: Duration,
}

/// The body that the provider is sending.
pub(super) struct Incoming {
    body: hyper::body::Incoming,
    patience: Duration,
    /// Until the body has ended.
    lease: Option<Lease>,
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
            None => vec![tls.wrap_connector(tcp); shards()].into_iter().map(|it| Pool::new(it, base.clone())).collect(),
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
                let tunnel = proxy
                    .basic_auth()
                    .cloned()
                    .into_iter()
                    .fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
                vec![tls.wrap_connector(tunnel); shards()].into_iter().map(|it| Pool::new(it, base.clone())).collect()
            }
            Some(_) => return Err("the proxy that the environment names for it must start with http://".to_owned()),
        };
        let host = HeaderValue::try_from(url.authority()).map_err(|error| error.to_string())?;
        Ok(Self { start: base.path().trim_end_matches('/').to_owned(), host, pools, patience: written.timeout })
    }

    /// A version that both the base URL and `path` have is said once.
    fn uri(&self, path: &str, query: Option<&str>) -> Option<Uri> {
        let start = self.start.strip_suffix("/v1").filter(|_| path.starts_with("/v1/")).unwrap_or(&self.start);
        let path = if start.is_empty() && path.is_empty() { "/" } else { path };
        let target = [start, path, query.map_or("", |_| "?"), query.unwrap_or("")].concat();
        PathAndQuery::try_from(target).ok().map(Uri::from)
    }

    /// `Ok(None)` if it has been silent for too long.
    pub(super) async fn send(
        &self,
        shard: usize,
        (method, path, query): (Method, &str, Option<&str>),
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Option<Response<Incoming>>, Failure> {
        let (mut request, uri) = (Request::new(Full::new(body)), self.uri(path, query));
        headers.entry(HOST).or_insert_with(|| self.host.clone());
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        *request.uri_mut() = uri.ok_or_else(|| unreachable("its URL is invalid"))?;
        let pool = self.pools.get(shard).ok_or_else(|| unreachable("there is no way to it"))?;
        let Ok(sent) = timeout(self.patience, pool.send(request)).await else { return Ok(None) };
        let (response, lease) = sent.map_err(|error| unreachable(&client::root_cause(&*error)))?;
        let mut response = response.map(|body| Incoming { body, patience: self.patience, lease: Some(lease) });
        response.body_mut().settle();
        Ok(Some(response))
    }
}

impl Incoming {
    /// Lets the next request have the connection, if all that the head has announced has come.
    fn settle(&mut self) {
        self.lease.take_if(|_| self.body.is_end_stream()).into_iter().for_each(Lease::give_back);
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, String> {
        let patience = self.patience;
        let silent = |_| format!("it has been silent for {} seconds", patience.as_secs());
        while self.lease.is_some() {
            let Some(frame) = timeout(patience, self.body.frame()).await.map_err(silent)? else { break };
            if let Ok(data) = frame.map_err(|error| client::root_cause(&error))?.into_data() {
                self.settle();
                return Ok(Some(data));
            }
        }
        self.lease.take().into_iter().for_each(Lease::give_back);
        Ok(None)
    }

    pub(super) async fn whole(&mut self) -> Result<Bytes, String> {
        let mut all = Buffer::default();
        while let Some(chunk) = self.chunk().await? {
            if let Some(only) = all.add(chunk, self.lease.is_none()).map_err(|error| error.to_string())? {
                return Ok(only);
            }
        }
        Ok(all.into())
    }
}
