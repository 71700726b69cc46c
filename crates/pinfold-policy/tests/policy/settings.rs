use std::sync::Arc;
use std::time::Duration;

use pinfold_policy::{Caller, Command, SafetyPolicy, Verdict};
use pinfold_testkit::{Site, assert_has};
use serde_json::json;

use crate::{expect_as, load};

fn tool(name: &str) -> Caller<'_> {
    Caller { tool: Some(name), ..Caller::agent("a") }
}

fn command(site: &Site, line: &str) -> Command {
    Command::new(line.split(' ').map(str::to_owned).collect(), &site.workspace, &site.machine()).unwrap()
}

#[test]
fn settings_only_narrow_what_the_rules_allow() {
    let policy = load(
        &Site::default(),
        "
        allow = ['file:src', 'network:*.example.org']
        tools.wide = { allow_network = true, allow_filesystem = true }
        tools.listed = { allow_network = ['a.example.org', 'other.test'], allow_filesystem = ['src/a', 'db'] }
        tools.reader = { allow_network = false, allow_filesystem = 'read-only' }
        tools.careful.requires_approval = true",
    );
    expect_as(&policy, tool("wide"), "allow file.write:src/a\ndeny file.read:db\ndeny network:other.test");
    expect_as(
        &policy,
        tool("listed"),
        "
        allow file.write:src/a
        deny  file.read:src/b
        deny  file.read:db
        allow network:a.example.org
        deny  network:b.example.org
        deny  network:other.test",
    );
    expect_as(&policy, tool("reader"), "allow file.read:src/a\ndeny file.write:src/a\ndeny network:a.example.org");
    expect_as(&policy, tool("careful"), "ask file.read:src/a\ndeny file.read:db");
}

#[test]
fn a_grant_lifts_a_presets_deny_for_one_program_and_never_the_users_own() {
    let site = Site::default();
    site.program("env", "");
    let policy = load(
        &site,
        "
        extends = ['preset:coding']
        deny = ['file:db']
        programs.'env test'.grant = ['file.read:.env', 'file:db', 'network:example.org']",
    );
    let granted = |line, verdict| {
        let table = format!("{verdict} file.read:.env\ndeny file.write:.env\ndeny file.read:db/a");
        expect_as(&policy, Caller { program: Some(&command(&site, line)), ..tool("run") }, &table);
    };
    granted("env test --all", "allow");
    granted("env other", "deny");
    granted("./env test", "deny");
}

#[test]
fn a_tool_or_a_program_replaces_the_sandboxs_defaults() {
    let site = Site::default();
    site.program("env", "");
    let policy = Arc::new(load(
        &site,
        "
        sandbox = { timeout = '1min', max_memory = '1GiB', max_cpus = 2 }
        tools.small = { max_memory = '256 MB', allow_subprocess = false }
        programs.env = { timeout = 'none', max_cpus = 0.5 }",
    ));
    let limits = |name, line| {
        let safety = SafetyPolicy::new(&policy, Caller { program: Some(&command(&site, line)), ..tool(name) });
        (safety.timeout, safety.max_memory, safety.max_cpus, safety.allow_subprocess)
    };
    let minute = Some(Duration::from_secs(60));
    assert_eq!(limits("run", "ls"), (minute, Some(1 << 30), Some(2.0), true));
    assert_eq!(limits("small", "env"), (None, Some(256_000_000), Some(0.5), false));
    // A look-alike takes on the restrictions and sheds none.
    assert_eq!(limits("run", "./env"), (minute, Some(1 << 30), Some(0.5), true));
}

#[test]
fn arguments_must_fit_the_schema_and_the_condition() {
    let policy = load(
        &Site::default(),
        "
        [tools.run_python]
        schema = { required = ['code'], properties = { code = { type = 'string' } } }
        require = 'size(args.code) < 5'",
    );
    let decide = |arguments| policy.judge(Caller { arguments: &arguments, ..tool("run_python") }).decide(&[]);
    assert_eq!(decide(json!({"code": "1"})).verdict, Verdict::Allow);
    for (arguments, cause) in [
        (json!({}), "don't fit its `schema` (pinfold.toml:3): \"code\" is a required property"),
        (json!({"code": 1}), "`/code` is not of type \"string\""),
        (json!({"code": "123456"}), "doesn't meet `size(args.code) < 5` (pinfold.toml:4)"),
    ] {
        let decision = decide(arguments);
        assert_eq!(decision.verdict, Verdict::Deny);
        assert_has!(decision.reason, cause);
    }
}
