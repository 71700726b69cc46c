//! The file that says where the log ends. Writers lock it, and it shows when the last records have been removed.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use super::chain::Link;

const TAG: &str = "pinfold log, format 1:";

#[derive(Clone, Debug)]
pub(crate) struct Head {
    /// The number of the file that is being written, and its length after the last record.
    pub file: u64,
    pub length: u64,
    pub last: Link,
}

impl Head {
    /// Whether the next record is the first of a part that follows another.
    pub(crate) fn starts_a_part(&self) -> bool {
        self.length == 0 && self.file > 1
    }

    pub(crate) fn first() -> Self {
        Self { file: 1, length: 0, last: Link::origin() }
    }

    /// `None` if the file is empty.
    pub(super) fn read(mut file: &File) -> io::Result<Option<Self>> {
        let mut buffer = [0; 256];
        let length = file.read(&mut buffer)?;
        let bytes = buffer.get(..length).unwrap_or_default();
        let parse = || {
            let [file, length, seq, hash] =
                *str::from_utf8(bytes).ok()?.strip_prefix(TAG)?.split_whitespace().collect::<Vec<_>>()
            else {
                return None;
            };
            let last = Link { seq: seq.parse::<i64>().ok()?.unsigned_abs(), hash: hash.to_owned() };
            let is_hash = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            is_hash.then_some(Self { file: file.parse::<u32>().ok()?.into(), length: length.parse().ok()?, last })
        };
        let damaged =
            || io::Error::other("it is damaged, or a later pinfold wrote it; move its folder aside to start a new log");
        if bytes.is_empty() { Ok(None) } else { parse().ok_or_else(damaged).map(Some) }
    }

    /// One short write of a fixed length, which a kill can't split and a full disk can't refuse.
    pub(super) fn write(&self, mut file: &File) -> io::Result<()> {
        let Self { file: number, length, last: Link { seq, hash } } = self;
        file.rewind()?;
        file.write_all(format!("{TAG} {number:10} {length:20} {seq:20} {hash}\n").as_bytes())
    }
}
