//! Reads a log's lines in order, across its files, while it is being written.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use pinfold_policy::unless_absent;
use serde_json::Value;

use super::{Log, MAX_RECORD};
use crate::store::{Result, StoreError};

/// A place in a log. After it has come to the end, it gives what is appended later.
#[derive(Debug)]
pub struct Reader {
    log: Log,
    /// The file that it is in, or is before.
    number: u64,
    open: Option<BufReader<File>>,
    /// The bytes and the lines that it has passed in that file.
    offset: u64,
    lines: u64,
}

pub(super) struct Line {
    pub file: PathBuf,
    pub number: u64,
    pub text: Vec<u8>,
}

impl Log {
    /// A reader at its first record.
    pub fn reader(&self) -> Reader {
        Reader::of_file(self, 0)
    }
}

impl Reader {
    pub(super) fn of_file(log: &Log, number: u64) -> Self {
        Self { log: log.clone(), number, open: None, offset: 0, lines: 0 }
    }

    /// The next record, or `None` if there is none yet. A line that is no record is an error, and is passed.
    pub fn next_record(&mut self) -> Result<Option<Value>> {
        let Some(line) = self.next_line()? else { return Ok(None) };
        let record = serde_json::from_slice(&line.text).ok().filter(Value::is_object);
        let why = || format!("line {} isn't a record; `pinfold log verify` checks the rest", line.number);
        record.ok_or_else(|| StoreError::at(&line.file)(why())).map(Some)
    }

    pub(super) fn next_line(&mut self) -> Result<Option<Line>> {
        loop {
            if let Some(line) = self.line_in_file(false)? {
                return Ok(Some(line));
            }
            let Some(next) = self.log.files()?.into_iter().find(|number| *number > self.number) else {
                return Ok(None);
            };
            // It may have grown before the next was started, and is whole now.
            if let Some(line) = self.line_in_file(true)? {
                return Ok(Some(line));
            }
            *self = Self::of_file(&self.log, next);
        }
    }

    fn line_in_file(&mut self, is_whole: bool) -> Result<Option<Line>> {
        let path = self.log.file(self.number);
        let failed = StoreError::at(&path);
        if self.open.is_none() {
            self.open = unless_absent(&path, File::open(&path)).map_err(&failed)?.map(BufReader::new);
        }
        let (Some(file), mut text) = (&mut self.open, Vec::new()) else { return Ok(None) };
        let length = file.take(MAX_RECORD).read_until(b'\n', &mut text).map_err(&failed)? as u64;
        let is_ended = text.pop_if(|last| *last == b'\n').is_some() || length == MAX_RECORD || is_whole && length > 0;
        if !is_ended {
            // It is still being written, or will be taken back.
            return file.seek(SeekFrom::Start(self.offset)).map(|_| None).map_err(&failed);
        }
        (self.offset, self.lines) = (self.offset + length, self.lines + 1);
        Ok(Some(Line { file: path.clone(), number: self.lines, text }))
    }
}
