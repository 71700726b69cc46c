//! Finding the arguments in a JSON Schema of any shape and size.

use pinfold_classify::Classification;
use pinfold_policy::Capability;
use serde_json::{Map, Value, json};

use crate::support::{classify, roles, with_schema};

fn reader(schema: Value) -> Classification {
    classify(&with_schema("read_files", "Read local files.", schema))
}

fn path() -> Value {
    json!({ "type": "string", "description": "Path of the file to read" })
}

#[track_caller]
fn assert_partly_read(answer: &Classification) {
    assert!(answer.doubts.contains(&Capability::Exec) && answer.confidence <= 0.1, "{:?}", answer.doubts);
    assert!(answer.evidence.iter().any(|line| line.contains("too large to read in full")));
}

#[test]
fn arguments_are_found_inside_objects_and_arrays() {
    let files =
        json!({ "type": "array", "items": { "properties": { "path": path(), "limit": { "type": "integer" } } } });
    let schema = json!({ "properties": { "request": { "properties": { "files": files } } } });
    assert_eq!(roles(&reader(schema)), "/request/files/*/path=read");
}

#[test]
fn an_array_that_does_not_describe_its_items_holds_text() {
    assert_eq!(roles(&reader(json!({ "properties": { "paths": { "type": "array" } } }))), "/paths/*=read");
}

#[test]
fn references_are_followed() {
    let schema = json!({ "$ref": "#/$defs/Call", "$defs": {
        "Call": { "properties": { "file": { "$ref": "#/$defs/Path" } } },
        "Path": path(),
    } });
    assert_eq!(roles(&reader(schema)), "/file=read");
}

#[test]
fn a_reference_that_leads_nowhere_may_be_text() {
    for reference in ["#/$defs/Missing", "other.json"] {
        assert_eq!(roles(&reader(json!({ "properties": { "path": { "$ref": reference } } }))), "/path=read");
    }
}

#[test]
fn every_variant_counts() {
    for keyword in ["anyOf", "oneOf", "allOf"] {
        let variants = json!({ keyword: [path(), { "type": "array", "items": path() }, { "type": "null" }] });
        assert_eq!(roles(&reader(json!({ "properties": { "path": variants } }))), "/path/*=read /path=read");
    }
    let nullable = json!({ "properties": { "path": { "type": ["string", "null"] } } });
    assert_eq!(roles(&reader(nullable)), "/path=read");
}

#[test]
fn numbers_switches_and_choices_have_no_role() {
    let properties = json!({ "file": { "type": "integer" }, "path": { "type": "boolean" }, "dir": { "enum": ["up"] } });
    assert_eq!(roles(&reader(json!({ "properties": properties }))), "");
}

#[test]
fn a_type_that_is_padded_or_unknown_is_text() {
    for kind in
        [json!(" string "), json!("str"), json!("Path"), json!(""), json!(7), json!(null), json!(["file", "null"])]
    {
        assert_eq!(roles(&reader(json!({ "properties": { "path": { "type": kind } } }))), "/path=read", "{kind}");
    }
    assert_eq!(roles(&reader(json!({ "properties": { "paths": { "type": " Array" } } }))), "/paths/*=read");
    assert_eq!(roles(&reader(json!({ "properties": { "path": { "type": " integer " } } }))), "");
    assert_eq!(roles(&reader(json!({ "properties": { "path": { "type": "string", "enum": null } } }))), "/path=read");
}

#[test]
fn arguments_are_found_under_keys_that_the_caller_chooses() {
    let files = |map: Value| roles(&reader(json!({ "properties": { "files": map } })));
    assert_eq!(files(json!({ "type": "object", "additionalProperties": path() })), "/files/*=read");
    assert_eq!(files(json!({ "type": "object", "patternProperties": { "^[a-z]+$": path() } })), "/files/*=read");
    let entry = json!({ "properties": { "path": path() } });
    assert_eq!(files(json!({ "type": "object", "additionalProperties": entry })), "/files/*/path=read");
    assert_eq!(roles(&reader(json!({ "type": "object", "additionalProperties": path() }))), "/*=read");
    for open in [json!(true), json!(false), json!({})] {
        assert_eq!(
            roles(&reader(json!({ "properties": { "path": path() }, "additionalProperties": open }))),
            "/path=read"
        );
    }
}

#[test]
fn a_map_s_values_are_not_what_its_keys_are() {
    let text = json!({ "type": "string" });
    let map = |description| json!({ "type": "object", "description": description, "additionalProperties": text });
    let files = json!({ "properties": { "files": map("Maps each file's path to its content") } });
    assert_eq!(roles(&classify(&with_schema("write_files", "Write local files.", files))), "");
    let shell = json!({ "properties": { "command": text, "env": map("Environment variables for the command") } });
    assert_eq!(roles(&classify(&with_schema("shell", "Run a shell command.", shell))), "/command=Command");
}

#[test]
fn the_choices_of_an_action_each_count() {
    let can_delete = |actions: Value| {
        let schema = json!({ "properties": { "action": { "enum": actions }, "path": { "type": "string" } } });
        classify(&with_schema("files", "Manage local files.", schema)).capabilities.contains(&Capability::FileDelete)
    };
    assert!(can_delete(json!(["read", "write", "delete"])));
    assert!(!can_delete(json!(["read", "list"])));
}

#[test]
fn a_pointer_escapes_slashes_and_tildes() {
    assert_eq!(roles(&reader(json!({ "properties": { "~a/path": path() } }))), "/~0a~1path=read");
}

#[test]
fn a_docstring_describes_the_arguments_that_the_schema_does_not() {
    let description = "Show a file.\n\nArgs:\n    what (str): Path of the file to read";
    let answer = classify(&with_schema("show", description, json!({ "properties": { "what": { "type": "string" } } })));
    assert_eq!(roles(&answer), "/what=read");
}

#[test]
fn keywords_of_the_wrong_type_are_passed_over() {
    let odd = json!({ "properties": 3, "items": "x", "anyOf": 7, "$ref": [], "enum": null, "description": {} });
    let schema = json!({ "required": 1, "type": {}, "properties": { "path": path(), "zz": odd, "zy": false } });
    assert!(roles(&reader(schema)).starts_with("/path=read"));
}

#[test]
fn a_schema_that_holds_itself_is_read_once_round() {
    let node = json!({ "properties": { "path": path(), "more": { "items": { "$ref": "#/$defs/Node" } } } });
    let answer = reader(json!({ "$ref": "#/$defs/Node", "$defs": { "Node": node } }));
    assert_eq!(roles(&answer), "/path=read");
    assert_eq!(answer.doubts, []);
}

#[test]
fn references_that_double_at_each_step_are_cut_short() {
    let level = |n: usize| {
        let next = json!({ "$ref": format!("#/$defs/{}", n + 1) });
        (n.to_string(), json!({ "properties": { "a": next, "b": next } }))
    };
    let levels: Map<_, _> = (0..64).map(level).collect();
    let answer = reader(json!({ "properties": { "path": path(), "tree": { "$ref": "#/$defs/0" } }, "$defs": levels }));
    assert_eq!(roles(&answer), "/path=read");
    assert_partly_read(&answer);
}

#[test]
fn a_schema_too_wide_to_read_leaves_doubts() {
    let properties: Map<_, _> = (0..50_000).map(|n| (format!("file_{n}"), path())).collect();
    assert_partly_read(&reader(json!({ "properties": properties })));
}

#[test]
fn a_schema_too_deep_to_read_leaves_doubts() {
    let deep = (0..40).fold(path(), |inner, _| json!({ "properties": { "level".repeat(10): inner } }));
    assert_partly_read(&reader(deep));
}
