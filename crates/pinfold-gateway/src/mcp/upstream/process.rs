//! A local server's process, in its sandbox.

use std::collections::{HashSet, VecDeque};
use std::io::{self, PipeWriter, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use pinfold::entry::{Cell, Channel};
use pinfold::{Control, Error, Outcome, Violation};
use serde_json::Value;

use super::{Ear, Event, Upstream};
use crate::mcp::lines::Lines;
use crate::{lock, remark};

pub(super) const SIGTERM: i32 = 15;
/// How many violations are kept for the calls in flight, and how many different ones are told to the person.
const MAX_KEPT: usize = 20;
const MAX_TOLD: usize = 100;

pub(super) struct Process {
    input: Option<Input>,
    channel: Arc<Channel>,
    control: Control,
    shared: Arc<Shared>,
}

/// The server's input, and the thread that writes what would block.
struct Input {
    pipe: Arc<PipeWriter>,
    queue: Sender<String>,
    queued: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Shared {
    has_spoken: AtomicBool,
    is_dropped: AtomicBool,
    violations: Mutex<VecDeque<(Instant, Violation)>>,
    told: Mutex<HashSet<String>>,
}

impl Process {
    pub(super) fn start(cell: Cell, ear: Ear) -> io::Result<Self> {
        let ((reader, writer), control, shared) = (io::pipe()?, Control::new()?, Arc::<Shared>::default());
        let (lines, hear, state) = (Mutex::new(Lines::default()), Arc::clone(&ear), Arc::clone(&shared));
        let channel = Arc::new(Channel::new(reader, move |chunk| {
            state.has_spoken.store(true, SeqCst);
            lock(&lines).push(chunk, |line| match line {
                Ok(line) => hear(Event::Message(&String::from_utf8_lossy(line).replace('\r', " "))),
                // Nothing shows whose answer it was, so each open request must be told.
                Err(limit) => hear(Event::Lost(&format!("the server was ended, since {limit}"))),
            });
        }));
        let (its_channel, its_control, state) = (Arc::clone(&channel), control.clone(), Arc::clone(&shared));
        // A sandbox lasts as long as the thread that has started it.
        thread::Builder::new().spawn(move || {
            let is_settled = || state.has_spoken.load(SeqCst) || state.is_dropped.load(SeqCst);
            let witness = Arc::clone(&state);
            let ran = cell.run(its_channel, its_control, &is_settled, move |violation| witness.note(violation));
            let (why, code) = describe(ran);
            ear(Event::Ended { why: &why, failed_with: (!is_settled()).then_some(code) });
        })?;
        Ok(Self { input: Some(Input::new(writer)?), channel, control, shared })
    }

    pub(super) fn stop(&self) {
        self.shared.is_dropped.store(true, SeqCst);
        self.control.signal(SIGTERM).ok();
    }
}

fn describe(ran: Result<Outcome, Error>) -> (String, u8) {
    match ran {
        Ok(Outcome { reason, exit_code, hints, .. }) => {
            let why = reason
                .map_or(format!("the server exited with code {exit_code}"), |why| format!("the server ended: {why}"));
            (hints.iter().fold(why, |why, hint| format!("{why}; {hint}")), exit_code.try_into().unwrap_or(u8::MAX))
        }
        Err(error) => (error.to_string(), 125),
    }
}

impl Shared {
    fn note(&self, violation: &Violation) {
        let (kept, told) = (&mut *lock(&self.violations), &mut lock(&self.told));
        kept.retain(|(_, known)| known.effect != violation.effect);
        kept.drain(..kept.len().saturating_sub(MAX_KEPT - 1));
        kept.push_back((Instant::now(), violation.clone()));
        if told.len() < MAX_TOLD && told.insert(violation.effect.clone()) {
            remark(&violation.reason);
        }
    }
}

impl Input {
    fn new(pipe: PipeWriter) -> io::Result<Self> {
        let (pipe, queued, (queue, lines)) = (Arc::new(pipe), Arc::new(AtomicUsize::new(0)), channel::<String>());
        let (its_pipe, left) = (Arc::clone(&pipe), Arc::clone(&queued));
        thread::Builder::new().spawn(move || {
            for line in lines {
                (&*its_pipe).write_all(line.as_bytes()).ok();
                left.fetch_sub(1, SeqCst);
            }
        })?;
        Ok(Self { pipe, queue, queued })
    }

    /// A pipe that is ready takes `PIPE_BUF` bytes without blocking.
    #[cfg(unix)]
    fn takes_at_once(&self, length: usize) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let is_ready = || poll(&mut [PollFd::new(&*self.pipe, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1);
        length <= 4096 && self.queued.load(SeqCst) == 0 && is_ready()
    }

    #[cfg(not(unix))]
    fn takes_at_once(&self, _: usize) -> bool {
        false
    }
}

impl Upstream for Process {
    fn send(&mut self, text: String, _: Option<&Value>) {
        let (Some(input), line) = (&self.input, text + "\n") else { return };
        if input.takes_at_once(line.len()) {
            (&*input.pipe).write_all(line.as_bytes()).ok();
        } else {
            input.queued.fetch_add(1, SeqCst);
            input.queue.send(line).ok();
        }
    }

    fn close(&mut self) {
        self.input = None;
    }

    fn is_sound(&self) -> bool {
        // One that has failed to start isn't replaced: its end is about to be heard.
        !self.shared.has_spoken.load(SeqCst) || self.channel.is_sound()
    }

    fn take_violations(&self, since: Instant) -> Vec<Violation> {
        let kept = &mut lock(&self.shared.violations);
        let start = kept.partition_point(|(at, _)| *at < since);
        kept.drain(start..).map(|(_, violation)| violation).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
