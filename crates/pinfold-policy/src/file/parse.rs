//! Reads policy text, and rewords the parser's complaints in the policy's terms.

use std::sync::Arc;

use super::PolicyFile;
use crate::error::PolicyError;
use crate::source::Source;
use crate::text::suggest;

/// Keys that a table swallows when they are written below its header by mistake.
const TOP_LEVEL: &[&str] = &[
    "version",
    "extends",
    "mode",
    "default",
    "unconfined",
    "review_new_tools",
    "remote_workspace",
    "allow",
    "ask",
    "deny",
];

pub(crate) fn parse_as<T: serde::de::DeserializeOwned>(source: &Arc<Source>) -> Result<T, PolicyError> {
    toml::from_str(&source.text).map_err(|error| {
        let place = source.at(error.span().unwrap_or_default());
        let line = source.text.lines().nth(place.line() - 1).unwrap_or_default();
        PolicyError::at(&place, reword(error.message(), line))
    })
}

pub(crate) fn parse(source: &Arc<Source>) -> Result<PolicyFile, PolicyError> {
    let file: PolicyFile = parse_as(source)?;
    match &file.version {
        Some(version) if *version.get_ref() != 1 => {
            let message = format!("this pinfold reads `version = 1` of the policy format, not {}", version.get_ref());
            Err(PolicyError::at(&source.at(version.span()), message))
        }
        _ => Ok(file),
    }
}

fn reword(message: &str, line: &str) -> String {
    // serde puts the unknown name first and the known ones after it, each in backquotes.
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(key) if message.starts_with("unknown field") && TOP_LEVEL.contains(&key) => {
            format!("`{key}` doesn't belong in this table; move it above the first `[table]` line")
        }
        Some(key) if message.starts_with("unknown field") => format!("unknown key `{key}`; {}", suggest(key, quoted)),
        Some(value) if message.starts_with("unknown variant") => {
            format!("unknown value `{value}`; {}", suggest(value, quoted))
        }
        _ if line.contains(['“', '”', '‘', '’']) => format!("{message}; use straight quotes, not curly ones"),
        _ if line.contains("```") => "this is Markdown's code fence; leave these lines out".to_owned(),
        _ if line.contains('\u{a0}') => format!("{message}; this line holds a no-break space"),
        _ if message.contains("escape") || message.contains("unicode") => {
            format!("{message}; in a path, separate folders with `/`")
        }
        _ => message.replace("expected a sequence", "expected a list in [ ]").replace("sequence", "list"),
    }
}
