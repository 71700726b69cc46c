//! The guest's kernel and its mounts.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chroot, symlink};

use pinfold_wire::{MAX_TRANSFER, Order, TMP};

use super::sys;

pub const CGROUP: &str = "/sys/fs/cgroup/run";
/// A mount can't be made read-only while this is open through it, so it has one of its own.
pub const CGROUP_ENTRANCE: &str = "/cgroup/run/cgroup.procs";
const READ_ONLY: u32 = 1;
const NO_SETUID: u32 = 2;
const NO_DEVICES: u32 = 4;
const REMOUNT_THIS_ALONE: u32 = 32 | 4096;
const MOVE: u32 = 8192;
/// With only a loopback address, the C library would think that there is no IPv4 and look up no names.
const ALIAS: [u8; 4] = [198, 18, 0, 1];

const DEVICES: [(&str, u32); 7] = [
    ("null", 0x103),
    ("zero", 0x105),
    ("full", 0x107),
    ("random", 0x108),
    ("urandom", 0x109),
    ("tty", 0x500),
    ("ptmx", 0x502),
];

fn mount(source: &str, at: &str, flags: u32, options: &str) -> io::Result<()> {
    let [source, place, options] = [source, at, options].map(|text| CString::new(text).unwrap_or_default());
    let mounted = sys::mount(&source, &place, &source, flags, &options);
    mounted.map(drop).map_err(|error| io::Error::other(format!("can't mount {source:?} at {at}: {error}")))
}

/// All that is the same for every run, and so is in the snapshot.
pub fn boot() -> io::Result<()> {
    sys::set_umask(0)?;
    for (kind, at, options) in [
        ("devtmpfs", "/devices", ""),
        ("proc", "/proc", "hidepid=ptraceable"),
        ("sysfs", "/sys", ""),
        ("cgroup2", "/sys/fs/cgroup", ""),
        ("cgroup2", "/cgroup", ""),
        ("tmpfs", "/dev", "mode=755"),
        ("devpts", "/dev/pts", "mode=600"),
        ("tmpfs", "/dev/shm", "size=100%"),
    ] {
        fs::create_dir_all(at).and_then(|()| mount(kind, at, NO_SETUID, options))?;
    }
    let mut modules = Vec::from_iter(fs::read_dir("/modules")?.flatten().map(|entry| entry.path()));
    modules.sort();
    for module in modules {
        let loaded = sys::load_module(&File::open(&module)?);
        loaded.map_err(|error| io::Error::other(format!("can't load {}: {error}", module.display())))?;
        fs::remove_file(module)?;
    }
    for (name, number) in DEVICES {
        sys::make_device(&CString::new(format!("/dev/{name}"))?, number)?;
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }
    fs::create_dir(TMP).and_then(|()| fs::set_permissions(TMP, PermissionsExt::from_mode(0o1777)))?;
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu")?;
    [CGROUP, "/host"].into_iter().try_for_each(fs::create_dir)?;
    sys::raise_loopback(ALIAS).map(drop)
}

/// Makes this clone unlike the others, and mounts the host's files. Gives the device on which their requests come.
pub fn wake(order: &Order) -> io::Result<File> {
    sys::seed(&File::open("/dev/urandom")?, &order.seed)?;
    sys::set_clock(order.now)?;
    sys::set_hostname(&order.hostname)?;
    for setting in &order.cgroup {
        let setting = String::from_utf8_lossy(setting);
        setting.split_once('=').map(|(name, value)| fs::write(format!("{CGROUP}/{name}"), value)).transpose()?;
    }
    let device = File::options().read(true).write(true).open("/devices/fuse")?;
    let options =
        format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other,max_read={MAX_TRANSFER}", device.as_raw_fd());
    mount("fuse", "/host", NO_SETUID | NO_DEVICES, &options).map(|()| device)
}

/// Makes the host's files the root of this thread, and of those that it starts. The threads that carry the requests
/// keep the old one, or they could wait for themselves.
pub fn enter(is_confined: bool) -> io::Result<()> {
    sys::unshare_root()?;
    for own in ["/proc", "/sys", "/dev"] {
        mount(own, &format!("/host{own}"), MOVE, "")?;
    }
    std::env::set_current_dir("/host")?;
    mount(".", "/", MOVE, "").and_then(|()| chroot("."))?;
    let mut kernels = ["/proc", "/sys", "/sys/fs/cgroup", "/dev"].into_iter().filter(|_| is_confined);
    kernels.try_for_each(|own| mount("", own, REMOUNT_THIS_ALONE | READ_ONLY | NO_SETUID, ""))
}
