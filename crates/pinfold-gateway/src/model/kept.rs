//! A conversation that the provider keeps. Its copy has the denied calls, and it refuses to go on until each has an
//! output. The client has never seen them, so pinfold adds those to the next request.

use std::time::Duration;

use pinfold::Error;
use pinfold::entry::Entry;
use serde_json::{Value, json};

use super::responses::shell_output;
use super::route::Api;
use crate::json::{self, Object};
use crate::{blocking, remark};

/// What the outputs are kept under.
const UNANSWERED: &str = "unanswered";
/// How long a provider keeps a reply.
const STORED_TIME: Duration = Duration::from_hours(24 * 30);
/// A black square. A computer call's output can be nothing but a picture.
const BLANK_SCREEN: &str = concat!(
    "data:image/png;base64,",
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR42mNgGNwAAACgAAGO+7G0AAAAAElFTkSuQmCC"
);

/// A reply that the provider keeps.
#[derive(Default)]
pub(super) struct Kept {
    /// What the next request names, unless that is the reply itself.
    conversation: Option<String>,
    /// Whether the request has been given the outputs of earlier calls.
    has_answered: bool,
    outputs: Vec<String>,
}

impl Kept {
    /// Gives a request the outputs that the provider waits for. `None` if its reply won't be kept.
    pub(super) fn resume(api: Api, request: &mut Object<'_>, entry: Entry<'_>) -> Result<Option<Self>, Error> {
        let text = |of: &Object<'_>, key| of.text(key).map(String::from);
        let (conversation, previous, is_kept) = match (api, request.object("thread")) {
            (Api::Anthropic, Some(thread)) => (None, text(&thread, "previous_message_id"), true),
            (Api::Responses, _) => {
                let named = request.object("conversation").and_then(|it| text(&it, "id"));
                let conversation = named.or_else(|| text(request, "conversation"));
                let is_kept = request.get("store") != Some("false") || conversation.is_some();
                (conversation, text(request, "previous_response_id"), is_kept)
            }
            _ => return Ok(None),
        };
        let read = |earlier: &String| blocking(|| entry.read_note([UNANSWERED, earlier], false));
        let noted = conversation.as_ref().or(previous.as_ref()).map(read).transpose()?.flatten();
        match noted.as_deref().and_then(json::items) {
            Some(outputs) if api == Api::Anthropic => request.set("messages", with_results(request, outputs)),
            Some(outputs) => request.set("input", with_outputs(request, outputs)),
            None => {}
        }
        Ok(is_kept.then(|| Self { conversation, has_answered: noted.is_some(), outputs: Vec::new() }))
    }

    /// Takes a call of the reply's that has been denied in these words.
    pub(super) fn deny(&mut self, call: &Object<'_>, text: &str) {
        self.outputs.extend(outputs(call, text).iter().map(Value::to_string));
    }

    /// Keeps the outputs so far for the request that follows the reply with this id.
    pub(super) fn note(&self, reply: &str, entry: Entry<'_>) {
        let is_outdated = self.has_answered && self.conversation.is_some();
        if is_outdated || !self.outputs.is_empty() {
            let key = [UNANSWERED, self.conversation.as_deref().unwrap_or(reply)];
            let time = if self.outputs.is_empty() { Duration::ZERO } else { STORED_TIME };
            let kept = blocking(|| entry.keep_note(key, &json::list(&self.outputs), time));
            kept.inspect_err(|error| remark(&error.to_string())).ok();
        }
    }
}

/// What the provider is told of a call.
fn outputs(call: &Object<'_>, text: &str) -> Vec<Value> {
    let (kind, id) = (format!("{}_output", call.kind()), call.text("call_id"));
    // The text quotes the model's own arguments, so it mustn't come with a user's or a developer's authority.
    let words = json!({ "role": "assistant", "content": text });
    match call.kind().as_ref() {
        "shell_call" => vec![json!({ "type": kind, "call_id": id, "output": shell_output(text, 126) })],
        "apply_patch_call" => vec![json!({ "type": kind, "call_id": id, "status": "failed", "output": text })],
        "local_shell_call" => vec![json!({ "type": kind, "id": id, "output": text })],
        "computer_call" => {
            let screen = json!({ "type": "computer_screenshot", "image_url": BLANK_SCREEN });
            vec![json!({ "type": kind, "call_id": id, "output": screen }), words]
        }
        "tool_search_call" => {
            vec![json!({ "type": "tool_search_output", "call_id": id, "execution": "client", "tools": [] }), words]
        }
        other if other.ends_with("_call") => vec![json!({ "type": kind, "call_id": id, "output": text })],
        _ => {
            let mut result =
                json!({ "type": "tool_result", "tool_use_id": call.text("id"), "is_error": true, "content": text });
            let toolset = call.text("toolset_name").map(|name| ("toolset_name".to_owned(), name.into()));
            result.as_object_mut().into_iter().for_each(|result| result.extend(toolset.clone()));
            vec![result]
        }
    }
}

/// The `input` of a request to Responses, after these items.
fn with_outputs(request: &Object<'_>, outputs: Vec<&str>) -> String {
    let input = request.get("input").unwrap_or("[]");
    let message = format!(r#"{{"role":"user","content":{input}}}"#);
    json::list([outputs, json::inner_items(input).unwrap_or(vec![&message])].concat())
}

/// The `messages` of a request to Anthropic. All of a turn's results must come first in one message of the user's.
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
