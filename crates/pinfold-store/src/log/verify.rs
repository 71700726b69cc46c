//! Checks that a log's records are all there, unchanged and in order.

use std::fs::File;
use std::path::PathBuf;

use pinfold_policy::unless_absent;
use serde::Serialize;

use super::Log;
use super::chain::{Link, Sealed};
use super::head::Head;
use crate::disk::Locked;
use crate::store::{Result, StoreError};

/// What a check of the log found.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// Whether it has no fault.
    pub valid: bool,
    /// Where its files are.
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

impl Log {
    /// Checks every record. Others may go on writing meanwhile.
    pub fn verify(&self) -> Result<Verification> {
        let mut found = Verification { valid: false, folder: self.folder.clone(), records: 0, hash: None, fault: None };
        found.fault = self.find_fault(&mut found)?;
        Ok(Verification { valid: found.fault.is_none(), ..found })
    }

    fn find_fault(&self, found: &mut Verification) -> Result<Option<Fault>> {
        let path = self.folder.join("head");
        let fault = |file, line, reason: String| Ok(Some(Fault { file, line, reason }));
        let file = unless_absent(&path, File::open(&path)).map_err(StoreError::at(&path))?;
        let lock = file.map(Locked::new).transpose().map_err(StoreError::at(&path))?;
        let (files, mut reader) = (self.files()?, self.reader());
        let head = match lock.as_ref().map(|lock| Head::read(&lock.0)).transpose().map(Option::flatten) {
            Ok(Some(head)) => head,
            Ok(None) if files.is_empty() => return Ok(None),
            Ok(None) => return fault(path, None, "it has been emptied or removed".to_owned()),
            Err(error) => return fault(path, None, error.to_string()),
        };
        // The oldest file is open before a rotation can remove it.
        let mut next = reader.next_line()?;
        drop(lock);

        let first = files.first().copied().unwrap_or(1);
        let (mut last, mut oldest) = ((first == 1).then(Link::origin), 1);
        while let Some(line) = next {
            let wrong = |reason| fault(line.file.clone(), Some(line.number), reason);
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
            (found.records, found.hash) = (found.records + 1, Some(record.hash.clone()));
            (last, next) = (Some(record.link()), reader.next_line()?);
        }
        let reached = last.map_or(0, |last| last.seq);
        if reached < head.last.seq {
            fault(
                self.file(head.file),
                None,
                format!("it ends at record {reached}, and {} were written: the last have been removed", head.last.seq),
            )
        } else if first > oldest {
            fault(self.file(oldest), None, "it has been removed".to_owned())
        } else {
            Ok(None)
        }
    }
}
