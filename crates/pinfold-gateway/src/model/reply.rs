//! A provider's reply on its way to the client: read whole or event by event, judged, and charged.

use bytes::Bytes;
use futures_util::FutureExt;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use tokio::time::timeout;

use super::coding::Decoder;
use super::route::Api;
use super::sse::{Event, Framer};
use super::stream::{could_hold_a_call, send};
use super::turn::Turn;
use super::upstream::Incoming;
use super::{anthropic, chat, responses};
use crate::buffer::Room;
use crate::json::Object;
use crate::serve::{self, Failure, KEEP_ALIVE, Outlet, Response};

/// The most that one stream may come to, in bytes.
const MAX_STREAM: usize = 512 << 20;
const EVENTS: &[u8] = b"text/event-stream";

enum Filter {
    Anthropic(anthropic::Stream),
    Chat(chat::Stream),
    Responses(responses::Stream),
}

fn unreadable(why: impl std::fmt::Display) -> Failure {
    Failure::new(StatusCode::BAD_GATEWAY, format!("the provider's reply can't be judged, so it is withheld: {why}"))
}

fn decoded(mut headers: HeaderMap) -> HeaderMap {
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    headers
}

/// `api` is `None` for a reply that has only its usage to read.
pub(super) async fn relay(
    api: Option<Api>,
    mut turn: Turn,
    (status, headers): (StatusCode, HeaderMap),
    mut incoming: Incoming,
) -> Result<Response, Failure> {
    let mut decoder = Decoder::of(&headers).map_err(unreadable)?;
    let kind = headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes().get(..EVENTS.len()).unwrap_or_default());
    let is_stream = kind.map_or(turn.asks_for_a_stream, |kind| kind.eq_ignore_ascii_case(EVENTS));
    if let Some(api) = api.filter(|_| is_stream) {
        let ping =
            if api == Api::Anthropic { "event: ping\ndata: {\"type\": \"ping\"}\n\n" } else { ": keep-alive\n\n" };
        let body = Outlet::body(ping, async move |out| {
            let ended = pump(api, &mut incoming, &mut decoder, &mut turn, &out).await;
            // A stream's last event has ended the turn, if it has come. Some providers of Chat send none.
            turn.end(ended.is_err() || api != Api::Chat);
            if let Err(why) = ended {
                send(&out, Event::new(if api == Api::Chat { "" } else { "error" }, &unreadable(why).json()));
            }
        });
        return Ok(serve::respond(status, decoded(headers), body.await));
    }
    let sent = incoming.whole().await.map_err(unreadable)?;
    let plain = decoder.push(sent.clone()).map_err(unreadable)?;
    let mut judged = Box::pin(judge(api, plain.clone(), turn));
    // Without a timer for the many that need none.
    let soon = match (&mut judged).now_or_never() {
        None => timeout(KEEP_ALIVE, &mut judged).await.ok(),
        done => done,
    };
    Ok(match soon.transpose()? {
        Some(None) => serve::respond(status, headers, serve::whole(sent)),
        Some(Some(changed)) => serve::respond(status, decoded(headers), serve::whole(changed)),
        // A person is being asked. JSON may start with any blank space.
        None => {
            let body = Outlet::body(" ", async move |out| {
                judged.await.into_iter().for_each(|changed| out.send(changed.map_or(plain.clone(), Bytes::from)));
            });
            serve::respond(status, decoded(headers), body.await)
        }
    })
}

/// Passes on the refusal of a request. If that is for an output that pinfold has added, the next try goes without.
pub(super) async fn refused(turn: Turn, mut headers: HeaderMap, mut incoming: Incoming) -> Result<Response, Failure> {
    let sent = incoming.whole().await.map_err(unreadable)?;
    let error = Decoder::of(&headers).and_then(|mut decoder| decoder.push(sent.clone())).unwrap_or_default();
    if turn.kept.iter().any(|kept| kept.forget_refused(&String::from_utf8_lossy(&error), turn.tools.entry())) {
        headers.insert("x-should-retry", HeaderValue::from_static("true"));
    }
    Ok(serve::respond(StatusCode::BAD_REQUEST, headers, serve::whole(sent)))
}

/// The reply that stands in place of this one, unless it passes as it is.
async fn judge(api: Option<Api>, reply: Bytes, mut turn: Turn) -> Result<Option<String>, Failure> {
    let text = str::from_utf8(&reply).map_err(unreadable)?.trim_start_matches('\u{feff}');
    let mut reply = Object::read(text).map_err(|error| unreadable(format!("it isn't a JSON object: {error}")))?;
    let has_list = |key| reply.get(key).is_some_and(|list| list.starts_with('['));
    match api {
        Some(Api::Anthropic) if has_list("content") => anthropic::message(&mut reply, &mut turn).await,
        Some(Api::Chat) if has_list("choices") => chat::completion(&mut reply, &mut turn).await,
        Some(Api::Responses) if has_list("output") => {
            responses::Calls::default().response(&mut reply, true, &mut turn).await
        }
        Some(_) if could_hold_a_call(text) => {
            return Err(unreadable("it has a tool call, and isn't of this route's API"));
        }
        // It may be a new conversation, with the tools that it has been given.
        _ => {
            turn.count(&reply);
            turn.expect(&reply, std::iter::empty());
        }
    }
    turn.end(false);
    Ok(reply.changed())
}

async fn pump(
    api: Api,
    incoming: &mut Incoming,
    decoder: &mut Decoder,
    turn: &mut Turn,
    out: &Outlet,
) -> Result<(), String> {
    let mut filter = match api {
        Api::Anthropic => Filter::Anthropic(Default::default()),
        Api::Chat => Filter::Chat(Default::default()),
        Api::Responses => Filter::Responses(Default::default()),
    };
    let (mut framer, mut size, mut has_ended) = (Framer::default(), 0, false);
    // All that has come since nothing last waited, which is no less than what waits now.
    let (mut held, mut room) = (0, Room::default());
    while !has_ended {
        out.make_room().await;
        let chunk =
            incoming.chunk().await?.map(|chunk| decoder.push(chunk)).transpose().map_err(|it| it.to_string())?;
        has_ended = chunk.is_none();
        let chunk = chunk.unwrap_or_default();
        (size, held) = (size + chunk.len(), held + chunk.len());
        if size > MAX_STREAM {
            return Err(format!("a stream may come to {} MiB at most", MAX_STREAM >> 20));
        }
        room.fit(held).map_err(|error| error.to_string())?;
        framer.push(&chunk)?;
        while let Some(event) = framer.next(has_ended) {
            turn.events += 1;
            match &mut filter {
                Filter::Anthropic(stream) => stream.hear(event, turn, out).await,
                Filter::Chat(stream) => stream.hear(event, turn, out).await,
                Filter::Responses(stream) => stream.hear(event, turn, out).await,
            }
        }
        let is_holding = match &filter {
            Filter::Anthropic(stream) => stream.is_holding(),
            Filter::Chat(stream) => stream.is_holding(),
            Filter::Responses(stream) => stream.is_holding(),
        };
        held = if is_holding { held } else { framer.unread() };
    }
    match &mut filter {
        Filter::Anthropic(stream) => stream.release(true, turn, out).await,
        Filter::Chat(stream) => stream.finish(turn, out).await,
        Filter::Responses(stream) => stream.release(Some(""), turn, out).await,
    }
    Ok(())
}
