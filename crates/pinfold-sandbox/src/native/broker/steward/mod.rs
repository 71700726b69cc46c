//! The broker's part in a sandbox whose mounts don't hold the rules: it makes each call on a file or a socket itself.
//!
//! It acts on its own copy of the arguments. It lets the kernel go on with a call only where a program that changes
//! them meanwhile gains no file's content and no connection.

mod calls;
mod changes;
mod open;
mod processes;
mod sockets;
mod subject;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};

pub(in crate::native) use self::calls::{CALLS, When};
use super::notice::{Notice, Reply};
use crate::files::{Files, Grounds, reopen};
use crate::native::sandbox::Sandbox;
use crate::native::slots::Slot;

pub(in crate::native) struct Steward {
    sandbox: Arc<Sandbox>,
    files: Files,
    /// What is read in place of these files.
    stand_ins: Vec<(PathBuf, String)>,
    /// The sandbox's own terminals. Its controlling one, if it has one, is in its slot.
    terminals: Vec<OwnedFd>,
    /// The FIFOs whose opening waits for the other end.
    fifos: Vec<Weak<OwnedFd>>,
    sockets: sockets::Sockets,
}

pub(in crate::native) enum Answer {
    Now(Reply),
    /// Opening this file may block.
    Later(Arc<OwnedFd>, OFlags),
}

const DONE: Answer = Answer::Now(Reply::Return(0));
const GO_ON: Answer = Answer::Now(Reply::Continue);

impl Steward {
    pub(in crate::native) fn new(
        sandbox: &Arc<Sandbox>,
        grounds: Grounds,
        stand_ins: Vec<(PathBuf, String)>,
    ) -> Result<Self> {
        let files = Files::new(
            &sandbox.policy,
            &sandbox.report,
            grounds,
            fcntl_dupfd_cloexec(sandbox.slots.get(Slot::View)?, 0)?,
        );
        let (sandbox, sockets) = (Arc::clone(sandbox), sockets::Sockets::default());
        Ok(Self { sandbox, files, stand_ins, terminals: Vec::new(), fifos: Vec::new(), sockets })
    }

    pub(super) fn serve(&mut self, notice: Notice) {
        let call = CALLS.iter().find(|call| call.number == notice.number()).ok_or(Errno::NOSYS);
        match call.and_then(|call| (call.serve)(self, &notice)) {
            Ok(Answer::Now(reply)) => notice.reply(Ok(reply)),
            Ok(Answer::Later(file, flags)) => {
                self.fifos.retain(|fifo| fifo.strong_count() > 0);
                self.fifos.push(Arc::downgrade(&file));
                self.sandbox.work(move || notice.reply(reopen(&*file, flags).and_then(|it| notice.give(it, flags))));
            }
            Err(errno) => notice.reply(Err(errno)),
        }
    }

    /// Clears up, once none of the sandbox's processes is left.
    pub(super) fn finish(&mut self) {
        for fifo in self.fifos.drain(..).filter_map(|fifo| fifo.upgrade()) {
            reopen(&*fifo, OFlags::RDWR | OFlags::NONBLOCK).ok();
        }
        self.sockets = sockets::Sockets::default();
        self.files.warden.clear();
    }
}
