//! Makes, moves and removes names for the sandbox, and changes what is kept about a file.

use pinfold_policy::Access;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::subject::Subject;
use super::{Answer, DONE, Steward};
use crate::files::{path_of, reopen};
use crate::native::broker::notice::Notice;

const NOFOLLOW: i32 = libc::AT_SYMLINK_NOFOLLOW;
/// The kernel's own limit on an extended attribute, in bytes.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// Each number is the argument at which the new value starts.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Length,
    Mode(usize),
    Owner(usize),
    /// With how many nanoseconds the fraction of a second counts, or 0 if there is none.
    Times(usize, i64),
    Attribute,
    NoAttribute,
}

impl Steward {
    /// `mode` has the kind too.
    pub(super) fn make(&mut self, notice: &Notice, subject: Subject, mode: i32) -> Result<Answer> {
        let (kind, found) = (FileType::from_raw_mode(mode as u32), self.find(notice, subject, NOFOLLOW)?);
        self.files.make(&found, kind, notice.masked(mode & 0o1777)?).map(|()| DONE)
    }

    pub(super) fn make_node(&mut self, notice: &Notice, subject: Subject, mode: i32) -> Result<Answer> {
        match mode as u32 & libc::S_IFMT {
            0 => self.make(notice, subject, mode | libc::S_IFREG as i32),
            libc::S_IFREG | libc::S_IFIFO | libc::S_IFSOCK => self.make(notice, subject, mode),
            _ => Err(Errno::PERM),
        }
    }

    pub(super) fn make_link(&mut self, notice: &Notice, subject: Subject) -> Result<Answer> {
        let (target, found) = (notice.path(0)?, self.find(notice, subject, NOFOLLOW)?);
        self.files.make_link(&found, &target).map(|()| DONE)
    }

    pub(super) fn link(&mut self, notice: &Notice, [from, to]: [Subject; 2], flags: i32) -> Result<Answer> {
        let follows = flags & libc::AT_SYMLINK_FOLLOW != 0;
        let from = self.find(notice, from, flags & libc::AT_EMPTY_PATH | if follows { 0 } else { NOFOLLOW })?;
        self.files.link(&from, &self.find(notice, to, NOFOLLOW)?).map(|()| DONE)
    }

    pub(super) fn remove(&mut self, notice: &Notice, subject: Subject, flags: i32) -> Result<Answer> {
        self.files
            .remove(&self.find(notice, subject, NOFOLLOW)?, AtFlags::from_bits_retain(flags as u32))
            .map(|()| DONE)
    }

    pub(super) fn rename(&mut self, notice: &Notice, [from, to]: [Subject; 2], flags: i32) -> Result<Answer> {
        let (from, to) = (self.find(notice, from, NOFOLLOW)?, self.find(notice, to, NOFOLLOW)?);
        self.files.rename(&from, &to, RenameFlags::from_bits_retain(flags as u32)).map(|()| DONE)
    }

    pub(super) fn change(&mut self, notice: &Notice, subject: Subject, flags: i32, change: Change) -> Result<Answer> {
        let found = self.find(notice, subject, flags)?;
        let (file, kind) = found.existing()?;
        if !found.entry.as_ref().is_some_and(|(_, stat)| self.is_own_terminal(stat)) {
            self.may_use(&found.path, Access::WRITE)?;
        }
        let (path, word) = (path_of(file), |at| notice.int(at) as u32);
        match change {
            Change::Length if kind != FileType::RegularFile => Err(Errno::INVAL),
            Change::Length if self.sandbox.policy.max_file_size.is_some_and(|most| notice.argument(1) > most) => {
                Err(Errno::FBIG)
            }
            Change::Length => fs::ftruncate(reopen(file, OFlags::WRONLY)?, notice.argument(1)),
            // A program that runs as its owner would be a way out for whoever finds it.
            Change::Mode(at) => {
                fs::chmod(path, Mode::from_raw_mode(word(at) & if kind.is_dir() { 0o7777 } else { 0o1777 }))
            }
            Change::Owner(at) => {
                let [user, group] = [at, at + 1].map(|at| Some(word(at)).filter(|id| *id != u32::MAX));
                fs::chownat(file, "", user.map(Uid::from_raw), group.map(Gid::from_raw), AtFlags::EMPTY_PATH)
            }
            Change::Times(at, unit) => fs::utimensat(CWD, path, &times(notice, at, unit)?, AtFlags::empty()),
            Change::Attribute => {
                let length =
                    usize::try_from(notice.argument(3)).ok().filter(|it| *it <= MAX_ATTRIBUTE).ok_or(Errno::TOOBIG)?;
                fs::setxattr(path, notice.path(1)?, &notice.bytes(2, length)?, XattrFlags::from_bits_retain(word(4)))
            }
            Change::NoAttribute => fs::removexattr(path, notice.path(1)?),
        }
        .map(|()| DONE)
    }
}

fn times(notice: &Notice, at: usize, unit: i64) -> Result<Timestamps> {
    let now = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
    if notice.argument(at) == 0 {
        return Ok(Timestamps { last_access: now, last_modification: now });
    }
    let bytes = notice.bytes(at, if unit == 0 { 16 } else { 32 })?;
    let mut words = bytes.as_chunks().0.iter().map(|word| i64::from_ne_bytes(*word));
    let mut next = || Timespec {
        tv_sec: words.next().unwrap_or(0),
        tv_nsec: (unit != 0).then(|| words.next()).flatten().unwrap_or(0).saturating_mul(unit),
    };
    Ok(Timestamps { last_access: next(), last_modification: next() })
}
