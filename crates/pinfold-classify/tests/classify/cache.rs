//! The same definitions get the same answer, and changed ones a new one.

use std::sync::Arc;

use pinfold_classify::{Classifier, Definition};
use serde_json::json;

use crate::support::{classify_all, served, tool};

fn tools() -> Vec<Definition> {
    let tools = [
        tool("copy", "Copy a file.", "source; destination"),
        tool("post", "Send a Slack message.", "channel; text"),
        tool("run", "Run a command.", "command; cwd"),
    ];
    tools.map(|tool| served("kit", tool)).into()
}

#[test]
fn a_definition_seen_before_is_not_classified_again() {
    let classifier = Classifier::default();
    assert!(Arc::ptr_eq(&classifier.classify(&tools())[0], &classifier.classify(&tools())[0]));
}

#[test]
fn any_change_to_a_tool_or_its_siblings_is_classified_afresh() {
    let changes: [fn(&mut Definition); 5] = [
        |tool| tool.name.push('x'),
        |tool| tool.description.push('x'),
        |tool| tool.server = None,
        |tool| tool.input_schema = json!({}),
        |tool| tool.annotations = json!({ "readOnlyHint": true }),
    ];
    let classifier = Classifier::default();
    let before = classifier.classify(&tools());
    for (change, place) in changes.iter().flat_map(|change| [(change, 0), (change, 1)]) {
        let mut changed = tools();
        change(&mut changed[place]);
        assert!(!Arc::ptr_eq(&before[0], &classifier.classify(&changed)[0]));
    }
}

#[test]
fn answers_depend_on_neither_the_run_nor_the_order_of_siblings() {
    let reversed: Vec<_> = tools().into_iter().rev().collect();
    let answers: Vec<_> =
        std::thread::spawn(move || classify_all(&reversed)).join().unwrap().into_iter().rev().collect();
    assert_eq!(answers, classify_all(&tools()));
}
