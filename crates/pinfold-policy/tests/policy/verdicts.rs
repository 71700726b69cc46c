use pinfold_policy::{Caller, Capability, Effect, Verdict};
use pinfold_testkit::{Site, assert_has};
use serde_json::json;

use crate::{decide, decide_as, expect, expect_as, load};

#[test]
fn deny_beats_ask_beats_allow_and_the_default_takes_the_rest() {
    let rules = "allow = ['file:src']\nask = ['file:src/b', 'file:src/c']\ndeny = ['file:src/c']";
    let table = "allow file.read:src/a\nask file.read:src/b\ndeny file.read:src/c";
    expect(&load(&Site::default(), rules), &format!("{table}\ndeny file.read:other"));
    for default in ["allow", "ask", "deny"] {
        expect(
            &load(&Site::default(), &format!("default = '{default}'\n{rules}")),
            &format!("{table}\n{default} file.read:other"),
        );
    }
}

#[test]
fn a_call_gets_the_strictest_verdict_of_its_effects() {
    let policy = load(&Site::default(), "default = 'allow'\nask = ['db.write']\ndeny = ['*.delete']");
    let verdict = |capabilities: &[Capability]| {
        let effects: Vec<Effect> = capabilities.iter().copied().map(Effect::unseen).collect();
        policy.judge(Caller::agent("a")).decide(&effects).verdict
    };
    assert_eq!(verdict(&[]), Verdict::Allow);
    assert_eq!(verdict(&[Capability::DbRead, Capability::DbWrite]), Verdict::Ask);
    assert_eq!(verdict(&[Capability::SystemDelete, Capability::DbWrite]), Verdict::Deny);
}

#[test]
fn an_exec_allow_admits_only_the_program_on_path() {
    let site = Site::default();
    site.program("env", "").program("rm", "");
    expect(
        &load(&site, "allow = ['exec:env', 'exec:rm', 'exec:./tool run']\ndeny = ['exec:rm -rf']"),
        "
        allow exec:env A=1
        allow exec:/usr/bin/env
        deny  exec:./env
        allow exec:rm a
        deny  exec:rm -rf a
        allow exec:./tool run fast
        deny  exec:./tool build",
    );
    expect(
        &load(&site, "default = 'allow'\ndeny = ['exec:git push']"),
        "
        deny  exec:./git push
        deny  exec:git 'push' origin
        allow exec:git pull
        allow exec:git commit -m push",
    );
}

#[test]
fn names_are_scoped_too() {
    let policy = load(
        &Site::default(),
        "allow = ['db.read:orders', 'repo:local', 'repo.read:acme/*', 'message.send:*@example.org']",
    );
    expect(
        &policy,
        "
        allow db.read:Orders
        deny  db.write:orders
        allow repo.write:local
        allow repo.read:acme/site
        deny  repo.read:other/site
        allow message.send:a@example.org
        deny  message.send:a@example.org.evil.test",
    );
}

#[test]
fn a_condition_that_fails_makes_a_deny_hold_and_an_allow_fail() {
    let site = Site::default();
    let denies = load(&site, "default = 'allow'\ndeny = [{ on = 'tool:transfer', when = 'args.amount > 100' }]");
    let allows = load(&site, "allow = [{ on = 'service.write', when = 'args.amount <= 100 && agent == \"a\"' }]");
    for (arguments, verdict) in [
        (json!({"amount": 100}), "allow"),
        (json!({"amount": 99.5}), "allow"),
        (json!({"amount": 101}), "deny"),
        (json!({"amount": "1"}), "deny"),
        (json!({}), "deny"),
    ] {
        for policy in [&denies, &allows] {
            expect_as(
                policy,
                Caller { tool: Some("transfer"), arguments: &arguments, ..Caller::agent("a") },
                &format!("{verdict} service.write"),
            );
        }
    }
}

#[test]
fn an_unseen_target_asks_wherever_a_rule_could_forbid_it_unless_a_sandbox_holds_it() {
    let policy =
        load(&Site::default(), "default = 'allow'\ndeny = ['file.read:db/schema', 'network', 'db.read:users']");
    expect(&policy, "ask file.read\ndeny network\nask db.read\nallow db.write");
    expect_as(&policy, Caller { sandboxed: true, ..Caller::agent("a") }, "allow file.read\ndeny network\nask db.read");
}

#[test]
fn an_opaque_program_outside_a_sandbox_gets_the_unconfined_verdict() {
    let verdict = |text: &str, sandboxed| {
        let conduct = pinfold_policy::Conduct { opaque: Some("make".to_owned()), ..Default::default() };
        load(&Site::default(), text).judge(Caller { sandboxed, ..Caller::agent("a") }).decide_call(&conduct).verdict
    };
    assert_eq!(verdict("default = 'allow'\ndeny = ['network']", false), Verdict::Ask);
    assert_eq!(verdict("default = 'allow'\ndeny = ['network']\nunconfined = 'deny'", false), Verdict::Deny);
    assert_eq!(verdict("default = 'allow'\ndeny = ['network']\nunconfined = 'deny'", true), Verdict::Allow);
    assert_eq!(verdict("default = 'allow'\ndeny = ['exec:git push']", false), Verdict::Allow);
}

#[test]
fn a_denial_names_the_effect_the_rule_and_what_would_be_allowed() {
    let policy =
        load(&Site::default(), "allow = ['file.read:src']\ndeny = [\n{ on = 'file:db', reason = 'Ask the DBA' }]");
    assert_eq!(
        decide(&policy, "file.read:db/a").reason,
        "file.read:db/a is denied by `file:db` (pinfold.toml:3): Ask the DBA"
    );
    assert_has!(
        decide(&policy, "file.read:docs").reason,
        "Allowed: `file.read:src`. To allow it, add \"file.read:docs\" to `allow`"
    );
    let hostile = decide_as(&policy, Caller::agent("a"), "file.read:db/\x1b[2J\nallow").reason;
    assert_has!(hostile, r"db/\u{1b}[2J\nallow is denied");
}

#[test]
fn many_rules_give_the_same_answers_as_few() {
    let rules: String = (0..2000)
        .map(|n| format!("'file:p{n}/*.key', 'network:*.h{n}.test', 'exec:tool{n} push', 'db:t{n}',"))
        .collect();
    expect(
        &load(&Site::default(), &format!("default = 'allow'\ndeny = [{rules}]")),
        "
        deny  file.read:p1999/a.key
        allow file.read:p2000/a.key
        deny  network:a.h1234.test
        allow network:h1234.test
        deny  exec:tool77 push
        allow exec:tool77 pull
        deny  db.write:t5",
    );
}
