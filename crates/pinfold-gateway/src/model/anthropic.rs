//! A reply of Anthropic's Messages API. A denied `tool_use` becomes a text block in the same place.

use std::collections::HashMap;

use pinfold::entry::Hosted;
use serde_json::{Value, json};

use super::hosted;
use super::sse::Event;
use super::stream::{Lane, Lanes, send, send_if_harmless};
use super::tools::full_name;
use super::turn::{CUT, Ruling, Turn};
use crate::json::{self, Fate, Object};
use crate::serve::Outlet;

/// The signature of a `thinking` block of pinfold's own.
pub(super) const OWN_SIGNATURE: &str = "pinfold-denial";

#[derive(Default)]
pub(super) struct Stream {
    lanes: Lanes,
    /// The provider's own calls that are under way, with their input so far.
    hosted: HashMap<Option<u64>, (Hosted, String)>,
}

fn hosted_tool(block: &Object<'_>, turn: &Turn) -> Option<Hosted> {
    match block.kind().as_ref() {
        "server_tool_use" => Some(hosted::named(&block.text("name").unwrap_or_default())),
        "mcp_tool_use" => Some(turn.tools.server(&block.text("server_name").unwrap_or_default())),
        _ => None,
    }
}

fn is_call(block: &Object<'_>) -> bool {
    let kind = block.kind();
    !matches!(kind.as_ref(), "server_tool_use" | "mcp_tool_use")
        && (kind.ends_with("tool_use") || block.get("input").is_some())
}

/// The provider's own copy lacks a block that it `has_left_out`.
async fn rule(block: &Object<'_>, input: Result<&str, &str>, has_left_out: bool, turn: &mut Turn) -> Ruling {
    let [id, toolset, name] = ["id", "toolset_name", "name"].map(|key| block.text(key).unwrap_or_default());
    let tool = full_name(&toolset, &name);
    if has_left_out { turn.rule(&id, &tool, input).await } else { turn.rule_on(block, &id, &tool, input).await }
}

/// The model has stopped for tools, and the client has none to run.
fn mend_stop_reason(part: &mut Object<'_>, turn: &Turn) {
    let is_in_vain = turn.passed == 0 && part.text("stop_reason").as_deref() == Some("tool_use");
    match turn.denial.as_ref().filter(|_| is_in_vain) {
        Some(text) if turn.wants_json => {
            part.set("stop_reason", "\"refusal\"");
            part.set("stop_details", json!({ "type": "refusal", "category": null, "explanation": text }).to_string());
        }
        Some(_) => part.set("stop_reason", "\"end_turn\""),
        None => {}
    }
}

/// The block that has a denial. A client that wants JSON parses every text block, and `thinking` is the only other kind
/// that holds words.
fn denial(text: &str, signature: &str, turn: &Turn) -> String {
    match turn.wants_json {
        true => json!({ "type": "thinking", "thinking": text, "signature": signature }).to_string(),
        false => json!({ "type": "text", "text": text }).to_string(),
    }
}

/// The deltas that fill an empty one.
fn denial_deltas(text: &str, turn: &Turn) -> Vec<Value> {
    match turn.wants_json {
        true => vec![
            json!({ "type": "thinking_delta", "thinking": text }),
            json!({ "type": "signature_delta", "signature": OWN_SIGNATURE }),
        ],
        false => vec![json!({ "type": "text_delta", "text": text })],
    }
}

/// Judges a whole message.
pub(super) async fn message(message: &mut Object<'_>, turn: &mut Turn) {
    turn.count(message);
    let (blocks, mut fates) =
        (json::inner_items(message.get("content").unwrap_or_default()).unwrap_or_default(), Vec::new());
    turn.expect(message, blocks.iter().copied().filter_map(Object::inner).filter(is_call));
    for text in &blocks {
        fates.push(match Object::inner(text) {
            Some(mut block) if is_call(&block) => {
                match rule(&block, Ok(block.get("input").unwrap_or("")), false, turn).await {
                    Ruling::Passes => Fate::Stays,
                    Ruling::Rewritten(input) => {
                        block.set("input", input);
                        block.changed().into()
                    }
                    Ruling::Denied(text) => Fate::Becomes(denial(&text, OWN_SIGNATURE, turn)),
                }
            }
            Some(block) => {
                hosted_tool(&block, turn).inspect(|tool| turn.note_hosted(tool, block.get("input")));
                Fate::Stays
            }
            None => Fate::Goes,
        });
    }
    json::revise(&blocks, fates).into_iter().for_each(|content| message.set("content", content));
    let without_calls = |block: Object<'_>| if is_call(&block) { Fate::Goes } else { Fate::Stays };
    message.update("incomplete_content", |blocks| json::map_objects(blocks, without_calls));
    mend_stop_reason(message, turn);
}

impl Stream {
    pub(super) fn is_holding(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// For an event that isn't understood. A call without one of its parts would be another call.
    fn skip(&mut self, event: &Event) {
        if event.data().contains("partial_json") {
            self.lanes.leave_a_gap();
        }
    }

    pub(super) async fn hear(&mut self, event: Event, turn: &mut Turn, out: &Outlet) {
        let Some(mut data) = Object::parse(event.data()) else {
            self.skip(&event);
            return send_if_harmless(out, event);
        };
        let (kind, index) = (event.kind(&data), data.number("index"));
        match kind.as_str() {
            "message_start" => {
                let mut start = data.object("message").unwrap_or_default();
                message(&mut start, turn).await;
                start.changed().into_iter().for_each(|start| data.set("message", start));
                return send(out, event.revised(&data).unwrap_or(event));
            }
            "content_block_start" => {
                let Some(block) = data.object("content_block") else { return };
                self.hosted.remove(&index);
                self.hosted.extend(hosted_tool(&block, turn).map(|tool| (index, (tool, String::new()))));
                let is_call = is_call(&block);
                if let Some(event) = self.lanes.start(index, event, is_call) {
                    send(out, event);
                }
            }
            "content_block_delta" | "content_block_stop" => {
                let Some(delta) = data.get("delta").map_or(Some(Object::default()), Object::inner) else {
                    return self.skip(&event);
                };
                let (part, is_last) = (delta.get("partial_json"), kind == "content_block_stop");
                let hosted = self.hosted.get_mut(&index);
                // A client would add it to a call that has been judged.
                let is_stray = part.is_some() && hosted.is_none();
                hosted.into_iter().for_each(|(_, input)| input.extend(part.and_then(json::string)));
                if let Some((tool, input)) = is_last.then(|| self.hosted.remove(&index)).flatten() {
                    turn.note_hosted(&tool, Some(&input));
                }
                match self.lanes.open(index) {
                    Some(lane) if lane.is_call || !is_stray => {
                        lane.is_whole = is_last;
                        lane.events.push(event);
                    }
                    None if !is_stray => send(out, event),
                    _ => {}
                }
            }
            "message_delta" | "message_stop" => {
                self.release(true, turn, out).await;
                turn.count(&data);
                data.edit("delta", |delta| mend_stop_reason(delta, turn));
                if kind == "message_stop" {
                    turn.end(false);
                }
                return send_if_harmless(out, event.revised(&data).unwrap_or(event));
            }
            _ => {
                self.skip(&event);
                return send_if_harmless(out, event);
            }
        }
        self.release(false, turn, out).await;
    }

    pub(super) async fn release(&mut self, is_over: bool, turn: &mut Turn, out: &Outlet) {
        while let Some(lane) = self.lanes.next(is_over) {
            let events = if lane.is_call { judge(&lane, turn).await } else { None };
            for event in events.unwrap_or(lane.events) {
                send(out, event);
            }
        }
    }
}

/// The events that stand in place of a call's, unless it passes as it is.
async fn judge(lane: &Lane, turn: &mut Turn) -> Option<Vec<Event>> {
    let all: Vec<_> = lane.events.iter().map(|event| Object::parse(event.data()).unwrap_or_default()).collect();
    let mut block = all.first().and_then(|start| start.object("content_block")).unwrap_or_default();
    let parts = all
        .iter()
        .filter_map(|data| data.object("delta")?.get("partial_json").map(|it| json::string(it).map(String::from)));
    let given = block.get("input").filter(|input| Object::inner(input).is_none_or(|it| it.members().next().is_some()));
    let is_left_out = all.last().is_some_and(|stop| stop.get("incomplete") == Some("true"));
    let streamed: Option<String> = parts.collect();
    let input = match (streamed.as_deref(), given) {
        _ if !lane.is_whole || is_left_out => Err(CUT),
        _ if lane.has_a_gap => Err("a part of it can't be read"),
        (Some(""), Some(given)) => Ok(given),
        (Some(streamed), None) => Ok(streamed),
        _ => Err("its input can be read in two ways"),
    };
    let (block, deltas) = match rule(&block, input, is_left_out, turn).await {
        Ruling::Passes => return None,
        Ruling::Rewritten(input) => {
            block.set("input", "{}");
            (block.json(), vec![json!({ "type": "input_json_delta", "partial_json": input })])
        }
        Ruling::Denied(text) => (denial("", "", turn), denial_deltas(&text, turn)),
    };
    let index = lane.index.unwrap_or_default();
    let event = |kind, rest: String| Event::new(kind, &format!(r#"{{"type":"{kind}","index":{index}{rest}}}"#));
    let start = event("content_block_start", format!(r#","content_block":{block}"#));
    let deltas = deltas.iter().map(|delta| event("content_block_delta", format!(r#","delta":{delta}"#)));
    let stop = event("content_block_stop", if is_left_out { r#","incomplete":true"# } else { "" }.to_owned());
    Some([start].into_iter().chain(deltas).chain([stop]).collect())
}
