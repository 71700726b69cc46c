//! Finding the tool definitions in a file: JSON or JSON Lines, bare or inside a message.

use serde_json::{Deserializer, Value};

use crate::definition::{Definition, DefinitionError, mismatch};

/// The most text that is read, in bytes. A thousand wordy tools take 4 MiB.
const MAX_TEXT: usize = 64 << 20;

/// The keys under which a message or a group lists its tools.
const LISTS: [&str; 4] = ["tools", "functions", "functionDeclarations", "function_declarations"];

/// Reads every tool definition in `text`, in order.
///
/// The text is any number of JSON values. Each is a definition, a list of them, a `tools/list` result with or
/// without its JSON-RPC envelope, or a model request. A `server` beside `tools` is given to those that have none.
pub fn read_definitions(text: &str) -> Result<Vec<Definition>, DefinitionError> {
    if text.len() > MAX_TEXT {
        return Err(DefinitionError(format!("the definitions are larger than the limit of {} MiB", MAX_TEXT >> 20)));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut values = Deserializer::from_str(text).into_iter::<Value>();
    let mut definitions = Vec::new();
    loop {
        let offset = values.byte_offset();
        let Some(value) = values.next() else { return Ok(definitions) };
        let place = || format!("line {}", line_of_value(text, offset));
        let value = value.map_err(|error| syntax_error(&error).at(place()))?;
        collect(&value, None, &mut definitions).map_err(|error| error.at(place()))?;
    }
}

fn syntax_error(error: &serde_json::Error) -> DefinitionError {
    if error.to_string().starts_with("recursion limit") {
        return DefinitionError("the JSON nests deeper than the limit of 128 levels".into());
    }
    DefinitionError(format!("not valid JSON: {error}"))
}

/// The line of the first value at or after `offset`.
fn line_of_value(text: &str, offset: usize) -> usize {
    let start = text.len() - text.get(offset..).unwrap_or_default().trim_start().len();
    1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count()
}

fn collect(value: &Value, server: Option<&str>, found: &mut Vec<Definition>) -> Result<(), DefinitionError> {
    if let Value::Array(items) = value {
        let mut numbered = items.iter().zip(1..);
        return numbered.try_for_each(|(item, n)| collect(item, server, found).map_err(|e| e.at(format!("item {n}"))));
    }
    if let Some((key, list)) = LISTS.iter().find_map(|key| Some((key, value.get(key)?))) {
        let server = value.get("server").and_then(Value::as_str).or(server);
        return match list {
            Value::Array(_) => collect(list, server, found),
            Value::Null => Ok(()),
            other => Err(mismatch(&format!("`{key}`"), "a list", other)),
        };
    }
    if value.get("name").is_none() {
        if let Some(result) = value.get("result") {
            return collect(result, server, found);
        }
        if value.get("error").is_some() {
            return Err(DefinitionError("this is an error response, not a list of tools".into()));
        }
        // A model request may offer no tools.
        if value.get("type").is_none() && ["messages", "input"].iter().any(|key| value.get(key).is_some()) {
            return Ok(());
        }
    }
    let mut definition = Definition::from_value(value)?;
    definition.server = definition.server.or_else(|| server.map(Into::into));
    found.push(definition);
    Ok(())
}
