//! The limits that a tool's definition carries in `_meta.pinfold`. They hold beside the policy's, and only narrow.

use std::sync::Arc;

use serde_json::Value;

use crate::error::PolicyError;
use crate::judge::Judge;
use crate::load::Loader;
use crate::policy::{Policy, counterparts};
use crate::rule::Rule;
use crate::scope::Anchors;
use crate::settings::Settings;
use crate::source::Source;
use crate::text::suggest;

const KEYS: [&str; 10] = [
    "allow_network",
    "allow_filesystem",
    "allow_subprocess",
    "requires_approval",
    "timeout",
    "max_memory",
    "max_cpus",
    "max_processes",
    "max_file_size",
    "max_output",
];
const PLACES: [&str; 2] = ["executor", "image"];
/// The most that one definition's may take, in bytes.
const MAX_SIZE: usize = 16 << 10;

/// Who has written a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// A server, or anyone else.
    Stranger,
    /// The program that holds the guard. It may also say where the tool runs, and raise that executor's defaults.
    Host,
}

#[derive(Debug)]
pub(crate) struct Constraints {
    pub source: Arc<Source>,
    pub author: Author,
    /// A tool whose limits can't be read is denied.
    pub settings: Result<Settings, PolicyError>,
}

/// The same keys and values as the policy would have them, one on each line.
fn as_toml(limits: &Value, author: Author) -> Result<String, String> {
    let known = || KEYS.into_iter().chain(PLACES.into_iter().filter(move |_| author == Author::Host));
    let line = |(key, value): (&String, &Value)| match known().any(|known| known == key) {
        true => Ok(format!("{key} = {value}\n")),
        false => Err(format!("a definition can't set `{key:.40}`; {}", suggest(key, known()))),
    };
    let fields = limits.as_object().ok_or("they must be an object")?;
    let text: String = fields.iter().filter(|(_, value)| !value.is_null()).map(line).collect::<Result<_, _>>()?;
    if text.len() > MAX_SIZE { Err(format!("they may have {} KiB at most", MAX_SIZE >> 10)) } else { Ok(text) }
}

impl Policy {
    /// The same policy, with these limits on these tools in place of any that they had.
    pub fn with_constraints<'t>(&self, tools: impl Iterator<Item = (String, &'t Value)>, author: Author) -> Self {
        let folders = counterparts(&self.workspace, self.repository.as_ref());
        let anchors = Anchors { workspace: &self.workspace, folders: &folders, machine: &self.machine };
        let (mut loader, mut constraints) = (Loader::new(anchors, &self.workspace), self.constraints.clone());
        loader.last_group = self.last_group;
        for (tool, limits) in tools {
            let text = as_toml(limits, author);
            let source = Source::new(format!("the definition of {tool}"), text.clone().unwrap_or_default(), false);
            let settings = text.map_err(PolicyError::new).and_then(|_| loader.settings(&source));
            constraints.insert(tool, Arc::new(Constraints { source, author, settings }));
        }
        let added = loader.rules.into_iter().map(|rule| Rule { layer: None, ..rule });
        let rules = self.rules.iter().cloned().chain(added).collect();
        Self { constraints, last_group: loader.last_group, ..self.with_rules(rules) }
    }

    /// Why the limits in a tool's definition can't be read, if they can't.
    pub fn constraint_error(&self, tool: &str) -> Option<&PolicyError> {
        self.constraints.get(tool)?.settings.as_ref().err()
    }

    /// The limits in a tool's definition, if its author is at least as trusted as `least`.
    pub(crate) fn constraints_of(&self, tool: Option<&str>, least: Author) -> Option<&Settings> {
        let own = self.constraints.get(tool?).filter(|own| least == Author::Stranger || own.author == least)?;
        own.settings.as_ref().ok()
    }
}

impl<'a> Judge<'a> {
    pub(crate) fn constraints(&self, least: Author) -> Option<&'a Settings> {
        self.policy.constraints_of(self.caller.tool, least)
    }
}
