//! The conversation in a request. Its tools' results are screened, and what pinfold has changed in it is put right.

use std::borrow::Cow;
use std::collections::HashMap;

use super::anthropic::OWN_SIGNATURE;
use super::closed::Closed;
use super::responses::{OWN_ID, Shape, shell_output};
use super::route::Api;
use super::tools::{Toolset, full_name};
use super::wrap;
use crate::json::{self, Fate, Object};

/// The items that can bring tools in the middle of a conversation.
const BRINGERS: [&str; 4] = ["tool_addition", "additional_tools", "tool_search_output", "configuration_update"];
const WITHHELD: &str = "[pinfold: a tool that the policy doesn't allow was left out here]";

pub(super) struct History<'a> {
    offered: &'a Toolset,
    closed: &'a Closed,
    /// Each call's tool, by the call's id.
    tools: HashMap<String, String>,
    /// The calls whose results have come since the model last spoke, and whether each has failed.
    pub outcomes: Vec<(String, bool)>,
}

/// The member of `request` that has its conversation.
pub(super) fn key(api: Api, request: &Object<'_>) -> &'static str {
    match api {
        Api::Responses if request.get("input").is_none() => "items",
        Api::Responses => "input",
        _ => "messages",
    }
}

/// The definitions that are brought inside the conversation.
pub(super) fn definitions(api: Api, conversation: &str) -> Vec<String> {
    let has = |json: &str| api != Api::Chat && BRINGERS.iter().any(|word| json.contains(word));
    let objects =
        |json| json::inner_items(json).into_iter().flatten().filter(|item| has(item)).filter_map(Object::inner);
    let mut found = Vec::new();
    for item in Some(conversation).filter(|all| has(all)).into_iter().flat_map(objects) {
        for block in
            json::inner_items(item.get("content").unwrap_or_default()).into_iter().flatten().filter_map(Object::inner)
        {
            found.extend(block.object("tool").and_then(|tool| tool.get("definition").map(str::to_owned)));
        }
        match item.object("tools") {
            Some(update) => {
                found.extend(["add", "replace"].iter().filter_map(|key| update.get(key).map(str::to_owned)))
            }
            None => found.extend(item.get("tools").filter(|_| has(&item.kind())).map(str::to_owned)),
        }
    }
    found
}

/// The same for arguments that are JSON in a string.
fn unwrap_text(arguments: &str) -> Option<String> {
    arguments.contains(wrap::MARK).then(|| wrap::unwrap(&json::string(arguments)?).map(|own| json::quote(&own)))?
}

/// An item that is only referred to is known by its id.
fn has_id(item: &Object<'_>, start: &str) -> bool {
    item.text("id").is_some_and(|id| id.starts_with(start))
}

fn is_reasoning(item: &Object<'_>) -> bool {
    item.kind() == "reasoning" || has_id(item, "rs_")
}

/// Whether it is a call or a message of the model's.
fn may_follow_reasoning(item: &Object<'_>) -> bool {
    match item.text("role") {
        Some(role) => role == "assistant" && has_id(item, "msg_"),
        None => item.kind().ends_with("_call") || matches!(&*item.kind(), "" | "item_reference") && !is_reasoning(item),
    }
}

impl<'a> History<'a> {
    /// `tools` is for the calls that only the provider's copy has.
    pub(super) fn new(offered: &'a Toolset, closed: &'a Closed, tools: HashMap<String, String>) -> Self {
        Self { offered, closed, tools, outcomes: Vec::new() }
    }

    /// The conversation as the model may see it, if that is another.
    pub(super) fn revise(&mut self, api: Api, conversation: &str) -> Option<String> {
        let messages = json::inner_items(conversation)?;
        if api == Api::Responses {
            return self.responses(&messages);
        }
        let fate = |text: &&str| match self.may_matter(text).then(|| Object::inner(text)).flatten() {
            Some(message) if api == Api::Anthropic => self.anthropic(message),
            Some(message) => self.chat(message),
            None => Fate::Stays,
        };
        json::revise(&messages, messages.iter().map(fate).collect())
    }

    /// Most of a conversation needn't be parsed: a call matters only where a result is told apart by it.
    fn may_matter(&self, message: &str) -> bool {
        let marks = [r#""tool""#, "tool_result", "tool_addition", "tool_removal", wrap::MARK, OWN_SIGNATURE];
        let is_of_a_function = || message.contains(r#""function""#) && !message.contains(r#""tool_calls""#);
        self.offered.screen.is_none()
            || self.offered.needs_outcomes
            || marks.iter().any(|mark| message.contains(mark))
            || json::may_escape_ascii(message)
            || is_of_a_function()
    }

    fn note_call(&mut self, id: Option<Cow<'_, str>>, tool: String) {
        self.outcomes.clear();
        self.tools.insert(id.unwrap_or_default().into_owned(), tool);
    }

    fn screen(&mut self, result: &mut Object<'_>, id: &str, key: &str, has_failed: bool) {
        let id = result.text(id).unwrap_or_default().into_owned();
        let own = || self.offered.entry().screen(Some(self.tools.get(&id).map_or("", String::as_str)));
        let screen = self.offered.screen.as_ref().map_or_else(|| Cow::Owned(own()), Cow::Borrowed);
        let is_of_a_shell = result.kind() == "shell_call_output";
        result.update(key, |output| match json::screen(output, &screen) {
            (_, Some(excess)) if is_of_a_shell => Some(shell_output(&format!("pinfold: {excess}"), 1).to_string()),
            (_, Some(excess)) if !output.starts_with('{') => Some(json::quote(&format!("pinfold: {excess}"))),
            (Cow::Owned(clean), _) => Some(clean),
            (Cow::Borrowed(_), _) => None,
        });
        self.outcomes.push((id, has_failed));
    }

    fn anthropic(&mut self, mut message: Object<'_>) -> Fate {
        if message.text("role").as_deref() == Some("assistant") {
            self.outcomes.clear();
        }
        message.update("content", |content| json::map_objects(content, |block| self.block(block)));
        message.changed().into()
    }

    fn block(&mut self, mut block: Object<'_>) -> Fate {
        let text = |text: &str| Fate::Becomes(serde_json::json!({ "type": "text", "text": text }).to_string());
        let withheld = || text(WITHHELD);
        match block.kind().into_owned().as_str() {
            // The provider would refuse its signature.
            "thinking" if block.text("signature").as_deref() == Some(OWN_SIGNATURE) => {
                return text(&block.text("thinking").unwrap_or_default());
            }
            "tool_use" => {
                let [toolset, name] = ["toolset_name", "name"].map(|key| block.text(key).unwrap_or_default());
                self.note_call(block.text("id"), full_name(&toolset, &name));
                block.update("input", wrap::unwrap);
            }
            "tool_result" => {
                let is_closed = |part: &Object<'_>| part.kind() == "tool_reference" && self.closed.has(&part.json());
                let fate = |part: Object<'_>| if is_closed(&part) { withheld() } else { Fate::Stays };
                block.update("content", |parts| (!self.closed.is_empty()).then(|| json::map_objects(parts, fate))?);
                let has_failed = block.get("is_error") == Some("true");
                self.screen(&mut block, "tool_use_id", "content", has_failed);
            }
            "mcp_tool_result" => {
                self.screen(&mut block, "tool_use_id", "content", false);
                self.outcomes.pop();
            }
            "tool_addition" | "tool_removal" => {
                let tool = block.object("tool").unwrap_or_default();
                if tool.get("definition").or(block.get("tool")).is_some_and(|tool| self.closed.has(tool)) {
                    return withheld();
                }
            }
            _ => {}
        }
        block.changed().into()
    }

    fn chat(&mut self, mut message: Object<'_>) -> Fate {
        match message.text("role").unwrap_or_default().into_owned().as_str() {
            "tool" => self.screen(&mut message, "tool_call_id", "content", false),
            "function" => self.screen(&mut message, "name", "content", false),
            "assistant" => {
                self.outcomes.clear();
                let call = |mut call: Object<'_>| {
                    let inner = call.object("function").or_else(|| call.object("custom")).unwrap_or_default();
                    self.note_call(call.text("id"), full_name("", &inner.text("name").unwrap_or_default()));
                    call.edit("function", |function| function.update("arguments", unwrap_text));
                    call.changed().into()
                };
                message.update("tool_calls", |calls| json::map_objects(calls, call));
                message.edit("function_call", |call| {
                    self.note_call(call.text("name"), full_name("", &call.text("name").unwrap_or_default()));
                    call.update("arguments", unwrap_text);
                });
            }
            _ => {}
        }
        message.changed().into()
    }

    fn responses(&mut self, texts: &[&str]) -> Option<String> {
        let items: Vec<_> = texts.iter().map(|item| Object::inner(item).unwrap_or_default()).collect();
        let is_own = |item: &Object<'_>| has_id(item, OWN_ID);
        // The provider refuses reasoning that has lost every item that it led to.
        let is_orphan = |at: usize| {
            let mut later = items.iter().skip(at + 1).peekable();
            later.peek().is_some_and(|next| is_own(next))
                && later.find(|item| !is_own(item)).is_none_or(|next| !may_follow_reasoning(next))
        };
        let orphans: Vec<bool> = items.iter().enumerate().map(|(at, it)| is_reasoning(it) && is_orphan(at)).collect();
        let fates = items.into_iter().zip(orphans).map(|(mut item, is_orphan)| match is_own(&item) {
            _ if is_orphan => Fate::Goes,
            // The provider has never heard of it.
            true if item.get("content").is_none() => {
                Fate::Becomes(r#"{"role":"assistant","content":"pinfold: a tool call was denied."}"#.to_owned())
            }
            true => {
                item.remove("id");
                item.changed().into()
            }
            false => self.item(item),
        });
        json::revise(texts, fates.collect())
    }

    fn item(&mut self, mut item: Object<'_>) -> Fate {
        let kind = item.kind().into_owned();
        if BRINGERS.contains(&kind.as_str()) {
            item.update("tools", |list| self.closed.filter(list));
            item.edit("tools", |update| {
                ["add", "remove", "replace"]
                    .into_iter()
                    .for_each(|key| update.update(key, |it| self.closed.filter(it)));
            });
            if kind == "additional_tools" && item.get("tools") == Some("[]") {
                return Fate::Goes;
            }
        } else if kind.ends_with("_call_output") {
            let id = if item.get("call_id").is_some() { "call_id" } else { "id" };
            let has_failed = item.text("status").as_deref() == Some("failed");
            self.screen(&mut item, id, "output", has_failed);
        } else if kind == "mcp_call" || kind == "program_output" {
            // The provider has run these, so they are nobody's outcome here.
            for key in ["output", "error", "result"] {
                self.screen(&mut item, "id", key, false);
                self.outcomes.pop();
            }
        } else if let Some(shape) = Shape::of(&item) {
            self.note_call(item.text("call_id"), shape.tool(&item));
            item.update(shape.key, |arguments| wrap::unwrap(arguments).or_else(|| unwrap_text(arguments)));
        }
        item.changed().into()
    }
}
