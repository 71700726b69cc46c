//! One system call that waits for the broker's answer.

#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::ffi::{OsString, c_long, c_ulong};
use std::fs::{self, File};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

pub(super) use crate::files::path_of;
use crate::native::sandbox::Sandbox;
use crate::native::slots::Slot;
use crate::native::sys::check;
use crate::native::ushered::Usher;

const PATH_MAX: usize = libc::PATH_MAX as usize;
/// No page is smaller, so a read that stays within such a block can't run into an unmapped one.
const BLOCK: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Reply {
    /// The kernel carries the call out, under the sandbox's own restrictions.
    Continue,
    Return(i64),
}

/// One that is dropped without a reply fails with `EAGAIN`.
pub(super) struct Notice {
    notices: Arc<OwnedFd>,
    raw: libc::seccomp_notif,
    is_answered: Cell<bool>,
    /// Opens the caller's memory, where no system call for that may be used.
    usher: Option<Arc<Usher>>,
    memory: OnceCell<Result<File>>,
    status: OnceCell<String>,
}

/// Asks the kernel to switch straight between the caller and the broker, where it can.
pub(super) fn wake_in_step(notices: BorrowedFd<'_>) {
    // SAFETY: The request takes its flag by value.
    unsafe { libc::ioctl(notices.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1_u64) };
}

impl Notice {
    pub(super) fn receive(notices: &Arc<OwnedFd>, usher: Option<Arc<Usher>>) -> Result<Self> {
        // SAFETY: The struct is plain data, which the kernel wants zeroed and then fills in.
        let raw = unsafe {
            let mut raw: libc::seccomp_notif = mem::zeroed();
            check(libc::ioctl(notices.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut raw))?;
            raw
        };
        let (memory, status) = Default::default();
        Ok(Self { notices: Arc::clone(notices), raw, is_answered: Cell::new(false), usher, memory, status })
    }

    pub(super) fn reply(&self, reply: Result<Reply>) {
        let (val, error, flags) = match reply {
            Ok(Reply::Continue) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::Return(value)) => (value, 0, 0),
            Err(errno) => (0, -errno.raw_os_error(), 0),
        };
        if !self.is_answered.replace(true) {
            let response = libc::seccomp_notif_resp { id: self.raw.id, val, error, flags };
            // SAFETY: The request reads one response. It fails only if the caller has died.
            unsafe { libc::ioctl(self.notices.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
        }
    }

    /// Gives the caller a copy of `fd`, as a new descriptor or in place of one.
    pub(super) fn install(&self, fd: BorrowedFd<'_>, in_place_of: Option<i32>, cloexec: bool) -> Result<i32> {
        self.add(fd, in_place_of.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD), in_place_of, cloexec)
    }

    /// Answers with a copy of `fd`, as a call with these flags would make it.
    pub(super) fn give(&self, fd: impl AsFd, flags: OFlags) -> Result<Reply> {
        let number = self.add(fd.as_fd(), libc::SECCOMP_ADDFD_FLAG_SEND, None, flags.contains(OFlags::CLOEXEC))?;
        self.is_answered.set(true);
        Ok(Reply::Return(number.into()))
    }

    fn add(&self, fd: BorrowedFd<'_>, flags: c_ulong, in_place_of: Option<i32>, cloexec: bool) -> Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id: self.raw.id,
            flags: flags as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: in_place_of.unwrap_or(0) as u32,
            newfd_flags: if cloexec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: The request reads one such struct.
        check(unsafe { libc::ioctl(self.notices.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request) })
            .map(|fd| fd as i32)
    }

    /// `value`, if the caller still waits. Otherwise its process id may have passed to another, whose `value` that is.
    fn if_waiting<T>(&self, value: T) -> Result<T> {
        // SAFETY: The request reads one id.
        check(unsafe {
            libc::ioctl(self.notices.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const self.raw.id)
        })
        .map(|_| value)
    }

    pub(super) fn number(&self) -> c_long {
        self.raw.data.nr.into()
    }

    pub(super) fn argument(&self, number: usize) -> u64 {
        self.raw.data.args.get(number).copied().unwrap_or(0)
    }

    pub(super) fn int(&self, number: usize) -> i32 {
        self.argument(number) as i32
    }

    /// A file of the caller's under `/proc`.
    pub(super) fn about(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.raw.pid).into()
    }

    /// The link to its folder, or to one of its descriptors.
    pub(super) fn link_to(&self, fd: i32) -> PathBuf {
        if fd == libc::AT_FDCWD { self.about("cwd") } else { self.about(&format!("fd/{fd}")) }
    }

    fn status(&self, key: &str) -> Result<&str> {
        let read = || String::from_utf8_lossy(&fs::read(self.about("status")).unwrap_or_default()).into_owned();
        self.status.get_or_init(read).lines().find_map(|line| line.strip_prefix(key)).ok_or(Errno::SRCH)
    }

    /// One of its ids, as the host knows it or as it does `inside` its own namespace.
    pub(super) fn own_id(&self, key: &str, inside: bool) -> Result<u32> {
        let mut ids = self.status(key)?.split_whitespace();
        if inside { ids.last() } else { ids.next() }.and_then(|id| id.parse().ok()).ok_or(Errno::SRCH)
    }

    /// `mode` under its umask.
    pub(super) fn masked(&self, mode: i32) -> Result<Mode> {
        let umask = u32::from_str_radix(self.status("Umask:")?.trim(), 8).map_err(|_| Errno::SRCH)?;
        Ok(Mode::from_raw_mode(mode as u32 & !umask))
    }

    fn memory(&self) -> Result<&File> {
        let open = || match self.usher.as_ref().filter(|usher| usher.is_apart()) {
            Some(usher) => usher.memory(self.own_id("NSpid:", true)?).map(File::from),
            None => File::options().read(true).write(true).open(self.about("mem")).map_err(|_| Errno::ACCESS),
        };
        self.memory.get_or_init(|| self.if_waiting(open()?)).as_ref().map_err(|errno| *errno)
    }

    /// A copy of the descriptor that an argument names.
    pub(super) fn descriptor(&self, number: usize) -> Result<OwnedFd> {
        let open = |pid: u32| pidfd_open(Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?, PidfdFlags::empty());
        // The caller may be a thread other than its process's first.
        let process = open(self.raw.pid).or_else(|_| open(self.own_id("NStgid:", false)?))?;
        pidfd_getfd(self.if_waiting(process)?, self.int(number), PidfdGetfdFlags::empty())
    }

    fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0_u8; length];
        if self.usher.is_some() {
            return self.memory()?.read_exact_at(&mut bytes, address).map(|()| bytes).map_err(|_| Errno::FAULT);
        }
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // SAFETY: The kernel writes at most `length` bytes here. The other address is in the caller.
        let count =
            unsafe { libc::process_vm_readv(self.raw.pid as i32, &raw const local, 1, &raw const remote, 1, 0) };
        if check(count as c_long)? as usize == length { self.if_waiting(bytes) } else { Err(Errno::FAULT) }
    }

    /// The bytes that an argument points at.
    pub(super) fn bytes(&self, number: usize, length: usize) -> Result<Vec<u8>> {
        self.read(self.argument(number), length)
    }

    /// The path that an argument points at.
    pub(super) fn path(&self, number: usize) -> Result<PathBuf> {
        let mut path = Vec::new();
        while path.len() < PATH_MAX {
            let address = self.argument(number).wrapping_add(path.len() as u64);
            path.extend(self.read(address, (BLOCK - address % BLOCK).min(512) as usize)?);
            if let Some(end) = path.iter().position(|byte| *byte == 0) {
                path.truncate(end);
                return Ok(OsString::from_vec(path).into());
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// Writes where an argument points.
    pub(super) fn write(&self, number: usize, bytes: &[u8]) -> Result<()> {
        self.memory()?.write_all_at(bytes, self.argument(number)).map_err(|_| Errno::FAULT)
    }

    /// Makes `path` absolute, from the caller's folder or from the one that `folder` is a descriptor of.
    pub(super) fn absolute(&self, folder: i32, path: &Path) -> Result<PathBuf> {
        if path.is_absolute() {
            return Ok(path.to_owned());
        }
        Ok(fs::read_link(self.link_to(folder)).map_err(|_| Errno::BADF)?.join(path))
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.reply(Err(Errno::AGAIN));
    }
}

/// Follows an absolute path as the sandbox would. Gives the file, and its path without symlinks.
pub(super) fn follow(sandbox: &Sandbox, path: &Path) -> Result<(OwnedFd, PathBuf)> {
    let (view, flags) = (sandbox.slots.get(Slot::View)?, OFlags::PATH | OFlags::CLOEXEC);
    let open = || openat2(view, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    // A lookup through `..` gives up if anything on the machine is renamed meanwhile.
    let file = std::iter::repeat_with(open).take(16).find(|file| !matches!(file, Err(Errno::AGAIN)));
    let file = file.unwrap_or(Err(Errno::AGAIN))?;
    let real = fs::read_link(path_of(&file)).map_err(|_| Errno::NOENT)?;
    Ok((file, real))
}

/// Whether a file is in one of the sandbox's private folders.
pub(super) fn is_private(sandbox: &Sandbox, file: &OwnedFd) -> Result<bool> {
    Ok(sandbox.init.usher.is_none()
        && rustix::fs::fstat(file)?.st_dev == rustix::fs::fstat(sandbox.slots.get(Slot::Stage)?)?.st_dev)
}
