//! What pinfold says on standard error: a line of text for a person, or in the gateway a line of JSON.

use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use serde::Serialize;

use crate::lock;

const MAX_GATHERED: usize = 32 << 10;

static GATHERED: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static IS_STRUCTURED: AtomicBool = AtomicBool::new(false);

#[derive(Serialize)]
struct Line<'a, T> {
    time: &'a str,
    level: &'a str,
    message: &'a str,
    #[serde(flatten)]
    fields: T,
}

pub(crate) fn make_structured() {
    IS_STRUCTURED.store(true, Relaxed);
}

/// Tells the person who reads the log.
pub(crate) fn remark(text: &str) {
    match IS_STRUCTURED.load(Relaxed) {
        true => write("warn", text, ()),
        false => drop(std::io::stderr().write_all(format!("pinfold: {}\n", pinfold::printable(text)).as_bytes())),
    }
}

/// One line of JSON, which also has the members of `fields`.
pub(crate) fn write(level: &str, message: &str, fields: impl Serialize) {
    gather(level, message, fields);
    flush();
}

/// The same, for lines that come by the thousand. They wait for the next [`flush`].
pub(crate) fn gather(level: &str, message: &str, fields: impl Serialize) {
    let (time, mut line) = (humantime::format_rfc3339_millis(SystemTime::now()).to_string(), Vec::with_capacity(256));
    if serde_json::to_writer(&mut line, &Line { time: &time, level, message: &pinfold::printable(message), fields })
        .is_ok()
    {
        line.push(b'\n');
        let mut gathered = lock(&GATHERED);
        gathered.extend(line);
        if gathered.len() > MAX_GATHERED {
            drop(gathered);
            flush();
        }
    }
}

pub(crate) fn flush() {
    // Whoever has the stream writes first, so that the order holds.
    let mut stream = std::io::stderr().lock();
    let lines = std::mem::take(&mut *lock(&GATHERED));
    stream.write_all(&lines).ok();
}
