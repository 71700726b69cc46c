//! Pins: each tool's definition as it was first seen, or last accepted.
//!
//! The store keeps a workspace's under the agent with no name, as the number `pin TOOL DEFINITION` of two digests. It
//! is 1 for the pinned definition, and 0 for an earlier one.

use pinfold_store::{Owner, Transaction, digest};
use serde_json::Value;

use crate::Guard;
use crate::memory::Stored;
use crate::review::Unreviewed;

/// What a model or a client acts on. A change to anything else, such as an icon, is no matter.
const PINNED: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];
/// How much of a description the person is shown, in characters.
const MAX_SHOWN: usize = 1500;

fn digest_of(definition: &Value) -> String {
    let part = |key: &str| {
        let mut value = definition.get(key).cloned().unwrap_or_default();
        value.sort_all_objects();
        value.to_string()
    };
    // A tool mustn't shed its own limits unnoticed.
    let mut limits = definition.pointer("/_meta/pinfold").cloned();
    limits.iter_mut().for_each(Value::sort_all_objects);
    digest(PINNED.map(part).into_iter().chain(limits.map(|limits| limits.to_string())))
}

fn prefix(tool: &str) -> String {
    format!("pin {} ", digest([tool]))
}

impl Guard {
    fn pins(&self) -> Stored<Box<dyn Transaction + '_>> {
        self.memory.store()?.begin(Owner { workspace: &self.memory.workspace, agent: "" })
    }

    /// Says of each tool why its calls need approval, if they do. A new one that needs none is pinned. The definition of
    /// a tool that its server doesn't list is null.
    pub(super) fn compare_with_pins(&self, tools: &[(String, &Value)]) -> Stored<Vec<Option<Unreviewed>>> {
        let (mut store, mut found) = (self.pins()?, Vec::new());
        for (tool, definition) in tools {
            let (digest, prefix) = (digest_of(definition), prefix(tool));
            let pinned = store.numbers(&prefix)?.into_iter().find(|(_, is_current)| *is_current == 1);
            let why = match pinned {
                Some((pinned, _)) if pinned == digest => None,
                Some(_) => Some("its definition has changed since it was pinned"),
                None if self.policy.reviews(tool) => Some("it is new, and the policy has `review_new_tools`"),
                None if definition.is_null() => None,
                None => store.set(&(prefix + &digest), 1).map(|()| None)?,
            };
            found.push(why.map(|why| {
                let reason = format!("the tool `{tool}` needs approval: {why}");
                Unreviewed {
                    digest,
                    reason: pinfold_policy::printable(&reason).into_owned(),
                    summary: summary(definition),
                }
            }));
        }
        store.commit().map(|()| found)
    }

    pub(super) fn pin(&self, tool: &str, definition: &Unreviewed) -> Stored<()> {
        let (mut store, prefix) = (self.pins()?, prefix(tool));
        for (earlier, _) in store.numbers(&prefix)? {
            store.set(&format!("{prefix}{earlier}"), 0)?;
        }
        store.set(&(prefix + &definition.digest), 1)?;
        store.commit()
    }
}

/// What the person who is to accept a definition reads of it.
fn summary(definition: &Value) -> String {
    let description = definition.get("description").and_then(Value::as_str).unwrap_or_default();
    let mut shown: String = description.chars().take(MAX_SHOWN).collect();
    shown.extend((shown.len() < description.len()).then_some('…'));
    let properties = definition.pointer("/inputSchema/properties").and_then(Value::as_object);
    let names: Vec<&String> = properties.into_iter().flat_map(|properties| properties.keys()).take(50).collect();
    format!("It now says {shown:?}, and takes {names:?}")
}
