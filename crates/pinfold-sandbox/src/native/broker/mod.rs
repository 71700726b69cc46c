//! Answers the system calls that the seccomp filter sends to the host.
//!
//! A process can change a call's arguments after the broker has read them. So the broker lets the kernel go on with a
//! call only where the kernel would refuse the dangerous version by itself. Otherwise it makes the call, from its own
//! copy. The exception is `names`, which guards against accidents and says so.

mod blind;
mod drafts;
pub(crate) mod inet;
mod loopback;
mod names;
mod notice;
mod removal;
mod steward;
pub(crate) mod unix;
mod witness;

use std::ffi::c_long;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::event::PollFlags;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketType, sockopt};

pub(super) use self::inet::{Inet, network_steps, proxy_variables, ushered_sockets};
pub(super) use self::loopback::Loopback;
pub(super) use self::names::NAME_CALLS;
use self::notice::{Notice, Reply};
pub(super) use self::steward::{CALLS, Steward, When};
use super::landlock::Abi;
use super::plan::Brokered;
use super::sandbox::{Sandbox, Service};
use super::sys;
use crate::outcome::{Status, Violation};
use crate::report::lock;

#[cfg(target_arch = "x86_64")]
pub(super) const FORKS: &[c_long] = &[libc::SYS_clone, libc::SYS_fork, libc::SYS_vfork];
#[cfg(not(target_arch = "x86_64"))]
pub(super) const FORKS: &[c_long] = &[libc::SYS_clone];

/// The size of `sockaddr_storage`.
const MAX_ADDRESS: usize = 128;

pub(super) struct Broker {
    sandbox: Arc<Sandbox>,
    abi: Abi,
    /// `None` if the sandbox shares the host's network.
    inet: Option<Arc<Inet>>,
    own_sockets: Mutex<unix::OwnSockets>,
    names: Mutex<names::Names>,
    drafts: Mutex<drafts::Drafts>,
    steward: Option<Mutex<Steward>>,
}

impl Broker {
    pub(super) fn new(
        sandbox: &Arc<Sandbox>,
        abi: Abi,
        inet: Option<Arc<Inet>>,
        brokered: Brokered,
        steward: Option<Steward>,
    ) -> Arc<Self> {
        let (own_sockets, names) = (Mutex::new(unix::OwnSockets::new()), Mutex::new(names::Names::new(brokered)));
        let (drafts, steward) = (Mutex::default(), steward.map(Mutex::new));
        Arc::new(Self { sandbox: Arc::clone(sandbox), abi, inet, own_sockets, names, drafts, steward })
    }

    /// Clears up, once none of the sandbox's processes is left.
    pub(super) fn finish(&self) {
        self.report_drafts();
        self.steward.iter().for_each(|steward| lock(steward).finish());
    }

    pub(super) fn service(self: Arc<Self>, notices: OwnedFd) -> Service {
        Service::new(notices, move |notices| self.serve(&Arc::new(notices)))
    }

    fn serve(self: Arc<Self>, notices: &Arc<OwnedFd>) {
        notice::wake_in_step(notices.as_fd());
        // It acts for the sandbox, so it must be able to do no more than that may.
        if self.steward.is_some() && super::ids::keep_only_roots().is_err() {
            return self.sandbox.stop(Status::Stopped, "pinfold couldn't give up its capabilities");
        }
        while self.sandbox.wait_for(notices, PollFlags::IN).is_some_and(|events| events.contains(PollFlags::IN)) {
            let Ok(notice) = Notice::receive(notices, self.sandbox.init.usher.clone()) else { continue };
            let reply = match notice.number() {
                libc::SYS_connect => {
                    let broker = Arc::clone(&self);
                    self.sandbox.work(move || notice.reply(broker.connect(&notice)));
                    continue;
                }
                libc::SYS_listen => self.listen(&notice),
                libc::SYS_socketpair => unix::datagram_pair(&notice),
                number if FORKS.contains(&number) => {
                    self.sandbox.report.add(Violation::forked());
                    Err(Errno::PERM)
                }
                _ => match &self.steward {
                    Some(steward) => {
                        lock(steward).serve(notice);
                        continue;
                    }
                    None => self.name_call(&notice),
                },
            };
            notice.reply(reply);
        }
    }

    /// The socket that a call is on, and the path that the steward has seen it bound to.
    fn socket(&self, notice: &Notice) -> Result<(OwnedFd, Option<PathBuf>)> {
        self.steward.as_ref().map_or_else(|| Ok((notice.descriptor(0)?, None)), |steward| lock(steward).socket(notice))
    }

    fn release(&self, socket: &OwnedFd) {
        self.steward.iter().for_each(|steward| lock(steward).release(socket));
    }

    fn connect(&self, notice: &Notice) -> Result<Reply> {
        let (socket, _) = self.socket(notice)?;
        let reply = self.connect_socket(notice, &socket);
        if matches!(reply, Ok(_) | Err(Errno::INPROGRESS)) && sockopt::socket_type(&socket)? != SocketType::DGRAM {
            self.release(&socket);
        }
        reply
    }

    fn connect_socket(&self, notice: &Notice, socket: &OwnedFd) -> Result<Reply> {
        let address = address_of(notice)?;
        let (family, rest) = address.split_first_chunk().ok_or(Errno::INVAL)?;
        let family = AddressFamily::from_raw(u16::from_ne_bytes(*family));
        let handled = match (sockopt::socket_domain(socket)?, &self.inet) {
            (AddressFamily::UNIX, _) if family == AddressFamily::UNIX => self.connect_unix(notice, socket, rest)?,
            (AddressFamily::INET | AddressFamily::INET6, Some(inet)) => match ip_address(family, rest) {
                Some(address) => inet.connect(notice, socket, address)?,
                None if self.sandbox.own_loopback.is_some() => return Err(Errno::AFNOSUPPORT),
                None => None,
            },
            _ => None,
        };
        match handled {
            Some(reply) => Ok(reply),
            None if self.abi.guards_sockets() => Ok(Reply::Continue),
            None => sys::connect_raw(socket.as_fd(), &address).map(|()| Reply::Return(0)),
        }
    }

    fn listen(&self, notice: &Notice) -> Result<Reply> {
        let (socket, path) = match self.socket(notice) {
            // It listens already.
            Err(Errno::ISCONN) => return Ok(Reply::Return(0)),
            found => found?,
        };
        match (sockopt::socket_domain(&socket)?, &self.inet) {
            (AddressFamily::UNIX, _) => self.adopt_unix(notice, &socket, path),
            (AddressFamily::INET | AddressFamily::INET6, Some(inet)) => inet.listen(&socket, notice.int(1))?,
            _ => {}
        }
        if self.steward.is_none() {
            return Ok(Reply::Continue);
        }
        rustix::net::listen(&socket, notice.int(1))?;
        self.release(&socket);
        Ok(Reply::Return(0))
    }
}

/// The bytes of the `sockaddr` that a call is given.
fn address_of(notice: &Notice) -> Result<Vec<u8>> {
    notice.bytes(1, usize::try_from(notice.int(2)).ok().filter(|length| *length <= MAX_ADDRESS).ok_or(Errno::INVAL)?)
}

/// Reads what follows the family in a `sockaddr_in` or a `sockaddr_in6`.
fn ip_address(family: AddressFamily, rest: &[u8]) -> Option<SocketAddr> {
    let (port, rest) = rest.split_first_chunk()?;
    let address = match family {
        AddressFamily::INET => Ipv4Addr::from(*rest.first_chunk::<4>()?).into(),
        AddressFamily::INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes(*port)))
}
