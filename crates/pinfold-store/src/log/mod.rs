//! The audit log: lines of JSON in numbered parts, in which each record holds the hash of the one before.
//!
//! A record that has been appended survives any kill. Appending costs the same however long the log is, and never
//! hides damage that it finds.

mod chain;
mod files;
mod head;
mod read;
mod verify;
mod writer;

use std::fmt;
use std::path::PathBuf;

use serde_json::Value;

pub use self::chain::Draft;
pub(crate) use self::chain::{Link, Sealed};
pub use self::files::LogFiles;
pub(crate) use self::head::Head;
pub use self::verify::{Fault, Verification};
pub use self::writer::{Receipt, Writer};
use crate::store::{Result, StoreError};

/// No record is longer, in bytes.
const MAX_RECORD: u64 = 4 << 20;

/// One workspace's log.
pub trait Log: Send + Sync {
    /// Adds records in one write. A [`Writer`] keeps that within the size of one record.
    fn append(&self, drafts: &[Draft], rotation: Rotation) -> Result<()>;

    /// A reader at the first record that is kept, of those whose `seq` is past `after`.
    fn reader(&self, after: u64) -> Result<Reader>;

    /// The last record's `seq`, or 0.
    fn last(&self) -> Result<u64>;

    /// Checks every record. Others may go on writing meanwhile.
    fn verify(&self) -> Result<Verification>;
}

/// How a log is kept.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// A part of this many bytes is full.
    pub max_size: u64,
    /// How many parts are kept.
    pub keep: u64,
    /// Whether each record is on the disk before its call runs, so that it survives a power cut too.
    pub sync: bool,
}

impl Rotation {
    /// For a writer that doesn't know the workspace's settings.
    pub const NEVER: Self = Self { max_size: u64::MAX, keep: u64::MAX, sync: false };

    /// The oldest part to keep when `new` is started. One that is missing stays so, however `keep` has changed.
    pub(crate) fn oldest(self, new: u64, opening_of_the_last: Option<&[u8]>) -> u64 {
        let before = opening_of_the_last.and_then(|line| Sealed::read(line).ok()?.oldest);
        (new + 1).saturating_sub(self.keep.max(1)).max(before.unwrap_or(1))
    }
}

/// A record as it is stored, and where.
pub(crate) struct Line {
    pub file: PathBuf,
    pub number: Option<u64>,
    pub text: Vec<u8>,
}

pub(crate) trait Lines: Send + Sync {
    fn next_line(&mut self) -> Result<Option<Line>>;
}

/// A place in a log. After it has come to the end, it gives what is appended later.
pub struct Reader(pub(crate) Box<dyn Lines>);

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reader")
    }
}

impl Reader {
    /// The next record, or `None` if there is none yet. A line that is no record is an error, and is passed.
    pub fn next_record(&mut self) -> Result<Option<Value>> {
        let Some(line) = self.0.next_line()? else { return Ok(None) };
        let record = serde_json::from_slice(&line.text).ok().filter(Value::is_object);
        let which = || line.number.map_or("a line".to_owned(), |number| format!("line {number}"));
        let why = || format!("{} isn't a record; `pinfold log verify` checks the rest", which());
        record.ok_or_else(|| StoreError::at(&line.file)(why())).map(Some)
    }
}
