//! The memory that bodies take, within a limit for each and one for all.

use std::io::{self, ErrorKind, Write};

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::MAX_MESSAGE;

/// How much all buffers may hold at once, in bytes.
const MAX_HELD: usize = 512 << 20;
/// How much of each isn't counted, so that large bodies never keep out a small one, such as an approval.
const UNCOUNTED: usize = 64 << 10;

static ALL: Semaphore = Semaphore::const_new(MAX_HELD);

/// One body's share of the limit for all. It is given back when this is dropped.
#[derive(Default)]
pub(crate) struct Room(Option<SemaphorePermit<'static>>);

/// A write fails with `FileTooLarge` past the limit for one, and with `OutOfMemory` past the limit for all. The room is
/// given back when the last of its `Bytes` is dropped.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    room: Room,
}

impl Room {
    /// Grows or shrinks to fit `size` bytes.
    pub(crate) fn fit(&mut self, size: usize) -> io::Result<()> {
        let (needed, held) = (size.saturating_sub(UNCOUNTED), self.0.as_ref().map_or(0, SemaphorePermit::num_permits));
        if needed <= held {
            drop(self.0.as_mut().and_then(|permit| permit.split(held - needed)));
            return Ok(());
        }
        let mut more = ALL.try_acquire_many((needed - held).try_into().unwrap_or(u32::MAX)).map_err(|_| {
            let why = format!("the gateway holds {} MiB of bodies at most; try again", MAX_HELD >> 20);
            io::Error::new(ErrorKind::OutOfMemory, why)
        })?;
        self.0.take().into_iter().for_each(|held| more.merge(held));
        self.0 = Some(more);
        Ok(())
    }
}

impl Buffer {
    /// Counts what has been put together elsewhere.
    pub(crate) fn hold(bytes: Vec<u8>) -> io::Result<Bytes> {
        let mut room = Room::default();
        room.fit(bytes.len()).map(|()| Self { bytes, room }.into())
    }

    /// Adds a chunk of a body. Gives it back instead if it is the whole of a small one, which needs no copy.
    pub(crate) fn add(&mut self, chunk: Bytes, is_last: bool) -> io::Result<Option<Bytes>> {
        match is_last && self.bytes.is_empty() && chunk.len() <= UNCOUNTED {
            true => Ok(Some(chunk)),
            false => self.write_all(&chunk).map(|()| None),
        }
    }
}

pub(crate) fn too_large() -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, format!("a body may be {} MiB at most", MAX_MESSAGE >> 20))
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let size = self.bytes.len() + bytes.len();
        if size > MAX_MESSAGE {
            return Err(too_large());
        }
        self.room.fit(size)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        if buffer.room.0.is_some() { Self::from_owner(buffer) } else { buffer.bytes.into() }
    }
}
