//! MCP over Streamable HTTP. It only carries messages: each session is the same [`Proxy`](super::proxy::Proxy) that
//! serves stdio, and that judges by the body alone.

mod sessions;
mod streams;

use std::sync::Arc;

use base64::Engine;
use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use pinfold::entry::Entry;
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;

use self::sessions::Session;
pub(crate) use self::sessions::Sessions;
use self::streams::{Part, Post};
use super::MODERN_VERSION;
use super::message::{
    self, CALL, CANCELLED, CAPABILITIES_KEY, INVALID_PARAMS, INVALID_REQUEST, Message, NO_SUCH_METHOD, PARSE_ERROR,
    Request, VERSION_KEY,
};
use super::proxy::{self, LISTEN};
use super::upstream::headers::{self, SESSION, VERSION};
use crate::json::{self, Object};
use crate::serve::{self, Failure, Gateway, KEEP_ALIVE, Outlet, Response};
use crate::{blocking, lock};

/// The error of a header that doesn't say what the body does, and the last of those that go with status 400.
const MISMATCH: i64 = -32020;
const WRONG_VERSION: i64 = -32022;

/// A response that is open. In the revision whose requests stand alone, to close it cancels its request.
struct Open {
    session: Arc<Session>,
    ids: Vec<Value>,
    is_subscription: bool,
    parts: Receiver<Part>,
}

impl Drop for Open {
    fn drop(&mut self) {
        for id in &self.ids {
            let mut streams = lock(&self.session.streams);
            if streams.close(&message::key(id)) && streams.is_shared {
                let (session, text) = (Arc::clone(&self.session), message::cancellation(id, "the client has gone"));
                tokio::task::spawn_blocking(move || proxy::lock(&session.proxy).hear_client(&text));
            }
        }
    }
}

fn answer(status: StatusCode, text: String) -> Response {
    serve::own(status, "application/json", serve::whole(text))
}

fn refusal(status: StatusCode, why: &str) -> Response {
    answer(status, message::error(&Value::Null, INVALID_REQUEST, why))
}

pub(crate) async fn serve(
    gateway: &Arc<Gateway>,
    server: &str,
    agent: &Arc<str>,
    request: hyper::Request<Incoming>,
) -> Result<Response, Failure> {
    let unknown = |error: pinfold::Error| Failure::new(StatusCode::NOT_FOUND, error.to_string());
    Entry(&gateway.loaded().guard).server(server).map_err(unknown)?;
    let (head, body) = request.into_parts();
    let named =
        head.headers.get(SESSION).map(|id| gateway.sessions.find(id.to_str().unwrap_or_default(), agent, server));
    match (head.method, named) {
        (_, Some(None)) => {
            Ok(refusal(StatusCode::NOT_FOUND, "this session is over, or is another replica's; start one"))
        }
        (Method::POST, session) => {
            let body = serve::read(body).await?;
            post(gateway, (agent, server), session.flatten(), &head.headers, &body).await
        }
        (Method::GET, Some(Some(session))) => {
            let parts = lock(&session.streams).listen();
            Ok(stream(gateway, None, Open { session, ids: Vec::new(), is_subscription: true, parts }))
        }
        (Method::DELETE, Some(Some(session))) => {
            gateway.sessions.end(&session);
            Ok(answer(StatusCode::OK, String::new()))
        }
        _ => {
            let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "without a session, only POST is served");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            Ok(response)
        }
    }
}

async fn post(
    gateway: &Arc<Gateway>,
    (agent, server): (&Arc<str>, &str),
    session: Option<Arc<Session>>,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Response, Failure> {
    let Ok(text) = str::from_utf8(body).map(|text| text.trim_start_matches('\u{feff}').trim()) else {
        return Ok(answer(
            StatusCode::BAD_REQUEST,
            message::error(&Value::Null, PARSE_ERROR, "a message must be UTF-8"),
        ));
    };
    let batch = json::items(text).filter(|members| !members.is_empty());
    let read = blocking(|| {
        batch.as_deref().unwrap_or(&[text]).iter().copied().map(Message::read).collect::<Result<Vec<_>, _>>()
    });
    let mut messages = match read {
        Ok(messages) => messages,
        Err((why, said)) => {
            return Ok(
                said.map_or_else(|| refusal(StatusCode::BAD_REQUEST, &why), |it| answer(StatusCode::BAD_REQUEST, it))
            );
        }
    };
    let only = match messages.as_slice() {
        [Message::Request(request)] if batch.is_none() => Some(request),
        [Message::Notification { .. }] if session.is_none() => return Ok(answer(StatusCode::ACCEPTED, String::new())),
        _ => None,
    };
    let own_id = only.map(|request| request.id.clone()).unwrap_or_default();
    let refuse = |code, why: &str| Ok(answer(StatusCode::BAD_REQUEST, message::error(&own_id, code, why)));
    let is_new = session.is_none();
    let stands_alone = is_new && only.is_some_and(Request::is_modern);
    let is_complete = only.is_some_and(|request| request.meta(CAPABILITIES_KEY).is_some());
    let greets = is_new && only.is_some_and(|request| request.method == "initialize");
    let is_shared = stands_alone && !greets;
    let session = match session {
        Some(session) => session,
        None if stands_alone || greets => blocking(|| Sessions::open(gateway, agent, server, is_shared))?,
        None if only.is_some() && headers.get(VERSION).is_some_and(|version| *version >= *MODERN_VERSION) => {
            return refuse(INVALID_PARAMS, &format!("in this revision, a request's `_meta` needs `{VERSION_KEY}`"));
        }
        None => return refuse(INVALID_REQUEST, "this needs the `Mcp-Session-Id` that `initialize` gives"),
    };
    let (mut posts, mut ids, mut text) = (Vec::new(), Vec::new(), text.to_owned());
    for message in &mut messages {
        match message {
            Message::Request(request) => {
                if let Some(why) = is_shared.then(|| blocking(|| mismatch(&session, request, headers))).flatten() {
                    return refuse(MISMATCH, &why);
                }
                let own = is_shared.then(|| rename(&session, request, &mut text));
                let progress = request.meta("progressToken").map(message::key);
                posts.push((request.key(), Post { own, progress, is_subscription: request.method == LISTEN }));
                ids.push(request.id.clone());
            }
            // It gets no answer, so its response ends here.
            Message::Notification { method, params, .. } if method == CANCELLED => {
                params.get("requestId").map(|id| lock(&session.streams).close(&message::key(id)));
            }
            _ => {}
        }
    }
    let is_subscription = posts.iter().any(|(_, post)| post.is_subscription);
    let Some(parts) = lock(&session.streams).open(posts) else {
        return refuse(INVALID_REQUEST, "a request with this `id` is still open");
    };
    let mut id = HeaderValue::try_from(&session.id).ok().filter(|_| greets);
    let mut open = Open { session, ids, is_subscription, parts };
    blocking(|| proxy::lock(&open.session.proxy).hear_client(&text));
    let mut response = match timeout(KEEP_ALIVE, open.parts.recv()).await {
        Ok(Some(Part { text, is_last: true })) => {
            let code = is_new.then(|| error_code(&text)).flatten();
            // No client would use this session, or end it.
            id.take_if(|_| code.is_some()).inspect(|_| gateway.sessions.end(&open.session));
            answer(status_of(code.filter(|_| stands_alone), is_complete), text)
        }
        Ok(None) if open.ids.is_empty() => answer(StatusCode::ACCEPTED, String::new()),
        first => stream(gateway, first.ok().flatten(), open),
    };
    id.map(|id| response.headers_mut().insert(SESSION, id));
    Ok(response)
}

/// Gives a request an id and a progress token that no other client's has. Gives back its own.
fn rename(session: &Session, request: &mut Request, text: &mut String) -> (Value, Option<Value>) {
    let (id, token) =
        (json!(blocking(|| proxy::lock(&session.proxy).new_id())), request.meta("progressToken").cloned());
    token.as_ref().inspect(|_| request.set(&["_meta", "progressToken"], Some(&id)));
    *text = json::with(&request.text, &["id"], Some(&id.to_string())).unwrap_or_default();
    (std::mem::replace(&mut request.id, id), token)
}

/// Why the headers don't say what the body does, if they don't. Something in front may have gone by them.
fn mismatch(session: &Session, request: &Request, headers: &HeaderMap) -> Option<String> {
    let proxy = proxy::lock(&session.proxy);
    let tool = request.param("name").filter(|_| request.method == CALL);
    let schema = tool.and_then(|tool| proxy.backend.served()?.definition(tool)?.get("inputSchema"));
    let decode = |value: &HeaderValue| {
        let encoded = value.to_str().ok().and_then(|text| text.strip_prefix("=?base64?")?.strip_suffix("?="));
        encoded.map_or(Some(value.as_bytes().to_vec()), |it| base64::engine::general_purpose::STANDARD.decode(it).ok())
    };
    let expected = headers::mirrored(&json!({ "method": request.method, "params": request.params }), schema);
    let is_needed = |name: &str| name != "mcp-name" || request.param("taskId").is_none();
    let mut wrong = expected.iter().filter(|(name, value)| match headers.get(*name) {
        Some(given) => decode(given) != decode(value),
        None => is_needed(name.as_str()),
    });
    wrong.next().map(|(name, _)| format!("the header `{name}` must say what the body does"))
}

fn error_code(response: &str) -> Option<i64> {
    Object::parse(response)?.object("error")?.get("code")?.parse().ok()
}

/// The status that goes with an error's code. A request `is_complete` if its `_meta` has all that it must.
fn status_of(code: Option<i64>, is_complete: bool) -> StatusCode {
    match code {
        Some(INVALID_PARAMS) if !is_complete => StatusCode::BAD_REQUEST,
        Some(NO_SUCH_METHOD) => StatusCode::NOT_FOUND,
        Some(WRONG_VERSION..=MISMATCH) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

fn stream(gateway: &Arc<Gateway>, mut first: Option<Part>, mut open: Open) -> Response {
    let (gateway, is_endless) = (Arc::clone(gateway), open.is_subscription);
    let body = Outlet::body(": keep-alive\n\n", async move |out| {
        let relay = async {
            out.send(": open\n\n");
            while let Some(part) = if first.is_some() { first.take() } else { open.parts.recv().await } {
                out.send(format!("event: message\ndata: {}\n\n", part.text));
                out.make_room().await;
            }
        };
        tokio::select! {
            () = relay => {}
            () = gateway.closing(), if is_endless => {}
        }
    });
    serve::own(StatusCode::OK, "text/event-stream", body)
}
