//! A tool is read in the light of its server's other tools, and of no others.

use pinfold_classify::Definition;

use crate::support::{capabilities, classify, classify_all, served, tool};

fn vague() -> Definition {
    tool("delete_item", "Delete an item.", "name")
}

fn database() -> [Definition; 3] {
    [
        tool("list_keys", "List the keys in the Redis database.", "pattern"),
        tool("get_value", "Get a value from the Redis database.", "key"),
        tool("set_value", "Set a value in the Redis database.", "key; value"),
    ]
}

fn tracker() -> [Definition; 3] {
    [
        tool("list_boards", "List the boards in Trello.", ""),
        tool("get_card", "Get a Trello card.", "card_id"),
        tool("add_comment", "Comment on a Trello card.", "card_id; text"),
    ]
}

fn among(server: &str, siblings: [Definition; 3]) -> Vec<Definition> {
    [vague()].into_iter().chain(siblings).map(|tool| served(server, tool)).collect()
}

#[test]
fn a_vague_tool_is_about_what_its_siblings_are() {
    assert_eq!(capabilities(&classify_all(&among("a", database()))[0]), "db.delete");
    assert_eq!(capabilities(&classify_all(&among("a", tracker()))[0]), "service.delete network");
}

#[test]
fn a_plain_tool_is_not_swayed_by_its_siblings() {
    let mut tools = among("a", tracker());
    tools[0] = served("a", tool("read_local_file", "Read a file from the local disk.", "path"));
    assert_eq!(capabilities(&classify_all(&tools)[0]), "file.read");
}

#[test]
fn servers_are_read_apart_and_answered_in_the_order_given() {
    let (first, second) = (among("b", database()), among("a", tracker()));
    let mixed: Vec<_> = first.iter().zip(&second).flat_map(|(a, b)| [a.clone(), b.clone()]).collect();
    let apart = classify_all(&first).into_iter().zip(classify_all(&second));
    assert_eq!(classify_all(&mixed), apart.flat_map(|(a, b)| [a, b]).collect::<Vec<_>>());
}

#[test]
fn a_prefix_in_the_name_stands_for_the_server() {
    let prefixed = |prefix: &str, tool: Definition| Definition { name: format!("{prefix}{}", tool.name), ..tool };
    for (own, other) in [("mcp__a__", "mcp__b__"), ("a/", "b/")] {
        let alone = prefixed(own, vague());
        let with = |prefix| [alone.clone()].into_iter().chain(database().map(|tool| prefixed(prefix, tool)));
        assert_eq!(capabilities(&classify_all(&with(own).collect::<Vec<_>>())[0]), "db.delete");
        assert_eq!(classify_all(&with(other).collect::<Vec<_>>())[0], classify(&alone));
    }
}
