//! A guest is booted once for each size, and saved before it has been given anything. Each run starts from that.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::guest::Guest;
use super::monitor::Monitor;
use super::{Launcher, firecracker, initramfs, qemu};
use crate::executor::{Control, ExecutorError};
use crate::scratch::{private_folder, remove};

/// How many are kept. The one that was used longest ago goes first.
const MAX_SNAPSHOTS: usize = 8;

/// All that a snapshot depends on.
pub(super) struct Shape<'a> {
    pub guest: &'a Guest,
    pub launcher: Launcher,
    pub program: PathBuf,
    pub is_emulated: bool,
    pub mebibytes: u64,
    pub cpus: usize,
    pub patience: Duration,
}

/// A guest that waits for its order.
pub(super) type Started = (Monitor, UnixStream);

impl Shape<'_> {
    /// Its monitor runs in `folder`. `None` if the `caller` has been signalled meanwhile.
    pub(super) fn start(&self, folder: &Path, caller: Option<&Control>) -> Result<Option<Started>, ExecutorError> {
        let fix = match (self.launcher, self.is_emulated) {
            (_, true) => "",
            (Launcher::Qemu, _) => ". Where KVM doesn't work, `pinfold setup microvm --emulate` has QEMU do without it",
            (Launcher::Firecracker, _) => ". Firecracker needs a KVM that works",
        };
        let failed = |why: String| {
            ExecutorError::Unavailable(format!("{} can't start a guest: {why}{fix}", self.launcher.name()))
        };
        if let Some(Err(error)) = (!self.is_emulated).then(|| File::options().read(true).write(true).open("/dev/kvm")) {
            let group = if error.kind() == io::ErrorKind::PermissionDenied { "; join the group `kvm`" } else { "" };
            return Err(failed(format!("/dev/kvm: {error}{group}")));
        }
        let snapshot = self.place()?;
        let was_there = snapshot.exists();
        let started = self.clone_of(&snapshot, folder, caller).or_else(|error| {
            // It may have been taken on another processor, or been cut short by a crash.
            if !was_there || error.kind() == io::ErrorKind::Interrupted {
                return Err(error);
            }
            [&snapshot, folder].into_iter().for_each(remove);
            private_folder(folder).and_then(|()| self.clone_of(&snapshot, folder, caller))
        });
        match started {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
            started => started.map(Some).map_err(|error| failed(error.to_string())),
        }
    }

    fn place(&self) -> io::Result<PathBuf> {
        let (mut hasher, program) = (DefaultHasher::new(), self.program.metadata()?);
        (env!("INIT_DIGEST"), &self.program, program.modified()?, self.is_emulated).hash(&mut hasher);
        let name = format!("{}-{}-{}-{:x}", self.launcher.name(), self.mebibytes, self.cpus, hasher.finish());
        Ok(self.guest.folder.join("snapshots").join(name))
    }

    fn clone_of(&self, snapshot: &Path, folder: &Path, caller: Option<&Control>) -> io::Result<Started> {
        let in_use =
            File::open(snapshot).or_else(|_| self.take(snapshot, caller).and_then(|()| File::open(snapshot)))?;
        in_use.set_modified(SystemTime::now()).ok();
        let is_qemu = self.launcher == Launcher::Qemu;
        let arguments = if is_qemu { qemu::to_restore(self) } else { firecracker::arguments() };
        let mut monitor = Monitor::spawn(self, (folder, Some(snapshot)), arguments, caller)?;
        let restored =
            if is_qemu { qemu::restore(&monitor, snapshot) } else { firecracker::restore(&monitor, snapshot) };
        let connection =
            restored.and_then(|it| monitor.greet(&it).map(|()| it)).map_err(|error| monitor.explain(&error))?;
        Ok((monitor, connection))
    }

    fn take(&self, snapshot: &Path, caller: Option<&Control>) -> io::Result<()> {
        let all = self.guest.folder.join("snapshots");
        let turn = private_folder(&all).and_then(|()| File::open(&all))?;
        turn.lock()?;
        if snapshot.exists() {
            return Ok(());
        }
        let draft = all.join("draft");
        remove(&draft);
        private_folder(&draft).and_then(|()| initramfs::write(self.guest, &draft))?;
        let is_qemu = self.launcher == Launcher::Qemu;
        let arguments = if is_qemu { qemu::to_boot(self) } else { firecracker::arguments() };
        let mut monitor = Monitor::spawn(self, (&draft, None), arguments, caller)?;
        let saved = if is_qemu { qemu::save(&monitor) } else { firecracker::save(&monitor, self, &draft) };
        saved.map_err(|error| monitor.explain(&error))?;
        drop(monitor);
        fs::rename(&draft, snapshot)?;

        let used = |entry: fs::DirEntry| Some((entry.metadata().and_then(|it| it.modified()).ok()?, entry.path()));
        let mut kept = Vec::from_iter(all.read_dir()?.flatten().filter_map(used));
        kept.sort();
        kept.into_iter().rev().skip(MAX_SNAPSHOTS).for_each(|(_, old)| remove(&old));
        Ok(())
    }
}
