//! Reading definitions as MCP and the model APIs write them.

use pinfold_classify::{Definition, read_definitions};
use serde_json::{Value, json};

use crate::support::{capabilities, classify, with_schema};

fn names(text: &str) -> Vec<String> {
    read_definitions(text).unwrap().into_iter().map(|tool| tool.name).collect()
}

fn only(value: Value) -> Definition {
    let [tool] = read_definitions(&value.to_string()).unwrap().try_into().unwrap();
    tool
}

fn error(text: &str) -> String {
    read_definitions(text).unwrap_err().to_string()
}

#[test]
fn every_vendor_s_spelling_is_the_same_tool() {
    let schema = json!({ "type": "object", "properties": { "a": { "type": "string" } } });
    let spellings = [
        json!({ "name": "t", "description": "d", "inputSchema": schema }),
        json!({ "name": "t", "description": "d", "input_schema": schema }),
        json!({ "type": "custom", "name": "t", "description": "d", "input_schema": schema }),
        json!({ "type": "function", "name": "t", "description": "d", "parameters": schema }),
        json!({ "type": "function", "function": { "name": "t", "description": "d", "parameters": schema } }),
    ];
    for spelling in spellings {
        assert_eq!(only(spelling), with_schema("t", "d", schema.clone()));
    }
}

#[test]
fn annotations_and_meta_are_kept() {
    let tool = only(json!({ "name": "t", "annotations": { "readOnlyHint": true }, "_meta": { "pinfold": {} } }));
    assert_eq!((tool.annotations, tool.meta), (json!({ "readOnlyHint": true }), json!({ "pinfold": {} })));
}

#[test]
fn tools_are_found_in_lists_results_and_requests() {
    let tools = json!([{ "name": "a" }, { "name": "b" }]);
    let documents = [
        tools.clone(),
        json!({ "tools": tools, "nextCursor": "x" }),
        json!({ "jsonrpc": "2.0", "id": 1, "result": { "tools": tools } }),
        json!({ "model": "m", "messages": [], "tools": tools }),
        json!({ "model": "m", "messages": [], "functions": tools }),
        json!({ "model": "m", "input": "hi", "tools": [{ "type": "namespace", "name": "n", "tools": tools }] }),
    ];
    for document in documents {
        assert_eq!(names(&format!("{document:#}")), ["a", "b"], "{document}");
    }
}

#[test]
fn json_lines_may_have_a_byte_order_mark_blank_lines_and_crlf() {
    assert_eq!(names("\u{feff}{\"name\": \"a\"}\r\n\r\n{\"name\": \"b\"}\r\n"), ["a", "b"]);
}

#[test]
fn no_tools_is_no_error() {
    for text in ["", "\n", "[]", r#"{"tools": null}"#, r#"{"model": "m", "messages": []}"#] {
        assert_eq!(read_definitions(text), Ok(Vec::new()), "{text}");
    }
}

#[test]
fn a_list_s_server_goes_to_the_tools_that_have_none() {
    let text = r#"{"server": "outer", "tools": [{"name": "a"}, {"name": "b", "server": "own"}]}"#;
    let servers: Vec<_> = read_definitions(text).unwrap().into_iter().map(|tool| tool.server.unwrap()).collect();
    assert_eq!(servers, ["outer", "own"]);
}

#[test]
fn a_tool_given_by_its_type_alone_is_understood() {
    let can = |value| capabilities(&classify(&only(value)));
    assert_eq!(can(json!({ "type": "bash_20250124", "name": "bash" })), "exec");
    assert_eq!(
        can(json!({ "type": "text_editor_20250728", "name": "str_replace_based_edit_tool" })),
        "file.read file.write"
    );
    assert_eq!(can(json!({ "type": "web_fetch_20260318", "name": "web_fetch" })), "service.read network");
    assert_eq!(can(json!({ "type": "web_search_preview" })), "service.read network");
    assert_eq!(can(json!({ "type": "code_interpreter" })), "exec network");
    assert!(can(json!({ "type": "mcp", "server_label": "x" })).ends_with("network"));
}

#[test]
fn a_tool_that_takes_free_text_has_one_argument() {
    let tool = only(json!({ "type": "custom", "custom": { "name": "t" } }));
    assert_eq!(tool.input_schema["properties"], json!({ "input": {} }));
}

#[test]
fn an_error_says_what_is_wrong_and_where() {
    assert_eq!(error("{\"name\": \"a\"}\r\n\r\n{\"description\": \"d\"}"), "line 3: a tool definition needs a `name`");
    assert_eq!(error(r#"[{"name": "a"}, {"name": 3}]"#), "line 1: item 2: `name` must be a string, not a number");
    assert_eq!(error(r#"{"name": "a", "inputSchema": []}"#), "line 1: `inputSchema` must be an object, not a list");
    assert_eq!(error(r#"{"tools": "a"}"#), "line 1: `tools` must be a list, not a string");
    assert_eq!(error("true"), "line 1: a tool definition must be an object, not a boolean");
    assert_eq!(error(r#"{"id": 1, "error": {}}"#), "line 1: this is an error response, not a list of tools");
    assert!(error("{\"name\": \"a\"}\n{\"name\": ").starts_with("line 2: not valid JSON: "));
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let nested = |levels| format!(r#"{{"name": "a", "x": {}{}}}"#, "[".repeat(levels), "]".repeat(levels));
    assert_eq!(names(&nested(99)), ["a"]);
    assert_eq!(error(&nested(100)), "line 1: the definition nests deeper than the limit of 100 levels");
    assert_eq!(error(&nested(100_000)), "line 1: the JSON nests deeper than the limit of 128 levels");
    let long_name = json!({ "name": "a".repeat(1025) }).to_string();
    assert_eq!(error(&long_name), "line 1: `name` is longer than the limit of 1024 bytes");
    assert_eq!(error(&" ".repeat((64 << 20) + 1)), "the definitions are larger than the limit of 64 MiB");
}
