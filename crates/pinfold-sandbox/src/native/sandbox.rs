//! A running sandbox, as the threads that serve it share it.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use pinfold_policy::SafetyPolicy;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, kill_process_group, pidfd_send_signal};

use super::broker::Loopback;
use super::slots::{Slot, Slots};
use super::spawn::Init;
use crate::outcome::{Outcome, Status, Violation};
use crate::report::{Report, lock};

/// How many connections and blocked calls are served at one time. Each takes a thread or two, and two descriptors.
const MAX_WORKERS: usize = 400;

pub(super) struct Sandbox {
    pub policy: SafetyPolicy,
    pub init: Init,
    pub slots: Slots,
    pub report: Arc<Report>,
    /// Its address on the host's network, if it has no network of its own and may not use the host's.
    pub own_loopback: Option<Loopback>,
    /// Why pinfold ended it, if it did.
    verdict: OnceLock<Outcome>,
    /// Readable once there is such a verdict.
    alarm: (PipeReader, PipeWriter),
    /// Hangs up once all of its processes are gone.
    over: (PipeReader, Mutex<Option<PipeWriter>>),
    workers: AtomicUsize,
}

/// Work that gets its thread only when its descriptor first has something to read, so a quick command needs none.
pub(super) struct Service {
    pub fd: OwnedFd,
    pub serve: Box<dyn FnOnce(OwnedFd) + Send>,
}

impl Service {
    pub(super) fn new(fd: impl Into<OwnedFd>, serve: impl FnOnce(OwnedFd) + Send + 'static) -> Self {
        Self { fd: fd.into(), serve: Box::new(serve) }
    }

    pub(super) fn start(self) -> io::Result<()> {
        thread::Builder::new().spawn(move || (self.serve)(self.fd)).map(drop)
    }
}

impl Sandbox {
    pub(super) fn new(
        policy: SafetyPolicy,
        init: Init,
        slots: Slots,
        report: Arc<Report>,
        own_loopback: Option<Loopback>,
    ) -> io::Result<Self> {
        let (over, alarm) = (io::pipe()?, io::pipe()?);
        let over = (over.0, Mutex::new(Some(over.1)));
        Ok(Self {
            policy,
            init,
            slots,
            report,
            own_loopback,
            verdict: OnceLock::new(),
            alarm,
            over,
            workers: AtomicUsize::new(0),
        })
    }

    /// Kills the command, after which process 1 kills the rest. The first reason stands.
    pub(super) fn stop(&self, status: Status, reason: &str) {
        if self.verdict.set(Outcome::imposed(status, reason)).is_ok() {
            self.kill_command();
            (&self.alarm.1).write_all(&[0]).ok();
        }
    }

    pub(super) fn kill_command(&self) {
        self.slots.get(Slot::Command).and_then(|command| pidfd_send_signal(command, Signal::KILL)).ok();
    }

    /// Signals the command's process group, as a terminal would.
    pub(super) fn signal(&self, signal: Signal) -> Option<()> {
        kill_process_group(self.slots.command()?, signal).ok()
    }

    /// Each process's folder under `/proc`. An usher's comes first.
    pub(super) fn processes(&self) -> Vec<PathBuf> {
        let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
        let Some(usher) = &self.init.usher else {
            let own = self.slots.get(Slot::View).map(|view| format!("/proc/self/fd/{}/proc", view.as_raw_fd()).into());
            let all = own.into_iter().flat_map(entries);
            return all
                .filter(|it| it.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
                .map(|it| it.path())
                .collect();
        };
        let (mut found, mut next) = (vec![PathBuf::from(format!("/proc/{}", usher.id.as_raw_pid()))], 0);
        while let Some(process) = found.get(next) {
            for list in
                entries(process.join("task")).flat_map(|task| std::fs::read_to_string(task.path().join("children")))
            {
                found.extend(list.split_whitespace().map(|child| PathBuf::from("/proc").join(child)));
            }
            next += 1;
        }
        found
    }

    pub(super) fn verdict(&self) -> Option<&Outcome> {
        self.verdict.get()
    }

    pub(super) fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.0.as_fd()
    }

    /// Tells its services that no process is left.
    pub(super) fn close(&self) {
        lock(&self.over.1).take();
    }

    /// Waits for `fd` to be ready. `None` if the sandbox is over, whether or not it is.
    pub(super) fn wait_for(&self, fd: impl AsFd, events: PollFlags) -> Option<PollFlags> {
        let mut fds = [PollFd::new(&fd, events), PollFd::new(&self.over.0, PollFlags::IN)];
        retry_on_intr(|| poll(&mut fds, None)).ok()?;
        let [own, over] = fds.map(|fd| fd.revents());
        over.is_empty().then_some(own)
    }

    /// Does something that may block on a thread of its own. If there are too many, `work` is dropped.
    pub(super) fn work(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) {
        struct Counted(Arc<Sandbox>);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.workers.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let counted = Counted(Arc::clone(self));
        let has_room = self.workers.fetch_add(1, Ordering::Relaxed) < MAX_WORKERS;
        let run = move || {
            let _counted = counted;
            work();
        };
        if !has_room || thread::Builder::new().spawn(run).is_err() {
            let reason =
                format!("a connection was refused: a sandbox has at most {MAX_WORKERS} through pinfold at one time");
            self.report.add(Violation::new("connections", &reason));
        }
    }
}
