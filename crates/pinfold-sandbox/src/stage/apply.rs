//! Applies a change set. No link is followed, and what was there is kept aside until all is in place.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use pinfold_policy::printable;
use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};

use super::changes::{Changes, Difference, Entry};
use crate::files::{copy_content, path_of};
use crate::scratch::remove;

/// What has been done, in a form that can be taken back.
enum Deed<'a> {
    Made(&'a Path),
    SetAside(&'a Path, String),
}

fn locate(folder: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(fs::openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn place(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((locate(folder)?, name))
}

fn set_mode(folder: &Path, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(path_of(&locate(folder)?), Mode::from_raw_mode(mode))?)
}

/// Lets its owner write in a folder, and notes the mode that it is to get back.
fn open_up<'a>(folder: &'a Path, modes: &mut BTreeMap<&'a Path, u32>) -> io::Result<()> {
    let about = fs::fstat(locate(folder)?)?;
    if about.st_mode & 0o200 == 0 && about.st_uid == rustix::process::geteuid().as_raw() {
        modes.insert(folder, about.st_mode);
        set_mode(folder, about.st_mode | 0o200)?;
    }
    Ok(())
}

fn spare_name() -> String {
    format!(".pinfold-{:016x}", RandomState::new().hash_one(0))
}

impl Changes {
    /// Makes all of the changes, or none and says why.
    pub fn apply(&self) -> Result<(), String> {
        let mut deeds = Vec::new();
        let failed = |path: &Path, error| format!("{} can't be changed: {error}", printable(&path.to_string_lossy()));
        // What is in a folder that goes, goes with it.
        let is_left =
            |path: &Path| path.parent().and_then(|folder| self.all.get(folder)).is_none_or(|it| !it.removes());
        // A folder may be closed to writing, before or after, so each stays open until all else is settled.
        let mut modes = BTreeMap::new();
        let done = self.all.iter().filter(|(path, _)| is_left(path)).try_for_each(|(path, it)| {
            let opened = path.parent().map(|folder| open_up(folder, &mut modes)).transpose();
            opened.and_then(|_| make(path, it, &mut deeds)).map_err(|error| failed(path, error))
        });
        for deed in deeds.into_iter().rev() {
            settle(deed, done.is_ok()).ok();
        }
        let folders = self.all.iter().filter(|(_, it)| done.is_ok() && matches!(it.new, Entry::Folder(_)));
        modes.extend(folders.filter_map(|(path, it)| Some((&**path, it.new.mode()?))));
        modes.into_iter().rev().for_each(|(folder, mode)| drop(set_mode(folder, mode)));
        done
    }
}

fn make<'a>(path: &'a Path, it: &Difference, deeds: &mut Vec<Deed<'a>>) -> io::Result<()> {
    if let Some(old) = it.old.as_ref().filter(|_| it.stays_a_folder()) {
        // This shows that its mode can be set.
        return set_mode(path, old.mode());
    }
    let ((folder, name), draft) = (place(path)?, spare_name());
    let mut put = || {
        match &it.new {
            Entry::File(source, _) => write(source, &folder, &draft, it)?,
            Entry::Folder(_) => fs::mkdirat(&folder, &draft, Mode::RWXU)?,
            Entry::Link(target) => fs::symlinkat(target, &folder, &draft)?,
            Entry::Removal => {}
        }
        if it.old.is_some() {
            let aside = spare_name();
            fs::renameat(&folder, name, &folder, &aside)?;
            deeds.push(Deed::SetAside(path, aside));
        }
        if !matches!(it.new, Entry::Removal) {
            fs::renameat(&folder, &draft, &folder, name)?;
            deeds.push(Deed::Made(path));
        }
        Ok(())
    };
    put().inspect_err(|_| remove(&PathBuf::from(path_of(&folder)).join(&draft)))
}

fn write(source: &Path, folder: &OwnedFd, name: &str, it: &Difference) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let (source, file) = (File::open(source)?, File::from(fs::openat(folder, name, flags, Mode::RUSR)?));
    copy_content(&source, &source.metadata()?, &file)?;
    // Only root can, and only root needs to.
    it.old.as_ref().map(|old| fchown(&file, Some(old.uid()), Some(old.gid())));
    file.set_permissions(PermissionsExt::from_mode(it.new.mode().unwrap_or(0o600)))
}

/// Makes a deed final, or takes it back.
fn settle(deed: Deed<'_>, stands: bool) -> io::Result<()> {
    let (Deed::Made(path) | Deed::SetAside(path, _)) = deed;
    let (folder, name) = place(path)?;
    match (deed, stands) {
        (Deed::SetAside(_, aside), true) => remove(&PathBuf::from(path_of(&folder)).join(aside)),
        (Deed::SetAside(_, aside), false) => fs::renameat(&folder, aside, &folder, name)?,
        (Deed::Made(_), false) => remove(&PathBuf::from(path_of(&folder)).join(name)),
        (_, true) => {}
    }
    Ok(())
}
