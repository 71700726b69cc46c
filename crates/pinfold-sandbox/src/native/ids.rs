//! Who the sandbox's processes are. They keep the user's own ids, so that the files they write are the user's.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::{fs, io};

use rustix::fs::{AtFlags, Gid, Mode, chmodat, chownat, mkdirat};
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::step::new_stage;

/// The folder of the stage in which masks are made.
pub(super) const MASKS: &str = "masks";

/// What root keeps, so that it can work in a folder of another user's as it does outside.
const ROOT_KEEPS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Leaves this thread no capability but those that root keeps in a sandbox.
pub(super) fn keep_only_roots() -> rustix::io::Result<()> {
    let own = rustix::thread::capabilities(None)?;
    rustix::thread::set_capabilities(None, CapabilitySets { effective: own.effective & ROOT_KEEPS, ..own })
}

pub(super) struct Ids {
    users: String,
    groups: String,
    /// The capabilities that the command keeps, within its user namespace.
    pub capabilities: CapabilitySet,
}

impl Ids {
    /// The ids to map. For root, also a stage whose masks its capabilities don't open.
    pub(super) fn new(stage_size: Option<&CStr>) -> (Self, Option<OwnedFd>) {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        let own = || {
            let (users, groups) = (format!("{user} {user} 1"), format!("{group} {group} 1"));
            (Self { users, groups, capabilities: CapabilitySet::empty() }, None)
        };
        (user == 0).then(|| Self::for_root(stage_size)).flatten().unwrap_or_else(own)
    }

    /// A capability counts only on a file whose owner and group are both mapped. So all ids are mapped but one group,
    /// and the masks belong to that one.
    fn for_root(stage_size: Option<&CStr>) -> Option<(Self, Option<OwnedFd>)> {
        let (users, mut groups) = (ranges("/proc/self/uid_map")?, ranges("/proc/self/gid_map")?);
        let (first, count) = groups.last_mut().filter(|(_, count)| *count > 1)?;
        *count -= 1;
        let unmapped = Gid::from_raw(*first + *count);
        let stage = new_stage(stage_size).ok().filter(|_| unmapped != getegid())?;
        mkdirat(&stage, MASKS, Mode::RWXU).ok()?;
        chownat(&stage, MASKS, None, Some(unmapped), AtFlags::empty()).ok()?;
        chmodat(&stage, MASKS, Mode::RWXU | Mode::SGID, AtFlags::empty()).ok()?;
        let map = |ranges: Vec<(u32, u32)>| {
            ranges.iter().map(|(first, count)| format!("{first} {first} {count}\n")).collect()
        };
        Some((Self { users: map(users), groups: map(groups), capabilities: ROOT_KEEPS }, Some(stage)))
    }

    pub(super) fn map(&self, child: Pid) -> io::Result<()> {
        let write = |file: &str, text: &str| fs::write(format!("/proc/{}/{file}", child.as_raw_nonzero()), text);
        write("setgroups", "deny")?;
        write("uid_map", &self.users)?;
        write("gid_map", &self.groups)
    }
}

/// The first id and the length of each range that this process's own namespace has.
fn ranges(map: &str) -> Option<Vec<(u32, u32)>> {
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(str::parse);
        Some((numbers.next()?.ok()?, numbers.nth(1)?.ok()?))
    };
    fs::read_to_string(map).ok()?.lines().map(range).collect()
}
