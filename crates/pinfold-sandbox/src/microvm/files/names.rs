//! A guest's changes, each judged and then made in the layer.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pinfold_policy::Access;
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};

use super::layer::{Item, errno, weight_of};
use super::{MAX_PATH, View};
use crate::files::wanted;
use crate::outcome::Violation;

/// An entry of a folder that the guest knows.
pub(super) type Name<'a> = (u64, &'a OsStr);

impl View {
    /// An entry that is to change, in a folder whose mode allows that.
    fn place(&self, (folder, name): Name<'_>) -> Result<(PathBuf, Option<Item>)> {
        let ((path, item), (holder, its)) = (self.find(folder, name)?, self.item(folder)?);
        its.kind().is_dir().then_some(()).ok_or(Errno::NOTDIR)?;
        (!self.layer.is_read_only(&path)).then_some(()).ok_or(Errno::ROFS)?;
        self.layer.permits(&holder, &its, Access::WRITE)?;
        self.layer.has_room(1, weight_of(&path))?;
        Ok((path, item))
    }

    /// Notes that the entry at `path` has changed, in its folder's times.
    fn touch(&mut self, path: &Path) {
        if let Some(folder) = path.parent().and_then(|folder| self.nodes.at(folder)) {
            folder.touched = Some(SystemTime::now());
        }
    }

    fn vacancy(&self, name: Name<'_>) -> Result<PathBuf> {
        let (path, item) = self.place(name)?;
        item.map_or(Ok(path), |_| Err(Errno::EXIST))
    }

    /// Makes something new, which is to be opened for `access`.
    pub(super) fn add(
        &mut self,
        name: Name<'_>,
        item: Item,
        (access, is_temporary): (Access, bool),
    ) -> Result<(PathBuf, Item)> {
        let path = self.vacancy(name)?;
        let leave = self.warden.may_create(&path, item.kind(), is_temporary)?;
        self.warden.access_by(&leave).contains(access).then_some(()).ok_or(Errno::ACCESS)?;
        self.layer.put(&path, Some(item.clone()));
        self.warden.note(leave);
        self.touch(&path);
        Ok((path, item))
    }

    /// Puts a changed item in the place of what a number stands for.
    fn replace(&mut self, node: u64, item: &Item) -> Result<()> {
        let node = self.nodes.get_mut(node)?;
        if let Some(orphan) = &mut node.orphan {
            *orphan = item.clone();
            return Ok(());
        }
        self.layer.has_room(node.names().count(), node.names().map(|name| weight_of(name)).sum())?;
        node.names().for_each(|name| self.layer.put(name, Some(item.clone())));
        Ok(())
    }

    pub(super) fn open(&mut self, node: u64, flags: OFlags) -> Result<()> {
        let ((path, item), access) = (self.item(node)?, wanted(flags));
        item.kind().is_file().then_some(()).ok_or(Errno::INVAL)?;
        // One that has lost its name is as open as it was.
        if self.nodes.get(node).is_ok_and(|node| node.orphan.is_none() || !node.granted.contains(access)) {
            self.may_use(&path, &item, access)?;
        }
        self.nodes.get_mut(node)?.granted |= access;
        if flags.contains(OFlags::TRUNC) { self.truncate(node, 0) } else { Ok(()) }
    }

    /// The content of a file that has been opened for writing. It may then have the `size` that follows from its last.
    pub(super) fn content(&mut self, node: u64, is_emptied: bool, size: impl FnOnce(u64) -> u64) -> Result<File> {
        self.nodes.get(node)?.granted.contains(Access::WRITE).then_some(()).ok_or(Errno::BADF)?;
        self.nodes.get_mut(node)?.original = None;
        let (path, old) = self.item(node)?;
        let item = self.layer.detach(&path, old.clone(), is_emptied)?;
        let Item::File(blob, _) = &item else { return Err(Errno::INVAL) };
        matches!(old, Item::Host(_)).then(|| self.replace(node, &item)).transpose()?;
        blob.resize(size)
    }

    pub(super) fn may_have(&self, size: u64) -> Result<()> {
        let is_over = self.policy.max_file_size.is_some_and(|most| size > most);
        is_over.then(|| self.report.add(Violation::oversize())).map_or(Ok(()), |()| Err(Errno::FBIG))
    }

    pub(super) fn truncate(&mut self, node: u64, size: u64) -> Result<()> {
        self.may_have(size)?;
        let file = self.content(node, size == 0, |_| size)?;
        file.set_len(size).and_then(|()| file.set_modified(SystemTime::now())).map_err(errno)
    }

    /// Sets a mode, or a file's time. Other things keep theirs.
    pub(super) fn amend(&mut self, node: u64, mode: Option<u32>, time: Option<SystemTime>) -> Result<()> {
        let (path, item) = self.item(node)?;
        if !self.nodes.get(node)?.granted.contains(Access::WRITE) {
            (!self.layer.is_read_only(&path)).then_some(()).ok_or(Errno::ROFS)?;
            self.warden.may_use(&path, Access::WRITE)?;
        }
        let user = rustix::process::geteuid();
        if matches!(item, Item::Host(stat) if stat.st_uid != user.as_raw() && !user.is_root()) {
            mode.map_or_else(|| self.layer.permits(&path, &item, Access::WRITE), |_| Err(Errno::PERM))?;
        }
        if mode.is_none_or(|mode| (mode ^ item.mode()) & 0o7777 == 0) && (time.is_none() || !item.kind().is_file()) {
            return Ok(());
        }
        let mut item = self.layer.detach(&path, item, false)?;
        self.nodes.get_mut(node)?.original = None;
        if let (Item::File(_, own) | Item::Folder { mode: own, .. } | Item::Special(own), Some(mode)) =
            (&mut item, mode)
        {
            *own = *own & libc::S_IFMT | mode & 0o7777;
        }
        if let (Item::File(blob, _), Some(time)) = (&item, time) {
            blob.resize(|size| size)?.set_modified(time).map_err(errno)?;
        }
        self.replace(node, &item)
    }

    /// The two names share their content until the run ends.
    pub(super) fn link(&mut self, node: u64, name: Name<'_>) -> Result<(PathBuf, Item)> {
        let (from, item) = self.nodes.path(node).and_then(|_| self.item(node))?;
        matches!(item.kind(), FileType::RegularFile | FileType::Symlink).then_some(()).ok_or(Errno::PERM)?;
        (!self.layer.is_read_only(&from)).then_some(()).ok_or(Errno::XDEV)?;
        let path = self.vacancy(name)?;
        let leave = self.warden.may_link((&from, &path), item.kind())?;
        let item = self.layer.detach(&from, item, false)?;
        self.nodes.link(node, &path)?;
        self.replace(node, &item).inspect_err(|_| self.nodes.unlink(&path, item.clone()))?;
        self.warden.note(leave);
        self.touch(&path);
        Ok((path, item))
    }

    fn may_give_way(&self, path: &Path, item: &Item, to_a_folder: bool) -> Result<()> {
        match (item.kind().is_dir(), to_a_folder) {
            (true, true) => self.layer.list(path)?.is_empty().then_some(()).ok_or(Errno::NOTEMPTY),
            (true, false) => Err(Errno::ISDIR),
            (false, true) => Err(Errno::NOTDIR),
            (false, false) => Ok(()),
        }
    }

    pub(super) fn remove(&mut self, name: Name<'_>, is_a_folder: bool) -> Result<()> {
        let (path, item) = self.place(name)?;
        let item = item.ok_or(Errno::NOENT)?;
        self.warden.may_remove(&path, item.kind()).and_then(|()| self.may_give_way(&path, &item, is_a_folder))?;
        self.layer.put(&path, None);
        self.nodes.unlink(&path, item);
        self.warden.forget(&path);
        self.touch(&path);
        Ok(())
    }

    pub(super) fn rename(&mut self, from: Name<'_>, to: Name<'_>, may_replace: bool) -> Result<()> {
        let ((from, item), (to, replaced)) = (self.place(from)?, self.place(to)?);
        let item = item.ok_or(Errno::NOENT)?;
        match &replaced {
            Some(_) if !may_replace => return Err(Errno::EXIST),
            _ if from == to => return Ok(()),
            _ if to.starts_with(&from) || self.layer.leads_to_a_fixture(&from) => return Err(Errno::INVAL),
            _ => {}
        }
        let leaves =
            self.warden.may_move((&from, &to), (item.kind(), replaced.is_some()), &|folder| self.layer.list(folder))?;
        if let Some(replaced) = &replaced {
            replaced.kind().is_symlink().then(|| self.warden.may_replace_link(&to)).transpose()?;
            self.may_give_way(&to, replaced, item.kind().is_dir())?;
        }
        let (mut pending, mut moved, mut weight) = (vec![(from.clone(), to.clone(), item)], Vec::new(), 0);
        while let Some((old, new, item)) = pending.pop() {
            for (name, _) in item.kind().is_dir().then(|| self.layer.list(&old)).transpose()?.unwrap_or_default() {
                pending
                    .extend(self.layer.get(&old.join(&name))?.map(|inner| (old.join(&name), new.join(&name), inner)));
            }
            weight += weight_of(&new);
            (new.as_os_str().len() < MAX_PATH).then_some(()).ok_or(Errno::NAMETOOLONG)?;
            self.layer.has_room(moved.len() + 1, weight)?;
            if let (Item::Host(stat), Some(node)) = (&item, self.nodes.at(&old)) {
                node.original = Some(Box::new(*stat));
            }
            moved.push(match self.layer.detach(&old, item, false)? {
                Item::Folder { mode, .. } => (old, new, Item::Folder { mode, is_opaque: false }),
                item => (old, new, item),
            });
        }
        [&from, &to].into_iter().for_each(|path| self.layer.put(path, None));
        for (old, new, item) in moved {
            self.layer.put(&new, Some(item));
            self.warden.forget(&old);
        }
        replaced.into_iter().for_each(|item| self.nodes.unlink(&to, item));
        self.nodes.rename(&from, &to);
        leaves.into_iter().for_each(|leave| self.warden.note(leave));
        [&from, &to].into_iter().for_each(|path| self.touch(path));
        Ok(())
    }
}
