//! What a sandbox takes from the moment in which it is built, apart from its design.
//!
//! Mounts and Landlock rights stick to inodes, and a process keeps what it has inherited. So a sandbox that was built
//! earlier is as good as a new one only while all of this is unchanged.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit};

use super::design::Design;
use super::step::{Action, Step};

/// The lines of a thread's status that its children inherit.
const INHERITED: [&str; 8] = ["Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed:"];
#[rustfmt::skip]
const RESOURCES: [Resource; 9] = [
    Resource::Cpu, Resource::Fsize, Resource::Data, Resource::Stack, Resource::Core, Resource::Nproc, Resource::Nofile,
    Resource::Memlock, Resource::As,
];

pub(super) struct Premises {
    /// Has an event once anything is mounted or unmounted.
    mounts: File,
    entries: Vec<(PathBuf, Option<Stamp>)>,
    heritage: Heritage,
}

/// A device, an inode, and a time that tells it from a later one of the same number.
type Stamp = (u32, u32, u64, i64, u32);

#[derive(PartialEq)]
struct Heritage {
    status: String,
    network: PathBuf,
    limits: [Rlimit; RESOURCES.len()],
    niceness: i32,
}

impl Premises {
    /// To be taken before the sandbox is started, on the thread that starts it.
    pub(super) fn of(design: &Design) -> io::Result<Self> {
        let mounts = File::open("/proc/thread-self/mounts")?;
        let places = design.steps.iter().flat_map(|Step(action, _)| match action {
            Action::Bind { from, to, .. } => [from.on_the_host(), to.on_the_host()],
            _ => [None; 2],
        });
        let paths = places.flatten().chain(design.rights.iter().map(|(path, _)| path.as_path()));
        let paths: BTreeSet<PathBuf> = paths.map(|path| Path::new("/").join(path)).collect();
        let entries = paths.into_iter().map(|path| (stamp(&path), path)).map(|(stamp, path)| (path, stamp)).collect();
        Ok(Self { mounts, entries, heritage: Heritage::of_this_thread()? })
    }

    /// Whether a sandbox that this thread started now would get the same.
    pub(super) fn hold(&self) -> bool {
        poll(&mut [PollFd::new(&self.mounts, PollFlags::PRI)], Some(&Timespec::default())) == Ok(0)
            && self.entries.iter().all(|(path, then)| stamp(path) == *then)
            && Heritage::of_this_thread().is_ok_and(|now| now == self.heritage)
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::BTIME | StatxFlags::CTIME;
    let entry = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT, wanted).ok()?;
    // A file can lose its mask and be linked under the same name again, which only its change time shows.
    let goes_by_birth = FileType::from_raw_mode(entry.stx_mode.into()).is_dir()
        && StatxFlags::from_bits_retain(entry.stx_mask).contains(StatxFlags::BTIME);
    let time = if goes_by_birth { entry.stx_btime } else { entry.stx_ctime };
    Some((entry.stx_dev_major, entry.stx_dev_minor, entry.stx_ino, time.tv_sec, time.tv_nsec))
}

impl Heritage {
    fn of_this_thread() -> io::Result<Self> {
        let mut status = Vec::with_capacity(4096);
        File::open("/proc/thread-self/status")?.read_to_end(&mut status)?;
        let is_inherited = |line: &&str| INHERITED.iter().any(|name| line.starts_with(name));
        Ok(Self {
            status: String::from_utf8_lossy(&status).lines().filter(is_inherited).collect(),
            network: std::fs::read_link("/proc/thread-self/ns/net")?,
            limits: RESOURCES.map(getrlimit),
            niceness: getpriority_process(None)?,
        })
    }
}
