//! Unix sockets. A sandbox reaches its own, and those outside that an allow names.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pinfold_policy::{Decision, ResolvedPath, Target, Verdict};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, fstat, openat2, statx};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::time::{ClockId, clock_gettime};

use super::Broker;
use super::notice::{Notice, Reply, follow, is_private, path_of};
use crate::native::sys;
use crate::report::lock;

/// How many of the sandbox's listening sockets are remembered, outside its private folders.
const MAX_OWN: usize = 128;

/// The C library tries these for every lookup of a user or a host, and does without.
pub(crate) const ROUTINE: [&str; 5] = ["/run/nscd", "/var/run/nscd", "/run/systemd", "/var/lib/sss", "/dev/log"];

/// The sockets on which the sandbox listens.
pub(super) struct OwnSockets {
    /// Held open, so that no other file gets the same inode number.
    files: VecDeque<OwnedFd>,
    /// Abstract names, each with the inode of its socket.
    names: VecDeque<(Vec<u8>, u64)>,
    started: (i64, i64),
}

impl OwnSockets {
    pub(super) fn new() -> Self {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        // The command is running already, and file times are coarse.
        Self { files: VecDeque::new(), names: VecDeque::new(), started: (now.tv_sec - 1, now.tv_nsec) }
    }

    fn is_new(&self, file: &OwnedFd) -> bool {
        statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME)
            .is_ok_and(|file| (file.stx_btime.tv_sec, file.stx_btime.tv_nsec.into()) >= self.started)
    }

    fn has_file(&self, file: &OwnedFd) -> bool {
        let identity = |file| fstat(file).ok().map(|file| (file.st_dev, file.st_ino));
        identity(file).is_some_and(|wanted| self.files.iter().any(|own| identity(own) == Some(wanted)))
    }

    /// A name is free for anyone once its socket is closed, so that socket must still be listed.
    fn has_name(&self, name: &[u8]) -> bool {
        let Some((_, inode)) = self.names.iter().rfind(|(own, _)| own == name) else { return false };
        let (table, inode) = (fs::read("/proc/net/unix").unwrap_or_default(), inode.to_string());
        String::from_utf8_lossy(&table).lines().any(|line| line.split_whitespace().nth(6) == Some(&inode))
    }
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == MAX_OWN {
        list.pop_front();
    }
    list.push_back(item);
}

impl Broker {
    /// Notes a socket that is about to listen as the sandbox's own. A steward knows where that was `bound`.
    pub(super) fn adopt_unix(&self, notice: &Notice, socket: &OwnedFd, bound: Option<PathBuf>) {
        let Some(address) = net::getsockname(socket).ok().and_then(|any| SocketAddrUnix::try_from(any).ok()) else {
            return;
        };
        let mut own = lock(&self.own_sockets);
        if let (Some(name), Ok(socket)) = (address.abstract_name(), fstat(socket)) {
            remember(&mut own.names, (name.to_vec(), socket.st_ino));
        } else if let Some(path) = address.path_bytes() {
            // The path may lead elsewhere by now. Where the kernel won't name the file, it must at least be new.
            let by_path = || {
                let spelled = || notice.absolute(libc::AT_FDCWD, Path::new(OsStr::from_bytes(path))).ok();
                let path = if self.steward.is_some() { bound } else { spelled() }?;
                let (folder, _) = follow(&self.sandbox, path.parent()?).ok()?;
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let file = rustix::fs::openat(folder, path.file_name()?, flags, Mode::empty()).ok()?;
                let is_writable =
                    !rustix::fs::fstatvfs(&file).ok()?.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY);
                (is_writable && own.is_new(&file)).then_some(file)
            };
            let file = sys::socket_file(socket.as_fd()).ok().or_else(by_path);
            if let Some(file) = file.filter(|file| is_private(&self.sandbox, file) == Ok(false)) {
                remember(&mut own.files, file);
            }
        }
    }

    /// `None` if the call can't reach past the sandbox as it stands.
    pub(super) fn connect_unix(&self, notice: &Notice, socket: &OwnedFd, address: &[u8]) -> Result<Option<Reply>> {
        match address {
            [] => Err(Errno::INVAL),
            [0, name @ ..] => self.connect_abstract(notice, socket, name),
            _ => {
                let path = Path::new(OsStr::from_bytes(address.split(|byte| *byte == 0).next().unwrap_or_default()));
                self.connect_path(socket, &notice.absolute(libc::AT_FDCWD, path)?).map(Some)
            }
        }
    }

    fn connect_path(&self, socket: &OwnedFd, path: &Path) -> Result<Reply> {
        let connect = |file| net::connect(socket, &SocketAddrUnix::new(path_of(file))?).map(|()| Reply::Return(0));
        let by_kernel = self.abi.guards_sockets().then_some(Reply::Continue);
        let (file, real) = match follow(&self.sandbox, path) {
            Ok((file, _)) if self.is_own(&file)? => return by_kernel.map_or_else(|| connect(&file), Ok),
            Ok(found) => found,
            // A named socket works even where the sandbox doesn't see it, as in the host's /tmp.
            Err(errno) => match on_host(path) {
                Some(found) => found,
                None => return by_kernel.ok_or(errno),
            },
        };
        if FileType::from_raw_mode(fstat(&file)?.st_mode) != FileType::Socket {
            return by_kernel.ok_or(Errno::CONNREFUSED);
        }
        let is_routine = ROUTINE.iter().any(|routine| path.starts_with(routine));
        let target = Target::Socket(ResolvedPath::real(real));
        let decision = self.sandbox.policy.allow_network.decide(target.clone());
        if !is_routine {
            self.sandbox.report.saw(pinfold_policy::Effect::network(target));
        }
        match by_kernel {
            _ if decision.verdict == Verdict::Allow => connect(&file),
            // A datagram socket never listens, so only the kernel knows whose it is.
            Some(reply)
                if sockopt::socket_type(socket)? == SocketType::DGRAM && lock(&self.own_sockets).is_new(&file) =>
            {
                Ok(reply)
            }
            _ if is_routine => Err(Errno::ACCESS),
            _ => Err(self.refuse(decision)),
        }
    }

    fn is_own(&self, file: &OwnedFd) -> Result<bool> {
        Ok(is_private(&self.sandbox, file)? || lock(&self.own_sockets).has_file(file))
    }

    fn connect_abstract(&self, notice: &Notice, socket: &OwnedFd, name: &[u8]) -> Result<Option<Reply>> {
        let target = Target::AbstractSocket(String::from_utf8_lossy(name).trim_end_matches('\0').to_owned());
        let decision = self.sandbox.policy.allow_network.decide(target);
        let kind = sockopt::socket_type(socket)?;
        if decision.verdict == Verdict::Allow && kind != SocketType::DGRAM {
            // Abstract names belong to a network, so the socket must be one of the host's. It can't connect again.
            let outer = net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
            net::connect(&outer, &SocketAddrUnix::new_abstract_name(name)?)?;
            rustix::fs::fcntl_setfl(&outer, rustix::fs::fcntl_getfl(socket)?)?;
            notice.install(outer.as_fd(), Some(notice.int(0)), is_cloexec(notice, notice.int(0)))?;
            Ok(Some(Reply::Return(0)))
        } else if self.inet.is_some() && self.sandbox.own_loopback.is_none()
            || kind == SocketType::DGRAM && self.abi.guards_sockets()
            || lock(&self.own_sockets).has_name(name)
        {
            Ok(None)
        } else {
            Err(self.refuse(decision))
        }
    }

    fn refuse(&self, decision: Decision) -> Errno {
        self.sandbox.report.add(decision);
        Errno::ACCESS
    }
}

pub(crate) fn on_host(path: &Path) -> Option<(OwnedFd, PathBuf)> {
    let real = path.canonicalize().ok()?;
    let file = openat2(CWD, &real, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
    (FileType::from_raw_mode(fstat(&file).ok()?.st_mode) == FileType::Socket).then_some((file, real))
}

fn is_cloexec(notice: &Notice, fd: i32) -> bool {
    let about = fs::read_to_string(notice.about(&format!("fdinfo/{fd}"))).unwrap_or_default();
    let flags = about.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_none_or(|flags| flags & libc::O_CLOEXEC != 0)
}

/// A pair of datagram sockets could send to any path. A sequenced pair keeps messages apart too, and can't.
pub(super) fn datagram_pair(notice: &Notice) -> Result<Reply> {
    let asked = SocketFlags::from_bits_truncate(notice.int(1) as u32);
    let flags = asked & SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let (one, other) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    let install = |end: OwnedFd| notice.install(end.as_fd(), None, asked.contains(SocketFlags::CLOEXEC));
    notice.write(3, &[install(one)?, install(other)?].map(i32::to_ne_bytes).concat())?;
    Ok(Reply::Return(0))
}
