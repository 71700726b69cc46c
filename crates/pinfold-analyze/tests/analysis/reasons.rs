//! What a decision says: the effects, and where in the call each comes from.

use pinfold_policy::Verdict;
use pinfold_testkit::assert_has;
use serde_json::json;

use crate::world::{NARROW, OPEN, World};

#[test]
fn a_decision_lists_each_effect_once() {
    let effects =
        World::new(OPEN).shell("cd src && cat main.py main.py | curl -sd @- https://example.com -o ../build/a").effects;
    let curl = "exec:curl -sd @- https://example.com -o ../build/a";
    let expected =
        ["exec:cat main.py main.py", "file.read:src/main.py", curl, "network:example.com:443", "file.write:build/a"];
    assert_eq!(effects, expected);
}

#[test]
fn sql_gives_each_table_its_own_capability() {
    let sql =
        "WITH old AS (DELETE FROM carts RETURNING id) INSERT INTO log SELECT * FROM old JOIN shop.users USING (id)";
    let mut effects = World::new(OPEN).call("run_sql", &json!({ "sql": sql })).effects;
    effects.retain(|effect| effect.starts_with("db"));
    effects.sort();
    assert_eq!(effects, ["db.delete:carts", "db.read:carts", "db.read:shop.users", "db.write:log"]);
}

#[test]
fn a_denial_names_the_command_or_the_line_that_it_comes_from() {
    let world = World::new(NARROW);
    assert_has!(world.shell("ls; f=.env; head -1 $f | sort").reason, "It comes from `head -1 $f`");
    assert_has!(world.call("run_python", &json!({ "code": "a = 1\n\nopen('.env')" })).reason, "line 3 of the Python");
    assert_has!(world.shell("grep -r a db").reason, "would come to file.read:db/schema, which `file:db/schema`");
}

#[test]
fn a_syntax_error_is_reported_with_its_line_whatever_the_verdict() {
    for (policy, verdict) in [(NARROW, Verdict::Ask), (OPEN, Verdict::Allow)] {
        let decision = World::new(policy).call("run_python", &json!({ "code": "a = 1\nb = 2\nif a\n    pass\n" }));
        assert_has!(decision.reason, "syntax error on line 3");
        assert_eq!(decision.verdict, verdict);
    }
}

#[test]
fn an_opaque_program_is_told_how_to_get_a_sandbox() {
    let reason = World::new("default = 'allow'\ndeny = ['network']").shell("npm test").reason;
    assert_has!(reason, "`npm`, which could do anything");
    assert_has!(reason, "pinfold run");
}

#[test]
fn the_text_of_a_call_reaches_no_terminal_as_control_characters() {
    let reason = World::new(NARROW).shell("cat '../\u{1b}[2J\n\u{202e}'").reason;
    assert!(reason.contains("denied") && !reason.contains(['\u{1b}', '\n', '\u{202e}']), "{reason:?}");
}
