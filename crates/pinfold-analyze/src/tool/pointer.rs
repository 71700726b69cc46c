//! JSON Pointers into a call's arguments, with `*` for every element.

use serde_json::Value;

/// The values that `pointer` leads to, other than nulls.
pub(crate) fn select<'a>(arguments: &'a Value, pointer: &str) -> Vec<&'a Value> {
    let mut found = Vec::new();
    descend(arguments, pointer.split('/').skip(1), &mut found);
    found
}

fn descend<'a, 'p>(value: &'a Value, mut tokens: impl Iterator<Item = &'p str> + Clone, found: &mut Vec<&'a Value>) {
    let Some(token) = tokens.next() else { return found.extend(Some(value).filter(|value| !value.is_null())) };
    // A tool that takes a list often takes one item in its place.
    if value.is_string() && token == "*" {
        return found.extend(tokens.all(|token| token == "*").then_some(value));
    }
    let go_on = |inner| descend(inner, tokens.clone(), found);
    match value {
        Value::Array(items) if token == "*" => items.iter().for_each(go_on),
        Value::Object(fields) if token == "*" => fields.values().for_each(go_on),
        Value::Array(items) => token.parse().ok().and_then(|at: usize| items.get(at)).into_iter().for_each(go_on),
        _ if token.contains('~') => value.get(token.replace("~1", "/").replace("~0", "~")).into_iter().for_each(go_on),
        _ => value.get(token).into_iter().for_each(go_on),
    }
}
