//! What pinfold remembers from one call to the next, and from one process to the next.
//!
//! A [`Store`] keeps numbers and approvals, a [`Ledger`] gives them their meaning, and a [`Log`] keeps the records.
//! Nothing here reads the clock: each operation is told the time.
//!
//! This crate is internal to pinfold. The stable API is the `pinfold` crate.

#![forbid(unsafe_code)]

mod approval;
mod disk;
mod forks;
mod ledger;
mod log;
mod postgres;
mod sqlite;
mod store;
mod trust;

pub use approval::{Approval, ApprovalState};
pub use disk::{digest, private_folder};
pub use forks::before_fork;
pub use ledger::{Ledger, Meter, Shortage};
pub use log::{Draft, Fault, Log, LogFiles, Reader, Receipt, Rotation, Verification, Writer};
pub use postgres::Postgres;
pub use sqlite::Sqlite;
pub use store::{Owner, Store, StoreError, Time, Transaction, Wanted, later, show_time};
