//! Input past a limit is refused by name, in little memory. Where it can be, the input is endless.

use pinfold_testkit::{assert_has, need};
use serde_json::json;

use crate::user::User;

/// What a process may allocate, in KiB: a few times the largest limit.
const CAP: &str = "ulimit -d 400000";

#[test]
fn endless_input_is_refused_at_each_way_in() {
    need!("python3");
    let Some(user) = User::with_sandbox() else { return };
    user.policy("default = 'allow'");
    for (command, said) in [
        ("pinfold validate --policy /dev/stdin", "4 MiB"),
        ("head -c 0 | pinfold validate --policy /dev/stdin", "it must be a file"),
        ("pinfold classify -", "64 MiB"),
        ("pinfold check --tools /dev/stdin", "64 MiB"),
        ("pinfold run --lang python -", "1 MiB"),
        ("pinfold hook claude-code", "64 MiB"),
        ("head -c 1G | pinfold check", "16 MiB"),
        ("head -c 1G | pinfold mcp", "64 MiB"),
        ("pinfold run --json -- cat | tail -c 2000", "\"truncated\":true"),
    ] {
        let ran = user.sh(&format!("{CAP}; tr '\\0' a < /dev/zero | {command}"));
        assert_has!(ran.out + &ran.err, said);
    }
}

#[test]
fn a_call_that_is_too_deep_or_too_large_is_denied_by_the_limit() {
    let user = User::new();
    user.policy("default = 'allow'\nunconfined = 'allow'");
    let nested =
        |open: &str, inner: &str, close: &str, depth| [&open.repeat(depth), inner, &close.repeat(depth)].concat();
    let (shell, python, sql) = (("Bash", "command"), ("run_python", "code"), ("run_sql", "sql"));
    let cases: [(_, &dyn Fn(usize) -> String, _); 9] = [
        (shell, &|size| "true\n".repeat(size * 10), "1 MiB"),
        (shell, &|size| nested("echo $(", "a", ")", size), "nest"),
        (shell, &|size| nested("( ", "true", " )", size), "nest"),
        (shell, &|size| "true && ".repeat(size / 10) + "true", "8192"),
        (shell, &|size| "echo".to_owned() + &" a".repeat(size * 2), "100000"),
        (python, &|size| nested("[", "1", "]", size), "nest"),
        (python, &|size| "1+".repeat(size) + "1", "nest"),
        (sql, &|size| format!("SELECT {}", nested("(", "1", ")", size)), "32"),
        (sql, &|size| format!("SELECT {}1", "1+".repeat(size)), "2000"),
    ];
    for ((tool, argument), text, said) in cases {
        let call = |size| json!({ "tool": tool, "arguments": { argument: text(size) } }).to_string();
        user.feed("pinfold check", call(2)).ok();
        assert_has!(user.feed(&format!("{CAP}; pinfold check"), call(100_000)).exits(1).out, said);
    }
    let deep = format!(r#"{{"tool": "Read", "arguments": {}}}"#, nested("[", "", "]", 100_000));
    assert_has!(user.feed(&format!("{CAP}; pinfold check"), deep).out, "recursion limit");
}
