//! What the tool model's outputs mean.
//!
//! A capability is a family and an action, and the model judges the two apart: whether the tool touches the family at
//! all, and, if it does, whether it reads, writes or deletes. The second judgement is the sum of a logit that all
//! families share and one of the capability's own, so `delete` means the same in a family with few examples.

use pinfold_policy::Capability;

const FAMILIES: [&str; 8] = ["file", "repo", "db", "message", "system", "service", "exec", "network"];
const ACTIONS: [&str; 3] = ["read", "write", "delete"];

/// The outputs that bear on one capability.
#[derive(Clone, Copy, Debug)]
pub struct Outputs {
    /// The capability.
    pub capability: Capability,
    /// The logit of its family.
    pub family: usize,
    /// The two whose sum is the logit of its action. `exec` and `network` have none.
    pub action: Option<[usize; 2]>,
}

/// Those of each capability that a tool can have, in the order of [`Capability::ALL`].
pub fn outputs() -> impl Iterator<Item = Outputs> {
    Capability::ALL.iter().zip(FAMILIES.len() + ACTIONS.len()..).filter_map(|(&capability, own)| {
        let action =
            capability.name().split_once('.').map(|(_, action)| if action == "send" { "write" } else { action });
        let shared = ACTIONS.iter().position(|name| Some(*name) == action);
        let family = FAMILIES.iter().position(|name| *name == family(capability))?;
        Some(Outputs { capability, family, action: shared.map(|shared| [FAMILIES.len() + shared, own]) })
    })
}

pub(crate) fn family(capability: Capability) -> &'static str {
    capability.name().split('.').next().unwrap_or_default()
}
