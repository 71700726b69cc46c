//! The HTTP API under `/v1`, as `openapi.json` describes it.

mod calls;
mod operator;
mod run;

use std::collections::HashMap;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde::de::DeserializeOwned;

use super::access::{Identity, no_token};
use super::{Failure, Gateway, Response, answer, own, read, whole};
use crate::blocking;

#[derive(Clone, Copy)]
pub(super) enum Route<'a> {
    Description,
    Check,
    Authorize,
    Record,
    Run,
    Status,
    Approvals,
    Approve(&'a str),
    Reject(&'a str),
    Agents,
    Reset,
    Tools,
    Log,
    Verify,
}

/// A request's query.
struct Query(HashMap<String, String>);

/// `path` is what follows `/v1`.
pub(super) fn find<'a>(method: &Method, path: &'a str) -> Option<Route<'a>> {
    Some(match (method.as_str(), path.trim_matches('/').split('/').collect::<Vec<_>>().as_slice()) {
        ("GET", ["openapi.json"]) => Route::Description,
        ("POST", ["check"]) => Route::Check,
        ("POST", ["authorize"]) => Route::Authorize,
        ("POST", ["record"]) => Route::Record,
        ("POST", ["run"]) => Route::Run,
        ("GET", ["status"]) => Route::Status,
        ("GET", ["approvals"]) => Route::Approvals,
        ("POST", ["approvals", id, "approve"]) => Route::Approve(id),
        ("POST", ["approvals", id, "reject"]) => Route::Reject(id),
        ("GET", ["agents"]) => Route::Agents,
        ("POST", ["reset"]) => Route::Reset,
        ("GET", ["tools"]) => Route::Tools,
        ("GET", ["log"]) => Route::Log,
        ("GET", ["log", "verify"]) => Route::Verify,
        _ => return None,
    })
}

impl Route<'_> {
    pub(super) fn is_open(self) -> bool {
        matches!(self, Self::Description)
    }
}

fn bad(why: impl Into<String>) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, why)
}

/// An empty body is an empty object.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let text = str::from_utf8(body).map_err(|error| bad(format!("the body isn't UTF-8: {error}")))?;
    let text = Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let value = crate::json::parse(text).map_err(|error| bad(format!("the body isn't JSON: {error}")))?;
    let object = value.is_object().then_some(value).ok_or_else(|| bad("the body must be a JSON object"))?;
    serde_json::from_value(object).map_err(|error| bad(format!("the body doesn't fit: {:.300}", error.to_string())))
}

impl Query {
    /// Refuses a key that isn't among `known`, since a filter that is misspelled would filter nothing.
    fn new(query: Option<&str>, known: &[&str]) -> Result<Self, Failure> {
        let pairs: HashMap<_, _> =
            url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
        match pairs.keys().find(|key| !known.contains(&key.as_str())) {
            Some(_) => Err(bad(format!("this route's query may have only these keys: [{}]", known.join(", ")))),
            None => Ok(Self(pairs)),
        }
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn value<T: std::str::FromStr>(&self, key: &str, kind: &str) -> Result<Option<T>, Failure> {
        self.text(key).map(|text| text.parse().map_err(|_| bad(format!("`{key}` must be {kind}")))).transpose()
    }
}

pub(super) async fn serve(
    gateway: &Arc<Gateway>,
    route: Route<'_>,
    identity: Option<Identity>,
    request: Request<Incoming>,
) -> Result<Response, Failure> {
    if route.is_open() {
        return Ok(own(StatusCode::OK, "application/json", whole(include_str!("openapi.json"))));
    }
    let (identity, loaded, (head, body)) = (identity.ok_or_else(no_token)?, gateway.loaded(), request.into_parts());
    let known: &[&str] = match route {
        Route::Status => &["agent"],
        Route::Approvals => &["attend"],
        Route::Log => &operator::LOG_KEYS,
        _ => &[],
    };
    let (query, body) = (Query::new(head.uri.query(), known)?, read(body).await?);
    match route {
        Route::Check => blocking(|| calls::check(gateway, &identity, parse(&body)?)),
        Route::Authorize => calls::authorize(gateway, &identity, parse(&body)?).await,
        Route::Record => blocking(|| calls::record(gateway, &identity, parse(&body)?)),
        Route::Run => run::run(gateway, &identity, parse(&body)?).await,
        Route::Status => blocking(|| Ok(answer(&identity.about(query.text("agent"), &loaded.guard)?.status()?))),
        _ => blocking(|| operator::serve(gateway, route, &identity.operator(&loaded.guard)?, &query, &body)),
    }
}
