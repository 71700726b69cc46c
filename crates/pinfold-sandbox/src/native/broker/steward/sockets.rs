//! Makes the sandbox's sockets, and keeps a copy of each until it is connected or listens.
//!
//! A container's own seccomp profile forbids taking a descriptor from another process, so this is how the broker comes
//! to act on the very socket that it has judged.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, OFlags};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::net::{AddressFamily, sockopt};

use super::{Answer, DONE, GO_ON, Steward};
use crate::native::broker::notice::Notice;
use crate::native::broker::{address_of, ip_address};
use crate::native::sys;

/// How many copies there may be, and after how many more those of closed sockets are dropped.
const MAX_COPIES: usize = 512;
const SWEEP: usize = 64;

#[derive(Default)]
pub(super) struct Sockets {
    /// By inode, each with the real path that it is being bound to.
    copies: HashMap<u64, (OwnedFd, Option<PathBuf>)>,
    left_by_the_sweep: usize,
}

impl Steward {
    pub(super) fn new_socket(&mut self, notice: &Notice) -> Result<Answer> {
        let [domain, kind, protocol] = [0, 1, 2].map(|at| notice.int(at));
        let is_tcp = kind & 0xf == libc::SOCK_STREAM && [0, libc::IPPROTO_TCP].contains(&protocol);
        // Nothing but `connect` is judged, and any other kind can send without that.
        if self.sandbox.own_loopback.is_some() && [libc::AF_INET, libc::AF_INET6].contains(&domain) && !is_tcp {
            return Err(Errno::ACCESS);
        }
        if self.sockets.copies.len() >= MAX_COPIES.min(self.sockets.left_by_the_sweep + SWEEP) {
            self.sweep();
        }
        (self.sockets.copies.len() < MAX_COPIES).then_some(()).ok_or(Errno::MFILE)?;
        let socket = self.sandbox.init.usher.as_ref().ok_or(Errno::NOSYS)?.socket(
            domain,
            kind | libc::SOCK_CLOEXEC,
            protocol,
        )?;
        let reply = notice.give(&socket, OFlags::from_bits_retain(kind as u32))?;
        self.sockets.copies.insert(fs::fstat(&socket)?.st_ino, (socket, None));
        Ok(Answer::Now(reply))
    }

    fn sweep(&mut self) {
        let folders = self.sandbox.processes().into_iter().flat_map(|process| process.join("fd").read_dir());
        let inode = |link: PathBuf| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok();
        let held: HashSet<u64> =
            folders.flatten().flatten().filter_map(|fd| inode(fd.path().read_link().ok()?)).collect();
        self.sockets.copies.retain(|inode, _| held.contains(inode));
        self.sockets.left_by_the_sweep = self.sockets.copies.len();
    }

    fn inode(notice: &Notice) -> Result<u64> {
        let stat = fs::stat(notice.link_to(notice.int(0))).map_err(|_| Errno::BADF)?;
        if FileType::from_raw_mode(stat.st_mode) == FileType::Socket { Ok(stat.st_ino) } else { Err(Errno::NOTSOCK) }
    }

    /// The socket that a call is on, and the path that it was bound to. One that is connected has no copy.
    pub(in crate::native::broker) fn socket(&self, notice: &Notice) -> Result<(OwnedFd, Option<PathBuf>)> {
        let (copy, path) = self.sockets.copies.get(&Self::inode(notice)?).ok_or(Errno::ISCONN)?;
        Ok((fcntl_dupfd_cloexec(copy, 0)?, path.clone()))
    }

    /// A copy would hide the program's closing it.
    pub(in crate::native::broker) fn release(&mut self, socket: &OwnedFd) {
        fs::fstat(socket).map(|stat| self.sockets.copies.remove(&stat.st_ino)).ok();
    }

    pub(super) fn bind(&mut self, notice: &Notice) -> Result<Answer> {
        let ((socket, _), address) = (self.socket(notice).map_err(|_| Errno::INVAL)?, address_of(notice)?);
        let (family, rest) = address.split_first_chunk().ok_or(Errno::INVAL)?;
        let bind = |this: &Self| match (this.sandbox.own_loopback, sockopt::socket_domain(&socket)?) {
            (Some(own), AddressFamily::INET | AddressFamily::INET6) => {
                let asked =
                    ip_address(AddressFamily::from_raw(u16::from_ne_bytes(*family)), rest).ok_or(Errno::INVAL)?;
                own.bind(&socket, asked)
            }
            _ => sys::bind_raw(socket.as_fd(), &address),
        };
        match (sockopt::socket_domain(&socket)?, rest) {
            // It must keep the name that it was given, so the kernel binds it. A race gains an empty socket file.
            (AddressFamily::UNIX, [1..=u8::MAX, ..]) => {
                let path = Path::new(OsStr::from_bytes(rest.split(|byte| *byte == 0).next().unwrap_or_default()));
                let found = self.follow(notice, &notice.absolute(libc::AT_FDCWD, path)?, false)?;
                let added = self.files.add(&found, FileType::Socket, |_, _| Ok(()));
                added.map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
                self.sockets.copies.entry(Self::inode(notice)?).and_modify(|(_, path)| *path = Some(found.path));
                Ok(GO_ON)
            }
            _ => match bind(self) {
                // A copy of a socket that the program has closed may be what holds the address.
                Err(Errno::ADDRINUSE) => {
                    self.sweep();
                    bind(self)
                }
                bound => bound,
            }
            .map(|()| DONE),
        }
    }
}
