//! Holds the file rules against the disk, and keeps the places where they change.
//!
//! The result is a sparse tree. Whatever isn't in it has the rules of the nearest folder above that is.

use std::ffi::{OsStr, OsString};
use std::fs::FileType;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinfold_policy::{Access, Cursor, FileAccess};
use rayon::iter::{IntoParallelIterator, ParallelIterator};
use rustix::fs::{self, Mode, OFlags, RawDir};

use crate::executor::ExecutorError;

/// How many entries are looked at for the globs of one run.
const MAX_ENTRIES: usize = 5_000_000;
/// How many places may differ from their folder.
const MAX_NODES: usize = 20_000;
/// A survey that has more entries than this is worth starting over on several threads.
const FEW_ENTRIES: usize = 2000;
const MAX_THREADS: usize = 8;
/// Enough for folders that are nested as deep as a path can name.
const STACK_SIZE: usize = 64 << 20;
/// The kernel's own trees hold no user's files, and never end.
const NOT_LISTED: [&str; 2] = ["/proc", "/sys"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Folder,
    File,
    Link,
    /// A rule spells it out, but it doesn't exist.
    Absent,
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            _ if kind.is_dir() => Self::Folder,
            _ if kind.is_symlink() => Self::Link,
            _ => Self::File,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub path: PathBuf,
    pub kind: Kind,
    /// What is allowed on the entry itself.
    pub access: Access,
    /// What is allowed on a folder's entries, other than its `children`.
    pub inside: Access,
    /// What a rule forbids by this path's name, as opposed to everywhere.
    pub singled_out: Access,
    /// Whether an allow names exactly this path.
    pub is_named: bool,
    /// Whether it is, or leads to, one of the paths that the caller asked to keep.
    pub is_kept: bool,
    /// Whether it is a folder that couldn't be searched for denied names, and so counts as denied.
    pub is_opaque: bool,
    /// Whether it is a folder, there or not, in which a glob, and only a glob, may allow a new name to be written.
    pub opens_by_glob: bool,
    /// Whether it is a link that a deny is spelled through.
    pub leads_to_a_deny: bool,
    pub children: Vec<Node>,
}

impl Node {
    pub(crate) fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// Whether `test` holds for this node or one beneath it.
    pub(crate) fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children.iter().any(|child| child.any(test))
    }

    /// Whether the rules allow `access` here or beneath, or a glob may let something be made there.
    pub(crate) fn leads_to(&self, access: Access) -> bool {
        self.any(&|it| it.access.contains(access) || it.opens_by_glob)
    }

    pub(crate) fn starts_a_glob_in(&self, folder: &Self) -> bool {
        self.opens_by_glob && !folder.opens_by_glob
    }

    fn stands_out_in(&self, folder: &Self) -> bool {
        let differs = [self.access, self.inside, folder.access].iter().any(|access| *access != folder.inside);
        let is_spelled = self.is_named || self.leads_to_a_deny || self.starts_a_glob_in(folder);
        differs || is_spelled || self.is_kept || !self.children.is_empty()
    }

    pub(crate) fn find(&self, path: &Path) -> Option<&Self> {
        match self.path == path {
            true => Some(self),
            false => self.children.iter().find(|child| path.starts_with(&child.path))?.find(path),
        }
    }
}

/// Surveys the whole disk. The paths in `keep` get nodes whatever the rules say. In the `thorough` folders, so does
/// each path that an allow names, even if it is open already.
pub(crate) fn survey(files: &FileAccess, keep: &[&Path], thorough: &[&Path]) -> Result<Node, ExecutorError> {
    let root = files.root();
    let attempt = |max_entries, is_parallel| {
        let (entries, nodes) = Default::default();
        let survey = Survey { keep, thorough, everywhere: root.forbidden, max_entries, is_parallel, entries, nodes };
        survey.visit(PathBuf::from("/"), Kind::Folder, &root, true)
    };
    attempt(FEW_ENTRIES, false).or_else(|_| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_SIZE).build();
        pool.map_err(io::Error::other)?.install(|| attempt(MAX_ENTRIES, true))
    })
}

struct Survey<'a> {
    keep: &'a [&'a Path],
    thorough: &'a [&'a Path],
    everywhere: Access,
    max_entries: usize,
    is_parallel: bool,
    entries: AtomicUsize,
    nodes: AtomicUsize,
}

impl Survey<'_> {
    fn visit(&self, path: PathBuf, kind: Kind, at: &Cursor<'_>, is_kept: bool) -> Result<Node, ExecutorError> {
        let mut node = Node {
            kind,
            access: at.access,
            inside: if kind == Kind::Folder { at.others().access } else { at.access },
            singled_out: at.forbidden - self.everywhere,
            is_named: at.is_named(),
            is_kept,
            is_opaque: false,
            opens_by_glob: matches!(kind, Kind::Folder | Kind::Absent) && at.could_open_new_names(),
            leads_to_a_deny: kind == Kind::Link && at.leads_to_a_deny(),
            children: Vec::new(),
            path,
        };
        if matches!(kind, Kind::File | Kind::Link) {
            return Ok(node);
        }
        let kept: Vec<&OsStr> = match is_kept {
            true => self.keep.iter().filter_map(|kept| kept.strip_prefix(&node.path).ok()?.iter().next()).collect(),
            false => Vec::new(),
        };
        let entries = self.entries(&mut node, at, &kept)?;
        let visit = |(name, kind): (OsString, Kind)| {
            let child = self.visit(node.path.join(&name), kind, &at.entry(&name), kept.contains(&name.as_os_str()));
            child.map(|child| child.stands_out_in(&node).then_some(child)).transpose()
        };
        node.children = match self.is_parallel && entries.len() > 1 {
            true => entries.into_par_iter().filter_map(visit).collect::<Result<_, _>>()?,
            false => entries.into_iter().filter_map(visit).collect::<Result<_, _>>()?,
        };
        if !node.children.is_empty() && add(&self.nodes, node.children.len()) > MAX_NODES {
            return Err(too_many(&format!("single out more than {MAX_NODES} paths"), &node.path));
        }
        if node.is_opaque {
            (node.access, node.inside) = (Access::empty(), Access::empty());
        }
        Ok(node)
    }

    /// The entries of `folder` that the rules could treat otherwise than the rest, in order of name.
    fn entries(
        &self,
        folder: &mut Node,
        at: &Cursor<'_>,
        kept: &[&OsStr],
    ) -> Result<Vec<(OsString, Kind)>, ExecutorError> {
        let mut found = Vec::new();
        let is_real = folder.kind == Kind::Folder;
        let mut is_listed = false;
        if is_real && at.needs_listing() && !NOT_LISTED.iter().any(|tree| folder.path.starts_with(tree)) {
            let listed = list(&folder.path, at, &mut found);
            is_listed = listed.is_ok();
            folder.is_opaque = listed.as_ref().is_err_and(|error| !is_gone(error));
            if add(&self.entries, listed.unwrap_or(0)) > self.max_entries {
                return Err(too_many(&format!("need a search of more than {MAX_ENTRIES} entries"), &folder.path));
            }
        }
        let is_within = self.thorough.iter().any(|tree| folder.path.starts_with(tree));
        let leads_there = |name: &OsStr| {
            self.thorough.iter().any(|tree| tree.strip_prefix(&folder.path).is_ok_and(|rest| rest.starts_with(name)))
        };
        let inside = folder.inside;
        let matters = |name: &&OsStr| {
            let entry = at.entry(name);
            entry.access != at.access
                || entry.access != inside
                || entry.could_differ_beneath()
                || is_within && entry.leads_to_an_allow()
                || leads_there(name)
        };
        let spelled: Vec<&OsStr> = at.spelled().into_iter().filter(matters).collect();
        for name in spelled.into_iter().chain(kept.iter().copied()) {
            // A listing has found every spelled name that exists, and those come first.
            let must_look = is_real && (!is_listed || kept.contains(&name));
            let kind = match must_look.then(|| folder.path.join(name).symlink_metadata()) {
                Some(Ok(entry)) => entry.file_type().into(),
                // The folder's owner could open it up from inside the sandbox, and find the entry unmasked.
                Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                    folder.is_opaque = true;
                    break;
                }
                _ => Kind::Absent,
            };
            found.push((name.to_owned(), kind));
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.dedup_by(|a, b| a.0 == b.0);
        Ok(found)
    }
}

fn add(counter: &AtomicUsize, more: usize) -> usize {
    counter.fetch_add(more, Relaxed) + more
}

/// Adds the entries that a rule could single out to `found`, and says how many there are in all. It isn't inlined, so
/// that its buffer isn't on the stack once for each level of folders.
#[inline(never)]
fn list(folder: &Path, at: &Cursor<'_>, found: &mut Vec<(OsString, Kind)>) -> io::Result<usize> {
    let opened = fs::open(folder, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let (descends, mut buffer) = (at.others().needs_listing(), [MaybeUninit::uninit(); 16 << 10]);
    let (mut entries, mut count) = (RawDir::new(&opened, &mut buffer), 0);
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            fs::FileType::Directory => Kind::Folder,
            fs::FileType::Symlink => Kind::Link,
            fs::FileType::Unknown => {
                folder.join(name).symlink_metadata().map_or(Kind::Absent, |it| it.file_type().into())
            }
            _ => Kind::File,
        };
        count += 1;
        if descends && kind == Kind::Folder || at.mentions(name) {
            found.push((name.to_owned(), kind));
        }
    }
    Ok(count)
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn too_many(what: &str, folder: &Path) -> ExecutorError {
    let folder = folder.to_string_lossy();
    ExecutorError::Unenforceable(format!(
        "the file rules: their globs {what}, up to {}; name whole folders instead, or use a smaller workspace",
        pinfold_policy::printable(&folder)
    ))
}
