//! Finds what a call is about.

use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Steward;
use crate::files::{Found, Processes};
use crate::native::broker::notice::Notice;

/// Which arguments say that.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Path(usize),
    /// A folder's descriptor, and a path from there.
    At(usize, usize),
    Descriptor(usize),
}

impl Subject {
    /// For the calls that take a null path for the descriptor itself.
    pub(super) fn or_descriptor(self, notice: &Notice) -> Self {
        match self {
            Self::At(folder, path) if notice.argument(path) == 0 => Self::Descriptor(folder),
            other => other,
        }
    }
}

impl Processes for (&Steward, &Notice) {
    fn own(&self, is_the_thread: bool) -> Result<PathBuf> {
        let [process, thread] = ["NStgid:", "NSpid:"].map(|key| self.1.own_id(key, self.0.is_apart()));
        Ok(if is_the_thread { format!("{}/task/{}", process?, thread?) } else { process?.to_string() }.into())
    }

    fn is_inside(&self, process: i32) -> bool {
        self.0.is_inside(process)
    }
}

impl Steward {
    /// `flags` may have `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub(super) fn find(&self, notice: &Notice, subject: Subject, flags: i32) -> Result<Found> {
        let (folder, spelled) = match subject {
            Subject::Path(path) => (libc::AT_FDCWD, notice.path(path)?),
            Subject::At(folder, path) => (notice.int(folder), notice.path(path)?),
            Subject::Descriptor(file) => (notice.int(file), PathBuf::new()),
        };
        if !spelled.as_os_str().is_empty() {
            return self.follow(notice, &notice.absolute(folder, &spelled)?, flags & libc::AT_SYMLINK_NOFOLLOW == 0);
        } else if flags & libc::AT_EMPTY_PATH == 0 && !matches!(subject, Subject::Descriptor(_)) {
            return Err(Errno::NOENT);
        }
        self.files
            .of(fs::open(notice.link_to(folder), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .map_err(|_| Errno::BADF)?)
    }

    pub(super) fn follow(&self, notice: &Notice, spelled: &Path, follows_last: bool) -> Result<Found> {
        self.files.follow(spelled, follows_last, &(self, notice))
    }
}
