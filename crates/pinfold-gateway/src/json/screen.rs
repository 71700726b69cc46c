//! Redacts and cuts each string in a tool's result. The result keeps its shape.

use std::borrow::Cow;

use pinfold::entry::Screen;

use super::parts::end_of_string;

/// Keys whose values a client sends back as they are. Some servers make those of signed tokens.
const HANDLES: [&str; 5] = ["nextCursor", "requestState", "taskId", "progressToken", "elicitationId"];
/// A shorter string may be a type or a name, and is never cut.
const SHORTEST_CUT: usize = 64;
/// A shorter string isn't taken for a picture or a file in base64.
const SHORTEST_BLOB: usize = 256;
/// What a result may hold beyond its text and one copy of that.
const ALLOWANCE: usize = 4096;

/// `json`, which must be valid, as the model may see it. Also says so if it is past the limits even with each text cut.
pub fn screen<'a>(json: &'a str, screen: &Screen) -> (Cow<'a, str>, Option<String>) {
    let (mut clean, mut copied, mut total, mut key) = (String::new(), 0, 0, "");
    for (start, token) in strings(json) {
        let raw = token.get(1..token.len() - 1).unwrap_or_default();
        let is_key = json.get(start + token.len()..).is_some_and(|rest| rest.trim_start().starts_with(':'));
        let of = std::mem::replace(&mut key, if is_key { raw } else { "" });
        let is_base64 = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\\".contains(&byte));
        let payload = match of {
            "data" | "blob" | "base64" => Some(raw),
            "url" | "image_url" | "file_data" if raw.starts_with("data:") => {
                raw.split_once(";base64,").filter(|(kind, _)| kind.len() < SHORTEST_CUT).map(|(_, payload)| payload)
            }
            _ => None,
        };
        if !is_key && (HANDLES.contains(&of) || payload.is_some_and(|it| it.len() >= SHORTEST_BLOB && is_base64(it))) {
            continue;
        }
        // Half of a surrogate pair is valid JSON, and no `str`.
        let mended =
            || Some(String::from_utf8_lossy(&serde_json::from_str::<Bytes>(token).ok()?.0).into_owned().into());
        let text = super::string(token).or_else(mended).unwrap_or(raw.into());
        let mut shown = screen.redact(&text);
        if shown.len() > SHORTEST_CUT {
            screen.cut(&mut shown);
        }
        total += if is_key || screen.limit().is_none() { 0 } else { shown.chars().count() };
        if shown != text {
            clean.extend([json.get(copied..start).unwrap_or_default(), &serde_json::Value::from(shown).to_string()]);
            copied = start + token.len();
        }
    }
    let passed = screen.limit().filter(|limit| total > limit.saturating_mul(2).saturating_add(ALLOWANCE));
    let clean = if copied == 0 { json.into() } else { (clean + json.get(copied..).unwrap_or_default()).into() };
    (clean, passed.map(|limit| format!("the result was dropped: it has {total} characters, and the limit is {limit}")))
}

/// Each string with its quotes, and where it starts.
fn strings(json: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + json.get(at..)?.find('"')?;
        at = end_of_string(json.as_bytes(), start)?;
        Some((start, json.get(start..at)?))
    })
}

/// A string's bytes, with its escapes undone.
struct Bytes(Vec<u8>);

impl<'de> serde::Deserialize<'de> for Bytes {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self(Vec::new()))
    }
}

impl serde::de::Visitor<'_> for Bytes {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.to_vec()))
    }
}
