//! Opens files for the sandbox.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pinfold_policy::{Access, DEVICES};
use rustix::fs::{self, FileType, MemfdFlags, OFlags, Stat, makedev};
use rustix::io::{Errno, Result};

use super::subject::Subject;
use super::{Answer, GO_ON, Steward};
use crate::files::{Found, is_the_kernels, process_in, reopen, wanted};
use crate::native::broker::notice::Notice;
use crate::native::slots::Slot;

/// How many terminals a sandbox may have open.
const MAX_TERMINALS: usize = 64;

impl Steward {
    pub(super) fn open(&mut self, notice: &Notice, subject: Subject, flags: i32, mode: i32) -> Result<Answer> {
        let flags = OFlags::from_bits_retain(flags as u32);
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let how = if is_exclusive || flags.contains(OFlags::NOFOLLOW) { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let found = self.find(notice, subject, how)?;
        let give = |file| notice.give(file, flags).map(Answer::Now);
        if let Some((_, text)) =
            self.stand_ins.iter().find(|(path, _)| *path == found.path && wanted(flags) == Access::READ)
        {
            let mut file = File::from(fs::memfd_create("stand-in", MemfdFlags::CLOEXEC)?);
            file.write_all(text.as_bytes()).map_err(|_| Errno::NOMEM)?;
            return give(reopen(&file, flags)?);
        }
        let (file, kind) = match found.existing() {
            Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => {
                return match self.files.create(
                    &found,
                    flags,
                    notice.masked(mode & 0o777)?,
                    is_exclusive && mode & 0o777 == 0o600,
                ) {
                    // Something outside has been quicker.
                    Err(Errno::EXIST) if !is_exclusive => {
                        self.open(notice, subject, (flags - OFlags::CREATE).bits() as i32, 0)
                    }
                    file => give(file?),
                };
            }
            Err(Errno::NOENT) if self.is_left_out(&found.path) => return Err(Errno::ACCESS),
            Ok(_) if is_exclusive => return Err(Errno::EXIST),
            Ok((_, FileType::Symlink)) => return Err(Errno::LOOP),
            Ok((_, FileType::Directory)) if flags.contains(OFlags::CREATE) => return Err(Errno::ISDIR),
            existing => existing?,
        };
        match kind {
            FileType::CharacterDevice | FileType::BlockDevice => give(self.open_device(notice, &found, flags)?),
            FileType::Directory if flags.contains(OFlags::TMPFILE) => {
                let leave = self.files.warden.may_create(&found.path.join("#"), FileType::RegularFile, false)?;
                self.files.warden.access_by(&leave).contains(wanted(flags)).then_some(()).ok_or(Errno::ACCESS)?;
                give(fs::openat(file, ".", flags | OFlags::CLOEXEC, notice.masked(mode & 0o777)?)?)
            }
            _ => {
                self.may_use(&found.path, wanted(flags))?;
                match found.entry {
                    Some((file, _))
                        if kind == FileType::Fifo && found.path.is_absolute() && !flags.contains(OFlags::NONBLOCK) =>
                    {
                        Ok(Answer::Later(file.into(), flags))
                    }
                    _ => give(reopen(file, flags)?),
                }
            }
        }
    }

    /// Whether a path is missing from a container only because the rules close it.
    fn is_left_out(&self, path: &Path) -> bool {
        let is_closed = || !self.sandbox.policy.allow_filesystem.at(path).access.contains(Access::READ);
        self.is_apart()
            && !crate::shares::is_the_systems(path)
            && !path.starts_with("/tmp")
            && is_closed()
            && path.exists()
    }

    /// The warden's judgement, and that on the kernel's own files.
    pub(super) fn may_use(&self, path: &Path, wanted: Access) -> Result<()> {
        let is_open = match path.starts_with("/proc") {
            _ if !path.is_absolute() => true,
            _ if is_the_kernels(path) && wanted != Access::READ => false,
            true => {
                process_in(path).is_none_or(|process| self.is_inside(process))
                    && !self.files.warden.is_singled_out(path, wanted)
            }
            false => return self.files.warden.may_use(path, wanted),
        };
        if is_open { Ok(()) } else { Err(Errno::ACCESS) }
    }

    /// Only the standard devices open, those that an allow names, and the sandbox's own terminals.
    fn open_device(&mut self, notice: &Notice, found: &Found, flags: OFlags) -> Result<OwnedFd> {
        let (file, stat) = found.entry.as_ref().ok_or(Errno::NOENT)?;
        // To this thread it would be the user's.
        if stat.st_rdev == makedev(5, 0) {
            let its = super::processes::stat_fields(notice.about("stat"))
                .and_then(|[.., terminal]| u32::try_from(terminal).ok());
            let is_its = |own: &BorrowedFd<'_>| {
                fs::fstat(own).is_ok_and(|own| own.st_nlink > 0 && Some(own.st_rdev) == its.map(u64::from))
            };
            let mut all = self.terminals.iter().map(AsFd::as_fd).chain(self.sandbox.slots.get(Slot::Terminal));
            return reopen(all.find(is_its).ok_or(Errno::NXIO)?, flags);
        } else if stat.st_rdev == makedev(5, 2) {
            self.terminals.retain(|terminal| fs::fstat(terminal).is_ok_and(|it| it.st_nlink > 0));
            (self.terminals.len() < MAX_TERMINALS).then_some(()).ok_or(Errno::NOSPC)?;
            let master = reopen(file, flags)?;
            let name = rustix::pty::ptsname(&master, Vec::new())?;
            self.terminals
                .extend(self.files.entry(Path::new(OsStr::from_bytes(name.as_bytes())))?.map(|(file, _)| file));
            return Ok(master);
        }
        if !self.is_own_terminal(stat) {
            let is_standard = DEVICES.iter().any(|name| found.path == Path::new("/dev").join(name));
            let mut along = self.sandbox.policy.allow_filesystem.along(&found.path).skip(2);
            (is_standard || !self.is_apart() && along.any(|at| at.is_named())).then_some(()).ok_or(Errno::ACCESS)?;
            self.files.warden.may_use(&found.path, wanted(flags))?;
        }
        reopen(file, flags)
    }

    pub(super) fn is_own_terminal(&self, stat: &Stat) -> bool {
        let all = self.terminals.iter().map(AsFd::as_fd).chain(self.sandbox.slots.get(Slot::Terminal));
        all.flat_map(fs::fstat).any(|own| own.st_nlink > 0 && (own.st_dev, own.st_ino) == (stat.st_dev, stat.st_ino))
    }

    /// Running a program, watching a folder, or reading an attribute. Only the kernel can do these, so a race gets past this check.
    pub(super) fn look_at(&mut self, notice: &Notice, subject: Subject, flags: i32) -> Result<Answer> {
        let found = self.find(notice, subject, flags)?;
        found.existing()?;
        self.may_use(&found.path, Access::READ).map(|()| GO_ON)
    }
}
