//! The ways to reach a server. None of them blocks its caller, and each speaks from threads of its own.

pub(super) mod headers;
mod own;
mod process;
mod remote;
mod shared;

use std::sync::Arc;
use std::time::Instant;

use pinfold::entry::{Cell, Served};
use pinfold::{Error, Violation};
use serde_json::Value;

pub(super) use self::own::{own_tools, rehearse};
pub(super) use self::shared::Commons;

/// A connection to a server. Dropping it ends that.
pub(super) trait Upstream: Send {
    /// `schema` is that of the tool that the message calls.
    fn send(&mut self, text: String, schema: Option<&Value>);

    /// Tells the server that nothing more will come.
    fn close(&mut self);

    /// Whether its sandbox still holds.
    fn is_sound(&self) -> bool {
        true
    }

    /// What its sandbox has refused since then.
    fn take_violations(&self, _since: Instant) -> Vec<Violation> {
        Vec::new()
    }
}

pub(super) enum Event<'a> {
    /// What the server has said, on one line.
    Message(&'a str),
    /// The request with this id will get no answer, for this reason.
    Failed(&'a Value, &'a str),
    /// No request will get an answer any more, for this reason.
    Lost(&'a str),
    /// The last event. `failed_with` is an exit code, if the server ended without a word.
    Ended { why: &'a str, failed_with: Option<u8> },
}

pub(super) type Ear = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// Starts a local server in `cell`, or connects to a remote one.
pub(super) fn connect(served: &Served, cell: Option<Cell>, ear: Ear) -> Result<Box<dyn Upstream>, Error> {
    Ok(match cell {
        Some(cell) => Box::new(process::Process::start(cell, ear).map_err(system)?),
        None => Box::new(remote::Remote::connect(served, ear)?),
    })
}

pub(super) fn system(error: std::io::Error) -> Error {
    Error::Sandbox(format!("the server can't be served: {error}"))
}
