//! The official SDKs, on each API, whole and streamed.

use pinfold_testkit::user::User;
use pinfold_testkit::{assert_has, is_offline};
use serde_json::{Value, json};

use crate::gateway::{ASKING, Gateway, OPEN, SCHEMA};
use crate::http::Reply;
use crate::script::{Api, Call, TEXT, read, tools, ways};

/// What the SDK makes of a reply with these calls, in each way.
fn drive(gateway: &Gateway, calls: &[Call]) -> Vec<(Api, Value)> {
    ways().for_each(|(api, streams)| gateway.provider.will(Reply::new(api.reply(streams, calls))));
    let steps: Value = ways().map(|(api, streams)| json!([format!("{api:?}"), streams, tools()])).collect();
    let sdk = format!("$PEERS/python/bin/python $DRIVERS/sdk.py {}/model", gateway.url());
    let results: Vec<Value> = serde_json::from_str(&gateway.user.feed(&sdk, steps.to_string()).ok()).unwrap();
    assert_eq!(results.len(), 6);
    ways().map(|(api, _)| api).zip(results).collect()
}

fn stop(api: Api, has_calls: bool) -> &'static str {
    [["end_turn", "tool_use"], ["stop", "tool_calls"], ["completed"; 2]][api as usize][usize::from(has_calls)]
}

#[test]
fn the_sdks_get_a_valid_reply_without_the_denied_call_and_with_the_others() {
    let Some(user) = is_offline().then(User::with_peers).flatten() else { return };
    let gateway = Gateway::of(user, SCHEMA, "");
    let calls = [read("README.md"), read("db/schema/users.sql"), read("src/main.py")];
    for (api, seen) in drive(&gateway, &calls) {
        assert_eq!(
            seen["calls"],
            json!([["read_file", { "path": "README.md" }], ["read_file", { "path": "src/main.py" }]]),
            "{seen}"
        );
        assert!(seen["text"].as_str().unwrap().starts_with(TEXT) && seen["stop"] == stop(api, true), "{seen}");
        assert_has!(seen["text"], "is denied by `file:db/schema` (pinfold.toml:2)");
    }
    for (api, seen) in drive(&gateway, &calls[1..2]) {
        assert_eq!((&seen["calls"], &seen["stop"]), (&json!([]), &json!(stop(api, false))));
        assert_has!(seen["text"], "pinfold: the call of `read_file` was not made");
    }
    assert_eq!(gateway.user.records("decision").len(), 24);

    gateway.change(OPEN);
    for (api, seen) in drive(&gateway, &calls[1..2]) {
        assert_eq!(
            seen,
            json!({ "text": TEXT, "calls": [["read_file", { "path": "db/schema/users.sql" }]], "stop": stop(api, true) })
        );
    }
}

#[test]
fn the_sdks_wait_through_an_approval_and_know_a_spent_budget() {
    let Some(user) = is_offline().then(User::with_peers).flatten() else { return };
    let gateway = Gateway::of(user, &format!("{ASKING}limits.max_tokens = 420"), "");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for (at, _) in ways().enumerate() {
                pinfold_testkit::eventually("the next is asked", || gateway.user.records("decision").len() > 2 * at);
                // Long enough for the connection to be kept alive, whole and streamed.
                std::thread::sleep(std::time::Duration::from_secs(if at < 2 { 6 } else { 0 }));
                gateway.answer("approve");
            }
        });
        for (_, seen) in drive(&gateway, &[read("README.md")]) {
            assert_eq!((&seen["text"], &seen["calls"][0][1]["path"]), (&json!(TEXT), &json!("README.md")));
        }
    });
    for (_, seen) in drive(&gateway, &[]) {
        assert_eq!(seen["error"], "RateLimitError");
        assert_has!(seen["text"], "420 tokens used in the last 1day");
    }
}

#[test]
fn anthropics_runner_parses_its_structured_output_beside_a_denial() {
    let Some(user) = is_offline().then(User::with_peers).flatten() else { return };
    let (gateway, calls) = (Gateway::of(user, SCHEMA, ""), [read("db/schema/users.sql"), read("README.md")]);
    for way in ["whole", "streamed"] {
        for calls in [&calls[..], &calls[..1]] {
            let reply = Api::Anthropic.reply(way == "streamed", calls);
            let as_json = reply.replace("Let me", r#"{\"answer\":\"Let me"#).replace("café.", r#"café.\"}"#);
            gateway.provider.will(Reply::new(as_json));
        }
        let runner = format!("$PEERS/python/bin/python $DRIVERS/runner.py {}/model {way}", gateway.url());
        let seen: Value =
            serde_json::from_str(&gateway.user.feed(&runner, json!(tools()[..1]).to_string()).ok()).unwrap();
        assert_eq!((&seen[0], &seen[1]), (&json!(["read_file"]), &json!("refusal")));
        assert_has!(seen[2], "is denied by `file:db/schema`");
    }
}
