//! What a call's other values give away, whatever the classifier thought of them.

use foldhash::HashSet;
use pinfold_policy::Capability::{FileDelete, FileRead, FileWrite};
use serde_json::Value;

use super::Reading;
use crate::text;

/// Words in the name of an argument that holds what a tool writes, sends or looks for, and not where it goes.
const TEXT: &str = "content contents text body message title description summary comment caption subject note notes prompt \
    thought reason explanation instruction instructions query pattern patterns regex search term keyword keywords old new \
    replace replacement find string str diff exclude excludes ignore label labels";
/// Words that say otherwise, as in `new_path`.
const PLACE: &str = "path paths file files filename dir directory folder url uri link location";
/// The longest value that could be a path or a URL.
const MAX_LENGTH: usize = 8192;

impl Reading<'_, '_> {
    /// `taken` are the values that have a role.
    pub(super) fn evidence(&mut self, taken: &HashSet<*const Value>) {
        let is_understood = !self.tool.capabilities.is_empty();
        let changes = [FileWrite, FileDelete].into_iter().filter(|used| {
            self.tool.capabilities.contains(used) && !self.covered.contains(used) || self.tool.doubts.contains(used)
        });
        let uses: Vec<_> = [FileRead].into_iter().chain(changes).collect();
        let mut pending = vec![self.arguments];
        while let Some(value) = pending.pop().filter(|_| self.findings.step()) {
            match value {
                _ if taken.contains(&std::ptr::from_ref(value)) => {}
                Value::Object(fields) => {
                    let is_prose = |name: &str, value: &Value| {
                        is_understood
                            && !taken.contains(&std::ptr::from_ref(value))
                            && is_text(name)
                            && !value.is_object()
                            && !value.get(0).is_some_and(Value::is_object)
                    };
                    pending
                        .extend(fields.iter().filter(|(name, value)| !is_prose(name, value)).map(|(_, value)| value));
                }
                Value::Array(items) => pending.extend(items.iter().filter(|item| !item.is_number())),
                Value::String(value) if value.len() <= MAX_LENGTH => {
                    self.findings.origin = Some(format!("It comes from the value {}", text::quote(value)));
                    uses.iter()
                        .for_each(|used| self.findings.evidence(*used, self.process.folder.as_deref(), value.trim()));
                }
                _ => {}
            }
        }
        self.findings.origin = None;
    }
}

fn is_text(name: &str) -> bool {
    let spaced: String =
        name.chars().flat_map(|c| [c.is_uppercase().then_some(' '), Some(c.to_ascii_lowercase())]).flatten().collect();
    let has = |list| spaced.split(|c: char| !c.is_alphanumeric()).any(|word| text::is_among(word, list));
    has("exclude excludes ignore") || has(TEXT) && !has(PLACE)
}
