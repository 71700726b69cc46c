//! The user's terminal, while a sandbox has one of its own that stands in for it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::termios::{self, OptionalActions, OutputModes, Termios};

pub(super) struct Terminal {
    master: OwnedFd,
    /// The settings to put back, if the user's terminal is in raw mode.
    saved: Option<Termios>,
}

impl Terminal {
    /// Whether keys can be passed on one by one. A background job must leave the terminal's mode alone.
    pub(super) fn takes_keys() -> bool {
        termios::tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground == rustix::process::getpgrp())
    }

    /// Gives the sandbox's terminal the settings and the size of the user's.
    pub(super) fn imitate(master: impl AsFd, is_interactive: bool) -> io::Result<()> {
        let mut settings = termios::tcgetattr(io::stdout())?;
        if !is_interactive {
            // The user's terminal stays as it is, and turns line feeds into new lines by itself.
            settings.output_modes -= OutputModes::OPOST;
        }
        termios::tcsetattr(&master, OptionalActions::Now, &settings)?;
        Ok(termios::tcsetwinsize(master, termios::tcgetwinsize(io::stdout())?)?)
    }

    pub(super) fn new(master: OwnedFd, is_interactive: bool) -> io::Result<Self> {
        let saved = is_interactive.then(|| termios::tcgetattr(io::stdin())).transpose()?;
        if let Some(mut raw) = saved.clone() {
            raw.make_raw();
            termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        }
        Ok(Self { master, saved })
    }

    /// The kernel then signals the programs on the sandbox's terminal.
    pub(super) fn resize(&self) {
        termios::tcgetwinsize(io::stdout()).and_then(|size| termios::tcsetwinsize(&self.master, size)).ok();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            termios::tcsetattr(io::stdin(), OptionalActions::Now, saved).ok();
        }
    }
}
