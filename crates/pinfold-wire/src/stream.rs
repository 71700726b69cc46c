//! A stream of bytes in both directions. A sender waits for credit, so one that isn't read holds up no other.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::link::{CREDIT, DATA, FINISH, Link};
use crate::lock;

/// How many bytes may be on their way or unread, and how many of them in one frame.
const WINDOW: usize = 128 << 10;
const CHUNK: usize = 32 << 10;

/// It is read and written by reference, so that a thread can do each.
pub struct Stream {
    pub(crate) link: Arc<Link>,
    pub(crate) id: u32,
    pub(crate) backlog: Arc<Backlog>,
}

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    received: VecDeque<u8>,
    /// Bytes that this end has read, and that it has sent, for which no credit has been given yet.
    read: usize,
    sent: usize,
    is_finished: bool,
    is_gone: bool,
}

impl Backlog {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn wait(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_while(lock(&self.state), |state| !state.is_gone && !is_ready(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn push(&self, bytes: &[u8]) -> Option<()> {
        self.change(|state| (state.received.len() + bytes.len() <= WINDOW).then(|| state.received.extend(bytes)))
    }

    pub(crate) fn credit(&self, count: u32) {
        self.change(|state| state.sent = state.sent.saturating_sub(count as usize));
    }

    pub(crate) fn finish(&self) {
        self.change(|state| state.is_finished = true);
    }

    pub(crate) fn abandon(&self) {
        self.change(|state| state.is_gone = true);
    }
}

impl Stream {
    /// Sends all that `source` has, and then the end.
    pub fn send_all(&self, source: impl Read) -> io::Result<()> {
        io::copy(&mut BufReader::with_capacity(CHUNK, source), &mut &*self)?;
        self.link.frame(FINISH, self.id, &[])
    }

    /// Passes on all that comes.
    pub fn receive_all(&self, mut sink: impl Write) -> io::Result<()> {
        io::copy(&mut BufReader::with_capacity(CHUNK, self), &mut sink).map(drop)
    }

    /// Copies both ways with a stream socket of any family, until both ends are done. `sent` hears when all has gone out.
    pub fn splice(&self, socket: impl Into<OwnedFd>, sent: impl FnOnce()) -> io::Result<()> {
        let socket = UnixStream::from(socket.into());
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || {
                socket.shutdown(if self.receive_all(&socket).is_ok() { Shutdown::Write } else { Shutdown::Both })
            })?;
            self.send_all(&socket).inspect_err(|_| self.backlog.abandon()).ok();
            sent();
            Ok(())
        })
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.backlog.wait(|state| state.is_finished || !state.received.is_empty());
        if state.received.is_empty() && !state.is_finished {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let count = state.received.read(buffer)?;
        state.read += count;
        if state.read >= WINDOW / 2 {
            let credit = std::mem::take(&mut state.read) as u32;
            drop(state);
            // What has arrived can be read, though the connection is gone.
            self.link.frame(CREDIT, self.id, &credit.to_le_bytes()).ok();
        }
        Ok(count)
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.backlog.wait(|state| state.sent < WINDOW);
        if state.is_gone {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let chunk = bytes.get(..CHUNK.min(WINDOW - state.sent)).unwrap_or(bytes);
        state.sent += chunk.len();
        drop(state);
        self.link.frame(DATA, self.id, chunk).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.link.remove(self.id);
    }
}
