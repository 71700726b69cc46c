//! Conversations that the provider keeps, where a denied call needs an output that the client can't give.

use pinfold_testkit::assert_has;
use pinfold_testkit::user::User;
use serde_json::{Value, json};

use crate::gateway::{Gateway, SCHEMA};
use crate::http::Reply;
use crate::script::{Api, read};

/// Sends a request that has these members too, and has the provider give this reply.
fn ask(gateway: &Gateway, api: Api, more: Value, reply: String) -> String {
    let mut request = api.request(reply.starts_with("event:"));
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    gateway.provider.will(Reply::new(reply));
    gateway.request(&api.route(), "", request).is(200).text()
}

/// The messages that the provider gets for these, which follow its message `previous`.
fn continued(gateway: &Gateway, previous: &str, messages: &Value) -> Value {
    let request = json!({ "thread": { "type": "continue", "previous_message_id": previous }, "messages": messages });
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
        assert_eq!(continued(&gateway, id, &results), results, "a reply outside a thread isn't kept");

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
    assert_eq!(continued(&gateway, "msg_other", &results), results);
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
