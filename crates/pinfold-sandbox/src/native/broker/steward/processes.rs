//! Keeps a sandbox that shares the host's process ids from acting on the host's processes. The ids are in registers, so
//! the kernel acts on the one that was judged.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};

use super::{Answer, GO_ON, Steward};
use crate::native::broker::notice::Notice;

/// A process's parent, group, session and terminal.
pub(super) fn stat_fields(stat: impl AsRef<Path>) -> Option<[i32; 4]> {
    let stat = fs::read(stat).ok()?;
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().skip(1);
    Vec::from_iter(fields.take(4).flat_map(str::parse)).try_into().ok()
}

fn relatives(stat: impl AsRef<Path>) -> Option<(i32, i32)> {
    stat_fields(stat).map(|[parent, group, ..]| (parent, group))
}

fn of(process: i32) -> Option<(i32, i32)> {
    relatives(format!("/proc/{process}/stat"))
}

impl Steward {
    /// Whether it is in a container, which has process ids and a root of its own.
    pub(super) fn is_apart(&self) -> bool {
        self.files.warden.grounds.shared.is_some()
    }

    /// Whether the process that the sandbox knows by this id is the command or comes from it.
    pub(super) fn is_inside(&self, process: i32) -> bool {
        let usher = self.sandbox.init.usher.as_ref().map(|usher| usher.id.as_raw_pid());
        let line = std::iter::successors(Some(process), |process| Some(of(*process)?.0).filter(|parent| *parent > 0));
        if self.is_apart() { process != 1 } else { line.skip(1).take(1 << 16).any(|parent| Some(parent) == usher) }
    }

    pub(super) fn on_process(&mut self, process: i32) -> Result<Answer> {
        match of(process) {
            _ if process == 0 || self.is_inside(process) => Ok(GO_ON),
            Some(_) => Err(Errno::PERM),
            None => Err(Errno::SRCH),
        }
    }

    /// A group is within one session, and the sandbox has sessions of its own.
    pub(super) fn on_group_or_process(&mut self, target: i32) -> Result<Answer> {
        let is_in_it = |process: &PathBuf| relatives(process.join("stat")).is_some_and(|(_, group)| -group == target);
        match target {
            0.. => self.on_process(target),
            -1 => Err(Errno::PERM),
            _ => self.sandbox.processes().iter().skip(1).any(is_in_it).then_some(GO_ON).ok_or(Errno::SRCH),
        }
    }

    /// `process` is the value of the first argument that means one process. The next means a group.
    pub(super) fn on_priority(&mut self, notice: &Notice, process: i32) -> Result<Answer> {
        match (notice.int(0).checked_sub(process), notice.int(1)) {
            (Some(0), id) => self.on_process(id),
            (Some(1), id @ 0..) => self.on_group_or_process(-id),
            _ => Err(Errno::PERM),
        }
    }
}
