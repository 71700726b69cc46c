//! Answers a sandbox's DNS queries without asking anyone, so that no query carries data out.
//!
//! An allowed name gets a stand-in address. A connection to that address is then judged, and dialled, by the name.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use pinfold_policy::{Endpoint, Host, Verdict};
use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::Egress;
use crate::report::lock;

/// The range that is reserved for benchmarks, and so is on no real network.
pub(crate) const STAND_IN_RANGE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub(crate) const STAND_IN_MASK: Ipv4Addr = Ipv4Addr::new(255, 254, 0, 0);
/// How many names one run may look up.
const MAX_NAMES: usize = 65_000;
const TIME_TO_LIVE: u32 = 3600;
const IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Names {
    addresses: HashMap<Host, Ipv4Addr>,
    hosts: HashMap<Ipv4Addr, Host>,
    #[cfg(feature = "wasm")]
    pub cleared: std::collections::HashSet<SocketAddr>,
}

impl Names {
    fn stand_in(&mut self, host: Host) -> Option<Ipv4Addr> {
        if !self.addresses.contains_key(&host) && self.hosts.len() < MAX_NAMES {
            let address = Ipv4Addr::from_bits(STAND_IN_RANGE.to_bits() + 1 + self.hosts.len() as u32);
            self.hosts.insert(address, host.clone());
            self.addresses.insert(host.clone(), address);
        }
        self.addresses.get(&host).copied()
    }
}

impl Egress {
    /// The reply to a query. `None` if it isn't one.
    pub(crate) fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?.clone();
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(
            PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE,
        );
        match self.look_up(&question.qname.to_string()) {
            Some(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                let data = RData::A(A::from(address));
                reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE, data));
            }
            Some(_) => {}
            None => *reply.rcode_mut() = RCODE::NameError,
        }
        reply.questions.push(question);
        reply.build_bytes_vec_compressed().ok()
    }

    /// Answers a client over TCP, where each message follows its length.
    pub(crate) fn answer_stream(&self, mut client: TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(IDLE_TIME))?;
        loop {
            let mut length = [0; 2];
            client.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            client.read_exact(&mut query)?;
            let reply = self.answer(&query).ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(reply.len() as u16).to_be_bytes(), reply.as_slice()].concat())?;
        }
    }

    pub(crate) fn look_up(&self, name: &str) -> Option<Ipv4Addr> {
        // Programs look their own addresses up in reverse as a matter of course, which is no attempt to get out.
        let host: Host = name.parse().ok().filter(|_| !name.ends_with(".arpa"))?;
        let decision = self.network.decide_lookup(&host);
        if decision.verdict == Verdict::Allow {
            return lock(&self.names).stand_in(host);
        }
        if matches!(host, Host::Name(_)) && host.is_private() {
            return Some(Ipv4Addr::LOCALHOST);
        }
        self.report.add(decision);
        None
    }

    /// What a connection to `address` is meant for: the name behind a stand-in, or else the address itself.
    pub(crate) fn endpoint(&self, address: SocketAddr) -> Endpoint {
        let named = match address.ip().to_canonical() {
            IpAddr::V4(v4) => lock(&self.names).hosts.get(&v4).cloned(),
            IpAddr::V6(_) => None,
        };
        named.map_or_else(|| address.into(), |host| Endpoint { host, port: Some(address.port()) })
    }
}
