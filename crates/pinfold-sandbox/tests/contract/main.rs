//! The contract that every executor must meet. To hold another to it, add a line to `executors!`.
//!
//! Each test that something is blocked also runs the same program without the rule, where it must work.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

#[macro_use]
mod table;

mod agreement;
mod differences;
mod engine;
mod files;
mod guard;
mod guests;
mod limits;
mod modules;
mod network;
mod processes;
mod spares;
mod staging;
mod subject;

use pinfold_sandbox::Native;
use pinfold_testkit::{again_unprivileged, assert_has};

macro_rules! executors {
    ($($name:ident: $executor:expr, under $folder:literal;)*) => {$(
        mod $name {
            use super::*;
            static TIER: std::sync::OnceLock<subject::Tier> = std::sync::OnceLock::new();
            contract!(tests!($executor, $folder));
        }
    )*};
}

executors! {
    native: Some(Native::default()), under "/var/tmp";
    // The sandbox has a /tmp of its own, so a workspace there is reached by other means.
    native_in_tmp: Some(Native::default()), under "/tmp";
    native_prepared: Some(spares::Prepared::default()), under "/var/tmp";
    // In a session with no cgroup to divide.
    native_on_an_older_kernel: Some(Native { max_landlock_abi: Some(4), without_cgroups: true, ..Native::default() }), under "/var/tmp";
    fallback: Some(Native { without_namespaces: true, ..Native::default() }), under "/var/tmp";
    // As on Ubuntu 24.04.
    fallback_on_an_older_kernel: Some(Native { max_landlock_abi: Some(4), without_cgroups: true, without_namespaces: true }), under "/tmp";
    docker: engine::executor(), under "/var/tmp";
    // On QEMU, unless `guests` has chosen Firecracker.
    microvm: guests::executor(), under "/var/tmp";
    wasm: modules::executor(), under "/var/tmp";
}

#[test]
fn the_contract_holds_for_an_unprivileged_user() {
    ["native", "fallback_on"].into_iter().for_each(again_unprivileged);
}

#[test]
fn without_landlock_nothing_runs() {
    let Some(subject) = subject::Subject::new(Native::default(), "/var/tmp") else { return };
    let job = subject.job(&["touch", "ran"]);
    let policy = subject.safety(subject::OPEN);
    let error =
        pinfold_sandbox::Executor::run(&Native { max_landlock_abi: Some(0), ..Native::default() }, &job, &policy);
    assert_has!(error.unwrap_err(), "it needs Landlock");
    assert!(!subject.has("ran"));
    subject.run(subject::OPEN, &job);
    assert!(subject.has("ran"));
}
