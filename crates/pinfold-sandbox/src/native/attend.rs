//! Sets up the services of a sandbox that has started, and makes the outcome when it has ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use rustix::process::Signal;

use super::broker::{Broker, Inet, Steward};
use super::init::Farewell;
use super::input::Feed;
use super::landlock::Abi;
use super::limits::Limits;
use super::output::Outputs;
use super::plan::{Brokered, Shield};
use super::sandbox::Sandbox;
use super::slots::{Slot, Slots};
use super::spawn::Init;
use super::streams::Streams;
use super::supervise::Supervisor;
use super::sys;
use super::ushered::Ushered;
use super::watch::Watch;
use crate::executor::Job;
use crate::meter::{Meter, Sink};
use crate::outcome::{Enforced, Outcome, Status, Usage, Violation};
use crate::report::{Report, lock};

/// A sandbox whose command has just started.
pub(super) struct Started<'a> {
    pub job: &'a Job,
    pub policy: &'a pinfold_policy::SafetyPolicy,
    pub at: Instant,
    pub init: Init,
    pub slots: Slots,
    pub streams: Streams,
    pub abi: Abi,
    pub shields: Vec<(PathBuf, Shield)>,
    pub brokered: Brokered,
    pub ushered: Option<Ushered>,
}

/// Ends the sandbox on every way out, since its services hold it alive.
struct Ending<'a> {
    sandbox: &'a Sandbox,
    /// Whether process 1 has said that no other is left. It takes a while yet to exit.
    is_cleared: bool,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        if !self.is_cleared {
            self.sandbox.init.end();
        }
        self.sandbox.close();
    }
}

impl Started<'_> {
    /// `on_end` is called as soon as no process is left, since passing the output on can take any time. The watch is
    /// the last to hold the sandbox, whose namespaces go when that is dropped.
    pub(super) fn see_through(
        self,
        limits: &mut Limits,
        report: &Arc<Report>,
        enforced: Enforced,
        on_end: impl Fn(),
    ) -> (Outcome, Option<Arc<Watch>>) {
        let (outcome, watch) = self.attend(limits, report, &on_end).map_or_else(
            |error| {
                on_end();
                let reason = format!("the sandbox was ended, as pinfold couldn't serve it: {error}");
                (Outcome::imposed(Status::Stopped, &reason), None)
            },
            |(outcome, watch)| (outcome, Some(watch)),
        );
        (Outcome { violations: report.violations(), enforced: Some(enforced), ..outcome }, watch)
    }

    fn attend(
        mut self,
        limits: &mut Limits,
        report: &Arc<Report>,
        on_end: impl FnOnce(),
    ) -> io::Result<(Outcome, Arc<Watch>)> {
        self.streams.attach(&mut self.slots)?;
        // A steward opens it as `/dev/tty`.
        self.ushered.is_none().then(|| self.slots.take(Slot::Terminal));
        let notices = self.slots.take(Slot::Notices).ok_or(io::ErrorKind::NotFound)?;
        let sockets = [Slot::Dns, Slot::Proxy, Slot::Relay4, Slot::Relay6].map(|slot| self.slots.take(slot));
        let own_loopback = self.ushered.as_ref().and_then(|ushered| ushered.own_loopback);
        let sandbox =
            Arc::new(Sandbox::new(self.policy.clone(), self.init, self.slots, Arc::clone(report), own_loopback)?);
        let mut ending = Ending { sandbox: &sandbox, is_cleared: false };

        let (inet, services) = sockets.iter().any(Option::is_some).then(|| Inet::new(&sandbox, sockets)).unzip();
        let mut services = services.unwrap_or_default();
        let steward = self.ushered.map(|it| Steward::new(&sandbox, it.grounds, it.stand_ins)).transpose()?;
        let broker = Broker::new(&sandbox, self.abi, inet.clone(), self.brokered, steward);
        services.push(Arc::clone(&broker).service(notices));
        for feed in &mut self.streams.feeds {
            services.push(feed.service(&sandbox)?);
        }
        let watch = Arc::new(Watch::new(&sandbox, self.shields));
        if let Some(channel) = &self.job.channel {
            let watch = Arc::downgrade(&watch);
            *lock(&channel.probe) = Some(Box::new(move || watch.upgrade().is_some_and(|watch| watch.holds())));
        }
        let stopped = Arc::clone(&sandbox);
        let meter = Meter::new(self.job, self.policy, report, move |why| stopped.stop(Status::Stopped, why));
        let outputs = Arc::new(Outputs { sandbox: Arc::clone(&sandbox), watch: Arc::clone(&watch), meter });
        let (busy, idle) = mpsc::channel();
        for (from, sink) in self.streams.outputs.drain(..) {
            let filter = self.job.filter.as_ref().filter(|_| !matches!(sink, Sink::Channel(_)));
            services.push(outputs.service(from, sink, filter.map(|make| make()), busy.clone())?);
        }
        drop(busy);

        let (control, terminal) = (self.job.control.as_ref(), self.streams.terminal.as_ref());
        let mut supervisor = Supervisor {
            sandbox: &sandbox,
            watch: &watch,
            limits,
            control,
            terminal,
            services: &mut services,
            unheeded: None,
        };
        let farewell = supervisor.run(self.at)?;
        let wall = self.at.elapsed();
        ending.is_cleared = farewell.is_some() && sandbox.init.usher.is_none();
        drop(ending);
        watch.settle();
        broker.finish();
        supervisor.limits.check(&sandbox);
        on_end();
        supervisor.flush(self.at, &idle)?;
        let unheeded = supervisor.unheeded;
        self.streams.feeds.iter().for_each(Feed::rewind);
        inet.inspect(|inet| inet.egress.relays.close());

        let failure = farewell.as_ref().and_then(|farewell| farewell.failure);
        let failed = failure.map(|errno| super::failed_start(self.job, errno, self.policy));
        let ended =
            sandbox.verdict().cloned().or(failed).unwrap_or_else(|| by_itself(farewell.as_ref(), unheeded, &sandbox));
        // A command starts in the host's memory, and inherits that as its peak.
        let largest = farewell
            .as_ref()
            .map(|end| end.peak_memory)
            .filter(|peak| sandbox.init.usher.is_some() || *peak > sys::own_peak_memory());
        let usage = Usage {
            wall_ms: wall.as_millis() as u64,
            cpu_ms: farewell.map_or(0, |end| end.cpu.as_millis() as u64),
            peak_memory_bytes: limits.peak_memory().or(largest.map(|kib| kib << 10)),
            output_bytes: 0,
        };
        Ok((outputs.meter.finish(Outcome { truncated: sandbox.verdict().is_some(), usage, ..ended }), watch))
    }
}

fn by_itself(farewell: Option<&Farewell>, unheeded: Option<Signal>, sandbox: &Sandbox) -> Outcome {
    let status = farewell.map(|farewell| farewell.status);
    let signal = unheeded.map(Signal::as_raw).or(status.and_then(|status| status.signal()));
    let (status, exit_code) = match (signal, status.and_then(|status| status.code())) {
        (Some(signal), _) => (Status::Signaled, 128 + signal),
        (None, Some(code)) => (Status::Exited, code),
        (None, None) => return Outcome::imposed(Status::Stopped, "the sandbox was killed from outside"),
    };
    // A shell exits with the code that its last command died with.
    if exit_code == 128 + libc::SIGXFSZ && sandbox.policy.max_file_size.is_some() {
        sandbox.report.add(Violation::oversize());
    }
    Outcome { status, exit_code, ..Outcome::default() }
}
