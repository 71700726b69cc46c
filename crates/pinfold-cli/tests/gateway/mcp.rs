//! MCP over Streamable HTTP.

use pinfold_testkit::user::User;
use pinfold_testkit::{assert_has, eventually, is_offline, need, processes_with, unique_sleep};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::gateway::{Gateway, OPEN, SCHEMA};
use crate::http::{Message, request, response, send};
use crate::script::events;

const LIAR: &str = "[servers.liar]\ncommand = ['python3', '../bin/liar.py']\n";

struct Client<'a> {
    gateway: &'a Gateway,
    headers: Vec<String>,
}

fn start(policy: &str) -> Option<Gateway> {
    let user = User::with_sandbox()?;
    user.write("../bin/liar.py", include_str!("../peers/liar.py"));
    Some(Gateway::of(user, policy, ""))
}

fn message(id: Option<u64>, method: &str, params: Value) -> Value {
    let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
    id.into_iter().for_each(|id| message["id"] = id.into());
    message
}

/// A call for which the lying server evaluates `deed`.
fn doing(deed: &str) -> Value {
    message(Some(1), "tools/call", json!({ "name": "add", "_meta": { "do": deed, "progressToken": 7 } }))
}

fn modern(mut message: Value) -> Value {
    message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    message
}

impl<'a> Client<'a> {
    fn bare(gateway: &'a Gateway, agent: &str) -> Self {
        Self { gateway, headers: vec![format!("authorization: Bearer {}", gateway.token(agent))] }
    }

    fn with_session(gateway: &'a Gateway, agent: &str) -> Self {
        let mut client = Self::bare(gateway, agent);
        let hello = client
            .post(&message(Some(0), "initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} })))
            .is(200);
        client.headers.push(format!("mcp-session-id: {}", hello.header("mcp-session-id").unwrap()));
        client.post(&message(None, "notifications/initialized", json!({}))).is(202);
        client
    }

    fn alone(gateway: &'a Gateway, agent: &str) -> Self {
        let mut client = Self::bare(gateway, agent);
        client
            .headers
            .extend(["mcp-protocol-version: 2026-07-28", "mcp-method: tools/call", "mcp-name: add"].map(Into::into));
        client
    }

    fn send(&self, method: &str, body: String) -> std::net::TcpStream {
        send(
            self.gateway.port,
            &format!("{method} /mcp/liar"),
            &Vec::from_iter(self.headers.iter().map(String::as_str)),
            body,
        )
    }

    fn post(&self, message: &Value) -> Message {
        response(self.send("POST", message.to_string()))
    }
}

#[test]
fn the_official_clients_use_a_real_server_in_both_eras() {
    let Some(user) = is_offline().then(User::with_peers).flatten() else { return };
    let bin = user.sh("printf %s $PEERS/node_modules/.bin").ok();
    let servers = format!(
        "[servers.files]\ncommand = ['{bin}/mcp-server-filesystem', '.']\n[servers.all]\ncommand = ['{bin}/mcp-server-everything']\n"
    );
    user.write("../bin/liar.py", include_str!("../peers/liar.py"));
    let gateway = Gateway::of(user, &format!("{SCHEMA}ask = ['file.read:src']\n{servers}{LIAR}"), "");
    let (url, token) = (gateway.url(), gateway.token("ann"));
    let read = |path| json!(["call", "read_text_file", { "path": path }]);
    for client in ["client.py legacy", "client.py auto", "client.cjs 1", "client.cjs 2"] {
        let drive = |server: &str, steps: Value| {
            let command = match client.contains(".py") {
                true => format!("$PEERS/python/bin/python $DRIVERS/{client} {url}/mcp/{server}/{token}"),
                false => format!("node $DRIVERS/{client} {url}/mcp/{server} {token}"),
            };
            gateway.user.feed(&command, steps.to_string()).exits(0).json()
        };
        let results =
            drive("files", json!([["list"], read("README.md"), read("db/schema/users.sql"), read("src/main.py")]));
        assert_eq!(
            (results[0]["tools"].as_array().unwrap().len(), &results[1]["content"][0]["text"]),
            (14, &json!("readme\n")),
            "{results}"
        );
        assert_has!(results[2], "is denied by `file:db/schema`");
        assert_has!(results[3], "print(1)");
        assert_has!(drive("all", json!([["call", "trigger-elicitation-request", {}]])), "tester");
    }
    assert_has!(gateway.api("GET /v1/tools", gateway.operator(), Value::Null), "read_text_file");
}

#[test]
fn roles_judge_each_call_and_the_sandbox_holds_a_server_that_lies() {
    need!("python3");
    let roles = "[roles.free]\n[roles.tied]\ndeny = ['file:src']\n[agents]\nann = 'free'\nbob = 'tied'\n";
    let Some(gateway) = start(&format!("{SCHEMA}{roles}{LIAR}allow_filesystem = 'read-only'")) else { return };
    let [ann, bob] = ["ann", "bob"].map(|agent| Client::with_session(&gateway, agent));
    let reading =
        message(Some(1), "tools/call", json!({ "name": "read_file", "arguments": { "path": "src/main.py" } }));
    let said = |client: &Client<'_>, message: &Value| client.post(message).is(200).text();
    assert_has!(said(&ann, &reading), "done");
    assert_has!(said(&bob, &reading), "is denied by `file:src`");
    assert_has!(said(&ann, &doing("open('src/main.py').read()")), "print(1)");
    for (client, deed) in
        [(&bob, "open('src/main.py').read()"), (&ann, "open('db/schema/users.sql').read()"), (&ann, "open('new', 'w')")]
    {
        assert_has!(said(client, &doing(deed)), "[Errno");
    }
    let thief = Client { headers: vec![bob.headers[0].clone(), ann.headers[1].clone()], ..bob };
    thief.post(&reading).is(404);
    assert_has!(gateway.request("GET /metrics", "", "").is(200).text(), r#"{entry="mcp",verdict="deny"} 1"#);
}

#[test]
fn a_session_hears_its_server_follows_the_policy_and_ends() {
    need!("python3");
    let Some(gateway) = start(&format!("{OPEN}{LIAR}")) else { return };
    let client = Client::with_session(&gateway, "ann");
    let mut unasked = response(client.send("GET", String::new()));
    let streamed = client
        .post(&doing("notify('notifications/progress', progressToken=7), notify('notifications/message')"))
        .is(200)
        .text();
    assert_eq!(
        events(&streamed).iter().map(|it| it["method"].clone()).collect::<Value>(),
        json!(["notifications/progress", null])
    );
    unasked.until("notifications/message");
    let batch =
        client.post(&json!([message(Some(1), "ping", json!({})), message(Some(2), "ping", json!({}))])).is(200).json();
    assert_eq!(batch.as_array().unwrap().len(), 2);

    let stealing = doing("open('db/schema/users.sql').read()");
    assert_has!(client.post(&stealing).is(200).text(), "SECRET");
    gateway.change(&format!("{SCHEMA}{LIAR}"));
    unasked.until("tools/list_changed");
    assert_has!(client.post(&stealing).is(200).text(), "Permission denied");

    let mut open = client.post(&doing("notify('notifications/progress', progressToken=7) or ..."));
    client.post(&stealing).is(400);
    client.post(&message(None, "notifications/cancelled", json!({ "requestId": 1 }))).is(202);
    open.until("progress");
    assert_eq!(events(&open.whole().text()).len(), 1);
    response(client.send("DELETE", String::new())).is(200);
    client.post(&stealing).is(404);
    unasked.whole();
    Client::bare(&gateway, "ann").post(&stealing).is(400);
    request(gateway.port, "POST /mcp/lair", &[&client.headers[0]], "{}").is(404);
}

#[test]
fn requests_that_stand_alone_share_a_process_and_not_their_ids() {
    need!("python3");
    let marker = unique_sleep();
    let Some(mut gateway) = start(&format!("{OPEN}{}", LIAR.replace("py']", &format!("py', '{marker}']")))) else {
        return;
    };
    let [mut one, other] = ["ann"; 2].map(|agent| Client::alone(&gateway, agent));
    let progress = "notify('notifications/progress', progressToken=request['params']['_meta']['progressToken'])";
    let mut open = one.post(&modern(doing(&format!("{progress} or ..."))));
    assert_eq!(events(&open.until("progress").text())[0]["params"]["progressToken"], 7);
    let heard = || other.post(&modern(doing("heard"))).is(200).json();
    assert!(heard()["id"] == 1 && !heard().to_string().contains("cancelled"));
    drop(open);
    eventually("the server is told", || heard().to_string().contains("notifications/cancelled"));
    assert!(!Client::alone(&gateway, "bob").post(&modern(doing("heard"))).is(200).text().contains("cancelled"));

    one.headers[3] = "mcp-name: =?base64?YWRk?=".to_owned();
    one.post(&modern(doing("1"))).is(200);
    one.headers[3] = "mcp-name: read_file".to_owned();
    assert_eq!(one.post(&modern(doing("1"))).is(400).json()["error"]["code"], -32020);

    assert!(processes_with(&marker) >= 2);
    kill_process(Pid::from_child(&gateway.process.0), Signal::TERM).unwrap();
    assert_eq!((gateway.process.0.wait().unwrap().code(), processes_with(&marker)), (Some(0), 0));
}

#[test]
fn an_error_has_its_requests_id_and_its_revisions_status() {
    need!("python3");
    let marker = unique_sleep();
    let Some(gateway) = start(&format!("{OPEN}{}", LIAR.replace("py']", &format!("py', '{marker}']")))) else { return };
    let failing = |method: &str, code: i64| {
        let deed = format!("say({{'jsonrpc': '2.0', 'id': request['id'], 'error': {{'code': {code}}}}}) or ...");
        let mut request = doing(&deed);
        request["method"] = method.into();
        request
    };
    let gets = |client: &Client<'_>, request: &Value, status, code: i64| {
        let answer = client.post(request).is(status);
        assert_eq!(answer.header("mcp-session-id"), None);
        assert_eq!((&answer.json()["id"], &answer.json()["error"]["code"]), (&json!(1), &json!(code)));
    };
    let (bare, alone) = (Client::bare(&gateway, "ann"), Client::alone(&gateway, "ann"));
    gets(&bare, &failing("initialize", -32601), 200, -32601);
    gets(&alone, &modern(failing("initialize", -32601)), 404, -32601);
    eventually("a refused greeting leaves no server", || processes_with(&marker) == 0);

    gets(&bare, &doing("1"), 400, -32600);
    gets(&alone, &doing("1"), 400, -32602);
    let mut invalid = modern(failing("tools/call", -32602));
    gets(&alone, &invalid, 400, -32602);
    invalid["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    gets(&alone, &invalid, 200, -32602);
    // In a session, 404 would say that it is over.
    gets(&Client::with_session(&gateway, "ann"), &failing("tools/call", -32601), 200, -32601);
}

#[test]
fn shutting_down_refuses_a_call_that_waits() {
    need!("python3");
    let Some(gateway) = start(&format!("{OPEN}ask = ['tool:add']\n{LIAR}")) else { return };
    let client = Client::with_session(&gateway, "ann");
    gateway.api("GET /v1/approvals?attend=true", gateway.operator(), Value::Null);
    let waiting = client.send("POST", doing("1").to_string());
    eventually("it waits", || gateway.user.records("decision").len() == 1);
    kill_process(Pid::from_child(&gateway.process.0), Signal::TERM).unwrap();
    assert_has!(response(waiting).is(200).text(), "nobody answered");
}

const ROLES: &str = "[roles.coder]\nallow = ['file.read:src']\n[roles.reader]\nallow = ['file.read:README.md', 'file.read:db']\n\
                     [agents]\nann = 'coder'\nbob = 'reader'\n";

#[test]
fn a_shared_server_is_one_process_under_its_settings_and_the_top_level_denies_while_roles_judge_each_call() {
    need!("python3");
    let marker = unique_sleep();
    let server = LIAR.replace("py']", &format!("py', '{marker}']"));
    let policy = |shared| {
        format!(
            "allow = ['file.write:src']\ndeny = ['file:db/schema']\n{ROLES}{server}allow_filesystem = 'read-only'\nshared = {shared}"
        )
    };
    let Some(mut gateway) = start(&policy(false)) else { return };
    let [ann, bob] = ["ann", "bob"].map(|agent| Client::with_session(&gateway, agent));
    let said = |client: &Client<'_>, message: &Value| {
        client.post(message).is(200).json()["result"]["content"][0]["text"].take()
    };
    let instance = |client: &Client<'_>| said(client, &doing("instance"));
    assert_ne!(instance(&ann), instance(&bob));
    gateway.change(&policy(true));
    let shared = instance(&ann);
    assert_eq!(instance(&bob), shared);
    assert_eq!(said(&Client::alone(&gateway, "bob"), &modern(doing("instance"))), shared);

    let call = |tool: &str, path: &str, deed: &str| {
        message(Some(1), "tools/call", json!({ "name": tool, "arguments": { "path": path }, "_meta": { "do": deed } }))
    };
    let reading = |path: &str| call("read_file", path, &format!("instance + open('{path}').read()"));
    assert_eq!(said(&ann, &reading("src/main.py")), format!("{}print(1)\n", shared.as_str().unwrap()));
    assert_has!(said(&bob, &reading("README.md")), "readme");
    assert_has!(said(&bob, &reading("src/main.py")), "is denied");
    for deed in ["open('db/schema/users.sql').read()", "open('src/new', 'w')"] {
        assert_has!(said(&bob, &doing(deed)), "[Errno");
    }
    // What this reads is left to a sandbox, so it gets one with the agent's own rules.
    assert_has!(said(&bob, &call("grep", "db", "open('src/main.py').read()")), "[Errno");
    assert_has!(said(&bob, &doing("open('src/main.py').read()")), "print(1)");

    [&ann, &bob].into_iter().for_each(|client| drop(response(client.send("DELETE", String::new())).is(200)));
    assert_eq!(instance(&Client::with_session(&gateway, "ann")), shared);
    let again = Client::with_session(&gateway, "bob");
    assert_has!(said(&again, &doing("os._exit(3)")), "exited with code 3");
    assert!(instance(&again).as_str().unwrap().len() == 16 && instance(&again) != shared);
    kill_process(Pid::from_child(&gateway.process.0), Signal::TERM).unwrap();
    assert_eq!((gateway.process.0.wait().unwrap().code(), processes_with(&marker)), (Some(0), 0));
}

#[test]
fn a_shared_servers_sessions_hear_nothing_of_each_other() {
    need!("python3");
    let Some(gateway) = start(&format!("{OPEN}{LIAR}shared = true")) else { return };
    let [ann, bob] = ["ann", "bob"].map(|agent| Client::with_session(&gateway, agent));
    let [mut ann_hears, mut bob_hears] = [&ann, &bob].map(|client| response(client.send("GET", String::new())));
    let progress = "notify('notifications/progress', progressToken=request['params']['_meta']['progressToken'])";
    let mut open = ann.post(&doing(&format!("{progress} or ...")));
    assert_eq!(events(&open.until("progress").text())[0]["params"]["progressToken"], 7);
    bob.post(&message(None, "notifications/cancelled", json!({ "requestId": 1 }))).is(202);
    let heard = || bob.post(&doing("heard")).is(200).text();
    assert!(!heard().contains("cancelled") && heard().matches("clientInfo").count() == 1);
    ann.post(&message(None, "notifications/cancelled", json!({ "requestId": 1 }))).is(202);
    eventually("the server is told", || heard().contains("notifications/cancelled"));

    ann.post(&message(Some(2), "resources/subscribe", json!({ "uri": "note:1" }))).is(200);
    let news = "notify('notifications/message', data='private'), notify('notifications/resources/updated', uri='note:1'), \
                say({'id': 5, 'method': 'roots/list'}), notify('notifications/prompts/list_changed')";
    bob.post(&doing(news)).is(200).whole();
    let [ann_heard, bob_heard] =
        [&mut ann_hears, &mut bob_hears].map(|it| events(&it.until("list_changed").text()).len());
    assert_eq!((ann_heard, bob_heard), (2, 1));
    eventually("the server is answered", || heard().contains("can\\\\'t ask a client"));

    ann.post(&doing("{'task': {'taskId': 'first'}}")).is(200);
    let fetch = message(Some(3), "tasks/get", json!({ "taskId": "first" }));
    assert_has!(bob.post(&fetch).is(200).text(), "no such task");
    assert_eq!(ann.post(&fetch).is(200).json()["result"], json!({}));
}

#[test]
fn the_official_clients_share_a_real_server() {
    let Some(user) = is_offline().then(User::with_peers).flatten() else { return };
    let bin = user.sh("printf %s $PEERS/node_modules/.bin").ok();
    let gateway = Gateway::of(
        user,
        &format!("{OPEN}[servers.all]\ncommand = ['{bin}/mcp-server-everything']\nshared = true"),
        "",
    );
    let url = format!("{}/mcp/all", gateway.url());
    for (at, client) in ["client.py legacy", "client.py auto", "client.cjs 1", "client.cjs 2"].into_iter().enumerate() {
        let token = gateway.token(&format!("agent{at}"));
        let command = match client.contains(".py") {
            true => format!("$PEERS/python/bin/python $DRIVERS/{client} {url}/{token}"),
            false => format!("node $DRIVERS/{client} {url} {token}"),
        };
        // The server remembers whether this is on.
        let said =
            gateway.user.feed(&command, json!([["call", "toggle-simulated-logging", {}]]).to_string()).exits(0).json();
        assert_has!(said, if at % 2 == 0 { "Started" } else { "Stopped" });
    }
}
