//! The calls that come to the steward, and where each has its arguments.

use std::ffi::c_long;

use libc::AT_SYMLINK_NOFOLLOW as NOFOLLOW;
use rustix::io::Result;

use super::changes::Change;
use super::subject::Subject::{self, At, Descriptor, Path};
use super::{Answer, Steward};
use crate::native::broker::names::RENAMEAT;
use crate::native::broker::notice::Notice;

const FCHMODAT2: c_long = 452;

pub(in crate::native) struct Call {
    pub number: c_long,
    pub when: When,
    pub(super) serve: fn(&mut Steward, &Notice) -> Result<Answer>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::native) enum When {
    Always,
    /// Unless this argument has `O_PATH`. Such a descriptor gives nothing that doesn't come here.
    Opening(usize),
    /// If the sandbox shares the host's process ids, and this argument doesn't mean the caller.
    OnAnother(usize),
    /// If it shares them.
    Signalling,
}

const fn call(number: c_long, serve: fn(&mut Steward, &Notice) -> Result<Answer>) -> Call {
    Call { number, when: When::Always, serve }
}

const fn only(when: When, call: Call) -> Call {
    Call { when, ..call }
}

const fn on_process(number: c_long, when: When) -> Call {
    only(when, call(number, |it, n| it.on_process(n.int(0))))
}

const FIRST: Subject = At(0, 1);

#[rustfmt::skip]
pub(in crate::native) const CALLS: &[Call] = &[
    only(When::Opening(2), call(libc::SYS_openat, |it, n| it.open(n, FIRST, n.int(2), n.int(3)))),
    call(libc::SYS_execve, |it, n| it.look_at(n, Path(0), 0)),
    call(libc::SYS_execveat, |it, n| it.look_at(n, FIRST, n.int(4))),
    call(libc::SYS_inotify_add_watch, |it, n| it.look_at(n, Path(1), 0)),
    call(libc::SYS_getxattr, |it, n| it.look_at(n, Path(0), 0)),
    call(libc::SYS_lgetxattr, |it, n| it.look_at(n, Path(0), NOFOLLOW)),
    call(libc::SYS_mkdirat, |it, n| it.make(n, FIRST, n.int(2) & 0o7777 | libc::S_IFDIR as i32)),
    call(libc::SYS_mknodat, |it, n| it.make_node(n, FIRST, n.int(2))),
    call(libc::SYS_symlinkat, |it, n| it.make_link(n, At(1, 2))),
    call(libc::SYS_linkat, |it, n| it.link(n, [FIRST, At(2, 3)], n.int(4))),
    call(libc::SYS_unlinkat, |it, n| it.remove(n, FIRST, n.int(2))),
    call(RENAMEAT, |it, n| it.rename(n, [FIRST, At(2, 3)], 0)),
    call(libc::SYS_renameat2, |it, n| it.rename(n, [FIRST, At(2, 3)], n.int(4))),
    call(libc::SYS_truncate, |it, n| it.change(n, Path(0), 0, Change::Length)),
    call(libc::SYS_fchmod, |it, n| it.change(n, Descriptor(0), 0, Change::Mode(1))),
    call(libc::SYS_fchmodat, |it, n| it.change(n, FIRST, 0, Change::Mode(2))),
    call(FCHMODAT2, |it, n| it.change(n, FIRST, n.int(3), Change::Mode(2))),
    call(libc::SYS_fchown, |it, n| it.change(n, Descriptor(0), 0, Change::Owner(1))),
    call(libc::SYS_fchownat, |it, n| it.change(n, FIRST, n.int(4), Change::Owner(2))),
    call(libc::SYS_utimensat, |it, n| it.change(n, FIRST.or_descriptor(n), n.int(3), Change::Times(2, 1))),
    call(libc::SYS_setxattr, |it, n| it.change(n, Path(0), 0, Change::Attribute)),
    call(libc::SYS_lsetxattr, |it, n| it.change(n, Path(0), NOFOLLOW, Change::Attribute)),
    call(libc::SYS_fsetxattr, |it, n| it.change(n, Descriptor(0), 0, Change::Attribute)),
    call(libc::SYS_removexattr, |it, n| it.change(n, Path(0), 0, Change::NoAttribute)),
    call(libc::SYS_lremovexattr, |it, n| it.change(n, Path(0), NOFOLLOW, Change::NoAttribute)),
    call(libc::SYS_fremovexattr, |it, n| it.change(n, Descriptor(0), 0, Change::NoAttribute)),
    call(libc::SYS_socket, Steward::new_socket),
    call(libc::SYS_bind, Steward::bind),
    only(When::Signalling, call(libc::SYS_kill, |it, n| it.on_group_or_process(n.int(0)))),
    only(When::Signalling, call(libc::SYS_fcntl, |it, n| it.on_group_or_process(n.int(2)))),
    only(When::Signalling, call(libc::SYS_setpriority, |it, n| it.on_priority(n, libc::PRIO_PROCESS as i32))),
    only(When::Signalling, call(libc::SYS_ioprio_set, |it, n| it.on_priority(n, 1))),
    on_process(libc::SYS_tkill, When::Signalling),
    on_process(libc::SYS_tgkill, When::Signalling),
    on_process(libc::SYS_rt_sigqueueinfo, When::Signalling),
    on_process(libc::SYS_rt_tgsigqueueinfo, When::Signalling),
    on_process(libc::SYS_pidfd_open, When::Signalling),
    on_process(libc::SYS_prlimit64, When::OnAnother(0)),
    on_process(libc::SYS_sched_setaffinity, When::OnAnother(0)),
    on_process(libc::SYS_sched_setattr, When::OnAnother(0)),
    on_process(libc::SYS_sched_setparam, When::OnAnother(0)),
    on_process(libc::SYS_sched_setscheduler, When::OnAnother(0)),
    #[cfg(target_arch = "x86_64")] only(When::Opening(1), call(libc::SYS_open, |it, n| it.open(n, Path(0), n.int(1), n.int(2)))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_creat, |it, n| it.open(n, Path(0), libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, n.int(1))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_mkdir, |it, n| it.make(n, Path(0), n.int(1) & 0o7777 | libc::S_IFDIR as i32)),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_mknod, |it, n| it.make_node(n, Path(0), n.int(1))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_symlink, |it, n| it.make_link(n, Path(1))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_link, |it, n| it.link(n, [Path(0), Path(1)], 0)),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_unlink, |it, n| it.remove(n, Path(0), 0)),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_rmdir, |it, n| it.remove(n, Path(0), libc::AT_REMOVEDIR)),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_rename, |it, n| it.rename(n, [Path(0), Path(1)], 0)),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_chmod, |it, n| it.change(n, Path(0), 0, Change::Mode(1))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_chown, |it, n| it.change(n, Path(0), 0, Change::Owner(1))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_lchown, |it, n| it.change(n, Path(0), NOFOLLOW, Change::Owner(1))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_utime, |it, n| it.change(n, Path(0), 0, Change::Times(1, 0))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_utimes, |it, n| it.change(n, Path(0), 0, Change::Times(1, 1000))),
    #[cfg(target_arch = "x86_64")] call(libc::SYS_futimesat, |it, n| it.change(n, FIRST.or_descriptor(n), 0, Change::Times(2, 1000))),
];
