//! The process that runs a guest. The native executor confines it, and ends it if pinfold goes.
//!
//! It has its own folder, the guest's files to read, KVM, and no network. The host connects to its sockets only before
//! anything untrusted has run.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use pinfold_policy::{SafetyPolicy, printable};
use pinfold_wire::{Arrival, Link, Message};

use super::snapshot::Shape;
use crate::executor::{Control, Executor, Job};
use crate::files::path_of;
use crate::native::Native;

/// What it may hold besides the guest's memory, and how much of the guest's console is kept.
const OVERHEAD: u64 = 1 << 30;
const MAX_CONSOLE: u64 = 256 << 10;

pub(super) struct Monitor {
    folder: File,
    control: Control,
    /// Gives what it has said.
    process: Option<JoinHandle<String>>,
    deadline: Instant,
    /// The run's own, whose signal ends the waiting.
    caller: Option<Control>,
}

impl Monitor {
    /// It runs in `folder`, and may read `snapshot`. One that has no snapshot may start a process, to write that.
    pub(super) fn spawn(
        shape: &Shape<'_>,
        (folder, snapshot): (&Path, Option<&Path>),
        arguments: impl IntoIterator<Item = OsString>,
        caller: Option<&Control>,
    ) -> io::Result<Self> {
        let prefix = shape.program.ancestors().nth(2).filter(|_| shape.launcher == super::Launcher::Qemu);
        let own = ["lib", "share/qemu"]
            .into_iter()
            .filter_map(|name| Some(prefix?.join(name)))
            .chain([shape.program.clone()]);
        let kernel = [super::kernel::IMAGE, super::kernel::ELF].map(|name| shape.guest.folder.join(name));
        let readable = Vec::from_iter(own.chain(kernel).chain(snapshot.map(Path::to_owned)));
        let kvm = (!shape.is_emulated).then(|| PathBuf::from("/dev/kvm"));
        let mut policy = SafetyPolicy::of_a_helper(folder, &readable, kvm.as_slice()).map_err(io::Error::other)?;
        (policy.max_memory, policy.max_output) = (Some((shape.mebibytes << 20) + OVERHEAD), Some(MAX_CONSOLE));
        policy.allow_subprocess = snapshot.is_none();

        let (control, command) =
            (Control::new()?, [shape.program.clone().into()].into_iter().chain(arguments).collect());
        let job = Job { command, folder: folder.to_owned(), control: Some(control.clone()), ..Job::default() };
        let process = thread::Builder::new().spawn(move || match Native::default().run(&job, &policy) {
            Ok(it) => {
                String::from_utf8_lossy(&[it.stdout, it.stderr].concat()).into_owned() + &it.reason.unwrap_or_default()
            }
            Err(error) => error.cause(),
        })?;
        let deadline = Instant::now() + shape.patience;
        Ok(Self { folder: File::open(folder)?, control, process: Some(process), deadline, caller: caller.cloned() })
    }

    /// Tries `step` until it gives something, for as long as the monitor runs and has time.
    pub(super) fn retry<T>(&self, mut step: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
        loop {
            if let Some(done) = step()? {
                return Ok(done);
            } else if self.caller.as_ref().is_some_and(Control::asks_to_end) {
                return Err(io::ErrorKind::Interrupted.into());
            } else if self.process.as_ref().is_none_or(JoinHandle::is_finished) {
                return Err(io::Error::other("it has exited"));
            } else if Instant::now() > self.deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// One of the sockets in its folder, whose own path may be too long for an address.
    pub(super) fn connect(&self, name: &str) -> io::Result<UnixStream> {
        let socket = self.retry(|| Ok(UnixStream::connect(format!("{}/{name}", path_of(&self.folder))).ok()))?;
        let left = Some(self.deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1)));
        socket.set_read_timeout(left).and(socket.set_write_timeout(left)).map(|()| socket)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        Path::new(&path_of(&self.folder)).join(name).exists()
    }

    /// Waits until the guest has answered on this connection.
    pub(super) fn greet(&self, mut connection: &UnixStream) -> io::Result<()> {
        let link = Link::new(File::from(std::os::fd::OwnedFd::from(connection.try_clone()?)), true);
        link.send(&Message::Hello)?;
        self.retry(|| Ok(crate::executor::is_readable(connection).then_some(())))?;
        matches!(link.receive(&mut connection)?, Arrival::Message(Message::Hello))
            .then_some(())
            .ok_or(io::ErrorKind::InvalidData)?;
        connection.set_read_timeout(None).and(connection.set_write_timeout(None))
    }

    /// Kills it, and gives the line that best says what went wrong, in brackets.
    pub(super) fn end(&mut self) -> String {
        self.control.cancel().ok();
        let said = self.process.take().and_then(|process| process.join().ok()).unwrap_or_default();
        let telling = said.lines().find(|line| line.starts_with("Error: ") || line.contains("Kernel panic"));
        let line = telling
            .or_else(|| said.lines().rfind(|line| !line.trim().is_empty() && !line.contains(": info: ")))
            .unwrap_or_default();
        if line.is_empty() { String::new() } else { printable(&format!(" ({:.300})", line.trim())).into_owned() }
    }

    /// `error`, with what the monitor has said.
    pub(super) fn explain(&mut self, error: &io::Error) -> io::Error {
        let is_late = matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock);
        let (what, said) =
            (if is_late { "the guest didn't answer in time".to_owned() } else { error.to_string() }, self.end());
        io::Error::new(error.kind(), what + &said)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.end();
    }
}
