//! Whose each message of a shared server is. One that shows no owner could be about any agent's call, and is dropped.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use serde_json::{Value, json};

use crate::json::{self, Object};
use crate::mcp::HANDSHAKE_VERSIONS;
use crate::mcp::message::{self, CANCELLED, INVALID_PARAMS, Message, NO_SUCH_METHOD, Request, SUBSCRIPTION};
use crate::mcp::proxy::LISTEN;
use crate::mcp::results::loose_id;
use crate::mcp::upstream::{Ear, Event};

pub(super) type TapId = u64;

/// The id of pinfold's own `initialize`. Every other is a number.
const GREETING: &str = "pinfold";

/// Something for a session to hear, once no lock is held.
pub(super) struct Mail(Ear, Letter);

#[derive(Clone)]
enum Letter {
    Message(String),
    Failed(Value, String),
    Lost(String),
    Ended(String, Option<u8>),
}

struct Member {
    ear: Ear,
    /// The resources that it has subscribed to, and the tasks that it has started.
    resources: HashSet<String>,
    tasks: HashSet<String>,
}

/// A request as its session knows it.
struct Open {
    tap: TapId,
    id: Value,
    progress: Option<Value>,
    is_subscription: bool,
}

#[derive(Default)]
pub(super) struct Switchboard {
    /// What is to be sent to the server.
    pub outbox: Vec<String>,
    members: HashMap<TapId, Member>,
    /// By the id that the server has.
    open: HashMap<u64, Open>,
    count: u64,
    /// The server's answer to `initialize`, and what waits for that.
    greeting: Option<String>,
    backlog: Vec<(TapId, String)>,
    /// Who has last asked or been answered and when, and when anyone else has.
    last: Option<(TapId, Instant)>,
    last_other: Option<Instant>,
    end: Option<Letter>,
}

impl Mail {
    pub(super) fn deliver(self) {
        match &self.1 {
            Letter::Message(text) => self.0(Event::Message(text)),
            Letter::Failed(id, why) => self.0(Event::Failed(id, why)),
            Letter::Lost(why) => self.0(Event::Lost(why)),
            Letter::Ended(why, failed_with) => self.0(Event::Ended { why, failed_with: *failed_with }),
        }
    }
}

fn with(text: &str, path: &[&str], value: &Value) -> String {
    json::with(text, path, Some(&value.to_string())).unwrap_or_default()
}

impl Switchboard {
    /// It offers no capability: the server couldn't say which client it wants to ask.
    pub(super) fn greet(&mut self) {
        let about = json!({ "name": "pinfold", "version": env!("CARGO_PKG_VERSION") });
        let params = json!({ "protocolVersion": HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": about });
        self.outbox.push(message::request(GREETING, "initialize", &params));
    }

    pub(super) fn join(&mut self, ear: Ear) -> TapId {
        self.count += 1;
        self.members.insert(self.count, Member { ear, resources: HashSet::new(), tasks: HashSet::new() });
        self.count
    }

    pub(super) fn leave(&mut self, tap: TapId) -> Option<Mail> {
        self.cancel(tap, |_| true);
        let end = self.end.clone().unwrap_or(Letter::Ended("the session is over".to_owned(), None));
        Some(Mail(self.members.remove(&tap)?.ear, end))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.end, Some(Letter::Ended(_, Some(_))))
    }

    pub(super) fn has_been_alone(&self, tap: TapId, since: Instant) -> bool {
        let other = self.last.filter(|(last, _)| *last != tap).map(|(_, at)| at).or(self.last_other);
        other.is_none_or(|at| at < since) && self.open.values().all(|open| open.tap == tap || open.is_subscription)
    }

    fn note_use(&mut self, tap: TapId) {
        let other = self.last.replace((tap, Instant::now())).filter(|(last, _)| *last != tap);
        self.last_other = other.map(|(_, at)| at).or(self.last_other);
    }

    fn mail(&self, tap: TapId, letter: Letter) -> Option<Mail> {
        Some(Mail(self.members.get(&tap)?.ear.clone(), letter))
    }

    fn cancel(&mut self, tap: TapId, is_meant: impl Fn(&Open) -> bool) {
        let taken: Vec<_> = self.open.extract_if(|_, open| open.tap == tap && is_meant(open)).collect();
        for (id, _) in taken {
            self.outbox.push(message::cancellation(&id.into(), "the client has taken it back"));
            self.note_use(tap);
        }
    }

    pub(super) fn hear_tap(&mut self, tap: TapId, text: &str) -> Option<Mail> {
        if self.has_ended() {
            return self.leave(tap);
        } else if self.greeting.is_none() {
            self.backlog.push((tap, text.to_owned()));
            return None;
        }
        match Message::read(text).ok()? {
            Message::Request(request) => {
                let answer = self.own_answer(tap, &request);
                answer.is_none().then(|| self.forward(tap, request));
                self.mail(tap, Letter::Message(answer?))
            }
            Message::Notification { method, params, .. } if method == CANCELLED => {
                let key = message::key(params.get("requestId")?);
                self.cancel(tap, |open| message::key(&open.id) == key);
                None
            }
            _ => None,
        }
    }

    /// The answer to a request that would change or show what is another session's too.
    fn own_answer(&mut self, tap: TapId, request: &Request) -> Option<String> {
        let (member, uri) = (self.members.get_mut(&tap)?, request.param("uri").unwrap_or_default());
        match request.method.as_str() {
            "initialize" => {
                let answer = with(self.greeting.as_ref()?, &["id"], &request.id);
                let latest = Object::parse(&answer)
                    .and_then(|it| Some(it.object("result")?.text("protocolVersion")?.into_owned()));
                let is_served = |asked: &&str| HANDSHAKE_VERSIONS.contains(asked) && Some(*asked) < latest.as_deref();
                let earlier = request.param("protocolVersion").filter(is_served);
                Some(earlier.map(|it| with(&answer, &["result", "protocolVersion"], &it.into())).unwrap_or(answer))
            }
            "resources/subscribe" => {
                member.resources.insert(uri.to_owned());
                None
            }
            "resources/unsubscribe" | "logging/setLevel" => {
                member.resources.remove(uri);
                Some(request.result(json!({})))
            }
            "tasks/list" => Some(message::error(&request.id, NO_SUCH_METHOD, "a shared server's tasks aren't listed")),
            method if method.starts_with("tasks/") => {
                let is_own = request.param("taskId").is_some_and(|task| member.tasks.contains(task));
                (!is_own).then(|| message::error(&request.id, INVALID_PARAMS, "this session has no such task"))
            }
            _ => None,
        }
    }

    fn forward(&mut self, tap: TapId, mut request: Request) {
        self.count += 1;
        let (id, progress) = (Value::from(self.count), request.meta("progressToken").cloned());
        progress.as_ref().inspect(|_| request.set(&["_meta", "progressToken"], Some(&id)));
        self.outbox.push(with(&request.text, &["id"], &id));
        self.open.insert(self.count, Open { tap, id: request.id, progress, is_subscription: request.method == LISTEN });
        self.note_use(tap);
    }

    pub(super) fn hear_server(&mut self, event: &Event<'_>) -> Vec<Mail> {
        let everyone = |letter: Letter, members: &HashMap<TapId, Member>| {
            members.values().map(|member| Mail(member.ear.clone(), letter.clone())).collect()
        };
        match *event {
            Event::Message(text) => {
                json::items(text).unwrap_or(vec![text]).iter().flat_map(|it| self.route(it)).collect()
            }
            Event::Failed(..) => Vec::new(),
            Event::Lost(why) => everyone(Letter::Lost(why.to_owned()), &self.members),
            Event::Ended { why, failed_with } => {
                let end = self.end.insert(Letter::Ended(why.to_owned(), failed_with));
                everyone(end.clone(), &std::mem::take(&mut self.members))
            }
        }
    }

    fn route(&mut self, text: &str) -> Vec<Mail> {
        let Some(fields) = json::fields(text) else {
            let open = loose_id(text).and_then(|id| self.open.remove(&id.as_u64()?));
            let why = "the server's answer isn't valid JSON".to_owned();
            return open.and_then(|open| self.mail(open.tap, Letter::Failed(open.id, why))).into_iter().collect();
        };
        let (id, method) = (json::value(&fields, "id"), json::value(&fields, "method"));
        match method.as_str().filter(|_| !fields.contains_key("result")) {
            None if id == GREETING && self.greeting.is_none() => {
                self.greeting = Some(text.to_owned());
                self.outbox.extend(fields.contains_key("result").then(message::initialized));
                let backlog = std::mem::take(&mut self.backlog);
                backlog.into_iter().filter_map(|(tap, text)| self.hear_tap(tap, &text)).collect()
            }
            None => self.answer(&id, text).into_iter().collect(),
            Some(method) if id.is_null() => self.announce(method, text),
            Some(method) => {
                self.outbox.push(match method {
                    "ping" => json!({ "jsonrpc": "2.0", "id": id, "result": {} }).to_string(),
                    _ => message::error(&id, NO_SUCH_METHOD, "a server that agents share can't ask a client"),
                });
                Vec::new()
            }
        }
    }

    fn answer(&mut self, id: &Value, text: &str) -> Option<Mail> {
        let (open, response) = (self.open.remove(&id.as_u64()?)?, Object::parse(text)?);
        let result = response.object("result").unwrap_or_default();
        let task = result.object("task").and_then(|task| Some(task.text("taskId")?.into_owned()));
        self.members.get_mut(&open.tap)?.tasks.extend(task.or(result.text("taskId").map(Into::into)));
        self.note_use(open.tap);
        self.mail(open.tap, Letter::Message(with(text, &["id"], &open.id)))
    }

    fn announce(&self, method: &str, text: &str) -> Vec<Mail> {
        let message = Object::parse(text).unwrap_or_default();
        let params = message.object("params").unwrap_or_default();
        let subscription = params.object("_meta").and_then(|meta| meta.number(SUBSCRIPTION[2]));
        if let Some(id) = subscription.or(params.number("progressToken")) {
            let restored = self.open.get(&id).and_then(|open| match subscription {
                Some(_) => Some((open.tap, with(text, &SUBSCRIPTION, &open.id))),
                None => Some((open.tap, with(text, &["params", "progressToken"], open.progress.as_ref()?))),
            });
            return restored.and_then(|(tap, text)| self.mail(tap, Letter::Message(text))).into_iter().collect();
        }
        let (uri, task) = (params.text("uri"), params.text("taskId"));
        let is_meant = |member: &&Member| {
            method.ends_with("/list_changed")
                || uri.as_deref().is_some_and(|uri| member.resources.contains(uri))
                || task.as_deref().is_some_and(|task| member.tasks.contains(task))
        };
        self.members
            .values()
            .filter(is_meant)
            .map(|it| Mail(it.ear.clone(), Letter::Message(text.to_owned())))
            .collect()
    }
}
