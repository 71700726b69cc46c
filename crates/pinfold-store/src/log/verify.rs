//! Checks that a log's records are all there, unchanged and in order.

use std::path::PathBuf;

use serde::Serialize;

use super::{Head, Line, Link, Sealed};
use crate::store::Result;

/// What a check of the log found.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// Whether it has no fault.
    pub valid: bool,
    /// Where its files are, or which database it is in.
    pub folder: PathBuf,
    /// How many records were found good.
    pub records: u64,
    /// The last one's hash. Kept elsewhere, it shows whether the whole chain has been written anew.
    pub hash: Option<String>,
    /// The first thing that is wrong.
    pub fault: Option<Fault>,
}

/// Something that is wrong with a log.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// The file.
    pub file: PathBuf,
    /// The line, counted from 1.
    pub line: Option<u64>,
    /// What.
    pub reason: String,
}

impl Verification {
    pub(crate) fn of(folder: PathBuf) -> Self {
        Self { valid: false, folder, records: 0, hash: None, fault: None }
    }

    pub(crate) fn ending_in(self, fault: Option<Fault>) -> Self {
        Self { valid: fault.is_none(), fault, ..self }
    }

    /// Checks `lines`, which start with the part numbered `first`. `part` says where one is.
    pub(crate) fn follow(
        mut self,
        head: &Head,
        first: u64,
        lines: impl Iterator<Item = Result<Line>>,
        part: impl Fn(u64) -> PathBuf,
    ) -> Result<Self> {
        let fault = self.find_fault(head, first, lines, part)?;
        Ok(self.ending_in(fault))
    }

    fn find_fault(
        &mut self,
        head: &Head,
        first: u64,
        lines: impl Iterator<Item = Result<Line>>,
        part: impl Fn(u64) -> PathBuf,
    ) -> Result<Option<Fault>> {
        let fault = |file, line, reason: String| Ok(Some(Fault { file, line, reason }));
        let (mut last, mut oldest) = ((first == 1).then(Link::origin), 1);
        for line in lines {
            let line = line?;
            let wrong = |reason| fault(line.file.clone(), line.number, reason);
            let record = match Sealed::read(&line.text) {
                Ok(record) => record,
                Err(reason) => return wrong(reason),
            };
            match &last {
                None if record.oldest.is_none() => return wrong("the records before it have been removed".to_owned()),
                Some(last) if record.seq != last.seq + 1 => {
                    return wrong(format!(
                        "record {} stands where record {} should: records have been removed or reordered",
                        record.seq,
                        last.seq + 1
                    ));
                }
                Some(last) if !record.follows(last) => {
                    return wrong(format!(
                        "record {} doesn't follow from the one before it, which has been replaced",
                        record.seq
                    ));
                }
                _ if record.seq == head.last.seq && record.hash != head.last.hash => {
                    return wrong(format!("record {} has been replaced", record.seq));
                }
                _ => {}
            }
            oldest = record.oldest.unwrap_or(oldest);
            (self.records, self.hash) = (self.records + 1, Some(record.hash.clone()));
            last = Some(record.link());
        }
        let reached = last.map_or(0, |last| last.seq);
        if reached < head.last.seq {
            fault(
                part(head.file),
                None,
                format!("it ends at record {reached}, and {} were written: the last have been removed", head.last.seq),
            )
        } else if first > oldest {
            fault(part(oldest), None, "it has been removed".to_owned())
        } else {
            Ok(None)
        }
    }
}
