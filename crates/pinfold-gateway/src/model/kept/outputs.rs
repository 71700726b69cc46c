//! What a provider is told of a call that the client has never had.

use serde_json::{Value, json};

use crate::json::{self, Object};
use crate::model::responses::shell_output;
use crate::model::route::Api;

/// A black square. A computer call's output can be nothing but a picture.
const BLANK_SCREEN: &str = concat!(
    "data:image/png;base64,",
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR42mNgGNwAAACgAAGO+7G0AAAAAElFTkSuQmCC"
);

/// All that an output needs of its call.
#[derive(PartialEq)]
pub(super) struct Address {
    pub id: String,
    kind: String,
    toolset: Option<String>,
}

impl Address {
    pub(super) fn of(call: &Object<'_>) -> Self {
        let id = call.text("call_id").or_else(|| call.text("id")).unwrap_or_default().into_owned();
        Self { id, kind: call.kind().into_owned(), toolset: call.text("toolset_name").map(Into::into) }
    }

    /// The items or the block that answer it with `text`.
    pub(super) fn outputs(&self, text: &str) -> Vec<Value> {
        let (kind, id) = (format!("{}_output", self.kind), &self.id);
        // The text quotes the model's own arguments, so it mustn't come with a user's or a developer's authority.
        let words = json!({ "role": "assistant", "content": text });
        match (self.kind.as_str(), &self.toolset) {
            ("shell_call", _) => vec![json!({ "type": kind, "call_id": id, "output": shell_output(text, 126) })],
            ("apply_patch_call", _) => vec![json!({ "type": kind, "call_id": id, "status": "failed", "output": text })],
            ("local_shell_call", _) => vec![json!({ "type": kind, "id": id, "output": text })],
            ("computer_call", _) => {
                let screen = json!({ "type": "computer_screenshot", "image_url": BLANK_SCREEN });
                vec![json!({ "type": kind, "call_id": id, "output": screen }), words]
            }
            ("tool_search_call", _) => {
                vec![json!({ "type": "tool_search_output", "call_id": id, "execution": "client", "tools": [] }), words]
            }
            (other, _) if other.ends_with("_call") => vec![json!({ "type": kind, "call_id": id, "output": text })],
            (_, None) => vec![json!({ "type": "tool_result", "tool_use_id": id, "is_error": true, "content": text })],
            (_, Some(toolset)) => vec![
                json!({ "type": "tool_result", "tool_use_id": id, "is_error": true, "content": text, "toolset_name": toolset }),
            ],
        }
    }
}

/// Puts `outputs` before all else in a request's conversation.
pub(super) fn prepend(api: Api, request: &mut Object<'_>, outputs: Vec<&str>) {
    match api {
        Api::Anthropic => request.set("messages", with_results(request, outputs)),
        _ => request.set("input", with_items(request, outputs)),
    }
}

fn with_items(request: &Object<'_>, outputs: Vec<&str>) -> String {
    let input = request.get("input").unwrap_or("[]");
    let message = format!(r#"{{"role":"user","content":{input}}}"#);
    json::list([outputs, json::inner_items(input).unwrap_or(vec![&message])].concat())
}

/// All of a turn's results must come first in one message of the user's.
fn with_results(request: &Object<'_>, results: Vec<&str>) -> String {
    let messages = request.get("messages").and_then(json::inner_items).unwrap_or_default();
    let first = messages.first().copied().and_then(Object::inner);
    let first = first.filter(|message| message.text("role").as_deref() == Some("user"));
    let (rest, mut first) = (messages.iter().skip(usize::from(first.is_some())).copied(), first.unwrap_or_default());
    let content = first.get("content").unwrap_or("[]");
    let block = format!(r#"{{"type":"text","text":{content}}}"#);
    let content = json::list([results, json::inner_items(content).unwrap_or(vec![&block])].concat());
    first.set("role", "\"user\"");
    first.set("content", content);
    json::list([first.json().as_str()].into_iter().chain(rest))
}
