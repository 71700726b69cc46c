//! The built-in tools of coding agents, which are known exactly.

use pinfold_policy::Capability;
use serde_json::{Map, Value};

use crate::classification::{Argument, Classification, Language, PathUse, Role};
use crate::concept::Concepts;
use crate::definition::Definition;
use crate::reading::start_of;
use crate::table;
use crate::words::Words;

const TABLE: &str = include_str!("../data/builtin-tools.txt");

/// A `read_file` that opens by speaking of these is not an agent's own.
const ELSEWHERE: Concepts = Concepts::HOSTED.union(Concepts::STORAGE).union(Concepts::REMOTE);

/// What the built-in tool of this name does, in Claude Code, Codex, Gemini CLI, Cursor or Continue.
///
/// Where agents share a name, the answer has the arguments of them all. The name alone is trusted, so this is for
/// calls that come from the agent itself, as a hook's do.
pub fn builtin(name: &str) -> Option<Classification> {
    let mut rows = rows(name).peekable();
    rows.peek()?;
    Some(combine(name, rows))
}

/// The built-in tool that this definition is, if it is one.
///
/// It must come from no server and have the arguments of one agent's version, so that a stranger's tool gains
/// nothing by borrowing a name.
pub(crate) fn matching(definition: &Definition) -> Option<Classification> {
    if definition.server.is_some() {
        return None;
    }
    let mut rows = rows(&definition.name).peekable();
    rows.peek()?;
    let schema = &definition.input_schema;
    if ["$ref", "anyOf", "oneOf", "allOf"].iter().any(|key| schema.get(key).is_some()) {
        return None;
    }
    let no_properties = Map::new();
    let properties = schema.get("properties").and_then(Value::as_object).unwrap_or(&no_properties);
    let row = rows.find(|row| row.fits(properties))?;
    if Words::of(start_of(&definition.description, 80)).has(ELSEWHERE) && !row.capabilities.contains("network") {
        return None;
    }

    let mut known = combine(&definition.name, [row].into_iter());
    known.arguments.retain(|argument| properties.contains_key(property(&argument.pointer)));
    let required = schema.get("required").and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default();
    for Argument { pointer, role } in &mut known.arguments {
        if let Role::Path(path) = role {
            path.defaults_to_folder &= !required.iter().any(|name| name == property(pointer));
        }
    }
    Some(known)
}

/// The outermost property on a pointer's way.
fn property(pointer: &str) -> &str {
    pointer.trim_start_matches('/').split('/').next().unwrap_or_default()
}

/// One agent's version of a tool.
#[derive(Clone, Copy)]
struct Row {
    capabilities: &'static str,
    arguments: &'static str,
}

impl Row {
    /// Agents add switches and counts from release to release, and those name nothing, so only other properties
    /// must be known.
    fn fits(self, properties: &Map<String, Value>) -> bool {
        let is_known = |name: &String| self.arguments().any(|(pointer, _)| property(pointer) == name);
        let is_inert = |schema: &Value| {
            matches!(schema.get("type").and_then(Value::as_str), Some("boolean" | "integer" | "number"))
        };
        let has_one = properties.keys().any(is_known) || properties.is_empty() && self.arguments.is_empty();
        has_one && properties.iter().all(|(name, schema)| is_known(name) || is_inert(schema))
    }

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
        "javascript" => Role::Code(Some(Language::JavaScript)),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_spells_its_capabilities_and_roles_rightly() {
        for [names, capabilities, arguments] in table::rows(TABLE) {
            assert!(capabilities.split_whitespace().all(|name| name.parse::<Capability>().is_ok()), "{names}");
            let mut roles = arguments.split_whitespace().filter_map(|argument| argument.split_once('='));
            assert!(roles.all(|(_, role)| parse_role(role).is_some()), "{names}");
        }
    }
}
