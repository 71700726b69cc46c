//! TCP and UDP in a sandbox's own network, which has only a loopback interface.
//!
//! A connection that the rules allow is dialled by the host, and the program's socket is connected to a relay in its
//! place. Whatever gets past the broker has nowhere to go.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use pinfold_policy::{Endpoint, Environment, Reach, Target, Verdict};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use rustix::thread::ThreadNameSpaceType;

use super::Loopback;
use super::notice::{Notice, Reply};
use crate::egress::{DialError, Egress, STAND_IN_MASK, STAND_IN_RANGE};
use crate::native::sandbox::{Sandbox, Service};
use crate::native::slots::{Slot, Slots};
use crate::native::step::{Action, Need, Step};
use crate::native::ushered::Usher;
use crate::report::lock;

const DNS_PORT: u16 = 53;
/// These two lie above the ports that the kernel hands out.
const PROXY_PORT: u16 = 61080;
const RELAY_PORT: u16 = 61081;
/// How long a `connect` waits to learn whether the dial fails. A later failure resets the connection instead.
pub(crate) const DIAL_WAIT: Duration = Duration::from_millis(250);
const ACCEPT_WAIT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The steps that furnish the private network, if the sandbox is to have one.
pub(in crate::native) fn network_steps(reach: Reach) -> Vec<Step> {
    if reach == Reach::Everything {
        return Vec::new();
    }
    let serve = |slot, kind, address: IpAddr, port, need| {
        let address = SocketAddr::new(address, port);
        Step(Action::Socket { slot, family: family_of(address), kind, address: Some(address) }, need)
    };
    let [v4, v6] = LOOPBACKS;
    // With only loopback addresses, the C library would think that there is no IPv4 and look up no names.
    let alias = (reach == Reach::Listed).then_some((STAND_IN_RANGE, STAND_IN_MASK));
    let mut steps = vec![
        Step(Action::Loopback { alias }, Need::Always),
        serve(Slot::Dns, SocketType::DGRAM, v4, DNS_PORT, Need::Always),
    ];
    if reach == Reach::Listed {
        steps.push(serve(Slot::Proxy, SocketType::STREAM, v4, PROXY_PORT, Need::Always));
        steps.push(serve(Slot::Relay4, SocketType::STREAM, Ipv4Addr::UNSPECIFIED.into(), RELAY_PORT, Need::Always));
        steps.push(serve(Slot::Relay6, SocketType::STREAM, v6, RELAY_PORT, Need::Optional));
    }
    steps
}

/// The same sockets for an ushered sandbox. On a loopback address of its own they take any port, and DNS is over TCP.
pub(in crate::native) fn ushered_sockets(
    reach: Reach,
    usher: &Usher,
    own: Option<Loopback>,
    slots: &Slots,
) -> Result<()> {
    for Step(action, need) in network_steps(reach) {
        let Action::Socket { slot, family, kind, address: Some(address) } = action else { continue };
        let (kind, address) = own.map_or((kind, address), |own| (SocketType::STREAM, (own.0, 0).into()));
        let serve = || {
            let socket = usher.socket(family.as_raw().into(), kind.as_raw() as i32 | libc::SOCK_CLOEXEC, 0)?;
            net::bind(&socket, &address)?;
            (kind == SocketType::STREAM).then(|| net::listen(&socket, 512)).transpose()?;
            slots.put(slot, socket)
        };
        serve().or_else(|errno| if need == Need::Optional { Ok(()) } else { Err(errno) })?;
    }
    Ok(())
}

/// The variables that point clients at the proxy.
pub(crate) fn proxy_variables(own: Option<Loopback>) -> Environment {
    let direct = own.iter().fold("localhost,127.0.0.1,::1".to_owned(), |all, own| format!("{all},{}", own.0));
    let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
    let values = [("http_proxy", &*proxy), ("https_proxy", &proxy), ("no_proxy", &direct)];
    let in_both_cases =
        |(name, value): (&str, &str)| [name.to_owned(), name.to_uppercase()].map(|name| (name.into(), value.into()));
    values.into_iter().flat_map(in_both_cases).collect()
}

pub(crate) struct Inet {
    sandbox: Arc<Sandbox>,
    pub egress: Egress,
    /// For IPv4 and IPv6. The lock keeps one connection at a time in each queue.
    relays: Mutex<[Option<TcpListener>; 2]>,
    /// The ports on which the sandbox has listened, and at which address.
    own: Mutex<HashMap<u16, IpAddr>>,
    published: Mutex<HashSet<u16>>,
    /// The ports that the DNS and the proxy are known by, and those that they have.
    services: Vec<(u16, u16)>,
}

impl Inet {
    /// Takes over the sockets that [`network_steps`] made, in the order DNS, proxy and the two relays.
    pub(in crate::native) fn new(sandbox: &Arc<Sandbox>, sockets: [Option<OwnedFd>; 4]) -> (Arc<Self>, Vec<Service>) {
        let [dns, proxy, v4, v6] = sockets;
        let port = |(known, socket): (u16, &Option<OwnedFd>)| Some((known, port_of(socket.as_ref()?).ok()?));
        let inet = Arc::new(Self {
            services: [(DNS_PORT, &dns), (PROXY_PORT, &proxy)].into_iter().filter_map(port).collect(),
            sandbox: Arc::clone(sandbox),
            egress: Egress::new(sandbox.policy.allow_network.clone(), Arc::clone(&sandbox.report)),
            relays: Mutex::new([v4, v6].map(|relay| relay.map(TcpListener::from))),
            own: Mutex::default(),
            published: Mutex::default(),
        });
        let (for_dns, for_proxy) = (Arc::clone(&inet), Arc::clone(&inet));
        let dns = dns.map(|socket| {
            Service::new(socket, move |socket| match for_dns.sandbox.own_loopback {
                Some(_) => for_dns.accept(&socket.into(), |inet, client| inet.egress.answer_stream(client)),
                None => for_dns.serve_dns(&socket.into()),
            })
        });
        let proxy = proxy.map(|listener| {
            Service::new(listener, move |listener| {
                for_proxy.accept(&listener.into(), |inet, client| inet.egress.proxy(client))
            })
        });
        (inet, dns.into_iter().chain(proxy).collect())
    }

    fn serve_dns(&self, socket: &UdpSocket) {
        let mut query = [0; 1500];
        while self.sandbox.wait_for(socket, PollFlags::IN).is_some() {
            let Ok((length, client)) = socket.recv_from(&mut query) else { continue };
            if let Some(reply) = query.get(..length).and_then(|query| self.egress.answer(query)) {
                socket.send_to(&reply, client).ok();
            }
        }
    }

    fn accept(
        self: Arc<Self>,
        listener: &TcpListener,
        serve: impl Fn(&Self, TcpStream) -> io::Result<()> + Copy + Send + 'static,
    ) {
        while self.sandbox.wait_for(listener, PollFlags::IN).is_some() {
            match (listener.accept(), Arc::clone(&self)) {
                (Ok((client, _)), inet) => self.sandbox.work(move || drop(serve(&inet, client))),
                // Out of descriptors, most likely. The connection stays in the queue.
                (Err(_), _) => thread::sleep(DIAL_WAIT),
            }
        }
    }

    /// `None` if the kernel keeps the connection inside the sandbox.
    pub(super) fn connect(
        self: &Arc<Self>,
        notice: &Notice,
        socket: &OwnedFd,
        address: SocketAddr,
    ) -> Result<Option<Reply>> {
        let Some(own) = self.sandbox.own_loopback else { return self.lead_out(notice, socket, address) };
        let service = self
            .services
            .iter()
            .find(|(known, _)| *known == address.port() && address.ip().to_canonical().is_loopback());
        let port = match service {
            Some((_, port)) => *port,
            None => match self.lead_out(notice, socket, address)? {
                Some(reply) => return Ok(Some(reply)),
                // A service of the host's that listens on every address would answer at the sandbox's too.
                None if lock(&self.own).contains_key(&address.port()) && !host_listens_on(address, true) => {
                    address.port()
                }
                None => return Err(Errno::CONNREFUSED),
            },
        };
        net::connect(socket, &own.address(socket, port)?).map(|()| Some(Reply::Return(0)))
    }

    /// `None` if the connection is to stay inside.
    fn lead_out(self: &Arc<Self>, notice: &Notice, socket: &OwnedFd, address: SocketAddr) -> Result<Option<Reply>> {
        let (endpoint, port) = (self.egress.endpoint(address), address.port());
        let is_loopback = Endpoint::from(address).host.known_address().is_some_and(|address| address.is_loopback());
        if sockopt::socket_type(socket)? != SocketType::STREAM {
            // Connecting a datagram socket sends nothing, and the C library does it to sort addresses.
            let is_local = is_loopback || port == 0 || endpoint != address.into();
            return if is_local { Ok(None) } else { self.egress.admit(&endpoint).map(|()| None).map_err(errno) };
        }
        if is_loopback && (port == PROXY_PORT || lock(&self.own).contains_key(&port)) || port == 0 {
            return Ok(None);
        }
        let decision = self.sandbox.policy.allow_network.decide(Target::Endpoint(endpoint.clone()));
        if decision.verdict != Verdict::Allow {
            // A program that waits for its own server to come up isn't trying to get out.
            if is_loopback && !host_listens_on(address, false) {
                return Ok(None);
            }
            self.sandbox.report.add(decision);
            return Err(Errno::ACCESS);
        }
        // Some programs call `connect` again to learn how the first call went.
        if net::getpeername(socket).is_ok() {
            return Ok(None);
        }
        self.forward(notice, socket, address, endpoint).map(Some)
    }

    fn forward(
        self: &Arc<Self>,
        notice: &Notice,
        socket: &OwnedFd,
        asked: SocketAddr,
        endpoint: Endpoint,
    ) -> Result<Reply> {
        let is_stand_in = endpoint != asked.into();
        let (sender, dialled) = mpsc::channel();
        let inet = Arc::clone(self);
        thread::Builder::new().spawn(move || sender.send(inet.egress.dial(&endpoint))).map_err(|_| Errno::AGAIN)?;
        let early = dialled.recv_timeout(DIAL_WAIT).ok().transpose().map_err(errno)?;

        let (inner, connected) = self.link(socket, asked, is_stand_in)?;
        notice.reply(connected.map(|()| Reply::Return(0)));
        match early.or_else(|| dialled.recv().ok()?.ok()) {
            Some(outer) => {
                let inet = Arc::clone(self);
                // This thread holds the program's socket open, which would hide the program's closing it.
                self.sandbox.work(move || drop(inet.egress.relays.join(inner, outer)));
            }
            None => sockopt::set_socket_linger(&inner, Some(Duration::ZERO))?,
        }
        Ok(Reply::Return(0))
    }

    /// Connects the program's socket to the relay. Gives the relay's end, and what the program's call returns.
    fn link(&self, socket: &OwnedFd, asked: SocketAddr, is_stand_in: bool) -> Result<(TcpStream, Result<()>)> {
        let relays = lock(&self.relays);
        let [v4, v6] = &*relays;
        let (relay, address) = match asked.ip().to_canonical() {
            _ if let Some(own) = self.sandbox.own_loopback => {
                sockopt::set_ipv6_v6only(socket, false).ok();
                (v4, own.address(socket, 0)?.ip())
            }
            IpAddr::V6(_) => (v6, Ipv6Addr::LOCALHOST.into()),
            // A container's loopback doesn't have the stand-in addresses.
            _ if is_stand_in && self.sandbox.init.usher.is_none() => (v4, asked.ip()),
            _ if asked.is_ipv6() => (v4, Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()),
            _ => (v4, Ipv4Addr::LOCALHOST.into()),
        };
        let relay = relay.as_ref().ok_or(Errno::NETUNREACH)?;
        let connected = match net::connect(socket, &SocketAddr::new(address, port_of(relay)?)) {
            result @ (Ok(()) | Err(Errno::INPROGRESS)) => result,
            Err(errno) => return Err(errno),
        };
        let port = port_of(socket)?;
        while poll(&mut [PollFd::new(relay, PollFlags::IN)], Some(&ACCEPT_WAIT)) != Ok(0) {
            let (inner, peer) = relay.accept().map_err(|error| errno(DialError::Failed(error)))?;
            if peer.port() == port {
                return Ok((inner, connected));
            }
        }
        Err(Errno::TIMEDOUT)
    }

    /// Notes the port as the sandbox's own, and publishes it on the host's loopback if the rules say so.
    pub(super) fn listen(self: &Arc<Self>, socket: &OwnedFd, backlog: i32) -> Result<()> {
        self.sandbox.own_loopback.map(|own| own.claim(socket)).transpose()?;
        // A socket that isn't bound gets its port by listening.
        net::listen(socket, backlog)?;
        let address = SocketAddr::try_from(net::getsockname(socket)?)?;
        let port = address.port();
        let [v4, v6] = LOOPBACKS;
        let reachable = match address.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => v4,
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => v6,
            address => address,
        };
        lock(&self.own).insert(port, reachable);
        let mut published = lock(&self.published);
        if published.contains(&port)
            || self.sandbox.policy.allow_network.decide(Target::Listen(port)).verdict != Verdict::Allow
        {
            return Ok(());
        }
        let outer = TcpListener::bind((v4, port)).map_err(|error| errno(DialError::Failed(error)))?;
        published.insert(port);
        for listener in [outer].into_iter().chain(TcpListener::bind((v6, port))) {
            let inet = Arc::clone(self);
            self.sandbox.work(move || inet.accept(&listener, move |inet, outer| inet.admit(outer, port)));
        }
        Ok(())
    }

    /// Passes a connection to a published port on to the server inside.
    fn admit(&self, outer: TcpStream, port: u16) -> io::Result<()> {
        let address = SocketAddr::new(*lock(&self.own).get(&port).ok_or(io::ErrorKind::NotFound)?, port);
        let (family, mut slots) = (family_of(address), Slots::new());
        let inner = match &self.sandbox.init.usher {
            Some(usher) => usher.socket(family.as_raw().into(), libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0)?,
            None => {
                let action = Action::Socket { slot: Slot::Result, family, kind: SocketType::STREAM, address: None };
                self.sandbox.init.enter(ThreadNameSpaceType::NETWORK, &[Step(action, Need::Always)], &slots)?;
                slots.take(Slot::Result).ok_or(Errno::BADF)?
            }
        };
        net::connect(&inner, &address)?;
        self.egress.relays.join(inner.into(), outer)
    }
}

fn port_of(socket: impl AsFd) -> Result<u16> {
    Ok(SocketAddr::try_from(net::getsockname(socket)?)?.port())
}

fn family_of(address: SocketAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

pub(crate) fn errno(error: DialError) -> Errno {
    match error {
        DialError::Refused(_) => Errno::ACCESS,
        DialError::Failed(error) => Errno::from_io_error(&error).unwrap_or(Errno::HOSTUNREACH),
    }
}

pub(crate) fn host_listens_on(address: SocketAddr, is_for_every_address: bool) -> bool {
    const LISTENING: &str = "0A";
    let suffix = format!("{}:{:04X}", if is_for_every_address { "00000000" } else { "" }, address.port());
    let v4 = (is_for_every_address || address.ip().to_canonical().is_ipv4()).then_some("/proc/net/tcp");
    v4.into_iter().chain(["/proc/net/tcp6"]).flat_map(fs::File::open).any(|table| {
        let lines = BufReader::new(table).lines().map_while(io::Result::ok).skip(1);
        // The kernel lists these first.
        let mut listening = lines.take_while(|line| line.split_whitespace().nth(3) == Some(LISTENING));
        listening.any(|line| line.split_whitespace().nth(1).is_some_and(|local| local.ends_with(&suffix)))
    })
}
