//! What calls are found to do. No call is ever carried out, except by `shells`, on stand-in programs.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod cases;
mod limits;
mod reasons;
mod secrets;
mod shells;
mod world;
