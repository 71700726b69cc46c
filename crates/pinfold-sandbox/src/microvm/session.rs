//! Serves a guest from its order to its end. The clock and the kill are the host's, whatever the guest does.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pinfold_policy::{GUEST_MEMORY, SafetyPolicy};
use pinfold_wire::{Arrival, Farewell, Link, Message, Order};
use rustix::io::Errno;

use super::files::View;
use super::network::Network;
use super::snapshot::Started;
use super::streams::{self, Over};
use crate::executor::{Control, ENDING_SIGNALS, Job};
use crate::meter::Meter;
use crate::outcome::{Outcome, Status, Usage, Violation, late, starved};
use crate::report::{Report, lock};

/// How long a program has to exit after a signal that asks it to.
const GRACE: Duration = Duration::from_secs(2);
/// How long a run that was cut short waits for a reader that has stopped reading.
const FLUSH_TIME: Duration = Duration::from_secs(1);

enum Event {
    Ended(Farewell),
    /// The guest is gone, or has broken the protocol.
    Lost(String),
    Stopped(String),
    Signal(i32),
    /// One of the two output streams has been passed on.
    Flushed,
}

pub(super) fn attend(
    (mut monitor, connection): Started,
    order: Order,
    (job, policy): (&Job, &SafetyPolicy),
    (view, report): (&Arc<Mutex<View>>, &Arc<Report>),
) -> io::Result<Outcome> {
    let (link, (events, heard)) =
        (Link::new(File::from(OwnedFd::from(connection.try_clone()?)), true), mpsc::channel());
    let (over, lasting) = io::pipe().map(|(reader, writer)| (Over(reader.into()), writer))?;
    let (for_stops, for_flushes, settled) = (events.clone(), events.clone(), Arc::clone(view));
    let meter =
        Arc::new(Meter::new(job, policy, report, move |why| drop(for_stops.send(Event::Stopped(why.to_owned())))));
    let network = Network::new(policy, report, (&link, &over));
    streams::feed(&link, job, &over)?;
    streams::drain(
        &link,
        (job, &meter),
        move || drop(lock(&settled).apply()),
        move || drop(for_flushes.send(Event::Flushed)),
    )?;
    link.send(&Message::Start(order.into()))?;
    let (started, sound) = (Instant::now(), over.clone());
    job.channel.iter().for_each(|it| {
        *lock(&it.probe) = Some(Box::new({
            let over = sound.clone();
            move || !crate::executor::is_readable(&*over.0)
        }))
    });

    let mut supervisor = Supervisor { heard, policy, started, unflushed: 2 };
    let (ended, wall) = thread::scope(|scope| {
        // Whichever way this is left, the two threads return.
        let (_lasting, _hang_up) = (lasting, HangUp(&connection));
        thread::Builder::new().spawn_scoped(scope, || {
            let last = serve(&link, &connection, (view, report), &network);
            events.send(last.unwrap_or_else(|error| Event::Lost(error.to_string())))?;
            // Its streams end only by this.
            connection.shutdown(Shutdown::Both).ok();
            link.receive(&mut io::empty()).ok();
            Ok::<_, mpsc::SendError<Event>>(())
        })?;
        thread::Builder::new().spawn_scoped(scope, || pass_signals(job, &link, &over, &events))?;
        io::Result::Ok((supervisor.run(), started.elapsed()))
    })?;
    let console = monitor.end();
    network.close();
    supervisor.flush(ended.is_ok(), job.control.as_ref());

    let (wall_ms, farewell) = (wall.as_millis() as u64, ended.as_ref().ok().copied().unwrap_or_default());
    let usage = Usage {
        wall_ms,
        cpu_ms: farewell.cpu / 1000,
        peak_memory_bytes: Some(farewell.peak_memory).filter(|it| *it > 0),
        output_bytes: 0,
    };
    let outcome = match ended {
        Ok(farewell) => by_itself(farewell, (job, policy), report),
        Err(Cut::Lost(why)) => Outcome::imposed(Status::Stopped, &format!("the guest has failed: {why}{console}")),
        Err(Cut::Imposed(outcome)) => *outcome,
    };
    let is_cut = matches!(outcome.status, Status::Timeout | Status::OutOfMemory | Status::Stopped);
    let truncated = is_cut || supervisor.unflushed > 0;
    Ok(meter.finish(Outcome { usage, truncated, ..outcome }))
}

struct HangUp<'a>(&'a UnixStream);

impl Drop for HangUp<'_> {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

/// Answers the guest until it has said its last.
fn serve(
    link: &Arc<Link>,
    connection: &UnixStream,
    (view, report): (&Mutex<View>, &Report),
    network: &Arc<Network>,
) -> io::Result<Event> {
    let (mut reader, unexpected) = (BufReader::new(connection), || io::Error::other("it has broken the protocol"));
    loop {
        match link.receive(&mut reader)? {
            Arrival::Message(Message::File(request)) => {
                let reply = lock(view).answer(&request);
                reply.map(|reply| link.send(&Message::File(reply))).transpose()?;
            }
            Arrival::Message(Message::Forked) => report.add(Violation::forked()),
            Arrival::Message(Message::End(farewell)) => return Ok(Event::Ended(farewell)),
            Arrival::Message(Message::Failure(why)) => return Ok(Event::Lost(why)),
            Arrival::Message(_) => return Err(unexpected()),
            Arrival::Stream(stream, purpose) => network.serve(stream, purpose),
        }
    }
}

fn pass_signals(job: &Job, link: &Link, over: &Over, events: &Sender<Event>) -> Option<()> {
    let (mut signals, mut number) = (job.control.as_ref()?.signals(), [0]);
    while over.wait_for(signals) {
        signals.read_exact(&mut number).ok()?;
        events.send(Event::Signal(number[0].into())).ok()?;
        link.send(&Message::Signal(number[0].into())).ok()?;
    }
    None
}

/// An end that isn't the command's own.
enum Cut {
    Lost(String),
    Imposed(Box<Outcome>),
}

struct Supervisor<'a> {
    heard: Receiver<Event>,
    policy: &'a SafetyPolicy,
    started: Instant,
    unflushed: u8,
}

impl Supervisor<'_> {
    /// `None` once `until` has come.
    fn next(&mut self, until: Option<Instant>) -> Option<Event> {
        let left = until.map_or(Some(Duration::MAX), |until| until.checked_duration_since(Instant::now()))?;
        let event = self.heard.recv_timeout(left).ok()?;
        self.unflushed -= u8::from(matches!(event, Event::Flushed));
        Some(event)
    }

    fn timeout(&self) -> Option<Instant> {
        self.policy.timeout.and_then(|timeout| self.started.checked_add(timeout))
    }

    fn run(&mut self) -> Result<Farewell, Cut> {
        let (mut until, mut end) = (self.timeout(), Outcome::imposed(Status::Timeout, &late(self.policy)));
        loop {
            match self.next(until) {
                Some(Event::Ended(farewell)) => return Ok(farewell),
                Some(Event::Lost(why)) => return Err(Cut::Lost(why)),
                Some(Event::Stopped(why)) => return Err(Cut::Imposed(Outcome::imposed(Status::Stopped, &why).into())),
                Some(Event::Signal(number)) if ENDING_SIGNALS.contains(&number) => {
                    let due = Instant::now() + if number == libc::SIGKILL { Duration::ZERO } else { GRACE };
                    if until.is_none_or(|until| due < until) {
                        (until, end) = (Some(due), signaled(number));
                    }
                }
                Some(_) => {}
                None => return Err(Cut::Imposed(end.into())),
            }
        }
    }

    /// Waits until the output has been passed on. A reader that has stopped reading is given up on at the time limit, on
    /// a signal, or soon if the run was cut short.
    fn flush(&mut self, is_whole: bool, control: Option<&Control>) {
        let soon = Instant::now() + FLUSH_TIME;
        let until = if is_whole { self.timeout().map(|timeout| timeout.max(soon)) } else { Some(soon) };
        while self.unflushed > 0
            && until.is_none_or(|it| Instant::now() < it)
            && !control.is_some_and(Control::asks_to_end)
        {
            self.next(Some(Instant::now() + FLUSH_TIME / 20));
        }
    }
}

fn signaled(number: i32) -> Outcome {
    Outcome { status: Status::Signaled, exit_code: 128 + number, ..Outcome::default() }
}

fn by_itself(farewell: Farewell, (job, policy): (&Job, &SafetyPolicy), report: &Report) -> Outcome {
    (farewell.refused > 0).then(|| report.add(Violation::crowded()));
    let status = ExitStatus::from_raw((farewell.status & 0xffff).cast_signed());
    let outcome = if farewell.starved > 0 {
        let why = starved(policy.max_memory.unwrap_or(GUEST_MEMORY));
        report.add(Violation::new("max_memory", &why));
        Outcome::imposed(Status::OutOfMemory, &why)
    } else if farewell.failure != 0 {
        crate::native::failed_start(job, Errno::from_raw_os_error(farewell.failure.min(200).cast_signed()), policy)
    } else if let Some(exit_code) = status.code() {
        Outcome { status: Status::Exited, exit_code, ..Outcome::default() }
    } else {
        signaled(status.signal().unwrap_or(libc::SIGKILL))
    };
    // A shell exits with the code that its last command died with.
    if outcome.exit_code == 128 + libc::SIGXFSZ && policy.max_file_size.is_some() {
        report.add(Violation::oversize());
    }
    outcome
}
