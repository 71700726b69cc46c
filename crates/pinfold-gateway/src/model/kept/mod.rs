//! A conversation that the provider keeps, of which a request has only the newest part. pinfold keeps what it needs of
//! the rest: the tools to judge by, and an output for each call that the client has never had.

mod outputs;
mod owed;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use hyper::StatusCode;
use pinfold::Error;
use pinfold::entry::{Entry, digest};
use serde::{Deserialize, Serialize};

use self::outputs::Address;
use super::closed::Closed;
use super::route::Api;
use super::tools::{Toolset, provided};
use super::{Exchange, hosted};
use crate::blocking;
use crate::json::{self, Object};
use crate::serve::Failure;

/// The kinds of note: a [`Memo`], and lists of tools under their digest.
const MEMO: &str = "kept";
const TOOLS: &str = "kept tools";
/// How long a provider keeps a reply.
const STORED_TIME: Duration = Duration::from_hours(24 * 30);
const NEVER_HAD: &str = "pinfold: the call was not made, since the client had gone";

/// What a request can't be judged without.
#[derive(Default, Deserialize, PartialEq, Serialize)]
struct Memo {
    /// The digest of the lists of tools that the provider has from earlier requests.
    tools: Option<String>,
    /// The labels of the hosted ones that it offers.
    hosted: BTreeSet<String>,
    /// The labels of those that a thread was started without.
    left_out: BTreeSet<String>,
    /// The tool of each call that the client has yet to answer, if results are screened by their tool.
    calls: HashMap<String, String>,
}

/// What has become of a call of the reply's.
pub(super) enum Course {
    Unjudged,
    /// With its tool.
    Passed(String),
    /// With the words.
    Denied(String),
}

/// One turn of such a conversation.
#[derive(Default)]
pub(super) struct Kept {
    is_a_thread: bool,
    /// Whether the model answers, and the request isn't only counted or stored.
    is_a_turn: bool,
    /// Whether it is the rest of a turn that was paused, so that no result is due yet.
    is_resumed: bool,
    /// The ids that a later request can name, where the provider keeps this turn under them.
    conversation: Option<String>,
    reply: Option<String>,
    is_stored: bool,
    has_failed: bool,
    memo: Memo,
    lists: Vec<String>,
    /// What the provider waits for from earlier turns.
    owed: Vec<String>,
    calls: Vec<(Address, Course)>,
}

/// Anthropic's clients answer this by sending the whole conversation anew.
fn start_anew(is_a_thread: bool, why: &str) -> Failure {
    let message = format!("{why}; send the whole conversation as a new one");
    match is_a_thread {
        true => Failure::new(StatusCode::NOT_FOUND, message).with_code("thread_not_found"),
        false => Failure::new(StatusCode::BAD_REQUEST, message),
    }
}

/// A list or one definition, redacted, and with no more of a hosted tool than it is judged by, since the rest may hold
/// keys of any form.
fn without_keys(list: &str, entry: Entry<'_>) -> String {
    json::screen(outlined(list, false).as_deref().unwrap_or(list), &entry.screen(None)).0.into_owned()
}

/// `None` if the list or the definition has no hosted tool.
fn outlined(list: &str, is_in_a_namespace: bool) -> Option<String> {
    let outline = |mut tool: Object<'_>| {
        if tool.kind() != "namespace" {
            return hosted::outline(&serde_json::from_str(&tool.json()).ok()?).map(|it| it.to_string());
        }
        // No API nests namespaces, so no call is judged by what an inner one lists.
        tool.update("tools", |inner| if is_in_a_namespace { Some("[]".into()) } else { outlined(inner, true) });
        tool.changed()
    };
    json::map_objects(list, |tool| outline(tool).into()).or_else(|| outline(Object::parse(list)?))
}

impl Kept {
    /// What is known of the conversation that a request starts or goes on with. `None` if nothing of it is kept.
    pub(super) fn find(
        api: Api,
        is_a_turn: bool,
        request: &Object<'_>,
        exchange: &Exchange,
    ) -> Result<Option<Box<Self>>, Failure> {
        let text = |of: &Object<'_>, key| of.text(key).map(String::from);
        let (conversation, previous, is_stored) = match (api, request.object("thread")) {
            (Api::Anthropic, Some(thread)) => (None, text(&thread, "previous_message_id"), true),
            (Api::Responses, _) => {
                let named = request.object("conversation").and_then(|it| text(&it, "id"));
                let conversation = named.or_else(|| text(request, "conversation"));
                (conversation, text(request, "previous_response_id"), request.get("store") != Some("false"))
            }
            _ => return Ok(None),
        };
        let earlier = conversation.clone().or(previous);
        let mut kept =
            Self { is_a_thread: api == Api::Anthropic, is_a_turn, conversation, is_stored, ..Self::default() };
        if let Some(earlier) = earlier {
            let guard = Entry(&exchange.provider.guard).for_agent(&exchange.agent);
            if !blocking(|| kept.recall(&earlier, Entry(&guard)))? && kept.is_a_thread {
                let why = "the tools of this thread aren't known here, so its calls can't be judged";
                return if is_a_turn && !Entry(&guard).is_only_observed() {
                    Err(start_anew(true, why))
                } else {
                    Ok(None)
                };
            }
        }
        Ok(Some(kept.into()))
    }

    /// Says whether there is a whole memo.
    fn recall(&mut self, earlier: &str, entry: Entry<'_>) -> Result<bool, Error> {
        let read = |kind, id: &str| entry.read_note([kind, id], false).map(Option::unwrap_or_default);
        self.owed = owed::recall(earlier, entry)?;
        let Ok(memo) = serde_json::from_str(&read(MEMO, earlier)?) else { return Ok(false) };
        self.memo = memo;
        let Some(digest) = &self.memo.tools else { return Ok(true) };
        self.lists = json::items(&read(TOOLS, digest)?).into_iter().flatten().map(Into::into).collect();
        Ok(!self.lists.is_empty())
    }

    /// The lists of tools that the provider has from earlier requests.
    pub(super) fn lists(&self) -> impl Iterator<Item = &str> {
        self.lists.iter().map(String::as_str)
    }

    /// The tool of each call that the request may have a result for.
    pub(super) fn calls(&self) -> HashMap<String, String> {
        self.memo.calls.clone()
    }

    /// Takes the request's lists of tools that are `lasting`, and gives it the outputs that are owed.
    pub(super) fn go_on(
        &mut self,
        request: &mut Object<'_>,
        lasting: &[String],
        (tools, closed): (&Toolset, &Closed),
    ) -> Result<(), Failure> {
        if let Some(why) = self.outdated(tools, closed) {
            return Err(start_anew(self.is_a_thread, &why));
        }
        for list in lasting {
            self.memo.hosted.extend(provided(list).into_iter().filter(|label| !closed.names(label)));
            self.lists.extend(Some(without_keys(list, tools.entry())).filter(|list| !self.lists.contains(list)));
        }
        // The conversation may gain them though no reply comes.
        if let Some(id) = self.conversation.clone().filter(|_| self.is_a_turn && !lasting.is_empty()) {
            blocking(|| self.keep_memo(&id, tools.entry()))?;
        }
        if self.is_a_thread {
            self.mend_for_a_thread(request, closed);
        }
        if !self.owed.is_empty() && !self.is_resumed {
            let api = if self.is_a_thread { Api::Anthropic } else { Api::Responses };
            outputs::prepend(api, request, self.owed.iter().map(String::as_str).collect());
        }
        Ok(())
    }

    /// Why the provider's copy doesn't have the tools that it should, if it doesn't.
    fn outdated(&self, tools: &Toolset, closed: &Closed) -> Option<String> {
        let copy = "the provider's copy of the conversation";
        let withdrawn = tools.hosted().find(|(_, label)| self.memo.hosted.contains(*label) && closed.names(label));
        // A server is judged only in a request that lists it.
        let is_judged = |label: &str| !label.starts_with("server ") || tools.hosted().any(|(_, its)| its == label);
        let reopened =
            self.memo.left_out.iter().find(|label| self.is_a_turn && is_judged(label) && !closed.names(label));
        let lacks = || reopened.map(|label| format!("{copy} lacks the {label:.200}, which is allowed again"));
        withdrawn.map(|(tool, _)| format!("{copy} offers `{}`, which is no longer allowed", tool.name)).or_else(lacks)
    }

    fn mend_for_a_thread(&mut self, request: &mut Object<'_>, closed: &Closed) {
        if request.object("thread").is_some_and(|thread| thread.get("previous_message_id").is_none()) {
            self.memo.left_out.extend(closed.labels.iter().cloned());
        }
        let is_emptied = |list: &String| closed.filter(list).is_some_and(|rest| rest == "[]");
        if request.members().any(|(key, _)| key == "tool_choice")
            && !self.lists.is_empty()
            && self.lists.iter().all(is_emptied)
        {
            request.remove("tool_choice");
        }
        self.is_resumed = request.object("resumption").is_some_and(|it| it.get("token").is_some())
            && request.get("messages").and_then(json::inner_items).is_none_or(|messages| messages.is_empty());
    }

    fn keep_memo(&mut self, id: &str, entry: Entry<'_>) -> Result<(), Error> {
        self.memo.tools = (!self.lists.is_empty()).then(|| digest(&self.lists));
        if let Some(digest) = &self.memo.tools {
            entry.keep_note([TOOLS, digest], &json::list(&self.lists), STORED_TIME)?;
        }
        match self.is_a_thread || self.memo != Memo::default() {
            true => entry.keep_note([MEMO, id], &serde_json::to_string(&self.memo).unwrap_or_default(), STORED_TIME),
            false => Ok(()),
        }
    }

    /// Takes the id and the status of the reply.
    pub(super) fn identify(&mut self, reply: &Object<'_>) {
        self.reply = reply.text("id").map(Into::into).or(self.reply.take());
        self.has_failed = reply.text("status").as_deref() == Some("failed");
    }

    /// Takes a call of the reply's, or what has become of it since.
    pub(super) fn follow(&mut self, call: &Object<'_>, course: Course) {
        let address = Address::of(call);
        match self.calls.iter_mut().find(|(known, _)| *known == address) {
            Some(_) if matches!(course, Course::Unjudged) => {}
            Some((_, earlier)) => *earlier = course,
            None => self.calls.push((address, course)),
        }
    }

    /// Keeps what the next request needs. Of a reply that `is_lost`, the client has had nothing.
    pub(super) fn note(mut self, tools: &Toolset, is_cut_off: bool, is_lost: bool) -> Result<(), Error> {
        let (Some(reply), entry) = (self.reply.take(), tools.entry()) else { return Ok(()) };
        // Nobody knows whether a conversation has gained a turn whose stream is cut off.
        let is_unsure = is_cut_off && !is_lost;
        self.memo.calls.retain(|_, _| is_unsure || self.is_resumed);
        let mut outputs = if self.is_resumed { self.owed.clone() } else { Vec::new() };
        for (address, course) in std::mem::take(&mut self.calls) {
            match course {
                Course::Passed(_) if !is_lost && tools.screen.is_some() => {}
                Course::Passed(tool) if !is_lost => drop(self.memo.calls.insert(address.id, tool)),
                Course::Denied(text) => outputs.extend(address.outputs(&text).iter().map(ToString::to_string)),
                _ => outputs.extend(address.outputs(NEVER_HAD).iter().map(ToString::to_string)),
            }
        }
        // A response that fails adds nothing to its conversation.
        let (reply, conversation) =
            (self.is_stored.then_some(reply), self.conversation.take().filter(|_| !self.has_failed));
        let of_reply =
            reply.as_ref().filter(|_| !outputs.is_empty()).map(|id| owed::keep(id, json::list(&outputs), entry));
        if let Some(id) = conversation.as_ref().filter(|_| !outputs.is_empty() || !self.owed.is_empty()) {
            owed::keep(id, json::list(self.owed.iter().filter(|_| is_unsure).chain(&outputs)), entry)?;
        }
        of_reply.transpose()?;
        reply.iter().chain(&conversation).try_for_each(|id| self.keep_memo(id, entry))
    }

    /// Whether the request has been given outputs that the conversation may not be waiting for.
    pub(super) fn may_be_mistaken(&self) -> bool {
        self.conversation.is_some() && !self.owed.is_empty()
    }

    /// Forgets the outputs whose calls the provider's `error` names. Says whether there were any.
    pub(super) fn forget_refused(&self, error: &str, entry: Entry<'_>) -> bool {
        let call = |output: &str| Object::parse(output).map(|it| Address::of(&it).id).filter(|id| !id.is_empty());
        let left = Vec::from_iter(self.owed.iter().filter(|output| call(output).is_none_or(|id| !error.contains(&id))));
        left.len() < self.owed.len()
            && self.conversation.as_ref().is_some_and(|id| owed::keep(id, json::list(left), entry).is_ok())
    }
}
