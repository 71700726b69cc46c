//! Makes a caller's text fit for the log and the queue: without its secrets, and not too long.

use std::borrow::Cow;

use pinfold_analyze::REDACTED;
use serde_json::{Map, Value};

use crate::guard::Guard;

/// How much of one text is kept, and of one field of a record, in bytes.
const MAX_TEXT: usize = 4 << 10;
const MAX_FIELD: usize = 64 << 10;
/// Longer than any secret's match, even percent-encoded.
const MARGIN: usize = 96 << 10;
/// The arguments that say what is run. An approver must see those to their end, so they may fill a field.
const PROGRAMS: [&str; 6] = ["command", "cmd", "code", "script", "sql", "query"];
/// Ends of the names of arguments whose values are secrets, whatever they look like.
const SECRET_NAMES: [&str; 8] =
    ["password", "passwd", "passphrase", "apikey", "privatekey", "secretkey", "accesskey", "authorization"];
/// More of them. But an object under one of these may say what is paid or deleted, which an approver must see.
const THINGS: [&str; 4] = ["secret", "token", "credential", "credentials"];
/// The fields of such an object that hold the secret itself.
const CONTENTS: [&str; 9] = ["value", "data", "stringdata", "key", "text", "string", "content", "access", "refresh"];

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

fn ends_in(name: &str, ends: &[&str]) -> bool {
    ends.iter().any(|end| name.ends_with(end))
}

fn is_named_as_a_secret(name: &str, value: &Value) -> bool {
    let is_listed = |name| ends_in(name, &SECRET_NAMES) || ends_in(name, &THINGS);
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::Object(_) if ends_in(name, &THINGS) => false,
        // `max_tokens` is a count.
        Value::Number(_) => is_listed(name),
        _ => is_listed(name.strip_suffix('s').unwrap_or(name)),
    }
}

impl Guard {
    pub(crate) fn text_for_the_record<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let is_fit = text.len() <= MAX_TEXT && self.log_secrets.are_surely_absent(text);
        if is_fit { text.into() } else { self.abridge_text(text, MAX_TEXT, &mut { MAX_FIELD }).into() }
    }

    /// `value` without its secrets, and cut short where it is long.
    pub(crate) fn for_the_record(&self, value: &Value) -> Value {
        self.abridge(value, MAX_TEXT, &mut { MAX_FIELD })
    }

    fn abridge(&self, value: &Value, longest: usize, room: &mut usize) -> Value {
        *room = room.saturating_sub(8);
        let more = |count: usize| Value::from(format!("… and {count} more"));
        match value {
            Value::String(text) => self.abridge_text(text, longest, room).into(),
            Value::Number(number) if self.log_secrets.find(&number.to_string()).is_some() => REDACTED.into(),
            Value::Array(items) => {
                let before = [None].into_iter().chain(items.iter().map(Value::as_str));
                let item = |(item, before): (&Value, Option<&str>)| {
                    let is_secret = before.zip(item.as_str()).is_some_and(|(flag, word)| self.is_password(flag, word));
                    (*room > 0).then(|| if is_secret { REDACTED.into() } else { self.abridge(item, longest, room) })
                };
                let mut kept: Vec<Value> = items.iter().zip(before).map_while(item).collect();
                kept.extend((kept.len() < items.len()).then(|| more(items.len() - kept.len())));
                kept.into()
            }
            Value::Object(fields) => {
                let mut field = |(name, value): (&String, &Value)| {
                    (*room > 0).then(|| {
                        (
                            self.abridge_text(name, MAX_TEXT, room),
                            self.abridge_field(&plain(name), value, longest, room),
                        )
                    })
                };
                let mut kept: Map<_, _> = fields.iter().map_while(&mut field).collect();
                kept.extend((kept.len() < fields.len()).then(|| ("…".to_owned(), more(fields.len() - kept.len()))));
                kept.into()
            }
            _ => value.clone(),
        }
    }

    fn abridge_field(&self, name: &str, value: &Value, longest: usize, room: &mut usize) -> Value {
        if is_named_as_a_secret(name, value) {
            return REDACTED.into();
        }
        let mut kept = self.abridge(value, if PROGRAMS.contains(&name) { MAX_FIELD } else { longest }, room);
        let fields = kept.as_object_mut().filter(|_| ends_in(name, &THINGS)).into_iter().flatten();
        fields.filter(|(name, _)| CONTENTS.contains(&plain(name).as_str())).for_each(|(_, it)| *it = REDACTED.into());
        kept
    }

    /// Whether two of a command's words are such as `--password` and its value.
    fn is_password(&self, flag: &str, word: &str) -> bool {
        flag.starts_with("--") && self.log_secrets.redact(&format!("{flag} '{word}'")) == format!("{flag}{REDACTED}")
    }

    fn abridge_text(&self, text: &str, longest: usize, room: &mut usize) -> String {
        // Redacted first, so that the cut leaves no part of a secret. Where the reading stops may be inside one too.
        let read = text.get(..text.floor_char_boundary(longest + 2 * MARGIN)).unwrap_or_default();
        let mut clean = self.log_secrets.redact(read);
        let is_whole = read.len() == text.len();
        if clean.len() > longest || !is_whole {
            let sure = if is_whole { clean.len() } else { clean.len().saturating_sub(MARGIN) };
            clean.truncate(clean.floor_char_boundary(longest.min(sure)));
            clean += &format!("… ({} bytes)", text.len());
        }
        *room = room.saturating_sub(clean.len() + 8);
        clean
    }
}
