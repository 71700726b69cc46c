//! Budgets, trust, approvals, leaks and the log, as `pinfold run` and the operator's commands meet them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use pinfold_testkit::{Server, assert_has, need};
use serde_json::{Value, json};

use crate::user::{Background, CODING, User};

fn status(user: &User) -> Value {
    user.sh("pinfold status --json").json()
}

/// Makes a call that needs approval, and approves it.
#[track_caller]
fn approve(user: &User, call: &str) {
    let refusal = user.sh(call).exits(126).err;
    user.sh(refusal.split('`').find(|part| part.starts_with("pinfold approve")).unwrap()).ok();
}

#[test]
fn a_run_is_charged_for_its_files_and_bytes_when_it_exits() {
    for user in User::each() {
        user.policy("allow = ['exec', 'file:.', 'file:../outside']\nlimits = { max_files_created = 3, max_bytes_written = '1KB' }");
        let used = || json!([status(&user)["budgets"][0]["used"], status(&user)["budgets"][1]["used"]]);
        user.sh("pinfold run -- unseen sh -ec 'mkdir d; printf 12345 > d/a; printf 123 >> README.md; mv src/main.py d; echo x > $TMPDIR/t'").ok();
        assert_eq!(used(), json!([1, 8]));
        user.sh("pinfold run -- unseen sh -ec 'printf 12 > d/a; touch b ../outside/c'").ok();
        assert_eq!(used(), json!([3, 10]));
        user.sh("pinfold run -- cat README.md").ok();
        assert_has!(user.sh("pinfold run -- unseen true").exits(126).err, "`max_files_created = 3`");
        assert_has!(
            user.sh("pinfold status").ok().split_whitespace().collect::<Vec<_>>().join(" "),
            "files created session 3 3 0 100%"
        );
        user.sh("pinfold run --session next -- unseen sh -c 'head -c 2000 /dev/zero > big'").ok();
        user.sh("pinfold run --session next -- true").exits(126);
    }
}

#[test]
fn limits_hold_a_run_to_its_time_memory_file_size_and_output() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\nlimits = {{ max_memory = '32MiB', max_file_size = '1KB', max_output_chars = 3 }}"));
    user.sh("pinfold run -- tail /dev/zero").exits(137);
    user.sh("pinfold run -- sh -c 'head -c 2000 /dev/zero > big'").failed();
    assert_eq!(user.read("big").len(), 1000);
    let outcome = user.sh("pinfold run --json -- printf éééé").json();
    assert_eq!(json!([outcome["stdout"], outcome["truncated"]]), json!(["ééé", true]));
    user.policy(&format!("{CODING}\nlimits.max_time = '200ms'"));
    assert_has!(user.sh("pinfold run -- sleep 600").exits(124).err, "`max_time`");
    assert_has!(user.sh("pinfold run -- true").exits(126).err, "`max_time = '200ms'`");
}

#[test]
fn a_violation_lowers_trust_a_failed_test_does_not_and_the_kernel_holds_low_trust() {
    need!("curl");
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\n[trust]\nlock_after = 0"));
    user.sh("pinfold run -- false").exits(1);
    user.sh("pinfold run -- unseen rm README.md").failed();
    assert_eq!(status(&user)["trust"], 0.5);
    user.sh("pinfold run -- unseen touch a").ok();
    (0..3).for_each(|_| drop(user.sh("pinfold run -- unseen curl -s http://example.invalid").failed()));
    assert_eq!(status(&user)["trust"], 0.22);
    user.sh("pinfold run -- unseen touch b").failed();
    assert_eq!(user.sh("pinfold run -- cat README.md").ok(), "readme\n");
    user.sh("pinfold run -- unseen env PINFOLD_STATE_DIR=$PINFOLD_STATE_DIR pinfold reset").exits(2);
    assert_eq!(user.sh("pinfold reset --json").json()["trust"], 0.5);
    user.policy(&format!("{CODING}\ntrust.start = 0.7")).sh("pinfold run -- unseen rm README.md").ok();
}

#[test]
fn an_approved_call_gets_just_those_effects_in_its_sandbox() {
    need!("curl");
    let Some(user) = User::with_sandbox() else { return };
    let (asked, other) = (Server::http(), Server::http());
    user.policy(&format!("{CODING}\nask = ['network:127.0.0.1']\ndeny = ['file:../outside/.env']"))
        .write("../outside/other.txt", "SECRET")
        .write("../outside/.env", "SECRET");
    let call = "pinfold run -- sh -c 'cat ../outside/notes.txt; ls ../outside; unseen cat ../outside/other.txt; unseen touch ../outside/notes.txt'";
    approve(&user, call);
    let ran = user.sh(call).exits(1);
    assert_eq!((ran.out.as_str(), ran.err.lines().count()), ("OUTSIDE\nnotes.txt\nother.txt\n", 2), "{}", ran.err);
    user.sh(call).exits(126);

    let call = "pinfold run -- sh -c 'grep -rh \"\" ../outside; echo new > ../outside/new.txt'";
    approve(&user, call);
    assert_eq!((user.sh(call).ok().matches("SECRET").count(), user.read("../outside/new.txt").as_str()), (1, "new\n"));

    let call =
        format!("pinfold run -- sh -c 'curl -s 127.0.0.1:{}; unseen curl -s 127.0.0.1:{}'", asked.port, other.port);
    approve(&user, &call);
    assert_eq!((user.sh(&call).out.as_str(), other.heard().len()), ("hello", 0));
}

#[test]
fn the_queue_is_worked_from_the_command_line() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy("default = 'allow'\nask = ['exec:echo']");
    assert_has!(user.sh("pinfold approvals").ok(), "No call waits");
    user.sh("pinfold run -- echo \"$(printf 'a\\033[2J\\nb')\"").exits(126);
    let listed = user.sh("pinfold approvals").ok();
    assert!(
        listed.contains("asks  exec:echo") && !listed.contains('\u{1b}') && listed.trim().lines().count() == 4,
        "{listed:?}"
    );
    let id = user.sh("pinfold approvals --json").json()["id"].as_str().unwrap().to_owned();
    assert_has!(user.sh(&format!("cd ../outside; pinfold approve --always {id}")).ok(), "for always");
    assert_has!(user.sh("pinfold approvals --remembered").ok(), id);
    assert_eq!(user.sh(&format!("pinfold reject {id}; pinfold approvals --remembered --json")).ok().lines().count(), 1);
    assert_has!(user.sh("pinfold approve nothing").exits(2).err, "no call `nothing` waits");
}

#[test]
fn a_sandbox_that_can_read_a_trigger_counts_as_having_read_it() {
    need!("curl");
    let Some(user) = User::with_sandbox() else { return };
    let server = Server::http();
    let rule = "deny = [{ on = 'network', after = 'file.read:db/schema' }]";
    user.policy(&format!("{CODING}\nallow = ['network:127.0.0.1']\n{rule}\ntools.narrow.allow_filesystem = ['src']"));
    let fetch = |tool| user.sh(&format!("pinfold run --tool {tool} -- unseen curl -s 127.0.0.1:{}", server.port));
    assert_eq!(fetch("narrow").ok(), "hello");
    assert_has!(fetch("wide").failed(), "could have had `file.read:db/schema`");
    fetch("narrow").failed();
    assert_eq!((server.heard().len(), &status(&user)["after"]), (1, &json!(["file.read:db/schema"])));
}

#[test]
fn a_secret_is_redacted_from_a_stream_across_its_writes() {
    let Some(user) = User::with_sandbox() else { return };
    let script = "printf 'a gh'; sleep 0.1; printf p_a1B2a1B2a1; sleep 0.1; printf 'B2a1B2a1B2 b\\nghp_'; printf 'shop-12' >&2; sleep 0.1; printf 3456 >&2";
    user.write("leak.sh", script).policy(&format!("{CODING}\nsecrets.builtin = false"));
    assert_has!(user.sh("pinfold run -- sh leak.sh").ok(), "a1B2a1B2a1B2");
    user.policy(&format!("{CODING}\nsecrets.patterns = ['shop-[0-9]{{6}}']"));
    let ran = user.sh("pinfold run -- sh leak.sh");
    assert_eq!((ran.out.as_str(), ran.err.split("pinfold:").next()), ("a ghp_[REDACTED] b\nghp_", Some("[REDACTED]")));
    assert_eq!(user.sh("pinfold run --json -- sh leak.sh").json()["stdout"], ran.out);
}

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
fn an_approved_write_to_a_folder_does_not_open_what_it_holds() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).write("w.sh", "echo new > ../outside/notes.txt");
    for (shown, left) in [("../outside", "OUTSIDE\n"), ("../outside/notes.txt", "new\n")] {
        let call = format!("pinfold run -- sh -c 'touch {shown}; unseen sh w.sh; true'");
        approve(&user, &call);
        user.sh(&call).ok();
        assert_eq!(user.read("../outside/notes.txt"), left);
    }
}

#[test]
fn files_that_a_run_names_are_charged_wherever_they_are() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy("default = 'allow'\nlimits.max_files_created = 9");
    user.sh("pinfold run -- touch ../outside/a ../outside/b ../outside/notes.txt").ok();
    assert_eq!(status(&user)["budgets"][0]["used"], 2);
}

#[test]
fn nothing_is_suggested_from_a_log_that_has_been_edited() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).sh("pinfold run -- true && pinfold suggest").ok();
    user.sh("sed -i s/exec:true/network/ $(find $PINFOLD_STATE_DIR -name '*.jsonl')").ok();
    assert_has!(user.sh("pinfold suggest").exits(2).err, "can't be trusted");
}

#[test]
fn a_new_agent_can_change_branches_and_still_not_delete() {
    need!("git");
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\n[trust]\ngain = 0"));
    user.sh("git init -q . && git config user.name a && git config user.email a@b.c && git add README.md && git commit -qm a").ok();
    user.sh("git checkout -qb next && echo next > README.md && git commit -qam b && git checkout -q -").ok();
    user.sh("pinfold run -- git checkout -q next && echo more >> README.md && pinfold run -- git stash -q").ok();
    user.sh("pinfold run -- sh -c 'git gc -q; unseen rm README.md'").failed();
    user.write("list", "README.md").sh("pinfold run -- sh -c 'git gc -q; rm $(cat list)'").failed();
    assert_eq!(user.read("README.md"), "next\n");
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
fn a_run_says_when_its_output_has_been_redacted() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).write("url", "postgres://ann:hunter2@db");
    assert_has!(user.sh("pinfold run -- cat url").exits(0).err, "a password in a URL, which has been redacted");
    assert_eq!(user.sh("pinfold run -- cat README.md").exits(0).err, "");
}

#[test]
fn an_approved_call_can_make_move_and_remove_entries_of_a_closed_folder() {
    need!("tar");
    for user in User::each() {
        user.policy(CODING).sh("mkdir -p ../outside/d/e && chmod -R a+rwX ../outside").ok();
        for (command, left) in [
            ("tar cf ../outside/x.tar README.md", "d notes.txt x.tar"),
            ("mv ../outside/x.tar ../outside/y.tar", "d notes.txt y.tar"),
            ("rm -r ../outside/d", "notes.txt y.tar"),
            ("sh -c 'rm ../outside/y.tar && ! unseen rm -f ../outside/notes.txt'", "notes.txt"),
        ] {
            let call = format!("pinfold run -- {command}");
            approve(&user, &call);
            user.sh(&call).exits(0);
            assert_eq!(user.sh("echo $(ls ../outside)").ok().trim(), left);
        }
    }
}
