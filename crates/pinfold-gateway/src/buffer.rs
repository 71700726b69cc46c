//! The memory that bodies take, within a limit for each and one for all.

use std::io::{self, ErrorKind, Write};

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::MAX_MESSAGE;

/// How much all buffers may hold at once, in bytes.
const MAX_HELD: usize = 512 << 20;
/// How much of each isn't counted, so that large bodies never keep out a small one, such as an approval.
const UNCOUNTED: usize = 64 << 10;

static ROOM: Semaphore = Semaphore::const_new(MAX_HELD);

/// A write fails with `FileTooLarge` past the limit for one, and with `OutOfMemory` past the limit for all. The room is
/// given back when the last of its `Bytes` is dropped.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    room: Option<SemaphorePermit<'static>>,
}

impl Buffer {
    /// Counts what has been put together elsewhere.
    pub(crate) fn hold(bytes: Vec<u8>) -> io::Result<Bytes> {
        let mut buffer = Self { bytes, room: None };
        buffer.make_room(buffer.bytes.len()).map(|()| buffer.into())
    }

    fn make_room(&mut self, size: usize) -> io::Result<()> {
        let lacking = size.saturating_sub(UNCOUNTED + self.room.as_ref().map_or(0, SemaphorePermit::num_permits));
        if lacking == 0 {
            return Ok(());
        }
        let mut more = ROOM.try_acquire_many(lacking.try_into().unwrap_or(u32::MAX)).map_err(|_| {
            let why = format!("the gateway holds {} MiB of bodies at most; try again", MAX_HELD >> 20);
            io::Error::new(ErrorKind::OutOfMemory, why)
        })?;
        self.room.take().into_iter().for_each(|held| more.merge(held));
        self.room = Some(more);
        Ok(())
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
        self.make_room(size)?;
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
        if buffer.room.is_some() { Self::from_owner(buffer) } else { buffer.bytes.into() }
    }
}
