//! The policy file and the decision. Nothing here connects anywhere or runs a sandbox.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod files;
mod loading;
mod network;
mod planted;
mod roles;
mod settings;
mod verdicts;
mod warnings;

use pinfold_policy::{Caller, Decision, Effect, Policy};
use pinfold_testkit::Site;

#[track_caller]
fn load(site: &Site, text: &str) -> Policy {
    site.load(text).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn decide_as(policy: &Policy, caller: Caller<'_>, effect: &str) -> Decision {
    policy.judge(caller).decide(&[Effect::parse(effect, policy.workspace(), policy.machine()).unwrap()])
}

#[track_caller]
fn decide(policy: &Policy, effect: &str) -> Decision {
    decide_as(policy, Caller::agent("default"), effect)
}

/// Checks a table with one `VERDICT EFFECT` a line.
#[track_caller]
fn expect_as(policy: &Policy, caller: Caller<'_>, table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (verdict, effect) = line.split_once(' ').unwrap();
        let decision = decide_as(policy, caller, effect.trim());
        assert_eq!(decision.verdict.to_string(), verdict, "{effect}: {}", decision.reason);
    }
}

#[track_caller]
fn expect(policy: &Policy, table: &str) {
    expect_as(policy, Caller::agent("default"), table);
}

#[test]
fn an_unprivileged_user_is_guarded_alike() {
    pinfold_testkit::again_unprivileged("planted::");
}
