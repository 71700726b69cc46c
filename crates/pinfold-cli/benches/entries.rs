//! What the MCP proxy adds to a call, and what a hook costs beside `true`. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use pinfold_testkit::bench::POLICIES;
use pinfold_testkit::turns::{Contender, medians};
use pinfold_testkit::user::User;
use pinfold_testkit::{Site, find};
use serde_json::{Value, json};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/peers");

fn main() {
    for (name, policy) in &POLICIES[1..] {
        let site = User::installed(policy);
        site.shell("pinfold install claude-code");
        println!("\nUnder {name}:\n\n| Call | Direct, µs | Proxied, µs | Ratio |\n| --- | --- | --- | --- |");
        proxy(&site);
        println!("\n| Hook | Median, ms | × `true` |\n| --- | --- | --- |");
        hooks(&site);
    }
}

struct Session(Child, BufReader<ChildStdout>);

impl Session {
    fn ask(&mut self, method: &str, params: &Value) {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.0.stdin.as_ref().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
        let answer = (&mut self.1).lines().map(Result::unwrap).find(|line| line.contains("\"id\":1")).unwrap();
        assert!(answer.contains("\"result\"") && !answer.contains("\"isError\":true"), "{answer}");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

fn proxy(site: &Site) {
    let peers = std::fs::canonicalize(PEERS).unwrap();
    site.write("large.txt", "A line of some ordinary text, as a source file has it.\n".repeat(2000));
    for (name, server, tool, arguments) in [
        ("`echo`, server-everything", "node_modules/.bin/mcp-server-everything", "echo", json!({ "message": "hello" })),
        (
            "Read 7 bytes, server-filesystem",
            "node_modules/.bin/mcp-server-filesystem .",
            "read_text_file",
            json!({ "path": "README.md" }),
        ),
        (
            "Read 110 kB, the same",
            "node_modules/.bin/mcp-server-filesystem .",
            "read_text_file",
            json!({ "path": "large.txt" }),
        ),
        (
            "`git_branch`, mcp-server-git",
            "git/bin/mcp-server-git",
            "git_branch",
            json!({ "repo_path": ".", "branch_type": "local" }),
        ),
    ] {
        let mut contenders = ["", "../bin/pinfold mcp --"].map(|proxy| -> Contender<'_> {
            let mut command = site.command("sh");
            command
                .args(["-c", &format!("exec {proxy} {}/{server}", peers.display())])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            let output = BufReader::new(child.stdout.take().unwrap());
            let (mut session, client) = (Session(child, output), json!({ "name": "bench", "version": "1" }));
            session.ask(
                "initialize",
                &json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client }),
            );
            writeln!(session.0.stdin.as_ref().unwrap(), r#"{{"jsonrpc":"2.0","method":"notifications/initialized"}}"#)
                .unwrap();
            let call = json!({ "name": tool, "arguments": arguments });
            Box::new(move || session.ask("tools/call", &call))
        });
        let medians = medians(&mut contenders, 1500);
        println!("| {name} | {:.0} | {:.0} | {:.2} |", medians[0], medians[1], medians[1] / medians[0]);
    }
}

fn hooks(site: &Site) {
    let event = |name: &str, tool: &str, input: Value| {
        let mut event =
            json!({ "hook_event_name": name, "tool_name": tool, "tool_input": input, "cwd": site.workspace });
        (event["session_id"], event["tool_use_id"], event["tool_response"]) =
            ("s".into(), tool.into(), json!({ "text": "readme" }));
        event.to_string()
    };
    let (read, edit) =
        (json!({ "file_path": site.path("README.md") }), json!({ "file_path": site.path("src/main.py") }));
    let events = [
        ("Before `Read`", event("PreToolUse", "Read", read.clone())),
        ("After `Read`", event("PostToolUse", "Read", read)),
        ("Before `Edit`, denied", event("PreToolUse", "Edit", json!({ "file_path": site.path("pinfold.toml") }))),
        ("Before `Grep`", event("PreToolUse", "Grep", json!({ "pattern": "a" }))),
        (
            "Before `Bash`",
            event("PreToolUse", "Bash", json!({ "command": "git status --short && grep -rn main src | head" })),
        ),
        ("Before an MCP tool", event("PreToolUse", "mcp__notes__show_note", edit)),
    ];
    let contender = |mut command: Command, input: String, expected: &'static str| -> Contender<'_> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Box::new(move || {
            let (mut child, mut answer) = (command.spawn().unwrap(), String::new());
            child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
            child.stdout.take().unwrap().read_to_string(&mut answer).unwrap();
            assert!(child.wait().unwrap().success() && answer.starts_with(expected));
        })
    };
    let mut contenders = vec![contender(site.command(find("true").unwrap()), String::new(), "")];
    for (_, event) in &events {
        let mut hook = site.command(site.path("../bin/pinfold"));
        hook.args(["hook", "claude-code", "--policy"]).arg(site.path("pinfold.toml"));
        contenders.push(contender(hook, event.clone(), "{"));
    }
    let medians = medians(&mut contenders, 600);
    for (name, median) in ["`true`"].into_iter().chain(events.iter().map(|(name, _)| *name)).zip(&medians) {
        println!("| {name} | {:.2} | {:.1} |", median / 1000.0, median / medians[0]);
    }
}
