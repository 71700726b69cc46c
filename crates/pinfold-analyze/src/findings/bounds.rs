//! Holds the reading of one call to the limits.

use super::{Findings, Mode};
use crate::limits;

impl Findings<'_> {
    pub(crate) fn refuse(&mut self, why: String) {
        self.refusal.get_or_insert(why);
    }

    /// Counts a step. `false` once the call is refused, so that the reading can stop.
    pub(crate) fn step(&mut self) -> bool {
        self.steps += 1;
        if self.steps == limits::STEPS {
            self.refuse(format!("it has more than {} commands, words and effects", limits::STEPS));
        }
        self.refusal.is_none()
    }

    /// Whether there are steps to spare for following a loop round by round.
    pub(crate) fn has_time(&self) -> bool {
        self.steps < limits::STEPS / 4
    }

    /// Counts source that is about to be read. `false` if the call is refused.
    pub(crate) fn admits(&mut self, source: &str) -> bool {
        self.bytes += source.len();
        if source.len() > limits::SOURCE {
            self.refuse(format!("a command, code or SQL may be {} MiB at most", limits::SOURCE >> 20));
        } else if self.bytes > limits::READING {
            self.refuse(format!("its scripts come to more than {} MiB as they are read", limits::READING >> 20));
        }
        self.step()
    }

    /// Counts text that is built or copied. `false` if the call is refused.
    pub(crate) fn spend(&mut self, bytes: usize) -> bool {
        self.handled += bytes;
        if self.handled > limits::HANDLING {
            self.refuse(format!(
                "following its variables and paths takes more than {} MiB of text",
                limits::HANDLING >> 20
            ));
        }
        self.refusal.is_none()
    }

    /// Reads something one level further in. `None` if the call is refused.
    pub(crate) fn inside<T>(&mut self, mode: Mode, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let outer = self.enter(mode)?;
        let result = limits::with_room(0, 0, || read(self));
        self.leave(outer);
        Some(result)
    }

    /// Goes one level in, and gives what [`leave`](Self::leave) restores. `None` if the call is refused.
    pub(crate) fn enter(&mut self, mode: Mode) -> Option<(Mode, Option<String>)> {
        if self.depth == limits::DEPTH {
            self.refuse(format!("it is nested more than {} deep", limits::DEPTH));
        }
        self.step().then_some(())?;
        self.depth += 1;
        let outer = self.mode;
        self.mode |= mode;
        Some((outer, self.origin.clone()))
    }

    pub(crate) fn leave(&mut self, outer: (Mode, Option<String>)) {
        (self.mode, self.origin) = outer;
        self.depth -= 1;
    }
}
