//! Staged changes: a command writes to an overlay or a copy, and what it has changed is then applied whole or dropped.

mod apply;
mod changes;
mod check;
mod copy;
mod diff;

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use pinfold_policy::{Access, SafetyPolicy};

pub(crate) use self::changes::MAX_ENTRIES;
pub use self::changes::{Changes, Entry};
use self::copy::Baseline;
use crate::executor::ExecutorError;
use crate::scratch::Scratch;
use crate::survey::{Kind, Node, survey};

pub(crate) type Entries = Vec<(PathBuf, Entry)>;

/// Where one run's changes are kept.
pub struct Stage {
    scratch: Scratch,
    /// What its changes are held to.
    policy: SafetyPolicy,
    /// The workspace, and the other folders that an allow names for writing.
    trees: Vec<PathBuf>,
    started: SystemTime,
    /// What the copies held at first, if the run has copies and not overlays.
    baseline: OnceLock<Baseline>,
    /// Or the entries that an executor has kept by itself, and what keeps their files.
    pub(crate) given: Mutex<(Entries, Option<Box<dyn Send>>)>,
}

fn written<'a>(node: &'a Node, found: &mut Vec<&'a Path>) {
    if node.kind == Kind::Folder && node.is_named && node.inside.contains(Access::WRITE) && node.path.iter().count() > 2
    {
        found.push(&node.path);
    } else {
        node.children.iter().for_each(|child| written(child, found));
    }
}

impl Stage {
    /// An empty stage for a run under `policy`.
    pub fn new(policy: &SafetyPolicy) -> Result<Self, ExecutorError> {
        let root = survey(&policy.allow_filesystem.without_the_baseline(), &[], &[Path::new("/")])?;
        let mut trees = vec![policy.workspace()];
        written(&root, &mut trees);
        trees.sort();
        trees.dedup_by(|inner, outer| inner.starts_with(outer));
        let (trees, scratch) =
            (trees.into_iter().map(Path::to_owned).collect(), Scratch::new(policy.machine(), "s", |_| ())?);
        Ok(Self {
            scratch,
            policy: policy.clone(),
            trees,
            started: SystemTime::now(),
            baseline: OnceLock::new(),
            given: Mutex::default(),
        })
    }

    /// What the run is held to while it lasts.
    pub fn loosen(&self, policy: &SafetyPolicy) -> SafetyPolicy {
        policy.staged(&self.trees)
    }

    /// Each tree, and a folder for its layers.
    fn places(&self) -> impl Iterator<Item = (&PathBuf, PathBuf)> {
        self.trees.iter().enumerate().map(|(at, tree)| (tree, self.scratch.path.join(at.to_string())))
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        self.trees.iter().any(|tree| path.starts_with(tree))
    }

    pub(crate) fn is_copied(&self) -> bool {
        self.baseline.get().is_some()
    }

    /// Each tree, and a folder that holds an overlay's `upper` and `work`.
    pub(crate) fn overlays(&self) -> io::Result<Vec<(&PathBuf, PathBuf)>> {
        let make = |(tree, place): (&PathBuf, PathBuf)| {
            ["upper", "work"].iter().try_for_each(|layer| fs::create_dir_all(place.join(layer)))?;
            fs::set_permissions(place.join("upper"), tree.metadata()?.permissions())
        };
        self.places().try_for_each(make).map(|()| self.places().collect())
    }

    /// Each tree, and a copy of what is open in it.
    pub(crate) fn copies(&self) -> Result<Vec<(PathBuf, PathBuf)>, ExecutorError> {
        let copies: Vec<_> = self.places().map(|(tree, place)| (tree.clone(), place.join("copy"))).collect();
        if !self.is_copied() {
            self.baseline.set(copy::make(&copies, &self.policy)?).ok();
        }
        Ok(copies)
    }

    /// What the run has changed, or why that can't be used. None of its processes may be left.
    pub fn changes(&self) -> Result<Changes, String> {
        let mut entries = std::mem::take(&mut crate::report::lock(&self.given).0);
        for (tree, place) in self.places() {
            let layer = place.join(if self.is_copied() { "copy" } else { "upper" });
            self.read(tree, &layer, &mut entries).map_err(|error| error.to_string())?;
        }
        Changes::new(&self.trees, entries, self.started)
    }

    fn read(&self, tree: &Path, layer: &Path, entries: &mut Vec<(PathBuf, Entry)>) -> io::Result<()> {
        let mut pending = Vec::from_iter(layer.exists().then(|| (tree.to_owned(), layer.to_owned())));
        while let Some((folder, stored)) = pending.pop().filter(|_| entries.len() <= MAX_ENTRIES) {
            open_up(&stored, &stored.metadata()?)?;
            let is_opaque =
                rustix::fs::getxattr(&stored, "user.overlay.opaque", &mut [0; 1]).is_ok() && !self.is_copied();
            let before = match self.baseline.get() {
                Some(baseline) => baseline.entries_of(&folder),
                None if is_opaque => {
                    folder.read_dir().into_iter().flatten().flatten().map(|it| it.file_name()).collect()
                }
                None => Vec::new(),
            };
            // What is made anew in a folder that was emptied is listed after this, and so counts.
            let gone = before.into_iter().filter(|name| is_opaque || stored.join(name).symlink_metadata().is_err());
            entries.extend(gone.map(|name| (folder.join(name), Entry::Removal)));
            for entry in stored.read_dir()? {
                let (name, source, about) = entry.and_then(|it| Ok((it.file_name(), it.path(), it.metadata()?)))?;
                let (path, mode, kind) = (folder.join(name), about.mode(), about.file_type());
                pending.extend(kind.is_dir().then(|| (path.clone(), source.clone())));
                let entry = match kind {
                    _ if self.baseline.get().is_some_and(|baseline| baseline.has(&path, &about)) => continue,
                    _ if self.baseline.get().is_some_and(|it| it.knows(&path)) && path.symlink_metadata().is_err() => {
                        let shown = self.policy.show(&path);
                        return Err(io::Error::other(format!("{shown} was removed outside while the command ran")));
                    }
                    _ if kind.is_dir() => Entry::Folder(mode),
                    _ if kind.is_file() => {
                        open_up(&source, &about)?;
                        self.is_copied().then(|| copy::relocate(&source, &about, (layer, tree))).transpose()?;
                        Entry::File(source, mode)
                    }
                    _ if kind.is_symlink() => {
                        let target = source.read_link()?;
                        Entry::Link(
                            target.strip_prefix(layer).map_or(target.clone(), |rest| tree.iter().chain(rest).collect()),
                        )
                    }
                    _ if kind.is_char_device() && about.rdev() == 0 => Entry::Removal,
                    // A socket or a FIFO is of no use without the run.
                    _ => continue,
                };
                entries.push((path, entry));
            }
        }
        Ok(())
    }
}

/// The run may have closed what it has made.
fn open_up(path: &Path, about: &Metadata) -> io::Result<()> {
    let needed = if about.is_dir() { 0o500 } else { 0o400 };
    if about.mode() & needed == needed { Ok(()) } else { fs::set_permissions(path, PermissionsExt::from_mode(0o700)) }
}
