use pinfold_policy::{Caller, Verdict};
use pinfold_testkit::{Site, assert_has};

use crate::{decide_as, expect, expect_as, load};

#[test]
fn the_roles_preset_gives_each_role_its_own() {
    let agents = "r = 'restricted'\nreader = 'reader'\nwriter = 'writer'\ndev = 'developer'";
    let policy = load(&Site::default(), &format!("extends = ['preset:roles']\n[agents]\n{agents}"));
    let effects = [
        "file.read:public/data.txt",
        "file.read:public/a.csv",
        "network:en.wikipedia.org",
        "file.read:README.md",
        "file.write:workspace/output.txt",
        "network:example.org",
        "file.write:src/main.py",
        "exec:ls",
    ];
    for (agent, allowed) in [("stranger", 0), ("r", 1), ("reader", 3), ("writer", 6), ("dev", 7)] {
        for (at, effect) in effects.iter().enumerate() {
            expect_as(
                &policy,
                Caller::agent(agent),
                &format!("{} {effect}", if at < allowed { "allow" } else { "deny" }),
            );
        }
    }
    expect_as(&policy, Caller { sandboxed: true, ..Caller::agent("dev") }, "allow exec:ls");
    assert_has!(
        decide_as(&policy, Caller::agent("stranger"), "file.read:/dev/null").reason,
        "isn't listed in `[agents]` (pinfold.toml:2)"
    );
}

#[test]
fn allow_tools_is_the_union_along_the_inheritance_and_empty_means_none() {
    let policy = load(
        &Site::default(),
        "
        default = 'allow'
        roles.base.allow_tools = ['query']
        roles.more = { inherits = ['base'], allow_tools = ['github/*'] }
        roles.heir.inherits = ['base']
        roles.none.allow_tools = []
        roles.free = {}
        agents = { more = 'more', heir = 'heir', none = 'none', free = 'free' }",
    );
    let tools = |agent| {
        let allowed = |tool: &&str| {
            policy.judge(Caller { tool: Some(tool), ..Caller::agent(agent) }).decide(&[]).verdict == Verdict::Allow
        };
        ["query", "github/merge", "other"].into_iter().filter(allowed).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        ["more", "heir", "none", "free"].map(tools),
        ["query github/merge", "query", "", "query github/merge other"]
    );
}

#[test]
fn rules_accumulate_through_extends_and_the_extending_file_wins_a_single_value() {
    let site = Site::default();
    site.write("../shared/base.toml", "default = 'deny'\ndeny = ['file:db']\nextends = ['more.toml']");
    site.write("../shared/more.toml", "ask = ['network']");
    expect(
        &load(&site, "extends = ['../shared/base.toml']\ndefault = 'allow'\nallow = ['file:db']"),
        "
        deny  file.read:db/a
        ask   network:example.org
        allow file.read:README.md
        deny  file.write:../shared/more.toml",
    );
}

#[test]
fn the_users_own_policy_is_judged_apart_and_a_repository_cannot_lift_it() {
    let site = Site::default();
    site.write(
        "../home/.config/pinfold/pinfold.toml",
        "default = 'allow'\nextends = ['preset:secrets']\ndeny = ['network:evil.test']",
    );
    let policy = load(&site, "allow = ['file:src', 'network']\n[tools.t]\ngrant = ['file:.env', 'network:evil.test']");
    expect_as(
        &policy,
        Caller { tool: Some("t"), ..Caller::agent("a") },
        "
        deny  file.read:.env
        deny  network:evil.test
        allow network:example.org
        deny  file.read:README.md",
    );
}
