//! MCP over Streamable HTTP. It only carries messages: each session is the same [`Proxy`](super::proxy::Proxy) that
//! serves stdio, and that judges by the body alone.

mod post;
mod sessions;
mod streams;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use pinfold::entry::Entry;
use serde_json::Value;
use tokio::sync::mpsc::Receiver;

use self::sessions::Session;
pub(crate) use self::sessions::Sessions;
use self::streams::Part;
use super::message::{self, INVALID_REQUEST};
use super::proxy;
use super::upstream::headers::SESSION;
use crate::lock;
use crate::serve::{self, Failure, Gateway, Outlet, Response};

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
            post::serve(gateway, (agent, server), session.flatten(), &head.headers, &body).await
        }
        (Method::GET, Some(Some(session))) => {
            let parts = lock(&session.streams).listen();
            Ok(stream(gateway, None, Open { session, ids: Vec::new(), is_subscription: true, parts }).await)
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

async fn stream(gateway: &Arc<Gateway>, mut first: Option<Part>, mut open: Open) -> Response {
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
    serve::own(StatusCode::OK, "text/event-stream", body.await)
}
