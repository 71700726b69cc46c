//! What a back end must keep. `tests/store/contract.rs` holds each one to the same behaviour.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::approval::Approval;
use crate::log::Log;

/// No amount is larger, so that no sum overflows.
pub(crate) const MAX_AMOUNT: u64 = 1 << 44;

/// Milliseconds since 1970.
pub type Time = i64;

/// `time`, after `duration` more.
pub fn later(time: Time, duration: Duration) -> Time {
    time.saturating_add(duration.as_millis().try_into().unwrap_or(Time::MAX))
}

/// `time` as RFC 3339 writes it, in UTC.
pub fn show_time(time: Time) -> String {
    /// The last that has a year of four digits.
    const LAST: Time = 253_402_300_799_999;
    let since = Duration::from_millis(time.clamp(0, LAST).unsigned_abs());
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since).to_string()
}

/// Why the state or the log can't be used. A call that needs it is denied.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub(crate) String);

impl StoreError {
    /// There is nowhere to keep anything.
    pub fn no_folder() -> Self {
        Self("there is no folder for pinfold's state; set HOME or PINFOLD_STATE_DIR".to_owned())
    }

    /// For a cause that is found outside this crate.
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }

    pub(crate) fn at<E: Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self(format!("{}: {cause}", path.display()))
    }
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Whose numbers they are.
#[derive(Clone, Copy, Debug)]
pub struct Owner<'a> {
    /// The workspace's path.
    pub workspace: &'a str,
    /// The agent's name.
    pub agent: &'a str,
}

/// Which approvals are asked for. Those that have expired are never among them.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// The one with this id, in any workspace.
    Id(&'a str),
    /// Those for the call with this digest, other than remembered ones.
    Call(&'a str),
    /// The owner's workspace's remembered ones.
    Remembered,
    /// Those that wait for an answer, in any workspace.
    Pending,
}

/// Keeps counters, approvals, notes and the log for every process that shares it.
pub trait Store: Send + Sync {
    /// Starts a transaction, once no other of the same owner's is open.
    fn begin<'a>(&'a self, owner: Owner<'a>) -> Result<Box<dyn Transaction + 'a>>;

    /// Whether it is known that nothing has ever been stored, so that a mere look needn't create anything.
    fn is_new(&self) -> bool;

    /// A workspace's audit log. It can be written while a transaction is open, and isn't part of that.
    fn log(&self, workspace: &str) -> Arc<dyn Log>;
}

/// One owner's numbers and notes, and all approvals. Dropping it undoes its changes.
///
/// No operation costs more for what was stored before it, beyond the depth of an index.
pub trait Transaction {
    /// A number, if it has been set.
    fn number(&mut self, name: &str) -> Result<Option<i64>>;

    /// The numbers whose names start with `prefix`, by the rest of their names.
    fn numbers(&mut self, prefix: &str) -> Result<Vec<(String, i64)>>;

    /// Sets a number.
    fn set(&mut self, name: &str, value: i64) -> Result<()>;

    /// Adds an amount to a series, to count until `expires`. Also drops some amounts, of any owner, that have expired.
    fn add(&mut self, series: &str, amount: u64, now: Time, expires: Time) -> Result<()>;

    /// The sum of a series' amounts that haven't expired.
    fn sum(&mut self, series: &str, now: Time) -> Result<u64>;

    /// When at least `amount` of that sum will have expired, if that much is there.
    fn freed_at(&mut self, series: &str, now: Time, amount: u64) -> Result<Option<Time>>;

    /// Forgets the owner's numbers and series, and says whether there were any.
    fn clear(&mut self) -> Result<bool>;

    /// A note, unless it has expired.
    fn note(&mut self, name: &str, now: Time) -> Result<Option<String>>;

    /// The notes whose names start with `prefix`, by the rest of their names.
    fn notes(&mut self, prefix: &str, now: Time) -> Result<Vec<(String, String)>>;

    /// Keeps a note until `expires`, or with a time that is past removes it. Also drops some that have expired.
    fn keep(&mut self, name: &str, text: &str, now: Time, expires: Time) -> Result<()>;

    /// Approvals, the oldest first. Nobody else changes one that is found by its id or its call before the end.
    fn approvals(&mut self, wanted: Wanted<'_>, now: Time) -> Result<Vec<Approval>>;

    /// Adds an approval, or replaces the one with its id. Also drops those that have expired.
    fn put(&mut self, approval: &Approval, now: Time) -> Result<()>;

    /// Removes an approval.
    fn remove(&mut self, id: &str) -> Result<()>;

    /// Keeps the changes.
    fn commit(self: Box<Self>) -> Result<()>;
}
