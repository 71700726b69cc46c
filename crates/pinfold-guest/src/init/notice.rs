//! Answers the calls that the command's seccomp filter sends here: `connect`, `listen`, and forks that are forbidden.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::thread;

use pinfold_wire::Message;

use super::network::Network;
use super::{background, sys};

const EPERM: i32 = 1;
const EIO: i32 = 5;
const MAX_ADDRESS: u64 = 128;

/// A call that waits for its answer. One that is dropped fails.
pub struct Notice {
    listener: Arc<OwnedFd>,
    id: u64,
    pub thread: u32,
    pub arguments: [u64; 3],
}

impl Notice {
    /// The socket that is its first argument.
    pub fn socket(&self) -> io::Result<OwnedFd> {
        let status = fs::read(format!("/proc/{}/status", self.thread))?;
        let process =
            String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        sys::descriptor_of(process.unwrap_or(self.thread), self.arguments[0])
    }

    /// The address that its other two give.
    pub fn address(&self) -> io::Result<Vec<u8>> {
        let mut address = vec![0; self.arguments[2].min(MAX_ADDRESS) as usize];
        File::open(format!("/proc/{}/mem", self.thread))?
            .read_exact_at(&mut address, self.arguments[1])
            .map(|()| address)
    }

    /// The first answer stands.
    pub fn answer(&self, result: io::Result<usize>) {
        let errno = result.err().map_or(0, |error| error.raw_os_error().unwrap_or(EIO));
        sys::answer_notice(&self.listener, &mut [self.id, 0, u64::from((-errno) as u32)]).ok();
    }

    /// Lets the kernel make the call.
    pub fn go_on(&self) {
        sys::answer_notice(&self.listener, &mut [self.id, 0, 1 << 32]).ok();
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.answer(Err(io::ErrorKind::Other.into()));
    }
}

/// Calls `start` on a thread that is under the filter, if there is one.
pub fn start_under<T: Send + 'static>(
    filter: Vec<u8>,
    network: Arc<Network>,
    start: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (give, take) = mpsc::channel();
    background(move || take.recv().map(|(listener, starter)| serve(listener, starter, &network)));
    let starter = thread::Builder::new().spawn(move || {
        if !filter.is_empty() {
            give.send((Arc::new(sys::install_filter(&filter)?), sys::thread_id()? as u32)).map_err(io::Error::other)?;
        }
        Ok(start())
    });
    starter?.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

fn serve(listener: Arc<OwnedFd>, starter: u32, network: &Arc<Network>) {
    loop {
        let mut raw = [0; 10];
        // Later kernels say this too once no process is left.
        if sys::receive_notice(&listener, &mut raw).is_err() {
            thread::sleep(std::time::Duration::from_millis(1));
            continue;
        }
        let [id, thread, call, _, first, second, third, ..] = raw;
        let notice =
            Notice { listener: Arc::clone(&listener), id, thread: thread as u32, arguments: [first, second, third] };
        let network = Arc::clone(network);
        match call & u64::from(u32::MAX) {
            sys::CONNECT => background(move || network.connect(&notice).map_err(|error| notice.answer(Err(error)))),
            sys::LISTEN => background(move || notice.answer(network.listen(&notice))),
            _ if notice.thread == starter => notice.go_on(),
            _ => notice.answer(network.link.send(&Message::Forked).and(Err(io::Error::from_raw_os_error(EPERM)))),
        }
    }
}
