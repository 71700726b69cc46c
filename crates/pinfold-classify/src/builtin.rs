//! The built-in tools of coding agents, which are known exactly.

use pinfold_policy::Capability;

use crate::classification::{Argument, Classification, Language, PathUse, Role};
use crate::table;

const TABLE: &str = include_str!("../data/builtin-tools.txt");

/// What the built-in tool of this name does, in Claude Code, Codex, Gemini CLI, Cursor or Continue.
///
/// Where agents share a name, the answer has the arguments of them all. The name alone is trusted, so this is for
/// calls that come from the agent itself, as a hook's do.
pub fn builtin(name: &str) -> Option<Classification> {
    let mut rows = rows(name).peekable();
    rows.peek()?;
    Some(combine(name, rows))
}

/// One agent's version of a tool.
#[derive(Clone, Copy)]
struct Row {
    capabilities: &'static str,
    arguments: &'static str,
}

impl Row {
    /// Each argument's pointer without its first slash, and its role if it has one.
    fn arguments(self) -> impl Iterator<Item = (&'static str, Option<Role>)> {
        self.arguments.split_whitespace().map(|argument| match argument.split_once('=') {
            Some((pointer, role)) => (pointer, parse_role(role)),
            None => (argument, None),
        })
    }
}

fn rows(name: &str) -> impl Iterator<Item = Row> {
    table::rows(TABLE)
        .filter(move |[names, _, _]| names.split(' ').any(|known| known == name))
        .map(|[_, capabilities, arguments]| Row { capabilities, arguments })
}

fn combine(name: &str, rows: impl Iterator<Item = Row>) -> Classification {
    let evidence = vec![format!("`{name}` is a built-in tool of a coding agent")];
    let mut known = Classification { confidence: 1.0, evidence, ..Classification::default() };
    for row in rows {
        known.capabilities.extend(row.capabilities.split_whitespace().flat_map(str::parse::<Capability>));
        for (pointer, role) in row.arguments() {
            let pointer = format!("/{pointer}");
            if let Some(role) = role.filter(|_| known.arguments.iter().all(|other| other.pointer != pointer)) {
                known.arguments.push(Argument { pointer, role });
            }
        }
    }
    known.capabilities.sort();
    known.capabilities.dedup();
    known
}

fn parse_role(text: &'static str) -> Option<Role> {
    Some(match text {
        "folder" => Role::WorkingFolder,
        "patch" => Role::Patch,
        "url" => Role::Url,
        "urls-in-text" => Role::UrlsInText,
        "command" => Role::Command,
        "code" => Role::Code(None),
        "python" => Role::Code(Some(Language::Python)),
        "javascript" => Role::Code(Some(Language::JavaScript)),
        "recipient" => Role::Recipient,
        _ => match text.strip_prefix("filter+") {
            Some(uses) => Role::Filter(parse_uses(uses)?),
            None => Role::Path(parse_uses(text)?),
        },
    })
}

fn parse_uses(text: &str) -> Option<PathUse> {
    text.split('+').try_fold(PathUse::default(), |path, word| match word {
        "read" => Some(PathUse { reads: true, ..path }),
        "write" => Some(PathUse { writes: true, ..path }),
        "delete" => Some(PathUse { deletes: true, ..path }),
        "tree" => Some(PathUse { is_tree: true, ..path }),
        "default" => Some(PathUse { defaults_to_folder: true, ..path }),
        _ => None,
    })
}
