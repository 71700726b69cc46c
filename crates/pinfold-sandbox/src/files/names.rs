//! Makes, moves and removes names.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::{Files, Found, entries, path_of, wanted};

impl Files {
    /// Makes a file, and opens it.
    pub(crate) fn create(&mut self, found: &Found, flags: OFlags, mode: Mode, is_temporary: bool) -> Result<OwnedFd> {
        (!found.is_a_folders).then_some(()).ok_or(Errno::ISDIR)?;
        let (folder, name) = self.place(found)?;
        let leave = self.warden.may_create(&found.path, FileType::RegularFile, is_temporary)?;
        self.warden.access_by(&leave).contains(wanted(flags)).then_some(()).ok_or(Errno::ACCESS)?;
        let file = fs::openat(folder, name, flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode)?;
        self.warden.note(leave);
        Ok(file)
    }

    /// Has `make` put something new in a folder.
    pub(crate) fn add(
        &mut self,
        found: &Found,
        kind: FileType,
        make: impl FnOnce(OwnedFd, &OsStr) -> Result<()>,
    ) -> Result<()> {
        found.entry.is_none().then_some(()).ok_or(Errno::EXIST)?;
        let (folder, name) = self.place(found)?;
        let leave = self.warden.may_create(&found.path, kind, false)?;
        make(folder, name).map(|()| self.warden.note(leave))
    }

    pub(crate) fn make(&mut self, found: &Found, kind: FileType, mode: Mode) -> Result<()> {
        self.add(found, kind, |folder, name| match kind {
            FileType::Directory => fs::mkdirat(folder, name, mode),
            _ => fs::mknodat(folder, name, kind, mode, 0),
        })
    }

    pub(crate) fn make_link(&mut self, found: &Found, target: &Path) -> Result<()> {
        self.add(found, FileType::Symlink, |folder, name| fs::symlinkat(target, folder, name))
    }

    pub(crate) fn link(&mut self, from: &Found, to: &Found) -> Result<()> {
        let (file, kind) = from.existing()?;
        to.entry.is_none().then_some(()).ok_or(Errno::EXIST)?;
        matches!(kind, FileType::RegularFile | FileType::Symlink | FileType::Fifo).then_some(()).ok_or(Errno::PERM)?;
        let ((folder, name), leave) = (self.place(to)?, self.warden.may_link((&from.path, &to.path), kind)?);
        fs::linkat(CWD, path_of(file), folder, name, AtFlags::SYMLINK_FOLLOW).map(|()| self.warden.note(leave))
    }

    pub(crate) fn remove(&mut self, found: &Found, flags: AtFlags) -> Result<()> {
        let ((_, kind), (folder, name)) = (found.existing()?, self.place(found)?);
        self.warden.may_remove(&found.path, kind)?;
        fs::unlinkat(folder, name, flags).map(|()| self.warden.forget(&found.path))
    }

    pub(crate) fn rename(&mut self, from: &Found, to: &Found, flags: RenameFlags) -> Result<()> {
        let ((_, kind), replaces) = (from.existing()?, to.entry.is_some());
        let ((old_folder, old), (new_folder, new)) = (self.place(from)?, self.place(to)?);
        match flags {
            RenameFlags::NOREPLACE if replaces => return Err(Errno::EXIST),
            _ if to.is_a_folders && kind != FileType::Directory => return Err(Errno::NOTDIR),
            _ if !(flags - RenameFlags::NOREPLACE - RenameFlags::EXCHANGE).is_empty() => return Err(Errno::INVAL),
            _ => {}
        }
        let list = |folder: &Path| entries(self.entry(folder)?.ok_or(Errno::ACCESS)?.0);
        let mut leaves = self.warden.may_move((&from.path, &to.path), (kind, replaces), &list)?;
        if flags.contains(RenameFlags::EXCHANGE) {
            leaves.extend(self.warden.may_move((&to.path, &from.path), (to.existing()?.1, true), &list)?);
        } else if let Ok((_, FileType::Symlink)) = to.existing() {
            self.warden.may_replace_link(&to.path)?;
        }
        // What was judged to be absent mustn't be replaced if it has appeared since. Not every file system can promise that.
        let rename = |flags| fs::renameat_with(&old_folder, old, &new_folder, new, flags);
        match rename(if replaces { flags } else { flags | RenameFlags::NOREPLACE }) {
            Err(Errno::INVAL) => rename(flags),
            renamed => renamed,
        }?;
        if !flags.contains(RenameFlags::EXCHANGE) && from.path != to.path {
            self.warden.forget(&from.path);
        }
        leaves.into_iter().for_each(|leave| self.warden.note(leave));
        Ok(())
    }
}
