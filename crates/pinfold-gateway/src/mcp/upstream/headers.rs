//! The HTTP headers for a remote server. Those that mirror a message are made from the message as it is sent.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::json;
use crate::mcp::message::VERSION_KEY;

pub(in crate::mcp) const VERSION: &str = "mcp-protocol-version";
pub(in crate::mcp) const SESSION: &str = "mcp-session-id";

/// What a request that stands alone repeats in its headers. `schema` is that of the tool that it calls.
pub(in crate::mcp) fn mirrored(message: &Value, schema: Option<&Value>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let Some(version) = message.pointer("/params/_meta").and_then(|meta| meta.get(VERSION_KEY)) else { return headers };
    let subject = match json::text(message, "/method").unwrap_or_default() {
        "tools/call" | "prompts/get" => message.pointer("/params/name"),
        "resources/read" => message.pointer("/params/uri"),
        _ => message.pointer("/params/taskId"),
    };
    for (name, value) in [(VERSION, Some(version)), ("mcp-method", message.get("method")), ("mcp-name", subject)] {
        add(&mut headers, name, value);
    }
    schema
        .zip(message.pointer("/params/arguments"))
        .inspect(|(schema, arguments)| add_marked(&mut headers, schema, arguments));
    headers
}

fn add_marked(headers: &mut HeaderMap, schema: &Value, value: &Value) {
    if let Some(name) = json::text(schema, "/x-mcp-header") {
        add(headers, &format!("mcp-param-{name}"), Some(value));
    }
    for (key, inner) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        value.get(key).inspect(|value| add_marked(headers, inner, value));
    }
}

fn add(headers: &mut HeaderMap, name: &str, value: Option<&Value>) {
    let text = match value {
        Some(Value::String(text)) => text.clone(),
        Some(scalar @ (Value::Number(_) | Value::Bool(_))) => scalar.to_string(),
        _ => return,
    };
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    let text =
        if is_plain && !text.starts_with("=?base64?") { text } else { format!("=?base64?{}?=", STANDARD.encode(text)) };
    headers.extend(HeaderName::try_from(name).ok().zip(HeaderValue::try_from(text).ok()));
}
