//! Where agents come in: the MCP proxy, the hooks of coding agents, and the gateway with its model proxy and its HTTP
//! API. Each turns its protocol into calls and back, and decides nothing.
//!
//! This crate is internal to pinfold. The stable API is the `pinfold` crate.

#![forbid(unsafe_code)]

mod buffer;
mod client;
pub mod hook;
mod journal;
mod json;
pub mod mcp;
mod model;
pub mod serve;

use std::sync::{Mutex, MutexGuard, PoisonError};

use self::journal::remark;
pub use self::json::screen as screen_json;

/// The longest message from a client, a server or an agent, in bytes.
const MAX_MESSAGE: usize = 64 << 20;

/// For what a panic can't leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does what may wait for a disk or a database, while the gateway's other connections go on elsewhere.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}
