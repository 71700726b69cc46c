//! The HTTP API. Each request and answer here is held to the OpenAPI document.

use pinfold_testkit::user::User;
use pinfold_testkit::{assert_has, eventually, processes_with, unique_sleep};
use serde_json::{Value, json};

use crate::gateway::{ASKING, Gateway, KEY, OPEN, SCHEMA};
use crate::http::{response, send};
use crate::script::tools;

pub fn reading(path: &str) -> Value {
    json!({ "tool": "read_file", "arguments": { "path": path }, "tools": tools() })
}

#[test]
fn a_call_is_checked_authorized_recorded_counted_and_reset() {
    let gateway = Gateway::start(&format!("{SCHEMA}[limits]\nmax_calls = 1\nmax_tokens = 100"));
    let (ann, operator) = (gateway.token("ann"), gateway.operator());
    let verdict = |route: &str, path| gateway.api(&format!("POST /v1/{route}"), &ann, reading(path))["verdict"].take();
    assert_eq!(
        [verdict("check", "README.md"), verdict("check", "db/schema/x"), verdict("authorize", "db/schema/x")],
        ["allow", "deny", "deny"]
    );
    let id = gateway.api("POST /v1/authorize", &ann, reading("README.md"))["id"].take();
    let done = json!({ "id": id, "output": format!("key {KEY}"), "tokens": 30 });
    gateway.request("POST /v1/record", &gateway.token("bob"), &done).is(404);
    assert_eq!(gateway.api("POST /v1/record", &ann, done.clone())["output"], "key ghp_[REDACTED]");
    gateway.request("POST /v1/record", &ann, done).is(404);
    gateway.api("POST /v1/record", &ann, json!({ "tokens": 12 }));
    assert_eq!(verdict("authorize", "README.md"), "deny");

    let standing = gateway.api("GET /v1/status", &ann, Value::Null);
    assert_eq!([&standing["budgets"][0]["used"], &standing["budgets"][1]["used"]], [1, 42]);
    assert_eq!(gateway.api("GET /v1/agents", operator, Value::Null)["agents"][0], standing);
    assert_eq!(gateway.api("POST /v1/reset", operator, json!({ "agent": "ann" }))["cleared"], true);
    assert_eq!(verdict("authorize", "README.md"), "allow");
    assert_eq!(gateway.api("GET /v1/tools", operator, Value::Null)["tools"].as_array().unwrap().len(), 3);
    assert_has!(gateway.user.records("reset")[0]["by"], "token ");
}

#[test]
fn the_log_is_read_by_pages_and_by_filters() {
    let gateway = Gateway::start(SCHEMA);
    let ann = gateway.token("ann");
    (0..10).for_each(|at| drop(gateway.api("POST /v1/authorize", &ann, reading(["README.md", "db/schema/x"][at % 2]))));
    let page = |query: &str| {
        let page = gateway.api(&format!("GET /v1/log?{query}"), gateway.operator(), Value::Null);
        json!([
            page["records"].as_array().unwrap().iter().map(|record| record["seq"].clone()).collect::<Value>(),
            page["next"]
        ])
    };
    assert_eq!(page("limit=3"), json!([[10, 11, 12], 12]));
    assert_eq!(page("after=0&limit=3"), json!([[1, 2, 3], 3]));
    assert_eq!(page("verdict=deny&agent=ann&limit=2"), json!([[9, 11], 12]));
    assert_eq!(page("verdict=deny&after=4&limit=2"), json!([[5, 7], 7]));
    assert_eq!(page("after=12"), json!([[], 12]));
    assert_eq!(gateway.api("GET /v1/log/verify", gateway.operator(), Value::Null)["records"], 12);
}

#[test]
fn an_ask_waits_if_it_is_told_to_or_if_someone_attends() {
    let gateway = Gateway::start(ASKING);
    let (ann, mut asked) = (gateway.token("ann"), reading("README.md"));
    let id = gateway.api("POST /v1/authorize", &ann, asked.clone())["approval"].take();
    let approve = format!("POST /v1/approvals/{}/approve", id.as_str().unwrap());
    gateway.request(&approve, &ann, "").is(403);
    gateway.api(&approve, gateway.operator(), json!({ "always": false }));
    assert_eq!(gateway.api("POST /v1/authorize", &ann, asked.clone())["verdict"], "allow");

    let wait = |asked: &Value, how| {
        let waiting =
            send(gateway.port, "POST /v1/authorize", &[&format!("x-pinfold-token: {ann}")], asked.to_string());
        gateway.answer(how);
        response(waiting).is(200).json()["verdict"].take()
    };
    asked["wait"] = true.into();
    assert_eq!(wait(&asked, "reject"), "deny");
    gateway.api("GET /v1/approvals?attend=true", gateway.operator(), Value::Null);
    assert_eq!(wait(&reading("README.md"), "approve"), "allow");
}

#[test]
fn a_run_is_confined_and_ends_when_its_client_goes() {
    let Some(user) = User::with_sandbox() else { return };
    let gateway = Gateway::of(user, &format!("{SCHEMA}ask = ['file.read:README.md']"), "");
    let ann = gateway.token("ann");
    let run = |asked: Value| gateway.api("POST /v1/run", &ann, asked);
    assert_eq!(run(json!({ "command": ["tr", "a", "b"], "input": "aa" }))["stdout"], "bb");
    assert_eq!(run(json!({ "code": "echo $((6 * 7))", "language": "sh" }))["stdout"], "42\n");
    assert_eq!(run(json!({ "command": "cat db/schema/users.sql" }))["status"], "denied");
    let hidden = json!({ "command": "unseen cat db/schema/users.sql" });
    assert_has!(run(hidden.clone())["stderr"], "Permission denied");

    let start =
        |asked: Value| send(gateway.port, "POST /v1/run", &[&format!("x-pinfold-token: {ann}")], asked.to_string());
    let waiting = start(json!({ "command": "cat README.md", "wait": true }));
    gateway.answer("approve");
    assert_eq!(response(waiting).is(200).json()["stdout"], "readme\n");

    let time = unique_sleep();
    let waiting = start(json!({ "command": ["sleep", time] }));
    eventually("it runs", || processes_with(&time) > 0);
    drop(waiting);
    eventually("it has ended", || processes_with(&time) == 0);

    gateway.change(OPEN);
    assert_eq!(run(hidden)["stdout"], "SECRET\n");
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let gateway = Gateway::start(OPEN);
    let ann = gateway.token("ann");
    let cases = [
        ("POST /v1/check", "{", "isn't JSON"),
        ("POST /v1/check", "[]", "must be a JSON object"),
        ("POST /v1/check", "{}", "needs a `tool`"),
        ("POST /v1/check", r#"{"tool": "a", "args": {}}"#, "unknown field `args`"),
        ("POST /v1/check", r#"{"tool": "a", "tool": "b"}"#, "is there twice"),
        ("POST /v1/check", r#"{"tool": "a", "tools": [{}]}"#, "`tools[0]`"),
        ("POST /v1/check", r#"{"effect": "flie.read"}"#, "file.read"),
        ("POST /v1/record", r#"{"output": "a"}"#, "needs the `id`"),
        ("POST /v1/run", r#"{"code": "1"}"#, "its `language`"),
        ("POST /v1/run", r#"{"command": []}"#, "name a program"),
        ("GET /v1/status?agnet=a", "", "only these keys: [agent]"),
    ];
    for (line, body, message) in cases {
        assert_has!(gateway.request(line, &ann, body).is(400).json()["error"]["message"].as_str().unwrap(), message);
    }
    assert_eq!(
        gateway.request("POST /v1/check", &ann, "\u{feff}{\"tool\": \"TodoWrite\"}\r\n").is(200).json()["verdict"],
        "allow"
    );
}

#[test]
fn the_description_is_valid_openapi() {
    let Some(user) = User::with_peers() else { return };
    let gateway = Gateway::of(user, OPEN, "");
    gateway.user.write("api.json", gateway.request("GET /v1/openapi.json", "", "").is(200).body);
    gateway.user.offline("$PEERS/python/bin/openapi-spec-validator api.json", "").ok();
}

#[test]
fn a_run_cannot_borrow_a_tools_grants_or_a_servers_variables() {
    let Some(mut user) = User::with_sandbox() else { return };
    user.set("OWN", "SECRET");
    let blocks = "[servers.far]\nenv = ['OWN']\n[tools.deploy]\nenv = ['OWN']\n[tools.build]\nenv = ['OWN']\ncapabilities = ['exec']";
    let gateway = Gateway::of(user, &format!("{OPEN}{blocks}"), "");
    let (ann, asked) = (gateway.token("ann"), |tool| json!({ "command": "printenv OWN", "tool": tool }));
    ["far/any", "far/build", "deploy"]
        .into_iter()
        .for_each(|tool| drop(gateway.request("POST /v1/run", &ann, asked(tool)).is(403)));
    assert_eq!(
        ["run", "build"].map(|tool| gateway.api("POST /v1/run", &ann, asked(tool))["stdout"].take()),
        ["", "SECRET\n"]
    );
}
