//! A streamed response. A call's events are held from its `output_item.added` to its `output_item.done`.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Calls, OWN_ID, Shape, identity, part};
use crate::json::{self, Object};
use crate::model::sse::Event;
use crate::model::stream::{Lane, Lanes, could_hold_a_call, send, send_if_harmless};
use crate::model::turn::{CUT, Turn};
use crate::serve::Outlet;

const ADDED: &str = "response.output_item.added";
const DONE: &str = "response.output_item.done";
const ENDS: [&str; 4] = ["response.completed", "response.incomplete", "response.failed", "response.done"];
/// The events that spell out a call that the client runs.
const PARTS: [&str; 4] = ["function_call", "custom_tool_call", "shell_call_command", "apply_patch_call"];

#[derive(Default)]
pub(in crate::model) struct Stream {
    lanes: Lanes,
    calls: Calls,
    /// The indexes of the provider's own calls.
    hosted: HashSet<Option<u64>>,
    /// The last `sequence_number` that was sent, and whether pinfold counts them itself by now.
    last: Option<u64>,
    renumbers: bool,
}

impl Stream {
    pub(in crate::model) fn is_holding(&self) -> bool {
        !self.lanes.is_empty()
    }

    fn send(&mut self, event: Event, out: &Outlet) {
        let mut data = Object::parse(event.data()).unwrap_or_default();
        if let Some(number) = data.number("sequence_number") {
            self.renumbers |= self.last.is_some_and(|last| number <= last);
            let own = self.last.filter(|_| self.renumbers).map_or(number, |last| last.saturating_add(1));
            self.last = Some(own);
            if own != number {
                data.set("sequence_number", own.to_string());
            }
        }
        send(out, event.revised(&data).unwrap_or(event));
    }

    pub(in crate::model) async fn hear(&mut self, event: Event, turn: &mut Turn, out: &Outlet) {
        let Some(mut data) = Object::parse(event.data()) else { return send_if_harmless(out, event) };
        let (kind, index) = (event.kind(&data), data.number("output_index"));
        let is_part = kind.split('.').nth(1).is_some_and(|name| PARTS.iter().any(|part| name.starts_with(part)));
        if let Some(text) = data.get("response").filter(|_| data.get("item").is_none()).map(str::to_owned) {
            let (Some(mut response), is_final) = (Object::inner(&text), ENDS.contains(&kind.as_str())) else { return };
            if is_final {
                self.release(Some(response.get("output").unwrap_or_default()), turn, out).await;
            }
            self.calls.response(&mut response, is_final, turn).await;
            response.changed().into_iter().for_each(|response| data.set("response", response));
            if is_final {
                turn.end(false);
            }
            return self.send(event.revised(&data).unwrap_or(event), out);
        }
        let passed = match data.object("item").filter(|_| data.get("response").is_none()) {
            Some(item) if kind == ADDED || kind == DONE => {
                let is_call = Shape::of(&item).is_some();
                if !is_call && item.kind().ends_with("_call") {
                    self.hosted.insert(index);
                    if kind == DONE {
                        self.calls.item(item, None, turn).await;
                    }
                }
                match self.lanes.open(index).filter(|lane| kind == DONE && lane.is_call == is_call) {
                    Some(lane) => {
                        lane.is_whole = true;
                        lane.events.push(event);
                        None
                    }
                    None if kind == DONE && !is_call => Some(event),
                    // Some streams have nothing but this of a call.
                    None => {
                        let passed = self.lanes.start(index, event, is_call);
                        self.lanes
                            .open(index)
                            .filter(|_| passed.is_none())
                            .into_iter()
                            .for_each(|it| it.is_whole = kind == DONE);
                        passed
                    }
                }
            }
            _ => {
                let is_text = kind == "response.output_text.delta" && data.get("item").is_none();
                let is_harmless =
                    || is_text || self.hosted.contains(&index) || !is_part && !could_hold_a_call(event.data());
                match index.and_then(|_| self.lanes.open(index)) {
                    Some(lane) if lane.is_call && data.get("item").is_none() || is_harmless() => {
                        lane.events.push(event);
                        None
                    }
                    _ => is_harmless().then_some(event),
                }
            }
        };
        if let Some(event) = passed {
            self.send(event, out);
        }
        self.release(None, turn, out).await;
    }

    /// With the final `output`, which may be empty, nothing waits any more.
    pub(in crate::model) async fn release(&mut self, output: Option<&str>, turn: &mut Turn, out: &Outlet) {
        while let Some(lane) = self.lanes.next(output.is_some()) {
            let events = if lane.is_call { self.judge(&lane, output.unwrap_or_default(), turn).await } else { None };
            self.renumbers |= events.is_some();
            for event in events.unwrap_or(lane.events) {
                self.send(event, out);
            }
        }
    }

    /// The events that stand in place of a call's, unless it passes as it is.
    async fn judge(&mut self, lane: &Lane, output: &str, turn: &mut Turn) -> Option<Vec<Event>> {
        let all: Vec<_> = lane.events.iter().map(|event| Object::parse(event.data()).unwrap_or_default()).collect();
        let own =
            if lane.is_whole { all.last() } else { all.first() }.and_then(|data| data.get("item")).unwrap_or("{}");
        let is_same = |other: &&str| {
            Object::inner(other).zip(Object::inner(own)).is_some_and(|(a, b)| identity(&a) == identity(&b))
        };
        let whole =
            if lane.is_whole { Some(own) } else { json::inner_items(output).into_iter().flatten().find(is_same) };
        let text = whole.unwrap_or(own);
        let item = Object::inner(text).unwrap_or_default();
        let is_cut = whole.is_none() || item.text("status").as_deref() == Some("incomplete");
        let agrees = lane.is_whole && copies_agree(&all, &item);
        let new = self.calls.item(item, is_cut.then_some(CUT), turn).await;
        if new.is_none() && agrees {
            return None;
        }
        let item = serde_json::from_str(new.as_deref().unwrap_or(text)).unwrap_or_default();
        let number = all.first().and_then(|data| data.number("sequence_number"));
        let event = |(kind, data): (&str, Value)| {
            let data = data.to_string();
            let mut data = Object::parse(&data).unwrap_or_default();
            data.set("type", json::quote(kind));
            data.set("output_index", lane.index.unwrap_or_default().to_string());
            number.inspect(|number| data.set("sequence_number", number.to_string()));
            Event::new(kind, &data.json())
        };
        Some(spell_out(&item).into_iter().map(event).collect())
    }
}

/// Whether every event of a call says what its last one does, so that it is no matter which a client goes by.
fn copies_agree(all: &[Object<'_>], item: &Object<'_>) -> bool {
    let Some(key) = Shape::of(item).map(|shape| shape.key) else { return false };
    let is_same = |part: &Object<'_>, key| part.get(key).is_none() || part.text(key) == item.text(key);
    let Some(whole) = item.text(key) else {
        // The others repeat their commands or their diff in events of their own.
        let text = item.get(key).unwrap_or_default();
        let is_in = |data: &Object<'_>| {
            ["command", "diff"].iter().all(|key| data.get(key).is_none_or(|it| it == "\"\"" || text.contains(it)))
        };
        return all.iter().all(is_in)
            && all.iter().filter_map(|data| data.object("item")).all(|it| is_same(&it, "type"));
    };
    let start = all.first().filter(|_| all.len() > 1).and_then(|data| data.object("item")).unwrap_or_default();
    let deltas: Option<String> = all.iter().filter_map(|data| data.get("delta")).map(json::string).collect();
    let streamed = deltas.map(|deltas| start.text(key).unwrap_or_default().into_owned() + &deltas);
    streamed.is_some_and(|streamed| streamed.is_empty() || streamed == whole)
        && ["type", "name", "namespace"].iter().all(|key| is_same(&start, key))
        && all.iter().all(|data| is_same(data, key) && is_same(data, "name"))
}

/// The events that would have brought a whole item.
fn spell_out(item: &Value) -> Vec<(&'static str, Value)> {
    let (id, mut start) = (item.get("id"), item.clone());
    let mut blank = |key: &str, value: Value| start.as_object_mut().map(|start| start.insert(key.to_owned(), value));
    blank("status", "in_progress".into());
    let text = |pointer| json::text(item, pointer).unwrap_or_default();
    let middle = match text("/type") {
        "message" if text("/id").starts_with(OWN_ID) => {
            blank("content", json!([]));
            let is_refusal = text("/content/0/type") == "refusal";
            let (key, [delta, done]) = match is_refusal {
                true => ("refusal", ["response.refusal.delta", "response.refusal.done"]),
                false => ("text", ["response.output_text.delta", "response.output_text.done"]),
            };
            let text = text(if is_refusal { "/content/0/refusal" } else { "/content/0/text" });
            let of_part = |key: &str, value| json!({ "item_id": id, "content_index": 0, "logprobs": [], key: value });
            vec![
                ("response.content_part.added", of_part("part", part("", is_refusal))),
                (delta, of_part("delta", text.into())),
                (done, of_part(key, text.into())),
                ("response.content_part.done", of_part("part", part(text, is_refusal))),
            ]
        }
        "function_call" => {
            blank("arguments", "".into());
            let done = json!({ "item_id": id, "name": text("/name"), "arguments": text("/arguments") });
            let delta = json!({ "item_id": id, "delta": text("/arguments") });
            vec![("response.function_call_arguments.delta", delta), ("response.function_call_arguments.done", done)]
        }
        "custom_tool_call" => {
            blank("input", "".into());
            vec![
                ("response.custom_tool_call_input.delta", json!({ "item_id": id, "delta": text("/input") })),
                ("response.custom_tool_call_input.done", json!({ "item_id": id, "input": text("/input") })),
            ]
        }
        _ => Vec::new(),
    };
    [vec![(ADDED, json!({ "item": start }))], middle, vec![(DONE, json!({ "item": item }))]].concat()
}
