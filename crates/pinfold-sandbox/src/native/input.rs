//! A command's standard input.
//!
//! A file or a socket is never handed in itself: through `/proc` the one could be reopened for writing, past its mask,
//! and the other is a way out. Their bytes go through a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::event::PollFlags;
use rustix::fs::{FileType, MemfdFlags, Mode, OFlags, SeekFrom, fstat, makedev, memfd_create, seek};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};

use super::child::Stream;
use super::sandbox::{Sandbox, Service};
use super::slots::Slot;
use crate::executor::Input;
use crate::report::lock;

/// Copies this process's standard input, or the user's keys, into a sandbox.
pub(super) struct Feed {
    /// The sandbox's end, if it is a pipe.
    unread: Option<PipeReader>,
    ends: Option<(OwnedFd, OwnedFd)>,
    /// How many bytes were read and not yet written. Its lock is held from the one to the other.
    in_hand: Arc<Mutex<u64>>,
}

/// The stream for the command, and what fills it if anything must.
pub(super) fn open(input: &Input) -> io::Result<(Stream, Option<Feed>)> {
    let stream = match (input, fstat(io::stdin())) {
        (Input::Bytes(bytes), _) => {
            let mut file = File::from(memfd_create(c"input", MemfdFlags::CLOEXEC)?);
            file.write_all(bytes).and_then(|()| file.rewind())?;
            Stream::Fd(file.into())
        }
        (Input::Inherit, Ok(own)) if own.st_rdev != makedev(1, 3) => {
            if FileType::from_raw_mode(own.st_mode) == FileType::Fifo {
                Stream::Fd(own_input()?)
            } else if let Some(terminal) = terminal_to_read() {
                Stream::Fd(terminal)
            } else {
                let (reader, writer) = io::pipe()?;
                return Ok((
                    Stream::Fd(reader.try_clone()?.into()),
                    Some(Feed::new(own_input()?, writer.into(), Some(reader))),
                ));
            }
        }
        _ => Stream::Slot(Slot::Null),
    };
    Ok((stream, None))
}

pub(super) fn own_input() -> io::Result<OwnedFd> {
    io::stdin().as_fd().try_clone_to_owned()
}

/// The user's terminal, if that is the input, opened so that nothing can be written through it. Copying from it
/// instead would take the keys from a pager further down the pipeline.
fn terminal_to_read() -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    io::stdin().is_terminal().then(|| rustix::fs::open("/proc/self/fd/0", flags, Mode::empty()).ok())?
}

impl Feed {
    pub(super) fn new(from: OwnedFd, to: OwnedFd, unread: Option<PipeReader>) -> Self {
        Self { unread, ends: Some((from, to)), in_hand: Arc::default() }
    }

    pub(super) fn service(&mut self, sandbox: &Arc<Sandbox>) -> io::Result<Service> {
        let (from, to) = self.ends.take().ok_or(Errno::BADF)?;
        let (sandbox, in_hand) = (Arc::clone(sandbox), Arc::clone(&self.in_hand));
        ioctl_fionbio(&to, true)?;
        Ok(Service::new(from, move |from| {
            let mut buffer = vec![0; 64 << 10];
            while copy_once(&sandbox, &from, &to, &mut buffer, &mut lock(&in_hand)).is_some() {}
        }))
    }

    /// Puts back what the command left unread, where standard input is a file, for whoever reads it next.
    pub(super) fn rewind(&self) {
        if let Some(pipe) = self.unread.as_ref().filter(|_| seek(io::stdin(), SeekFrom::Current(0)).is_ok()) {
            let unread = *lock(&self.in_hand) + ioctl_fionread(pipe).unwrap_or(0);
            seek(io::stdin(), SeekFrom::Current(-(unread as i64))).ok();
        }
    }
}

fn copy_once(sandbox: &Sandbox, from: &OwnedFd, to: &OwnedFd, buffer: &mut [u8], in_hand: &mut u64) -> Option<()> {
    sandbox.wait_for(from, PollFlags::IN)?;
    let mut rest = match rustix::io::read(from, &mut *buffer) {
        Err(Errno::AGAIN | Errno::INTR) => return Some(()),
        result => buffer.get(..result.ok().filter(|count| *count > 0)?)?,
    };
    while !rest.is_empty() {
        *in_hand = rest.len() as u64;
        sandbox.wait_for(to, PollFlags::OUT)?;
        rest = match rustix::io::write(to, rest) {
            Err(Errno::AGAIN | Errno::INTR) => rest,
            result => rest.get(result.ok()?..)?,
        };
    }
    *in_hand = 0;
    Some(())
}
