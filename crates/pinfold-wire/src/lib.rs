//! What pinfold and a microVM's init say to each other, over one connection.
//!
//! The host trusts nothing that arrives. Each frame, each stream's backlog and the number of streams is bounded, and
//! whatever breaks the protocol is an error that ends the run.

#![cfg(unix)]
#![forbid(unsafe_code)]

mod fields;
mod link;
mod message;
mod stream;

pub use fields::{Fields, Record};
pub use link::{Arrival, Link};
pub use message::{Command, Farewell, Message, Order, Purpose};
pub use stream::Stream;

/// The vsock port on which the guest listens.
pub const PORT: u32 = 1024;
/// The most that one request reads or writes of a file, in bytes.
pub const MAX_TRANSFER: usize = 128 << 10;
/// Where the guest serves the egress proxy, on its loopback.
pub const PROXY_PORT: u16 = 61080;
/// The guest's folder for temporary files, which is in its memory.
pub const TMP: &str = "/dev/shm/tmp";

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
