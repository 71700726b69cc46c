//! What the three APIs' streams share: the way out, and the events that wait behind a call.

use std::collections::VecDeque;

use serde_json::Value;

use super::sse::Event;
use crate::remark;
use crate::serve::Outlet;

/// The keys under which any of the APIs has a call, or a part of one.
const CALL_KEYS: [&str; 6] = ["tool_calls", "function_call", "partial_json", "arguments", "call_id", "functionCall"];

/// Whether `json` could be taken for a call by any client. What can't be read could.
pub(super) fn could_hold_a_call(json: &str) -> bool {
    fn holds(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(holds),
            Value::Object(fields) => fields.iter().any(|(key, value)| match (key.as_str(), value) {
                (_, Value::Null) => false,
                ("type", Value::String(kind)) => kind.ends_with("tool_use") || kind.ends_with("_call"),
                (key, _) => CALL_KEYS.contains(&key) || holds(value),
            }),
            _ => false,
        }
    }
    json.contains('{') && crate::json::parse(json).map_or(true, |value| holds(&value))
}

pub(super) fn send(out: &Outlet, event: Event) {
    out.send(event.into_text());
}

/// Passes on an event that isn't understood, unless it could carry a call past the judge.
pub(super) fn send_if_harmless(out: &Outlet, event: Event) {
    match could_hold_a_call(event.data()) {
        true => remark("an event of the provider's was dropped: it isn't understood, and could hold a tool call"),
        false => send(out, event),
    }
}

/// The events so far of one block or item.
pub(super) struct Lane {
    pub index: Option<u64>,
    pub events: Vec<Event>,
    pub is_call: bool,
    pub is_whole: bool,
    /// Whether an event that may have been a part of it was dropped.
    pub has_a_gap: bool,
}

/// Calls that aren't whole yet, and what has started after them. Clients place a block by when it starts.
#[derive(Default)]
pub(super) struct Lanes(VecDeque<Lane>);

impl Lanes {
    /// Takes a block's first event. Gives it back if it needn't wait.
    pub(super) fn start(&mut self, index: Option<u64>, event: Event, is_call: bool) -> Option<Event> {
        if !is_call && self.0.is_empty() {
            return Some(event);
        }
        self.0.push_back(Lane { index, events: vec![event], is_call, is_whole: false, has_a_gap: false });
        None
    }

    /// The waiting block that has this index and hasn't ended.
    pub(super) fn open(&mut self, index: Option<u64>) -> Option<&mut Lane> {
        self.0.iter_mut().rfind(|lane| lane.index == index && !lane.is_whole)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn leave_a_gap(&mut self) {
        self.0.iter_mut().filter(|lane| !lane.is_whole).for_each(|lane| lane.has_a_gap = true);
    }

    /// The first that needn't wait any more. If the reply `is_over`, none does.
    pub(super) fn next(&mut self, is_over: bool) -> Option<Lane> {
        self.0.pop_front_if(|lane| is_over || lane.is_whole || !lane.is_call)
    }
}
