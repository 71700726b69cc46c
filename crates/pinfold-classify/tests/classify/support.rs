//! Short ways to write a tool, and to read what is made of it.

use pinfold_classify::{Classification, Classifier, Definition, PathUse, Role};
use serde_json::{Map, Value, json};

/// A tool whose arguments are written `name: description; …`. `name[]` is a list, and `name?` is optional.
pub fn tool(name: &str, description: &str, arguments: &str) -> Definition {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for argument in arguments.split("; ").filter(|argument| !argument.is_empty()) {
        let (head, description) = argument.split_once(": ").unwrap_or((argument, ""));
        let name = head.trim_end_matches(['[', ']', '?']);
        let schema = match head.contains("[]") {
            true => json!({ "type": "array", "items": { "type": "string" }, "description": description }),
            false => json!({ "type": "string", "description": description }),
        };
        properties.insert(name.into(), schema);
        required.extend((!head.ends_with('?')).then_some(name));
    }
    with_schema(name, description, json!({ "type": "object", "properties": properties, "required": required }))
}

pub fn with_schema(name: &str, description: &str, input_schema: Value) -> Definition {
    Definition { name: name.into(), description: description.into(), input_schema, ..Definition::default() }
}

pub fn served(server: &str, tool: Definition) -> Definition {
    Definition { server: Some(server.into()), ..tool }
}

pub fn classify(tool: &Definition) -> Classification {
    classify_all(std::slice::from_ref(tool)).remove(0)
}

pub fn classify_all(tools: &[Definition]) -> Vec<Classification> {
    Classifier::default().classify(tools).iter().map(|answer| Classification::clone(answer)).collect()
}

/// The capabilities, then each doubt with a question mark.
pub fn capabilities(answer: &Classification) -> String {
    let doubts = answer.doubts.iter().map(|doubt| format!("{doubt}?"));
    answer.capabilities.iter().map(ToString::to_string).chain(doubts).collect::<Vec<_>>().join(" ")
}

/// Each argument as `pointer=role`, in the order of the pointers.
pub fn roles(answer: &Classification) -> String {
    let spell = |role| match role {
        Role::Path(path) => uses(path),
        Role::Filter(path) => format!("filter+{}", uses(path)),
        other => format!("{other:?}"),
    };
    let mut roles: Vec<_> =
        answer.arguments.iter().map(|argument| format!("{}={}", argument.pointer, spell(argument.role))).collect();
    roles.sort();
    roles.join(" ")
}

fn uses(PathUse { reads, writes, deletes, is_tree, defaults_to_folder }: PathUse) -> String {
    let words =
        [(reads, "read"), (writes, "write"), (deletes, "delete"), (is_tree, "tree"), (defaults_to_folder, "default")];
    words.iter().filter_map(|(holds, word)| holds.then_some(*word)).collect::<Vec<_>>().join("+")
}

/// Holds a tool to exactly these capabilities and roles, with no doubts, and as a guess.
#[track_caller]
pub fn assert_is(tool: Definition, expected_capabilities: &str, expected_roles: &str) {
    let answer = classify(&tool);
    assert_eq!((&*capabilities(&answer), &*roles(&answer)), (expected_capabilities, expected_roles), "{}", tool.name);
    assert!((0.0..1.0).contains(&answer.confidence), "{}", tool.name);
}
