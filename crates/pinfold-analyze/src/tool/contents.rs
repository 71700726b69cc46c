//! How much a file tool is given to write.

use foldhash::HashSet;
use pinfold_classify::Role;
use pinfold_policy::Capability::{Exec, FileWrite};
use serde_json::Value;

use super::Reading;
use crate::files;

/// Parts of the names of arguments that say what to change, or how, and aren't written.
const UNWRITTEN: [&str; 9] =
    ["old", "instruction", "description", "explanation", "encoding", "mode", "command", "search", "find"];

impl Reading<'_, '_> {
    /// Notes the size of each file's new text. `taken` are the values that have a role.
    pub(super) fn contents(&mut self, taken: &HashSet<*const Value>) {
        if !self.covered.contains(&FileWrite) || self.covered.contains(&Exec) {
            return;
        }
        let mut sizes = Vec::new();
        let own = measure(self.arguments, taken, &mut sizes);
        sizes.push(own);
        for patch in self.texts(|role| role == Role::Patch) {
            let files = patch.split("\n*** ").flat_map(|part| part.split("\n+++ "));
            sizes.extend(files.map(|file| {
                file.lines().filter(|line| line.starts_with('+')).map(|line| line.len() as u64).sum::<u64>()
            }));
        }
        // A copy is as large as its source.
        for source in self.texts(|role| matches!(role, Role::Path(used) if used.reads && !used.writes && !used.deletes))
        {
            let entry = files::locate(self.process.folder.as_deref(), &self.plain(&source))
                .and_then(|path| path.metadata().ok());
            sizes.extend(entry.filter(std::fs::Metadata::is_file).map(|entry| entry.len()));
        }
        sizes.into_iter().for_each(|size| self.findings.writes(size));
    }
}

/// The bytes of text in `value`. An object that names a file of its own goes to `sizes` instead.
fn measure(value: &Value, taken: &HashSet<*const Value>, sizes: &mut Vec<u64>) -> u64 {
    let is_taken = |value: &Value| taken.contains(&std::ptr::from_ref(value));
    match value {
        _ if is_taken(value) => 0,
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(|item| measure(item, taken, sizes)).sum(),
        Value::Object(fields) => {
            let written =
                fields.iter().filter(|(name, _)| !UNWRITTEN.iter().any(|part| name.to_lowercase().starts_with(part)));
            let size = written.map(|(_, field)| measure(field, taken, sizes)).sum();
            if fields.values().any(is_taken) {
                sizes.push(size);
                0
            } else {
                size
            }
        }
        _ => 0,
    }
}
