//! The store and the log, each on real files.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod contract;
mod log;
#[cfg(unix)]
mod postgres;
mod sqlite;
mod writer;
