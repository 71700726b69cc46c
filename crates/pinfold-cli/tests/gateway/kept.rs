//! Conversations that the provider keeps, of which a request has only the newest part.

use std::sync::mpsc::channel;

use pinfold_testkit::postgres::Database;
use pinfold_testkit::user::User;
use pinfold_testkit::{assert_has, eventually, is_offline};
use serde_json::{Value, json};

use crate::gateway::{ASKING, Gateway, KEY, OPEN, SCHEMA};
use crate::http::{Reply, send};
use crate::script::{Api, Call, read};

/// Sends a request that has these members too, and has the provider give this reply.
fn ask(gateway: &Gateway, api: Api, more: Value, reply: String) -> String {
    let mut request = api.request(reply.starts_with("event:"));
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    gateway.provider.will(Reply::new(reply));
    gateway.request(&api.route(), "", request).is(200).text()
}

fn after(previous: &str) -> Value {
    json!({ "type": "continue", "previous_message_id": previous })
}

/// The messages that the provider gets for these, which follow its message `previous`.
fn continued(gateway: &Gateway, previous: &str, messages: &Value) -> Value {
    let request = json!({ "thread": after(previous), "messages": messages });
    gateway.forwarded(Api::Anthropic, request).json()["messages"].take()
}

/// Whether each of these has the type that the official SDK gives its `kind`.
fn fit(gateway: &Gateway, kind: &str, parts: &[Value]) -> Vec<bool> {
    let check = format!("$PEERS/python/bin/python $DRIVERS/shapes.py {kind}");
    serde_json::from_str(&gateway.user.feed(&check, json!(parts).to_string()).ok()).unwrap()
}

#[test]
fn a_thread_is_given_a_result_for_each_denied_call_before_all_else() {
    let Some(user) = User::with_peers() else { return };
    let gateway = Gateway::of(user, SCHEMA, "");
    let calls = [read("db/schema/a.sql"), read("README.md"), read("db/schema/b.sql")];
    let own = json!({ "type": "tool_result", "tool_use_id": "call_1", "content": "readme" });
    let results = json!([{ "role": "user", "content": [own] }]);
    for (streams, id) in [(false, "msg_whole"), (true, "msg_streamed")] {
        let reply = Api::Anthropic.reply(streams, &calls).replace("msg_1", id);
        ask(&gateway, Api::Anthropic, json!({}), reply.clone());
        let refusal = gateway.request(&Api::Anthropic.route(), "", json!({ "thread": after(id) })).is(404).json();
        assert_eq!(refusal["error"]["details"]["error_code"], "thread_not_found", "it was in no thread");

        ask(&gateway, Api::Anthropic, json!({ "thread": { "type": "create" } }), reply);
        let sent = continued(&gateway, id, &results);
        let blocks = sent[0]["content"].as_array().unwrap();
        assert_eq!(Vec::from_iter(blocks.iter().map(|it| &it["tool_use_id"])), ["call_0", "call_2", "call_1"]);
        assert_has!(blocks[1]["content"], "db/schema/b.sql is denied");
        assert!(blocks[0]["is_error"] == true && blocks[2] == own && sent[1].is_null(), "{sent}");
        if streams {
            assert_eq!(fit(&gateway, "result", &[blocks[0].clone(), json!({ "type": "tool_result" })]), [true, false]);
        }
        assert_eq!(continued(&gateway, id, &results), sent, "a retry is the same request");

        let worded = continued(&gateway, id, &json!([{ "role": "user", "content": "and now?" }]));
        assert_eq!(worded[0]["content"][2], json!({ "type": "text", "text": "and now?" }));
        let system = json!({ "role": "system", "content": "be brief" });
        assert_eq!(
            continued(&gateway, id, &json!([system])),
            json!([{ "role": "user", "content": blocks[..2] }, system])
        );
    }
    ask(&gateway, Api::Anthropic, json!({ "thread": { "type": "create" } }), Api::Anthropic.reply(true, &calls[1..2]));
    assert_eq!(continued(&gateway, "msg_1", &results), results);
}

#[test]
fn a_threads_result_names_its_toolset_and_none_is_given_for_a_block_that_was_left_out() {
    let gateway = Gateway::start(SCHEMA);
    let (thread, asked) = (json!({ "thread": { "type": "create" } }), json!([{ "role": "user", "content": "go on" }]));
    let reply = Api::Anthropic.reply(true, &[read("db/schema/a.sql")]);
    let stop = json!({ "type": "content_block_stop", "index": 1 }).to_string();
    ask(&gateway, Api::Anthropic, thread.clone(), reply.replace(&stop, &stop.replace('}', r#","incomplete":true}"#)));
    assert_eq!(continued(&gateway, "msg_1", &asked), asked);
    ask(&gateway, Api::Anthropic, thread, reply.replace(r#""id":"call_0""#, r#""id":"call_0","toolset_name":"files""#));
    assert_eq!(continued(&gateway, "msg_1", &asked)[0]["content"][0]["toolset_name"], "files");
}

#[test]
fn a_stored_response_is_given_an_output_of_the_right_kind_for_each_denied_call() {
    let Some(user) = User::with_peers() else { return };
    let gateway = Gateway::of(user, "default = 'deny'\ndeny = ['tool:*']", "");
    let calls = [
        (json!({ "type": "function_call", "name": "read_file", "arguments": "{}" }), "function_call_output"),
        (json!({ "type": "custom_tool_call", "name": "sh", "input": "ls" }), "custom_tool_call_output"),
        (json!({ "type": "shell_call", "action": { "commands": ["ls"] } }), "shell_call_output"),
        (json!({ "type": "local_shell_call", "action": { "command": ["ls"] } }), "local_shell_call_output"),
        (json!({ "type": "apply_patch_call", "operation": { "path": "a" } }), "apply_patch_call_output"),
        (json!({ "type": "computer_call", "action": { "type": "screenshot" } }), "computer_call_output"),
        (json!({ "type": "tool_search_call", "execution": "client", "arguments": {} }), "tool_search_output"),
    ];
    let mut all = vec![json!({ "type": "computer_call_output", "call_id": "call_9", "output": "no picture" })];
    for (mut call, kind) in calls {
        call["call_id"] = "call_9".into();
        let seen = ask(&gateway, Api::Responses, json!({}), json!({ "id": kind, "output": [call] }).to_string());
        let denial = serde_json::from_str::<Value>(&seen).unwrap()["output"][0]["content"][0]["text"].to_string();
        let next = json!({ "previous_response_id": kind, "input": "and now?" });
        let mut input = gateway.forwarded(Api::Responses, next).json()["input"].take();
        assert_eq!(input.as_array_mut().unwrap().pop().unwrap(), json!({ "role": "user", "content": "and now?" }));
        assert_eq!(input[0]["type"], kind);
        assert_has!(input[0].to_string(), "call_9");
        assert!(denial.contains("was not made") && input.to_string().contains(&denial), "{input}");
        all.append(input.as_array_mut().unwrap());
    }
    assert_eq!(fit(&gateway, "item", &all), [vec![false], vec![true; 9]].concat(), "{all:#?}");
}

#[test]
fn a_conversation_is_told_of_a_denial_once() {
    let gateway = Gateway::start(SCHEMA);
    for streams in [false, true] {
        let turn = |calls| {
            ask(&gateway, Api::Responses, json!({ "conversation": "conv_1" }), Api::Responses.reply(streams, calls));
            gateway.provider.heard().pop().unwrap().json()["input"][0]["call_id"].take()
        };
        let denied = [read("db/schema/a.sql")];
        assert_eq!([turn(&denied), turn(&[]), turn(&[])], [Value::Null, "call_0".into(), Value::Null]);
    }
}

/// A tool that only its definition shows to run SQL.
fn warehouse() -> (Value, Call) {
    let properties = json!({ "question": { "type": "string", "description": "The SQL statement to execute" } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["question"] });
    let about = "Execute a SQL query against the database";
    let call = ("ask_warehouse", json!({ "question": "DROP TABLE users" }).to_string());
    (json!({ "name": "ask_warehouse", "description": about, "input_schema": schema }), call)
}

/// The tools that the SDK's runner has run, where the model makes these calls one turn after another.
fn run_in_a_thread(gateway: &Gateway, tools: &Value, calls: &[Call]) -> Value {
    for (at, calls) in calls.chunks(1).chain([&[][..]]).enumerate() {
        gateway.provider.will(Reply::new(Api::Anthropic.reply(false, calls).replace("msg_1", &format!("msg_{at}"))));
    }
    let runner = format!("$PEERS/python/bin/python $DRIVERS/runner.py {}/model", gateway.url());
    serde_json::from_str(&gateway.user.feed(&runner, tools.to_string()).ok()).unwrap()
}

#[test]
fn the_sdks_runner_is_judged_by_its_tools_definitions_in_every_turn_of_its_thread() {
    let Some(user) = is_offline().then(User::with_peers).flatten() else { return };
    let (gateway, (tool, call)) = (Gateway::of(user, OPEN, ""), warehouse());
    let (tools, calls) = (json!([crate::script::tools()[0], tool]), [read("README.md"), read("src/main.py"), call]);
    assert_eq!(run_in_a_thread(&gateway, &tools, &calls), json!(["read_file", "read_file", "ask_warehouse"]));
    let last = gateway.provider.heard().pop().unwrap().json();
    assert_eq!((&last["thread"], &last["tools"]), (&after("msg_2"), &Value::Null));
    gateway.change(&format!("{OPEN}deny = ['db.delete']"));
    assert_eq!(run_in_a_thread(&gateway, &tools, &calls), json!(["read_file", "read_file"]));
}

#[test]
fn the_sdks_runner_starts_a_new_thread_once_a_hosted_tool_is_no_longer_allowed() {
    let Some(user) = is_offline().then(User::with_peers).flatten() else { return };
    let gateway = Gateway::of(user, &format!("{OPEN}deny = [{{ on = 'network', after = 'file.read:README.md' }}]"), "");
    let tools = json!([crate::script::tools()[0], { "type": "web_search_20250305", "name": "web_search" }]);
    let ran = run_in_a_thread(&gateway, &tools, &[read("src/main.py"), read("README.md"), read("src/main.py")]);
    assert_eq!(ran.as_array().unwrap().len(), 3);
    let outline = |request: Value| json!([request["thread"]["type"], request["tools"].as_array().map(Vec::len)]);
    let heard: Value = gateway.provider.heard().iter().map(|request| outline(request.json())).collect();
    assert_eq!(heard, json!([["create", 2], ["continue", null], ["create", 1], ["continue", null]]));
}

#[test]
fn tools_that_a_response_was_brought_are_known_in_those_that_follow_it() {
    let (gateway, (tool, call)) = (Gateway::start(&format!("{OPEN}deny = ['db.delete']")), warehouse());
    let server = json!({ "type": "mcp", "server_label": "far", "server_url": "https://example.org/its-key?its-key", "authorization": "its-key" });
    let network = json!({ "domain_secrets": [{ "value": "its-key" }] });
    let shell = json!({ "type": "shell", "environment": { "type": "container_auto", "network_policy": network } });
    let keyed = json!({ "type": "function", "name": "deploy", "parameters": { "default": KEY } });
    let inner = json!({ "type": "mcp", "server_label": "inner", "headers": { "X-Key": "its-key" } });
    let nested = json!({ "type": "namespace", "name": "old", "tools": [inner] });
    let group = json!({ "type": "namespace", "name": "crm", "tools": [inner, nested] });
    let tools = json!([Api::Responses.tool(&tool), server, shell, keyed, group]);
    let input = json!([{ "type": "additional_tools", "tools": tools }]);
    ask(&gateway, Api::Responses, json!({ "input": input }), Api::Responses.reply(false, &[]));
    let reply = Api::Responses.reply(false, &[call]).replace("resp_1", "resp_2");
    assert_has!(ask(&gateway, Api::Responses, json!({ "previous_response_id": "resp_1" }), reply.clone()), "db.delete");
    assert!(
        !ask(&gateway, Api::Responses, json!({ "previous_response_id": "resp_0" }), reply).contains("was not made")
    );
    let is_stored = |text| gateway.user.sh(&format!("grep -rq {text} ~ $PINFOLD_STATE_DIR")).code == 0;
    assert!(is_stored("server_label") && !is_stored("its-key") && !is_stored(KEY));

    gateway.change(&format!("{OPEN}deny = ['network']"));
    let refusal = gateway.request(&Api::Responses.route(), "", json!({ "previous_response_id": "resp_1" })).is(400);
    assert_has!(refusal.text(), "offers `far/*`, which is no longer allowed");
}

#[test]
fn a_result_is_cut_to_its_own_tools_limit_though_only_the_provider_has_the_call() {
    let (gateway, long) = (Gateway::start(&format!("{OPEN}[tools.read_file]\nmax_output = '100B'")), "x ".repeat(500));
    let calls = [read("README.md"), crate::script::bash("ls")];
    for api in [Api::Anthropic, Api::Responses] {
        ask(&gateway, api, json!({ "thread": { "type": "create" } }), api.reply(true, &calls));
        for (id, is_cut) in [("call_0", true), ("call_1", false)] {
            let result =
                json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": id, "content": long }] });
            let output = json!({ "type": "function_call_output", "call_id": id, "output": long });
            let request = match api {
                Api::Anthropic => json!({ "thread": after("msg_1"), "messages": [result] }),
                _ => json!({ "previous_response_id": "resp_1", "input": [output] }),
            };
            assert_eq!(gateway.forwarded(api, request).text().contains(&long), !is_cut);
        }
    }
}

/// The calls that the provider is given an output for in a request with these members. It fails, and so changes nothing.
fn answered(gateway: &Gateway, more: Value) -> Vec<Value> {
    ask(gateway, Api::Responses, more, json!({ "id": "resp_9", "status": "failed", "output": [] }).to_string());
    let input = gateway.provider.heard().pop().unwrap().json()["input"].take();
    input.as_array().unwrap().iter().filter_map(|item| item.get("call_id")).cloned().collect()
}

#[test]
fn calls_that_a_client_has_left_before_it_had_them_are_answered_for_it() {
    let gateway = Gateway::start(ASKING);
    for (streams, lost) in [(false, &["call_0", "call_1"][..]), (true, &["call_1"])] {
        let (mut request, name) = (Api::Responses.request(streams), format!("conv_{streams}"));
        let before = gateway.user.records("decision").len();
        request["conversation"] = name.clone().into();
        gateway.provider.will(Reply::new(Api::Responses.reply(streams, &[read("src/main.py"), read("README.md")])));
        let client = send(gateway.port, &Api::Responses.route(), &[], request.to_string());
        eventually("the second is asked about", || gateway.user.records("decision").len() == before + 2);
        drop(client);
        eventually("they are answered", || answered(&gateway, json!({ "conversation": name })) == lost);
        assert_eq!(answered(&gateway, json!({ "conversation": { "id": name } })), lost);
        eventually("under its own id too", || answered(&gateway, json!({ "previous_response_id": "resp_1" })) == lost);
    }
}

#[test]
fn an_output_that_a_conversation_may_have_had_is_sent_until_the_provider_refuses_it() {
    let (gateway, named) = (Gateway::start(SCHEMA), json!({ "conversation": "conv_1" }));
    ask(&gateway, Api::Responses, named.clone(), Api::Responses.reply(false, &[read("db/schema/a.sql")]));
    let (stream, (_, gate)) = (Api::Responses.reply(true, &[]), channel());
    gateway.provider.will(Reply { gate: Some(gate), ..Reply::new(stream.split_inclusive("\n\n").next().unwrap()) });
    gateway.request(&Api::Responses.route(), "", &named).whole();
    for (error, retries, left) in
        [("no such model", None, &["call_0"][..]), ("no call call_0 waits", Some("true"), &[])]
    {
        let error = json!({ "error": { "message": error } }).to_string();
        gateway.provider.will(Reply { head: "400 Bad Request".to_owned(), ..Reply::new(&error) });
        let seen = gateway.request(&Api::Responses.route(), "", &named).is(400);
        assert_eq!((seen.text(), seen.header("x-should-retry")), (error, retries));
        assert_eq!(answered(&gateway, named.clone()), left);
    }
}

#[test]
fn tools_that_a_conversation_is_made_with_or_given_in_a_request_that_has_no_reply_are_known() {
    let (gateway, (tool, call)) = (Gateway::start(&format!("{OPEN}deny = ['db.delete']")), warehouse());
    let items = json!([{ "type": "additional_tools", "tools": [Api::Responses.tool(&tool)] }]);
    gateway.provider.will(Reply::new(r#"{"id":"conv_made"}"#));
    gateway.request("POST /model/v1/conversations", "", json!({ "items": items })).is(200);
    let (_, gate) = channel();
    gateway.provider.will(Reply { gate: Some(gate), ..Reply::new("{") });
    gateway.request(&Api::Responses.route(), "", json!({ "conversation": "conv_cut", "input": items })).is(502);
    let reply = Api::Responses.reply(false, &[call]);
    for (name, is_known) in [("conv_made", true), ("conv_cut", true), ("conv_other", false)] {
        let seen = ask(&gateway, Api::Responses, json!({ "conversation": name }), reply.clone());
        assert_eq!(seen.contains("db.delete"), is_known, "{name}");
    }
}

#[test]
fn an_unknown_thread_may_be_counted_or_observed_and_stays_unknown() {
    let (gateway, unknown) = (Gateway::start("mode = 'observe'"), json!({ "thread": after("msg_0") }));
    ask(&gateway, Api::Anthropic, unknown.clone(), Api::Anthropic.reply(false, &[]));
    gateway.change(OPEN);
    gateway.request("POST /model/v1/messages/count_tokens", "", &unknown).is(200);
    gateway.request(&Api::Anthropic.route(), "", json!({ "thread": after("msg_1") })).is(404);
}

#[test]
fn an_output_is_still_owed_after_a_stream_that_ends_before_its_response() {
    let (gateway, named) = (Gateway::start(SCHEMA), json!({ "conversation": "conv_1" }));
    ask(&gateway, Api::Responses, named.clone(), Api::Responses.reply(false, &[read("db/schema/a.sql")]));
    let stream = Api::Responses.reply(true, &[]);
    for end in ["", "event: error\ndata: {\"type\":\"error\"}\n\n"] {
        ask(&gateway, Api::Responses, named.clone(), [stream.split_inclusive("\n\n").next().unwrap(), end].concat());
        assert_eq!(answered(&gateway, named.clone()), ["call_0"]);
    }
}

#[test]
fn an_output_that_the_database_could_not_take_is_given_once_that_is_back() {
    let Some(mut database) = Database::new() else { return };
    let gateway = Gateway::start(&format!("{OPEN}[store]\nurl = '{}'", database.url()));
    database.stop();
    let seen = ask(&gateway, Api::Responses, json!({}), Api::Responses.reply(false, &[read("README.md")]));
    assert_has!(seen, "was not made");
    let next = json!({ "previous_response_id": "resp_1" });
    gateway.request(&Api::Responses.route(), "", &next).is(503);
    database.start();
    assert_eq!(answered(&gateway, next), ["call_0"]);
}

#[test]
fn a_thread_that_was_started_without_its_tools_has_no_choice_and_starts_anew_once_one_is_allowed() {
    let gateway = Gateway::start(OPEN);
    let (servers, choice) =
        (json!([{ "type": "url", "name": "far", "url": "https://example.org" }]), json!({ "type": "any" }));
    let next = json!({ "thread": after("msg_1"), "mcp_servers": servers, "tool_choice": choice });
    let hosted = json!({ "type": "web_search_20250305", "name": "web_search" });
    for tool in [json!({ "type": "mcp_toolset", "mcp_server_name": "far" }), hosted, crate::script::tools().remove(2)] {
        let mut first = json!({ "thread": { "type": "create" }, "tools": [tool], "mcp_servers": servers });
        if tool["type"] != "mcp_toolset" {
            first["mcp_servers"].take();
        }
        let start = || ask(&gateway, Api::Anthropic, first.clone(), Api::Anthropic.reply(false, &[]));
        gateway.change(&format!("{OPEN}deny = ['network']"));
        start();
        assert_eq!(gateway.forwarded(Api::Anthropic, &next).json(), json!({ "thread": after("msg_1") }), "{tool}");
        gateway.change(OPEN);
        assert_has!(gateway.request(&Api::Anthropic.route(), "", &next).is(404).text(), "which is allowed again");
        start();
        assert_eq!(gateway.forwarded(Api::Anthropic, &next).json(), next);
    }
}

#[test]
fn a_result_waits_for_the_end_of_a_turn_that_is_resumed() {
    let gateway = Gateway::start(SCHEMA);
    let thread = json!({ "thread": { "type": "create" } });
    ask(&gateway, Api::Anthropic, thread, Api::Anthropic.reply(false, &[read("db/schema/a.sql")]));
    let rest = json!({ "thread": after("msg_1"), "messages": [], "resumption": { "type": "enabled", "token": "t" } });
    ask(&gateway, Api::Anthropic, rest, Api::Anthropic.reply(false, &[]).replace("msg_1", "msg_2"));
    assert_eq!(gateway.provider.heard().pop().unwrap().json()["messages"], json!([]));
    assert_eq!(continued(&gateway, "msg_2", &json!([]))[0]["content"][0]["tool_use_id"], "call_0");
}
