//! Writing results and messages.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

/// A longer cell pushes the rest of its line aside, and no other.
const MAX_COLUMN: usize = 60;

/// Writes a line of the result. Unlike `println!`, it doesn't panic when the reader has gone.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Writes `value` as one line of JSON, or else `text`.
pub(crate) fn result(json: bool, value: &impl Serialize, text: impl Display) -> io::Result<()> {
    if json { line(serde_json::to_string(value)?) } else { line(text) }
}

/// Writes a message of pinfold's own beside a running command's output.
pub(crate) fn remark(text: &str) {
    // The terminal may be in raw mode.
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    io::stderr().write_all(format!("pinfold: {text}{end}").as_bytes()).ok();
}

pub(crate) fn if_observed(guard: &pinfold::Guard) {
    if let Some(mode) = guard.observed() {
        remark(&format!(
            "WARNING: NOTHING IS ENFORCED of the policy that says {mode}. What it would deny is only logged"
        ));
    }
}

/// Writes rows under their headings. A cell may have several lines, and what it holds is made harmless.
pub(crate) fn table<const N: usize>(headings: [&str; N], rows: &[[Vec<String>; N]]) -> io::Result<()> {
    let mut lines = vec![headings.map(str::to_owned)];
    for row in rows {
        let height = row.iter().map(Vec::len).max().unwrap_or_default();
        lines.extend((0..height).map(|at| {
            row.each_ref()
                .map(|cell| cell.get(at).map(|text| pinfold::printable(text).into_owned()).unwrap_or_default())
        }));
    }
    let widths: [usize; N] = std::array::from_fn(|at| {
        lines.iter().filter_map(|cells| Some(cells.get(at)?.chars().count().min(MAX_COLUMN))).max().unwrap_or_default()
    });
    let padded = |cells: &[String; N]| {
        cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    lines.iter().try_for_each(|cells| line(padded(cells).trim_end()))
}

pub(crate) fn failure(error: &(dyn Error + 'static), json: bool) {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return;
    }
    writeln!(io::stderr(), "pinfold: {error}").ok();
    if json {
        let object = match error.downcast_ref() {
            Some(pinfold::Error::Policy(error)) => {
                let (file, line) = error.location().unzip();
                serde_json::json!({ "error": error.message(), "file": file, "line": line })
            }
            _ => serde_json::json!({ "error": error.to_string() }),
        };
        line(object).ok();
    }
}
