//! JSON Pointers into a call's arguments, with `*` for every element.

use serde_json::Value;

/// The values that `pointer` leads to, other than nulls.
pub(crate) fn select<'a>(arguments: &'a Value, pointer: &str) -> Vec<&'a Value> {
    let mut found = vec![arguments];
    for token in pointer.split('/').skip(1) {
        let key = token.replace("~1", "/").replace("~0", "~");
        let step = |value: &'a Value| match value {
            Value::Array(items) if token == "*" => items.iter().collect(),
            Value::Object(fields) if token == "*" => fields.values().collect(),
            // A tool that takes a list often takes one item in its place.
            Value::String(_) if token == "*" => vec![value],
            Value::Array(items) => key.parse().ok().and_then(|at: usize| items.get(at)).into_iter().collect(),
            _ => value.get(&key).into_iter().collect(),
        };
        found = found.into_iter().flat_map(step).collect();
    }
    found.retain(|value| !value.is_null());
    found
}
