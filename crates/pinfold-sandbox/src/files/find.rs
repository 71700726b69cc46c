//! Follows a path as the kernel would for the sandbox, to a real path and a descriptor of what is there.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use pinfold_policy::Access;
use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::{Files, path_of};

/// The kernel's own limit on the links in one lookup.
const MAX_LINKS: usize = 40;
const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// What `/proc` is to the process that has spelled a path.
pub(crate) trait Processes {
    /// Where `/proc/self` leads, or `/proc/thread-self`.
    fn own(&self, is_the_thread: bool) -> Result<PathBuf>;

    /// Whether the process of this id is one of the sandbox's.
    fn is_inside(&self, process: i32) -> bool;
}

pub(crate) struct Found {
    /// It isn't absolute for what has no place, such as a pipe.
    pub path: PathBuf,
    /// `None` if nothing has that name.
    pub entry: Option<(OwnedFd, Stat)>,
    /// Whether it was spelled as a folder is, with `/` at its end.
    pub(super) is_a_folders: bool,
    /// Whether it was spelled by its own name, rather than by `.`, `..` or a descriptor.
    is_by_name: bool,
}

impl Found {
    pub(crate) fn existing(&self) -> Result<(&OwnedFd, FileType)> {
        let (file, stat) = self.entry.as_ref().ok_or(Errno::NOENT)?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        if self.is_a_folders && kind != FileType::Directory { Err(Errno::NOTDIR) } else { Ok((file, kind)) }
    }
}

/// The process that a path under `/proc` is about.
pub(crate) fn process_in(path: &Path) -> Option<i32> {
    path.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok()
}

/// Nothing in these is changed, whatever the rules say.
pub(crate) fn is_the_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|tree| path.starts_with(tree)) && !path.starts_with("/dev/shm")
}

fn names(path: &Path) -> impl DoubleEndedIterator<Item = OsString> {
    let is_a_step = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(is_a_step).map(|part| part.as_os_str().to_owned())
}

impl Files {
    /// What a descriptor is of. A file that has been removed keeps the rules of its last name.
    pub(crate) fn of(&self, file: OwnedFd) -> Result<Found> {
        let (stat, text) = (fs::fstat(&file)?, fs::readlink(path_of(&file), Vec::new())?.into_bytes());
        let known = |text| self.warden.grounds.known(Path::new(OsStr::from_bytes(text))).into_owned();
        let is_it = |(_, named): (_, Stat)| (named.st_dev, named.st_ino) == (stat.st_dev, stat.st_ino);
        let path = match text.strip_suffix(b" (deleted)") {
            Some(name) if name.starts_with(b"/memfd:") && stat.st_nlink == 0 => "memfd".into(),
            Some(name) if !self.entry(&known(&text)).is_ok_and(|entry| entry.is_some_and(is_it)) => known(name),
            _ => known(&text),
        };
        Ok(Found { path, entry: Some((file, stat)), is_a_folders: false, is_by_name: false })
    }

    pub(crate) fn follow(&self, spelled: &Path, follows_last: bool, processes: &dyn Processes) -> Result<Found> {
        let (bytes, grounds) = (spelled.as_os_str().as_bytes(), &self.warden.grounds);
        let last = bytes.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty());
        let is_by_name = last.is_some_and(|name| name != b"." && name != b"..");
        let (is_a_folders, follows_last) = (bytes.ends_with(b"/") || !is_by_name, follows_last || !is_by_name);
        let found = |path, entry| Found { path, entry, is_a_folders, is_by_name };
        let spelled = spelled.is_absolute().then(|| grounds.known(spelled)).ok_or(Errno::NOTDIR)?;
        if !spelled.components().any(|part| part == Component::ParentDir) {
            let path: PathBuf = spelled.components().collect();
            match self.entry(&path) {
                Ok(Some((_, stat))) if follows_last && FileType::from_raw_mode(stat.st_mode).is_symlink() => {}
                Err(Errno::LOOP) => {}
                entry => return Ok(found(path, entry?)),
            }
        }
        let (mut pending, mut real, mut links) = (Vec::from_iter(names(&spelled).rev()), PathBuf::from("/"), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                real.pop();
                continue;
            }
            real = grounds.known(&real.join(name)).into_owned();
            let target = match self.target(&real, processes) {
                _ if pending.is_empty() && !follows_last => break,
                Err(Errno::NOENT) if pending.iter().all(|name| name != "..") => {
                    real.extend(pending.into_iter().rev());
                    return Ok(found(real, None));
                }
                Err(Errno::INVAL) => continue,
                target => target?,
            };
            links += 1;
            (links <= MAX_LINKS).then_some(()).ok_or(Errno::LOOP)?;
            // A process's links lead to its open files, whatever their text says.
            let is_inside = process_in(&real).map(|process| processes.is_inside(process));
            if is_inside == Some(false) || self.warden.is_singled_out(&real, Access::READ) {
                return Err(Errno::ACCESS);
            } else if is_inside.is_some() && pending.is_empty() {
                let file = fs::openat(&self.root, self.beneath(&real), LOCATE, Mode::empty())?;
                return Ok(Found { is_a_folders, ..self.of(file)? });
            }
            real.pop();
            if target.is_absolute() {
                real = PathBuf::from("/");
            }
            pending.extend(names(&target).rev());
        }
        self.entry(&real).map(|entry| found(real, entry))
    }

    fn beneath(&self, real: &Path) -> PathBuf {
        self.warden.grounds.stored(real).iter().skip(1).collect()
    }

    /// Where the link at a real path leads. `EINVAL` if it is no link.
    pub(crate) fn target(&self, real: &Path, processes: &dyn Processes) -> Result<PathBuf> {
        match real.as_os_str().as_bytes() {
            b"/proc/self" => processes.own(false),
            b"/proc/thread-self" => processes.own(true),
            _ => {
                Ok(OsString::from_vec(fs::readlinkat(&self.root, self.beneath(real), Vec::new())?.into_bytes()).into())
            }
        }
    }

    fn locate(&self, real: &Path, flags: OFlags) -> Result<OwnedFd> {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        fs::openat2(&self.root, &*self.warden.grounds.stored(real), LOCATE | flags, Mode::empty(), how)
    }

    pub(crate) fn entry(&self, real: &Path) -> Result<Option<(OwnedFd, Stat)>> {
        match self.locate(real, OFlags::NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            file => file.and_then(|file| fs::fstat(&file).map(|stat| Some((file, stat)))),
        }
    }

    /// The folder that holds a name which is to change, and that name.
    pub(crate) fn place<'f>(&self, found: &'f Found) -> Result<(OwnedFd, &'f OsStr)> {
        let (folder, name) =
            found.path.parent().zip(found.path.file_name()).filter(|_| found.is_by_name).ok_or(Errno::INVAL)?;
        let (opened, is_copied) = (
            self.locate(folder, OFlags::DIRECTORY)?,
            self.warden.grounds.copies.iter().any(|(tree, _)| *tree == found.path),
        );
        if is_the_kernels(folder) || is_copied { Err(Errno::ACCESS) } else { Ok((opened, name)) }
    }
}
