//! How many files a run has created and how many bytes it has written, by a look at the disk before and after.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pinfold_policy::{Access, Conduct, Cursor, SafetyPolicy};

/// The files that a sandbox may write in the workspace, in the folders that an allow names, and where the call shows.
pub(crate) struct Snapshot(HashMap<PathBuf, Entry>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry {
    /// It stays when the file is moved. A number can be used again, hence the time of birth.
    identity: (u64, Option<SystemTime>),
    size: u64,
    changed: Option<SystemTime>,
}

impl From<Metadata> for Entry {
    fn from(file: Metadata) -> Self {
        #[cfg(unix)]
        let number = std::os::unix::fs::MetadataExt::ino(&file);
        #[cfg(not(unix))]
        let number = 0;
        Self { identity: (number, file.created().ok()), size: file.len(), changed: file.modified().ok() }
    }
}

impl Snapshot {
    pub(crate) fn take(safety: &SafetyPolicy, shown: &Conduct) -> Self {
        let written = shown.changes().map(|(_, path)| path).filter(|path| !is_system(path));
        let (mut files, roots) = (HashMap::new(), written.chain([safety.workspace()]).collect::<HashSet<_>>());
        let mut pending = vec![(PathBuf::from("/"), safety.allow_filesystem.root(), false)];
        while let Some((path, rules, is_inside)) = pending.pop() {
            let is_writable = |rules: &Cursor<'_>| rules.access.contains(Access::WRITE);
            let is_inside = is_inside
                || roots.contains(&*path)
                || rules.is_named_by_the_user() && is_writable(&rules) && !is_system(&path);
            let Ok(entry) = path.symlink_metadata() else { continue };
            let names: Vec<_> = match (entry.is_dir(), is_inside) {
                (false, _) => {
                    files.extend((is_inside && is_writable(&rules)).then(|| (path, entry.into())));
                    continue;
                }
                (true, true) if !is_writable(&rules) && !rules.could_differ_beneath() => continue,
                (true, true) => {
                    path.read_dir().into_iter().flatten().flatten().map(|inner| inner.file_name()).collect()
                }
                (true, false) => {
                    let on_the_way = roots.iter().filter_map(|root| root.strip_prefix(&path).ok()?.iter().next());
                    rules
                        .spelled()
                        .into_iter()
                        .chain(on_the_way)
                        .collect::<HashSet<_>>()
                        .into_iter()
                        .map(Into::into)
                        .collect()
                }
            };
            pending.extend(names.iter().map(|name| (path.join(name), rules.entry(name), is_inside)));
        }
        Self(files)
    }

    /// The files that are new and the bytes that have been written since `earlier`.
    ///
    /// A file that has grown is taken to have been appended to. One that has moved costs nothing. Git's own files count
    /// for their bytes alone, as one commit makes several.
    pub(crate) fn since(&self, earlier: &Self) -> (u64, u64) {
        let known: HashMap<_, _> = earlier.0.values().map(|entry| (entry.identity, entry)).collect();
        let (mut files, mut bytes) = (0, 0);
        for (path, now) in &self.0 {
            let before = known.get(&now.identity);
            let is_new = before.is_none() && !earlier.0.contains_key(path);
            files += u64::from(is_new && !path.iter().any(|name| name == ".git"));
            bytes += match before {
                Some(before) if **before == *now => 0,
                Some(before) if now.size > before.size => now.size - before.size,
                _ => now.size,
            };
        }
        (files, bytes)
    }
}

/// The root is too large to look through, and the others hold no one's files.
fn is_system(path: &Path) -> bool {
    path.parent().is_none() || ["/dev", "/proc", "/sys"].iter().any(|folder| path.starts_with(folder))
}
