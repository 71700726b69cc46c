//! Paths as spelled and as they really lead.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// The kernel's own limit on links followed in one lookup.
const MAX_LINKS: usize = 40;
/// The kernel's own limit on the length of a path, in bytes.
const MAX_LENGTH: usize = 4096;

/// An absolute path, both as it was spelled and as it leads after `..` and symlinks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResolvedPath {
    spelled: PathBuf,
    real: PathBuf,
    /// The spelling after each symlink on the way, so that a deny on a link holds when another link leads to it.
    via: Vec<PathBuf>,
}

impl ResolvedPath {
    /// Follows `path` from the absolute folder `base`. The part that doesn't exist is taken as spelled.
    pub fn resolve(base: &Path, path: &Path) -> io::Result<Self> {
        Self::follow(base, path, true, Path::new("/"))
    }

    /// Follows an absolute path without looking at the part of it that is in `known`, which holds no symlink.
    pub(crate) fn resolve_from(known: &Path, path: &Path) -> io::Result<Self> {
        Self::follow(Path::new("/"), path, true, known)
    }

    /// Like [`resolve`](Self::resolve), but a symlink at the end is the entry meant, as it is for a delete.
    pub fn resolve_entry(base: &Path, path: &Path) -> io::Result<Self> {
        Self::follow(base, path, path.as_os_str().as_encoded_bytes().ends_with(b"/"), Path::new("/"))
    }

    /// An absolute path that is known to hold no symlink.
    pub fn real(path: PathBuf) -> Self {
        Self { spelled: path.clone(), real: path, via: Vec::new() }
    }

    /// A path on another machine, which is taken to be `real`.
    pub(crate) fn taken_for(spelled: &Path, via: Vec<PathBuf>, real: PathBuf) -> Self {
        Self { spelled: spelled.to_owned(), real, via }
    }

    /// Where the path really leads.
    pub fn as_path(&self) -> &Path {
        &self.real
    }

    pub(crate) fn spelled(&self) -> &Path {
        &self.spelled
    }

    /// The other spellings that a deny or an ask is matched against.
    pub(crate) fn aliases(&self) -> impl Iterator<Item = &Path> {
        let spelled = (self.spelled != self.real).then_some(&self.spelled);
        spelled.into_iter().chain(self.via.iter().filter(|path| **path != self.spelled)).map(PathBuf::as_path)
    }

    fn follow(base: &Path, path: &Path, follow_last: bool, known: &Path) -> io::Result<Self> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.len() > MAX_LENGTH || bytes.contains(&0) {
            let cause = format!("a path has at most {MAX_LENGTH} bytes and no NUL");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let whole = base.join(path);
        let spelled = normalize(&whole);
        let is_a_device = spelled.as_os_str().as_encoded_bytes().starts_with(b"/dev/");
        if is_a_device && is_standard_stream(&whole) || follow_last && is_direct(&whole, known) {
            return Ok(Self::real(spelled));
        }
        let mut pending: Vec<Cow<'_, OsStr>> = names(&whole).rev().map(Cow::Borrowed).collect();
        let (mut real, mut via) = (root_with_room(&whole), Vec::new());
        let mut absent: Option<PathBuf> = None;
        while let Some(name) = pending.pop() {
            if *name == *".." {
                real.pop();
                continue;
            }
            real.push(name);
            if pending.is_empty() && !follow_last {
                break;
            }
            if known.starts_with(&real) || absent.as_ref().is_some_and(|absent| real.starts_with(absent)) {
                continue;
            }
            let target = match fs::read_link(&real) {
                Ok(target) => target,
                Err(error) => {
                    absent = (error.kind() == io::ErrorKind::NotFound).then(|| real.clone());
                    continue;
                }
            };
            if via.len() == MAX_LINKS {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "too many levels of symbolic links"));
            }
            via.push(normalize(&real.join(pending.iter().rev().collect::<PathBuf>())));
            real.pop();
            if target.is_absolute() {
                real = PathBuf::from("/");
            }
            pending.extend(names(&target).rev().map(|name| Cow::Owned(name.to_owned())));
        }
        Ok(Self { spelled, real, via })
    }
}

/// Whether the kernel says in one lookup that `path` leads where it is spelled, as far as it exists. Name by name, that
/// takes a system call for each that isn't `known`.
#[cfg(target_os = "linux")]
fn is_direct(path: &Path, known: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    use rustix::io::Errno;
    // Asked for as a folder, a file is found and not opened, so there is nothing to close.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open = || openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    known.as_os_str() == "/"
        && (is_normal(path) || path.is_absolute() && names(path).all(|name| name != ".."))
        && matches!(open(), Ok(_) | Err(Errno::NOENT | Errno::NOTDIR))
}

#[cfg(not(target_os = "linux"))]
fn is_direct(_: &Path, _: &Path) -> bool {
    false
}

/// These lead to whatever the calling process has open, which says nothing about the tool's process.
fn is_standard_stream(path: &Path) -> bool {
    let numbered = path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.parse::<u32>().is_ok());
    ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().any(|stream| path == Path::new(stream))
        || numbered && path.parent() == Some(Path::new("/dev/fd"))
}

fn names(path: &Path) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.components()
        .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir))
        .map(Component::as_os_str)
}

/// `/`, with room to grow as long as `path`.
fn root_with_room(path: &Path) -> PathBuf {
    let mut root = PathBuf::with_capacity(path.as_os_str().len() + 1);
    root.push("/");
    root
}

/// Whether it is absolute, with no name that is empty, `.` or `..`. Most are, and needn't be taken apart.
fn is_normal(path: &Path) -> bool {
    let names = path.as_os_str().as_encoded_bytes().strip_prefix(b"/");
    cfg!(unix) && names.is_some_and(|it| it.split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b"..")))
}

/// Removes `.` and `..` from an absolute path without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    if is_normal(path) {
        return path.to_owned();
    }
    let mut clean = root_with_room(path);
    for part in path.components() {
        match part {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    clean
}

/// `path` relative to `workspace` if it is inside, else whole.
pub fn shorten<'a>(path: &'a Path, workspace: &Path) -> &'a Path {
    let spelled = path.to_str().zip(workspace.to_str()).filter(|_| is_normal(path) && workspace.is_absolute());
    if let Some(inside) = spelled.and_then(|(path, workspace)| path.strip_prefix(workspace)?.strip_prefix('/')) {
        return Path::new(inside);
    }
    match path.strip_prefix(workspace) {
        Ok(inside) if inside.as_os_str().is_empty() => Path::new("."),
        Ok(inside) => inside,
        Err(_) => path,
    }
}

/// `None` if an attempt on `path` failed because there is nothing there for this user.
///
/// A folder of the user's own that is closed is an error instead, since a sandbox can close one to hide what is in it.
#[doc(hidden)]
pub fn unless_absent<T>(path: &Path, attempt: io::Result<T>) -> io::Result<Option<T>> {
    match attempt {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_closed_by_its_user(path) => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(unix)]
fn is_closed_by_its_user(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let real = ResolvedPath::resolve(Path::new("/"), path).map_or_else(|_| path.to_owned(), |path| path.real);
    let last_seen = real.ancestors().find_map(|path| path.metadata().ok());
    last_seen.is_none_or(|entry| entry.uid() == rustix::process::geteuid().as_raw())
}

#[cfg(not(unix))]
fn is_closed_by_its_user(_: &Path) -> bool {
    true
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_not_taken_apart_comes_out_as_if_it_were() {
        let names = ["", ".", "..", "a", "ab", "..a"];
        let longer =
            |paths: &Vec<String>| Some(paths.iter().flat_map(|it| names.map(|name| format!("{it}/{name}"))).collect());
        let all: Vec<String> =
            std::iter::successors(Some(vec![String::new()]), longer).skip(1).take(3).flatten().collect();
        for path in all.iter().map(Path::new) {
            // A dot at its end makes no difference, except that it must be taken apart.
            assert_eq!(normalize(path).as_os_str(), normalize(&path.join(".")).as_os_str());
            for workspace in all.iter().map(Path::new) {
                let inside = path.strip_prefix(workspace).map(|it| if it == "" { Path::new(".") } else { it });
                assert_eq!(shorten(path, workspace).as_os_str(), inside.unwrap_or(path).as_os_str(), "{workspace:?}");
            }
        }
    }
}
