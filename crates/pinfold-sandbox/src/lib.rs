//! Executors: they run a program under a [`SafetyPolicy`](pinfold_policy::SafetyPolicy), or refuse and say why.
//!
//! This crate is internal to pinfold. The stable API is the `pinfold` crate.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(target_os = "linux")]
mod docker;
mod egress;
mod executor;
#[cfg(target_os = "linux")]
mod files;
#[cfg(all(target_os = "linux", feature = "microvm"))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(target_os = "linux")]
mod meter;
#[cfg(all(target_os = "linux", feature = "microvm"))]
mod microvm;
#[cfg(target_os = "linux")]
mod native;
mod outcome;
mod progress;
mod report;
#[cfg(target_os = "linux")]
mod scratch;
mod set_aside;
#[cfg(target_os = "linux")]
mod shares;
#[cfg(target_os = "linux")]
mod stage;
#[cfg(target_os = "linux")]
mod survey;
#[cfg(all(target_os = "linux", feature = "wasm"))]
mod wasm;

#[cfg(target_os = "linux")]
pub use docker::Docker;
pub use executor::{
    Channel, Control, Executor, ExecutorError, Feature, Filter, GuestRecipe, Input, Job, Output, executor,
    has_the_hosts_programs,
};
#[cfg(all(target_os = "linux", feature = "microvm"))]
pub use microvm::{Launcher, MicroVm};
#[cfg(target_os = "linux")]
pub use native::{Native, Spares};
pub use outcome::{Change, Enforced, Outcome, Staged, Status, Usage, Violation};
pub use report::{Observer, Witness};
#[cfg(target_os = "linux")]
pub use stage::{Changes, Stage};
#[cfg(all(target_os = "linux", feature = "wasm"))]
pub use wasm::Wasm;
