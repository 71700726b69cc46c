//! What the Python package needs: a guard inside another program, whose functions are its tools.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use pinfold_policy::Author;
use pinfold_sandbox::Channel;
use serde_json::Value;

use super::Entry;
use crate::review::{Case, Manner};
use crate::{Authorization, Call, Control, Decision, Error, Guard, Outcome, Run, Status};

/// The most that a tool's body may answer with, in bytes.
const MAX_REPLY: usize = 64 << 20;

/// The command that starts pinfold, and the other paths that it is made of.
static EMBEDDING: OnceLock<(Option<PathBuf>, Vec<PathBuf>)> = OnceLock::new();

/// Says that this process's executable isn't pinfold. `parts` are sealed as its binary is. The first call stands.
pub fn embed(command: Option<PathBuf>, parts: Vec<PathBuf>) {
    EMBEDDING.set((command, parts)).ok();
}

/// What starts this pinfold.
pub fn own_program() -> io::Result<PathBuf> {
    EMBEDDING.get().and_then(|(command, _)| command.clone()).map_or_else(std::env::current_exe, Ok)
}

pub(crate) fn own_parts() -> impl Iterator<Item = PathBuf> {
    own_program().into_iter().chain(EMBEDDING.get().into_iter().flat_map(|(_, parts)| parts.iter().cloned()))
}

/// The host program's say in one call.
#[derive(Clone, Default)]
pub struct Say {
    /// Why its own check refuses the call.
    pub objection: Option<String>,
    /// Whether it puts an `ask` to a person itself, so that the call isn't to wait.
    pub asks: bool,
    /// What takes the call back.
    pub control: Option<Control>,
}

impl Say {
    fn manner(&self) -> Manner<'_> {
        let (objection, control) = (self.objection.as_deref(), self.control.as_ref());
        Manner { never_waits: self.asks, objection, control, ..Manner::default() }
    }

    /// `run`, with this say in it.
    pub fn on(self, mut run: Run) -> Run {
        (run.objection, run.never_waits, run.job.control) = (self.objection, self.asks, self.control);
        run
    }
}

/// A function of the host's, as a program that reads a request and writes a reply.
pub struct Body {
    /// What runs it in a sandbox that has programs of its own.
    pub command: Vec<OsString>,
    /// The host's own program, which takes the first word's place otherwise.
    pub interpreter: OsString,
    /// Its input.
    pub request: Vec<u8>,
}

impl Entry<'_> {
    /// The same guard, whose sandboxes can run the interpreter that is installed at these places.
    pub fn with_interpreter(self, prefixes: &[PathBuf], packages: &[PathBuf]) -> Guard {
        self.0.under(self.0.policy.with_interpreter(prefixes, packages))
    }

    /// The same guard, with the host's own limits on one tool.
    pub fn with_constraints(self, tool: &str, limits: &Value) -> Result<Guard, Error> {
        let policy = self.0.policy.with_constraints([(tool.to_owned(), limits)].into_iter(), Author::Host);
        let key = |line: usize| limits.as_object()?.iter().filter(|(_, it)| !it.is_null()).nth(line - 1);
        match policy.constraint_error(tool) {
            Some(error) => {
                let at = error.location().and_then(|(_, line)| key(line)).map(|(key, _)| format!(" `{key}`"));
                Err(Error::Input(format!("`{tool}` has a bad limit{}: {}", at.unwrap_or_default(), error.message())))
            }
            None => Ok(self.0.under(policy)),
        }
    }

    /// As [`Guard::check`].
    pub fn check(self, call: &Call, say: &Say) -> Decision {
        self.0.with_case(call, |case| self.0.foresee(Case { manner: say.manner(), ..case }, true))
    }

    /// As [`Guard::authorize`].
    pub fn authorize(self, call: &Call, say: &Say) -> Authorization {
        self.0.authorize_in(call, say.manner())
    }

    /// Judges a call as one with a sandbox behind it, and runs its body there. The outcome's `stdout` is the reply,
    /// which is yet to be screened.
    pub fn call(self, call: Call, body: Body, say: Say) -> Result<Outcome, Error> {
        let unusable = |error: io::Error| Error::Sandbox(error.to_string());
        let (input, mut feed) = io::pipe().map_err(unusable)?;
        let control = say.control.clone().map_or_else(Control::new, Ok).map_err(unusable)?;
        let reply = Arc::new(Mutex::new(Some(Vec::new())));
        let (heard, stop) = (Arc::clone(&reply), control.clone());
        let hear = move |chunk: &[u8]| {
            let mut heard = heard.lock().unwrap_or_else(PoisonError::into_inner);
            heard.take_if(|so_far| so_far.len() + chunk.len() > MAX_REPLY).map(|_| stop.cancel());
            heard.iter_mut().for_each(|so_far| so_far.extend(chunk));
        };
        let mut run = say.on(Run::new(body.command)).control(control).tool(call.tool).of_call(call.arguments);
        (run.body, run.job.channel) = (Some(body.interpreter), Some(Arc::new(Channel::new(input, hear))));
        // This ends when the pipe's other end does, which is with the run.
        std::thread::Builder::new().spawn(move || feed.write_all(&body.request)).map_err(unusable)?;
        let mut outcome = self.0.run(run)?;
        match reply.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some(reply) => outcome.stdout = reply,
            None => outcome.impose(Status::Stopped, &format!("its result has more than {} MiB", MAX_REPLY >> 20)),
        }
        Ok(outcome)
    }
}
