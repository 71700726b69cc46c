//! Counts a program's output, cuts it at its limits, and passes it on.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use pinfold_policy::SafetyPolicy;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::executor::{Channel, Job, Output};
use crate::outcome::{Outcome, Usage, Violation};
use crate::report::{Report, lock};

/// How much is captured when the policy sets no `max_output`.
const MAX_CAPTURED: u64 = 16 << 20;
/// How much may be dropped before the program is taken for a runaway.
const MAX_DROPPED: u64 = 64 << 20;

pub(crate) enum Sink {
    Fd(OwnedFd),
    Stdout,
    Stderr,
    Channel(Arc<Channel>),
}

impl Sink {
    /// One of this process's own streams.
    pub(crate) fn own(stream: impl AsFd) -> std::io::Result<Self> {
        stream.as_fd().try_clone_to_owned().map(Self::Fd)
    }
}

#[derive(Default)]
struct Tally {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    total: u64,
    /// Characters, if those are limited, and bytes that have been passed on.
    chars: u64,
    kept: u64,
    is_cut: bool,
}

pub(crate) struct Meter {
    limit: Option<u64>,
    max_chars: Option<u64>,
    tally: Mutex<Tally>,
    report: Arc<Report>,
    /// Ends the run, for this reason.
    stop: Box<dyn Fn(&str) + Send + Sync>,
}

impl Meter {
    pub(crate) fn new(
        job: &Job,
        policy: &SafetyPolicy,
        report: &Arc<Report>,
        stop: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        let limit = policy.max_output.or((job.output == Output::Capture).then_some(MAX_CAPTURED));
        Self {
            limit,
            max_chars: policy.max_output_chars,
            tally: Mutex::default(),
            report: Arc::clone(report),
            stop: Box::new(stop),
        }
    }

    /// `ended`, with the output and its size.
    pub(crate) fn finish(&self, ended: Outcome) -> Outcome {
        let Tally { stdout, stderr, total, is_cut, .. } = std::mem::take(&mut *lock(&self.tally));
        Outcome {
            stdout,
            stderr,
            truncated: ended.truncated || is_cut,
            usage: Usage { output_bytes: total, ..ended.usage },
            ..ended
        }
    }

    /// `None` once the sink takes no more.
    pub(crate) fn pass(&self, chunk: &[u8], sink: &Sink) -> Option<()> {
        let chunk = if matches!(sink, Sink::Channel(_)) { chunk } else { self.meter(chunk) };
        match sink {
            Sink::Channel(channel) => (channel.output)(chunk),
            Sink::Fd(file) => write_all(file, chunk)?,
            Sink::Stdout => lock(&self.tally).stdout.extend(chunk),
            Sink::Stderr => lock(&self.tally).stderr.extend(chunk),
        }
        Some(())
    }

    /// The part of `chunk` that is within the limits. It doesn't end in the middle of a character.
    fn meter<'a>(&self, chunk: &'a [u8]) -> &'a [u8] {
        let mut tally = lock(&self.tally);
        let starts_char = |at: &usize| chunk.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
        let room = self.limit.map(|limit| usize::try_from(limit.saturating_sub(tally.total)).unwrap_or(usize::MAX));
        let by_bytes = room
            .filter(|room| *room < chunk.len())
            .map(|room| (room.saturating_sub(3)..=room).rev().find(starts_char).unwrap_or(room));
        let by_chars = self.max_chars.and_then(|most| {
            // No character is longer than four bytes, whatever the stream holds.
            (0..chunk.len()).find(|at| {
                tally.chars = (tally.chars + u64::from(starts_char(at))).max((tally.total + *at as u64) / 4);
                tally.chars > most
            })
        });
        let cuts = [
            (by_bytes, self.limit, "max_output", "bytes"),
            (by_chars, self.max_chars, "max_output_chars", "characters"),
        ];
        let cut = cuts.into_iter().filter_map(|(end, limit, key, unit)| Some((end?, limit?, key, unit))).min();
        let end = if tally.is_cut { 0 } else { cut.map_or(chunk.len(), |(end, ..)| end) };
        (tally.total, tally.kept) = (tally.total + chunk.len() as u64, tally.kept + end as u64);
        if let Some((_, limit, key, unit)) = cut {
            tally.is_cut = true;
            if tally.total - tally.kept > MAX_DROPPED {
                (self.stop)(&format!("it wrote {} MiB more than `{key}`", MAX_DROPPED >> 20));
            }
            drop(tally);
            self.report.add(Violation::new(key, &format!("output past {limit} {unit} was dropped (`{key}`)")));
        }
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
