//! Writing what may not be read, inside a folder that may. A mask closes such a path to both, so the broker opens it.
//!
//! The file is opened through a mount of its own that is attached nowhere. Landlock then finds no folder above it, and
//! refuses to reopen it for reading through `/proc`.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use pinfold_policy::{Access, Capability, Effect, Target, Verdict};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Broker;
use super::names::on_host;
use super::notice::{Notice, Reply, path_of};
use crate::native::helper::detach;

impl Broker {
    /// Where `path` leads, if that is a masked place that may be written.
    pub(super) fn write_only(&self, path: &Path, masked: &[PathBuf]) -> Option<PathBuf> {
        let (policy, effect) = (&self.sandbox.policy, Effect::file(Capability::FileWrite, Path::new("/"), path).ok()?);
        let Target::File(resolved) = &effect.target else { return None };
        let real = resolved.as_path().to_owned();
        let is_masked = masked.iter().any(|masked| real.starts_with(masked))
            && !policy.allow_filesystem.at(&real).access.contains(Access::READ);
        (is_masked && policy.decide(effect).verdict == Verdict::Allow).then_some(real)
    }
}

pub(super) fn open(notice: &Notice, real: &Path, asked: OFlags, mode: Mode) -> Result<Reply> {
    if asked.contains(OFlags::CREATE) {
        let (folder, name) = on_host(real)?;
        match fs::mknodat(folder, name, FileType::RegularFile, mode, 0) {
            Err(Errno::EXIST) if !asked.contains(OFlags::EXCL) => {}
            result => result?,
        }
    }
    let alone = detach(real)?;
    if FileType::from_raw_mode(fs::fstat(&alone)?.st_mode) != FileType::RegularFile {
        return Err(Errno::ACCESS);
    }
    let flags = asked & (OFlags::APPEND | OFlags::TRUNC | OFlags::SYNC) | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = fs::open(path_of(&alone), flags, Mode::empty())?;
    Ok(Reply::Return(notice.install(file.as_fd(), None, asked.contains(OFlags::CLOEXEC))?.into()))
}
