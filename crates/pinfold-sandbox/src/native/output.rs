//! A command's standard output and error. They always pass through the host, which counts them and can hold them back.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio};

use super::sandbox::{Sandbox, Service};
use super::watch::Watch;
use crate::outcome::{Status, Violation};
use crate::report::lock;

/// How much is captured when the policy sets no `max_output`.
pub(super) const MAX_CAPTURED: u64 = 16 << 20;
/// How much may be dropped before the program is taken for a runaway.
const MAX_DROPPED: u64 = 64 << 20;

pub(super) enum Sink {
    Fd(OwnedFd),
    Stdout,
    Stderr,
}

#[derive(Default)]
pub(super) struct Tally {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub total: u64,
    pub is_cut: bool,
}

pub(super) struct Outputs {
    pub sandbox: Arc<Sandbox>,
    pub watch: Arc<Watch>,
    pub limit: Option<u64>,
    pub tally: Mutex<Tally>,
}

impl Outputs {
    /// `busy` is dropped when all of `from` has been passed on.
    pub(super) fn service(self: &Arc<Self>, from: OwnedFd, sink: Sink, busy: Sender<()>) -> io::Result<Service> {
        ioctl_fionbio(&from, true)?;
        let outputs = Arc::clone(self);
        Ok(Service::new(from, move |from| {
            outputs.relay(&from, &sink);
            drop(busy);
        }))
    }

    /// Returns when the stream ends or the sink does. Closing `from` then gives the program its `SIGPIPE`.
    fn relay(&self, from: &OwnedFd, sink: &Sink) -> Option<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            // Once the sandbox is over, what is in the pipe is all there is, whoever still holds it open.
            let is_over = self.sandbox.wait_for(from, PollFlags::IN).is_none();
            let chunk = match rustix::io::read(from, &mut *buffer) {
                Err(Errno::AGAIN | Errno::INTR) if !is_over => continue,
                result => buffer.get(..result.ok().filter(|count| *count > 0)?)?,
            };
            if !self.watch.holds() {
                return None;
            }
            let chunk = self.meter(chunk);
            match sink {
                Sink::Fd(fd) => write_all(fd, chunk)?,
                Sink::Stdout => lock(&self.tally).stdout.extend(chunk),
                Sink::Stderr => lock(&self.tally).stderr.extend(chunk),
            }
        }
    }

    /// The part of `chunk` that is within the limit.
    fn meter<'a>(&self, chunk: &'a [u8]) -> &'a [u8] {
        let mut tally = lock(&self.tally);
        let before = tally.total;
        tally.total += chunk.len() as u64;
        let Some(limit) = self.limit.filter(|limit| tally.total > *limit) else { return chunk };
        tally.is_cut = true;
        if tally.total - limit > MAX_DROPPED {
            self.sandbox.stop(Status::Stopped, &format!("it wrote {} MiB more than `max_output`", MAX_DROPPED >> 20));
        }
        drop(tally);
        self.sandbox
            .report
            .add(Violation::new("max_output", &format!("output past {limit} bytes was dropped (`max_output`)")));
        let room = limit.saturating_sub(before) as usize;
        // Not in the middle of a character.
        let continues = |at: &usize| chunk.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
        let end = (room.saturating_sub(3)..=room).rev().find(|at| !continues(at)).unwrap_or(room);
        chunk.get(..end).unwrap_or_default()
    }
}

fn write_all(to: &OwnedFd, mut rest: &[u8]) -> Option<()> {
    while !rest.is_empty() {
        match rustix::io::write(to, rest) {
            // Whoever shares the descriptor may have made it non-blocking.
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(to, PollFlags::OUT)], None)),
            result => rest = rest.get(result.ok()?..)?,
        }
    }
    Some(())
}
