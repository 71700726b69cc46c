//! What a program comes to beneath a folder, by its options.

use std::path::Path;

use super::invocation::Invocation;
use super::roles::Use;
use super::vocabulary::{Role, Traits};
use crate::files::{self, Selection, Test};
use crate::text;

pub(super) fn selection(invocation: &Invocation, folder: Option<&Path>) -> Selection {
    let named = |role| invocation.all(role).map(|glob| Test::name(glob.trim_end_matches('/'), true));
    let skipped = invocation
        .all(Role::Skip)
        .flat_map(|globs| globs.split(|c| c == '|' && invocation.has(Traits::NAMES)))
        .map(|glob| match glob.contains('/') {
            true => Test::Any(vec![Test::path(glob, true), Test::path(&format!("*/{glob}"), true)]),
            false => Test::name(glob, true),
        });
    let folders = Test::All(vec![Test::IsFolder, Test::Any(named(Role::SkipFolder).collect())]);
    let pruned = Test::All(vec![
        Test::MinDepth(1),
        Test::Any(skipped.chain(named(Role::SkipName)).chain([folders]).collect()),
        Test::Prune,
    ]);
    // grep takes the last that matches, and an `--include` narrows only if no `--exclude` stands before it.
    let filters: Vec<Role> = invocation
        .values
        .iter()
        .map(|value| value.role)
        .filter(|role| matches!(role, Role::Only | Role::SkipFile))
        .collect();
    let mut picked = Vec::new();
    picked.extend((filters.first() == Some(&Role::Only)).then(|| Test::Any(named(Role::Only).collect())));
    picked.extend(
        filters
            .is_sorted_by_key(|role| *role == Role::SkipFile)
            .then(|| Test::Any(named(Role::SkipFile).collect()).negated()),
    );
    picked.push(Test::Pick);
    let globs: Vec<String> = invocation.all(Role::Glob).map(str::to_owned).collect();
    let are_known = globs.iter().all(|glob| text::is_known(glob)) && folder.is_some();
    Selection {
        is_names_only: invocation.has(Traits::NAMES),
        follows_links: invocation.has(Traits::FOLLOWS),
        skips_hidden: invocation.has(Traits::VISIBLE) && are_known,
        obeys_ignore_files: invocation.has(Traits::IGNORES) && are_known,
        max_depth: invocation.last(Role::Depth).and_then(|depth| depth.parse().ok()),
        overrides: folder.filter(|_| are_known && !globs.is_empty()).map(|folder| (folder.to_owned(), globs)),
        kinds: invocation.all(Role::Kind).map(str::to_owned).collect(),
        test: Some(Test::Any(vec![pruned, Test::All(picked)])),
        folder: folder.map(Path::to_owned).unwrap_or_default(),
        ..Selection::default()
    }
}

/// The hole for the files that `grep -l` and its like print.
pub(super) fn listed(command: &mut Use<'_, '_>) -> Option<String> {
    let operands = command.invocation.values.iter().filter(|value| value.is_operand);
    // grep's first is its pattern. git's are all text, and may be globs of its own.
    let role = if command.invocation.all(Role::Read).next().is_some() { Role::Read } else { Role::Text };
    let root = |text: &str| files::locate(command.base.as_deref(), text).filter(|root| root.exists());
    let roots: Vec<_> =
        operands.filter(|value| value.role == role).map(|value| root(&value.text)).collect::<Option<_>>()?;
    let tree = command.tree.clone().unwrap_or_default();
    let pick = tree.test.clone().unwrap_or(Test::Pick);
    let test = Some(Test::Any(vec![
        Test::All(vec![Test::IsFolder, pick.clone().only_pruning()]),
        Test::All(vec![Test::IsFile, pick]),
    ]));
    let is_walked = command.tree.is_some() || role == Role::Text && command.invocation.has(Traits::HERE);
    (is_walked || role == Role::Read)
        .then(|| command.findings.disk.find(roots, Selection { test, is_uncertain: true, ..tree }).to_string())
}
