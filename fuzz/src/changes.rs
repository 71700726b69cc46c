//! A change set, an entry a line: `f PATH`, `d PATH`, `l PATH TARGET` or `r PATH`. Each letter of a path is one name.

use std::path::PathBuf;

use pinfold_sandbox::fuzzing::{Entry, change_set};
use pinfold_testkit::Site;

/// By the letters from `a` on.
const NAMES: [&str; 14] = [
    "a",
    "b",
    "..",
    "db",
    "schema",
    "users.sql",
    "src",
    "main.py",
    "outside",
    "notes.txt",
    "tables",
    "out",
    "work",
    "pinfold.toml",
];

/// It leaves the workspace by one step at most, so that a fault can harm only the site.
fn path(letters: &[u8]) -> PathBuf {
    let name = |letter: &u8| NAMES[usize::from(letter.wrapping_sub(b'a')) % NAMES.len()];
    let mut has_left = false;
    letters.iter().take(6).map(name).filter(|name| *name != ".." || !std::mem::replace(&mut has_left, true)).collect()
}

pub(crate) fn target(input: &[u8]) -> bool {
    let site = Site::default();
    site.link("tables", "db/schema").link("out", "../outside").write("../content", "new\n");
    let policy = crate::safety(&site, crate::CLOSED);
    let entry = |line: &[u8]| {
        let mut words = line.split(|byte| *byte == b' ');
        let (kind, at) = (words.next()?, site.workspace.join(path(words.next()?)));
        let entry = match kind {
            b"f" => Entry::File(site.path("../content"), 0o4644),
            b"d" => Entry::Folder(0o755),
            b"l" => Entry::Link(path(words.next()?)),
            _ => Entry::Removal,
        };
        Some((at, entry))
    };
    let (entries, before) = (input.split(|byte| *byte == b'\n').filter_map(entry).collect(), site.listing());
    let changes = change_set(site.workspace.clone(), entries).ok().filter(|it| it.refusals(&policy).is_empty());
    let is_applied = changes.is_some_and(|changes| changes.apply().is_ok());
    crate::assert_intact(&site);
    assert!(is_applied || site.listing() == before, "a set was applied in part");
    is_applied
}
