//! What becomes of a reply: its calls, its cost, and all that isn't pinfold's business.

use std::io::Write;

use pinfold_testkit::{assert_has, eventually};
use serde_json::{Value, json};

use crate::gateway::{ASKING, Gateway, OPEN, SCHEMA};
use crate::http::{Reply, request, response, send};
use crate::script::{APIS, Api, TOKENS, bash, events, read, ways};

#[test]
fn a_reply_with_nothing_to_block_passes_byte_for_byte_with_its_headers() {
    let gateway = Gateway::start(SCHEMA);
    for (api, streams) in ways() {
        let sent =
            api.reply(streams, &[read("README.md"), bash("ls src")]).replace("\"scripted\"", " \"scr\\u0069pted\" ");
        let seen = gateway.relay(api, Reply::new(&sent).with("x-ratelimit-remaining-tokens: 9")).is(200);
        assert_eq!((seen.text(), seen.header("x-ratelimit-remaining-tokens")), (sent, Some("9")));
    }
}

#[test]
fn a_providers_error_passes_as_it_is_and_a_redirect_does_not() {
    let gateway = Gateway::start(OPEN);
    let error = Reply { head: "429 Too Many Requests\r\nretry-after: 7".to_owned(), ..Reply::new("<p>slow down") };
    let seen = gateway.relay(Api::Chat, error).is(429);
    assert_eq!((seen.text().as_str(), seen.header("retry-after")), ("<p>slow down", Some("7")));
    let moved = Reply { head: "307 Moved\r\nlocation: /elsewhere".to_owned(), ..Reply::new("{}") };
    assert_eq!(gateway.relay(Api::Chat, moved).is(502).header("location"), None);
}

#[test]
fn a_reply_that_cannot_be_judged_is_withheld() {
    let gateway = Gateway::start(SCHEMA);
    let whole = |api: Api| api.reply(false, &[read("db/schema/users.sql")]);
    let twice = whole(Api::Chat).replacen('{', r#"{"choices": [],"#, 1);
    let replies = [whole(Api::Anthropic), twice, format!("{} x", whole(Api::Chat))].map(Reply::new);
    for reply in replies.into_iter().chain([Reply::new(whole(Api::Chat)).with("content-encoding: lzma")]) {
        assert!(!gateway.relay(Api::Chat, reply).is(502).text().contains("users.sql"));
    }
}

#[test]
fn compression_passes_through_and_hides_nothing() {
    let gateway = Gateway::start(SCHEMA);
    type Pack = fn(&[u8]) -> Vec<u8>;
    let codings: [(&str, Pack); 4] = [
        ("gzip", |bytes| {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
        }),
        ("deflate", |bytes| {
            let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
            packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
        }),
        ("zstd", |bytes| zstd::encode_all(bytes, 0).unwrap()),
        // One block that isn't compressed, and the end.
        ("br", |bytes| [&((bytes.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes()[..3], bytes, &[3]].concat()),
    ];
    for ((name, pack), (api, streams)) in codings.into_iter().flat_map(|coding| ways().map(move |way| (coding, way))) {
        let header = format!("content-encoding: {name}");
        for path in ["README.md", "db/schema/users.sql"] {
            let (plain, asked) = (api.reply(streams, &[read(path)]), pack(api.request(streams).to_string().as_bytes()));
            gateway.provider.will(Reply { chunks: vec![pack(plain.as_bytes())], ..Reply::new(&plain).with(&header) });
            let seen = request(gateway.port, &api.route(), &[&header, "accept-encoding: lzma, gzip, br;q=0.5"], &asked)
                .is(200);
            let heard = gateway.provider.heard().remove(0);
            assert_eq!((&heard.body, heard.header("accept-encoding")), (&asked, Some("gzip, br;q=0.5")));
            match (path, streams) {
                ("README.md", false) => {
                    assert_eq!((seen.header("content-encoding"), &seen.body), (Some(name), &pack(plain.as_bytes())))
                }
                ("README.md", true) => assert_eq!((seen.header("content-encoding"), seen.text()), (None, plain)),
                _ => assert_has!(seen.text(), "was not made"),
            }
        }
    }
    let bomb = zstd::encode_all(&vec![b' '; 65 << 20][..], 0).unwrap();
    assert_has!(
        request(gateway.port, &Api::Chat.route(), &["content-encoding: zstd"], bomb).is(413).text(),
        "64 MiB at most"
    );
}

#[test]
fn arguments_that_clients_could_read_in_two_ways_are_denied() {
    let gateway = Gateway::start(SCHEMA);
    for api in APIS {
        for arguments in
            [r#"{"path":"db/schema/users.sql","path":"README.md"}"#, r#"{"path":"db/schema/users.sql""#, "[1]"]
        {
            let seen = gateway.turn(api, true, &[("read_file", arguments.to_owned())]).text();
            assert!(seen.contains("can't be judged") && !seen.contains("call_0"), "{seen}");
        }
    }
}

#[test]
fn the_other_kinds_of_call_are_judged_alike() {
    let gateway = Gateway::start(SCHEMA);
    let kinds = |path: &str| {
        let (line, patch) = (format!("cat {path}"), format!("*** Begin Patch\n*** Delete File: {path}\n*** End Patch"));
        let item = |item: Value| (Api::Responses, json!({ "id": "r", "output": [item] }));
        let message =
            |message: Value| (Api::Chat, json!({ "choices": [{ "message": message, "finish_reason": "stop" }] }));
        [
            item(
                json!({ "type": "local_shell_call", "call_id": "c", "action": { "type": "exec", "command": ["cat", path], "env": {} } }),
            ),
            item(
                json!({ "type": "shell_call", "call_id": "c", "action": { "commands": ["ls", line] }, "environment": null }),
            ),
            item(
                json!({ "type": "apply_patch_call", "call_id": "c", "operation": { "type": "delete_file", "path": path } }),
            ),
            item(json!({ "type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": patch })),
            item(
                json!({ "type": "function_call", "call_id": "c", "namespace": "mcp__disk__", "name": "read_file", "arguments": read(path).1 }),
            ),
            message(json!({ "function_call": { "name": "read_file", "arguments": read(path).1 } })),
            message(
                json!({ "tool_calls": [{ "id": "c", "type": "custom", "custom": { "name": "apply_patch", "input": patch } }] }),
            ),
            (
                Api::Anthropic,
                json!({ "content": [{ "type": "tool_use", "id": "c", "name": "bash", "input": { "command": line } }] }),
            ),
        ]
    };
    for (api, reply) in kinds("README.md") {
        assert_eq!(gateway.relay(api, Reply::new(reply.to_string())).is(200).json(), reply);
    }
    for (api, reply) in kinds("db/schema/users.sql") {
        assert_has!(gateway.relay(api, Reply::new(reply.to_string())).is(200).text(), "is denied by `file:db/schema`");
    }
    assert_eq!(gateway.user.records("decision")[4]["tool"], "disk/read_file");
}

#[test]
fn calls_that_come_together_pass_only_once_each_is_logged() {
    let gateway = Gateway::start(OPEN);
    let passing = || {
        let at_once = |(api, streams): (Api, bool)| {
            let reply = api.reply(streams, &[read("README.md")]);
            (0..8).for_each(|_| gateway.provider.will(Reply::new(&reply)));
            let asked = [(); 8].map(|()| send(gateway.port, &api.route(), &[], api.request(streams).to_string()));
            asked.map(|connection| (response(connection).is(200).text(), reply.clone()))
        };
        let (passed, denied): (Vec<_>, _) = ways().flat_map(at_once).partition(|(seen, sent)| seen == sent);
        denied.iter().for_each(|(seen, _)| assert_has!(seen, "state or log can't be used"));
        passed.len()
    };
    gateway.user.write("../state/log", "in the way");
    assert_eq!(passing(), 0);
    gateway.user.shell("rm ../state/log");
    assert_eq!((passing(), gateway.user.records("decision").len()), (48, 48));
    gateway.user.sh("pinfold log verify").ok();
}

#[test]
fn an_ask_waits_on_a_live_connection_for_its_answer() {
    let gateway = Gateway::start(ASKING);
    for (api, streams) in ways() {
        for how in ["approve", "reject"] {
            let sent = api.reply(streams, &[read("README.md")]);
            gateway.provider.will(Reply::new(&sent));
            let waiting = send(gateway.port, &api.route(), &[], api.request(streams).to_string());
            gateway.answer(how);
            let seen = response(waiting).is(200).text();
            assert!(
                if how == "approve" { seen == sent } else { seen.contains("a person has rejected this call") },
                "{seen}"
            );
        }
    }
    let mut waiting = [false, true]
        .map(|streams| gateway.relay(Api::Chat, Reply::new(Api::Chat.reply(streams, &[read("README.md")]))));
    assert_eq!(waiting[0].until(" ").text().trim(), "");
    assert!(!waiting[1].until(": keep-alive\n\n").text().contains("read_file"));
    drop(waiting);
    eventually("none waits", || gateway.request("GET /metrics", "", "").is(200).text().contains("waiting_calls 0"));
    assert_eq!(gateway.user.records("decision").iter().filter(|record| record["verdict"] == "allow").count(), 6);
}

#[test]
fn an_ask_that_nobody_answers_is_denied_and_passes_once_it_is_approved() {
    let gateway = Gateway::start(&format!("{ASKING}approval.timeout = '1s'"));
    let seen = gateway.turn(Api::Anthropic, false, &[read("README.md")]);
    assert_eq!(seen.json()["stop_reason"], "end_turn");
    assert_has!(seen.text(), "nobody answered in time");
    gateway.user.sh(seen.text().split('`').find(|part| part.starts_with("pinfold approve")).unwrap()).ok();
    assert_eq!(gateway.turn(Api::Anthropic, false, &[read("README.md")]).json()["stop_reason"], "tool_use");
}

#[test]
fn tokens_are_charged_from_the_usage_until_the_budget_stops_requests() {
    let gateway = Gateway::start(&format!("{OPEN}limits.max_tokens = {}", 6 * TOKENS));
    for (at, (api, streams)) in ways().enumerate() {
        // The client of a chat hasn't asked for the usage.
        assert_eq!(gateway.turn(api, streams, &[]).text().contains("_tokens"), (api, streams) != (Api::Chat, true));
        let budget = &gateway.api("GET /v1/status", gateway.operator(), Value::Null)["budgets"][0];
        assert_eq!((&budget["used"], &budget["per"]), (&json!((at as u64 + 1) * TOKENS), &json!("1day")));
    }
    assert_eq!(gateway.provider.heard()[3].json()["stream_options"], json!({ "include_usage": true }));
    let refusal = request(gateway.port, &Api::Chat.route(), &["session-id: fresh"], "{}").is(429);
    assert!(refusal.header("retry-after").is_some() && gateway.provider.heard().is_empty());
    assert_eq!(gateway.user.sh("pinfold status --json").json()["budgets"][1]["used"], 6 * TOKENS);
}

#[test]
fn a_result_in_the_next_request_is_its_calls_outcome() {
    let gateway = Gateway::start(&format!("{OPEN}trust.gain = 0.1"));
    for api in APIS {
        gateway.turn(api, true, &[read("README.md")]);
        (0..2).for_each(|_| drop(gateway.forwarded(api, api.request_after(&read("README.md"), "readme"))));
    }
    assert_eq!(gateway.user.records("outcome").len(), 3);
    assert_eq!(gateway.api("GET /v1/status", gateway.operator(), Value::Null)["trust"], 0.8);
}

#[test]
fn a_denial_that_comes_back_in_the_conversation_is_a_plain_message() {
    let gateway = Gateway::start(SCHEMA);
    let own = gateway.turn(Api::Responses, false, &[read("db/schema/users.sql")]).json()["output"][1].take();
    let input = gateway
        .forwarded(Api::Responses, json!({ "input": [{ "type": "reasoning", "id": "rs_1" }, own] }))
        .json()["input"]
        .take();
    assert!(input[1].is_null() && input[0]["id"].is_null() && input[0]["content"] == own["content"], "{input}");
}

#[test]
fn reasoning_goes_only_with_the_last_item_that_it_led_to_even_if_those_are_references() {
    let (gateway, refer) = (Gateway::start(SCHEMA), |id: &Value| json!({ "type": "item_reference", "id": id }));
    let own = refer(&gateway.turn(Api::Responses, false, &[read("db/schema/users.sql")]).json()["output"][1]["id"]);
    for (next, stays) in [
        (json!({ "role": "user", "content": "go on", "id": "msg_2" }), false),
        (refer(&"rs_2".into()), false),
        (refer(&"fc_2".into()), true),
        (json!({ "type": "message", "role": "assistant", "id": "msg_2", "content": [] }), true),
    ] {
        let heard = gateway.forwarded(Api::Responses, json!({ "input": [refer(&"rs_1".into()), own, next] }));
        assert_eq!(heard.text().contains("rs_1"), stays, "{next}");
    }
}

#[test]
fn an_observed_policy_stops_nothing_and_logs_what_it_would() {
    let gateway = Gateway::start("mode = 'observe'");
    let asked = json!({ "tools": [{ "type": "web_search" }, Api::Responses.tool(&crate::script::tools()[2])] });
    assert_eq!(gateway.forwarded(Api::Responses, &asked).json(), asked);
    assert_eq!(Api::Chat.calls(&gateway.turn(Api::Chat, false, &[read("README.md")]).json()).len(), 1);
    assert_eq!(gateway.user.records("decision")[0]["observed"], "deny");
    assert_has!(gateway.journal(), "NOTHING IS ENFORCED");
}

#[test]
fn a_new_tool_is_reviewed_once_if_the_policy_says_so() {
    let gateway = Gateway::start(&format!("{OPEN}review_new_tools = true\napproval.timeout = '1ms'"));
    let calls = [("fetch_page", json!({ "url": "https://example.org" }).to_string()), bash("ls")];
    let passed = || Api::Chat.calls(&gateway.turn(Api::Chat, false, &calls).json()).len();
    assert_eq!(passed(), 1);
    gateway.answer("approve");
    assert_eq!([passed(), passed()], [2, 2]);
}

#[test]
fn a_waiting_call_is_judged_by_the_policy_as_it_is_when_the_answer_comes() {
    let gateway = Gateway::start(ASKING);
    let waiting = gateway.relay(Api::Chat, Reply::new(Api::Chat.reply(true, &[read("README.md")])));
    eventually("it waits", || gateway.user.records("decision").len() == 1);
    gateway.change(&ASKING.replace("ask", "deny"));
    gateway.answer("approve");
    assert_has!(waiting.whole().text(), "is denied by `file.read:README.md`");
}

#[test]
fn a_client_that_parses_the_text_as_json_gets_the_denial_as_a_refusal() {
    let gateway = Gateway::start(SCHEMA);
    for (api, streams) in ways().filter(|(api, _)| *api != Api::Anthropic) {
        gateway.provider.will(Reply::new(api.reply(streams, &[read("db/schema/x")])));
        let format = json!({ "type": "json_schema" });
        let asked = if api == Api::Chat {
            json!({ "response_format": format })
        } else {
            json!({ "text": { "format": format } })
        };
        let seen = gateway.request(&api.route(), "", asked).is(200).text();
        assert!(
            seen.contains(r#""refusal":"pinfold"#)
                && !seen.contains(r#""text":"pinfold"#)
                && !seen.contains(r"\npinfold"),
            "{seen}"
        );
    }
}

#[test]
fn a_denial_that_was_kept_out_of_anthropics_json_goes_back_to_the_model_as_text() {
    let (gateway, format) = (Gateway::start(SCHEMA), json!({ "type": "json_schema" }));
    for asked in [json!({ "output_config": { "format": format } }), json!({ "output_format": format })] {
        gateway.provider.will(Reply::new(Api::Anthropic.reply(false, &[read("db/schema/x")])));
        let own = gateway.request(&Api::Anthropic.route(), "", asked).is(200).json()["content"][1].take();
        assert_has!(own["thinking"], "db/schema/x is denied");
        let models = json!({ "type": "thinking", "thinking": "hm", "signature": "the provider's" });
        let next = json!({ "messages": [{ "role": "assistant", "content": [models, own] }] });
        let heard = gateway.forwarded(Api::Anthropic, next).json()["messages"][0]["content"].take();
        assert_eq!(heard, json!([models, { "type": "text", "text": own["thinking"] }]));
    }
}

#[test]
fn a_streamed_thinking_block_gets_its_signature_in_a_delta() {
    let (gateway, asked) = (Gateway::start(SCHEMA), json!({ "output_format": { "type": "json_schema" } }));
    gateway.provider.will(Reply::new(Api::Anthropic.reply(true, &[read("db/schema/x")])));
    let seen = events(&gateway.request(&Api::Anthropic.route(), "", asked).is(200).text());
    let part = |key| seen.iter().filter_map(|event| event["delta"][key].as_str()).collect::<String>();
    let own = json!({ "type": "thinking", "thinking": part("thinking"), "signature": part("signature") });
    let heard = gateway.forwarded(Api::Anthropic, json!({ "messages": [{ "role": "assistant", "content": [own] }] }));
    assert_has!(heard.json()["messages"][0]["content"][0]["text"], "db/schema/x is denied");
}

#[test]
fn calls_without_an_index_or_an_id_stay_apart_and_the_first_keeps_the_signature() {
    let call = |path| json!({ "id": "", "function": { "name": "read_file", "arguments": read(path).1 } });
    let (mut calls, signature) = (json!([call("db/schema/x"), call("README.md")]), json!({ "signature": "s" }));
    calls[0]["extra_content"] = signature.clone();
    let chunk = json!({ "choices": [{ "delta": { "tool_calls": calls }, "finish_reason": "stop" }] });
    let seen = Gateway::start(SCHEMA).relay(Api::Chat, Reply::new(format!("data: {chunk}\n\n"))).is(200).text();
    let passed = &events(&seen)[1]["choices"][0]["delta"]["tool_calls"][0];
    assert_eq!((&passed["function"], &passed["extra_content"]), (&calls[1]["function"], &signature));
}

#[test]
fn what_a_reply_has_cost_is_charged_though_its_usage_does_not_say_it_all() {
    let gateway = Gateway::start(&format!("{OPEN}limits.max_tokens = 100_000"));
    let used =
        || gateway.api("GET /v1/status", gateway.operator(), Value::Null)["budgets"][0]["used"].as_u64().unwrap();
    let usage = json!({ "input_tokens": 10, "output_tokens": 10, "iterations": [{ "input_tokens": 900, "output_tokens": 80 }, { "input_tokens": 10, "output_tokens": 10 }] });
    gateway.relay(Api::Anthropic, Reply::new(json!({ "content": [], "usage": usage }).to_string())).is(200);
    gateway.relay(Api::Chat, Reply { head: "500 Oops".to_owned(), ..Reply::new("{}") }).is(500);
    assert_eq!(used(), 1000);

    let (asked, (_open, gate)) = (format!("{{{}}}", " ".repeat(398)), std::sync::mpsc::channel());
    gateway.provider.will(Reply::new("data: {\"choices\": []}\n\n"));
    gateway.request(&Api::Chat.route(), "", &asked).is(200);
    assert_eq!(used(), 1101);
    gateway.provider.heard();
    gateway.provider.will(Reply { gate: Some(gate), ..Reply::new("{") });
    let gone = send(gateway.port, &Api::Chat.route(), &[], &asked);
    eventually("the provider has it", || !gateway.provider.heard().is_empty());
    drop(gone);
    eventually("it is charged and logged", || used() == 1201 && gateway.journal().contains(r#""status":499"#));
}

#[test]
fn a_call_is_found_however_its_keys_are_spelled() {
    let gateway = Gateway::start(SCHEMA);
    for (api, streams) in ways() {
        let plain = api.reply(streams, &[read("db/schema/x")]);
        let spelled = plain.replace("_call", r"\u005fcall").replace("tool_use", r"t\u006fol_use");
        let decoy = plain.replace(r#""model""#, r#""tool_calls":null,"model""#).replace(r#""finish_reason":null"#, "");
        for reply in [spelled, decoy.replace(",,", ",")] {
            assert_has!(gateway.relay(api, Reply::new(reply)).is(200).text(), "is denied by");
        }
    }
}

#[test]
fn embeddings_are_charged_and_stop_with_the_budget() {
    let gateway = Gateway::start(&format!("{OPEN}limits.max_tokens = 10"));
    let vectors = json!({ "data": [{ "embedding": [0.5] }], "usage": { "prompt_tokens": 10, "total_tokens": 10 } });
    gateway.provider.will(Reply::new(vectors.to_string()));
    assert_eq!(gateway.request("POST /model/v1/embeddings", "", "{}").is(200).json(), vectors);
    assert_eq!(gateway.api("GET /v1/status", gateway.operator(), Value::Null)["budgets"][0]["used"], 10);
    gateway.request("POST /model/v1/embeddings", "", "{}").is(429);
    gateway.request("GET /model/v1/models", "", "").is(200);
}
