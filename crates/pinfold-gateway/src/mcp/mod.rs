//! The MCP proxy. It forwards exactly what it has judged, and all else as it came.
//!
//! A [`proxy::Proxy`] holds one client's session. Whichever thread has a message locks it and handles that message to
//! its end, so a call crosses no queue on its way.

mod arguments;
mod asking;
mod calls;
mod http;
mod inventory;
mod lines;
mod links;
mod listing;
mod message;
mod naming;
mod proxy;
mod results;
#[cfg(unix)]
mod stdio;
mod upstream;

pub(crate) use self::http::{Sessions, serve as serve_http};
pub use self::inventory::classify;
pub use self::naming::Choice;
#[cfg(unix)]
pub use self::stdio::serve;

/// The revisions that start with `initialize`, the latest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// The revision in which each request stands alone.
const MODERN_VERSION: &str = "2026-07-28";

/// What would go on to a server of these chunks from a client: each message's text, and what was judged of it.
/// It is for the fuzz targets.
#[doc(hidden)]
pub fn messages<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> Vec<(String, Option<(String, serde_json::Value)>)> {
    use self::message::{Message, Request};
    let (mut lines, mut all) = (lines::Lines::default(), Vec::new());
    let read = |line: &[u8]| match Message::read(str::from_utf8(line).ok()?).ok()? {
        Message::Request(Request { text, method, params, .. }) | Message::Notification { text, method, params } => {
            Some((text, Some((method, params))))
        }
        Message::Response { text, .. } => Some((text, None)),
    };
    chunks.for_each(|chunk| lines.push(chunk, |line| all.extend(line.ok().and_then(read))));
    all
}
