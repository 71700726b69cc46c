//! Hosts and ports, in one spelling each.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use url::Url;

/// A host name or an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// Lower case, in ASCII, without a trailing dot.
    Name(String),
    /// IPv4 in place of its IPv6 form, and loopback in place of the unspecified address, which reaches it.
    Address(IpAddr),
}

impl Host {
    /// The host that a connection to `address` reaches.
    pub fn address(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            IpAddr::V4(v4) if v4.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(v6) if v6.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            other => other,
        })
    }

    /// Its address, where that is known without asking DNS.
    pub fn known_address(&self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(*address),
            Self::Name(name) if name == "localhost" || name.ends_with(".localhost") => Some(Ipv4Addr::LOCALHOST.into()),
            Self::Name(_) => None,
        }
    }

    /// Whether it is this machine or its local network, which an allow opens only by naming it.
    pub fn is_private(&self) -> bool {
        self.known_address().is_some_and(is_private)
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let [a, b, c, _] = v4.octets();
            let carrier = a == 100 && (64..128).contains(&b);
            let reserved = a == 0 || a >= 224 || (a, b, c) == (192, 0, 0);
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || carrier || reserved
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they embed.
            [0x64, 0xff9b, _, _, _, _, high, low] | [0x2002, high, low, ..] => {
                is_private(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            // Only 2000::/3 is routed on the internet.
            [first, ..] => first & 0xe000 != 0x2000,
        },
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse() {
            return Ok(Self::address(address));
        }
        match url::Host::parse(text).map_err(|error| format!("`{text}` isn't a host: {error}"))? {
            url::Host::Domain(name) => Ok(Self::Name(name.trim_end_matches('.').to_owned())),
            url::Host::Ipv4(address) => Ok(Self::address(address.into())),
            url::Host::Ipv6(address) => Ok(Self::address(address.into())),
        }
    }
}

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// The host.
    pub host: Host,
    /// The port, or `None` for every port.
    pub port: Option<u16>,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::address(address.ip()), port: Some(address.port()) }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    /// Reads `host`, `host:port` or a URL.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            let url = Url::parse(text).map_err(|error| format!("`{text}` isn't a URL: {error}"))?;
            let host = url.host_str().ok_or_else(|| format!("`{text}` names no host"))?;
            return Ok(Self { host: host.parse()?, port: url.port_or_known_default() });
        }
        let (host, port) = split_port(text)?;
        Ok(Self { host: host.parse()?, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => f.write_str(name)?,
            Host::Address(IpAddr::V4(address)) => write!(f, "{address}")?,
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// Splits `host:port`. An IPv6 address needs brackets to take a port.
pub(crate) fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => Ok((host, Some(parse_port(port)?))),
        _ => Ok((text, None)),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|port| *port != 0).ok_or_else(|| format!("`{text}` isn't a port from 1 to 65535"))
}
