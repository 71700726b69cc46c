//! Writing results and messages.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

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
