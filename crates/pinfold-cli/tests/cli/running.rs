use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use pinfold_testkit::{assert_has, eventually, processes_with, unique_sleep};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::user::{Background, CODING, User};

#[test]
fn the_exit_code_says_what_happened() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\nask = ['exec:mkdir']\ndeny = ['exec:touch']\ntools.slow.timeout = '100ms'\ntools.small.max_memory = '16MiB'"));
    user.sh("pinfold run -- sh -c 'exit 42'").exits(42);
    assert_has!(user.sh("pinfold run --tool slow -- sleep 600").exits(124).err, "ran past its `timeout` of 100ms");
    assert_has!(
        user.sh("pinfold run -- touch ran").exits(126).err,
        "exec:touch ran is denied by `exec:touch` (pinfold.toml:3)"
    );
    assert_has!(user.sh("pinfold run -- mkdir ran").exits(126).err, "needs approval");
    assert_has!(user.sh("pinfold run -- no-such-program").exits(127).err, "no such program");
    assert_has!(user.sh("pinfold run --tool small -- tail /dev/zero").exits(137).err, "max_memory");
    user.sh("pinfold run").exits(125);
    assert!(!user.has("ran"));
}

#[test]
fn json_gives_the_outcome() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy("default = 'allow'\ndeny = ['network', 'exec:git push']\nsandbox.max_output = '1KiB'");
    let ran =
        user.sh("pinfold run --json -- sh -c 'echo out; echo err >&2; unseen getent hosts example.invalid'").exits(2);
    let outcome = ran.json();
    assert_eq!(
        json!([outcome["status"], outcome["exit_code"], outcome["stdout"], outcome["stderr"]]),
        json!(["exited", 2, "out\n", "err\n"])
    );
    assert_eq!(outcome["usage"]["output_bytes"], 8);
    assert_eq!(outcome["violations"][0]["effect"], "network:example.invalid");
    assert_eq!(outcome["violations"][0]["rule"], json!({"text": "network", "file": "pinfold.toml", "line": 2}));
    assert_eq!(outcome["enforced"]["layers"], json!(["namespaces", "landlock", "seccomp"]));
    assert_eq!(outcome["enforced"]["judged_only"][0]["text"], "exec:git push");
    assert_eq!(ran.err, "");
    let denied = user.sh("pinfold run --json -- git push").exits(126).json();
    assert_eq!(json!([denied["status"], denied["decision"]["verdict"]]), json!(["denied", "deny"]));
}

#[test]
fn input_comes_from_a_pipe_or_a_file_and_what_is_unread_stays() {
    let Some(user) = User::with_sandbox() else { return };
    assert_eq!(user.feed("pinfold run -- wc -c", vec![b'x'; 1_000_000]).ok(), "1000000\n");
    user.write("../outside/lines", "one\ntwo\n");
    assert_eq!(user.sh("pinfold run -- cat /dev/stdin < ../outside/lines").ok(), "one\ntwo\n");
    assert_eq!(
        user.sh("{ pinfold run -- sh -c 'read a; echo 1 $a'; pinfold run -- true; cat; } < ../outside/lines").ok(),
        "1 one\ntwo\n"
    );
}

#[test]
fn a_redirected_file_is_not_handed_in() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\ndeny = ['file:db']"));
    let tamper = "sh -c 'echo x > /proc/self/fd/0' < pinfold.toml";
    user.sh(&format!("pinfold run -- unseen {tamper}"));
    assert_has!(user.read("pinfold.toml"), "preset:coding");
    user.sh("pinfold run -- sh -c 'cat /proc/self/fd/3/schema/users.sql' 3< db").failed();
    user.sh(tamper).ok();
    assert_eq!(user.read("pinfold.toml"), "x\n");
}

#[test]
fn output_streams_in_order_and_a_closed_reader_ends_the_writer() {
    let Some(user) = User::with_sandbox() else { return };
    let mut start = user.start("exec pinfold run -- sh -c 'echo first; read word; echo $word'");
    let mut child = Background(start.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "first");
    child.0.stdin.take().unwrap().write_all(b"second\n").unwrap();
    assert_eq!(lines.next().unwrap(), "second");

    assert_eq!(user.sh("pinfold run -- sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1").ok(), "1\n2\n3\n");
    assert_eq!(user.sh("pinfold run -- yes | head -1").ok(), "y\n");
}

#[test]
fn a_timeout_holds_though_nobody_reads_the_output() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\nsandbox.timeout = '200ms'"));
    // The second exits by itself, with its output still on the way.
    for command in ["yes", "head -c 100000 /dev/zero"] {
        let mut start = user.start(&format!("exec pinfold run -- {command}"));
        let mut child = Background(start.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        eventually("pinfold exits", || child.0.try_wait().unwrap().is_some());
        assert_eq!(child.0.wait().unwrap().code(), Some(124));
    }
}

#[test]
fn pinfold_cannot_be_suspended_away_from_its_sandbox() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\nsandbox.timeout = '1s'"));
    let mut start = user.start("exec pinfold run -- sh -c 'touch ready; sleep 600'");
    let mut child = Background(start.process_group(0).stderr(Stdio::null()).spawn().unwrap());
    eventually("the command runs", || user.has("ready"));
    kill_process(Pid::from_child(&child.0), Signal::TSTP).unwrap();
    eventually("pinfold exits", || child.0.try_wait().unwrap().is_some());
    assert_eq!(child.0.wait().unwrap().code(), Some(124));
}

#[test]
fn ending_pinfold_in_any_way_ends_the_whole_tree() {
    for user in User::each() {
        for (signal, code) in
            [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::HUP, Some(129)), (Signal::KILL, None)]
        {
            let sleep = unique_sleep();
            user.write(
                "tree.sh",
                format!("setsid sleep {sleep} & (trap '' INT TERM HUP; sleep {sleep} &); sleep {sleep}"),
            );
            let mut child =
                Background(user.start("exec env --default-signal pinfold run -- sh tree.sh").spawn().unwrap());
            eventually("the tree is up", || processes_with(&sleep) == 3);
            kill_process(Pid::from_child(&child.0), signal).unwrap();
            assert_eq!(child.0.wait().unwrap().code(), code);
            eventually("the tree is gone", || processes_with(&sleep) == 0);
        }
    }
}

#[test]
fn a_session_keeps_its_home() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\nsandbox.home = 'session'"));
    let look = |options| user.sh(&format!("pinfold run {options} -- sh -c 'cat ~/kept'"));
    user.sh("pinfold run --session one -- sh -c 'echo x > ~/kept'").ok();
    assert_eq!(look("--session one").ok(), "x\n");
    look("--session two").failed();
    look("--session one --agent other").failed();
}
