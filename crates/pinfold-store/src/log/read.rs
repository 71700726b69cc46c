//! Reads a log's lines in order, across its files, while it is being written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use pinfold_policy::unless_absent;

use super::{Line, Lines, LogFiles, MAX_RECORD, Sealed};
use crate::store::{Result, StoreError};

pub(super) struct FileLines {
    log: LogFiles,
    /// The file that it is in, or is before.
    number: u64,
    open: Option<BufReader<File>>,
    /// The bytes that it has passed in that file, and the lines if it has counted them.
    offset: u64,
    lines: Option<u64>,
}

/// The first record that starts at `offset` or later: where it starts, and its `seq`.
fn record_from(file: &mut BufReader<File>, offset: u64) -> io::Result<(u64, Option<u64>)> {
    file.seek(SeekFrom::Start(offset.saturating_sub(1)))?;
    let mut start = if offset == 0 { 0 } else { offset - 1 + file.skip_until(b'\n')? as u64 };
    loop {
        let mut line = Vec::new();
        let length = file.take(MAX_RECORD).read_until(b'\n', &mut line)?;
        match line.strip_suffix(b"\n").map(Sealed::read) {
            None => return Ok((start, None)),
            Some(Ok(record)) => return Ok((start, Some(record.seq))),
            Some(Err(_)) => start += length as u64,
        }
    }
}

/// Where the first record past `after` starts. `None` if that is so of the file's first, or it has none.
fn bisect(file: &mut BufReader<File>, after: u64) -> io::Result<Option<u64>> {
    let (mut low, mut high) = (0, file.get_ref().metadata()?.len());
    let mut is_past = |offset| Ok::<_, io::Error>(record_from(file, offset)?.1.is_none_or(|seq| seq > after));
    if is_past(0)? {
        return Ok(None);
    }
    while low + 1 < high {
        let middle = low.midpoint(high);
        (low, high) = if is_past(middle)? { (low, middle) } else { (middle, high) };
    }
    let start = record_from(file, high)?.0;
    file.seek(SeekFrom::Start(start)).map(Some)
}

impl FileLines {
    pub(super) fn of_file(log: &LogFiles, number: u64) -> Self {
        Self { log: LogFiles::in_folder(log.folder().to_owned()), number, open: None, offset: 0, lines: Some(0) }
    }

    pub(super) fn after(log: &LogFiles, after: u64) -> Result<Self> {
        for number in if after > 0 { log.files()? } else { Vec::new() }.into_iter().rev() {
            let path = log.file(number);
            let file = unless_absent(&path, File::open(&path)).map_err(StoreError::at(&path))?;
            let Some(mut file) = file.map(BufReader::new) else { continue };
            if let Some(offset) = bisect(&mut file, after).map_err(StoreError::at(&path))? {
                return Ok(Self { open: Some(file), offset, lines: None, ..Self::of_file(log, number) });
            }
        }
        Ok(Self::of_file(log, 0))
    }
}

impl Lines for FileLines {
    fn next_line(&mut self) -> Result<Option<Line>> {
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
}

impl FileLines {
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
        (self.offset, self.lines) = (self.offset + length, self.lines.map(|lines| lines + 1));
        Ok(Some(Line { file: path.clone(), number: self.lines, text }))
    }
}
