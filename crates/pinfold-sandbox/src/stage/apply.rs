//! Applies a change set. No link is followed, and what was there is kept aside until all is in place.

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
use crate::files::path_of;
use crate::scratch::remove;

/// What has been done, in a form that can be taken back.
enum Deed<'a> {
    Made(&'a Path),
    SetAside(&'a Path, String),
    ChangedMode(&'a Path, u32),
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
        let made = self
            .all
            .iter()
            .filter(|(path, _)| is_left(path))
            .try_for_each(|(path, it)| make(path, it, &mut deeds).map_err(|error| failed(path, error)));
        // A folder may be closed to writing, so its mode comes after its entries.
        let mut folders = self.all.iter().rev().filter(|(_, it)| matches!(it.new, Entry::Folder(_)));
        let done = made.and_then(|()| {
            folders.try_for_each(|(path, it)| {
                deeds.push(Deed::ChangedMode(path, it.old.as_ref().map_or(0o700, MetadataExt::mode)));
                set_mode(path, it.new.mode().unwrap_or(0o700)).map_err(|error| failed(path, error))
            })
        });
        for deed in deeds.into_iter().rev() {
            settle(deed, done.is_ok()).ok();
        }
        done
    }
}

fn make<'a>(path: &'a Path, it: &Difference, deeds: &mut Vec<Deed<'a>>) -> io::Result<()> {
    if it.stays_a_folder() {
        return Ok(());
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
    let (mut source, mut file) = (File::open(source)?, File::from(fs::openat(folder, name, flags, Mode::RUSR)?));
    io::copy(&mut source, &mut file)?;
    // Only root can, and only root needs to.
    it.old.as_ref().map(|old| fchown(&file, Some(old.uid()), Some(old.gid())));
    file.set_permissions(PermissionsExt::from_mode(it.new.mode().unwrap_or(0o600)))?;
    file.set_modified(source.metadata()?.modified()?)
}

/// Makes a deed final, or takes it back.
fn settle(deed: Deed<'_>, stands: bool) -> io::Result<()> {
    let (Deed::Made(path) | Deed::SetAside(path, _) | Deed::ChangedMode(path, _)) = deed;
    let (folder, name) = place(path)?;
    match (deed, stands) {
        (Deed::SetAside(_, aside), true) => remove(&PathBuf::from(path_of(&folder)).join(aside)),
        (Deed::SetAside(_, aside), false) => fs::renameat(&folder, aside, &folder, name)?,
        (Deed::Made(_), false) => remove(&PathBuf::from(path_of(&folder)).join(name)),
        (Deed::ChangedMode(_, mode), false) => set_mode(path, mode)?,
        (_, true) => {}
    }
    Ok(())
}
