//! JSON that is passed on. It is read and changed as text, so that all else in it stays as it was written.

mod object;
mod parts;
mod screen;
mod strict;

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) use self::object::{Fate, Object, list, map_objects, quote, revise, string};
pub use self::screen::screen;
pub(crate) use self::strict::{fold, parse};

/// An object's fields, each as its text.
pub(crate) type Fields<'a> = IndexMap<String, &'a RawValue>;

pub(crate) fn fields(json: &str) -> Option<Fields<'_>> {
    serde_json::from_str(json).ok()
}

pub(crate) fn items(json: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get).collect())
}

/// The same, for a member or an item of what has been read, which is known to be valid.
pub(crate) fn inner_items(valid: &str) -> Option<Vec<&str>> {
    Some(parts::parts(valid, '[')?.collect())
}

/// Whether a word could be spelled in `json` so that a search for it fails.
pub(crate) fn may_escape_ascii(json: &str) -> bool {
    memchr::memchr_iter(b'\\', json.as_bytes()).any(|at| json.get(at..).is_some_and(|rest| rest.starts_with("\\u00")))
}

/// A field that is small enough to be worth parsing, or null.
pub(crate) fn value(fields: &Fields<'_>, key: &str) -> Value {
    fields.get(key).and_then(|field| serde_json::from_str(field.get()).ok()).unwrap_or_default()
}

/// The string at a JSON Pointer.
pub(crate) fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str()
}

/// `json` with the field at `path` set to the JSON in `new`, or removed. `None` if the path leads through no object.
pub(crate) fn with(json: &str, path: &[&str], new: Option<&str>) -> Option<String> {
    let Some((key, rest)) = path.split_first() else { return new.map(str::to_owned) };
    let mut all = fields(json)?;
    let inner = match (rest, new) {
        ([], None) => None,
        _ => Some(RawValue::from_string(with(all.get(*key).map_or("{}", |old| old.get()), rest, new)?).ok()?),
    };
    match &inner {
        Some(inner) => all.insert((*key).to_owned(), inner),
        None => all.shift_remove(*key),
    };
    serde_json::to_string(&all).ok()
}
