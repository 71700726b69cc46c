//! A record's line, and its link to the one before.

use serde::Deserialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::MAX_RECORD;
use crate::disk::hex;
use crate::store::{Time, show_time};

/// The version of the records' format.
pub(super) const VERSION: u32 = 1;
/// What stands between a record's content and its hash.
const SEAL: &str = ",\"hash\":\"";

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

    /// The next record's line, after that of a `rotation` if `oldest` is given. This link is then the last of them.
    pub(crate) fn lines(
        &mut self,
        oldest: Option<u64>,
        kind: &str,
        fields: &Map<String, Value>,
        now: Time,
    ) -> Result<String, String> {
        let notice =
            oldest.map(|oldest| self.extend("rotation", &Map::from_iter([("oldest".into(), oldest.into())]), now));
        let lines = notice.unwrap_or_default() + &self.extend(kind, fields, now);
        let too_long = || format!("a record may be {} MiB at most", MAX_RECORD >> 20);
        if lines.len() as u64 > MAX_RECORD { Err(too_long()) } else { Ok(lines) }
    }

    fn extend(&mut self, kind: &str, fields: &Map<String, Value>, now: Time) -> String {
        let mut line = Vec::with_capacity(1024);
        line.extend([&self.opening(), "\"time\":\"", &show_time(now), "\""].concat().bytes());
        let (kind, fields) = (Value::from(kind), fields.iter().map(|(name, value)| (name.as_str(), value)));
        for (name, value) in [("type", &kind)].into_iter().chain(fields).filter(|(_, value)| !value.is_null()) {
            // Neither can fail, into memory.
            line.push(b',');
            serde_json::to_writer(&mut line, name).ok();
            line.push(b':');
            serde_json::to_writer(&mut line, value).ok();
        }
        let mut line = String::from_utf8(line).unwrap_or_default();
        // JSON lets these stand, and a terminal or a reader of lines would act on them.
        let is_active = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (!line.is_ascii() || line.contains('\x7f')) && line.contains(is_active) {
            line = line
                .chars()
                .map(|c| if is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
                .collect();
        }
        line.extend([",\"prev\":\"", &self.hash, "\""]);
        *self = Self { seq: self.seq + 1, hash: hex(&Sha256::digest(&line)) };
        line + SEAL + &self.hash + "\"}\n"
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
