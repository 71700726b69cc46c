//! Holds a change set to the rules.

use std::path::{Component, Path, PathBuf};

use pinfold_policy::{Access, Capability, Effect, ResolvedPath, SafetyPolicy, Target, Verdict};

use super::changes::{Changes, Difference, Entry};
use crate::outcome::Violation;

const MAX_REFUSALS: usize = 20;
const MAX_LINKS: usize = 40;

impl Changes {
    /// The changes that `policy` doesn't allow.
    pub fn refusals(&self, policy: &SafetyPolicy) -> Vec<Violation> {
        self.refusals_but(policy, &|_| false)
    }

    /// The same, where the host has given the run leave to make the new names that `had_leave` knows.
    pub(crate) fn refusals_but(&self, policy: &SafetyPolicy, had_leave: &dyn Fn(&Path) -> bool) -> Vec<Violation> {
        let refusal =
            |(path, it): (&PathBuf, &Difference)| self.refusal((path, it), policy, it.old.is_none() && had_leave(path));
        self.all.iter().filter_map(refusal).take(MAX_REFUSALS).collect()
    }

    fn refusal(&self, (path, it): (&Path, &Difference), policy: &SafetyPolicy, had_leave: bool) -> Option<Violation> {
        let judge = |capability, path: &Path| {
            let decision =
                policy.decide(Effect { capability, target: Target::File(ResolvedPath::real(path.to_owned())) });
            (decision.verdict != Verdict::Allow).then(|| Violation::from(decision))
        };
        let (files, shown) = (&policy.allow_filesystem, policy.show(path));
        let own = |why: &str| Some(Violation::new(format!("file.write:{shown}"), &format!("{shown} {why}")));
        let written = match &it.new {
            Entry::Removal => None,
            // A new folder is part of writing what is in it, unless a rule names it.
            Entry::Folder(_)
                if it.old.is_none() && !files.at(path).forbidden.contains(Access::WRITE) && self.holds_more(path) =>
            {
                None
            }
            Entry::File(source, _)
                if policy.max_file_size.is_some_and(|most| source.metadata().is_ok_and(|new| new.len() > most)) =>
            {
                own("is larger than `max_file_size`")
            }
            Entry::Link(_) if let Some(settings) = files.obeyed().find(|it| it.starts_with(path)) => {
                judge(Capability::FileWrite, settings)
            }
            Entry::Link(_) if self.escapes(path, policy) => {
                own("is a link to what is neither staged nor open to reading")
            }
            _ if had_leave => None,
            _ => judge(Capability::FileWrite, path),
        };
        let is_held = it.old.as_ref().is_some_and(|old| old.is_symlink()) && files.at(path).leads_to_a_deny();
        let removed = || it.removes().then(|| judge(Capability::FileDelete, path)).flatten();
        written.or_else(removed).or_else(|| is_held.then(|| own("is a link that a deny is spelled through")).flatten())
    }

    pub(super) fn holds_more(&self, folder: &Path) -> bool {
        self.all.range(folder.to_owned()..).nth(1).is_some_and(|(next, _)| next.starts_with(folder))
    }

    /// Follows a link as it would lead once the set is applied.
    fn escapes(&self, link: &Path, policy: &SafetyPolicy) -> bool {
        let (mut real, mut links) = (PathBuf::new(), 0);
        let mut pending: Vec<PathBuf> = link.iter().rev().map(PathBuf::from).collect();
        while let Some(step) = pending.pop() {
            if step.components().next() == Some(Component::ParentDir) {
                real.pop();
                continue;
            }
            real.push(step);
            let is_hidden =
                || real.ancestors().skip(1).any(|folder| self.all.get(folder).is_some_and(|it| !it.stays_a_folder()));
            let target = match self.all.get(&real) {
                Some(Difference { new: Entry::Link(target), .. }) => Some(target.clone()),
                None if !is_hidden() => real.read_link().ok(),
                _ => None,
            };
            if let Some(target) = target {
                links += 1;
                if links > MAX_LINKS {
                    return false;
                }
                real.pop();
                pending.extend(target.iter().filter(|name| *name != ".").rev().map(PathBuf::from));
            }
        }
        !self.trees.iter().any(|tree| real.starts_with(tree))
            && !policy.allow_filesystem.at(&real).access.contains(Access::READ)
    }
}
