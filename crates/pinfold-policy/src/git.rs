//! Where a workspace's git folders and worktrees are.
//!
//! A sandbox can write most of these files, and what they point at gets opened to the next one. So a pointer counts
//! only if its target points back.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::machine::Machine;

/// How much of one of git's small files is read.
const MAX_SIZE: u64 = 1 << 20;
/// How deep includes and submodules are followed.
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

impl Repository {
    pub(crate) fn find(workspace: &Path) -> Option<Self> {
        let (top, marker) =
            workspace.ancestors().find_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?)))?;
        let common = if marker.is_dir() { top.join(".git") } else { linked_folder(top)? };
        let mut worktrees = vec![top.to_owned()];
        worktrees.extend(common.parent().filter(|_| common.ends_with(".git")).map(Path::to_owned));
        worktrees.extend(subfolders(&common.join("worktrees")).filter_map(|own| worktree_of(&own)));
        worktrees.sort();
        worktrees.dedup();
        Some(Self { top: top.to_owned(), common, worktrees })
    }

    /// The files and folders from which git later runs code, or learns where to find such files.
    pub(crate) fn controls(&self, machine: &Machine) -> Vec<PathBuf> {
        let mut folders = vec![self.common.clone()];
        submodules(&self.common.join("modules"), 0, &mut folders);
        let own = ["config", "config.worktree", "hooks", "commondir"];
        let mut controls: Vec<PathBuf> = folders.iter().flat_map(|folder| own.map(|name| folder.join(name))).collect();
        for linked in subfolders(&self.common.join("worktrees")) {
            controls.extend(["config.worktree", "commondir", "gitdir"].map(|name| linked.join(name)));
        }
        controls.extend(self.worktrees.iter().map(|top| top.join(".git")).filter(|marker| marker.is_file()));
        for module in folders.iter().skip(1) {
            controls.extend(checkout_of(module).map(|top| top.join(".git")));
        }
        let config = GitConfig::read(&self.common.join("config"), machine);
        if let Some(hooks) = config.get("core", "hookspath") {
            controls.extend(self.worktrees.iter().map(|top| top.join(machine.expand_home(Path::new(hooks)))));
        }
        controls.extend(config.included);
        controls
    }
}

/// The shared folder of a checkout whose `.git` is a file: a linked worktree or a submodule.
fn linked_folder(top: &Path) -> Option<PathBuf> {
    let own = pointer(&top.join(".git"), "gitdir: ")?;
    if worktree_of(&own).as_deref() == Some(top) {
        own.parent().filter(|list| list.ends_with("worktrees"))?.parent().map(Path::to_owned)
    } else {
        (checkout_of(&own).as_deref() == Some(top)).then_some(own)
    }
}

fn worktree_of(own: &Path) -> Option<PathBuf> {
    let marker = pointer(&own.join("gitdir"), "").filter(|marker| marker.ends_with(".git"))?;
    (pointer(&marker, "gitdir: ")? == own).then(|| marker.parent().map(Path::to_owned))?
}

fn checkout_of(module: &Path) -> Option<PathBuf> {
    let config = GitConfig::read(&module.join("config"), &Machine::default());
    fs::canonicalize(module.join(config.get("core", "worktree")?)).ok()
}

fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    fs::canonicalize(file.parent()?.join(read(file)?.strip_prefix(prefix)?.trim_end_matches(['\r', '\n']))).ok()
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    // Opening a FIFO that a sandbox left in a file's place would block.
    path.is_file().then(|| File::open(path).ok())??.take(MAX_SIZE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn submodules(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    for inner in subfolders(folder).filter(|_| depth < MAX_DEPTH) {
        if inner.join("config").is_file() {
            submodules(&inner.join("modules"), depth + 1, found);
            found.push(inner);
        } else {
            submodules(&inner, depth + 1, found);
        }
    }
}

/// The one-line settings of a git configuration file and of the files that it includes.
#[derive(Debug, Default)]
pub struct GitConfig {
    /// Section and key in lower case, and the value as written.
    pub entries: Vec<(String, String, String)>,
    included: Vec<PathBuf>,
}

impl GitConfig {
    /// Reads `path`. A missing file holds no settings.
    pub fn read(path: &Path, machine: &Machine) -> Self {
        let mut config = Self::default();
        config.add(path, machine, 0);
        config
    }

    fn add(&mut self, path: &Path, machine: &Machine, depth: usize) {
        let mut section = String::new();
        for mut line in read(path).unwrap_or_default().lines().map(str::trim) {
            if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
                (section, line) = (header.trim().to_lowercase(), rest.trim());
            }
            let setting = line.split_once('=').filter(|_| !line.starts_with(['#', ';']) && !line.ends_with('\\'));
            let Some((key, value)) = setting else { continue };
            let (key, value) = (key.trim().to_lowercase(), value.trim());
            if section.starts_with("include") && key == "path" && depth < MAX_DEPTH {
                let file = path.with_file_name("").join(machine.expand_home(Path::new(value.trim_matches('"'))));
                if !self.included.contains(&file) {
                    self.included.push(file.clone());
                    if section == "include" {
                        self.add(&file, machine, depth + 1);
                    }
                }
            }
            self.entries.push((section.clone(), key, value.to_owned()));
        }
    }

    /// The last value of a setting, without its quotes.
    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        let found = self.entries.iter().rev().find(|entry| entry.0 == section && entry.1 == key);
        found.map(|entry| entry.2.trim_matches('"'))
    }
}
