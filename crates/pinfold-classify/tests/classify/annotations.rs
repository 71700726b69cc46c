//! MCP's hints may add a capability, and never remove one.

use pinfold_classify::Definition;
use serde_json::{Value, json};

use crate::support::{capabilities, classify, tool};

fn hinted(tool: &Definition, annotations: Value) -> Definition {
    Definition { annotations, ..tool.clone() }
}

/// Tools from the plain to the vague, so that some are near each bar.
fn tools() -> Vec<Definition> {
    let verbs = ["Get", "Update", "Delete", "Run", "Process"];
    let objects = ["file", "command", "table", "note", "session", "model", "queue", "package", "shape", "plan"];
    let of = |verb, object| tool(&format!("{verb}_{object}"), &format!("{verb} a {object}."), object);
    verbs.iter().flat_map(|verb| objects.map(|object| of(verb, object))).collect()
}

#[test]
fn no_hint_removes_a_capability_or_a_role() {
    for tool in tools() {
        let plain = classify(&tool);
        for bits in 0..8 {
            let hints =
                json!({ "readOnlyHint": bits & 1 > 0, "destructiveHint": bits & 2 > 0, "openWorldHint": bits & 4 > 0 });
            let answer = classify(&hinted(&tool, hints));
            assert!(plain.capabilities.iter().all(|given| answer.capabilities.contains(given)), "{}", tool.name);
            let is_kept = |doubt| answer.doubts.contains(doubt) || answer.capabilities.contains(doubt);
            assert!(plain.doubts.iter().all(is_kept), "{}", tool.name);
            assert_eq!(answer.arguments, plain.arguments);
        }
    }
}

#[test]
fn a_hint_tips_a_close_call_and_says_so() {
    for (hints, family) in [(json!({ "openWorldHint": true }), "network"), (json!({ "readOnlyHint": false }), "")] {
        let mut tipped = 0;
        for tool in tools() {
            let (plain, answer) = (classify(&tool), classify(&hinted(&tool, hints.clone())));
            for added in answer.capabilities.iter().filter(|given| !plain.capabilities.contains(given)) {
                assert!(added.name().starts_with(family) && !added.name().ends_with(".read"), "{added}");
                assert!(answer.evidence.contains(&format!("{added}: its annotations say so")));
                tipped += 1;
            }
        }
        assert!(tipped > 0, "{hints}");
    }
}

#[test]
fn the_protocol_s_defaults_add_nothing_to_a_plain_tool() {
    let defaults = json!({ "readOnlyHint": false, "destructiveHint": true, "openWorldHint": true });
    let reader = tool("read_text_file", "Read a local file.", "path");
    assert_eq!(capabilities(&classify(&hinted(&reader, defaults))), "file.read");
}
