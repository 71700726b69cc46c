//! One POST: its messages, the session that they go to, and the response.

use std::sync::Arc;

use base64::Engine;
use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::sessions::{Session, Sessions};
use super::streams::{Part, Post};
use super::{Open, answer, stream};
use crate::json::{self, Object};
use crate::mcp::MODERN_VERSION;
use crate::mcp::message::{
    self, CALL, CANCELLED, CAPABILITIES_KEY, INVALID_PARAMS, INVALID_REQUEST, Message, NO_SUCH_METHOD, PARSE_ERROR,
    Request, VERSION_KEY,
};
use crate::mcp::proxy::{self, LISTEN};
use crate::mcp::upstream::headers::{self, SESSION, VERSION};
use crate::serve::{Failure, Gateway, KEEP_ALIVE, Response};
use crate::{blocking, lock};

/// The error of a header that doesn't say what the body does, and the last of those that go with status 400.
const MISMATCH: i64 = -32020;
const WRONG_VERSION: i64 = -32022;

/// How a POST comes by its session.
#[derive(Clone, Copy, PartialEq)]
enum Footing {
    /// It names one.
    Named,
    /// It is the `initialize` that starts one.
    Greeting,
    /// Its request stands alone, and goes to a session that all such of its agent's share.
    Alone,
}

struct Body {
    text: String,
    messages: Vec<Message>,
    is_batch: bool,
}

impl Body {
    /// The error is the message that answers it.
    fn read(bytes: &[u8]) -> Result<Self, String> {
        let text =
            str::from_utf8(bytes).map_err(|_| message::error(&Value::Null, PARSE_ERROR, "a message must be UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}').trim();
        let batch = json::items(text).filter(|members| !members.is_empty());
        let messages: Result<_, _> = batch.as_deref().unwrap_or(&[text]).iter().copied().map(Message::read).collect();
        let messages = messages
            .map_err(|(why, said)| said.unwrap_or_else(|| message::error(&Value::Null, INVALID_REQUEST, &why)))?;
        Ok(Self { text: text.to_owned(), messages, is_batch: batch.is_some() })
    }

    /// Its request, if that is all of it.
    fn only(&self) -> Option<&Request> {
        match self.messages.as_slice() {
            [Message::Request(request)] if !self.is_batch => Some(request),
            _ => None,
        }
    }

    /// Makes a way back for the answers to its requests. The error is a code and its reason.
    fn open(&mut self, session: Arc<Session>, footing: Footing, headers: &HeaderMap) -> Result<Open, (i64, String)> {
        let (mut posts, mut ids, is_shared) = (Vec::new(), Vec::new(), footing == Footing::Alone);
        for message in &mut self.messages {
            match message {
                Message::Request(request) => {
                    if let Some(why) = is_shared.then(|| blocking(|| mismatch(&session, request, headers))).flatten() {
                        return Err((MISMATCH, why));
                    }
                    let own = is_shared.then(|| rename(&session, request, &mut self.text));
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
        let parts = lock(&session.streams).open(posts);
        let parts = parts.ok_or_else(|| (INVALID_REQUEST, "a request with this `id` is still open".to_owned()))?;
        Ok(Open { session, ids, is_subscription, parts })
    }
}

pub(super) async fn serve(
    gateway: &Arc<Gateway>,
    (agent, server): (&Arc<str>, &str),
    session: Option<Arc<Session>>,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Response, Failure> {
    let mut body = match blocking(|| Body::read(body)) {
        Ok(body) => body,
        Err(said) => return Ok(answer(StatusCode::BAD_REQUEST, said)),
    };
    let only = body.only();
    let own_id = only.map(|request| request.id.clone()).unwrap_or_default();
    let refuse = |code, why: &str| Ok(answer(StatusCode::BAD_REQUEST, message::error(&own_id, code, why)));
    let footing = match (&session, only) {
        (Some(_), _) => Footing::Named,
        (_, Some(request)) if request.method == "initialize" => Footing::Greeting,
        (_, Some(request)) if request.is_modern() => Footing::Alone,
        (_, Some(_)) if headers.get(VERSION).is_some_and(|version| *version >= *MODERN_VERSION) => {
            return refuse(INVALID_PARAMS, &format!("in this revision, a request's `_meta` needs `{VERSION_KEY}`"));
        }
        _ if matches!(body.messages.as_slice(), [Message::Notification { .. }]) => {
            return Ok(answer(StatusCode::ACCEPTED, String::new()));
        }
        _ => return refuse(INVALID_REQUEST, "this needs the `Mcp-Session-Id` that `initialize` gives"),
    };
    let is_modern = only.is_some_and(Request::is_modern);
    let is_complete = only.is_some_and(|request| request.meta(CAPABILITIES_KEY).is_some());
    let start = || blocking(|| Sessions::open(gateway, agent, server, footing == Footing::Alone));
    let mut open = match body.open(session.map_or_else(start, Ok)?, footing, headers) {
        Ok(open) => open,
        Err((code, why)) => return refuse(code, &why),
    };
    let mut id = HeaderValue::try_from(&open.session.id).ok().filter(|_| footing == Footing::Greeting);
    blocking(|| proxy::lock(&open.session.proxy).hear_client(&body.text));
    let mut response = match timeout(KEEP_ALIVE, open.parts.recv()).await {
        Ok(Some(Part { text, is_last: true })) => {
            let code = (footing != Footing::Named).then(|| error_code(&text)).flatten();
            // No client would use this session, or end it.
            id.take_if(|_| code.is_some()).inspect(|_| gateway.sessions.end(&open.session));
            answer(status_of(code.filter(|_| is_modern), is_complete), text)
        }
        Ok(None) if open.ids.is_empty() => answer(StatusCode::ACCEPTED, String::new()),
        first => stream(gateway, first.ok().flatten(), open).await,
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
