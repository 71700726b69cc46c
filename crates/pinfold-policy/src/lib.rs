//! Effects, rules, the policy file and the decision.
//!
//! Loading a [`Policy`] reads the disk. Judging does not: a [`Judge`] is a pure function of the policy, the
//! caller and the effects. A [`SafetyPolicy`] is the same rules in the form that an executor needs.
//!
//! This crate is internal to pinfold. The stable API is the `pinfold` crate.

#![forbid(unsafe_code)]

mod allowance;
mod approved;
mod builtin;
mod capability;
mod command;
mod condition;
mod constraints;
mod decision;
mod doubt;
mod effect;
mod endpoint;
mod error;
mod explain;
mod file;
mod file_access;
mod forks;
mod gateway;
mod git;
mod index;
mod judge;
mod layer;
mod lint;
mod load;
mod machine;
mod network_access;
mod observed;
mod outlook;
mod path;
mod policy;
mod remote;
mod rule;
mod safety;
mod scope;
mod secret;
mod server;
mod settings;
mod source;
mod terms;
mod text;
mod upkeep;
mod waiting;
mod watch;

pub use allowance::{Caps, Counting};
pub use approved::Question;
pub use builtin::{DEVICES, Toolchains, is_own_to_a_sandbox};
pub use capability::Capability;
pub use command::{Command, Reading};
pub use constraints::Author;
pub use decision::{Decision, RuleRef, Verdict};
pub use effect::{Conduct, Effect, EffectError, Target};
pub use endpoint::{Endpoint, Host};
pub use error::{PolicyError, Warning};
pub use file::{ArgumentRole, ExecutorName, Home, json_schema};
pub use file_access::{Access, Cursor, FileAccess};
pub use forks::Work;
pub use gateway::Provider;
pub use git::{GitConfig, Repository};
pub use judge::{Caller, Judge, Objection};
pub use machine::Machine;
pub use network_access::{Loan, NetworkAccess, Reach};
pub use outlook::{Outlook, Prospects};
pub use path::{ResolvedPath, normalize, shorten, unless_absent};
pub use policy::{Policy, PolicyTest, TestSubject};
pub use remote::Roots;
pub use safety::{Environment, GUEST_MEMORY, SafetyPolicy};
pub use secret::SecretPattern;
pub use server::{Bounds, Location, Server};
pub use settings::Declaration;
pub use terms::{Budget, FULL_TRUST, Rate, Resource, Score, Terms, Trust, show_duration, show_score};
pub use text::printable;
pub use upkeep::Upkeep;
pub use waiting::{relieve_with, slowly, take_turn};
pub use watch::{Had, Past};
