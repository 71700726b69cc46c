//! A guard's memory, through the public API and on a clock that the tests move. Each guard opens the state anew.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod approvals;
mod audit;
mod budgets;
mod leaks;
mod office;
mod stored;
mod trust;
