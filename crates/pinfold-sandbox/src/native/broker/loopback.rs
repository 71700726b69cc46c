//! A loopback address of a sandbox's own, where it has no network of its own.
//!
//! Its servers are bound there whatever address they ask for, and its connections to loopback lead there. So they don't
//! meet the host's services, and the host's clients don't meet them.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, sockopt};

#[derive(Clone, Copy)]
pub(crate) struct Loopback(pub Ipv4Addr);

impl Loopback {
    /// Clear of `127.0.x.x`, which the system uses.
    pub(in crate::native) fn new() -> Self {
        let [one, two, three, ..] = RandomState::new().hash_one(0).to_ne_bytes();
        Self(Ipv4Addr::new(127, 1 + one % 254, two, 1 + three % 254))
    }

    /// A port of it, as this socket spells that.
    pub(super) fn address(self, socket: &OwnedFd, port: u16) -> Result<SocketAddr> {
        let is_v6 = sockopt::socket_domain(socket)? == AddressFamily::INET6;
        Ok(SocketAddr::new(if is_v6 { self.0.to_ipv6_mapped().into() } else { IpAddr::V4(self.0) }, port))
    }

    /// There is no such address for IPv6 alone. Programs take that as they do on a machine without IPv6.
    pub(super) fn bind(self, socket: &OwnedFd, asked: SocketAddr) -> Result<()> {
        let is_served = match asked.ip().to_canonical() {
            IpAddr::V4(address) => address.is_loopback() || address.is_unspecified(),
            IpAddr::V6(address) => address.is_unspecified() && !sockopt::ipv6_v6only(socket)?,
        };
        if is_served { net::bind(socket, &self.address(socket, asked.port())?) } else { Err(Errno::ADDRNOTAVAIL) }
    }

    /// Binds a socket that is about to listen, unless that is bound already.
    pub(super) fn claim(self, socket: &OwnedFd) -> Result<()> {
        match SocketAddr::try_from(net::getsockname(socket)?)? {
            address if address.ip().to_canonical() == self.0 => Ok(()),
            address if address.port() == 0 => self.bind(socket, address),
            _ => Err(Errno::ACCESS),
        }
    }
}
