//! The system calls that `rustix` lacks. None of them allocates, so a child that shares memory may use them.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{mem, ptr};

use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

/// Turns the C convention for errors into a `Result`.
pub(super) fn check(returned: impl Into<c_long>) -> Result<c_long> {
    match returned.into() {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

/// Takes over the descriptor that a system call returned.
///
/// # Safety
///
/// `returned` is -1, or a new descriptor that nothing else owns.
pub(super) unsafe fn descriptor(returned: impl Into<c_long>) -> Result<OwnedFd> {
    // SAFETY: The caller's promise.
    check(returned).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

/// Sets and clears flags on a mount and on all beneath it.
pub(super) fn set_mount_flags(mount: BorrowedFd<'_>, set: MountAttrFlags, clear: MountAttrFlags) -> Result<()> {
    // The kernel's `mount_attr`: set, clear, propagation and a namespace.
    let attributes: [u64; 4] = [set.bits().into(), clear.bits().into(), 0, 0];
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: The path and the attributes outlive the call, and the size is theirs.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}

/// Brings the loopback interface up, with a further address and netmask if one is given.
pub(super) fn raise_loopback(alias: Option<(Ipv4Addr, Ipv4Addr)>) -> Result<()> {
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let configure = |request, name: &[u8], address: Option<Ipv4Addr>| {
        // SAFETY: `ifreq` is plain data, for which zero is valid.
        let mut interface: libc::ifreq = unsafe { mem::zeroed() };
        interface.ifr_name.iter_mut().zip(name).for_each(|(to, from)| *to = *from as libc::c_char);
        match address.map(|address| address.octets().map(|byte| byte as libc::c_char)) {
            Some([a, b, c, d]) => {
                let sa_data = [0, 0, a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0];
                interface.ifr_ifru.ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
            }
            None => interface.ifr_ifru.ifru_flags = libc::IFF_UP as _,
        }
        // SAFETY: Each of these requests reads one `ifreq`.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &interface) }).map(drop)
    };
    configure(libc::SIOCSIFFLAGS, b"lo", None)?;
    alias.map_or(Ok(()), |(address, mask)| {
        configure(libc::SIOCSIFADDR, b"lo:1", Some(address))?;
        configure(libc::SIOCSIFNETMASK, b"lo:1", Some(mask))
    })
}

/// The file that a Unix socket is bound to. It takes `CAP_NET_ADMIN` over the socket's network.
pub(super) fn socket_file(socket: BorrowedFd<'_>) -> Result<OwnedFd> {
    const SIOCUNIXFILE: u32 = 0x89e0;
    // SAFETY: The request takes no argument, and returns a new descriptor.
    unsafe { descriptor(libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE as _)) }
}

/// Connects to an address given as the bytes of a `sockaddr`.
pub(super) fn connect_raw(socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
    // SAFETY: The kernel copies `address` within its length, and needs no alignment.
    check(unsafe { libc::syscall(libc::SYS_connect, socket.as_raw_fd(), address.as_ptr(), address.len()) }).map(drop)
}

/// Binds to an address given likewise.
pub(super) fn bind_raw(socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
    // SAFETY: As for `connect_raw`.
    check(unsafe { libc::syscall(libc::SYS_bind, socket.as_raw_fd(), address.as_ptr(), address.len()) }).map(drop)
}

/// Blocks every signal on this thread until it is dropped, so that a child starts with them blocked.
pub(super) struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    pub(super) fn new() -> Self {
        // SAFETY: A signal set is plain data, and both outlive the calls.
        unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
            Self(before)
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: The set is the one that the kernel filled in.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, ptr::null_mut()) };
    }
}

/// Gives every signal its default action, so that none of the host's handlers can run in a child.
pub(super) fn reset_signals() {
    let default = [0_u64; 4];
    for signal in (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
        // SAFETY: An all-zero kernel `sigaction` is `SIG_DFL`.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default, ptr::null::<u8>(), size_of::<u64>()) };
    }
}

pub(super) fn unblock_signals() -> Result<()> {
    // SAFETY: The kernel reads one empty set of the size given.
    check(unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &0_u64, ptr::null::<u8>(), size_of::<u64>())
    })
    .map(drop)
}

/// Leaves the descriptor table that is shared with the host, and lets only `keep`, as 0, 1 and 2, survive an exec.
pub(super) fn keep_only(keep: [BorrowedFd<'_>; 3]) -> Result<()> {
    const UNSHARE_AND_CLOEXEC: u32 = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: This closes nothing, and from here on the table is this process's alone.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, UNSHARE_AND_CLOEXEC) })?;
    // Copies first, in case one of `keep` is itself 0, 1 or 2.
    let [input, output, error] = keep.map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, 3));
    rustix::stdio::dup2_stdin(input?)?;
    rustix::stdio::dup2_stdout(output?)?;
    rustix::stdio::dup2_stderr(error?)
}

/// The most memory that this process has held, in KiB.
pub(super) fn own_peak_memory() -> u64 {
    // SAFETY: `rusage` is plain data, and the kernel fills in one.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage.ru_maxrss as u64
    }
}
