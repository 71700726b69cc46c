//! The command's standard streams, and waiting on a descriptor only while the run lasts.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use pinfold_wire::{Link, Purpose, Stream};
use rustix::event::{PollFd, PollFlags, poll};

use crate::executor::{Filter, Input, Job, Output};
use crate::meter::{Meter, Sink};

/// Readable once the run is over.
#[derive(Clone)]
pub(super) struct Over(pub Arc<PipeReader>);

impl Over {
    /// `false` if the run is over first.
    pub(super) fn wait_for(&self, file: impl AsFd) -> bool {
        let mut both = [PollFd::new(&*self.0, PollFlags::IN), PollFd::new(&file, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok() && both[0].revents().is_empty()
    }
}

/// Input that is left alone once the run is over.
struct Borrowed(File, Over);

impl Read for Borrowed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.wait_for(&self.0) { self.0.read(buffer) } else { Ok(0) }
    }
}

pub(super) fn feed(link: &Arc<Link>, job: &Job, over: &Over) -> io::Result<()> {
    let borrow =
        |file: &dyn AsFd| file.as_fd().try_clone_to_owned().map(|file| Box::new(Borrowed(file.into(), over.clone())));
    let source: Box<dyn Read + Send> = match (&job.channel, &job.input) {
        (Some(channel), _) => borrow(&channel.input)?,
        (_, Input::Inherit) => borrow(&io::stdin())?,
        (_, Input::Bytes(bytes)) => Box::new(io::Cursor::new(bytes.clone())),
        (_, Input::Nothing) => Box::new(io::empty()),
    };
    let stream = link.open(&Purpose::Standard(0))?;
    thread::Builder::new().spawn(move || stream.send_all(source)).map(drop)
}

/// Passes the output and the error on, and calls `done` for each. A server's output waits for `settle`.
pub(super) fn drain(
    link: &Arc<Link>,
    (job, meter): (&Job, &Arc<Meter>),
    settle: impl Fn() + Clone + Send + 'static,
    done: impl Fn() + Clone + Send + 'static,
) -> io::Result<()> {
    let inherits = job.output == Output::Inherit;
    let output = match &job.channel {
        Some(channel) => Sink::Channel(Arc::clone(channel)),
        None if inherits => Sink::own(io::stdout())?,
        None => Sink::Stdout,
    };
    for (number, sink) in [(1, output), (2, if inherits { Sink::own(io::stderr())? } else { Sink::Stderr })] {
        let filter = job.filter.as_ref().filter(|_| !matches!(sink, Sink::Channel(_))).map(|make| make());
        let (stream, meter, settle, done) =
            (link.open(&Purpose::Standard(number))?, Arc::clone(meter), settle.clone(), done.clone());
        thread::Builder::new().spawn(move || {
            relay(&stream, filter, |chunk| {
                matches!(sink, Sink::Channel(_)).then(&settle);
                meter.pass(chunk, &sink)
            });
            done();
        })?;
    }
    Ok(())
}

/// Returns when the stream ends or the sink does. Dropping the stream then gives the program its `SIGPIPE`.
fn relay(mut stream: &Stream, mut filter: Option<Filter>, pass: impl Fn(&[u8]) -> Option<()>) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = stream.read(&mut buffer).unwrap_or(0);
        let chunk = buffer.get(..count)?;
        let filtered = filter.as_mut().map(|filter| filter(chunk, count == 0));
        Some(filtered.as_deref().unwrap_or(chunk))
            .filter(|it| !it.is_empty())
            .map_or(Some(()), &pass)
            .filter(|()| count > 0)?;
    }
}
