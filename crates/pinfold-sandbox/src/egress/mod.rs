//! The one way out of a sandbox's network. Each connection is judged by name, resolved once, and dialled at an
//! address that was checked.

mod dns;
mod proxy;
mod relay;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinfold_policy::{Effect, Endpoint, Host, NetworkAccess, Target, Verdict};

pub(crate) use self::dns::{STAND_IN_MASK, STAND_IN_RANGE};
#[cfg(all(target_os = "linux", feature = "microvm"))]
pub(crate) use self::proxy::read_request;
pub(crate) use self::relay::Relays;
use crate::outcome::Violation;
use crate::report::Report;

/// How long one address gets to answer before the next is tried.
const FALLBACK_TIME: Duration = Duration::from_secs(3);
/// How long the last address gets.
const CONNECT_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Egress {
    network: NetworkAccess,
    report: Arc<Report>,
    names: Mutex<dns::Names>,
    pub relays: Relays,
}

/// Why there is no connection.
#[derive(Debug)]
pub(crate) enum DialError {
    /// The rules refuse it, for this reason. The report has it already.
    Refused(String),
    Failed(io::Error),
}

impl Egress {
    pub(crate) fn new(network: NetworkAccess, report: Arc<Report>) -> Self {
        Self { network, report, names: Mutex::default(), relays: Relays::default() }
    }

    /// Judges a connection, and reports a refusal.
    pub(crate) fn admit(&self, endpoint: &Endpoint) -> Result<(), DialError> {
        let decision = self.network.decide(Target::Endpoint(endpoint.clone()));
        if decision.verdict == Verdict::Allow { Ok(()) } else { Err(self.refuse(decision.into())) }
    }

    fn addresses(&self, endpoint: &Endpoint) -> Result<Vec<SocketAddr>, DialError> {
        self.admit(endpoint)?;
        self.report.saw(Effect::network(Target::Endpoint(endpoint.clone())));
        self.sift(endpoint, resolve(endpoint).map_err(DialError::Failed)?)
    }

    /// An address for a caller that dials by itself.
    #[cfg(feature = "wasm")]
    pub(crate) fn clear(&self, endpoint: &Endpoint, is_ipv4: bool) -> Result<SocketAddr, DialError> {
        let address = self.addresses(endpoint)?.into_iter().find(|address| address.is_ipv4() == is_ipv4);
        let address = address.ok_or(DialError::Failed(io::ErrorKind::HostUnreachable.into()))?;
        crate::report::lock(&self.names).cleared.insert(address);
        Ok(address)
    }

    /// Whether it has given out this address. That holds for one connection.
    #[cfg(feature = "wasm")]
    pub(crate) fn has_cleared(&self, address: SocketAddr) -> bool {
        crate::report::lock(&self.names).cleared.remove(&address)
    }

    pub(crate) fn dial(&self, endpoint: &Endpoint) -> Result<TcpStream, DialError> {
        let addresses = self.addresses(endpoint)?;
        let mut result = Err(io::ErrorKind::HostUnreachable.into());
        for (at, address) in addresses.iter().enumerate() {
            let patience = if at + 1 == addresses.len() { CONNECT_TIME } else { FALLBACK_TIME };
            result = result.or_else(|_| TcpStream::connect_timeout(address, patience));
        }
        result.map_err(DialError::Failed)
    }

    /// The addresses of an allowed endpoint that may be dialled.
    fn sift(&self, endpoint: &Endpoint, mut addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, DialError> {
        // Such a host says where it leads, and was judged as that.
        if endpoint.host.known_address().is_some() {
            return Ok(addresses);
        }
        let mut first = None;
        addresses.retain(|address| self.network.refuses_address(*address).map(|no| first.get_or_insert(no)).is_none());
        match first {
            Some(refusal) if addresses.is_empty() => {
                let reason = format!("{endpoint} resolves to an address that is refused: {}", refusal.reason);
                Err(self
                    .refuse(Violation { rule: refusal.rule, ..Violation::new(format!("network:{endpoint}"), &reason) }))
            }
            _ => Ok(addresses),
        }
    }

    fn refuse(&self, violation: Violation) -> DialError {
        let reason = violation.reason.clone();
        self.report.add(violation);
        DialError::Refused(reason)
    }
}

fn resolve(endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    let port = endpoint.port.ok_or(io::ErrorKind::InvalidInput)?;
    let at = |address: IpAddr| SocketAddr::new(address, port);
    match &endpoint.host {
        Host::Address(address) => Ok(vec![at(*address)]),
        host if host.known_address().is_some() => {
            Ok(vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())])
        }
        Host::Name(name) => Ok((name.as_str(), port).to_socket_addrs()?.collect()),
    }
}
