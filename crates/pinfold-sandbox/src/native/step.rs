//! The steps that build a sandbox. The host works them all out, so that the child only makes system calls.

use std::ffi::{CStr, CString, OsStr};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::pty::{self, OpenptFlags};

use super::slots::{Slot, Slots};
use super::{landlock, sys};

/// The flags of a mount that may be written.
pub(super) const WRITABLE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV.union(MountAttrFlags::MOUNT_ATTR_NOSUID);
pub(super) const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// A path under one of the three roots. No symlink on the way is followed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    root: Slot,
    path: CString,
}

impl Place {
    pub(super) fn view(path: impl AsRef<Path>) -> Self {
        Self::new(Slot::View, path.as_ref())
    }

    pub(super) fn stage(path: impl AsRef<Path>) -> Self {
        Self::new(Slot::Stage, path.as_ref())
    }

    pub(super) fn host(path: impl AsRef<Path>) -> Self {
        Self::new(Slot::Host, path.as_ref())
    }

    fn new(root: Slot, path: &Path) -> Self {
        let path = path.strip_prefix("/").unwrap_or(path).as_os_str();
        Self { root, path: c_string(if path.is_empty() { OsStr::new(".") } else { path }) }
    }

    pub(super) fn join(&self, name: impl AsRef<Path>) -> Self {
        Self::new(self.root, &self.as_path().join(name))
    }

    /// Its folder, and its name in that.
    pub(super) fn split(&self) -> (Self, CString) {
        let path = self.as_path();
        (Self::new(self.root, path.parent().unwrap_or(path)), c_string(path.file_name().unwrap_or_default()))
    }

    /// Its path from the host's root, unless it is on the stage.
    pub(super) fn on_the_host(&self) -> Option<&Path> {
        (self.root != Slot::Stage).then(|| self.as_path())
    }

    fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.path.as_bytes()))
    }

    pub(super) fn open(&self, slots: &Slots) -> Result<OwnedFd> {
        self.open_as(slots, OFlags::PATH)
    }

    pub(super) fn open_as(&self, slots: &Slots, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::openat2(slots.get(self.root)?, self.path.as_c_str(), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }
}

/// Text with a NUL in it becomes empty, which no call accepts as a name.
pub(super) fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).unwrap_or_default()
}

#[derive(Debug, PartialEq)]
pub(super) enum Entry {
    Folder(u32),
    File(u32, Vec<u8>),
    Link(CString),
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Parts from the host's mounts, puts `flags` on all of them, and opens the three roots.
    Begin {
        flags: MountAttrFlags,
        stage_size: Option<CString>,
    },
    Make {
        folder: Place,
        name: CString,
        entry: Entry,
    },
    SetMode {
        at: Place,
        mode: u32,
    },
    /// Mounts a copy of the tree at `from`, with `set` added to its flags and `clear` taken away.
    Bind {
        from: Place,
        to: Place,
        set: MountAttrFlags,
        clear: MountAttrFlags,
    },
    Mount {
        kind: &'static CStr,
        options: Vec<(&'static CStr, Option<CString>)>,
        to: Place,
        flags: MountAttrFlags,
    },
    /// Gives Landlock rights on a file, and on all beneath it.
    Allow {
        at: Place,
        bits: u64,
    },
    Open {
        at: Place,
        slot: Slot,
    },
    Loopback {
        alias: Option<(Ipv4Addr, Ipv4Addr)>,
    },
    /// Makes a socket in the sandbox's network. With an address, it serves there.
    Socket {
        slot: Slot,
        family: AddressFamily,
        kind: SocketType,
        address: Option<SocketAddr>,
    },
    Terminal {
        multiplexer: Place,
    },
}

/// When a step may fail without harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Always,
    /// Its file may have gone since the survey.
    IfPresent,
    /// It only adds a convenience.
    Optional,
}

#[derive(Debug, PartialEq)]
pub(super) struct Step(pub Action, pub Need);

impl Step {
    /// Runs in a child that shares the host's memory, so it must not allocate, lock or unwind.
    pub(super) fn run(&self, slots: &Slots) -> Result<()> {
        match (self.0.run(slots), self.1) {
            (Err(Errno::NOENT), Need::IfPresent) | (Err(_), Need::Optional) => Ok(()),
            (result, _) => result,
        }
    }
}

impl Action {
    fn run(&self, slots: &Slots) -> Result<()> {
        match self {
            Self::Begin { flags, stage_size } => begin(slots, *flags, stage_size.as_deref()),
            Self::Make { folder, name, entry } if folder.path == c"." => make(slots.get(folder.root)?, name, entry),
            Self::Make { folder, name, entry } => make(folder.open(slots)?.as_fd(), name, entry),
            Self::SetMode { at, mode } => {
                fs::chmodat(slots.get(at.root)?, at.path.as_c_str(), Mode::from_raw_mode(*mode), AtFlags::empty())
            }
            Self::Bind { from, to, set, clear } => {
                let copy = copy_tree(from.open(slots)?.as_fd())?;
                sys::set_mount_flags(copy.as_fd(), *set, *clear)?;
                attach(copy.as_fd(), to.open(slots)?.as_fd())
            }
            Self::Mount { kind, options, to, flags } => {
                let options = options.iter().map(|(key, value)| (*key, value.as_deref()));
                attach(new_mount(kind, options, *flags)?.as_fd(), to.open(slots)?.as_fd())
            }
            Self::Allow { at, bits } => landlock::allow(slots.get(Slot::Ruleset)?, at.open(slots)?.as_fd(), *bits),
            Self::Open { at, slot } => slots.put(*slot, at.open_as(slots, OFlags::RDONLY)?),
            Self::Loopback { alias } => sys::raise_loopback(*alias),
            Self::Socket { slot, family, kind, address } => {
                let socket = net::socket_with(*family, *kind, SocketFlags::CLOEXEC, None)?;
                if let Some(address) = address {
                    net::bind(&socket, address)?;
                    if *kind == SocketType::STREAM {
                        net::listen(&socket, 512)?;
                    }
                }
                slots.put(*slot, socket)
            }
            Self::Terminal { multiplexer } => {
                let master = multiplexer.open_as(slots, OFlags::RDWR | OFlags::NOCTTY)?;
                pty::unlockpt(&master)?;
                let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
                slots.put(Slot::Terminal, pty::ioctl_tiocgptpeer(&master, flags)?)?;
                slots.put(Slot::Master, master)
            }
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Begin { .. } => f.write_str("mount anything in a user namespace"),
            Self::Make { folder, name, .. } => write!(f, "make {name:?} in {:?}", folder.path),
            Self::SetMode { at, .. } => write!(f, "close {:?}", at.path),
            Self::Bind { to, .. } => write!(f, "mount over {:?}", Path::new("/").join(to.as_path())),
            Self::Mount { kind, .. } => write!(f, "mount a new {}", kind.to_string_lossy()),
            Self::Allow { at, .. } | Self::Open { at, .. } => write!(f, "open {:?}", Path::new("/").join(at.as_path())),
            Self::Loopback { .. } | Self::Socket { .. } => f.write_str("set up a private network"),
            Self::Terminal { .. } => f.write_str("make a terminal"),
        }
    }
}

fn begin(slots: &Slots, flags: MountAttrFlags, stage_size: Option<&CStr>) -> Result<()> {
    mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let open = |at, path: &CStr| fs::openat(at, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    slots.put(Slot::View, open(CWD, c"/")?)?;
    slots.put(Slot::Mounts, open(CWD, c"/proc/self/ns/mnt")?)?;
    let view = slots.get(Slot::View)?;
    slots.put(Slot::Host, copy_tree(view)?)?;
    sys::set_mount_flags(view, flags, MountAttrFlags::empty())?;
    if slots.get(Slot::Stage).is_err() {
        slots.put(Slot::Stage, new_stage(stage_size)?)?;
    }
    // The private /dev is mounted over the stage later, after which only descriptors lead there.
    let stage = slots.get(Slot::Stage)?;
    attach(stage, open(view, c"dev")?.as_fd())?;
    make(stage, c"host", &Entry::Folder(0o700))?;
    attach(slots.get(Slot::Host)?, open(stage, c"host")?.as_fd())?;
    // An overlay's options name its layers from here.
    rustix::process::fchdir(stage)
}

pub(super) fn new_stage(size: Option<&CStr>) -> Result<OwnedFd> {
    let options = [(c"mode", Some(c"700")), (c"size", size)];
    new_mount(c"tmpfs", options.into_iter().filter(|(_, value)| value.is_some()), WRITABLE)
}

fn new_mount<'a>(
    kind: &CStr,
    options: impl Iterator<Item = (&'a CStr, Option<&'a CStr>)>,
    flags: MountAttrFlags,
) -> Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        match value {
            Some(value) => mount::fsconfig_set_string(&context, key, value)?,
            None => mount::fsconfig_set_flag(&context, key)?,
        }
    }
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

pub(super) fn copy_tree(from: BorrowedFd<'_>) -> Result<OwnedFd> {
    let whole = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH;
    mount::open_tree(from, c"", whole | OpenTreeFlags::OPEN_TREE_CLOEXEC)
}

fn attach(tree: BorrowedFd<'_>, at: BorrowedFd<'_>) -> Result<()> {
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(tree, c"", at, c"", by_descriptor)
}

fn make(folder: BorrowedFd<'_>, name: &CStr, entry: &Entry) -> Result<()> {
    match entry {
        Entry::Folder(mode) => fs::mkdirat(folder, name, Mode::from_raw_mode(*mode)),
        Entry::Link(target) => fs::symlinkat(target.as_c_str(), folder, name),
        Entry::File(mode, content) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = fs::openat(folder, name, flags, Mode::from_raw_mode(*mode))?;
            let whole = content.is_empty() || rustix::io::write(file, content)? == content.len();
            if whole { Ok(()) } else { Err(Errno::NOSPC) }
        }
    }
}
