//! The `pinfold` binary, used as a person would use it.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod clients;
mod code;
mod commands;
mod manual;
mod programs;
mod running;
mod terminal;
mod tools;
mod user;
