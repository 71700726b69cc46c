//! The connection. It carries frames, each with its kind, its stream and its length.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use crate::fields::{Fields, Record};
use crate::message::{Message, Purpose};
use crate::stream::{Backlog, Stream};
use crate::{MAX_TRANSFER, lock};

/// The longest frame that a guest may send, and the longest that it takes, which holds a command's arguments.
const MAX_FROM_GUEST: usize = MAX_TRANSFER + 4096;
const MAX_FROM_HOST: usize = 16 << 20;
const MAX_STREAMS: usize = 256;

const MESSAGE: u32 = 0;
const OPEN: u32 = 1;
pub(crate) const DATA: u32 = 2;
/// No more data will come.
pub(crate) const FINISH: u32 = 3;
/// So many more bytes may be sent.
pub(crate) const CREDIT: u32 = 4;
/// Nothing more will be read either.
const GONE: u32 = 5;

/// One end of it.
pub struct Link {
    out: Mutex<File>,
    is_the_hosts: bool,
    streams: Mutex<Streams>,
}

struct Streams {
    open: HashMap<u32, Arc<Backlog>>,
    /// The host's ids are even, and the guest's odd.
    next: u32,
    is_closed: bool,
}

/// What the other end has sent.
pub enum Arrival {
    /// A message.
    Message(Message),
    /// A new stream.
    Stream(Stream, Purpose),
}

fn breach(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Link {
    /// `out` is the connection, which its owner reads by [`receive`](Self::receive).
    pub fn new(out: File, is_the_hosts: bool) -> Arc<Self> {
        let streams = Streams { open: HashMap::new(), next: u32::from(!is_the_hosts), is_closed: false };
        Arc::new(Self { out: out.into(), is_the_hosts, streams: streams.into() })
    }

    pub(crate) fn frame(&self, kind: u32, id: u32, payload: &[u8]) -> io::Result<()> {
        lock(&self.out).write_all(&Record::default().u32s(&[kind, id, payload.len() as u32]).bytes(payload).0)
    }

    /// Waits if the other end doesn't read.
    pub fn send(&self, message: &Message) -> io::Result<()> {
        self.frame(MESSAGE, 0, &message.encode().0)
    }

    /// A new stream. The other end refuses one by dropping it.
    pub fn open(self: &Arc<Self>, purpose: &Purpose) -> io::Result<Stream> {
        let id = {
            let mut streams = lock(&self.streams);
            streams.next = streams.next.wrapping_add(2);
            streams.next
        };
        let stream = self.add(id).ok_or(io::ErrorKind::QuotaExceeded)?;
        self.frame(OPEN, id, &purpose.encode().0).map(|()| stream)
    }

    fn add(self: &Arc<Self>, id: u32) -> Option<Stream> {
        let (mut streams, backlog) = (lock(&self.streams), Arc::new(Backlog::default()));
        (streams.open.len() < MAX_STREAMS && !streams.is_closed && !streams.open.contains_key(&id)).then_some(())?;
        streams.open.insert(id, Arc::clone(&backlog));
        Some(Stream { link: Arc::clone(self), id, backlog })
    }

    pub(crate) fn remove(&self, id: u32) {
        self.frame(GONE, id, &[]).ok();
        lock(&self.streams).open.remove(&id);
    }

    /// Reads until something arrives that isn't for a stream. After an error, each stream is gone.
    pub fn receive(self: &Arc<Self>, from: &mut impl Read) -> io::Result<Arrival> {
        loop {
            match self.read_frame(from) {
                Ok(None) => {}
                Ok(Some(arrival)) => return Ok(arrival),
                Err(error) => {
                    let mut streams = lock(&self.streams);
                    streams.is_closed = true;
                    streams.open.values().for_each(|backlog| backlog.abandon());
                    return Err(error);
                }
            }
        }
    }

    fn read_frame(self: &Arc<Self>, from: &mut impl Read) -> io::Result<Option<Arrival>> {
        let mut head = [[0; 4]; 3];
        from.read_exact(head.as_flattened_mut())?;
        let [kind, id, length] = head.map(u32::from_le_bytes);
        if length as usize > if self.is_the_hosts { MAX_FROM_GUEST } else { MAX_FROM_HOST } {
            return Err(breach("a frame is too long"));
        }
        let mut payload = vec![0; length as usize];
        from.read_exact(&mut payload)?;
        let (mut fields, malformed) = (Fields(&payload), || breach("a frame is malformed"));
        let backlog = lock(&self.streams).open.get(&id).cloned();
        match (kind, backlog) {
            (MESSAGE, _) => return Ok(Some(Arrival::Message(Message::decode(fields).ok_or_else(malformed)?))),
            (OPEN, None) if (id % 2 == 1) == self.is_the_hosts => {
                let purpose = Purpose::decode(fields).ok_or_else(malformed)?;
                match self.add(id) {
                    Some(stream) => return Ok(Some(Arrival::Stream(stream, purpose))),
                    None => self.frame(GONE, id, &[])?,
                }
            }
            (DATA, Some(backlog)) => {
                backlog.push(&payload).ok_or_else(|| breach("a stream has gone past its credit"))?
            }
            (FINISH, Some(backlog)) => backlog.finish(),
            (CREDIT, Some(backlog)) => backlog.credit(fields.u32().ok_or_else(malformed)?),
            (GONE, Some(backlog)) => backlog.abandon(),
            // This end has dropped it meanwhile.
            (DATA | FINISH | CREDIT | GONE, None) => {}
            _ => return Err(malformed()),
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u32, id: u32, payload: &[u8]) -> Vec<u8> {
        Record::default().u32s(&[kind, id, payload.len() as u32]).bytes(payload).0
    }

    /// How many streams a host accepts of these bytes, and the error that it ends with.
    fn heard(bytes: &[u8]) -> io::Result<(usize, String)> {
        let (link, mut rest, mut kept) = (Link::new(File::create("/dev/null")?, true), bytes, Vec::new());
        loop {
            match link.receive(&mut rest) {
                Ok(arrival) => kept.push(arrival),
                Err(error) => return Ok((kept.len(), error.to_string())),
            }
        }
    }

    #[test]
    fn what_a_guest_sends_is_bounded() -> io::Result<()> {
        let open = |id| frame(OPEN, id, &Purpose::Proxy.encode().0);
        let data = |count| [open(1), frame(DATA, 1, &[0; 32 << 10]).repeat(count)].concat();
        let cut_short = heard(&[])?.1;
        for (bytes, count, cause) in [
            (data(4), 1, &*cut_short),
            (data(5), 1, "a stream has gone past its credit"),
            ((0..1000).flat_map(|n| open(2 * n + 1)).collect(), MAX_STREAMS, &cut_short),
            (Record::default().u32s(&[DATA, 1, u32::MAX]).0, 0, "a frame is too long"),
            ([open(1), open(1)].concat(), 1, "a frame is malformed"),
            (open(2), 0, "a frame is malformed"),
            (frame(9, 0, &[]), 0, "a frame is malformed"),
            (frame(MESSAGE, 0, &Record::default().u32s(&[1, 0, 0, 0, 0, u32::MAX]).0), 0, "a frame is malformed"),
        ] {
            assert_eq!(heard(&bytes)?, (count, cause.to_owned()));
        }
        Ok(())
    }
}
