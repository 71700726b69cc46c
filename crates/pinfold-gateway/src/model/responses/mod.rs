//! A reply of OpenAI's Responses API. A denied call becomes a message in the same place, in each of its copies.

mod stream;

use std::collections::{HashMap, HashSet};

use pinfold::entry::digest;
use serde_json::{Value, json};

pub(super) use self::stream::Stream;
use super::hosted;
use super::tools::full_name;
use super::turn::{CUT, Ruling, Turn};
use crate::json::{self, Fate, Object};

/// How the id of a message of pinfold's own starts.
pub(super) const OWN_ID: &str = "msg_pinfold_";

/// Where a call that the client runs has its arguments.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub key: &'static str,
    /// Whether it has a `name`. Otherwise its type says which tool it is of.
    is_named: bool,
}

impl Shape {
    /// `None` if the item is no call, or is one that the provider has run.
    pub(super) fn of(item: &Object<'_>) -> Option<Self> {
        let kind = item.kind();
        let environment = item.object("environment").map(|environment| environment.kind().into_owned());
        let is_hosted = hosted::is_known(&kind)
            && hosted::is_hosted(&kind, item.text("execution").as_deref(), environment.as_deref());
        let key =
            ["arguments", "input", "action", "actions", "operation"].into_iter().find(|key| item.get(key).is_some());
        let (key, is_named) = match kind.as_ref() {
            "function_call" => ("arguments", true),
            "custom_tool_call" => ("input", true),
            _ if kind.ends_with("_call") && !is_hosted => (key.unwrap_or("arguments"), item.get("name").is_some()),
            _ => return None,
        };
        Some(Self { key, is_named })
    }

    pub(super) fn tool(self, item: &Object<'_>) -> String {
        let [namespace, name] = ["namespace", "name"].map(|key| item.text(key).unwrap_or_default());
        if self.is_named { full_name(&namespace, &name) } else { item.kind().trim_end_matches("_call").to_owned() }
    }

    /// Whether its arguments are one value, which the tool knows by the key.
    fn is_bare(self) -> bool {
        matches!(self.key, "input" | "actions")
    }

    fn arguments(self, item: &Object<'_>) -> String {
        match item.get(self.key) {
            Some(given) if self.is_bare() => format!(r#"{{"{}":{given}}}"#, self.key),
            Some(given) => json::string(given).unwrap_or(given.into()).into_owned(),
            // Of a type that isn't known, all of it counts.
            None if !self.is_named => item.json(),
            None => String::new(),
        }
    }

    fn put(self, item: &mut Object<'_>, arguments: &str) {
        let new = match item.get(self.key) {
            _ if self.is_bare() => {
                Object::parse(arguments).unwrap_or_default().get(self.key).unwrap_or("\"\"").to_owned()
            }
            Some(given) if given.starts_with('"') => json::quote(arguments),
            _ => arguments.to_owned(),
        };
        item.set(self.key, new);
    }
}

/// The calls of one response, each of which is judged once however often it is repeated.
#[derive(Default)]
pub(super) struct Calls {
    /// By a call's identity: what has been judged, and what stands in its place if it doesn't pass as it is.
    judged: HashMap<String, (String, Ruling)>,
    hosted: HashSet<String>,
}

fn identity(item: &Object<'_>) -> String {
    item.get("call_id").or(item.get("id")).map_or_else(|| item.json(), str::to_owned)
}

fn part(text: &str, is_refusal: bool) -> Value {
    match is_refusal {
        true => json!({ "type": "refusal", "refusal": text }),
        false => json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] }),
    }
}

fn denial(identity: &str, part: Value) -> Value {
    let id = [OWN_ID, &digest([identity])].concat();
    json!({ "id": id, "type": "message", "role": "assistant", "status": "completed", "content": [part] })
}

/// The `output` of a `shell_call` that has only this to say.
pub(super) fn shell_output(text: &str, code: u8) -> Value {
    json!([{ "stdout": "", "stderr": text, "outcome": { "type": "exit", "exit_code": code } }])
}

impl Calls {
    /// The item that stands in place of this one, unless it stays. `fault` says why it isn't whole, if it isn't.
    async fn item(&mut self, mut item: Object<'_>, fault: Option<&str>, turn: &mut Turn) -> Option<String> {
        let identity = identity(&item);
        let Some(shape) = Shape::of(&item) else {
            if item.kind().ends_with("_call") && self.hosted.insert(identity) {
                let server = item.text("server_label").map(|label| turn.tools.server(&label));
                let arguments = item.text("arguments").or(item.get("action").map(Into::into));
                turn.note_hosted(&server.unwrap_or_else(|| hosted::named(&item.kind())), arguments.as_deref());
            }
            return None;
        };
        let (tool, arguments) = (shape.tool(&item), shape.arguments(&item));
        let call = digest([&*item.kind(), &tool, &arguments]);
        let ruling = match self.judged.get(&identity) {
            Some((judged, ruling)) if *judged == call || matches!(ruling, Ruling::Denied(_)) => ruling.clone(),
            _ => {
                let id = item.text("call_id").unwrap_or_default();
                let ruling = turn.rule_on(&item, &id, &tool, fault.map_or(Ok(&arguments), Err)).await;
                self.judged.insert(identity.clone(), (call, ruling.clone()));
                ruling
            }
        };
        match ruling {
            Ruling::Passes => {}
            Ruling::Rewritten(arguments) => shape.put(&mut item, &arguments),
            Ruling::Denied(text) => return Some(denial(&identity, part(&text, turn.wants_json)).to_string()),
        }
        item.changed()
    }

    /// Judges a whole response. One that isn't `is_final` loses the calls that are still to be judged.
    pub(super) async fn response(&mut self, response: &mut Object<'_>, is_final: bool, turn: &mut Turn) {
        turn.count(response);
        let (items, mut fates) =
            (json::inner_items(response.get("output").unwrap_or_default()).unwrap_or_default(), Vec::new());
        turn.expect(response, items.iter().copied().filter_map(Object::inner).filter(|item| Shape::of(item).is_some()));
        for text in &items {
            fates.push(match Object::inner(text) {
                Some(item) if is_final => {
                    let is_cut = matches!(item.text("status").as_deref(), Some("incomplete"));
                    self.item(item, is_cut.then_some(CUT), turn).await.into()
                }
                Some(item) if Shape::of(&item).is_none() => Fate::Stays,
                _ => Fate::Goes,
            });
        }
        json::revise(&items, fates).into_iter().for_each(|output| response.set("output", output));
    }
}
