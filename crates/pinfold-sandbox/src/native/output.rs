//! A command's standard output and error. They always pass through the host, which counts them and can hold them back.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rustix::event::PollFlags;
use rustix::io::{Errno, ioctl_fionbio};

use super::sandbox::{Sandbox, Service};
use super::watch::Watch;
use crate::executor::Filter;
use crate::meter::{Meter, Sink};

pub(super) struct Outputs {
    pub sandbox: Arc<Sandbox>,
    pub watch: Arc<Watch>,
    pub meter: Meter,
}

impl Outputs {
    /// `busy` is dropped when all of `from` has been passed on.
    pub(super) fn service(
        self: &Arc<Self>,
        from: OwnedFd,
        sink: Sink,
        mut filter: Option<Filter>,
        busy: Sender<()>,
    ) -> io::Result<Service> {
        ioctl_fionbio(&from, true)?;
        let outputs = Arc::clone(self);
        Ok(Service::new(from, move |from| {
            outputs.relay(&from, &sink, &mut filter);
            // What the filter still holds was read while the masks held.
            filter.and_then(|mut filter| outputs.meter.pass(&filter(&[], true), &sink));
            drop(busy);
        }))
    }

    /// Returns when the stream ends or the sink does. Closing `from` then gives the program its `SIGPIPE`.
    fn relay(&self, from: &OwnedFd, sink: &Sink, filter: &mut Option<Filter>) -> Option<()> {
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
            match filter {
                Some(filter) => self.meter.pass(&filter(chunk, false), sink)?,
                None => self.meter.pass(chunk, sink)?,
            }
        }
    }
}
