//! The audit log as numbered files of JSON Lines.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use pinfold_policy::{slowly, unless_absent};

use super::read::FileLines;
use super::{Draft, Fault, Head, Lines, Log, MAX_RECORD, Reader, Rotation, Sealed, Verification};
use crate::disk::{self, Locked, digest};
use crate::store::{Result, StoreError};

/// One workspace's log, in a folder.
#[derive(Debug)]
pub struct LogFiles {
    folder: PathBuf,
}

impl LogFiles {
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

    pub(super) fn file(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:06}.jsonl"))
    }

    /// The numbers of its files, in order.
    pub(super) fn files(&self) -> Result<Vec<u64>> {
        let entries = unless_absent(&self.folder, self.folder.read_dir()).map_err(StoreError::at(&self.folder))?;
        let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok();
        let mut numbers: Vec<u64> = entries.into_iter().flatten().flatten().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The head, locked against writers. `None` if there is no such file.
    fn hold_head(&self) -> Result<Option<Locked>> {
        let path = self.folder.join("head");
        let held = unless_absent(&path, File::open(&path)).and_then(|file| file.map(Locked::new).transpose());
        held.map_err(StoreError::at(&path))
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

impl Log for LogFiles {
    fn append(&self, drafts: &[Draft], rotation: Rotation) -> Result<()> {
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
        let opening = head.starts_a_part().then(|| FileLines::of_file(self, head.file - 1).next_line()).transpose()?;
        let oldest = opening.map(|line| rotation.oldest(head.file, line.as_ref().map(|line| &*line.text)));
        let lines = head.last.lines(oldest, drafts);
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

    fn reader(&self, after: u64) -> Result<Reader> {
        Ok(Reader(Box::new(FileLines::after(self, after)?)))
    }

    fn last(&self) -> Result<u64> {
        let head = self.hold_head()?.map(|lock| Head::read(&lock.0)).transpose();
        Ok(head.map_err(StoreError::at(&self.folder.join("head")))?.flatten().map_or(0, |head| head.last.seq))
    }

    fn verify(&self) -> Result<Verification> {
        let (lock, found) = (self.hold_head()?, Verification::of(self.folder.clone()));
        let (files, mut lines) = (self.files()?, FileLines::of_file(self, 0));
        let fault = |reason| Some(Fault { file: self.folder.join("head"), line: None, reason });
        let head = match lock.as_ref().map(|lock| Head::read(&lock.0)).transpose().map(Option::flatten) {
            Ok(Some(head)) => head,
            Ok(None) if files.is_empty() => return Ok(found.ending_in(None)),
            Ok(None) => return Ok(found.ending_in(fault("it has been emptied or removed".to_owned()))),
            Err(error) => return Ok(found.ending_in(fault(error.to_string()))),
        };
        // The oldest file is open before a rotation can remove it.
        let first = lines.next_line()?.map(Ok);
        drop(lock);
        let lines = first.into_iter().chain(std::iter::from_fn(|| lines.next_line().transpose()));
        found.follow(&head, files.first().copied().unwrap_or(1), lines, |number| self.file(number))
    }
}

fn write(file: &mut File, lines: &[u8], at: u64, sync: bool) -> io::Result<()> {
    file.seek(SeekFrom::Start(at))?;
    let written = file.write_all(lines).and_then(|()| if sync { slowly(|| file.sync_data()) } else { Ok(()) });
    written.inspect_err(|_| drop(file.set_len(at)))
}
