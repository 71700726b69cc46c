//! Streams: cut anywhere, held only for a call, and never talked out of their filter.

use std::io::Write;
use std::sync::mpsc::channel;

use pinfold_testkit::{assert_has, eventually};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::gateway::{Gateway, OPEN, SCHEMA};
use crate::http::Reply;
use crate::script::{APIS, Api, TEXT, events, read};

/// Only a denied call has this, since a reason names no more than the folder's real path.
const MARK: &str = "MARKED";

fn denied() -> (&'static str, String) {
    ("read_file", json!({ "a": MARK, "path": "db/schema/é😀.sql" }).to_string())
}

/// Every string of every event, joined under its key as a client would join them.
fn joined(stream: &str) -> String {
    fn add(value: &Value, key: &str, all: &mut std::collections::BTreeMap<String, String>) {
        match value {
            Value::String(text) => *all.entry(key.to_owned()).or_default() += text,
            Value::Array(items) => items.iter().for_each(|item| add(item, key, all)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| add(field, key, all)),
            _ => {}
        }
    }
    let mut all = Default::default();
    events(stream).iter().for_each(|event| add(event, "", &mut all));
    all.into_values().chain([stream.to_owned()]).collect()
}

#[test]
fn a_stream_that_is_cut_at_any_bytes_gives_the_same_result() {
    let gateway = Gateway::start(SCHEMA);
    let call = prop_oneof![Just(denied()), Just(read("src/ü😀.py")), Just(read("README.md"))];
    let cuts = prop::collection::vec(any::<prop::sample::Index>(), 1..200);
    let cases = (
        0..3_usize,
        prop::collection::vec(call, 0..4),
        prop::sample::select(&["\n", "\r\n", "\r"][..]),
        any::<bool>(),
        cuts,
    );
    let config = Config { cases: 300, failure_persistence: None, ..Config::default() };
    let ran = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha)).run(
        &cases,
        |(api, calls, end, zips, cuts)| {
            let (api, stream) = (APIS[api], APIS[api].reply(true, &calls).replace('\n', end));
            let whole = gateway.relay(api, Reply::new(&stream)).is(200).text();
            let (mut reply, mut zipper) =
                (Reply::new(&stream), flate2::write::GzEncoder::new(Vec::new(), Default::default()));
            zipper.write_all(stream.as_bytes()).unwrap();
            let mut bytes = if zips { zipper.finish().unwrap() } else { stream.clone().into_bytes() };
            let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len())).chain([0]).collect();
            cuts.sort_unstable();
            reply.chunks =
                cuts.iter().rev().map(|at| bytes.split_off(*at)).collect::<Vec<_>>().into_iter().rev().collect();
            let reply = if zips { reply.with("content-encoding: gzip") } else { reply };
            prop_assert_eq!(&gateway.relay(api, reply).is(200).text(), &whole);
            prop_assert!(!joined(&whole.replace('\r', "\n")).contains(MARK));
            prop_assert_eq!(whole == stream, !calls.contains(&denied()));
            Ok(())
        },
    );
    ran.unwrap();
}

#[test]
fn text_comes_at_once_and_a_call_only_when_it_is_whole() {
    let gateway = Gateway::start(OPEN);
    for api in APIS {
        let (stream, (open, gate)) = (api.reply(true, &[read("README.md")]), channel());
        let (first, rest) = stream.split_at(stream.find("READM").unwrap());
        let reply = Reply { chunks: vec![first.into(), rest.into()], gate: Some(gate), ..Reply::new(&stream) };
        let mut seen = gateway.relay(api, reply);
        assert!(!seen.until("fé.").text().contains("read_file"));
        open.send(()).unwrap();
        assert_eq!(seen.whole().text(), stream);
    }
}

#[test]
fn text_that_comes_with_a_call_does_not_wait_for_its_verdict() {
    let gateway = Gateway::start(&format!("{OPEN}limits.max_calls = 10"));
    gateway.turn(Api::Chat, false, &[read("README.md")]);
    let lock = gateway.state_file("state.lock");
    for api in APIS {
        let (stream, store) = (api.reply(true, &[read("README.md")]), std::fs::File::open(&lock).unwrap());
        store.lock().unwrap();
        let mut seen = gateway.relay(api, Reply::new(&stream));
        assert!(!seen.until("fé.").text().contains("read_file"));
        store.unlock().unwrap();
        assert_eq!(seen.whole().text(), stream);
    }
}

#[test]
fn a_stream_is_kept_alive_while_its_verdict_waits_for_the_store() {
    let gateway = Gateway::start(&format!("{OPEN}limits.max_calls = 10"));
    gateway.turn(Api::Chat, false, &[read("README.md")]);
    let stream = Api::Chat.reply(true, &[read("README.md")]);
    let store = rusqlite::Connection::open(gateway.state_file("state.db")).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut seen = gateway.relay(Api::Chat, Reply::new(&stream));
    assert!(!seen.until(": keep-alive\n\n").text().contains("read_file"));
    drop(store);
    assert_eq!(seen.whole().text().replace(": keep-alive\n\n", ""), stream);
}

#[test]
fn an_unexpected_event_neither_ends_the_filter_nor_carries_a_call() {
    let gateway = Gateway::start(SCHEMA);
    let harmless =
        [": comment\n\n", "event: novel\ndata: {\"type\":\"novel\"}\n\n", "data: not json\n\n", "data: [1]\n\n"];
    let call = json!({ "type": "tool_use", "name": "read_file", "arguments": MARK });
    let smuggled = [
        format!("data: {}\n\n", json!({ "type": "novel", "inner": call })),
        format!("data: {}\n\n", json!([call])),
        format!("data: {{\"n\": NaN, \"call\": {call}}}\n\n"),
        format!("data: {{\"type\": \"ping\", \"type\": \"x\", \"call\": {call}}}\n\n"),
        format!("{call}\n\n"),
    ];
    for api in APIS {
        let stream = api.reply(true, &[denied(), read("README.md")]);
        for odd in harmless.iter().copied().chain(smuggled.iter().map(String::as_str)) {
            let seen = gateway.relay(api, Reply::new(stream.replace("\n\n", &format!("\n\n{odd}")))).is(200).text();
            let all = joined(&seen);
            assert!(!all.contains(MARK) && all.contains(TEXT) && all.contains("README.md"), "{odd}\n{seen}");
            assert_eq!(seen.contains(odd), harmless.contains(&odd), "{odd}\n{seen}");
        }
        let seen = gateway.relay(api, Reply::new(format!("data: [DONE]\n\n{stream}{stream}"))).is(200).text();
        assert!(!joined(&seen).contains(MARK));
    }
}

#[test]
fn a_stream_with_any_one_event_lost_or_repeated_lets_no_denied_call_through() {
    let gateway = Gateway::start(&format!("{SCHEMA}approval.timeout = '1ms'"));
    for api in APIS {
        let stream = api.reply(true, &[("read_file", json!({ "a": MARK, "path": "db/schema" }).to_string())]);
        let all: Vec<&str> = stream.split_inclusive("\n\n").collect();
        // Without a part of the path, it would be another call.
        let is_of_the_path =
            |event: &str| ["\"db", "sche", "b/s", "hema"].iter().any(|it| event.contains(it)) && !event.contains(MARK);
        for (at, event) in all.iter().enumerate().filter(|(_, event)| !is_of_the_path(event)) {
            let (before, after) = (all[..at].concat(), all[at + 1..].concat());
            for changed in
                [format!("{before}{after}"), format!("{before}{event}{event}{after}"), format!("{before}{event}")]
            {
                let seen = gateway.relay(api, Reply::new(&changed)).is(200).text();
                assert!(!joined(&seen).contains(MARK), "{changed}\n→\n{seen}");
            }
        }
    }
}

#[test]
fn a_call_with_a_part_that_cannot_be_read_is_not_passed_on_without_it() {
    let gateway = Gateway::start(OPEN);
    for api in APIS {
        let stream = api.reply(true, &[read("docs/MARKED/a.md"), read("README.md")]);
        assert_eq!(gateway.relay(api, Reply::new(&stream)).is(200).text(), stream);
        let part = stream.lines().find(|line| line.contains("\"MARKED/\"")).unwrap();
        let twice = part
            .replace("\"delta\":{", "\"delta\":{\"a\":1,\"a\":1,")
            .replace("\"delta\":\"", "\"delta\":1,\"delta\":\"");
        for broken in [part.replace("\"MARKED/\"", "MARKED/"), twice] {
            let seen = joined(&gateway.relay(api, Reply::new(stream.replace(part, &broken))).is(200).text());
            // A response has the whole call once more, at its end.
            assert_has!(seen, if api == Api::Responses { "docs/MARKED/a.md" } else { "a part of it can't be read" });
            assert!(!seen.contains("docs/a.md") && seen.contains("README.md"), "{seen}");
        }
    }
}

#[test]
fn each_copy_of_a_call_says_what_was_judged() {
    let gateway = Gateway::start(SCHEMA);
    let sse = |events: Value| events.as_array().unwrap().iter().map(|it| format!("data: {it}\n\n")).collect::<String>();
    let (bad, good) = (denied().1, read("README.md").1);
    let item = |arguments: &str| json!({ "type": "function_call", "call_id": "c", "name": "read_file", "arguments": arguments });
    let of_item = |kind: &str, arguments| json!({ "type": format!("response.output_item.{kind}"), "output_index": 0, "item": item(arguments) });
    let part = |kind: &str, key: &str| json!({ "type": format!("response.function_call_arguments.{kind}"), "output_index": 0, key: bad });
    let completed = |arguments| json!({ "type": "response.completed", "response": { "output": [item(arguments)] } });
    let block = |input: &str| json!({ "type": "tool_use", "id": "c", "name": "read_file", "input": serde_json::from_str::<Value>(input).unwrap() });
    let start = |input| json!({ "type": "content_block_start", "index": 0, "content_block": block(input) });
    let delta = |text: &str| json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "input_json_delta", "partial_json": text } });
    let stop = json!({ "type": "content_block_stop", "index": 0 });
    let chunk = |delta: Value, stop: Option<&str>| json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": stop }] });
    let call =
        |id: &str, arguments: &str| json!({ "id": id, "function": { "name": "read_file", "arguments": arguments } });
    let cases = [
        (Api::Responses, json!([of_item("done", &bad)]), false),
        (Api::Responses, json!([completed(&bad)]), false),
        (Api::Responses, json!([of_item("added", &bad), of_item("done", &good)]), true),
        (Api::Responses, json!([of_item("added", ""), part("delta", "delta"), of_item("done", &good)]), true),
        (Api::Responses, json!([of_item("added", ""), part("done", "arguments"), of_item("done", &good)]), true),
        (Api::Responses, json!([of_item("done", &good), part("done", "arguments"), completed(&bad)]), true),
        (Api::Responses, json!([of_item("added", ""), completed(&good)]), true),
        (Api::Responses, json!([{ "type": "response.in_progress", "response": { "output": [item(&bad)] } }]), false),
        (
            Api::Anthropic,
            json!([{ "type": "message_start", "message": { "content": [block(&bad), block(&good)] } }]),
            true,
        ),
        (Api::Anthropic, json!([start(&bad), stop]), false),
        (Api::Anthropic, json!([start(&bad), delta(&good), stop]), false),
        (Api::Anthropic, json!([start(&good), stop, delta(&bad)]), true),
        (
            Api::Chat,
            json!([chunk(json!({ "content": "hi", "tool_calls": [call("a", &bad), call("b", &good)] }), Some("stop"))]),
            true,
        ),
        (
            Api::Chat,
            json!([
                chunk(json!({ "tool_calls": [call("a", &good)] }), Some("tool_calls")),
                chunk(json!({ "tool_calls": [call("a", &bad)] }), None)
            ]),
            true,
        ),
        (
            Api::Chat,
            json!([chunk(json!({ "function_call": call("", &bad)["function"] }), Some("function_call"))]),
            false,
        ),
        (Api::Chat, json!([{ "choices": [{ "index": 0, "message": { "tool_calls": [call("a", &bad)] } }] }]), false),
        (
            Api::Chat,
            json!([{ "choices": [{ "index": 0, "delta": { "tool_calls": [call("a", &good)] } }, { "index": 1, "delta": { "tool_calls": [call("a", &bad)] } }] }]),
            true,
        ),
    ];
    for (api, stream, has_good) in cases {
        let seen = gateway.relay(api, Reply::new(sse(stream.clone()))).is(200).text();
        assert!(!seen.contains(MARK) && seen.contains("README.md") == has_good, "{stream}\n→\n{seen}");
    }
}

#[test]
fn sequence_numbers_run_on_past_a_denial() {
    let seen = Gateway::start(SCHEMA).turn(Api::Responses, true, &[denied(), read("README.md")]).text();
    let numbers: Vec<_> = events(&seen).iter().map(|event| event["sequence_number"].as_u64().unwrap()).collect();
    assert_eq!(numbers, (0..numbers.len() as u64).collect::<Vec<_>>());
}

#[test]
fn a_stream_that_breaks_off_ends_in_an_error_and_is_charged_all_the_same() {
    let gateway = Gateway::start(&format!("{OPEN}limits.max_tokens = 100_000"));
    let used =
        || gateway.api("GET /v1/status", gateway.operator(), Value::Null)["budgets"][0]["used"].as_u64().unwrap();
    for (api, is_the_clients) in APIS.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let (stream, (open, gate), before) = (api.reply(true, &[read("README.md")]), channel(), used());
        let mut seen =
            gateway.relay(api, Reply { gate: Some(gate), ..Reply::new(&stream[..stream.find("READM").unwrap()]) });
        seen.until("fé.");
        if is_the_clients {
            drop(seen);
        } else {
            drop(open);
            let seen = seen.whole().text();
            assert_has!(events(&seen).last().unwrap()["error"]["message"], "the provider's reply");
            assert!(!seen.contains("read_file"));
        }
        eventually("it is charged", || used() >= before + 50);
    }
}
