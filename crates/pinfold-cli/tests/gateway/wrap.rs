//! `wrap = true`: the client runs a shell's command in the sandbox.

use pinfold_testkit::user::{Ran, User};
use pinfold_testkit::{Server, assert_has, eventually, is_offline, need};
use serde_json::{Value, json};

use crate::gateway::{Gateway, OPEN, SCHEMA};
use crate::http::Reply;
use crate::script::{APIS, Api, bash, events, read};

const HIDDEN: &str = "unseen sh -c 'cat db/sch*/users.sql'";
const SCRIPT: &str = "./show";

fn start(policy: &str) -> Option<Gateway> {
    let user = User::with_sandbox()?;
    user.program("show", "#!/bin/sh\ncat README.md db/schema/users.sql\n");
    Some(Gateway::of(user, policy, ""))
}

/// The command that the client is given for this one.
#[track_caller]
fn given(gateway: &Gateway, api: Api, command: &str) -> String {
    let reply = gateway.turn(api, false, &[bash(command)]).json();
    api.calls(&reply).first().unwrap_or_else(|| panic!("{reply}"))["command"].as_str().unwrap().to_owned()
}

fn run(gateway: &Gateway, command: &str) -> Ran {
    gateway.user.sh(&given(gateway, Api::Chat, command))
}

#[test]
fn a_wrapped_command_is_held_by_the_kernel_and_is_charged_once() {
    let Some(gateway) = start(&format!("{SCHEMA}rates.exec = '100/h'\n+wrap = true")) else { return };
    for api in APIS {
        let command = given(&gateway, api, SCRIPT);
        let ran = gateway.user.sh(&command);
        assert!(ran.out == "readme\n" && ran.err.contains("Permission denied"), "{}", ran.err);
        let streamed = events(&gateway.turn(api, true, &[bash(SCRIPT)]).text());
        assert_has!(json!(streamed), "pinfold run --gateway=");
        // The model sees its own command, and gains nothing by writing the other.
        assert!(!gateway.forwarded(api, api.request_after(&bash(&command), "")).text().contains("--gateway"));
        assert_eq!(given(&gateway, api, &command.replace("--agent=default", "--agent=other")), command);
    }
    assert_eq!(gateway.api("GET /v1/status", gateway.operator(), Value::Null)["rates"][0]["used"], 9);
    assert_eq!(run(&gateway, "printf '%s|' \"it's\" $((6*7)) '$HOME' \\\n ‘é’").ok(), "it's|42|$HOME|‘é’|");
    assert!(!run(&gateway, HIDDEN).out.contains("SECRET"));
    assert_has!(gateway.turn(Api::Chat, false, &[bash("cat db/schema/users.sql")]).text(), "was not made");

    gateway.change(&format!("{OPEN}+wrap = true"));
    assert_has!(run(&gateway, SCRIPT).ok(), "SECRET");
}

#[test]
fn without_a_sandbox_unconfined_decides() {
    let Some(gateway) = start(&format!("{SCHEMA}unconfined = 'deny'\n")) else { return };
    assert_has!(gateway.turn(Api::Chat, false, &[bash(SCRIPT)]).text(), "outside a sandbox");
    gateway.change(&format!("{SCHEMA}unconfined = 'allow'\n"));
    assert_eq!(given(&gateway, Api::Chat, SCRIPT), SCRIPT);

    gateway.change(&format!("{SCHEMA}unconfined = 'deny'\n+wrap = true"));
    let shell = |more: Value| {
        let mut action = json!({ "type": "exec", "command": [SCRIPT] });
        action.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let reply = json!({ "output": [{ "type": "local_shell_call", "call_id": "c", "action": action }] });
        gateway.relay(Api::Responses, Reply::new(reply.to_string())).is(200).json()["output"][0].take()
    };
    let words = shell(json!({ "env": {} }))["action"]["command"].take();
    assert_eq!((&words[1], words.as_array().unwrap().last().unwrap()), (&json!("run"), &json!(SCRIPT)));
    // These would act before the sandbox does.
    for more in [json!({ "env": { "PATH": "." } }), json!({ "shell": "./show" })] {
        assert_has!(shell(more), "outside a sandbox");
    }
}

#[test]
fn the_clients_sandbox_follows_the_gateways_approvals_and_memory() {
    need!("curl");
    let server = Server::http();
    let rules = "ask = ['file.read:src']\ndeny = [{ on = 'network', after = 'message.read' }]";
    let tools = "[tools.inbox]\ncapabilities = ['message.read']";
    let Some(gateway) = start(&format!(
        "{OPEN}approval.timeout = '1ms'\n{rules}\nallow = ['network:127.0.0.1:{}']\n{tools}\n+wrap = true",
        server.port
    )) else {
        return;
    };
    let elsewhere = |command: &str| {
        gateway.user.sh(&format!("PINFOLD_STATE_DIR=$PWD/../other {}", given(&gateway, Api::Chat, command)))
    };
    assert_has!(gateway.turn(Api::Chat, false, &[bash("cat src/main.py")]).text(), "nobody answered");
    gateway.answer("approve");
    assert_eq!(elsewhere("cat src/main.py").ok(), "print(1)\n");

    let fetch = format!("unseen curl -sS 127.0.0.1:{}", server.port);
    assert_eq!(elsewhere(&fetch).ok(), "hello");
    gateway.turn(Api::Chat, false, &[("inbox", "{}".to_owned()), read("README.md")]);
    elsewhere(&fetch).failed();
}

#[test]
fn a_client_with_other_rules_runs_nothing() {
    let Some(gateway) = start(&format!("{SCHEMA}remote_workspace = ['/home/*/app']\n+wrap = true")) else { return };
    let (command, client) = (given(&gateway, Api::Chat, SCRIPT), User::new());
    client.program("show", "#!/bin/sh\ncat README.md db/schema/users.sql\n");
    assert_has!(client.sh(&command).exits(125).err, "the gateway");
    assert_has!(client.policy(OPEN).sh(&command).exits(125).err, "the gateway has other rules");
    assert_eq!(client.policy(&SCHEMA.replace('\'', "\"")).sh(&command).out, "readme\n");
    assert_has!(
        client
            .feed("pinfold check", json!({ "tool": "Bash", "arguments": { "command": command } }).to_string())
            .exits(1)
            .out,
        "deny"
    );
}

#[test]
fn real_coding_agents_work_through_it_and_cannot_read_the_schema() {
    if !is_offline() {
        return;
    }
    for (client, tool, key, more) in [
        ("claude-code", "Bash", "command", "--allowedTools Bash"),
        ("codex", "exec_command", "cmd", "-s danger-full-access"),
    ] {
        let Some(user) = User::with_peers() else { return };
        user.program("show", "#!/bin/sh\ncat README.md db/schema/users.sql\n");
        let gateway =
            Gateway::of(user, &format!("{SCHEMA}[providers.real]\nurl = 'http://127.0.0.1:8099'\nwrap = true"), "");
        let calls = json!([[tool, { key: SCRIPT }], [tool, { key: "echo new > new.txt" }], [tool, { key: "cat db/schema/users.sql" }]]);
        let agent = format!("THROUGH={}/real python3 $DRIVERS/agent.py {client} $PEERS {more}", gateway.url());
        let ran = gateway.user.feed(&agent, calls.to_string()).exits(0);
        assert!(
            ran.out.contains("readme") && ran.out.contains("Permission denied") && !ran.out.contains("SECRET"),
            "{}{}",
            ran.out,
            ran.err
        );
        assert_eq!(gateway.user.read("new.txt"), "new\n");
        assert_has!(ran.err, "was not made");
    }
}

#[test]
fn a_remote_client_needs_a_policy_and_is_not_counted_on_for_the_gateways_users_own() {
    let Some(gateway) =
        start("extends = ['preset:coding']\nunconfined = 'deny'\nremote_workspace = ['/app']\n+wrap = true")
    else {
        return;
    };
    let (command, client) = (given(&gateway, Api::Chat, "unseen touch new"), User::new());
    assert_has!(client.sh(&command).exits(125).err, "has no policy");
    client.policy("extends = ['preset:coding']").sh(&command).ok();
    assert!(client.has("new"));

    gateway.user.write("../home/.config/pinfold/pinfold.toml", "default = 'allow'\ndeny = ['file:**/vault']");
    eventually("it is refused", || {
        gateway.turn(Api::Chat, false, &[bash(SCRIPT)]).text().contains("outside a sandbox")
    });
}

#[test]
fn a_condition_sees_the_tools_own_arguments_in_the_sandbox_too() {
    let rules = r#"deny = [{ on = 'file:README.md', when = 'args.cmd != "./show"' }]"#;
    let Some(gateway) = start(&format!("{OPEN}{rules}\ntools.exec_command.schema.required = ['cmd']\n+wrap = true"))
    else {
        return;
    };
    let run = |line: &str| {
        let reply = gateway.turn(Api::Chat, false, &[("exec_command", json!({ "cmd": line }).to_string())]).json();
        gateway.user.sh(Api::Chat.calls(&reply)[0]["cmd"].as_str().unwrap()).out
    };
    assert_eq!([run(SCRIPT), run("./show again")], ["readme\nSECRET\n", "SECRET\n"]);
}

#[test]
fn only_a_local_shell_is_wrapped() {
    let Some(gateway) = start(&format!("{OPEN}+wrap = true")) else { return };
    let is_wrapped = |tool, more: &str| {
        let reply = gateway.turn(Api::Chat, false, &[(tool, format!(r#"{{"command": "ls"{more}}}"#))]).text();
        assert!(!reply.contains("was not made"), "{reply}");
        reply.contains("--gateway")
    };
    assert!(is_wrapped("run_shell", r#", "description": "List", "timeout": 5"#) && is_wrapped("executeCommand", ""));
    for (tool, more) in
        [("git", ""), ("kubectl", ""), ("docker_exec", ""), ("mcp__far__bash", ""), ("run_shell", r#", "setup": "id""#)]
    {
        assert!(!is_wrapped(tool, more), "{tool}");
    }
}
