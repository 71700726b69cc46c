//! What the provider is sent.

use pinfold_testkit::assert_has;
use serde_json::{Value, json};

use crate::gateway::{Gateway, KEY, OPEN};
use crate::http::{Reply, request};
use crate::script::{APIS, Api, read, tools};

const OFFLINE: &str = "default = 'allow'\ndeny = ['network']\n";

#[test]
fn a_request_with_nothing_to_change_passes_byte_for_byte() {
    let gateway = Gateway::start(OPEN);
    for api in APIS {
        let sent =
            format!("{:#}", api.request_after(&read("README.md"), "readme")).replacen('{', "{ \"novel\": 1.10e400,", 1);
        request(gateway.port, &format!("{}?beta=true", api.route()), &["x-api-key: dummy-key", "x-novel: 1"], &sent)
            .is(200);
        let heard = gateway.provider.heard().remove(0);
        assert_eq!(
            (heard.text(), heard.header("x-api-key"), heard.header("x-novel")),
            (sent, Some("dummy-key"), Some("1"))
        );
        assert_has!(heard.head, api.route().replace("/model", "") + "?beta=true ");
    }
}

#[test]
fn a_tool_that_could_never_be_allowed_is_removed_and_the_choice_stays_valid() {
    let gateway = Gateway::start(OFFLINE);
    let choice = |api, name: &str| match api {
        Api::Anthropic => json!({ "type": "tool", "name": name }),
        Api::Chat => json!({ "type": "function", "function": { "name": name } }),
        Api::Responses => json!({ "type": "function", "name": name }),
    };
    for api in APIS {
        let (mut asked, auto) =
            (api.request(false), if api == Api::Anthropic { json!({ "type": "auto" }) } else { json!("auto") });
        for (name, expected) in [("fetch_page", auto), ("Bash", choice(api, "Bash"))] {
            asked["tool_choice"] = choice(api, name);
            let heard = gateway.forwarded(api, &asked).json();
            assert_eq!(
                (&heard["tools"], &heard["tool_choice"]),
                (&json!(asked["tools"].as_array().unwrap()[..2]), &expected)
            );
        }
        let only = json!({ "model": "m", "tools": [asked["tools"][2]], "tool_choice": "required", "parallel_tool_calls": true });
        assert_eq!(gateway.forwarded(api, only).json(), json!({ "model": "m" }));
    }
    let mut asked = Api::Responses.request(false);
    let among = |names: &[&str]| json!({ "type": "allowed_tools", "mode": "auto", "tools": names.iter().map(|it| choice(Api::Responses, it)).collect::<Value>() });
    for (names, expected) in [(&["Bash", "fetch_page"][..], among(&["Bash"])), (&["fetch_page"], json!("none"))] {
        asked["tool_choice"] = among(names);
        assert_eq!(gateway.forwarded(Api::Responses, &asked).json()["tool_choice"], expected);
    }
}

#[test]
fn a_hosted_tool_is_offered_only_if_all_that_it_can_do_is_allowed() {
    let url = "https://tools.example.org/mcp";
    let (own, fetch) = (tools()[0].clone(), Api::Responses.tool(&tools()[2]));
    let definition =
        |tool: Value| json!({ "type": "tool_addition", "tool": { "type": "tool_definition", "definition": tool } });
    let requests = [
        (
            Api::Anthropic,
            json!({ "tools": [own, { "type": "web_search_20250305", "name": "web_search" }] }),
            "web_search",
        ),
        (
            Api::Anthropic,
            json!({ "tools": [{ "type": "code_execution_20260120", "name": "code_execution" }] }),
            "code_execution",
        ),
        (Api::Anthropic, json!({ "tools": [{ "type": "teleport_20270101", "name": "teleport" }] }), "teleport"),
        (
            Api::Anthropic,
            json!({ "tools": [own, { "type": "mcp_toolset", "mcp_server_name": "far" }], "mcp_servers": [{ "type": "url", "name": "far", "url": url }] }),
            "far",
        ),
        (
            Api::Anthropic,
            json!({ "messages": [{ "role": "system", "content": [definition(json!({ "type": "web_fetch_20260318", "name": "web_fetch" }))] }] }),
            "web_fetch",
        ),
        (Api::Chat, json!({ "tools": [{ "type": "router:search", "parameters": { "max_results": 3 } }] }), "router"),
        (Api::Chat, json!({ "web_search_options": {} }), "web_search"),
        (
            Api::Responses,
            json!({ "tools": [{ "type": "web_search" }, { "type": "local_shell" }], "tool_choice": { "type": "web_search_preview" } }),
            "web_search",
        ),
        (Api::Responses, json!({ "tools": [{ "type": "mcp", "server_label": "far", "server_url": url }] }), "far"),
        (
            Api::Responses,
            json!({ "tools": [{ "type": "shell", "environment": { "type": "container_auto" } }] }),
            "shell",
        ),
        (Api::Responses, json!({ "tools": [{ "type": "namespace", "name": "web", "tools": [fetch] }] }), "web"),
        (
            Api::Responses,
            json!({ "input": [{ "type": "additional_tools", "tools": [{ "type": "code_interpreter" }] }] }),
            "code_interpreter",
        ),
        (
            Api::Responses,
            json!({ "input": [{ "type": "configuration_update", "tools": { "add": [{ "type": "web_search" }] } }] }),
            "web_search",
        ),
    ];
    for policy in [OPEN, OFFLINE, "default = 'allow'\nask = ['network']"] {
        let gateway = Gateway::start(policy);
        for (api, asked, name) in requests.iter().filter(|it| it.2 != "web" || !policy.contains("ask")) {
            let heard = gateway.forwarded(*api, asked);
            assert!(
                if policy == OPEN { heard.json() == *asked } else { !heard.text().contains(name) },
                "{}",
                heard.text()
            );
        }
        let local = json!({ "tools": [{ "type": "local_shell" }, { "type": "shell" }, { "type": "apply_patch" }, { "type": "tool_search" }] });
        assert_eq!(gateway.forwarded(Api::Responses, &local).json(), local);
        gateway.request(&Api::Responses.route(), "", json!({ "prompt": { "id": "p" } })).is(if policy == OPEN {
            200
        } else {
            400
        });
    }
    let gateway = Gateway::start(
        "allow = ['service', 'network:tools.example.org']\n[tools.web_search]\ncapabilities = ['service.read']",
    );
    [0, 8]
        .iter()
        .for_each(|at| assert_has!(gateway.forwarded(requests[*at].0, &requests[*at].1).text(), requests[*at].2));
}

#[test]
fn a_hosted_tool_is_charged_and_goes_when_its_rule_or_its_budget_says() {
    let asked = json!({ "tools": [{ "type": "web_search" }] });
    let is_offered = |gateway: &Gateway| gateway.forwarded(Api::Responses, &asked).json() == asked;
    let gateway = Gateway::start("default = 'allow'\ndeny = [{ on = 'network', after = 'file.read:README.md' }]");
    assert!(is_offered(&gateway));
    gateway.turn(Api::Chat, false, &[read("README.md")]);
    assert!(!is_offered(&gateway));

    let gateway = Gateway::start("default = 'allow'\nrates.network = '2/h'");
    let replies = [
        (Api::Responses, json!({ "output": [{ "type": "web_search_call", "id": "w", "action": { "query": "tea" } }] })),
        (
            Api::Anthropic,
            json!({ "content": [{ "type": "server_tool_use", "name": "web_search", "input": { "query": "tea" } }] }),
        ),
    ];
    for (api, reply) in replies {
        assert!(is_offered(&gateway));
        assert_eq!(gateway.relay(api, Reply::new(reply.to_string())).is(200).json(), reply);
    }
    assert!(!is_offered(&gateway));
    assert!(
        gateway
            .user
            .records("decision")
            .iter()
            .all(|it| it["tool"] == "web_search" && it["arguments"]["query"] == "tea")
    );
}

#[test]
fn results_are_redacted_and_cut_and_the_same_prefix_always_comes_out_the_same() {
    let policy = format!("{OFFLINE}[tools.read_file]\nmax_output = '100B'");
    let (gateway, other) = (Gateway::start(&policy), Gateway::start(&policy));
    for api in APIS {
        let mut asked = api.request_after(&read("README.md"), &format!("key={KEY} {}", "x".repeat(200)));
        asked[api.conversation()][0]["content"] = KEY.into();
        let first = gateway.forwarded(api, &asked).text();
        assert_eq!(first.matches(KEY).count(), 1, "{first}");
        assert_has!(first, "key=ghp_[REDACTED] xx");
        assert_has!(first, "the rest of the output was dropped");
        assert_eq!([gateway.forwarded(api, &asked).text(), other.forwarded(api, &asked).text()], [&*first; 2]);
        asked[api.conversation()].as_array_mut().unwrap().push(json!({ "role": "user", "content": "more" }));
        assert_eq!(gateway.forwarded(api, &asked).text().replace(r#",{"content":"more","role":"user"}"#, ""), first);
    }
    let picture =
        json!([{ "type": "input_image", "image_url": format!("data:image/png;base64,{}", "QUJD".repeat(5000)) }]);
    let asked = json!({ "input": [{ "type": "function_call", "call_id": "c", "name": "read_file" }, { "type": "function_call_output", "call_id": "c", "output": picture }] });
    assert_eq!(gateway.forwarded(Api::Responses, &asked).json(), asked);

    let hosted =
        json!({ "input": [{ "type": "mcp_call", "output": KEY }, { "type": "program_output", "result": KEY }] });
    assert_eq!(gateway.forwarded(Api::Responses, hosted).text().matches("ghp_[REDACTED]").count(), 2);
    let hosted =
        json!({ "messages": [{ "role": "assistant", "content": [{ "type": "mcp_tool_result", "content": KEY }] }] });
    assert_has!(gateway.forwarded(Api::Anthropic, hosted).text(), "ghp_[REDACTED]");

    let mut asked = Api::Anthropic.request(false);
    asked["tools"][2]["cache_control"] = json!({ "type": "ephemeral" });
    assert_eq!(gateway.forwarded(Api::Anthropic, &asked).json()["tools"][1]["cache_control"]["type"], "ephemeral");
}

#[test]
fn a_route_or_a_body_that_is_not_understood_never_reaches_the_provider() {
    let gateway = Gateway::start(OFFLINE);
    for line in [
        "POST /model/v1/messages/batches",
        "GET /model/v1/responses/r",
        "GET /model/v1/realtime",
        "POST /model/v1/threads/t/runs",
    ] {
        assert_has!(gateway.request(line, "", "{}").is(403).text(), "could carry a tool call");
    }
    for body in ["", "[]", "{\"tools\": [], \"tools\": []}", "{\"background\": true}"] {
        gateway.request(&Api::Responses.route(), "", body).is(400);
    }
    assert_has!(gateway.request("POST /v1/messages", "", "{}").is(404).text(), "base URL ends in /model");
    assert!(gateway.provider.heard().is_empty());
    ["GET /model/v1/models", "POST /model/v1/embeddings"]
        .iter()
        .for_each(|line| drop(gateway.request(line, "", "").is(200)));
    gateway.request("POST /model/v1/messages/count_tokens", "", Api::Anthropic.request(false)).is(200);
    assert!(!gateway.provider.heard()[2].text().contains("fetch_page"));
}

#[test]
fn what_depends_on_a_removed_tool_or_a_dropped_result_stays_valid() {
    let gateway = Gateway::start(&format!("{OFFLINE}limits.max_output = '1KiB'"));
    let (mut own, mark) = (tools(), json!({ "type": "ephemeral" }));
    (own[0]["allowed_callers"], own[1]["defer_loading"]) = (json!(["code_execution_20260120"]), true.into());
    own[2] = json!({ "type": "code_execution_20260120", "name": "code_execution", "cache_control": mark });
    let heard = gateway.forwarded(Api::Anthropic, json!({ "tools": own, "container": { "skills": [] } })).json();
    own[0] = tools().remove(0);
    own[0]["cache_control"] = mark;
    assert_eq!(heard, json!({ "tools": own[..2] }));

    let output = json!({ "type": "shell_call_output", "call_id": "c", "output": vec![json!({ "stdout": "x".repeat(1000) }); 9] });
    assert_has!(
        gateway.forwarded(Api::Responses, json!({ "input": [output] })).json()["input"][0]["output"][0]["stderr"],
        "was dropped"
    );
    let items = json!({ "items": [{ "type": "function_call_output", "call_id": "c", "output": KEY }] });
    gateway.request("POST /model/v1/conversations", "", items).is(200);
    assert_has!(gateway.provider.heard()[0].text(), "[REDACTED]");
}

#[test]
fn deferred_tools_are_loaded_at_once_where_their_search_is_removed() {
    let gateway = Gateway::start(OPEN);
    let deferred = json!({ "defer_loading": true });
    let searches = [
        (Api::Anthropic, json!({ "type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25" })),
        (Api::Anthropic, json!({ "name": "ToolSearch", "input_schema": {} })),
        (Api::Responses, json!({ "type": "tool_search" })),
    ];
    let deferrals = || {
        searches.each_ref().map(|(api, search)| {
            let mut own = api.tool(&tools()[0]);
            own["defer_loading"] = true.into();
            let group = match api {
                Api::Anthropic => {
                    json!({ "type": "mcp_toolset", "default_config": deferred, "configs": { "a": deferred } })
                }
                _ => json!({ "type": "namespace", "name": "functions", "tools": [own] }),
            };
            let heard = gateway.forwarded(*api, json!({ "tools": [search, own, group] }));
            (heard.json()["tools"].as_array().unwrap().len(), heard.text().matches("defer_loading").count())
        })
    };
    assert_eq!(deferrals(), [(3, 3), (3, 3), (3, 2)]);
    gateway.change(&format!("{OPEN}allow_tools = ['read_file']"));
    assert_eq!(deferrals(), [(2, 0); 3]);
    let (mut own, mut search) = (Api::Anthropic.tool(&tools()[0]), searches[0].1.clone());
    (own["defer_loading"], search["cache_control"]) = (true.into(), json!({ "type": "ephemeral" }));
    let heard = gateway.forwarded(Api::Anthropic, json!({ "tools": [own, search] })).json();
    assert_eq!(heard["tools"][0]["cache_control"], search["cache_control"]);
}

#[test]
fn tools_that_are_known_by_their_bytes_hide_nothing_after_them() {
    let gateway = Gateway::start(OFFLINE);
    let (known, hosted) = (json!([tools()[0]]), r#"[{"type": "web_search"}]"#);
    let sent = format!("\n{{ \"n\" : -1.5e3 , \"t\\u006fols\"\t: {known} , \"x\": [\"}}\"] }} ");
    assert_eq!([(); 2].map(|()| gateway.forwarded(Api::Anthropic, &sent).text()), [&*sent; 2]);
    for rest in [&format!(", \"tools\": {hosted}}}"), "} x", ",}", "", "]", " \"x\": 1}"] {
        gateway.request(&Api::Anthropic.route(), "", format!("{{\"tools\": {known}{rest}")).is(400);
    }
}
