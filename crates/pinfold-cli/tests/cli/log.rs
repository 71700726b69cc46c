//! `log`, observing and `suggest`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use pinfold_testkit::{Server, assert_has, need};

use crate::user::{Background, CODING, User};

#[test]
fn log_filters_follows_and_verifies() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING)
        .sh("pinfold run -- true; pinfold run --agent ann --tool t -- cat README.md; pinfold run -- cat .env")
        .exits(126);
    for (filter, count) in [
        ("", 5),
        ("--agent ann", 2),
        ("--tool t", 2),
        ("--verdict deny", 1),
        ("--effect .env", 1),
        ("--since 1h -n 3", 3),
        ("--since 2999-01-01", 0),
        ("--session other", 0),
    ] {
        assert_eq!(user.sh(&format!("pinfold log {filter}")).ok().lines().count(), count, "{filter}");
    }
    let mut follower =
        Background(user.start("exec pinfold log --json --follow -n 1").stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    assert_has!(lines.next().unwrap().unwrap(), "\"seq\":5");
    user.sh("pinfold run -- echo later").ok();
    assert_has!(lines.next().unwrap().unwrap(), "exec:echo later");

    assert_has!(user.sh("pinfold log verify").ok(), "is whole: 7 records");
    user.shell("sed -i 's/\"verdict\":\"deny\"/\"verdict\":\"allow\"/' ../state/log/*/*.jsonl");
    assert_has!(user.sh("pinfold log verify").exits(1).out, "000001.jsonl:5: record 5 has been edited");
}

#[test]
fn observing_a_program_gives_a_policy_under_which_it_still_works() {
    need!("python3", "curl");
    for user in User::each() {
        let server = Server::http();
        let job = format!(
            "cat db/schema/users.sql ../outside/notes.txt; python3 src/main.py > out/a; rm out/a; curl -s 127.0.0.1:{}; echo $KEPT",
            server.port
        );
        user.write("job.sh", job).write("out/.keep", "").write("docs/other.md", "SECRET");
        user.policy("mode = 'observe'\nallow = ['exec']\ndeny = ['file:db/schema']");
        let ran = user.sh("KEPT=kept pinfold run -- sh job.sh").exits(0);
        assert_eq!(ran.out, "SECRET\nOUTSIDE\nhellokept\n");
        assert_has!(ran.err, "NOTHING IS ENFORCED");
        for effect in ["file.read:db/schema/users.sql", "file.write:out/a", "file.delete:out/a", "network:127.0.0.1"] {
            assert_has!(ran.err, format!("observed, and not enforced: {effect}"));
            assert_has!(user.sh("pinfold log --verdict deny").ok(), effect);
        }
        user.policy(&user.sh("pinfold suggest").ok());
        let ran = user.sh("pinfold run -- sh job.sh").exits(0);
        assert_eq!((ran.out.as_str(), ran.err.lines().count()), ("OUTSIDE\nhello\n", 1), "{}", ran.err);
        user.write("job.sh", "cat docs/other.md").sh("pinfold run -- sh job.sh").failed();
    }
}

#[test]
fn nothing_is_suggested_from_a_log_that_has_been_edited() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).sh("pinfold run -- true && pinfold suggest").ok();
    user.sh("sed -i s/exec:true/network/ $(find $PINFOLD_STATE_DIR -name '*.jsonl')").ok();
    assert_has!(user.sh("pinfold suggest").exits(2).err, "can't be trusted");
}

#[test]
fn a_suggestion_lets_a_build_make_its_output_anew() {
    let Some(user) = User::with_sandbox() else { return };
    let build = "pinfold run -- unseen sh -ec 'mkdir -p out; echo made > out/m; cat out/m'";
    user.policy("mode = 'observe'").sh(build).ok();
    let suggested = user.sh("rm -r out; pinfold suggest").ok();
    assert_eq!(user.policy(&suggested.replace("version = 1", "")).sh(build).ok(), "made\n", "{suggested}");
}

#[test]
fn a_suggestion_lets_a_move_happen_again_and_is_valid() {
    let Some(user) = User::with_sandbox() else { return };
    let work = "pinfold run -- unseen sh -ec 'mv src/main.py docs/; cat .env || true'";
    user.write("docs/a.md", "").write(".env", "").policy("mode = 'observe'").sh(work).ok();
    let suggested = user.sh("mv docs/main.py src; pinfold suggest").ok();
    user.policy(&suggested).sh(work).ok();
    assert!(user.has("docs/main.py") && !user.sh("pinfold validate").ok().contains("warning:"), "{suggested}");
}

#[test]
fn a_follower_is_told_of_records_that_rotation_has_dropped() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\nlog = {{ max_size = '1KB', keep = 1 }}")).sh("pinfold run -- true").ok();
    let mut command = user.start("exec pinfold log --follow 2>&1");
    let mut follower = Background(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    let id = follower.0.id();
    user.sh(&format!(
        "kill -STOP {id}; for _ in $(seq 12); do pinfold run -- true; done; pinfold run -- echo end; kill -CONT {id}"
    ))
    .ok();
    assert!(lines.take_while(|line| !line.contains("echo end")).any(|line| line.contains("records are missing")));
}

#[test]
fn the_last_records_are_found_from_the_end() {
    let user = User::new();
    user.policy("default = 'allow'\ndeny = ['file:db/schema']\nlog = { max_size = '8KB', keep = 99 }");
    for number in 0..60 {
        let path = if [3, 50].contains(&number) { "db/schema/users.sql" } else { "README.md" };
        let event = serde_json::json!({
            "hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": { "file_path": path }, "cwd": user.workspace,
        });
        user.feed("pinfold hook claude-code", event.to_string());
    }
    for (filter, count) in [("", 0), ("", 1), ("", 25), ("", 999), ("--verdict deny", 1), ("--verdict deny", 2)] {
        let last = user.sh(&format!("pinfold log {filter} -n {count}")).ok();
        assert_eq!(last, user.shell(&format!("pinfold log {filter} | tail -n {count}")));
        assert!(last.lines().count() >= count.min(60));
    }
    user.shell("sed -i 2s/^/x/ ../state/log/*/000001.jsonl");
    user.sh("pinfold log -n 5").ok();
    user.sh("pinfold log").exits(2);
}
