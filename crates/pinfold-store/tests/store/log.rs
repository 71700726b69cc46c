//! The log's chain, its rotation, and what it does after a crash or a change.

use std::fs;
use std::path::PathBuf;

use pinfold_store::{Draft, Log, LogFiles, Rotation};
use pinfold_testkit::assert_has;
use serde_json::{Value, json};

const SMALL: Rotation = Rotation { max_size: 600, keep: 3, sync: true };

struct Fixture {
    log: LogFiles,
    _folder: tempfile::TempDir,
}

fn note(number: u64) -> Draft {
    Draft::new("note", json!({ "n": number }).as_object().unwrap(), 1000).unwrap()
}

impl Fixture {
    fn new(records: u64, rotation: Rotation) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let fixture = Self { log: LogFiles::new(folder.path(), "/work/shop"), _folder: folder };
        (1..=records).for_each(|number| fixture.add(number, rotation));
        fixture
    }

    fn add(&self, number: u64, rotation: Rotation) {
        self.log.append(&[note(number)], rotation).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.log.folder().join(name)
    }

    fn change_lines(&self, change: impl FnOnce(&mut Vec<String>)) {
        let mut lines =
            fs::read_to_string(self.path("000001.jsonl")).unwrap().lines().map(|line| format!("{line}\n")).collect();
        change(&mut lines);
        fs::write(self.path("000001.jsonl"), lines.concat()).unwrap();
    }

    fn numbers(&self) -> Vec<u64> {
        let mut reader = self.log.reader(0).unwrap();
        std::iter::from_fn(|| reader.next_record().unwrap()).filter_map(|record| record["n"].as_u64()).collect()
    }

    fn fault(&self) -> String {
        self.log.verify().unwrap().fault.map(|fault| format!("{:?} {}", fault.line, fault.reason)).unwrap_or_default()
    }
}

#[test]
fn each_change_is_found_and_no_later_record_hides_it() {
    type Change = fn(&mut Vec<String>);
    let changes: [(Change, &str); 11] = [
        (|lines| lines[1] = lines[1].replace("\"n\":2", "\"n\":7"), "Some(2) record 2 has been edited"),
        (|lines| lines[3] = lines[3].replace("\"n\":4", "\"n\":444"), "Some(4) record 4 has been edited"),
        (|lines| lines[1] = lines[1].replace("\"}", "\",\"n\":7}"), "Some(2) record 2 has been edited"),
        (|lines| drop(lines.remove(0)), "Some(1) record 2 stands where record 1"),
        (|lines| drop(lines.remove(2)), "Some(3) record 4 stands where record 3"),
        (|lines| drop(lines.pop()), "removed"),
        (Vec::clear, "removed"),
        (|lines| lines.swap(1, 2), "Some(2) record 3 stands where record 2"),
        (|lines| lines.push(lines[3].clone()), "Some(5) record 4 stands where record 5"),
        (|lines| lines.insert(2, "junk\n".to_owned()), "Some(3) it isn't a record"),
        (|lines| lines[3].truncate(50), "re"),
    ];
    for (change, message) in changes {
        let fixture = Fixture::new(4, Rotation::NEVER);
        assert_eq!(fixture.fault(), "");
        fixture.change_lines(change);
        let changed = fs::read_to_string(fixture.path("000001.jsonl")).unwrap();
        assert_has!(fixture.fault(), message);
        fixture.add(5, Rotation::NEVER);
        assert_has!(fixture.fault(), message);
        assert!(fs::read_to_string(fixture.path("000001.jsonl")).unwrap().starts_with(&changed));
    }
}

#[test]
fn a_record_that_is_sealed_anew_is_found_by_what_follows() {
    for (at, message) in [(1, "record 3 doesn't follow"), (3, "record 4 has been replaced")] {
        let (fixture, forged) = (Fixture::new(4, Rotation::NEVER), Fixture::new(at, Rotation::NEVER));
        forged.add(99, Rotation::NEVER);
        forged.change_lines(|theirs| fixture.change_lines(|lines| lines[at as usize] = theirs.last().unwrap().clone()));
        assert_has!(fixture.fault(), message);
    }
}

#[test]
fn a_writer_that_is_killed_at_any_byte_leaves_a_log_that_goes_on() {
    let fixture = Fixture::new(2, Rotation::NEVER);
    let read = |name| fs::read(fixture.path(name)).unwrap();
    let (head, before) = (read("head"), read("000001.jsonl").len());
    fixture.log.append(&[note(3), note(4)], Rotation::NEVER).unwrap();
    let whole = read("000001.jsonl");
    for length in before..=whole.len() {
        fs::write(fixture.path("head"), &head)
            .and_then(|()| fs::write(fixture.path("000001.jsonl"), &whole[..length]))
            .unwrap();
        assert_eq!(fixture.fault(), "");
        fixture.add(5, Rotation::NEVER);
        assert_eq!(fixture.fault(), "");
        let kept = whole[..length].iter().filter(|byte| **byte == b'\n').count() as u64;
        assert_eq!(fixture.numbers(), Vec::from_iter((1..=kept).chain([5])));
    }
}

#[test]
fn a_lost_or_damaged_head_stops_the_writing_and_fails_the_check() {
    for (content, message) in [("", "emptied or removed"), ("junk", "damaged")] {
        let fixture = Fixture::new(2, Rotation::NEVER);
        fs::write(fixture.path("head"), content).unwrap();
        assert_has!(
            fixture.log.append(&[Draft::new("note", &Default::default(), 0).unwrap()], SMALL).unwrap_err(),
            message
        );
        assert_has!(fixture.fault(), message);
        assert_eq!(fixture.numbers(), [1, 2]);
    }
}

#[test]
fn rotation_keeps_the_newest_files_in_one_chain() {
    let fixture = Fixture::new(30, SMALL);
    let numbers = fixture.numbers();
    assert_eq!(numbers, (numbers[0]..=30).collect::<Vec<_>>());
    assert_eq!((fixture.fault().as_str(), fixture.log.folder().read_dir().unwrap().count()), ("", 4));
    (31..40).for_each(|number| fixture.add(number, Rotation { keep: 100, ..SMALL }));
    assert_eq!((fixture.fault().as_str(), fixture.numbers()[0]), ("", numbers[0]));
}

#[test]
fn a_removed_file_is_found_wherever_it_stood() {
    for (records, at) in [(6, 0), (30, 0), (30, 1), (30, 2)] {
        let fixture = Fixture::new(records, SMALL);
        let mut files: Vec<PathBuf> =
            fixture.log.folder().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        fs::remove_file(&files[at]).unwrap();
        assert_has!(fixture.fault(), "removed");
    }
}

#[test]
fn a_reader_follows_concurrent_writers_through_rotations() {
    let (fixture, rotation) = (Fixture::new(0, SMALL), Rotation { max_size: 5000, keep: 1000, sync: false });
    let (mut reader, mut numbers) = (fixture.log.reader(0).unwrap(), Vec::new());
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let fixture = &fixture;
            scope.spawn(move || (0..50).for_each(|number| fixture.add(writer * 50 + number, rotation)));
        }
        pinfold_testkit::eventually("all is read", || {
            assert_eq!(fixture.fault(), "");
            numbers
                .extend(std::iter::from_fn(|| reader.next_record().unwrap()).filter_map(|record| record["n"].as_u64()));
            numbers.len() == 400
        });
    });
    numbers.sort_unstable();
    assert_eq!(numbers, (0..400).collect::<Vec<_>>());
}

#[test]
fn text_stays_one_inert_line() {
    let (fixture, text) = (Fixture::new(0, SMALL), "a\n\u{1b}[2J\u{9b}\u{2028}\u{202e}é\",\"hash\":\"");
    fixture.log.append(&[Draft::new("note", json!({ "text": text }).as_object().unwrap(), 0).unwrap()], SMALL).unwrap();
    let line = fs::read_to_string(fixture.path("000001.jsonl")).unwrap();
    assert!(line.trim_end().chars().all(|c| c.is_ascii_graphic() || c == 'é'), "{line:?}");
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["text"], text);
    assert_eq!(fixture.fault(), "");
}
