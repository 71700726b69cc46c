//! Paths, as calls spell them, and what the call has done to the disk by then.

mod glob;
mod remote;
mod selection;
mod tree;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use pinfold_policy::{Capability, Effect, Objection, ResolvedPath, Target, normalize};

pub(crate) use self::selection::{Selection, Test};
pub use self::tree::MAX_REPORTED;
use crate::findings::Findings;
use crate::{limits, network, text};

/// Stands for the file or folder that `mktemp` makes, which is the call's own and so needs no allow.
pub(crate) const FRESH: &str = "/tmp/tmp.…";

/// The disk as the call's earlier commands leave it.
#[derive(Default)]
pub(crate) struct Disk {
    made: Vec<PathBuf>,
    removed: Vec<PathBuf>,
    moved: Vec<PathBuf>,
    /// New paths, each with what it is a copy of, or else a link.
    placed: Vec<(PathBuf, Option<PathBuf>)>,
    /// What each `find` picks: from which roots, and how.
    found: Vec<(Vec<PathBuf>, Selection)>,
    /// The files whose text the call has spelled out.
    pub written: HashMap<PathBuf, String>,
    entries_seen: usize,
    /// The last path that was followed, and where it leads.
    resolved: Option<(PathBuf, ResolvedPath)>,
    /// Whether globs have been told to match hidden names, or either case.
    pub has_wide_globs: bool,
}

impl Disk {
    /// Whether `path` is surely a folder by now.
    pub(crate) fn is_folder(&self, path: &Path) -> bool {
        let plain = normalize(path);
        self.made.iter().any(|made| made.starts_with(&plain))
            || path.is_dir() && !self.removed.iter().any(|removed| plain.starts_with(removed))
    }

    /// Whether writing `path` makes one more file.
    pub(crate) fn is_new_file(&self, path: &Path) -> bool {
        !path.starts_with(FRESH)
            && path.symlink_metadata().is_err()
            && !self.made.iter().chain(&self.moved).any(|other| other == path)
    }

    /// `path` is a file's new name.
    pub(crate) fn move_to(&mut self, path: &Path) {
        remember(&mut self.moved, normalize(path));
    }

    pub(crate) fn make(&mut self, folder: &Path) {
        remember(&mut self.made, normalize(folder));
    }

    /// `path` is now a copy of `source`, or else a link.
    pub(crate) fn place(&mut self, path: &Path, source: Option<PathBuf>) {
        // A copy of a plain file leads nowhere else, unless that file is itself new.
        if source.as_ref().is_some_and(|source| {
            source.symlink_metadata().is_ok_and(|entry| entry.is_file()) && !self.is_unsettled(source)
        }) {
            return;
        }
        let source = source.filter(|source| !self.is_unsettled(source));
        let real = ResolvedPath::resolve_entry(path, Path::new("")).map(|path| path.as_path().to_owned());
        self.placed.extend(real.into_iter().chain([normalize(path)]).map(|path| (path, source.clone())));
    }

    /// The hole that stands for what a `find` picks.
    pub(crate) fn find(&mut self, roots: Vec<PathBuf>, selection: Selection) -> char {
        self.found.push((roots, selection));
        text::found(self.found.len() - 1)
    }

    fn has_new_links(&self) -> bool {
        self.placed.iter().any(|(_, source)| source.as_ref().is_none_or(|source| source.is_symlink()))
    }

    /// Whether `path` goes through a link that the call itself has made, moved or copied.
    fn is_unsettled(&self, path: &Path) -> bool {
        let is_link_at = |step: &Path| {
            self.placed.iter().any(|(placed, source)| match (step.strip_prefix(placed), source) {
                (Ok(inside), Some(source)) => source.iter().chain(inside).collect::<PathBuf>().is_symlink(),
                (inside, _) => inside.is_ok(),
            })
        };
        !self.placed.is_empty() && path.ancestors().any(|step| is_link_at(&normalize(step)))
    }

    fn may_look(&mut self) -> bool {
        self.entries_seen += 1;
        self.entries_seen <= limits::ENTRIES
    }
}

fn remember(paths: &mut Vec<PathBuf>, path: PathBuf) {
    if paths.last() != Some(&path) {
        paths.push(path);
    }
}

/// Whether a path leads through what the program has open, which only that program can tell.
fn is_by_descriptor(path: &Path, capability: Capability) -> bool {
    let plain = normalize(path);
    let names: Vec<&str> = plain.iter().skip(1).filter_map(|name| name.to_str()).collect();
    match names.as_slice() {
        ["dev", "fd", "1" | "2" | "63"] | ["proc", "self", "fd", "1" | "2"] => false,
        ["dev", "stdin"] | ["dev", "fd", _] => capability != Capability::FileRead,
        ["dev", "fd" | "stdin" | "stdout" | "stderr", _, ..] => true,
        ["proc", ..] => names.iter().any(|name| ["cwd", "fd"].contains(name)),
        _ => false,
    }
}

/// The folder before a glob's first wildcard, and its last name. `None` if it has none, or climbs after one.
pub(crate) fn split_glob(glob: &str) -> Option<(&str, &str)> {
    let fixed = glob.get(..glob.find(['*', '?', '[', '{'])?)?;
    let (start, rest) = glob.split_at(fixed.rfind('/').map_or(0, |at| at + 1));
    let is_plain = !rest.split(['/', '{', ',', '}']).any(|name| name == "..")
        && !rest.split('{').skip(1).any(|choices| choices.split('}').next().is_some_and(|inside| inside.contains('/')));
    Some((start, rest.trim_end_matches('/').rsplit('/').next()?)).filter(|_| is_plain)
}

/// `text` from `folder`, if both are known.
pub(crate) fn locate(folder: Option<&Path>, text: &str) -> Option<PathBuf> {
    let folder = folder.or(text.starts_with('/').then_some(Path::new("/")))?;
    (!text.contains(text::is_open)).then(|| folder.join(text))
}

impl Findings<'_> {
    /// `capability` on one entry.
    pub(crate) fn file(&mut self, capability: Capability, folder: Option<&Path>, text: &str) {
        self.path(capability, folder, text, None);
    }

    /// `capability` on an entry and, with a `selection`, on what that picks beneath it.
    pub(crate) fn path(&mut self, capability: Capability, folder: Option<&Path>, text: &str, tree: Option<&Selection>) {
        if let Some((roots, selection)) = text::found_number(text).and_then(|at| self.disk.found.get(at)).cloned() {
            let selection = selection.handed_to(tree);
            return roots.iter().for_each(|root| self.walk(capability, root, root, &selection));
        }
        let Some(path) = locate(folder, text) else { return self.unseen(capability) };
        if text.is_empty() {
            return;
        }
        let mut paths = vec![path];
        if let Some(stamped) = paths.first().and_then(|path| path.to_str()).filter(|path| path.contains(text::STAMP)) {
            // The stamp may make the name of something that is there already.
            let pattern = ::glob::Pattern::escape(stamped).replace(text::STAMP, "*");
            let shown = PathBuf::from(text::show(stamped));
            let Some(matches) = self.glob(None, &pattern) else { return self.unseen(capability) };
            paths = matches.into_iter().map(PathBuf::from).chain([shown]).collect();
        }
        for path in paths {
            self.entry(capability, &path);
            tree.into_iter().for_each(|selection| self.walk(capability, &path, &path, selection));
        }
    }

    /// Follows an absolute path. One that is asked about twice in a row is followed once.
    pub(crate) fn resolve(&mut self, path: &Path) -> std::io::Result<ResolvedPath> {
        if let Some((_, known)) = self.disk.resolved.as_ref().filter(|(last, _)| last.as_os_str() == path.as_os_str()) {
            return Ok(known.clone());
        }
        ResolvedPath::resolve(Path::new("/"), path)
            .inspect(|it| self.disk.resolved = Some((path.to_owned(), it.clone())))
    }

    pub(crate) fn entry(&mut self, capability: Capability, path: &Path) {
        // Each path is held against all that the call has changed so far.
        if !self.spend(
            200 * self.disk.placed.len()
                + 20 * (self.disk.made.len() + self.disk.removed.len() + self.disk.moved.len()),
        ) {
            return;
        }
        let through = if capability == Capability::FileDelete { path.parent().unwrap_or(path) } else { path };
        if is_by_descriptor(path, capability) || self.disk.is_unsettled(through) {
            return self.unseen(capability);
        }
        let effect = match capability {
            Capability::FileDelete => Effect::file(capability, Path::new("/"), path),
            _ => self
                .resolve(path)
                .map(|real| Effect { capability, target: Target::File(real) })
                .or_else(|_| Effect::file(capability, Path::new("/"), path)),
        };
        match effect {
            Ok(effect) if matches!(&effect.target, Target::File(real) if real.as_path().starts_with(FRESH)) => {
                self.add_if(Objection::Named, effect)
            }
            Ok(effect) => self.add(effect),
            Err(error) => self.refuse(error.to_string()),
        }
        self.suppose_matches(capability, path);
        if capability == Capability::FileDelete && self.disk.is_folder(path) {
            let plain = normalize(path);
            self.disk.made.retain(|made| !made.starts_with(&plain));
            remember(&mut self.disk.removed, plain);
        }
    }

    /// A value of unknown purpose. If it is a URL or names a forbidden file, the call is taken to go there.
    pub(crate) fn evidence(&mut self, capability: Capability, folder: Option<&Path>, value: &str) {
        if network::is_url(value) {
            let target = network::endpoint(value).map_or(Target::Unseen, Target::Endpoint);
            return self.add_if(Objection::Default, Effect::network(target));
        }
        if text::found_number(value).is_some() {
            return self.file(capability, folder, value);
        }
        let file = network::local_file(value);
        let expanded = self.machine().expand_home(Path::new(file.as_deref().unwrap_or(value)));
        let Some(path) = locate(folder, &expanded.to_string_lossy()) else { return };
        let weight = match path.metadata() {
            Ok(entry) if entry.is_file() => Objection::Default,
            // A word such as `build` or `/` is often no path, though a folder has that name.
            Ok(_) if !value.is_empty() => Objection::Named,
            Err(_) if value.contains(['/', '.']) && !value.contains(char::is_whitespace) => Objection::Named,
            _ => return,
        };
        if let Ok(effect) = Effect::file(capability, Path::new("/"), &path) {
            self.add_if(weight, effect);
        }
    }
}
