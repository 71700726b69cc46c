//! A guest's standard streams. Its output is passed on by another thread, so a reader that stops doesn't stop its clock.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use rustix::termios::isatty;
use tokio::sync::mpsc::{Sender, channel};
use wasmtime_wasi::cli::{AsyncStdinStream, IsTerminal, StdoutStream};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};
use wasmtime_wasi::{WasiCtxBuilder, async_trait};

use super::watchdog::Ending;
use crate::executor::{Input, Job, Output};
use crate::meter::{Meter, Sink};

/// How many chunks may be on their way, and how large one may be.
const MAX_CHUNKS: usize = 16;
pub(super) const CHUNK: usize = 64 << 10;
/// How long a run that was cut short waits for a reader that has stopped reading.
const FLUSH_TIME: Duration = Duration::from_secs(1);

pub(super) struct Streams {
    chunks: Sender<(bool, Bytes)>,
    /// Hangs up once all has been passed on.
    idle: Receiver<()>,
}

#[derive(Clone)]
struct Stream {
    chunks: Sender<(bool, Bytes)>,
    is_the_error: bool,
    is_terminal: bool,
}

impl Streams {
    pub(super) fn new(job: &Job, meter: &Arc<Meter>, ending: &Arc<Ending>) -> io::Result<Self> {
        let inherits = job.output == Output::Inherit;
        let output = match &job.channel {
            Some(channel) => (Sink::Channel(Arc::clone(channel)), None),
            None => {
                (if inherits { Sink::own(io::stdout())? } else { Sink::Stdout }, job.filter.as_ref().map(|make| make()))
            }
        };
        let error =
            (if inherits { Sink::own(io::stderr())? } else { Sink::Stderr }, job.filter.as_ref().map(|make| make()));
        let ((chunks, mut queue), (busy, idle)) = (channel::<(bool, Bytes)>(MAX_CHUNKS), mpsc::channel());
        let (meter, ending, mut both) = (Arc::clone(meter), Arc::clone(ending), [output, error]);
        thread::Builder::new().spawn(move || {
            while let Some((is_the_error, chunk)) = queue.blocking_recv() {
                let [output, error] = &mut both;
                let (sink, filter) = if is_the_error { error } else { output };
                if meter
                    .pass(filter.as_mut().map(|filter| filter(&chunk, false)).as_deref().unwrap_or(&chunk), sink)
                    .is_none()
                {
                    ending.signal(libc::SIGPIPE);
                }
            }
            for (sink, filter) in both {
                filter.and_then(|mut filter| meter.pass(&filter(&[], true), &sink));
            }
            drop(busy);
        })?;
        Ok(Self { chunks, idle })
    }

    pub(super) fn attach(&self, job: &Job, context: &mut WasiCtxBuilder) -> io::Result<()> {
        let inherits = job.output == Output::Inherit && job.channel.is_none();
        let stream = |is_the_error, is_terminal: bool| Stream {
            chunks: self.chunks.clone(),
            is_the_error,
            is_terminal: is_terminal && inherits,
        };
        context.stdout(stream(false, isatty(io::stdout()))).stderr(stream(true, isatty(io::stderr())));
        match (&job.channel, &job.input) {
            (Some(channel), _) => context.stdin(AsyncStdinStream::new(
                tokio::net::unix::pipe::Receiver::from_owned_fd(channel.input.try_clone()?.into())?,
            )),
            (_, Input::Bytes(bytes)) => context.stdin(MemoryInputPipe::new(bytes.clone())),
            (_, Input::Inherit) => context.inherit_stdin(),
            (_, Input::Nothing) => context,
        };
        Ok(())
    }

    /// Waits until the output has been passed on, once the guest is gone.
    pub(super) fn flush(self, ending: &Ending) {
        drop(self.chunks);
        while self.idle.recv_timeout(FLUSH_TIME) == Err(RecvTimeoutError::Timeout) && ending.imposed().is_none() {}
    }
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        self.is_terminal
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only a later WASI asks for this, and no guest is linked to that.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[async_trait]
impl Pollable for Stream {
    /// Waits for room for a chunk of each stream.
    async fn ready(&mut self) {
        self.chunks.reserve_many(2).await.ok();
    }
}

impl OutputStream for Stream {
    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(if self.chunks.capacity() >= 2 { CHUNK } else { 0 })
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > CHUNK {
            return Err(StreamError::trap("it wrote more than it was permitted"));
        }
        self.chunks.try_send((self.is_the_error, bytes)).map_err(|_| StreamError::Closed)
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }
}
