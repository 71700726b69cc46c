//! Writes a guest's files. WASI has no limit on their size.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::Errno;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

use super::streams::CHUNK;
use crate::outcome::Violation;
use crate::report::Report;

/// Writes within `max_file_size`. Without an offset it appends.
pub(super) struct Writer {
    pub file: Arc<File>,
    pub offset: Option<u64>,
    pub limit: Option<u64>,
    pub report: Arc<Report>,
}

impl Writer {
    pub(super) fn admit(&self, size: u64) -> io::Result<()> {
        if self.limit.is_none_or(|limit| size <= limit) || !self.file.metadata()?.is_file() {
            return Ok(());
        }
        self.report.add(Violation::oversize());
        Err(Errno::FBIG.into())
    }

    pub(super) fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = self.offset.map_or_else(|| self.file.metadata().map(|about| about.len()), Ok)?;
        let (end, room) =
            (start.saturating_add(bytes.len() as u64), self.limit.map_or(0, |it| it.saturating_sub(start)));
        let admitted = self.admit(end);
        self.file.write_all_at(
            if admitted.is_ok() { bytes } else { bytes.get(..room as usize).unwrap_or_default() },
            start,
        )?;
        self.offset = self.offset.map(|_| end);
        admitted
    }
}

#[async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {}
}

impl OutputStream for Writer {
    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(CHUNK)
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.put(&bytes).map_err(|error| StreamError::LastOperationFailed(error.into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }
}
