//! A folder for one run. It is in the state folder, which no other sandbox can reach.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pinfold_policy::Machine;

/// A younger folder may have been made and not yet locked.
const SETTLED: Duration = Duration::from_secs(10);

pub(crate) struct Scratch {
    /// Without symlinks.
    pub path: PathBuf,
    /// Shows that its run is alive.
    _lock: File,
}

pub(crate) fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl Scratch {
    /// Also removes the folders of this `kind` that killed runs have left, and tells `swept` the name of each.
    pub(crate) fn new(machine: &Machine, kind: &str, mut swept: impl FnMut(&str)) -> io::Result<Self> {
        let runs = machine.state.as_ref().map_or_else(std::env::temp_dir, |state| state.join("runs"));
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", runs.display()));
        let runs = private_folder(&runs).and_then(|()| runs.canonicalize()).map_err(named)?;
        for entry in runs.read_dir().into_iter().flatten().flatten().filter(|_| machine.state.is_some()) {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|made| made.elapsed().ok());
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(kind)
                && age > Some(SETTLED)
                && File::open(entry.path()).is_ok_and(|it| it.try_lock().is_ok())
            {
                swept(&name);
                remove(&entry.path());
            }
        }
        // It is short, since a Unix socket's whole path has 107 bytes at most.
        let path = runs.join(format!("{kind}{:010x}", RandomState::new().hash_one(0) >> 24));
        DirBuilder::new().mode(0o700).create(&path).map_err(named)?;
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn folder(&self, name: &str) -> io::Result<PathBuf> {
        private_folder(&self.path.join(name)).map(|()| self.path.join(name))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Removes a file or a tree, though a run has closed folders in it. No process of the run's may be left.
pub(crate) fn remove(path: &Path) {
    if fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).is_err() {
        let mut pending = vec![path.to_owned()];
        while let Some(folder) = pending.pop() {
            if folder.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
                fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).ok();
                pending.extend(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        fs::remove_dir_all(path).ok();
    }
}
