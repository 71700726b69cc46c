//! A streamed completion. A call has no end of its own, so a choice's calls are held until its `finish_reason`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::{Map, Value};

use super::{Tally, may_have_a_call};
use crate::json::{self, Fate, Object};
use crate::model::sse::Event;
use crate::model::stream::{send, send_if_harmless};
use crate::model::turn::Turn;
use crate::serve::Outlet;

const CALLS: [&str; 2] = ["tool_calls", "function_call"];

#[derive(Default)]
pub(in crate::model) struct Stream {
    choices: BTreeMap<u64, Choice>,
    /// The last chunk that had a call, which pinfold's own are made from.
    pattern: String,
}

#[derive(Default)]
struct Choice {
    /// Each call so far, with its index.
    calls: Vec<(Option<u64>, Map<String, Value>)>,
    /// The one call of the earlier kind.
    function: Option<Map<String, Value>>,
    /// The chunks that they came in, which are passed on if every call passes as it is.
    held: Vec<Event>,
    /// Whether those hold anything else too, or clients could put them together in other ways.
    is_irregular: bool,
    has_spoken: bool,
    has_role: bool,
    tally: Tally,
}

/// Adds a fragment to a call. Says whether every client would do the same.
fn merge(whole: &mut Map<String, Value>, fragment: Map<String, Value>) -> bool {
    let mut is_regular = true;
    for (key, part) in fragment.into_iter().filter(|(_, part)| !part.is_null()) {
        match (key.as_str(), whole.get_mut(&key), part) {
            ("function" | "custom", Some(Value::Object(inner)), Value::Object(part)) => {
                is_regular &= merge(inner, part)
            }
            ("arguments" | "input", Some(Value::String(text)), Value::String(part)) => *text += &part,
            (_, Some(_), part) if part == "" => {}
            ("name", Some(Value::String(name)), Value::String(part)) if !name.is_empty() => {
                *name += if *name == part { "" } else { &part };
                is_regular = false;
            }
            (_, known, part) => {
                is_regular &= known.is_none_or(|known| *known == part && key != "arguments" || *known == "");
                whole.insert(key, part);
            }
        }
    }
    is_regular
}

impl Choice {
    fn take(&mut self, delta: &Object<'_>) {
        let read = |text: &str| match json::parse(text) {
            Ok(Value::Object(fragment)) => Some(fragment),
            _ => None,
        };
        if let Some(fragment) = delta.get("function_call") {
            let whole = self.function.get_or_insert_default();
            self.is_irregular |= !read(fragment).map(|it| merge(whole, it)).unwrap_or_else(|| spoil(whole));
        }
        let listed = delta.get("tool_calls").map(|listed| json::inner_items(listed).unwrap_or(vec!["null"]));
        for text in listed.unwrap_or_default() {
            let outline = Object::inner(text).unwrap_or_default();
            let (index, id) = (outline.number("index"), outline.text("id").unwrap_or_default());
            let is_named = || outline.object("function").is_some_and(|it| it.get("name").is_some_and(says_something));
            let is_other = |call: &Map<String, Value>| match id.is_empty() {
                true => index.is_none() && is_named(),
                false => call.get("id").is_some_and(|known| *known != *id && *known != ""),
            };
            let at = self.calls.iter().rposition(|(its, _)| *its == index);
            let at =
                at.filter(|at| self.calls.get(*at).is_some_and(|(_, call)| !is_other(call))).unwrap_or_else(|| {
                    self.is_irregular |= index != Some((self.tally.passed + self.calls.len()) as u64);
                    self.calls.push((index, Map::new()));
                    self.calls.len() - 1
                });
            if let Some((_, whole)) = self.calls.get_mut(at) {
                self.is_irregular |= !read(text).map(|it| merge(whole, it)).unwrap_or_else(|| spoil(whole));
            }
        }
    }

    /// Judges the calls, and gives the deltas that stand in their place, unless `held` does.
    async fn judge(&mut self, turn: &mut Turn) -> Option<Vec<String>> {
        let (mut deltas, denials, mut is_same) = (Vec::new(), self.tally.denials.len(), !self.is_irregular);
        let mut settle = |fate, text: String| {
            is_same &= matches!(fate, Fate::Stays);
            match fate {
                Fate::Stays => Some(text),
                Fate::Goes => None,
                Fate::Becomes(new) => Some(new),
            }
        };
        for (_, mut call) in std::mem::take(&mut self.calls) {
            call.insert("index".to_owned(), self.tally.passed.into());
            let text = text_of(call);
            let call = settle(self.tally.tool_call(&text, turn).await, text);
            deltas.extend(call.map(|call| [r#""tool_calls":["#, &call, "]"].concat()));
        }
        if let Some(text) = self.function.take().map(text_of) {
            // A client would add a second one to the first.
            let text = if self.tally.passed > 0 { "{}".to_owned() } else { text };
            let call = settle(self.tally.function("", &text, false, turn).await, text);
            deltas.extend(call.map(|call| format!(r#""function_call":{call}"#)));
        }
        if let Some(new @ [_, ..]) = self.tally.denials.get(denials..) {
            let has_spoken = std::mem::replace(&mut self.has_spoken, true) && !turn.wants_json;
            let text = Tally { denials: new.to_vec(), ..Tally::default() }.explanation(has_spoken);
            let key = if turn.wants_json { "refusal" } else { "content" };
            deltas.insert(0, format!(r#""{key}":{}"#, json::quote(&text)));
        }
        (!is_same).then_some(deltas)
    }
}

/// Marks a call of which a part is lost.
fn spoil(whole: &mut Map<String, Value>) -> bool {
    whole.insert("\0".to_owned(), true.into());
    false
}

fn text_of(call: Map<String, Value>) -> String {
    if call.contains_key("\0") { "{}".to_owned() } else { Value::Object(call).to_string() }
}

/// Whether a chunk has no call, no usage and no role, and its choice goes on. Another choice's end that is missed here
/// only holds that one's calls until the stream's.
fn is_mere_text(chunk: &str) -> bool {
    const WORDS: [(&str, bool); 4] =
        [("_tokens", false), (r#""role""#, false), (r#""choices":[{"#, true), (r#""finish_reason":null"#, true)];
    static FINDERS: LazyLock<[(Finder<'_>, bool); 4]> =
        LazyLock::new(|| WORDS.map(|(word, is_there)| (Finder::new(word), is_there)));
    !may_have_a_call(chunk) && FINDERS.iter().all(|(word, is_there)| word.find(chunk.as_bytes()).is_some() == *is_there)
}

fn says_something(json: &str) -> bool {
    !matches!(json, "null" | "\"\"" | "[]" | "{}")
}

impl Stream {
    pub(in crate::model) fn is_holding(&self) -> bool {
        self.choices.values().any(|it| !it.calls.is_empty() || it.function.is_some() || !it.held.is_empty())
    }

    /// For an event that isn't understood. A call without one of its parts would be another call.
    fn skip(&mut self, event: &Event) {
        for choice in self.choices.values_mut().filter(|_| CALLS.iter().any(|key| event.data().contains(key))) {
            for call in choice.calls.iter_mut().map(|(_, call)| call).chain(&mut choice.function) {
                spoil(call);
            }
        }
    }

    pub(in crate::model) async fn hear(&mut self, event: Event, turn: &mut Turn, out: &Outlet) {
        if event.data().starts_with("[DONE]") {
            self.finish(turn, out).await;
            turn.end(false);
            return send(out, event);
        }
        if self.choices.len() == 1 && self.choices.values().all(|it| it.has_spoken) && is_mere_text(event.data()) {
            return send(out, event);
        }
        let Some(mut chunk) = Object::parse(event.data()) else {
            self.skip(&event);
            return send_if_harmless(out, event);
        };
        turn.count(&chunk);
        let Some(texts) = chunk.get("choices").and_then(json::inner_items) else {
            self.skip(&event);
            return send_if_harmless(out, event);
        };
        if texts.is_empty() && turn.hides_usage && chunk.get("usage").is_some() {
            return;
        }
        let mut fates = Vec::new();
        for text in &texts {
            let Some(mut choice) = Object::inner(text) else { return self.skip(&event) };
            let Some(mut delta) = choice.get("delta").map_or(Some(Object::default()), Object::inner) else {
                return self.skip(&event);
            };
            let index = choice.number("index").unwrap_or_default();
            let state = self.choices.entry(index).or_default();
            let is_last = choice.get("finish_reason").is_some_and(says_something);
            let has_call = CALLS.iter().any(|key| delta.get(key).is_some_and(says_something));
            let has_more =
                delta.members().any(|(key, it)| key != "role" && !CALLS.contains(&key) && says_something(it));
            state.has_spoken |= delta.get("content").is_some_and(says_something);
            if has_call {
                state.take(&delta);
                event.data().clone_into(&mut self.pattern);
                if texts.len() == 1 && !has_more && !is_last && choice.get("message").is_none() {
                    return state.held.push(event.clone());
                }
                state.is_irregular = true;
                CALLS.into_iter().for_each(|key| delta.remove(key));
            }
            state.has_role |= delta.get("role").is_some();
            delta.changed().into_iter().for_each(|delta| choice.set("delta", delta));
            // Some providers repeat the message so far.
            choice.edit("message", |message| {
                CALLS.into_iter().for_each(|key| message.update(key, |_| Some("null".to_owned())));
            });
            if is_last && (!state.calls.is_empty() || state.function.is_some()) {
                // Its text goes before the calls, and its end after them.
                if has_more {
                    let delta = choice.get("delta").unwrap_or("{}");
                    send(out, self.own_chunk(&event, index, delta));
                    choice.set("delta", "{}");
                }
                self.release(index, &event, turn, out).await;
            }
            self.choices.get(&index).inspect(|state| state.tally.mend_finish_reason(&mut choice));
            fates.push(choice.changed().into());
        }
        json::revise(&texts, fates).into_iter().for_each(|choices| chunk.set("choices", choices));
        send(out, event.revised(&chunk).unwrap_or(event));
    }

    fn own_chunk(&self, like: &Event, index: u64, delta: &str) -> Event {
        let mut chunk = Object::parse(&self.pattern).unwrap_or_default();
        chunk.remove("usage");
        chunk.set("choices", format!(r#"[{{"index":{index},"delta":{delta},"finish_reason":null}}]"#));
        Event::new(like.name(), &chunk.json())
    }

    async fn release(&mut self, index: u64, like: &Event, turn: &mut Turn, out: &Outlet) {
        let Some(state) = self.choices.get_mut(&index) else { return };
        let (deltas, mut events) = (state.judge(turn).await, std::mem::take(&mut state.held));
        let mut role = (!std::mem::replace(&mut state.has_role, true)).then_some(r#""role":"assistant","#);
        if let Some(deltas) = deltas {
            let delta = |delta: &String| format!("{{{}{delta}}}", role.take().unwrap_or_default());
            events = deltas.iter().map(delta).map(|delta| self.own_chunk(like, index, &delta)).collect();
        }
        for event in events {
            send(out, event);
        }
    }

    /// Judges the calls that have had no `finish_reason`.
    pub(in crate::model) async fn finish(&mut self, turn: &mut Turn, out: &Outlet) {
        for index in self.choices.keys().copied().collect::<Vec<_>>() {
            self.release(index, &Event::default(), turn, out).await;
        }
    }
}
