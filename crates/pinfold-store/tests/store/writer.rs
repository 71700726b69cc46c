//! Records that wait together are written together, and each hears how that went.

use std::sync::{Arc, Mutex};

use pinfold_store::{Draft, Log, LogFiles, Reader, Rotation, StoreError, Verification, Writer};
use pinfold_testkit::assert_has;
use serde_json::json;

/// A real log, which notes how many records each write has had.
struct Watched(LogFiles, Mutex<Vec<usize>>, tempfile::TempDir);

impl Log for Watched {
    fn append(&self, drafts: &[Draft], rotation: Rotation) -> Result<(), StoreError> {
        self.1.lock().unwrap().push(drafts.len());
        self.0.append(drafts, rotation)
    }

    fn reader(&self, after: u64) -> Result<Reader, StoreError> {
        self.0.reader(after)
    }

    fn last(&self) -> Result<u64, StoreError> {
        self.0.last()
    }

    fn verify(&self) -> Result<Verification, StoreError> {
        self.0.verify()
    }
}

impl Watched {
    fn new(rotation: Rotation) -> (Arc<Self>, Arc<Writer>) {
        let folder = tempfile::tempdir().unwrap();
        let log = Arc::new(Self(LogFiles::new(folder.path(), "/work"), Mutex::default(), folder));
        (Arc::clone(&log), Writer::new(log, rotation))
    }

    fn writes(&self) -> Vec<usize> {
        self.1.lock().unwrap().clone()
    }

    fn numbers(&self, after: u64) -> Vec<u64> {
        let mut reader = self.reader(after).unwrap();
        std::iter::from_fn(|| reader.next_record().unwrap()).filter_map(|record| record["n"].as_u64()).collect()
    }
}

fn draft(number: u64, size: usize) -> Result<Draft, StoreError> {
    Draft::new("note", json!({ "n": number, "text": "x".repeat(size) }).as_object().unwrap(), 0)
}

#[test]
fn records_that_wait_share_a_write_in_their_order() {
    let (log, writer) = Watched::new(Rotation::NEVER);
    let receipts = [1, 2, 3].map(|number| writer.post(draft(number, 0).unwrap()));
    assert_eq!(log.last().unwrap(), 0);
    receipts.iter().rev().for_each(|receipt| receipt.confirm().unwrap());
    drop(writer.post(draft(4, 0).unwrap()));
    assert_eq!((log.writes(), log.numbers(0), log.verify().unwrap().valid), (vec![3, 1], vec![1, 2, 3, 4], true));
}

#[test]
fn a_failed_write_is_told_to_each_of_its_records_and_to_no_later_one() {
    let (log, writer) = Watched::new(Rotation::NEVER);
    let blocked = log.2.path().join("log");
    std::fs::write(&blocked, "in the way").unwrap();
    let [first, second] = [1, 2].map(|number| writer.post(draft(number, 0).unwrap()));
    assert_has!(first.confirm().unwrap_err(), "Not a directory");
    std::fs::remove_file(blocked).unwrap();
    writer.post(draft(3, 0).unwrap()).confirm().unwrap();
    assert_has!(second.confirm().unwrap_err(), "Not a directory");
    assert_eq!(log.numbers(0), [3]);
}

#[test]
fn one_write_is_no_larger_than_a_record_or_a_part_may_be() {
    for (max_size, size) in [(u64::MAX, 1_500_000), (3000, 1000)] {
        let (log, writer) = Watched::new(Rotation { max_size, ..Rotation::NEVER });
        let receipts = [1, 2, 3, 4, 5].map(|number| writer.post(draft(number, size).unwrap()));
        receipts[4].confirm().unwrap();
        assert_eq!((log.writes(), log.numbers(0)), (vec![2, 2, 1], vec![1, 2, 3, 4, 5]));
        assert!(log.verify().unwrap().valid);
    }
    assert_has!(draft(1, 4 << 20).err().unwrap(), "a record may be 4 MiB at most");
}

#[test]
fn among_threads_a_record_is_in_the_log_once_it_is_confirmed() {
    let (log, writer) = &Watched::new(Rotation { sync: true, ..Rotation::NEVER });
    let write = move |number| {
        let before = log.last().unwrap();
        writer.post(draft(number, 0).unwrap()).confirm().unwrap();
        assert!(log.numbers(before).contains(&number));
    };
    std::thread::scope(|scope| {
        (0..8).for_each(|at| drop(scope.spawn(move || (at * 25..at * 25 + 25).for_each(write))))
    });
    assert_eq!((log.verify().unwrap().valid, log.last().unwrap()), (true, 200));
}
