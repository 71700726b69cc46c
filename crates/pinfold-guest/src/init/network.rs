//! The guest has only a loopback. A connection to anywhere else is dialled by the host, and led to that through here.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{self as unix, UnixListener};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinfold_wire::{Fields, Link, PROXY_PORT, Purpose, Stream};

use super::notice::Notice;
use super::{background, lock, sys};

const ENOENT: i32 = 2;
const EINPROGRESS: i32 = 115;

pub struct Network {
    pub link: Arc<Link>,
    /// The ports on which the command has listened, and at which address.
    ports: Mutex<HashMap<u16, IpAddr>>,
    /// Its Unix sockets: an abstract name, or a file's device and inode.
    sockets: Mutex<HashSet<Vec<u8>>>,
    /// How many connections may still have bytes on their way out.
    sending: AtomicUsize,
}

fn inet_address(family: u16, mut rest: Fields<'_>) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(rest.take(2)?.try_into().ok()?);
    let address = match family {
        sys::AF_INET => IpAddr::from(<[u8; 4]>::try_from(rest.take(4)?).ok()?),
        sys::AF_INET6 => IpAddr::from(<[u8; 16]>::try_from(rest.take(20)?.get(4..)?).ok()?),
        _ => return None,
    };
    Some(SocketAddr::new(address, port))
}

/// A path as the notice's thread means it.
fn in_its_folder(notice: &Notice, path: &[u8]) -> io::Result<PathBuf> {
    let path = OsStr::from_bytes(path.split(|byte| *byte == 0).next().unwrap_or_default());
    Ok(fs::read_link(format!("/proc/{}/cwd", notice.thread))?.join(path))
}

fn identity(path: &Path) -> io::Result<Vec<u8>> {
    path.symlink_metadata().map(|file| format!("{}:{}", file.dev(), file.ino()).into_bytes())
}

impl Network {
    pub fn start(link: &Arc<Link>) -> io::Result<Arc<Self>> {
        let ports = HashMap::from([(PROXY_PORT, Ipv4Addr::LOCALHOST.into())]).into();
        let network = Arc::new(Self { link: Arc::clone(link), ports, sockets: Mutex::default(), sending: 0.into() });
        let (dns, proxy) = (UdpSocket::bind("127.0.0.1:53")?, TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?);
        let (for_dns, for_proxy) = (Arc::clone(&network), Arc::clone(&network));
        background(move || {
            loop {
                for_dns.resolve(&dns).ok();
            }
        });
        background(move || {
            for client in proxy.incoming().flatten() {
                let network = Arc::clone(&for_proxy);
                background(move || network.splice(network.link.open(&Purpose::Proxy)?, client));
            }
        });
        Ok(network)
    }

    fn resolve(&self, socket: &UdpSocket) -> io::Result<usize> {
        let (mut query, mut reply) = (vec![0; 1500], Vec::new());
        let (length, client) = socket.recv_from(&mut query)?;
        query.truncate(length);
        self.link.open(&Purpose::Resolve(query))?.receive_all(&mut reply).and_then(|()| socket.send_to(&reply, client))
    }

    fn splice(&self, stream: Stream, socket: impl Into<OwnedFd>) -> io::Result<()> {
        self.sending.fetch_add(1, Ordering::Relaxed);
        stream.splice(socket, || _ = self.sending.fetch_sub(1, Ordering::Relaxed))
    }

    /// Lets what the command sent just before its end go out, unless that stalls.
    pub fn drain(&self) {
        for _ in (0..2000).take_while(|_| self.sending.load(Ordering::Relaxed) > 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn ask(&self, purpose: &Purpose) -> io::Result<Stream> {
        let (stream, mut errno) = (self.link.open(purpose)?, [0]);
        (&stream).read_exact(&mut errno)?;
        if errno == [0] { Ok(stream) } else { Err(io::Error::from_raw_os_error(errno[0].into())) }
    }

    pub fn connect(&self, notice: &Notice) -> io::Result<()> {
        let (socket, raw) = (notice.socket()?, notice.address()?);
        let is_a_stream = sys::is_a_stream(&socket)?;
        match raw.split_first_chunk().filter(|_| is_a_stream).map(|(family, rest)| (u16::from_le_bytes(*family), rest))
        {
            Some((sys::AF_UNIX, name)) => self.connect_unix(notice, socket, name),
            Some((family, rest)) if let Some(address) = inet_address(family, Fields(rest)) => {
                self.connect_inet(notice, socket, address)
            }
            _ => Ok(()),
        }?;
        notice.go_on();
        Ok(())
    }

    /// Leaves the notice unanswered if the connection is the guest's own business.
    fn connect_inet(&self, notice: &Notice, socket: OwnedFd, address: SocketAddr) -> io::Result<()> {
        let (ip, socket) = (address.ip().to_canonical(), TcpStream::from(socket));
        let is_own = (ip.is_loopback() || ip.is_unspecified()) && lock(&self.ports).contains_key(&address.port());
        // Some programs call `connect` again to learn how the first call went.
        if is_own || address.port() == 0 || socket.peer_addr().is_ok() {
            return Ok(());
        }
        let stream = self.ask(&Purpose::Dial(address))?;
        let (family, own, rest) = match address {
            SocketAddr::V4(_) => (sys::AF_INET, Ipv4Addr::LOCALHOST.into(), [&[127, 0, 0, 1], &[0; 8][..]].concat()),
            SocketAddr::V6(_) => (sys::AF_INET6, Ipv6Addr::LOCALHOST.into(), [&[0; 19], &[1, 0, 0, 0, 0][..]].concat()),
        };
        let relay = TcpListener::bind(SocketAddr::new(own, 0))?;
        let address = [&family.to_le_bytes(), &relay.local_addr()?.port().to_be_bytes(), &rest[..]].concat();
        self.lead_out(notice, (socket.into(), &address), stream, move || Ok(relay.accept()?.0.into()))
    }

    fn connect_unix(&self, notice: &Notice, socket: OwnedFd, name: &[u8]) -> io::Result<()> {
        let (known_as, name) = match name {
            [0, ..] => (name.to_vec(), name.to_vec()),
            // The host may have a socket that the guest isn't shown.
            _ => {
                let path = in_its_folder(notice, name).map(|path| path.canonicalize().unwrap_or(path))?;
                (identity(&path).unwrap_or_default(), path.into_os_string().into_vec())
            }
        };
        if lock(&self.sockets).contains(&known_as) {
            return Ok(());
        }
        let stream = match self.ask(&Purpose::Socket(name)) {
            Err(error) if error.raw_os_error() == Some(ENOENT) => return Ok(()),
            stream => stream?,
        };
        let own = format!("pinfold-{}", sys::thread_id()?);
        let relay = UnixListener::bind_addr(&unix::SocketAddr::from_abstract_name(&own)?)?;
        let address = [&sys::AF_UNIX.to_le_bytes(), &[0][..], own.as_bytes()].concat();
        self.lead_out(notice, (socket, &address), stream, move || Ok(relay.accept()?.0.into()))
    }

    /// Connects the command's socket to a relay in the guest, and that to the host's stream.
    fn lead_out(
        &self,
        notice: &Notice,
        (socket, relay): (OwnedFd, &[u8]),
        stream: Stream,
        accept: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<()> {
        let connected = match sys::connect(&socket, relay) {
            Err(error) if error.raw_os_error() != Some(EINPROGRESS) => return Err(error),
            connected => connected,
        };
        // This copy would hide the command's closing it.
        drop(socket);
        let inner = accept()?;
        self.sending.fetch_add(1, Ordering::Relaxed);
        notice.answer(connected);
        stream.splice(inner, || _ = self.sending.fetch_sub(1, Ordering::Relaxed))
    }

    /// Notes the socket as the command's own. The host publishes a port if the rules say so.
    pub fn listen(&self, notice: &Notice) -> io::Result<usize> {
        let socket = notice.socket()?;
        sys::listen(&socket, notice.arguments[1])?;
        let listener = TcpListener::from(socket);
        if let Ok(address) = listener.local_addr() {
            let reachable = match address.ip().to_canonical() {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
                address => address,
            };
            lock(&self.ports).insert(address.port(), reachable);
            return self.ask(&Purpose::Publish(address.port())).map(|_| 0);
        }
        let address = UnixListener::from(OwnedFd::from(listener)).local_addr()?;
        let by_path = |path: &Path| identity(&in_its_folder(notice, path.as_os_str().as_bytes())?);
        let known_as = address.as_abstract_name().map(|name| [&[0], name].concat());
        lock(&self.sockets).extend(known_as.or_else(|| by_path(address.as_pathname()?).ok()));
        Ok(0)
    }

    /// Passes a connection to a published port on to the command.
    pub fn admit(self: &Arc<Self>, stream: Stream, port: u16) {
        let network = Arc::clone(self);
        background(move || {
            let address = lock(&network.ports).get(&port).copied().ok_or(io::ErrorKind::NotFound)?;
            network.splice(stream, TcpStream::connect((address, port))?)
        });
    }
}
