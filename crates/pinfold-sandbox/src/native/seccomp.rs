//! The seccomp filter. It refuses the calls that could undo the sandbox or reach past it, and sends those that
//! need a judgement to the broker. Everything else is the business of the namespaces and of Landlock.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_long;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::io::{Errno, Result};

use super::broker::{CALLS, FORKS, NAME_CALLS, When};
use super::sys::descriptor;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;
const OPEN_TREE_ATTR: c_long = 467;
/// `setxattrat`. It and any later call could use a file in a way that a steward doesn't know.
const FIRST_UNKNOWN: u32 = 463;

/// Mounts, other namespaces, the kernel's own machinery, and the keyring, which no namespace separates.
#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_chroot, libc::SYS_open_tree, OPEN_TREE_ATTR,
    libc::SYS_move_mount, libc::SYS_fsopen, libc::SYS_fsconfig, libc::SYS_fsmount, libc::SYS_fspick,
    libc::SYS_mount_setattr, libc::SYS_setns, libc::SYS_open_by_handle_at, libc::SYS_fanotify_init,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_syslog, libc::SYS_acct,
    libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module, libc::SYS_kexec_load, libc::SYS_reboot,
    libc::SYS_swapon, libc::SYS_swapoff, libc::SYS_quotactl, libc::SYS_quotactl_fd,
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl,
];

/// With no namespace, these would reach the host's objects.
#[rustfmt::skip]
const SHARED_OBJECTS: &[c_long] = &[
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop,
    libc::SYS_semctl, libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl, libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// `ioctl`s that change a file through a descriptor for reading: its flags, version, verity and encryption. Then those
/// that aim a socket's signals.
const BY_IOCTL: [u32; 8] =
    [0x4008_6602, 0x4004_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685, 0x800c_6613, 0x8901, 0x8902];
const TYPING: [i32; 2] = [libc::TIOCSTI as i32, libc::TIOCLINUX as i32];
const F_SETOWN_EX: i32 = 15;

/// These take their arguments where a filter can't see them. Told that they don't exist, libraries use the older ones.
const ABSENT: [c_long; 4] =
    [libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// What differs from one sandbox's filter to the next.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Options {
    pub allow_subprocess: bool,
    /// Whether Landlock keeps outside Unix sockets away. If not, a datagram could be sent to one without connecting.
    pub kernel_guards_sockets: bool,
    /// Whether the broker sees files being created and removed.
    pub watch_names: bool,
    /// Whether it also sees files being opened for writing alone.
    pub watch_writes: bool,
    /// Whether it sees all of that, and every other opening too.
    pub watch_all: bool,
    /// Whether the set of CPUs must stay as it was set.
    pub fix_affinity: bool,
    /// Whether a steward makes its calls on files and sockets.
    pub is_ushered: bool,
    /// Whether it has no namespace, and so shares the host's process ids and System V objects.
    pub is_bare: bool,
}

pub(crate) struct Filter(Vec<sock_filter>);

type Code = Vec<sock_filter>;

impl Filter {
    pub(crate) fn new(options: Options) -> Self {
        let mut calls: Vec<(c_long, Code)> = FORBIDDEN.iter().map(|call| (*call, fail(libc::EPERM))).collect();
        calls.extend(ABSENT.map(|call| (call, fail(libc::ENOSYS))));
        calls.extend([libc::SYS_connect, libc::SYS_listen].map(|call| (call, answer(BROKER))));
        let fork = answer(if options.allow_subprocess { ALLOW } else { BROKER });
        calls.extend(FORKS.iter().filter(|call| **call != libc::SYS_clone).map(|call| (*call, fork.clone())));
        let thread = choose(0, BPF_JSET, libc::CLONE_THREAD, answer(ALLOW), fork);
        calls.push((libc::SYS_clone, choose(0, BPF_JSET, NAMESPACES, fail(libc::EPERM), thread)));
        calls.push((libc::SYS_unshare, choose(0, BPF_JSET, NAMESPACES, fail(libc::EPERM), answer(ALLOW))));
        // Both type into a terminal, whose shell would run what they type.
        calls.push((libc::SYS_ioctl, among(1, &TYPING, &fail(libc::EPERM), answer(ALLOW))));
        calls.push((libc::SYS_socket, sockets(options, fail(libc::EACCES), answer(ALLOW))));
        calls.push((libc::SYS_socketpair, sockets(options, answer(BROKER), answer(ALLOW))));
        if options.fix_affinity {
            calls.push((libc::SYS_sched_setaffinity, fail(0)));
        }
        for call in NAME_CALLS.iter().filter(|_| options.watch_names || options.watch_all) {
            let watched = libc::O_CREAT | if options.watch_writes { libc::O_WRONLY } else { 0 };
            let creating = |flags| choose(flags, BPF_JSET, watched, answer(BROKER), answer(ALLOW));
            calls.push((
                call.number,
                call.open_flags().filter(|_| !options.watch_all).map_or_else(|| answer(BROKER), creating),
            ));
        }
        calls.extend(options.is_ushered.then(|| for_a_steward(options)).into_iter().flatten());
        // Of two entries for one call, the later counts.
        let calls = Vec::from_iter(BTreeMap::from_iter(calls));

        // Another architecture numbers its calls otherwise, as does x32 with its high bit.
        let unknown = if options.is_ushered { FIRST_UNKNOWN } else { 0x4000_0000 };
        let known = branch(BPF_JGE, unknown, fail(libc::ENOSYS), search(&calls));
        let native = [vec![load(0)], known].concat();
        Self([vec![load(4)], branch(BPF_JEQ, ARCHITECTURE, native, answer(libc::SECCOMP_RET_KILL_PROCESS))].concat())
    }

    /// Its instructions, as the kernel takes them.
    pub(crate) fn instructions(&self) -> impl Iterator<Item = u64> {
        self.0
            .iter()
            .map(|it| u64::from(it.code) | u64::from(it.jt) << 16 | u64::from(it.jf) << 24 | u64::from(it.k) << 32)
    }

    /// Puts this process under the filter, and returns the descriptor on which its calls reach the broker.
    pub(super) fn install(&self) -> Result<OwnedFd> {
        let length = self.0.len().try_into().map_err(|_| Errno::TOOBIG)?;
        let program = libc::sock_fprog { len: length, filter: self.0.as_ptr().cast_mut() };
        // A signal must not restart a call that the broker has already carried out.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: The kernel only reads the program, within its length, and returns a new descriptor.
        unsafe {
            descriptor(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program))
        }
    }
}

fn for_a_steward(options: Options) -> Vec<(c_long, Code)> {
    let is_needed = |when| options.is_bare || matches!(when, When::Always | When::Opening(_));
    let code = |when| match when {
        When::Always | When::Signalling => answer(BROKER),
        When::Opening(flags) => choose(flags, BPF_JSET, libc::O_PATH, answer(ALLOW), answer(BROKER)),
        When::OnAnother(id) => choose(id, BPF_JEQ, 0, answer(ALLOW), answer(BROKER)),
    };
    let mut calls: Vec<_> =
        CALLS.iter().filter(|call| is_needed(call.when)).map(|it| (it.number, code(it.when))).collect();
    let requests: Vec<i32> = BY_IOCTL.map(u32::cast_signed).into_iter().chain(TYPING).collect();
    // The broker couldn't read the arguments of a process that has made itself undumpable.
    let undumpable = choose(0, BPF_JEQ, libc::PR_SET_DUMPABLE, fail(0), answer(ALLOW));
    calls.extend([
        (libc::SYS_openat2, fail(libc::ENOSYS)),
        (libc::SYS_socket, sockets(options, fail(libc::EACCES), answer(BROKER))),
        (libc::SYS_ioctl, among(1, &requests, &fail(libc::EPERM), answer(ALLOW))),
        (libc::SYS_prctl, undumpable),
    ]);
    // Fast Open connects without `connect`.
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        calls.push((call, choose(flags, BPF_JSET, libc::MSG_FASTOPEN, fail(libc::EOPNOTSUPP), answer(ALLOW))));
    }
    if options.is_bare {
        let by_struct = choose(1, BPF_JEQ, F_SETOWN_EX, fail(libc::EPERM), answer(ALLOW));
        calls.push((libc::SYS_fcntl, choose(1, BPF_JEQ, libc::F_SETOWN, answer(BROKER), by_struct)));
        calls.extend(SHARED_OBJECTS.iter().map(|call| (*call, fail(libc::ENOSYS))));
    }
    calls.extend(options.fix_affinity.then(|| (libc::SYS_sched_setaffinity, fail(0))));
    calls
}

/// Only the families that a network namespace or the broker confines. vsock, for one, ignores namespaces.
fn sockets(options: Options, on_unix_datagram: Code, allowed: Code) -> Code {
    let unix = match options.kernel_guards_sockets {
        true => allowed.clone(),
        // Of the types that Unix sockets have, SOCK_DGRAM and its alias SOCK_RAW are those with this bit.
        false => choose(1, BPF_JSET, libc::SOCK_DGRAM, on_unix_datagram, allowed.clone()),
    };
    let routes = choose(2, BPF_JEQ, libc::NETLINK_ROUTE, allowed.clone(), fail(libc::EPROTONOSUPPORT));
    let rest = among(0, &[libc::AF_INET, libc::AF_INET6], &allowed, fail(libc::EAFNOSUPPORT));
    choose(0, BPF_JEQ, libc::AF_UNIX, unix, choose(0, BPF_JEQ, libc::AF_NETLINK, routes, rest))
}

/// A binary search for the call's number, which is loaded.
fn search(calls: &[(c_long, Code)]) -> Code {
    match calls.split_at(calls.len() / 2) {
        ([], [(call, code)]) => branch(BPF_JEQ, *call as u32, code.clone(), answer(ALLOW)),
        (low, high @ [(pivot, _), ..]) => branch(BPF_JGE, *pivot as u32, search(high), search(low)),
        (_, []) => answer(ALLOW),
    }
}

fn among(argument: usize, values: &[i32], then: &Code, otherwise: Code) -> Code {
    values.iter().fold(otherwise, |rest, value| choose(argument, BPF_JEQ, *value, then.clone(), rest))
}

/// Branches on the low half of an argument, which is all that the kernel reads of each one that is tested here.
fn choose(argument: usize, test: u32, value: i32, then: Code, otherwise: Code) -> Code {
    [vec![load(16 + 8 * argument as u32)], branch(test, value as u32, then, otherwise)].concat()
}

/// Both arms end in an answer.
fn branch(test: u32, k: u32, then: Code, otherwise: Code) -> Code {
    let jump = |jt, jf| sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k };
    let head = match u8::try_from(then.len()) {
        Ok(length) => vec![jump(0, length)],
        Err(_) => vec![jump(1, 0), statement(BPF_JMP | BPF_JA, then.len() as u32)],
    };
    [head, then, otherwise].concat()
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn answer(action: u32) -> Code {
    vec![statement(BPF_RET, action)]
}

fn fail(errno: i32) -> Code {
    answer(libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
