//! The proxy's links to its server.
//!
//! The main one takes all that needs no other. A local server gets another process for a call whose sandbox must differ,
//! and a fresh one when its sandbox no longer fits the rules. Each new link is first told what the client has told the
//! old one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use pinfold::entry::{Bounds, Cell, Ended, Pass};
use pinfold::{Error, Violation};
use serde_json::{Value, json};

use super::message::{self, INTERNAL_ERROR, Request};
use super::proxy::{Backend, LISTEN, Proxy, Stage, lock};
use super::upstream::{self, Commons, Event, Upstream};
use crate::json;

pub(super) type LinkId = u64;

/// How many processes may stand idle beside the main one.
const MAX_IDLE: usize = 4;
/// How far a file's time may lag behind the clock.
const FILE_TIME_LAG: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Links {
    all: BTreeMap<LinkId, Link>,
    main: Option<LinkId>,
    count: LinkId,
    /// How many have been started and haven't ended, whether or not they are still used.
    pub alive: usize,
    /// The client's `initialize`, then its requests that hold for the whole session: each one's method and `params`.
    pub greeting: Vec<(String, Value)>,
    /// The servers' open requests, by the id that the client has: the link, its own id and the method. An id stays taken
    /// when its link ends, or a late answer would reach another process.
    asked: HashMap<String, (LinkId, Value, String)>,
    /// pinfold's open requests.
    own: HashMap<String, (LinkId, Purpose)>,
    /// Where the main one's process is if it is shared, and up to when one that was started lacks a mask.
    pub commons: Arc<Commons>,
    outdated: Option<SystemTime>,
}

struct Link {
    upstream: Box<dyn Upstream>,
    /// Its sandbox, and the main one's bounds when it started.
    cell: Option<(Cell, Bounds)>,
    started: SystemTime,
    /// What waits until it has been greeted.
    backlog: Option<Vec<(String, Option<Value>)>>,
    /// It takes no new call, and ends when it has none.
    is_retired: bool,
}

/// Why pinfold has sent a request of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Greet,
    /// To learn that the server has dealt with all that came before.
    Ping,
    List,
    Repeat,
}

impl Links {
    pub(super) fn send(&mut self, link: LinkId, text: String, schema: Option<&Value>) {
        match self.all.get_mut(&link) {
            Some(Link { backlog: Some(backlog), .. }) => backlog.push((text, schema.cloned())),
            Some(link) => link.upstream.send(text, schema),
            None => {}
        }
    }

    /// Past the backlog.
    fn send_now(&mut self, link: LinkId, text: String) {
        if let Some(link) = self.all.get_mut(&link) {
            link.upstream.send(text, None);
        }
    }

    pub(super) fn tell_main(&mut self, text: String) {
        self.send(self.main.unwrap_or(LinkId::MAX), text, None);
    }

    pub(super) fn ids(&self) -> Vec<LinkId> {
        self.all.keys().copied().collect()
    }

    pub(super) fn tell_all(&mut self, text: &str) {
        self.ids().into_iter().for_each(|link| self.send(link, text.to_owned(), None));
    }

    pub(super) fn has(&self, link: LinkId) -> bool {
        self.all.contains_key(&link)
    }

    pub(super) fn is_main(&self, link: LinkId) -> bool {
        self.main == Some(link)
    }

    pub(super) fn cell(&self, link: LinkId) -> Option<&Cell> {
        self.all.get(&link)?.cell.as_ref().map(|(cell, _)| cell)
    }

    pub(super) fn take_violations(&self, link: LinkId, since: Instant) -> Vec<Violation> {
        self.all.get(&link).map(|link| link.upstream.take_violations(since)).unwrap_or_default()
    }

    pub(super) fn take_own(&mut self, link: LinkId, id: &Value) -> Option<Purpose> {
        let id = id.as_str().filter(|id| self.own.get(*id).is_some_and(|(its, _)| *its == link))?;
        self.own.remove(id).map(|(_, purpose)| purpose)
    }

    /// Keeps what a new link must be told of a request that has succeeded.
    pub(super) fn remember(&mut self, request: &Request) {
        let (method, uri) = (request.method.as_str(), request.params.get("uri"));
        let outdated = if method == "resources/unsubscribe" { "resources/subscribe" } else { method };
        if ["initialize", "logging/setLevel", "resources/subscribe"].contains(&outdated) {
            self.greeting.retain(|(known, params)| known != outdated || params.get("uri") != uri);
            self.greeting.extend((outdated == method).then(|| (request.method.clone(), request.params.clone())));
        }
    }

    /// Lets each server end by itself.
    pub(super) fn close(&mut self) {
        self.all.values_mut().for_each(|link| link.upstream.close());
    }

    /// Ends them all.
    pub(super) fn clear(&mut self) {
        self.all.clear();
    }
}

impl Proxy {
    pub(super) fn main_link(&mut self) -> Result<LinkId, Error> {
        let main = self.links.main.and_then(|id| Some((id, self.links.all.get(&id)?.upstream.is_sound())));
        match main {
            Some((id, true)) => return Ok(id),
            Some((id, false)) => self.retire(id),
            None => {}
        }
        let cell = self.backend.served().map(|served| served.main_cell()).transpose()?.flatten();
        let id = self.start_link(cell.map(|cell| (cell.clone(), cell.bounds)))?;
        self.links.main = Some(id);
        Ok(id)
    }

    /// The link that may serve a call.
    pub(super) fn link_for(&mut self, pass: &Pass) -> Result<LinkId, Error> {
        let masked_since = pass.newest_closed.map(|at| at + FILE_TIME_LAG);
        self.links.outdated = self.links.outdated.max(masked_since.min(Some(SystemTime::now())));
        let is_outdated = |link: &Link| {
            let lacks_a_mask = masked_since.is_some_and(|at| at >= link.started);
            link.cell.as_ref().is_some_and(|(_, main)| *main != pass.main || lacks_a_mask)
        };
        let outdated = self.links.all.iter().filter(|(_, link)| !link.is_retired && is_outdated(link));
        let outdated: Vec<LinkId> = outdated.map(|(id, _)| *id).collect();
        outdated.iter().for_each(|id| self.retire(*id));
        outdated.first().inspect(|_| self.reap());
        let Some(own) = &pass.own else { return self.main_link() };
        let fits =
            |link: &Link| link.cell.as_ref().is_some_and(|(cell, _)| !cell.is_shared && cell.bounds == own.bounds);
        let is_free = |link: &Link| !pass.is_widened && !link.is_retired && fits(link) && link.upstream.is_sound();
        if let Some((id, _)) = self.links.all.iter().find(|(_, link)| is_free(link)) {
            return Ok(*id);
        }
        let kept = self.links.all.iter().filter(|(id, link)| !link.is_retired && !self.links.is_main(**id));
        kept.rev().nth(MAX_IDLE - 1).map(|(oldest, _)| *oldest).into_iter().for_each(|oldest| self.retire(oldest));
        let id = self.start_link(Some((own.clone(), pass.main.clone())))?;
        pass.is_widened.then(|| self.retire(id));
        Ok(id)
    }

    fn start_link(&mut self, mut cell: Option<(Cell, Bounds)>) -> Result<LinkId, Error> {
        self.links.count += 1;
        let (id, me, mut started) = (self.links.count, self.me.clone(), SystemTime::now());
        let ear = Arc::new(move |event: Event<'_>| {
            me.upgrade().inspect(|proxy| lock(proxy).hear_link(id, event));
        });
        let upstream = match (&self.backend, &mut cell) {
            (_, Some((cell, _))) if cell.is_shared => {
                let tap = self.links.commons.tap(cell, self.links.outdated, ear).map_err(upstream::system)?;
                (*cell, started) = tap.origin();
                Box::new(tap)
            }
            (Backend::Served(served), _) => {
                upstream::connect(served, cell.as_ref().map(|(cell, _)| cell.clone()), ear)?
            }
            (Backend::Own(guard), _) => upstream::own_tools(guard, ear),
        };
        self.links.alive += 1;
        self.links.all.insert(id, Link { upstream, cell, started, backlog: None, is_retired: false });
        if let Some((method, params)) =
            self.links.greeting.first().filter(|(method, _)| method == "initialize").cloned()
        {
            self.ask_server(id, Purpose::Greet, &method, &params);
            self.links.all.entry(id).and_modify(|link| link.backlog = Some(Vec::new()));
        }
        Ok(id)
    }

    pub(super) fn ask_server(&mut self, link: LinkId, purpose: Purpose, method: &str, params: &Value) {
        let id = self.new_id();
        let text = message::request(&id, method, params);
        self.links.own.insert(id, (link, purpose));
        if purpose == Purpose::List { self.links.send(link, text, None) } else { self.links.send_now(link, text) }
    }

    /// Takes the answer to a request of pinfold's own.
    pub(super) fn hear_own(&mut self, link: LinkId, purpose: Purpose, result: Result<&str, String>) {
        match (purpose, result) {
            (Purpose::List, result) => self.hear_page(result),
            (Purpose::Greet, Err(why)) => self.lose(link, &format!("the server couldn't be reached again: {why}")),
            (Purpose::Greet, Ok(_)) => {
                self.links.send_now(link, message::initialized());
                let settings = self.links.greeting.iter().skip(1).filter(|_| self.links.is_main(link));
                for (method, params) in settings.cloned().collect::<Vec<_>>() {
                    self.ask_server(link, Purpose::Repeat, &method, &params);
                }
                self.ask_server(link, Purpose::Ping, "ping", &json!({}));
            }
            // A server that takes its folders from the client isn't ready before it has them.
            (Purpose::Ping, _)
                if self.links.asked.values().any(|(its, _, method)| *its == link && method == "roots/list") => {}
            (Purpose::Ping, _) => {
                let backlog = self.links.all.get_mut(&link).and_then(|link| link.backlog.take()).unwrap_or_default();
                backlog.into_iter().for_each(|(text, schema)| self.links.send(link, text, schema.as_ref()));
            }
            (Purpose::Repeat, _) => {}
        }
    }

    /// Passes a server's request on. It keeps its id, unless another process has a request open under that.
    pub(super) fn pass_request(&mut self, link: LinkId, id: Value, method: &str, text: String) {
        let is_taken = self.links.asked.contains_key(&message::key(&id));
        let shown = if is_taken { self.new_id().into() } else { id.clone() };
        let text = if is_taken { json::with(&text, &["id"], Some(&shown.to_string())) } else { Some(text) };
        self.links.asked.insert(message::key(&shown), (link, id, method.to_owned()));
        text.into_iter().for_each(&mut self.client.send);
    }

    /// Passes the client's response back to the server that has asked for it. Any other is dropped.
    pub(super) fn return_answer(&mut self, key: &str, text: String) {
        let Some((link, id, _)) = self.links.asked.remove(key) else { return };
        let text =
            if message::key(&id) == key { Some(text) } else { json::with(&text, &["id"], Some(&id.to_string())) };
        text.into_iter().for_each(|text| self.links.send_now(link, text));
        let is_greeted = self.links.own.values().all(|own| *own != (link, Purpose::Greet));
        if is_greeted && self.links.all.get(&link).is_some_and(|link| link.backlog.is_some()) {
            self.ask_server(link, Purpose::Ping, "ping", &json!({}));
        }
    }

    pub(super) fn retire(&mut self, id: LinkId) {
        self.links.all.entry(id).and_modify(|link| link.is_retired = true);
        // Its successor may have other tools.
        self.listing.is_current &= self.links.main.take_if(|main| *main == id).is_none();
    }

    /// Ends the retired links that have no work left.
    pub(super) fn reap(&mut self) {
        let is_used = |id: LinkId| {
            let is_its = |stage: &Stage| matches!(stage, Stage::Sent(link, _) if *link == id);
            self.open.values().any(|(request, stage)| request.method != LISTEN && is_its(stage))
                || self.parked.values().any(|parked| parked.link == id)
                || self.is_listing_on(id)
        };
        let idle = self.links.all.iter().filter(|(id, link)| link.is_retired && !is_used(**id)).map(|(id, _)| *id);
        idle.collect::<Vec<_>>().into_iter().for_each(|id| self.lose(id, "the server's process has been replaced"));
    }

    /// Gives up a link, and answers all that was waiting for it.
    pub(super) fn lose(&mut self, id: LinkId, why: &str) {
        self.retire(id);
        for (request, stage) in self.take_open(|_, stage| matches!(stage, Stage::Sent(link, _) if *link == id)) {
            if let Stage::Sent(_, Some(running)) = stage {
                self.finish(id, *running, Ended::Lost);
            }
            self.fail(request, INTERNAL_ERROR, why);
        }
        self.drop_parked(|parked| parked.link == id, Ended::Lost);
        self.links.all.remove(&id);
        self.links.own.retain(|_, (link, _)| *link != id);
        if self.is_listing_on(id) {
            self.hear_page(Err(why.to_owned()));
        }
    }
}
