//! One reply of a model's: the ruling on each of its calls, and what it has cost.

use std::sync::Arc;

use pinfold::entry::{Admitted, Hosted};
use pinfold::{Call, Decision, Verdict};

use super::kept::{Course, Kept};
use super::tools::Toolset;
use super::{Exchange, wrap};
use crate::json::{self, Object};
use crate::{blocking, remark};

/// Why a call that isn't whole has no arguments.
pub(super) const CUT: &str = "the reply ended before the call did";
/// For a reply that is cut off before its usage.
const BYTES_A_TOKEN: usize = 4;
/// The parts of a usage that add up, each under its names.
const COUNTS: [&[&str]; 4] = [
    &["input_tokens", "prompt_tokens"],
    &["cache_creation_input_tokens"],
    &["cache_read_input_tokens"],
    &["output_tokens", "completion_tokens"],
];

#[derive(Clone)]
pub(super) enum Ruling {
    Passes,
    /// It passes with these arguments.
    Rewritten(String),
    /// This text stands in its place.
    Denied(String),
}

pub(super) struct Turn {
    exchange: Exchange,
    pub tools: Arc<Toolset>,
    pub asks_for_a_stream: bool,
    /// Whether the client parses the text as JSON, so that a denial must be a refusal.
    pub wants_json: bool,
    /// Whether the provider may be at work on it, and so will bill for it.
    pub is_billed: bool,
    /// Whether the usage is in the stream only because pinfold has asked for it.
    pub hides_usage: bool,
    pub kept: Option<Box<Kept>>,
    pub passed: usize,
    /// The words of the last.
    pub denial: Option<String>,
    /// Whether an `ask` waits. Once one has waited in vain, no other does.
    waits: bool,
    /// The request's size, and the number of events so far.
    size: usize,
    pub events: u64,
    counts: [u64; 4],
    total: Option<u64>,
    is_charged: bool,
}

impl Turn {
    pub(super) fn new(exchange: &Exchange, tools: &Arc<Toolset>, size: usize) -> Self {
        Self {
            exchange: exchange.clone(),
            tools: Arc::clone(tools),
            asks_for_a_stream: false,
            wants_json: false,
            is_billed: false,
            hides_usage: false,
            kept: None,
            passed: 0,
            denial: None,
            waits: true,
            size,
            events: 0,
            counts: [0; 4],
            total: None,
            is_charged: false,
        }
    }

    /// Judges a whole call, and waits for a person if it must. `arguments` is JSON, or why there is none.
    pub(super) async fn rule(&mut self, id: &str, tool: &str, arguments: Result<&str, &str>) -> Ruling {
        let (tools, wraps) = (Arc::clone(&self.tools), self.exchange.provider.wraps);
        let text = arguments.map(|text| if text.trim().is_empty() { "{}" } else { text });
        // A model that has seen its command rewritten may write the next one so.
        let own = text.ok().filter(|_| wraps).and_then(wrap::unwrap);
        let text = text.map(|text| own.as_deref().unwrap_or(text)).map_err(str::to_owned);
        let read = |text| json::parse(text).map_err(|error| format!("its arguments aren't whole JSON: {error}"));
        let call = match text.clone().and_then(read) {
            Ok(_) if tool.is_empty() => return self.refuse(tool, "it names no tool, or a part of it can't be read"),
            Ok(arguments) => Call::new(tool, arguments),
            Err(why) => return self.refuse(tool, &why),
        };
        let admitted = self.exchange.gateway.admit(&tools.offer, &call, Some(&self.exchange.provider), &mut self.waits);
        let Admitted { authorization, wrapping } = admitted.await;
        let decision = &authorization.decision;
        if decision.verdict != Verdict::Allow {
            return self.deny(tool, decision);
        }
        if tools.needs_outcomes {
            let key = if id.is_empty() { tool } else { id };
            tools.entry().await_outcome(&authorization, Some(key)).inspect_err(|it| remark(&it.to_string())).ok();
        }
        let ruling = match wrapping.map(|how| wrap::wrap(text.unwrap_or_default(), &how)) {
            Some(None) => return self.refuse(tool, "its command can't be put in a sandbox"),
            wrapped => wrapped.flatten().or(own).map_or(Ruling::Passes, Ruling::Rewritten),
        };
        self.exchange.gateway.metrics.decided("model", Verdict::Allow);
        self.passed += 1;
        ruling
    }

    fn refuse(&mut self, tool: &str, why: &str) -> Ruling {
        let decision = blocking(|| self.tools.entry().refuse(tool, &format!("this call can't be judged: {why}")));
        self.deny(tool, &decision)
    }

    fn deny(&mut self, tool: &str, decision: &Decision) -> Ruling {
        self.exchange.gateway.metrics.decided("model", decision.verdict);
        let text =
            format!("pinfold: the call of `{:.200}` was not made: {}", pinfold::printable(tool), decision.reason);
        Ruling::Denied(self.denial.insert(text).clone())
    }

    /// Charges and logs a call that the provider has run.
    pub(super) fn note_hosted(&self, tool: &Hosted, arguments: Option<&str>) {
        let arguments = arguments.and_then(|text| json::parse(text).ok()).filter(serde_json::Value::is_object);
        blocking(|| self.tools.entry().note_hosted(tool, arguments.unwrap_or_else(|| serde_json::json!({}))));
    }

    /// Takes a whole reply's id and calls before any is judged, if the provider keeps it.
    pub(super) fn expect<'a>(&mut self, reply: &Object<'_>, calls: impl Iterator<Item = Object<'a>>) {
        if let Some(kept) = &mut self.kept {
            kept.identify(reply);
            calls.for_each(|call| kept.follow(&call, Course::Unjudged));
        }
    }

    /// [`rule`](Self::rule), for a call that the provider will want an output for if it keeps the reply.
    pub(super) async fn rule_on(
        &mut self,
        call: &Object<'_>,
        id: &str,
        tool: &str,
        arguments: Result<&str, &str>,
    ) -> Ruling {
        self.kept.iter_mut().for_each(|kept| kept.follow(call, Course::Unjudged));
        let ruling = self.rule(id, tool, arguments).await;
        let course = || match &ruling {
            Ruling::Denied(text) => Course::Denied(text.clone()),
            _ => Course::Passed(tool.to_owned()),
        };
        self.kept.iter_mut().for_each(|kept| kept.follow(call, course()));
        ruling
    }

    /// Takes the `usage` of `part`, if it has one. Each is the count so far.
    pub(super) fn count(&mut self, part: &Object<'_>) {
        let Some(usage) = part.object("usage") else { return };
        // What compaction has cost is in none but these.
        let rounds = usage.get("iterations").and_then(json::inner_items).unwrap_or_default();
        let rounds: Vec<_> = rounds.into_iter().filter_map(Object::inner).collect();
        for (count, names) in self.counts.iter_mut().zip(COUNTS) {
            let of = |usage: &Object<'_>| names.iter().find_map(|name| usage.number(name)).unwrap_or(0);
            *count = rounds.iter().map(of).fold(0, u64::saturating_add).max(of(&usage)).max(*count);
        }
        self.total = self.total.max(usage.number("total_tokens"));
    }

    /// Keeps what the next request needs, and charges the tokens. Only the first end counts.
    pub(super) fn end(&mut self, is_cut_off: bool) {
        if let Some(kept) = self.kept.take() {
            kept.note(&self.tools, is_cut_off, is_cut_off && self.events == 0)
                .inspect_err(|it| remark(&it.to_string()))
                .ok();
        }
        if !std::mem::replace(&mut self.is_charged, true) {
            self.charge(is_cut_off);
        }
    }

    /// What hasn't been reported, as by a reply that `is_cut_off`, is estimated.
    fn charge(&self, is_cut_off: bool) {
        let [input, written, read, mut output] = self.counts;
        let mut input = [input, written, read].into_iter().fold(0, u64::saturating_add);
        if self.is_billed && (is_cut_off || input == 0 && output == 0) {
            input = if input == 0 { (self.size / BYTES_A_TOKEN) as u64 } else { input };
            output = output.max(self.events);
        }
        let tokens = self.total.unwrap_or(input.saturating_add(output));
        self.exchange.provider.tokens.inc_by(tokens);
        if self.tools.counts_tokens && tokens > 0 {
            let charged = self.tools.offer.guard().charge_tokens(tokens);
            charged.inspect_err(|error| remark(&format!("{tokens} tokens couldn't be charged: {error}"))).ok();
        }
    }
}

/// A reply has its cost though its client has gone.
impl Drop for Turn {
    fn drop(&mut self) {
        self.end(true);
    }
}
