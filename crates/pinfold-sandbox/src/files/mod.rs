//! Uses files on a sandbox's behalf, for the executors whose kernel doesn't hold the rules.
//!
//! A path is followed to a real one and a descriptor, the warden judges that path, and the act is on that descriptor.
//! One thread does all of this for a sandbox, so the sandbox can change no name between a judgement and its act.

mod find;
mod names;
mod warden;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_policy::{Access, SafetyPolicy};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

pub(crate) use self::find::{Found, Processes, is_the_kernels, process_in};
pub(crate) use self::warden::Warden;
use crate::report::Report;

/// The one way in which the warden is wider than the rules.
pub(crate) const UNDELETABLE: &str = "write and delete can't be kept wholly apart: a writable file can be emptied or \
    replaced by a rename, and a run may remove what it created";

/// Where the rules apply.
#[derive(Clone, Default)]
pub(crate) struct Grounds {
    /// The run's own folders, which are open to it.
    pub own: Vec<PathBuf>,
    /// Folders of the host's in which it may make names of its own, as programs expect of `/tmp`.
    pub commons: Vec<PathBuf>,
    /// If there is such a list, only these trees are the host's, and the rest is the run's own.
    pub shared: Option<Vec<PathBuf>>,
    /// The trees that it has a staged copy of in their place, each with that copy.
    pub copies: Vec<(PathBuf, PathBuf)>,
}

fn moved<'a>(path: &'a Path, mut pairs: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>) -> Cow<'a, Path> {
    let moved = pairs.find_map(|(from, to)| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect()));
    moved.map_or(Cow::Borrowed(path), Cow::Owned)
}

impl Grounds {
    /// For a sandbox that has the host's own tree.
    pub(crate) fn on_the_host(own: Vec<PathBuf>, copies: Vec<(PathBuf, PathBuf)>) -> Self {
        let commons = ["/tmp", "/dev/shm"].iter().flat_map(|folder| Path::new(folder).canonicalize()).collect();
        Self { own, commons, shared: None, copies }
    }

    pub(crate) fn is_own(&self, path: &Path) -> bool {
        let is_in = |trees: &Vec<PathBuf>| trees.iter().any(|tree| path.starts_with(tree));
        is_in(&self.own) || self.shared.as_ref().is_some_and(|shared| !is_in(shared))
    }

    /// Where the file is that the rules know by this path.
    pub(crate) fn stored<'a>(&'a self, path: &'a Path) -> Cow<'a, Path> {
        moved(path, self.copies.iter().map(|(tree, copy)| (tree, copy)))
    }

    /// The reverse.
    fn known<'a>(&'a self, path: &'a Path) -> Cow<'a, Path> {
        moved(path, self.copies.iter().map(|(tree, copy)| (copy, tree)))
    }
}

pub(crate) struct Files {
    /// The sandbox's `/`.
    root: OwnedFd,
    pub warden: Warden,
}

impl Files {
    pub(crate) fn new(policy: &SafetyPolicy, report: &Arc<Report>, grounds: Grounds, root: OwnedFd) -> Self {
        Self { warden: Warden::new(policy, report, grounds), root }
    }
}

/// A path that leads to exactly this open file.
pub(crate) fn path_of(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

/// Opens exactly this file anew.
pub(crate) fn reopen(file: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
    fs::open(path_of(&file), flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())
}

/// A folder's entries.
pub(crate) type Listing = Vec<(OsString, FileType)>;

pub(crate) fn entries(folder: impl AsFd) -> Result<Listing> {
    let named = |entry: fs::DirEntry| {
        let kind = match entry.file_type() {
            FileType::Unknown => {
                FileType::from_raw_mode(fs::statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
            }
            kind => kind,
        };
        Ok((OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(), kind))
    };
    let all = fs::Dir::new(reopen(&folder, OFlags::RDONLY | OFlags::DIRECTORY)?)?.map(|entry| entry.and_then(named));
    all.filter(|entry| !entry.as_ref().is_ok_and(|(name, _)| name == "." || name == "..")).collect()
}

/// What an opening with these flags needs.
pub(crate) fn wanted(flags: OFlags) -> Access {
    let by_mode = match flags & OFlags::ACCMODE {
        OFlags::RDONLY => Access::READ,
        OFlags::WRONLY => Access::WRITE,
        _ => Access::READ | Access::WRITE,
    };
    if flags.contains(OFlags::TRUNC) { by_mode | Access::WRITE } else { by_mode }
}

/// Copies what a file held when it was as `about` says, with its holes and its time, to an empty one.
pub(crate) fn copy_content(source: &File, about: &Metadata, mut to: &File) -> io::Result<()> {
    let mut at = 0;
    while at < about.len() {
        let start = match fs::seek(source, fs::SeekFrom::Data(at)) {
            Err(Errno::NXIO) => break,
            start => start?.min(about.len()),
        };
        at = fs::seek(source, fs::SeekFrom::Hole(start))?.min(about.len());
        [source, to].into_iter().try_for_each(|file| fs::seek(file, fs::SeekFrom::Start(start)).map(drop))?;
        io::copy(&mut source.take(at - start), &mut to)?;
    }
    to.set_len(about.len()).and_then(|()| to.set_modified(about.modified()?))
}
