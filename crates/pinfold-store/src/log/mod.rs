//! The audit log: numbered files of JSON Lines, in which each record holds the hash of the one before.
//!
//! A record that has been appended survives any kill. Appending costs the same however long the log is, and never
//! hides damage that it finds.

mod chain;
mod head;
mod read;
mod verify;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use self::chain::Sealed;
use self::head::Head;
pub use self::read::Reader;
pub use self::verify::{Fault, Verification};
use crate::disk::{self, Locked, digest};
use crate::store::{Result, StoreError, Time};

/// No record is longer, in bytes.
const MAX_RECORD: u64 = 4 << 20;

/// One workspace's log.
#[derive(Clone, Debug)]
pub struct Log {
    folder: PathBuf,
}

/// How a log is kept.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// A file of this many bytes is full.
    pub max_size: u64,
    /// How many files are kept.
    pub keep: u64,
    /// Whether each record is on the disk before its call runs, so that it survives a power cut too.
    pub sync: bool,
}

impl Rotation {
    /// For a writer that doesn't know the workspace's settings.
    pub const NEVER: Self = Self { max_size: u64::MAX, keep: u64::MAX, sync: false };
}

impl Log {
    /// The log of `workspace`, in this state folder.
    pub fn new(state: &Path, workspace: &str) -> Self {
        let name =
            workspace.rsplit('/').next().unwrap_or_default().chars().filter(char::is_ascii_alphanumeric).take(32);
        let name: String = name.chain(['-']).chain(digest([workspace]).chars().take(16)).collect();
        Self::in_folder(state.join("log").join(name.trim_start_matches('-')))
    }

    /// The log whose files are in `folder`.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Where its files are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn file(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:06}.jsonl"))
    }

    /// The numbers of its files, in order.
    fn files(&self) -> Result<Vec<u64>> {
        let entries = pinfold_policy::unless_absent(&self.folder, self.folder.read_dir())
            .map_err(StoreError::at(&self.folder))?;
        let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok();
        let mut numbers: Vec<u64> = entries.into_iter().flatten().flatten().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Adds a record of this kind. A field that is null is left out.
    pub fn append(&self, kind: &str, fields: &Map<String, Value>, now: Time, rotation: Rotation) -> Result<()> {
        let path = self.folder.join("head");
        let failed = StoreError::at(&path);
        let lock = disk::open(&path).and_then(Locked::new).map_err(&failed)?;
        let mut head = match Head::read(&lock.0).map_err(&failed)? {
            Some(head) => head,
            None if self.files()?.is_empty() => {
                Head::first().write(&lock.0).map(|()| Head::first()).map_err(&failed)?
            }
            None => {
                return Err(failed(io::Error::other(
                    "it has been emptied or removed; move its folder aside to start a new log",
                )));
            }
        };
        let mut file = self.resume(&mut head)?;
        if head.length >= rotation.max_size {
            head = Head { file: head.file + 1, length: 0, ..head };
            head.write(&lock.0).map_err(&failed)?;
            file = self.resume(&mut head)?;
        }
        let oldest = (head.length == 0 && head.file > 1).then(|| self.oldest(head.file, rotation)).transpose()?;
        let notice =
            oldest.map(|oldest| head.last.extend("rotation", &Map::from_iter([("oldest".into(), oldest.into())]), now));
        let lines = notice.unwrap_or_default() + &head.last.extend(kind, fields, now);
        write(&mut file, lines.as_bytes(), head.length, rotation.sync)
            .map_err(StoreError::at(&self.file(head.file)))?;
        Head { length: head.length + lines.len() as u64, ..head }.write(&lock.0).map_err(&failed)?;
        if let Some(oldest) = oldest {
            // One that stays is removed at the next rotation.
            self.files()?
                .into_iter()
                .filter(|number| *number < oldest)
                .for_each(|old| drop(fs::remove_file(self.file(old))));
        }
        Ok(())
    }

    /// The oldest file to keep when `new` is started. One that is missing stays so, however `keep` has changed.
    fn oldest(&self, new: u64, rotation: Rotation) -> Result<u64> {
        let before = Reader::of_file(self, new - 1).next_line()?.and_then(|line| Sealed::read(&line.text).ok()?.oldest);
        Ok((new + 1).saturating_sub(rotation.keep.max(1)).max(before.unwrap_or(1)))
    }

    /// Opens the current file, and brings `head` up to its end, past what a writer that was killed has left.
    fn resume(&self, head: &mut Head) -> Result<File> {
        let path = self.file(head.file);
        let mut catch_up = || {
            let mut file = disk::open(&path)?;
            let length = file.metadata()?.len();
            if length == head.length {
                return Ok(file);
            }
            let mut rest = Vec::new();
            file.seek(SeekFrom::Start(head.length))?;
            (&file).take(2 * MAX_RECORD).read_to_end(&mut rest)?;
            for line in rest.split_inclusive(|byte| *byte == b'\n') {
                let opening = head.last.opening();
                let is_next = line.starts_with(opening.as_bytes()) || opening.as_bytes().starts_with(line);
                match line.strip_suffix(b"\n").map(Sealed::read) {
                    Some(Ok(record)) if record.follows(&head.last) => head.last = record.link(),
                    // Half a record, whose call never ran.
                    None if is_next && head.length + line.len() as u64 == length => {
                        return file.set_len(head.length).map(|()| file);
                    }
                    _ => break,
                }
                head.length += line.len() as u64;
            }
            // Someone has changed the file. The next record goes after all that is there, and `verify` will tell.
            if head.length != length {
                let mut last = [b'\n'];
                file.seek(SeekFrom::Start(length.saturating_sub(1)))?;
                let is_unended = file.read(&mut last)? == 1 && last != [b'\n'];
                file.write_all(if is_unended { b"\n" } else { b"" })?;
                head.length = length + u64::from(is_unended);
            }
            io::Result::Ok(file)
        };
        catch_up().map_err(StoreError::at(&path))
    }
}

fn write(file: &mut File, lines: &[u8], at: u64, sync: bool) -> io::Result<()> {
    if lines.len() as u64 > MAX_RECORD {
        return Err(io::Error::other(format!("a record may be {} MiB at most", MAX_RECORD >> 20)));
    }
    file.seek(SeekFrom::Start(at))?;
    let written = file.write_all(lines).and_then(|()| if sync { file.sync_data() } else { Ok(()) });
    written.inspect_err(|_| drop(file.set_len(at)))
}
