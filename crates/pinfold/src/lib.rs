//! A firewall and sandbox for AI agents' tool calls. One policy decides each call, and the kernel holds the process
//! to the same rules.
//!
//! ```
//! use pinfold::{Guard, Verdict};
//!
//! # let folder = tempfile::tempdir()?;
//! # let policy = folder.path().join("pinfold.toml");
//! std::fs::write(&policy, r#"
//!     default = "allow"
//!     deny = ["file:db/schema", "network"]
//! "#)?;
//! let guard = Guard::builder().policy(&policy).folder(folder.path()).build()?;
//!
//! assert_eq!(guard.can("file.read:db/schema/users.sql")?.verdict, Verdict::Deny);
//! assert_eq!(guard.can("file.read:README.md")?.verdict, Verdict::Allow);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Guard::run`] decides on a command and then runs it in a sandbox. For a tool that you run yourself,
//! [`Guard::authorize`] and [`Guard::record`] do the same accounting.

#![forbid(unsafe_code)]

mod abridge;
mod account;
mod admit;
mod adoption;
mod approvals;
mod asking;
mod audit;
mod builder;
mod call;
mod code;
mod doctor;
#[doc(hidden)]
pub mod entry;
mod error;
mod footprint;
mod guard;
mod memory;
mod meters;
mod review;
mod run;
mod running;
mod screen;
mod staging;
mod standing;
mod suggest;
mod tools;
mod validate;
mod voucher;
mod witness;

#[doc(hidden)]
pub use pinfold_policy::printable;
pub use pinfold_policy::{Decision, ExecutorName, Outlook, PolicyError, RuleRef, Verdict, Warning, json_schema};
pub use pinfold_sandbox::{
    Change, Control, Enforced, Feature, Input, Outcome, Output, Staged, Status, Usage, Violation,
};
pub use pinfold_store::{Fault, Verification};

pub use crate::account::{Authorization, Report};
pub use crate::approvals::{Answer, Request};
pub use crate::audit::Records;
pub use crate::builder::Builder;
pub use crate::call::Call;
pub use crate::code::{Code, Language};
pub use crate::error::Error;
pub use crate::guard::Guard;
pub use crate::run::Run;
pub use crate::standing::{Gauge, Standing};
pub use crate::suggest::Suggestion;
pub use crate::tools::{Classification, Tool};
pub use crate::validate::{TestResult, Validation};
