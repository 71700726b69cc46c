//! Watches the masks. The kernel takes a mask off when something outside replaces the file under it, as editors do.
//!
//! A secret may have been read by the time that is seen, so the sandbox ends and no further output leaves it. A lost
//! read-only mount is put back, and a denied name that appears is masked.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, statx};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::thread::ThreadNameSpaceType;

use super::plan::{Shield, mask};
use super::sandbox::Sandbox;
use super::slots::Slot;
use super::step::{Action, Need, Place, READ_ONLY, Step};
use crate::outcome::{Status, Violation};
use crate::report::lock;

pub(super) struct Watch {
    sandbox: Arc<Sandbox>,
    /// `None` once a mask has come off.
    shields: Mutex<Option<Vec<(PathBuf, Shield)>>>,
    /// The queue of changes to the folders on the way to a shield, and the names in them that matter.
    changes: OnceLock<(OwnedFd, HashSet<Box<OsStr>>)>,
}

impl Watch {
    pub(super) fn new(sandbox: &Arc<Sandbox>, shields: Vec<(PathBuf, Shield)>) -> Self {
        Self { sandbox: Arc::clone(sandbox), shields: Mutex::new(Some(shields)), changes: OnceLock::new() }
    }

    /// Starts listening for changes. That costs more than a quick command takes, so it isn't done at first.
    /// If it fails, [`holds`](Self::holds) must be called every so often instead.
    pub(super) fn subscribe(&self) -> Option<&OwnedFd> {
        let mut guard = lock(&self.shields);
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let shields = guard.as_deref().unwrap_or_default();
        listen(&queue, shields).ok()?;
        let names = shields.iter().flat_map(|(path, _)| path.iter()).map(Box::from).collect();
        self.inspect(&mut guard);
        Some(&self.changes.get_or_init(|| (queue, names)).0)
    }

    /// Whether every mask has held so far. If one hasn't, the sandbox is ended.
    pub(super) fn holds(&self) -> bool {
        let mut shields = lock(&self.shields);
        match self.changes.get() {
            Some((queue, names)) if !has_changed(queue, names) => {}
            // A folder on the way may be new, and so not listened to yet.
            Some((queue, _)) if listen(queue, shields.as_deref().unwrap_or_default()).is_err() => {
                self.sandbox
                    .stop(Status::Stopped, "the masks can't be watched any longer; see `fs.inotify.max_user_watches`");
                *shields = None;
            }
            _ => self.inspect(&mut shields),
        }
        shields.is_some()
    }

    /// Takes a last look, once no process is left. Nothing that happens to the masks later matters.
    pub(super) fn settle(&self) {
        let mut shields = lock(&self.shields);
        shields.iter_mut().for_each(|shields| shields.retain(|(_, shield)| *shield == Shield::Mask));
        self.inspect(&mut shields);
        shields.iter_mut().for_each(Vec::clear);
    }

    fn inspect(&self, shields: &mut Option<Vec<(PathBuf, Shield)>>) {
        let mut each = shields.iter_mut().flatten();
        let Some(path) = each.find_map(|(path, shield)| (!self.mend(path, shield)).then_some(path)) else { return };
        let shown = self.sandbox.policy.show(path);
        let reason = format!(
            "{shown} was replaced from outside, which took its mask off, so the sandbox was ended; run it again"
        );
        self.sandbox.stop(Status::Stopped, &reason);
        self.sandbox.init.kill();
        self.sandbox.report.add(Violation::new(format!("file:{shown}"), &reason));
        *shields = None;
    }

    /// Whether the path is still shielded, or has been again.
    fn mend(&self, path: &Path, shield: &mut Shield) -> bool {
        let kind = match self.exposed(path) {
            Ok(Some(kind)) => kind,
            Ok(None) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return true,
            Err(_) => return false,
        };
        let from = match shield {
            Shield::Mask => return false,
            Shield::ReadOnly => Place::view(path),
            Shield::Vacant => mask(kind == FileType::Directory),
        };
        let bind = Action::Bind { from, to: Place::view(path), set: READ_ONLY, clear: MountAttrFlags::empty() };
        let mended =
            self.sandbox.init.enter(ThreadNameSpaceType::MOUNT, &[Step(bind, Need::IfPresent)], &self.sandbox.slots);
        // With process 1 gone there is nobody left to shield it from.
        matches!(mended, Ok(()) | Err(Errno::SRCH))
    }

    /// The kind of the entry at `path`, unless something is mounted on it.
    fn exposed(&self, path: &Path) -> Result<Option<FileType>> {
        let (view, path) = (self.sandbox.slots.get(Slot::View)?, path.strip_prefix("/").unwrap_or(path));
        let entry = statx(view, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT, StatxFlags::TYPE)?;
        Ok((!entry.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
            .then(|| FileType::from_raw_mode(entry.stx_mode.into())))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.changes.take().map(|(queue, _)| abandon(queue));
    }
}

/// Has the kernel close the queue, which takes 10 ms that even an exit would wait for. The queue is sent to a socket
/// along with that socket itself, and closing the sender starts the collector of such cycles.
fn abandon(queue: OwnedFd) -> io::Result<()> {
    let (sender, receiver) = UnixStream::pair()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let (sent, mut control) = ([queue.as_fd(), receiver.as_fd()], SendAncillaryBuffer::new(&mut space));
    control.push(SendAncillaryMessage::ScmRights(&sent));
    sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT)?;
    drop((queue, receiver, sender));
    Ok(())
}

/// Listens to each folder on the way to a shield, from the top, so that one which is made meanwhile isn't missed.
fn listen(queue: &OwnedFd, shields: &[(PathBuf, Shield)]) -> Result<()> {
    let folders: BTreeSet<&Path> = shields.iter().flat_map(|(path, _)| path.ancestors().skip(1)).collect();
    for folder in folders {
        match inotify::add_watch(queue, folder, WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR) {
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Empties the queue, and says whether a name that matters was in it. An overflow has no name, and counts.
fn has_changed(queue: &OwnedFd, names: &HashSet<Box<OsStr>>) -> bool {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut events, mut changed) = (inotify::Reader::new(queue, &mut buffer), false);
    while let Ok(event) = events.next() {
        changed |= event.file_name().is_none_or(|name| names.contains(OsStr::from_bytes(name.to_bytes())));
    }
    changed
}
