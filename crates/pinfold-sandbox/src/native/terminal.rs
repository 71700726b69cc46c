//! The user's terminal, while a sandbox has one of its own that stands in for it.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Termios};

pub(super) struct Terminal {
    master: OwnedFd,
    /// The settings to put back, if the user's terminal is in raw mode.
    saved: OnceCell<Termios>,
}

impl Terminal {
    /// Whether keys can be passed on one by one. A background job must leave the terminal's mode alone.
    pub(super) fn takes_keys() -> bool {
        termios::tcgetpgrp(io::stdout()).is_ok_and(|foreground| foreground == rustix::process::getpgrp())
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
        let terminal = Self { master, saved: OnceCell::new() };
        if is_interactive {
            terminal.make_raw(OutputModes::OPOST)?;
        }
        Ok(terminal)
    }

    /// Goes to raw mode if the program has asked for single keys, or for no echo. Says whether it still may.
    ///
    /// Until then the user's terminal is left alone, since other commands of a pipeline or a parallel build share it.
    pub(super) fn follow(&self) -> bool {
        let by_lines = LocalModes::ICANON | LocalModes::ECHO;
        let has_asked = termios::tcgetattr(&self.master).is_ok_and(|inner| !inner.local_modes.contains(by_lines));
        if has_asked && self.saved.get().is_none() && Self::takes_keys() {
            self.make_raw(OutputModes::empty()).ok();
        }
        self.saved.get().is_none()
    }

    fn make_raw(&self, without: OutputModes) -> io::Result<()> {
        let before = termios::tcgetattr(io::stdout())?;
        let mut raw = before.clone();
        raw.make_raw();
        raw.output_modes = before.output_modes - without;
        self.saved.get_or_init(|| before);
        Ok(termios::tcsetattr(io::stdout(), OptionalActions::Now, &raw)?)
    }

    /// The kernel then signals the programs on the sandbox's terminal.
    pub(super) fn resize(&self) {
        termios::tcgetwinsize(io::stdout()).and_then(|size| termios::tcsetwinsize(&self.master, size)).ok();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(saved) = self.saved.get() {
            termios::tcsetattr(io::stdout(), OptionalActions::Now, saved).ok();
        }
    }
}
