//! A record's line, and its link to the one before.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::MAX_RECORD;
use crate::disk::hex;
use crate::store::{StoreError, Time, show_time};

/// The version of the records' format.
pub(super) const VERSION: u32 = 1;
/// What stands between a record's content and its hash.
const SEAL: &str = ",\"hash\":\"";
/// The most that the chain adds to a draft, in bytes.
const FRAME: usize = 192;
/// Most drafts fit in this many bytes.
const USUAL_DRAFT: usize = 640;

/// A record that has yet to be given its place in the chain.
pub struct Draft {
    time: Time,
    text: String,
}

#[derive(Serialize)]
struct Stamped<'a, T> {
    time: String,
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(flatten)]
    fields: T,
}

/// The last record so far.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Link {
    pub seq: u64,
    pub hash: String,
}

/// What the chain needs of a record.
#[derive(Deserialize)]
pub(crate) struct Sealed {
    pub v: u32,
    pub seq: u64,
    pub prev: String,
    pub hash: String,
    /// In a `rotation`, the number of the oldest file that is kept.
    pub oldest: Option<u64>,
}

impl Link {
    /// What the first record follows.
    pub(super) fn origin() -> Self {
        Self { seq: 0, hash: "0".repeat(64) }
    }

    /// How the next record's line starts.
    pub(super) fn opening(&self) -> String {
        format!("{{\"v\":{VERSION},\"seq\":{},", self.seq + 1)
    }

    /// The next records' lines, after that of a `rotation` if `oldest` is given. This link is then the last of them.
    pub(crate) fn lines(&mut self, oldest: Option<u64>, drafts: &[Draft]) -> String {
        let notice = oldest.zip(drafts.first()).map(|(oldest, Draft { time, .. })| Draft {
            time: *time,
            text: format!(r#""time":"{}","type":"rotation","oldest":{oldest}"#, show_time(*time)),
        });
        let mut lines = String::with_capacity(drafts.iter().map(|draft| draft.text.len() + FRAME).sum());
        for draft in notice.iter().chain(drafts) {
            let start = lines.len();
            lines.extend([&self.opening(), &draft.text, ",\"prev\":\"", &self.hash, "\""]);
            let hash = hex(&Sha256::digest(lines.get(start..).unwrap_or_default()));
            lines.extend([SEAL, &hash, "\"}\n"]);
            *self = Self { seq: self.seq + 1, hash };
        }
        lines
    }
}

impl Draft {
    /// A record of this kind. A field that is null is left out.
    pub fn new(kind: &str, fields: &Map<String, Value>, now: Time) -> Result<Self, StoreError> {
        Self::of(kind, &BTreeMap::from_iter(fields.iter().filter(|(_, value)| !value.is_null())), now)
    }

    /// The same, with all the fields of a struct or a map.
    pub fn of(kind: &str, fields: &impl Serialize, time: Time) -> Result<Self, StoreError> {
        let failed = |error: &dyn std::fmt::Display| StoreError::new(format!("a record can't be written: {error}"));
        let mut json = Vec::with_capacity(USUAL_DRAFT);
        serde_json::to_writer(&mut json, &Stamped { time: show_time(time), kind, fields }).map_err(|it| failed(&it))?;
        let mut text = String::from_utf8(json).map_err(|it| failed(&it))?;
        // The chain adds its own fields inside the braces.
        text.pop();
        text.remove(0);
        // JSON lets these stand, and a terminal or a reader of lines would act on them.
        let is_active = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (!text.is_ascii() || text.contains('\x7f')) && text.contains(is_active) {
            text = text
                .chars()
                .map(|c| if is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
                .collect();
        }
        let too_long = || StoreError::new(format!("a record may be {} MiB at most", MAX_RECORD >> 20));
        Some(Self { time, text }).filter(|draft| draft.size() <= MAX_RECORD).ok_or_else(too_long)
    }

    /// The most that its line comes to, in bytes.
    pub(super) fn size(&self) -> u64 {
        (self.text.len() + FRAME) as u64
    }
}

impl Sealed {
    /// Reads a line without its end, or says what is wrong with it.
    pub(super) fn read(line: &[u8]) -> Result<Self, String> {
        let record: Self = serde_json::from_slice(line).map_err(|_| "it isn't a record")?;
        if record.v > VERSION {
            return Err(format!("a later pinfold wrote it, in format {}", record.v));
        }
        let content = line.strip_suffix(format!("{SEAL}{}\"}}", record.hash).as_bytes());
        match content.is_some_and(|content| hex(&Sha256::digest(content)) == record.hash) {
            true => Ok(record),
            false => Err(format!("record {} has been edited: its hash doesn't fit it", record.seq)),
        }
    }

    pub(super) fn follows(&self, last: &Link) -> bool {
        self.seq == last.seq + 1 && self.prev == last.hash
    }

    pub(super) fn link(self) -> Link {
        Link { seq: self.seq, hash: self.hash }
    }
}
