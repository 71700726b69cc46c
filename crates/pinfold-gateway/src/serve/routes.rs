//! Where each request goes, and what is logged and counted of it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use pinfold::entry::{Entry, TOKEN_PREFIX};
use serde::Serialize;
use serde_json::json;

use super::access::{Identity, no_token, take_token};
use super::{Failure, Gateway, Response, answer, api, console};
use crate::model::Exchange;
use crate::{blocking, journal, lock, mcp};

/// What is logged of a request that got no response, as nginx has it.
const CLIENT_GONE: u16 = 499;

/// A request's line in the log. It has no header and no query, which is where keys are.
#[derive(Serialize)]
struct Served<'a> {
    method: &'a str,
    path: Cow<'a, str>,
    route: &'static str,
    status: u16,
    ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    started: Instant,
    #[serde(skip)]
    gateway: &'a Gateway,
}

/// So a request whose client has gone is told of too.
impl Drop for Served<'_> {
    fn drop(&mut self) {
        let time = self.started.elapsed();
        self.gateway.metrics.served(self.route, self.status, time);
        self.ms = time.as_micros() as f64 / 1000.0;
        match self.error {
            Some(_) => journal::write("warn", "request", &*self),
            // The console and the probes ask every few seconds.
            None if self.method == "GET" && !matches!(self.route, "model" | "mcp") => {}
            None => journal::gather("info", "request", &*self),
        }
    }
}

/// A path without the token in it, if it has one, and that.
fn without_token(path: &str) -> (Cow<'_, str>, Option<String>) {
    let at = |(start, _)| {
        let digits = path.get(start + TOKEN_PREFIX.len()..)?.bytes().take_while(u8::is_ascii_hexdigit).count();
        path.get(start..start + TOKEN_PREFIX.len() + digits).filter(|_| digits >= 16)
    };
    let token = path.match_indices(TOKEN_PREFIX).find_map(at);
    let without = |token| path.replace(&format!("/{token}"), "").replace(token, "").into();
    (token.map_or(path.into(), without), token.map(Into::into))
}

pub(super) async fn serve(gateway: Arc<Gateway>, shard: usize, request: Request<Incoming>) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let (path, token) = without_token(uri.path());
    let mut served = Served {
        method: method.as_str(),
        path: pinfold::printable(path.get(..path.floor_char_boundary(200)).unwrap_or_default()),
        route: "other",
        status: CLIENT_GONE,
        ms: 0.0,
        agent: None,
        error: None,
        started: Instant::now(),
        gateway: &gateway,
    };
    let response = route(&gateway, shard, &path, token, request, &mut served).await.unwrap_or_else(|failure| {
        served.error = Some(pinfold::printable(failure.message()).into_owned());
        failure.response()
    });
    served.status = response.status().as_u16();
    response
}

async fn route(
    gateway: &Arc<Gateway>,
    shard: usize,
    path: &str,
    token: Option<String>,
    mut request: Request<Incoming>,
    served: &mut Served<'_>,
) -> Result<Response, Failure> {
    gateway.access.check_site(request.uri(), request.headers())?;
    let (loaded, is_local) = (gateway.loaded(), gateway.access.is_local(request.headers()));
    let token = take_token(request.headers_mut()).or(token);
    let identify = || token.as_ref().map_or(Err(no_token()), |token| gateway.access.identify(token, &loaded.guard));
    let inner = path.strip_prefix('/').unwrap_or(path);
    let (first, rest) = inner.split_at(inner.find('/').unwrap_or(inner.len()));
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    served.route = match first {
        "" | "console" if is_read => "console",
        "healthz" | "metrics" if is_read && rest.is_empty() => "probe",
        "v1" => "api",
        "mcp" => "mcp",
        _ if loaded.providers.contains_key(first) => "model",
        _ => "other",
    };
    match (served.route, loaded.providers.get(first)) {
        ("console", _) => console::file(rest).ok_or_else(|| unknown(gateway, path)),
        ("probe", _) if first == "healthz" => Ok(health(gateway)),
        ("probe", _) if is_local => Ok(gateway.metrics.response()),
        ("probe", _) => identify().map(|_| gateway.metrics.response()),
        ("api", _) => {
            let route = api::find(request.method(), rest).ok_or_else(|| unknown(gateway, path))?;
            let identity = if route.is_open() { None } else { Some(identify()?) };
            served.agent = identity.as_ref().and_then(|identity| identity.agent().ok()).cloned();
            api::serve(gateway, route, identity, request).await
        }
        ("mcp", _) => {
            let agent = served.agent.insert(Arc::clone(identify()?.agent()?));
            mcp::serve_http(gateway, rest.trim_matches('/'), agent, request).await
        }
        (_, Some(provider)) => {
            let own = || Ok(Identity::Agent(Entry(&loaded.guard).agent().into()));
            let identity = if token.is_none() && is_local { own() } else { identify() }?;
            let agent = Arc::clone(served.agent.insert(Arc::clone(identity.agent()?)));
            Exchange { gateway: Arc::clone(gateway), provider: Arc::clone(provider), agent }
                .serve(shard, rest, request)
                .await
        }
        _ => Err(unknown(gateway, path)),
    }
}

pub(super) fn unknown(gateway: &Gateway, path: &str) -> Failure {
    let mut providers: Vec<_> = gateway.loaded().providers.keys().map(|name| format!("/{name}")).collect();
    providers.sort();
    let hint = match providers.is_empty() {
        true => "a model API needs a `url` under [providers.NAME], and is then at /NAME".to_owned(),
        false => format!("a model API's base URL ends in {}", providers.join(" or ")),
    };
    Failure::new(StatusCode::NOT_FOUND, format!("nothing is at {path:.200} for this method; {hint}"))
}

/// Says no more than a stranger may know.
fn health(gateway: &Gateway) -> Response {
    let has_store = blocking(|| Entry(&gateway.loaded().guard).probe_store()).is_ok();
    let word = |is_well, otherwise| if is_well { "ok" } else { otherwise };
    let policy = word(lock(&gateway.fault).is_none(), "outdated");
    let mut response =
        answer(&json!({ "status": word(has_store, "down"), "store": word(has_store, "down"), "policy": policy }));
    if !has_store {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    response
}
