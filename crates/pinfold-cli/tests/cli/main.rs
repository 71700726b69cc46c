//! The `pinfold` binary, used as a person would use it.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod approvals;
mod clients;
mod code;
mod commands;
mod executors;
mod limits;
mod log;
mod manual;
mod memory;
mod programs;
mod running;
mod staging;
mod sturdiness;
mod terminal;
mod tools;

use pinfold_testkit::user;
