//! Sees a running sandbox to its end: the time limit, signals, limits and masks.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::Signal;

use super::init::Farewell;
use super::limits::Limits;
use super::sandbox::{Sandbox, Service};
use super::terminal::Terminal;
use super::watch::Watch;
use crate::executor::Control;
use crate::outcome::{Status, late};

/// How long a program has to exit after a signal that asks it to.
const GRACE: Duration = Duration::from_secs(2);
/// How long process 1 has to clear up after the command is killed.
const CLEARING: Duration = Duration::from_millis(250);
/// When the watch starts listening for changes, and how often it looks if it can't listen.
const WATCH_TICK: Duration = Duration::from_millis(20);
/// How long a run that was cut short waits for a reader that has stopped reading.
const FLUSH_TIME: Duration = Duration::from_secs(1);
const ENDING_SIGNALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

pub(super) struct Supervisor<'a> {
    pub sandbox: &'a Sandbox,
    pub watch: &'a Watch,
    pub limits: &'a mut Limits,
    pub control: Option<&'a Control>,
    pub terminal: Option<&'a Terminal>,
    /// Those that have had nothing to do yet.
    pub services: &'a mut Vec<Service>,
    /// The signal that the program didn't exit on in time.
    pub unheeded: Option<Signal>,
}

/// When each thing is next due.
struct Timers {
    timeout: Option<Instant>,
    grace: Option<(Instant, Signal)>,
    clearing: Option<Instant>,
    limits: Option<Instant>,
    watch: Option<Instant>,
    terminal: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    /// Returns when the sandbox has ended, or must be killed.
    pub(super) fn run(&mut self, started: Instant) -> io::Result<Option<Farewell>> {
        let sandbox = self.sandbox;
        let timeout = sandbox.policy.timeout.and_then(|timeout| started.checked_add(timeout));
        let (limits, watch) = (self.limits.tick().map(|tick| started + tick), Some(started + WATCH_TICK));
        let mut timers =
            Timers { timeout, grace: None, clearing: None, limits, watch, terminal: self.terminal.and(watch) };
        let mut changes: Option<Option<BorrowedFd<'a>>> = None;
        loop {
            let signals = self.control.map(|control| control.signals().as_fd());
            let alarm = timers.clearing.is_none().then(|| sandbox.alarm());
            let [farewell, init] = sandbox.init.ended();
            let own = [farewell, init, signals, alarm, changes.flatten()];
            let due = [
                timers.timeout,
                timers.grace.map(|(at, _)| at),
                timers.clearing,
                timers.limits,
                timers.watch,
                timers.terminal,
            ];
            let [has_ended, has_died, is_signalled, is_stopped, has_changed] =
                self.wait(own, due.into_iter().flatten().min())?;
            if has_ended || has_died {
                // A process that the host is starting meanwhile may hold the pipe open.
                ioctl_fionbio(&sandbox.init.farewell, true)?;
                return Ok(Farewell::read(&sandbox.init.farewell));
            }
            let now = Instant::now();
            let is_due = |timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some();
            if let Some(signal) = is_signalled.then(|| self.pass_signal()).flatten() {
                timers.grace.get_or_insert((now + GRACE, signal));
            }
            if let Some((_, signal)) = timers.grace.take_if(|(at, _)| *at <= now) {
                self.unheeded = Some(signal);
                sandbox.kill_command();
                timers.clearing = Some(now + CLEARING);
            }
            if is_due(&mut timers.timeout) {
                self.time_out();
            }
            if is_stopped {
                timers.clearing = Some(now + CLEARING);
            }
            if is_due(&mut timers.clearing) {
                // A tracer can keep a killed command from being reaped.
                return Ok(None);
            }
            if is_due(&mut timers.limits) {
                self.limits.check(sandbox);
                timers.limits = self.limits.tick().map(|tick| Instant::now() + tick);
            }
            if is_due(&mut timers.watch)
                && changes.get_or_insert_with(|| self.watch.subscribe().map(AsFd::as_fd)).is_none()
            {
                self.watch.holds();
                timers.watch = Some(Instant::now() + WATCH_TICK);
            }
            if is_due(&mut timers.terminal) && self.terminal.is_some_and(Terminal::follow) {
                timers.terminal = Some(now + WATCH_TICK);
            }
            if has_changed && !self.watch.holds() {
                changes = Some(None);
            }
        }
    }

    /// Waits until one of `own` is readable or `until` has come, and starts the services that have work.
    fn wait<const N: usize>(
        &mut self,
        own: [Option<BorrowedFd<'_>>; N],
        until: Option<Instant>,
    ) -> io::Result<[bool; N]> {
        let all = own.iter().flatten().copied().chain(self.services.iter().map(|service| service.fd.as_fd()));
        let mut fds: Vec<PollFd<'_>> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let patience = until.and_then(|until| Timespec::try_from(until.saturating_duration_since(Instant::now())).ok());
        match poll(&mut fds, patience.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut events = fds.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
        let ready = own.map(|fd| fd.and_then(|_| events.next()).is_some_and(|events| !events.is_empty()));
        for (service, events) in std::mem::take(self.services).into_iter().zip(events) {
            if events.contains(PollFlags::IN) {
                service.start()?;
            } else if events.is_empty() {
                self.services.push(service);
            }
        }
        Ok(ready)
    }

    /// Waits until the output has been passed on, which `idle` says by hanging up. A reader that has stopped reading
    /// is given up on at the time limit, on a signal, or soon if the run was cut short.
    pub(super) fn flush(&mut self, started: Instant, idle: &Receiver<()>) -> io::Result<()> {
        // Some output may have arrived at the very end.
        self.wait([], Some(Instant::now()))?;
        self.services.clear();
        let soon = Instant::now() + FLUSH_TIME;
        let timeout = self.sandbox.policy.timeout.and_then(|timeout| started.checked_add(timeout));
        while idle.recv_timeout(WATCH_TICK) == Err(RecvTimeoutError::Timeout) {
            let now = Instant::now();
            if let [true] = self.wait([self.control.map(|control| control.signals().as_fd())], Some(now))? {
                self.unheeded = self.unheeded.or(self.pass_signal());
            }
            if timeout.is_some_and(|timeout| now >= timeout.max(soon)) {
                self.time_out();
            }
            if now >= soon && (self.unheeded.is_some() || self.sandbox.verdict().is_some()) {
                break;
            }
        }
        Ok(())
    }

    fn time_out(&self) {
        self.sandbox.stop(Status::Timeout, &late(&self.sandbox.policy));
    }

    /// Passes one signal on, and returns it if it asks the program to end.
    fn pass_signal(&self) -> Option<Signal> {
        let mut number = [0];
        self.control?.signals().read_exact(&mut number).ok()?;
        let signal = Signal::from_named_raw(u8::from_ne_bytes(number).into())?;
        match self.terminal {
            Some(terminal) if signal == Signal::WINCH => terminal.resize(),
            _ => drop(self.sandbox.signal(signal)),
        }
        ENDING_SIGNALS.contains(&signal).then_some(signal)
    }
}
