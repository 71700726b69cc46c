//! The files that a patch changes: in Codex's format, or as a unified diff.

use std::path::Path;

use pinfold_policy::Capability::{self, FileDelete, FileRead, FileWrite};

use crate::findings::Findings;
use crate::text;

/// The lines that name a file, and what is done to it.
const HEADERS: [(&str, &[Capability]); 8] = [
    ("*** Add File:", &[FileWrite]),
    ("*** Update File:", &[FileRead, FileWrite]),
    ("*** Delete File:", &[FileDelete]),
    ("*** Move to:", &[FileWrite]),
    ("rename from ", &[FileRead, FileDelete]),
    ("rename to ", &[FileWrite]),
    ("copy from ", &[FileRead]),
    ("copy to ", &[FileWrite]),
];

pub(crate) fn read(findings: &mut Findings<'_>, patch: &str, folder: Option<&Path>) {
    let is_codex = patch.contains("*** Begin Patch");
    let (mut named, mut last, mut before) = (Vec::new(), "", "");
    for line in patch.lines() {
        // Codex trims a line before it looks for a header.
        let start = if is_codex { line.trim() } else { line };
        for (header, capabilities) in HEADERS.iter().filter(|(header, _)| header.starts_with("***") || !is_codex) {
            let Some(path) = start.strip_prefix(header).map(str::trim) else { continue };
            named.extend(capabilities.iter().map(|capability| (*capability, path)));
            named.extend((*header == "*** Move to:").then_some((FileDelete, last)));
            last = path;
        }
        if let (Some(old), Some(new), false) = (before.strip_prefix("--- "), line.strip_prefix("+++ "), is_codex) {
            match (diff_path(old), diff_path(new)) {
                (old, "/dev/null") => named.push((FileDelete, old)),
                ("/dev/null", new) => named.push((FileWrite, new)),
                (old, new) => named.extend([(FileRead, old), (FileWrite, old), (FileWrite, new)]),
            }
        }
        // A change of mode, a binary file or an empty one has no other line.
        if let Some((_, new)) =
            line.strip_prefix("diff --git ").and_then(|names| names.rsplit_once(" b/")).filter(|_| !is_codex)
        {
            named.push((FileWrite, new));
        }
        before = line;
    }
    let is_hidden = |path: &str| path.starts_with('"');
    if named.is_empty() || patch.contains(text::is_open) || named.iter().any(|(_, path)| is_hidden(path)) {
        let why = "The patch doesn't show which files it changes";
        [FileRead, FileWrite, FileDelete].into_iter().for_each(|capability| findings.unseen_since(capability, why));
    }
    named.into_iter().for_each(|(capability, path)| findings.file(capability, folder, path));
}

fn diff_path(header: &str) -> &str {
    let path = header.split('\t').next().unwrap_or(header).trim_end();
    path.strip_prefix("a/").or(path.strip_prefix("b/")).unwrap_or(path)
}
