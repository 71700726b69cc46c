//! The connection to the host, from the first frame to the last.

mod command;
mod machine;
mod network;
mod notice;
mod sys;
mod usage;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use pinfold_wire::{Arrival, Link, MAX_TRANSFER, Message, Order, PORT, Purpose, Stream};

use self::network::Network;

/// The command's process group, once it has one.
static GROUP: AtomicI32 = AtomicI32::new(0);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// If there is no memory for a thread, its work is dropped, and with that the stream that it was to serve.
fn background<T>(work: impl FnOnce() -> T + Send + 'static) {
    thread::Builder::new().spawn(move || drop(work())).ok();
}

/// How the host is reached: QEMU has a serial port for it, and Firecracker vsock.
enum Door {
    Serial(File),
    Vsock(OwnedFd),
}

impl Door {
    fn find() -> io::Result<Self> {
        if std::env::args().all(|word| word != "serial") {
            return sys::listen_on_vsock(PORT).map(Self::Vsock);
        }
        for _ in 0..2000 {
            let mut devices = fs::read_dir("/devices")?.flatten();
            let port = devices.find(|device| device.file_name().as_encoded_bytes().starts_with(b"vport"));
            match port.map(|port| File::options().read(true).write(true).open(port.path())) {
                Some(Ok(port)) => return Ok(Self::Serial(port)),
                _ => thread::sleep(Duration::from_millis(5)),
            }
        }
        Err(io::Error::other("the kernel has found no virtio serial port"))
    }

    fn open(&self) -> io::Result<File> {
        match self {
            Self::Serial(port) => port.try_clone(),
            Self::Vsock(listener) => sys::accept(listener).map(File::from),
        }
    }
}

/// Returns only if it fails before it has an order, which the console then shows.
pub fn serve() -> io::Result<()> {
    machine::boot()?;
    let door = Door::find()?;
    // The connection that a snapshot was taken on is gone in each clone.
    loop {
        let connection = door.open()?;
        let link = Link::new(connection.try_clone()?, false);
        let mut reader = BufReader::with_capacity(2 * MAX_TRANSFER, connection);
        let Ok((order, streams)) = await_order(&link, &mut reader) else {
            thread::sleep(Duration::from_millis(1));
            continue;
        };
        let last =
            carry_out(*order, streams, &link, reader).unwrap_or_else(|error| Message::Failure(error.to_string()));
        link.send(&last)?;
        loop {
            thread::park();
        }
    }
}

fn await_order(link: &Arc<Link>, reader: &mut impl Read) -> io::Result<(Box<Order>, Vec<Stream>)> {
    let mut streams = Vec::new();
    loop {
        match link.receive(reader)? {
            Arrival::Message(Message::Start(order)) => return Ok((order, streams)),
            Arrival::Message(_) => link.send(&Message::Hello)?,
            Arrival::Stream(stream, _) => streams.push(stream),
        }
    }
}

fn carry_out(order: Order, streams: Vec<Stream>, link: &Arc<Link>, reader: BufReader<File>) -> io::Result<Message> {
    let (device, network) = (Arc::new(machine::wake(&order)?), Network::start(link)?);
    let (requests, out) = (Arc::clone(&device), Arc::clone(link));
    background(move || pass_requests(&requests, &out));
    let (from, visited) = (Arc::clone(link), Arc::clone(&network));
    background(move || listen(&from, reader, &device, &visited));

    let cgroup = File::options().write(true).open(machine::CGROUP_ENTRANCE)?;
    machine::enter(!order.filter.is_empty())?;
    let farewell = command::run(order, cgroup, streams, &network)?;
    network.drain();
    Ok(Message::End(farewell))
}

fn pass_requests(mut device: &File, link: &Link) -> io::Result<()> {
    let mut request = vec![0; MAX_TRANSFER + 4096];
    loop {
        match device.read(&mut request) {
            Ok(length) => link.send(&Message::File(request.get(..length).unwrap_or_default().to_vec()))?,
            // Its process has been killed meanwhile.
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
}

fn listen(link: &Arc<Link>, mut reader: impl Read, mut device: &File, network: &Arc<Network>) -> io::Result<()> {
    loop {
        match link.receive(&mut reader)? {
            Arrival::Message(Message::File(reply)) => drop(device.write(&reply)),
            Arrival::Message(Message::Signal(number)) => match GROUP.load(Ordering::Relaxed) {
                0 => {}
                group => drop(sys::kill(-group, number)),
            },
            Arrival::Stream(stream, Purpose::Visit(port)) => network.admit(stream, port),
            _ => {}
        }
    }
}
