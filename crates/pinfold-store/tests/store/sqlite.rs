//! The SQLite file: when it isn't as it should be.

use std::fs;

use pinfold_store::{Sqlite, Store};
use pinfold_testkit::assert_has;

use crate::contract::ANN;

fn filled() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::new(folder.path());
    assert!(store.is_new());
    let mut open = store.begin(ANN).unwrap();
    open.set("a", 1).and_then(|()| open.commit()).unwrap();
    folder
}

#[test]
fn a_damaged_foreign_or_later_file_is_refused_and_left_as_it_is() {
    type Change = fn(&mut Vec<u8>);
    let changes: [(Change, &str); 5] = [
        (|bytes| bytes.fill(b'x'), "is damaged"),
        (|bytes| bytes.truncate(5000), "is damaged"),
        (|bytes| bytes[4096..].fill(0xff), "is damaged"),
        (|bytes| bytes[63] = 9, "a later pinfold wrote it, in format 9"),
        (|bytes| bytes[68] = 0, "isn't pinfold's"),
    ];
    for (change, message) in changes {
        let folder = filled();
        let path = folder.path().join("state.db");
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        let error = Sqlite::new(folder.path()).begin(ANN).and_then(|mut open| open.number("a")).unwrap_err();
        assert_has!(error, message);
        assert_has!(error, "state.db");
        assert!(fs::read(&path).unwrap() == bytes, "{message}");
    }
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_it() {
    use std::os::unix::fs::PermissionsExt;
    let folder = filled();
    assert_eq!(folder.path().join("state.db").metadata().unwrap().permissions().mode() & 0o77, 0);
}
