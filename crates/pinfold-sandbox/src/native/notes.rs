//! Says what holds a run, and where that is wider or narrower than the rules.

use std::collections::BTreeMap;

use pinfold_policy::SafetyPolicy;

use super::landlock::Abi;
use super::limits::Limits;
use super::plan::Plan;
use crate::outcome::Enforced;

/// How many paths one note lists.
const MAX_LISTED: usize = 5;

const UNDELETABLE: &str = "write and delete can't be kept wholly apart: a writable file can be emptied or replaced by \
    a rename, a run may remove what it created, and the check on other removals is pinfold's, which a program could race";
const DELETE_ONLY: &str = "where a file may be deleted and not written, its mode, owner and times can be changed";
const NEW_NAMES_CHECKED: &str =
    "a denied name that doesn't exist yet is kept from being created by pinfold's check, which a program could race";
const NEW_NAMES_OPEN: &str = "a name that a preset or a built-in rule denies can be created if it doesn't exist yet";
const OLD_LANDLOCK: &str = "this kernel's Landlock can't guard Unix sockets, so pinfold makes every connection and refuses Unix datagram sockets";

pub(super) fn enforced(policy: &SafetyPolicy, plan: &Plan, limits: &Limits, abi: Abi) -> Enforced {
    let caveats = [
        (plan.has_undeletable, UNDELETABLE),
        (plan.has_delete_only, DELETE_ONLY),
        (plan.denies_new_names, NEW_NAMES_CHECKED),
        (plan.is_anything_writable && !plan.denies_new_names, NEW_NAMES_OPEN),
        (!abi.guards_sockets(), OLD_LANDLOCK),
    ];
    let mut notes: Vec<String> =
        caveats.iter().filter(|(applies, _)| *applies).map(|(_, note)| (*note).to_owned()).collect();
    let mut by_cause: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (path, why) in &plan.narrowed {
        by_cause.entry(why).or_default().push(policy.show(path));
    }
    for (why, paths) in &by_cause {
        let more = if paths.len() > MAX_LISTED { ", …" } else { "" };
        notes.push(format!("{why}: {}{more}", paths.get(..MAX_LISTED).unwrap_or(paths).join(", ")));
    }

    let (layers, narrowed) = (vec!["namespaces", "landlock", "seccomp"], by_cause.into_values().flatten().collect());
    complete(Enforced { layers, narrowed, notes, ..Enforced::default() }, policy, limits)
}

/// Adds what goes for every sandbox that is a process.
pub(super) fn complete(own: Enforced, policy: &SafetyPolicy, limits: &Limits) -> Enforced {
    let mut enforced = own.under(policy);
    enforced.limits.extend((!policy.allow_subprocess).then_some(("allow_subprocess", "seccomp")));
    limits.describe(&mut enforced.limits, &mut enforced.notes);
    enforced
}
