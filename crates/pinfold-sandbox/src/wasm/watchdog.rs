//! Ends a guest from outside: at its time-out, on a signal, or past a limit.

use std::io::{self, PipeWriter, Read};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use pinfold_policy::SafetyPolicy;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::Notify;
use wasmtime::Engine;

use crate::executor::{ENDING_SIGNALS, Job};
use crate::outcome::{Outcome, Status, late};

/// How often a guest that computes is interrupted.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

#[derive(Default)]
pub(super) struct Ending {
    outcome: OnceLock<Outcome>,
    bell: Notify,
}

impl Ending {
    /// The first one stands.
    pub(super) fn impose(&self, outcome: Outcome) {
        self.outcome.set(outcome).ok();
        self.bell.notify_one();
    }

    pub(super) fn signal(&self, number: i32) {
        self.impose(Outcome { status: Status::Signaled, exit_code: 128 + number, ..Outcome::default() });
    }

    pub(super) fn imposed(&self) -> Option<Outcome> {
        self.outcome.get().cloned()
    }

    /// `None` if an end is imposed first.
    pub(super) async fn race<T>(&self, run: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.bell.notified() => None,
            ran = run => Some(ran),
        }
    }
}

/// It watches until the pipe is dropped.
pub(super) fn start(
    engine: &'static Engine,
    job: &Job,
    policy: &SafetyPolicy,
    ending: &Arc<Ending>,
) -> io::Result<PipeWriter> {
    let ((over, leash), control, ending) = (io::pipe()?, job.control.clone(), Arc::clone(ending));
    let (deadline, why) = (policy.timeout.and_then(|timeout| Instant::now().checked_add(timeout)), late(policy));
    thread::Builder::new().spawn(move || {
        loop {
            let signals = control.as_ref().map(|control| control.signals());
            let mut fds =
                Vec::from_iter([&over].into_iter().chain(signals).map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            poll(&mut fds, Some(&TICK)).ok();
            let (mut ready, mut number) = (fds.iter().map(|fd| !fd.revents().is_empty()), [0]);
            if ready.next() == Some(true) {
                return;
            }
            signals.filter(|_| ready.next() == Some(true)).map(|mut signals| signals.read_exact(&mut number));
            if let Some(signal) = ENDING_SIGNALS.into_iter().find(|signal| [*signal as u8] == number) {
                ending.signal(signal);
            } else if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                ending.impose(Outcome::imposed(Status::Timeout, &why));
            }
            engine.increment_epoch();
        }
    })?;
    Ok(leash)
}
