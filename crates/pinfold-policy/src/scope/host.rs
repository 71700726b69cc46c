//! The scope of a `network` rule that names hosts.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::endpoint::{Endpoint, Host, split_port};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostPattern {
    pub hosts: Hosts,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hosts {
    Any,
    Name(String),
    /// The suffix, with its leading dot.
    Subdomains(String),
    /// `localhost`, by name or by any of its addresses.
    Loopback,
    Network(IpNet),
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, rest)) = text.split_once("://") {
            let host = rest.split(['/', '?', '#']).next().unwrap_or(rest);
            return Err(format!("a network rule takes a host, not a URL; write `{host}`"));
        }
        if text.parse::<u16>().is_ok() {
            return Err(format!(
                "a port needs its host, as in `localhost:{text}`; to publish one, write `listen:{text}`"
            ));
        }
        let (host, port) = split_port(text)?;
        let hosts = if host == "*" {
            Hosts::Any
        } else if host.contains('/') {
            let network: IpNet = host.trim_matches(['[', ']']).parse().map_err(|_| {
                format!("`{host}` is neither a host nor a range such as `10.0.0.0/8`; a rule can't name a URL's path")
            })?;
            Hosts::Network(network.trunc())
        } else {
            let wild = host.strip_prefix("*.");
            match (wild.unwrap_or(host).parse()?, wild) {
                (Host::Name(name), _) if name.is_empty() || name.starts_with('.') || name.contains(['*', ',']) => {
                    return Err(format!("`{host}` isn't a host; write one such as `example.org` or `*.example.org`"));
                }
                (Host::Name(name), Some(_)) => Hosts::Subdomains(format!(".{name}")),
                (Host::Name(name), None) if name == "localhost" => Hosts::Loopback,
                (Host::Name(name), None) => Hosts::Name(name),
                (Host::Address(address), None) => Hosts::Network(address.into()),
                (Host::Address(_), Some(_)) => return Err("write a range of addresses as `10.0.0.0/8`".to_owned()),
            }
        };
        Ok(Self { hosts, port })
    }
}

impl HostPattern {
    /// An endpoint without a port stands for every port: an allow must cover them all, a deny any one.
    pub(crate) fn matches(&self, endpoint: &Endpoint, allows: bool) -> bool {
        let port = match (self.port, endpoint.port) {
            (None, _) => true,
            (Some(scope), Some(port)) => scope == port,
            (Some(_), None) => !allows,
        };
        let address = endpoint.host.known_address();
        port && match (&self.hosts, &endpoint.host) {
            (Hosts::Any, host) => !allows || !host.is_private(),
            (Hosts::Name(scope), Host::Name(name)) => scope == name,
            (Hosts::Subdomains(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Hosts::Loopback, _) => address.is_some_and(|address| address.is_loopback()),
            (Hosts::Network(network), host) => {
                let named = !allows || !host.is_private() || self.names_private();
                named && address.is_some_and(|address| network.contains(&address))
            }
            _ => false,
        }
    }

    /// Whether it names loopback, private or link-local addresses. A range such as `0.0.0.0/0` doesn't.
    pub(crate) fn names_private(&self) -> bool {
        let private = |address: IpAddr| Host::Address(address).is_private();
        match &self.hosts {
            Hosts::Any => false,
            Hosts::Loopback => true,
            Hosts::Name(name) | Hosts::Subdomains(name) => name.ends_with(".localhost"),
            Hosts::Network(net) => net.prefix_len() >= 7 && private(net.network()) && private(net.broadcast()),
        }
    }

    pub(crate) fn covers(&self, other: &Self, allows: bool) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Any, _) => true,
            (Hosts::Subdomains(suffix), Hosts::Name(name) | Hosts::Subdomains(name)) => name.ends_with(suffix),
            (Hosts::Network(wide), Hosts::Network(narrow)) => wide.contains(narrow),
            (Hosts::Loopback, Hosts::Network(narrow)) => narrow.prefix_len() >= 8 && narrow.addr().is_loopback(),
            (wide, narrow) => wide == narrow,
        };
        let opens = !allows || self.names_private() || !other.names_private();
        hosts && opens && (self.port.is_none() || self.port == other.port)
    }

    /// The endpoint that stands for the whole pattern, if one can.
    pub(crate) fn endpoint(&self) -> Option<Endpoint> {
        let host = match &self.hosts {
            Hosts::Name(name) => Host::Name(name.clone()),
            Hosts::Subdomains(suffix) => Host::Name(format!("*{suffix}")),
            Hosts::Loopback => Host::Name("localhost".to_owned()),
            Hosts::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                Host::Address(network.addr())
            }
            Hosts::Network(_) | Hosts::Any => return None,
        };
        Some(Endpoint { host, port: self.port })
    }
}
