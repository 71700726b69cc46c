//! A few rules that cover many paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pinfold_policy::{Capability, Policy, shorten};

use super::rules::{literal, quoted};

/// From this many paths in a folder on, the folder is allowed instead.
const MANY: usize = 3;
/// From this many folders at the top on, the workspace is.
const MOST: usize = 8;

#[derive(Default)]
pub(super) struct Files {
    used: BTreeMap<Capability, BTreeSet<PathBuf>>,
    pub listed: Vec<PathBuf>,
}

impl Files {
    pub(super) fn add(&mut self, capability: Capability, path: PathBuf) {
        self.used.entry(capability).or_default().insert(path);
    }

    /// The entries of `allow`.
    pub(super) fn rules(&self, policy: &Policy) -> Vec<String> {
        let mut chosen: BTreeMap<_, _> =
            self.used.iter().map(|(used, paths)| (*used, folders(policy, paths, *used))).collect();
        // A sandbox can't be given a file that doesn't exist yet, as a build's output doesn't, apart from its folder.
        let written = chosen.get(&Capability::FileWrite).cloned().unwrap_or_default();
        let is_written = |path: &Path| self.used.get(&Capability::FileWrite).is_some_and(|all| all.contains(path));
        for paths in chosen.values_mut() {
            let folder = |path: &Path| written.iter().find(|folder| is_written(path) && path.starts_with(folder));
            *paths = paths.iter().map(|path| folder(path).unwrap_or(path).clone()).collect();
        }
        // Nor can it be let to read a new entry, unless it may read the folder above.
        if let Some(read) = chosen.get_mut(&Capability::FileRead) {
            let holds_one = |folder: &Path| {
                self.used.get(&Capability::FileWrite).into_iter().flatten().any(|path| path.parent() == Some(folder))
            };
            let is_made =
                |path: &PathBuf| path.parent() == Some(policy.workspace()) && holds_one(path) && is_written(path);
            if read.iter().any(is_made) {
                read.retain(|path| !path.starts_with(policy.workspace()));
                read.insert(policy.workspace().to_owned());
            }
        }
        let mut rules = Vec::new();
        for (capability, paths) in &chosen {
            for path in paths {
                let is_whole = chosen.values().filter(|others| others.contains(path)).count() == 3;
                let name = if is_whole { "file" } else { capability.name() };
                rules.push(quoted(&format!("{name}:{}", scope(policy, path))));
            }
        }
        let is_read = |folder: &Path| {
            chosen.get(&Capability::FileRead).into_iter().flatten().any(|path| folder.starts_with(path))
        };
        for folder in self.listed.iter().filter(|folder| !is_read(folder)).map(|folder| scope(policy, folder)) {
            let entries = format!("{}/*", folder.trim_end_matches('/'));
            rules.push(format!(
                "{{ on = {}, except = [{}] }}",
                quoted(&format!("file.read:{folder}")),
                quoted(&entries)
            ));
        }
        rules
    }
}

/// A few paths that cover `paths`.
fn folders(policy: &Policy, paths: &BTreeSet<PathBuf>, capability: Capability) -> BTreeSet<PathBuf> {
    let workspace = policy.workspace();
    let mut groups = BTreeMap::<PathBuf, Vec<&Path>>::new();
    for path in paths {
        let top = path.strip_prefix(workspace).map(|rest| workspace.iter().chain(rest.iter().take(1)).collect());
        let is_wide = |folder: &&Path| {
            folder.iter().count() <= 2
                || workspace.starts_with(folder)
                || policy.machine().home.as_deref() == Some(*folder)
        };
        groups
            .entry(top.unwrap_or_else(|_| path.parent().filter(|folder| !is_wide(folder)).unwrap_or(path).to_owned()))
            .or_default()
            .push(path);
    }
    let mut chosen = BTreeSet::new();
    for (top, paths) in &groups {
        // The next file to be written will have another name.
        let is_new_name = capability != Capability::FileRead && top.starts_with(workspace);
        let above = paths.iter().take(1).flat_map(|path| path.ancestors()).filter(|above| above.starts_with(top));
        let shared = above
            .filter(|above| paths.iter().all(|path| path.starts_with(above)))
            .find(|above| above.is_dir() || above == top);
        match shared.filter(|_| paths.len() >= MANY || is_new_name) {
            Some(folder) => chosen.extend(Some(folder.to_owned())),
            None => chosen.extend(paths.iter().map(|path| path.to_path_buf())),
        }
    }
    chosen
        .extend((groups.keys().filter(|top| top.starts_with(workspace)).count() >= MOST).then(|| workspace.to_owned()));
    chosen.iter().filter(|path| !path.ancestors().skip(1).any(|above| chosen.contains(above))).cloned().collect()
}

fn scope(policy: &Policy, path: &Path) -> String {
    let text = literal(&shorten(path, policy.workspace()).to_string_lossy());
    if text.starts_with('~') { format!("./{text}") } else { text }
}
