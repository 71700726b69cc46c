//! A change set as a unified diff, in git's dialect.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use pinfold_policy::{Access, SafetyPolicy};
use similar::TextDiff;

use super::changes::{Changes, Difference, Entry};

/// The largest file whose lines are shown, and the most that all lines may come to, in bytes.
const MAX_FILE: u64 = 1 << 20;
const MAX_DIFF: usize = 8 << 20;
/// After this the lines of one file are matched less well.
const PATIENCE: Duration = Duration::from_millis(200);
const LINK: u32 = 0o120_000;

fn text_of(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|about| about.len() <= MAX_FILE)?;
    fs::read_to_string(file).ok().filter(|text| !text.contains('\0'))
}

fn git_mode(mode: u32) -> u32 {
    if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 }
}

impl Changes {
    /// It shows nothing of a file that `policy` doesn't let be read.
    pub fn diff(&self, policy: &SafetyPolicy) -> String {
        let (of_git, others): (Vec<_>, Vec<_>) = self
            .all
            .iter()
            .partition(|(path, _)| policy.repository().is_some_and(|it| path.starts_with(it.top.join(".git"))));
        let mut diff = String::new();
        for (path, difference) in others {
            diff += &self.part(path, difference, policy, diff.len() < MAX_DIFF);
        }
        diff.extend((!of_git.is_empty()).then(|| format!("Git's own folder differs at {} paths\n", of_git.len())));
        diff
    }

    fn part(&self, path: &Path, it: &Difference, policy: &SafetyPolicy, has_room: bool) -> String {
        let (name, spelled) = (policy.show(path), |target: &Path| Some(target.to_string_lossy().into_owned()));
        let is_shown = has_room && (it.old.is_none() || policy.allow_filesystem.at(path).access.contains(Access::READ));
        let old = it.old.as_ref().filter(|old| !old.is_dir()).map(|old| match path.read_link() {
            Ok(target) => (LINK, spelled(&target)),
            Err(_) => (git_mode(old.mode()), (is_shown && old.is_file()).then(|| text_of(path)).flatten()),
        });
        let new = match &it.new {
            Entry::File(source, mode) => Some((git_mode(*mode), is_shown.then(|| text_of(source)).flatten())),
            Entry::Link(target) => Some((LINK, spelled(target))),
            Entry::Folder(_) | Entry::Removal => None,
        };
        let modes = match (&old, &new) {
            (None, None) if it.stays_a_folder() => return format!("The mode of the folder {name} differs\n"),
            (None, None) if self.holds_more(path) => return String::new(),
            (None, None) => {
                return format!("The empty folder {name} is {}\n", if it.removes() { "removed" } else { "new" });
            }
            (None, Some((mode, _))) => format!("new file mode {mode:o}\n"),
            (Some((mode, _)), None) => format!("deleted file mode {mode:o}\n"),
            (Some((old, _)), Some((new, _))) if old != new => format!("old mode {old:o}\nnew mode {new:o}\n"),
            _ => String::new(),
        };
        let [(from, before), (to, after)] = [("a", old), ("b", new)].map(|(side, state)| match state {
            Some((_, text)) => (format!("{side}/{name}"), text.filter(|_| is_shown)),
            None => ("/dev/null".to_owned(), Some(String::new())),
        });
        let lines = match before.zip(after) {
            Some((before, after)) => TextDiff::configure()
                .timeout(PATIENCE)
                .diff_lines(&before, &after)
                .unified_diff()
                .header(&from, &to)
                .to_string(),
            None => format!("Binary files {from} and {to} differ\n"),
        };
        if modes.is_empty() && lines.is_empty() {
            return format!("The time of {name} differs\n");
        }
        format!("diff --git a/{name} b/{name}\n{modes}{lines}")
    }
}
