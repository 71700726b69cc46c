//! What a suggested policy needs for one effect. An agent chose its text, so none of that may act as a wildcard.

use std::path::{Path, PathBuf};

use pinfold_policy::{Capability, Effect, Judge, Objection, Policy, Target, Verdict, printable};

/// Programs whose first word says what they do.
const WITH_SUBCOMMANDS: &str = "git gh npm pnpm yarn cargo go pip pip3 uv poetry docker kubectl helm terraform";

pub(super) enum Need {
    Nothing,
    Rule(String),
    /// A rule on this path or on a folder above it.
    Path(PathBuf),
    /// Only the names in this folder, as a rule on it would open far more than was used.
    Listing(PathBuf),
    /// No rule, and a word on that.
    LeftOut,
}

pub(super) fn need(policy: &Policy, judge: &Judge<'_>, effect: &Effect, is_tree: bool) -> Need {
    let (capability, text) = (effect.capability, effect.describe(policy.workspace()));
    match &effect.target {
        _ if judge.is_baseline(effect) || text.starts_with("python.") => Need::Nothing,
        _ if judge.objection_to(effect) >= Some(Objection::Blanket) && judge.verdict(effect) == Verdict::Deny => {
            Need::LeftOut
        }
        Target::File(path) => of_file(policy, capability, path.as_path(), is_tree),
        Target::Command(command) => of_command(&command.words()).map_or(Need::LeftOut, Need::Rule),
        // To allow these would allow every file or command.
        Target::Unseen if capability == Capability::Exec || text.starts_with("file.") => Need::LeftOut,
        Target::Endpoint(_) if !text.contains('*') => Need::Rule(text),
        Target::Endpoint(_) => Need::LeftOut,
        _ => Need::Rule(literal(&text)),
    }
}

fn of_file(policy: &Policy, capability: Capability, path: &Path, is_tree: bool) -> Need {
    let is_read = capability == Capability::FileRead;
    let in_home = policy.machine().home.as_ref().and_then(|home| path.strip_prefix(home).ok());
    match path.strip_prefix(policy.workspace()).ok() {
        Some(inside) if inside.starts_with(".git") => {
            Need::Rule(format!("repo.{}:local", if is_read { "read" } else { "write" }))
        }
        // A sandbox has a home of its own for settings and caches.
        None if in_home.is_some_and(|inside| inside.to_string_lossy().starts_with('.')) => Need::LeftOut,
        inside if is_read && !is_tree && path.is_dir() && inside.is_none_or(|inside| inside == Path::new("")) => {
            Need::Listing(path.to_owned())
        }
        _ => Need::Path(path.to_owned()),
    }
}

fn of_command(words: &[String]) -> Option<String> {
    let is_plain =
        |word: &&String| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "./_+-".contains(c));
    let program = words.first().filter(is_plain)?;
    let subcommand = words
        .get(1)
        .filter(is_plain)
        .filter(|word| !word.starts_with('-') && WITH_SUBCOMMANDS.split(' ').any(|known| known == program));
    Some(subcommand.iter().fold(format!("exec:{program}"), |rule, word| format!("{rule} {word}")))
}

/// An agent's text, so that no character of it is a wildcard.
pub(super) fn literal(text: &str) -> String {
    // No rule can spell these out.
    let text = text.chars().map(|c| {
        if c.is_control() || c == '\\' {
            "?".to_owned()
        } else if "*?[]{}".contains(c) {
            format!("[{c}]")
        } else {
            c.into()
        }
    });
    text.collect()
}

/// As a TOML string.
pub(super) fn quoted(text: &str) -> String {
    let escaped = |c: char| {
        if c == '"' || c == '\\' {
            format!("\\{c}")
        } else if printable(&c.to_string()).chars().ne([c]) {
            format!("\\U{:08x}", u32::from(c))
        } else {
            c.into()
        }
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
