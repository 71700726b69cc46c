//! A guest's connections. Each is a stream, judged and dialled by the same egress as any other sandbox's.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self as unix, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use pinfold_policy::{Effect, Endpoint, NetworkAccess, ResolvedPath, SafetyPolicy, Target, Verdict};
use pinfold_wire::{Link, Purpose, Stream};
use rustix::io::Errno;

use super::streams::Over;
use crate::egress::{DialError, Egress};
use crate::files::path_of;
use crate::native::broker::inet::{DIAL_WAIT, errno, host_listens_on};
use crate::native::broker::unix::{ROUTINE, on_host};
use crate::report::{Report, lock};

const MAX_PUBLISHED: usize = 64;

pub(super) struct Network {
    egress: Egress,
    rules: NetworkAccess,
    report: Arc<Report>,
    link: Arc<Link>,
    over: Over,
    published: Mutex<HashSet<u16>>,
}

fn failed(error: io::Error) -> Errno {
    errno(DialError::Failed(error))
}

/// Tells the guest how its call has gone.
fn answer<T>(mut stream: &Stream, result: Result<T, Errno>) -> io::Result<T> {
    stream.write_all(&[result.as_ref().err().map_or(0, |errno| errno.raw_os_error() as u8)])?;
    Ok(result?)
}

/// Has `serve` work on a socket whose other end is the stream. The stream counts as open until that has returned.
fn as_a_socket(stream: &Stream, serve: impl FnOnce(TcpStream) -> io::Result<()>) -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    thread::scope(|scope| {
        // If `serve` has given up, the guest learns that by the end of what it is sent.
        thread::Builder::new().spawn_scoped(scope, || stream.splice(far, || ()))?;
        serve(OwnedFd::from(near).into())
    })
}

impl Network {
    pub(super) fn new(policy: &SafetyPolicy, report: &Arc<Report>, (link, over): (&Arc<Link>, &Over)) -> Arc<Self> {
        let (rules, report) = (policy.allow_network.clone(), Arc::clone(report));
        let egress = Egress::new(rules.clone(), Arc::clone(&report));
        Arc::new(Self {
            egress,
            rules,
            report,
            link: Arc::clone(link),
            over: over.clone(),
            published: Mutex::default(),
        })
    }

    /// Its thread holds the stream, so there are no more of those than of streams.
    pub(super) fn serve(self: &Arc<Self>, stream: Stream, purpose: Purpose) {
        let network = Arc::clone(self);
        let work = move || match purpose {
            Purpose::Proxy => as_a_socket(&stream, |client| network.egress.proxy(client)),
            Purpose::Resolve(query) => {
                stream.send_all(&*network.egress.answer(&query).ok_or(io::ErrorKind::InvalidData)?)
            }
            Purpose::Dial(address) => network.dial(stream, address),
            Purpose::Socket(name) => network.join(answer(&stream, network.connect(&name))?, stream),
            Purpose::Publish(port) => answer(&stream, network.publish(port)),
            Purpose::Standard(_) | Purpose::Visit(_) => Ok(()),
        };
        thread::Builder::new().spawn(work).ok();
    }

    fn join(&self, outer: impl Into<OwnedFd>, stream: Stream) -> io::Result<()> {
        as_a_socket(&stream, |inner| self.egress.relays.join(inner, outer.into().into()))
    }

    fn dial(&self, stream: Stream, address: SocketAddr) -> io::Result<()> {
        let endpoint = self.egress.endpoint(address);
        let is_loopback = Endpoint::from(address).host.known_address().is_some_and(|address| address.is_loopback());
        // A program that waits for its own server to come up isn't trying to get out.
        if is_loopback
            && self.rules.decide(Target::Endpoint(endpoint.clone())).verdict != Verdict::Allow
            && !host_listens_on(address, false)
        {
            return answer(&stream, Err(Errno::CONNREFUSED));
        }
        let admitted = self.egress.admit(&endpoint).map_err(errno);
        let (sender, dialled) = mpsc::channel();
        let outer = thread::scope(|scope| {
            admitted
                .is_ok()
                .then(|| thread::Builder::new().spawn_scoped(scope, move || sender.send(self.egress.dial(&endpoint))))
                .transpose()?;
            let early = answer(
                &stream,
                admitted.and_then(|()| dialled.recv_timeout(DIAL_WAIT).ok().transpose().map_err(errno)),
            )?;
            early.or_else(|| dialled.recv().ok()?.ok()).ok_or(io::Error::from(io::ErrorKind::HostUnreachable))
        })?;
        self.join(outer, stream)
    }

    /// `ENOENT` if the host has no such socket, so that the guest's kernel is to answer.
    fn connect(&self, name: &[u8]) -> Result<UnixStream, Errno> {
        let (path, found) = (
            Path::new(OsStr::from_bytes(name)),
            name.starts_with(b"/").then(|| on_host(Path::new(OsStr::from_bytes(name)))),
        );
        let (target, address) = match (name, &found) {
            ([0, name @ ..], _) => {
                let text = String::from_utf8_lossy(name).trim_end_matches('\0').to_owned();
                (Target::AbstractSocket(text), unix::SocketAddr::from_abstract_name(name))
            }
            (_, Some(Some((file, real)))) => {
                (Target::Socket(ResolvedPath::real(real.clone())), unix::SocketAddr::from_pathname(path_of(file)))
            }
            _ => return Err(Errno::NOENT),
        };
        let (decision, is_routine) =
            (self.rules.decide(target.clone()), ROUTINE.iter().any(|routine| path.starts_with(routine)));
        (!is_routine).then(|| self.report.saw(Effect::network(target)));
        if decision.verdict == Verdict::Allow {
            return address.and_then(|address| UnixStream::connect_addr(&address)).map_err(failed);
        }
        (!is_routine).then(|| self.report.add(decision));
        Err(Errno::ACCESS)
    }

    /// Listens on the host's loopback, if the rules say so.
    fn publish(self: &Arc<Self>, port: u16) -> Result<(), Errno> {
        let mut published = lock(&self.published);
        if published.contains(&port)
            || published.len() == MAX_PUBLISHED
            || self.rules.decide(Target::Listen(port)).verdict != Verdict::Allow
        {
            return Ok(());
        }
        let [v4, v6] = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
            .map(|address| TcpListener::bind((address, port)));
        for listener in [v4.map_err(failed)?].into_iter().chain(v6) {
            let network = Arc::clone(self);
            thread::Builder::new().spawn(move || network.accept(&listener, port)).map_err(failed)?;
        }
        published.insert(port);
        Ok(())
    }

    fn accept(self: &Arc<Self>, listener: &TcpListener, port: u16) {
        while self.over.wait_for(listener) {
            match (
                listener.accept().and_then(|(outer, _)| Ok((outer, self.link.open(&Purpose::Visit(port))?))),
                Arc::clone(self),
            ) {
                (Ok((outer, stream)), network) => {
                    drop(thread::Builder::new().spawn(move || network.join(outer, stream)))
                }
                _ => thread::sleep(DIAL_WAIT),
            }
        }
    }

    pub(super) fn close(&self) {
        self.egress.relays.close();
    }
}
