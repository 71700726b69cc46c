//! One client's session, and where each of its messages goes.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

use indexmap::IndexMap;
use pinfold::entry::{Ended, Entry, Screen, Served};
use pinfold::{Error, Guard, Verdict};
use serde_json::Value;

use super::asking::Question;
use super::calls::{Parked, Running};
use super::links::{LinkId, Links};
use super::listing::Listing;
use super::message::{self, CALL, CANCELLED, INITIALIZED, INTERNAL_ERROR, INVALID_REQUEST, Message, READ, Request};
use super::upstream::Commons;
use crate::{json, remark};

/// How many requests a client may have open.
const MAX_OPEN: usize = 4096;
/// A request that is answered only when its subscription ends.
pub(super) const LISTEN: &str = "subscriptions/listen";

/// Whose tools they are.
pub(super) enum Backend {
    Served(Box<Served>),
    Own(Arc<Guard>),
}

/// The transport's side.
pub(super) struct Client {
    /// Takes each message for the client.
    pub send: Box<dyn FnMut(String) + Send>,
    /// Asks for [`Proxy::tick`] to be called, soon and from another thread.
    pub wake: Box<dyn Fn() + Send>,
    /// Is told what the session comes to.
    pub watch: Box<dyn Fn(News<'_>) + Send>,
}

pub(super) enum News<'a> {
    Decided(Verdict),
    /// The server's tools are these.
    Listed(&'a Served, &'a [Value]),
}

/// Where an open request is.
pub(super) enum Stage {
    /// It waits for the server's tools to be known, until its deadline if it has one.
    Listing(Option<Instant>),
    Asking(Question),
    Sent(LinkId, Option<Box<Running>>),
}

pub(super) struct Proxy {
    pub me: Weak<Mutex<Proxy>>,
    pub backend: Backend,
    pub client: Client,
    /// For what is no one tool's output.
    pub screen: Screen,
    /// The client's requests that have no answer yet, in their order.
    pub open: IndexMap<String, (Request, Stage)>,
    /// Each batch's answers so far, and how many are to come.
    batches: HashMap<u64, (Vec<String>, usize)>,
    pub links: Links,
    pub listing: Listing,
    /// The calls that go on in later requests.
    pub parked: IndexMap<String, Parked>,
    /// The approval behind each `requestState` that pinfold has given out.
    pub states: IndexMap<String, String>,
    /// What the client has said of itself in `initialize`.
    pub capabilities: Value,
    /// The exit code and the cause, if the server couldn't start.
    pub failure: Option<(u8, String)>,
    is_ticking: bool,
    /// Starts each id of pinfold's own.
    prefix: String,
    count: u64,
}

/// A panic may have left the session half changed, so nothing more is served.
pub(super) fn lock(proxy: &Mutex<Proxy>) -> MutexGuard<'_, Proxy> {
    proxy.lock().unwrap_or_else(|poisoned| {
        let mut proxy = poisoned.into_inner();
        if proxy.failure.replace((125, "the session has failed, which is a bug in pinfold".to_owned())).is_none() {
            proxy.links.clear();
            (proxy.client.wake)();
        }
        proxy
    })
}

impl Backend {
    pub(super) fn guard(&self) -> &Guard {
        match self {
            Self::Served(served) => served.guard(),
            Self::Own(guard) => guard,
        }
    }

    pub(super) fn served(&self) -> Option<&Served> {
        if let Self::Served(served) = self { Some(served) } else { None }
    }
}

impl Proxy {
    /// Also starts the server.
    pub(super) fn start(backend: Backend, client: Client, commons: Arc<Commons>) -> Result<Arc<Mutex<Self>>, Error> {
        let proxy = Arc::new_cyclic(|me| {
            Mutex::new(Self {
                me: me.clone(),
                screen: Entry(backend.guard()).screen(None),
                backend,
                client,
                open: IndexMap::new(),
                batches: HashMap::new(),
                links: Links::default(),
                listing: Listing::default(),
                parked: IndexMap::new(),
                states: IndexMap::new(),
                capabilities: Value::Null,
                failure: None,
                is_ticking: false,
                prefix: format!("pinfold-{:016x}-", RandomState::new().hash_one(0)),
                count: 0,
            })
        });
        lock(&proxy).links.commons = commons;
        lock(&proxy).main_link()?;
        Ok(proxy)
    }

    pub(super) fn entry(&self) -> Entry<'_> {
        Entry(self.backend.guard())
    }

    /// Goes on under another policy, with fresh processes. The calls that are under way end in the old ones.
    pub(super) fn reload(&mut self, served: Served, commons: Arc<Commons>) {
        self.links.commons = commons;
        self.screen = Entry(served.guard()).screen(None);
        self.backend = Backend::Served(served.into());
        self.links.ids().into_iter().for_each(|link| self.retire(link));
        self.listing.is_current = false;
        self.reap();
        (self.client.send)(r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#.to_owned());
    }

    pub(super) fn new_id(&mut self) -> String {
        self.count += 1;
        format!("{}{}", self.prefix, self.count)
    }

    /// Takes a message, or a batch of them. The server is sent each by itself.
    pub(super) fn hear_client(&mut self, text: &str) {
        let Some(members) = text.starts_with('[').then(|| json::items(text)).flatten().filter(|all| !all.is_empty())
        else {
            return self.hear_one(text, None);
        };
        self.count += 1;
        let batch = self.count;
        self.batches.insert(batch, (Vec::new(), members.len()));
        members.into_iter().for_each(|member| self.hear_one(member, Some(batch)));
    }

    fn hear_one(&mut self, text: &str, batch: Option<u64>) {
        let answer = match Message::read(text) {
            Ok(Message::Request(request)) => return self.hear_request(Request { batch, ..request }),
            Ok(Message::Notification { method, params, text }) => {
                self.hear_notification(&method, &params, text);
                None
            }
            Ok(Message::Response { key, body, text }) => {
                self.hear_elicited(&key, &body);
                self.return_answer(&key, text);
                None
            }
            Err((why, answer)) => {
                remark(&format!("a message from the client was refused: {why}"));
                answer
            }
        };
        self.answer(batch, answer);
    }

    fn hear_request(&mut self, request: Request) {
        let refusal = match self.open.contains_key(&request.key()) {
            _ if self.failure.is_some() => self.failure.as_ref().map(|(_, why)| why.clone()),
            true => Some("a request with this `id` is still open".to_owned()),
            false => (self.open.len() >= MAX_OPEN).then(|| format!("{MAX_OPEN} requests are open already")),
        };
        if let Some(why) = refusal {
            return self.answer(request.batch, Some(message::error(&request.id, INVALID_REQUEST, &why)));
        }
        match request.method.as_str() {
            CALL | READ => return self.hear_call(request),
            "initialize" => {
                self.capabilities = request.params.get("capabilities").cloned().unwrap_or_default();
                self.links.greeting.clear();
            }
            _ => {}
        }
        let task = request.param("taskId").and_then(|task| self.link_of_task(task));
        match task.map_or_else(|| self.main_link(), Ok) {
            Ok(link) => self.forward(link, request, None),
            Err(error) => self.fail(request, INTERNAL_ERROR, &error.to_string()),
        }
    }

    fn hear_notification(&mut self, method: &str, params: &Value, text: String) {
        match (method, params.get("requestId").map(message::key)) {
            (CANCELLED, Some(key)) => {
                let Some((request, stage)) = self.open.shift_remove(&key) else { return };
                self.abandon(stage, text, Ended::Cancelled);
                self.answer(request.batch, None);
            }
            (INITIALIZED, _) => self.links.tell_main(text),
            _ => self.links.tell_all(&text),
        }
    }

    /// Stops the work on a request. `cancellation` is for the server.
    pub(super) fn abandon(&mut self, stage: Stage, cancellation: String, how: Ended) {
        match stage {
            Stage::Listing(_) => {}
            Stage::Asking(question) => self.withdraw(&question),
            Stage::Sent(link, running) => {
                self.links.send(link, cancellation, None);
                running.into_iter().for_each(|running| self.finish(link, *running, how));
                self.reap();
            }
        }
    }

    pub(super) fn forward(&mut self, link: LinkId, request: Request, running: Option<Box<Running>>) {
        let tool = request.param("name").filter(|_| request.method == CALL);
        let schema = tool.and_then(|tool| self.backend.served()?.definition(tool)?.get("inputSchema"));
        self.links.send(link, request.text.clone(), schema);
        self.hold(request, Stage::Sent(link, running));
    }

    pub(super) fn hold(&mut self, request: Request, stage: Stage) {
        if stage.is_timed() && !std::mem::replace(&mut self.is_ticking, true) {
            (self.client.wake)();
        }
        self.open.insert(request.key(), (request, stage));
    }

    /// Takes out the open requests that `is_wanted` picks.
    pub(super) fn take_open(&mut self, is_wanted: impl Fn(&Request, &Stage) -> bool) -> Vec<(Request, Stage)> {
        self.open.extract_if(.., |_, (request, stage)| is_wanted(request, stage)).map(|(_, open)| open).collect()
    }

    pub(super) fn fail(&mut self, request: Request, code: i64, why: &str) {
        self.answer(request.batch, Some(request.failure(code, &self.screen.redact(why))));
    }

    /// Settles one message of the client's, with its answer if it gets one.
    pub(super) fn answer(&mut self, batch: Option<u64>, text: Option<String>) {
        let Some((batch, (answers, left))) = batch.and_then(|batch| Some((batch, self.batches.get_mut(&batch)?)))
        else {
            return text.into_iter().for_each(&mut self.client.send);
        };
        answers.extend(text);
        *left -= 1;
        if *left == 0 {
            let answers = self.batches.remove(&batch).map(|(answers, _)| answers).filter(|answers| !answers.is_empty());
            answers.into_iter().for_each(|answers| (self.client.send)(format!("[{}]", answers.join(","))));
        }
    }

    /// Looks after the requests that wait for a person or have a deadline, and says whether any still do.
    pub(super) fn tick(&mut self) -> bool {
        let now = Instant::now();
        self.look_for_answers(Some(now));
        self.give_up_listing(now);
        self.time_out(now);
        self.is_ticking = self.open.values().any(|(_, stage)| stage.is_timed());
        self.is_ticking
    }

    /// Whether an answer is still to come.
    pub(super) fn is_busy(&self) -> bool {
        self.open.values().any(|(request, _)| request.method != LISTEN)
    }

    /// Ends all work, and closes each server's input.
    pub(super) fn close(&mut self) {
        for (request, stage) in self.take_open(|_, _| true) {
            self.abandon(stage, message::cancellation(&request.id, "the session is over"), Ended::Cancelled);
            if request.method != LISTEN {
                self.fail(request, INTERNAL_ERROR, "the session ended before the server answered");
            }
        }
        self.drop_parked(|_| true, Ended::Cancelled);
        self.links.close();
    }
}

impl Stage {
    fn is_timed(&self) -> bool {
        match self {
            Self::Listing(deadline) => deadline.is_some(),
            Self::Asking(_) => true,
            Self::Sent(_, running) => running.as_ref().is_some_and(|running| running.deadline.is_some()),
        }
    }
}
