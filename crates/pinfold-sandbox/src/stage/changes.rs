//! A change set. Its entries come from a sandbox and are untrusted, so each is held against the host's own tree.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use pinfold_policy::{SafetyPolicy, printable};

use crate::outcome::Change;

/// How many paths one run may change.
pub(crate) const MAX_ENTRIES: usize = 200_000;

/// What a sandbox says is at a path. Of two entries for one path the later counts.
pub enum Entry {
    /// Where the host has its content, and its mode.
    File(PathBuf, u32),
    /// With its mode.
    Folder(u32),
    /// With its target.
    Link(PathBuf),
    /// Nothing is there any more.
    Removal,
}

pub(super) struct Difference {
    /// What the host has there.
    pub old: Option<Metadata>,
    pub new: Entry,
}

/// The paths at which a run's files differ from the host's.
pub struct Changes {
    /// Where a link may lead, besides what is open to reading.
    pub(crate) trees: Vec<PathBuf>,
    pub(super) all: BTreeMap<PathBuf, Difference>,
}

impl Entry {
    /// A file loses the bits that would make it run as its owner.
    pub(super) fn mode(&self) -> Option<u32> {
        match self {
            Self::File(_, mode) => Some(mode & 0o777),
            Self::Folder(mode) => Some(mode & 0o3777),
            Self::Link(_) | Self::Removal => None,
        }
    }
}

impl Difference {
    pub(super) fn was_a_folder(&self) -> bool {
        self.old.as_ref().is_some_and(Metadata::is_dir)
    }

    pub(super) fn stays_a_folder(&self) -> bool {
        self.was_a_folder() && matches!(self.new, Entry::Folder(_))
    }

    /// Whether something that was there is gone, rather than written.
    pub(super) fn removes(&self) -> bool {
        matches!(self.new, Entry::Removal) || self.was_a_folder() && !self.stays_a_folder()
    }

    fn is_none(&self, path: &Path) -> bool {
        let Some(old) = &self.old else { return matches!(self.new, Entry::Removal) };
        match &self.new {
            Entry::File(source, mode) => {
                // A build goes by a file's time.
                let is_as_old = source.metadata().and_then(|new| new.modified()).ok() == old.modified().ok();
                old.is_file() && is_as_old && (old.mode() ^ mode) & 0o777 == 0 && are_equal(path, source) == Some(true)
            }
            Entry::Folder(mode) => old.is_dir() && (old.mode() ^ mode) & 0o3777 == 0,
            Entry::Link(target) => path.read_link().is_ok_and(|own| own.as_os_str() == target.as_os_str()),
            Entry::Removal => false,
        }
    }
}

fn are_equal(one: &Path, other: &Path) -> Option<bool> {
    if one.metadata().ok()?.len() != other.metadata().ok()?.len() {
        return Some(false);
    }
    let (mut one, mut other) = (BufReader::new(File::open(one).ok()?), BufReader::new(File::open(other).ok()?));
    loop {
        let (these, those) = (one.fill_buf().ok()?, other.fill_buf().ok()?);
        let count = these.len().min(those.len());
        if count == 0 || these.get(..count) != those.get(..count) {
            return Some(these == those);
        }
        one.consume(count);
        other.consume(count);
    }
}

impl Changes {
    /// Says why not if an entry lies outside the `trees`, or the host has changed the same file since the run `started`.
    pub(crate) fn new(trees: &[PathBuf], entries: Vec<(PathBuf, Entry)>, started: SystemTime) -> Result<Self, String> {
        let mut changes = Self { trees: trees.to_vec(), all: BTreeMap::new() };
        let named = |path: &Path| printable(&path.to_string_lossy()).into_owned();
        let mut pending = Vec::from_iter(entries.into_iter().rev());
        while let Some((path, new)) = pending.pop() {
            let old = changes.on_the_host(&path).ok_or_else(|| format!("{} is in no staged folder", named(&path)))?;
            let difference = Difference { old, new };
            if difference.was_a_folder() && difference.removes() {
                let inner = path.read_dir().map_err(|error| format!("{} can't be listed: {error}", named(&path)))?;
                pending.extend(inner.flatten().map(|entry| (entry.path(), Entry::Removal)));
            }
            changes.all.insert(path, difference);
            if changes.all.len() > MAX_ENTRIES {
                return Err(format!("there are more than {MAX_ENTRIES} of them"));
            }
        }
        let is_adrift = |(path, it): &(&PathBuf, &Difference)| {
            let holder = path.parent().and_then(|folder| changes.all.get(folder));
            !matches!(it.new, Entry::Removal) && holder.is_some_and(|holder| !matches!(holder.new, Entry::Folder(_)))
        };
        if let Some((path, _)) = changes.all.iter().find(is_adrift) {
            return Err(format!("{} is in no staged folder", named(path)));
        }
        changes.all.retain(|path, difference| !difference.is_none(path));
        let changed =
            |old: &Metadata| SystemTime::UNIX_EPOCH + Duration::new(old.ctime().max(0) as u64, old.ctime_nsec() as u32);
        match changes
            .all
            .iter()
            .find(|(_, it)| it.old.as_ref().is_some_and(|old| !it.stays_a_folder() && changed(old) > started))
        {
            Some((path, _)) => Err(format!("{} was changed outside while the command ran", named(path))),
            None => Ok(changes),
        }
    }

    /// What the host has at `path`. `None` unless each step from a tree to that is a folder, on the host or in the set.
    fn on_the_host(&self, path: &Path) -> Option<Option<Metadata>> {
        let (tree, rest) = self.trees.iter().find_map(|tree| Some((tree, path.strip_prefix(tree).ok()?)))?;
        let (mut here, mut old) = (tree.clone(), Some(tree.symlink_metadata().ok()?));
        for part in rest.components() {
            let Component::Normal(name) = part else { return None };
            let is_a_folder = old.is_some_and(|old| old.is_dir());
            (is_a_folder || matches!(self.all.get(&here)?.new, Entry::Folder(_))).then_some(())?;
            here.push(name);
            old = is_a_folder.then(|| here.symlink_metadata().ok()).flatten();
        }
        (here != *tree).then_some(old)
    }

    /// How many files are new, and how many bytes are written. Git's own files count for their bytes alone, and a file
    /// that has grown for what it has gained.
    pub fn cost(&self) -> (u64, u64) {
        self.all.iter().fold((0, 0), |(files, bytes), (path, it)| {
            let Entry::File(source, _) = &it.new else { return (files, bytes) };
            let (size, before) =
                (source.metadata().map_or(0, |new| new.len()), it.old.as_ref().map_or(0, Metadata::len));
            let is_new = it.old.is_none() && !path.iter().any(|name| name == ".git");
            (files + u64::from(is_new), bytes + if size > before { size - before } else { size })
        })
    }

    /// Each path, and what happens there.
    pub fn list(&self, policy: &SafetyPolicy) -> Vec<Change> {
        let kind = |it: &Difference| match (&it.old, &it.new) {
            (None, _) => "created",
            (_, Entry::Removal) => "removed",
            _ => "changed",
        };
        self.all.iter().map(|(path, it)| Change { path: policy.show(path), kind: kind(it) }).collect()
    }
}

#[cfg(test)]
mod tests {
    use pinfold_testkit::{Site, assert_has};

    use super::*;

    fn set(site: &Site, entries: Vec<(&str, Entry)>) -> Result<Changes, String> {
        let entries = entries.into_iter().map(|(path, entry)| (site.workspace.join(path), entry)).collect();
        Changes::new(std::slice::from_ref(&site.workspace), entries, SystemTime::now())
    }

    #[test]
    fn an_entry_that_leaves_the_tree_in_any_way_drops_the_set() {
        let site = Site::default();
        site.link("out", "../outside");
        let (file, link) = (|| Entry::File(site.path("README.md"), 0o644), || Entry::Link("../outside".into()));
        let outside = site.path("../outside/new").display().to_string();
        for entries in [
            vec![("../outside/new", file())],
            vec![(&outside, file())],
            vec![("src/../../outside/new", file())],
            vec![("out/notes.txt", Entry::Removal)],
            vec![("new", link()), ("new/notes.txt", file())],
            vec![("src", link()), ("src/notes.txt", file())],
            vec![("new", Entry::Folder(0o755)), ("new/notes.txt", file()), ("new", link())],
            vec![("absent/new", file())],
            vec![(".", Entry::Removal)],
        ] {
            assert_has!(set(&site, entries).err().unwrap_or_default(), "is in no staged folder");
        }
        let inside = set(
            &site,
            vec![("out", Entry::Folder(0o755)), ("out/notes.txt", Entry::File(site.path("README.md"), 0o4755))],
        );
        assert_eq!(inside.and_then(|changes| changes.apply()), Ok(()));
        assert_eq!(
            site.shell("stat -c %a out/notes.txt; cat out/notes.txt ../outside/notes.txt"),
            "755\nreadme\nOUTSIDE\n"
        );
    }

    #[test]
    fn a_set_that_fails_midway_leaves_all_as_it_was() {
        let site = Site::default();
        let (before, file) = (site.listing(), |name| Entry::File(site.path(name), 0o644));
        let entries = vec![
            ("README.md", file("src/main.py")),
            ("db", Entry::Removal),
            ("new", Entry::Folder(0o755)),
            ("new/a", file("src/main.py")),
            ("z", file("gone")),
        ];
        assert_has!(set(&site, entries).and_then(|changes| changes.apply()).err().unwrap_or_default(), "No such file");
        assert_eq!((site.listing(), site.read("README.md")), (before, "readme\n".to_owned()));
    }
}
