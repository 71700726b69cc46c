//! Where a workspace's git folders and worktrees are.
//!
//! A sandbox can write most of these files, and what they point at gets opened to the next one. So a pointer counts
//! only if its target points back, and a folder that was closed to hide one is an error.

mod config;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use self::config::GitConfig;
use crate::error::PolicyError;
use crate::machine::Machine;
use crate::path::unless_absent;

/// How much of one of git's small files is read.
const MAX_SIZE: u64 = 1 << 20;
/// How deep includes are followed.
const MAX_DEPTH: usize = 8;

/// The git repository that holds a workspace.
#[derive(Clone, Debug)]
pub struct Repository {
    /// The top of the checkout that the workspace is in.
    pub top: PathBuf,
    /// The folder that all worktrees share: objects, refs, configuration and hooks.
    pub(crate) common: PathBuf,
    /// The top of each checkout, this one included.
    pub(crate) worktrees: Vec<PathBuf>,
}

type Result<T> = std::result::Result<T, PolicyError>;

impl Repository {
    pub(crate) fn find(workspace: &Path) -> Result<Option<Self>> {
        let marked = workspace.ancestors().find_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?)));
        let Some((top, marker)) = marked else { return Ok(None) };
        let common = if marker.is_dir() { Some(top.join(".git")) } else { linked_folder(top)? };
        let Some(common) = common else { return Ok(None) };
        let mut worktrees = vec![top.to_owned()];
        worktrees.extend(common.parent().filter(|_| common.ends_with(".git")).map(Path::to_owned));
        for own in subfolders(&common.join("worktrees"))? {
            worktrees.extend(worktree_of(&own)?);
        }
        worktrees.sort();
        worktrees.dedup();
        Ok(Some(Self { top: top.to_owned(), common, worktrees }))
    }

    /// The file that holds the repository's own settings.
    pub fn config_file(&self) -> PathBuf {
        self.common.join("config")
    }

    /// The files and folders from which git later runs code, or learns where to find such files.
    pub(crate) fn controls(&self, machine: &Machine) -> Result<Vec<PathBuf>> {
        let modules = submodules(&self.common.join("modules"))?;
        let own = ["config", "config.worktree", "hooks", "commondir"];
        let folders = std::iter::once(&self.common).chain(&modules);
        let mut controls: Vec<PathBuf> = folders.flat_map(|folder| own.map(|name| folder.join(name))).collect();
        for linked in subfolders(&self.common.join("worktrees"))? {
            controls.extend(["config.worktree", "commondir", "gitdir"].map(|name| linked.join(name)));
        }
        controls.extend(self.worktrees.iter().map(|top| top.join(".git")).filter(|marker| marker.is_file()));
        for module in &modules {
            controls.extend(checkout_of(module)?.map(|top| top.join(".git")));
        }
        let config = GitConfig::read(&self.config_file(), machine);
        // `/dev/null` is the usual way to have no hooks.
        if let Some(hooks) = config.get("core", "hookspath").filter(|hooks| !hooks.starts_with("/dev/")) {
            controls.extend(self.worktrees.iter().map(|top| top.join(machine.expand_home(Path::new(hooks)))));
        }
        controls.extend(config.included.into_iter().filter(|file| !file.starts_with("/dev/null")));
        Ok(controls)
    }
}

/// The shared folder of a checkout whose `.git` is a file: a linked worktree or a submodule.
fn linked_folder(top: &Path) -> Result<Option<PathBuf>> {
    // Within the checkout, a run could have written both ends.
    let Some(own) = pointer(&top.join(".git"), "gitdir: ")?.filter(|own| !own.starts_with(top)) else {
        return Ok(None);
    };
    let common = if worktree_of(&own)?.as_deref() == Some(top) {
        own.parent().filter(|list| list.ends_with("worktrees")).and_then(Path::parent).map(Path::to_owned)
    } else {
        (checkout_of(&own)?.as_deref() == Some(top)).then_some(own)
    };
    Ok(common.filter(|common| common.join("HEAD").is_file() && common.join("objects").is_dir()))
}

fn worktree_of(own: &Path) -> Result<Option<PathBuf>> {
    let Some(marker) = pointer(&own.join("gitdir"), "")?.filter(|marker| marker.ends_with(".git")) else {
        return Ok(None);
    };
    let points_back = pointer(&marker, "gitdir: ")?.as_deref() == Some(own);
    Ok(marker.parent().filter(|_| points_back).map(Path::to_owned))
}

fn checkout_of(module: &Path) -> Result<Option<PathBuf>> {
    let config = GitConfig::read(&module.join("config"), &Machine::default());
    config.get("core", "worktree").map_or(Ok(None), |top| look(&module.join(top), fs::canonicalize))
}

fn pointer(file: &Path, prefix: &str) -> Result<Option<PathBuf>> {
    let text = look(file, read)?.unwrap_or_default();
    let target =
        text.strip_prefix(prefix).map(|target| target.trim_end_matches(['\r', '\n'])).filter(|t| !t.is_empty());
    target.map_or(Ok(None), |target| look(&file.with_file_name("").join(target), fs::canonicalize))
}

fn look<'a, T>(path: &'a Path, how: impl FnOnce(&'a Path) -> io::Result<T>) -> Result<Option<T>> {
    unless_absent(path, how(path)).map_err(|error| {
        PolicyError::new(format!("can't open {}, which says what the rules cover: {error}", path.display()))
    })
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    // Opening a FIFO that a sandbox left in a file's place would block.
    if path.metadata()?.is_file() {
        File::open(path)?.take(MAX_SIZE).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = look(folder, fs::read_dir)?.into_iter().flatten().flatten();
    Ok(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect())
}

/// A submodule's name may have slashes, and a run may have made any folder on the way look like a submodule itself.
fn submodules(modules: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut pending) = (Vec::new(), subfolders(modules)?);
    while let Some(folder) = pending.pop() {
        let holds_objects =
            |inner: &PathBuf| folder.ends_with("objects") && inner.file_name().is_some_and(|n| n.len() == 2);
        pending.extend(subfolders(&folder)?.into_iter().filter(|inner| !holds_objects(inner)));
        if look(&folder.join("config"), fs::metadata)?.is_some_and(|config| config.is_file()) {
            found.push(folder);
        }
    }
    Ok(found)
}
