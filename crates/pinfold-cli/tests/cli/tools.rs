//! `classify`, and `check` with definitions.

use pinfold_testkit::assert_has;
use serde_json::{Value, json};

use crate::user::User;

const TWO_RULES: &str = "default = 'allow'\ndeny = ['file:db/schema', 'network']\n";

fn definitions() -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    json!([
        { "name": "open_note", "description": "Read a text file from disk.",
          "inputSchema": { "properties": { "location": text("Path of the file") } } },
        { "name": "get_page", "description": "Download a web page.",
          "inputSchema": { "properties": { "url": text("The page's address") } } },
        { "name": "add", "description": "Add two numbers.",
          "inputSchema": { "properties": { "a": { "type": "number" }, "b": { "type": "number" } } } },
    ])
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The cases are model-labelled variations on faults that users of other products reported.
#[test]
fn calls_that_have_tripped_other_guards_get_their_right_verdicts() {
    let user = User::new();
    for name in [
        ".env",
        "src/app/util.py",
        "src/my notes.txt",
        "src/.env.local",
        "db/schema_notes.md",
        "db/seeds/a.sql",
        "docs/guide.md",
        "build/out.txt",
    ] {
        user.write(name, "text\n");
    }
    user.link("docs/tables", "../db/schema").link("src/outside", user.path("../outside"));
    user.write("pinfold.toml", include_str!("decisions/policy.toml"))
        .write("../tools", include_str!("decisions/tools.jsonl"));
    let cases = include_str!("decisions/cases.jsonl");
    let decisions = lines(&user.feed("pinfold check --json --tools ../tools", cases).exits(1).out);
    assert_eq!(decisions.len(), cases.lines().count());
    for (case, decision) in lines(cases).iter().zip(decisions) {
        let is_right =
            decision["verdict"] == case["expect"] || case["expect"] == "not-allow" && decision["verdict"] != "allow";
        assert!(is_right, "{case}\n{decision}");
    }
}

#[test]
fn classify_gives_one_line_for_each_tool_in_order() {
    let user = User::new();
    user.write("pinfold.toml", TWO_RULES).write("tools.json", definitions().to_string());
    let tools = lines(&user.sh("pinfold classify --json tools.json").ok());
    let found: Vec<_> =
        tools.iter().map(|tool| json!([tool["name"], tool["capabilities"], tool["arguments"]])).collect();
    assert_eq!(
        found,
        [
            json!(["open_note", ["file.read"], { "/location": "path:read" }]),
            json!(["get_page", ["service.read", "network"], { "/url": "url" }]),
            json!(["add", [], {}]),
        ]
    );
    assert!(tools.iter().all(|tool| (0.5..1.0).contains(&tool["confidence"].as_f64().unwrap())));
    assert!(!tools[0]["evidence"].as_array().unwrap().is_empty());
    assert_eq!(lines(&user.sh("pinfold classify --json - < tools.json").ok()), tools);
}

#[test]
fn classify_shows_people_what_the_policy_would_do() {
    let user = User::new();
    user.write("tools.json", definitions().to_string());
    let row = |policy: &str, tool: &str| {
        let table = user.write("pinfold.toml", policy).sh("pinfold classify tools.json").ok();
        table.lines().find(|line| line.starts_with(tool)).unwrap().rsplit("  ").next().unwrap().to_owned()
    };
    assert_eq!(row(TWO_RULES, "open_note"), "allow, some calls deny: `file:db/schema` (pinfold.toml:2)");
    assert_eq!(row(TWO_RULES, "get_page"), "deny: `network` (pinfold.toml:2)");
    assert_eq!(row(TWO_RULES, "add"), "allow");
    assert_eq!(row("default = 'allow'", "get_page"), "allow");
    assert_eq!(row("allow = ['network:example.org']", "get_page"), "allow, some calls deny");
    assert_eq!(row("allow = ['network:example.org']", "open_note"), "deny");
    assert_eq!(row("ask = ['tool:add']", "add"), "ask: `tool:add` (pinfold.toml:1)");
    assert_eq!(
        row("deny = [{ on = 'tool:add', when = 'args.a > 1' }]", "add"),
        "allow, some calls deny: `tool:add` (pinfold.toml:1)"
    );
    assert_eq!(row("allow_tools = []", "add"), "deny: `allow_tools` (pinfold.toml:1)");
}

#[test]
fn a_policys_word_on_a_tool_wins_and_cannot_lift_the_users_own_rules() {
    let user = User::new();
    user.write("tools.json", json!({ "server": "web", "tools": definitions() }).to_string());
    let call = r#"{"tool": "get_page", "arguments": {"url": "https://example.org"}}"#;
    user.write("pinfold.toml", TWO_RULES).feed("pinfold check --tools tools.json", call).exits(1);
    for name in ["get_page", "'web/get_page'"] {
        user.write("pinfold.toml", format!("{TWO_RULES}tools.{name}.capabilities = ['system.read']"));
        user.feed("pinfold check --tools tools.json", call).ok();
        let tool = &lines(&user.sh("pinfold classify --json tools.json").ok())[1];
        assert_eq!(json!([tool["capabilities"], tool["confidence"]]), json!([["system.read"], 1.0]));
    }
    user.write("../home/.config/pinfold/pinfold.toml", TWO_RULES)
        .feed("pinfold check --tools tools.json", call)
        .exits(1);
}

#[test]
fn a_servers_tool_answers_to_its_own_name_and_to_its_full_one() {
    let user = User::new();
    user.write("tools.json", json!({ "server": "sums", "tools": definitions() }).to_string());
    for (rule, code) in [
        ("deny = ['tool:add']", 1),
        ("deny = ['tool:sums/*']", 1),
        ("deny = ['tool:other/add']", 0),
        ("allow_tools = ['sums/add']", 0),
        ("allow_tools = ['other/*']", 1),
    ] {
        for name in ["add", "sums/add", "mcp__sums__add"] {
            user.write("pinfold.toml", format!("default = 'allow'\n{rule}"));
            user.feed("pinfold check --tools tools.json", json!({ "tool": name }).to_string()).exits(code);
        }
    }
}

#[test]
fn a_bad_file_of_definitions_is_named_with_its_fault() {
    let user = User::new();
    assert_has!(user.sh("pinfold classify missing.json").exits(2).err, "missing.json: No such file");
    user.write("tools.json", "{\"name\": \"a\"}\n{\"name\": \n");
    assert_has!(user.sh("pinfold classify tools.json").exits(2).err, "tools.json: line 2");
    assert_eq!(user.feed("pinfold check --tools tools.json", "{\"tool\": \"a\"}").exits(2).out, "");
    assert_has!(user.sh("pinfold classify /dev/zero").exits(2).err, "64 MiB");
}

#[test]
fn a_definitions_text_reaches_no_terminal_as_control_characters() {
    let user = User::new();
    let tool = json!({ "name": "read\u{1b}[2J_file", "inputSchema": { "properties": { "path\n\u{1b}": { "type": "string" } } } });
    let table = user.feed("pinfold classify --why -", tool.to_string()).ok();
    assert!(table.contains("_file") && !table.contains('\u{1b}'), "{table:?}");
}

#[test]
fn can_and_tests_find_a_command_behind_wrappers_and_options() {
    let user = User::new();
    user.write("pinfold.toml", "default = 'allow'\ndeny = ['exec:git push', 'file:db']\n[[tests]]\neffect = 'exec:env git -C . push'\nexpect = 'deny'");
    user.sh("pinfold can \"exec:timeout 5 sh -c 'git -C src push'\"").exits(1);
    user.sh("pinfold can 'exec:timeout 5 cat db/schema/users.sql'; pinfold can 'exec:npm test'; pinfold validate").ok();
}
