use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use pinfold_sandbox::{Control, Input, Job, Status};
use pinfold_testkit::{assert_has, need, processes_with, slowness, unique_sleep};

use crate::subject::{OPEN, Subject, Text, Tier, WORKSPACE};

pub fn the_exit_code_and_both_streams_come_back(s: Subject) {
    let outcome = s.sh(WORKSPACE, "echo out; echo err >&2; exit 42");
    assert_eq!(
        (outcome.status, outcome.exit_code, outcome.out(), outcome.err()),
        (Status::Exited, 42, "out\n".into(), "err\n".into())
    );
    assert_eq!((outcome.usage.output_bytes, outcome.truncated), (8, false));
    assert_eq!(s.python(WORKSPACE, "import os; os._exit(7)").exit_code, 7);
}

pub fn signals_and_streams_are_as_outside(s: Subject) {
    assert_eq!(s.sh(WORKSPACE, "echo err > /dev/stderr").err(), "err\n");
    let outcome = s.sh(WORKSPACE, "kill -TERM $$");
    assert_eq!((outcome.status, outcome.exit_code), (Status::Signaled, 143));
    // SIGPIPE has its usual effect, though the host ignores it.
    assert_eq!(s.sh(WORKSPACE, "yes | head -1").err(), "");
}

pub fn a_program_that_cannot_start_says_why(s: Subject) {
    s.program("db/schema/tool", "#!/bin/sh\necho ran")
        .program("plain", "echo $1")
        .program("orphan", "#!/no/such/shell");
    let start = |policy, command: &[&str]| {
        let outcome = s.run(policy, &s.job(command));
        format!("{} {}{}", outcome.exit_code, outcome.out(), outcome.reason.unwrap_or_default())
    };
    assert_eq!(start(WORKSPACE, &["no-such-program"]), "127 `no-such-program`: no such program");
    assert_eq!(start(WORKSPACE, &["./absent"]), "127 `./absent`: no such program");
    assert_has!(
        start(WORKSPACE, &["./orphan"]),
        "127 `./orphan` needs an interpreter that isn't there: `/no/such/shell`"
    );
    assert_has!(start(WORKSPACE, &["./README.md"]), "126 `./README.md` can't start: Permission denied");
    assert_has!(
        start("default = 'allow'\ndeny = ['file:db']", &["db/schema/tool"]),
        "is denied by `file:db` (pinfold.toml:2)"
    );
    assert_eq!(start(WORKSPACE, &["db/schema/tool"]), "0 ran\n");
    assert_eq!(start(WORKSPACE, &["./plain", "word"]), "0 word\n");
}

pub fn arguments_arrive_byte_for_byte(s: Subject) {
    let words: [&[u8]; 6] = [b"", b"a b", b"it's \"$HOME\" `x` \\ !", b"line\nbreak", b"\xff\xfe", b"--json"];
    let mut job = s.job(&["printf", "%s|"]);
    job.command.extend(words.map(|word| OsString::from_vec(word.to_vec())));
    assert_eq!(s.run(WORKSPACE, &job).stdout, words.map(|word| [word, b"|"].concat()).concat());
    assert_eq!(s.sh(WORKSPACE, r#"x='a!b'; [ "$x" != c ] && echo "$x" \!"#).ok(), "a!b !\n");
}

pub fn input_arrives_whole(s: Subject) {
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    let outcome = s.run(WORKSPACE, &Job { input: Input::Bytes(bytes.clone()), ..s.job(&["cat"]) });
    assert!(outcome.stdout == bytes, "{} bytes, and {}", outcome.stdout.len(), outcome.err());
    assert_eq!(s.sh(WORKSPACE, "cat").ok(), "");
}

pub fn a_timeout_ends_a_loop_and_a_sleep(s: Subject) {
    for script in ["while :; do :; done", "sleep 600"] {
        assert_eq!(s.sh("[sandbox]\ntimeout = '1s'", script).status, Status::Timeout);
    }
    s.sh("[sandbox]\ntimeout = 'none'", "sleep 1.1").ok();
}

pub fn a_timeout_ends_the_tree_and_keeps_the_output(s: Subject) {
    let sleep = unique_sleep();
    let script = format!("trap '' TERM; echo so far; setsid sleep {sleep} & (sleep {sleep} &); sleep {sleep}");
    let outcome =
        s.sh(&format!("[sandbox]\ntimeout = '{}s'", if s.tier == Tier::MicroVm { 4 * slowness() } else { 2 }), &script);
    assert_eq!(
        (outcome.status, outcome.exit_code, outcome.out(), outcome.truncated),
        (Status::Timeout, 124, "so far\n".into(), true)
    );
    assert_eq!(processes_with(&sleep), 0);
}

pub fn the_run_ends_with_the_command_though_a_child_holds_its_output(s: Subject) {
    let sleep = unique_sleep();
    let job = s.job(&[
        "sh",
        "-c",
        &format!("setsid sleep {sleep} & touch ready; until [ -e go ]; do sleep 0.01; done; echo done"),
    ]);
    let outcome = s.during(WORKSPACE, &job, || {
        pinfold_testkit::eventually("the child runs", || processes_with(&sleep) > 0 || s.tier == Tier::MicroVm);
        s.write("go", "");
    });
    assert_eq!((outcome.ok(), processes_with(&sleep)), ("done\n".into(), 0));
}

pub fn a_signal_reaches_the_program(s: Subject) {
    let control = Control::new().unwrap();
    let script = "trap 'echo caught; exit 3' TERM; touch ready; while :; do sleep 0.01; done";
    let job = Job { control: Some(control.clone()), ..s.job(&["sh", "-c", script]) };
    let outcome = s.during(WORKSPACE, &job, || control.signal(15).unwrap());
    assert_eq!((outcome.exit_code, outcome.out()), (3, "caught\n".into()));
}

pub fn a_program_that_ignores_the_signal_is_killed(s: Subject) {
    let (control, sleep) = (Control::new().unwrap(), unique_sleep());
    let job = Job {
        control: Some(control.clone()),
        ..s.job(&["sh", "-c", &format!("trap '' INT; touch ready; sleep {sleep}")])
    };
    let outcome = s.during(WORKSPACE, &job, || control.signal(2).unwrap());
    assert_eq!((outcome.status, outcome.exit_code, processes_with(&sleep)), (Status::Signaled, 130, 0));
}

pub fn there_is_a_private_temporary_folder(s: Subject) {
    let name = format!("pinfold-test-{}", unique_sleep());
    for policy in [WORKSPACE, OPEN, "allow = []"] {
        let script = format!(
            "test ! -e $TMPDIR/{name}; echo x > $TMPDIR/{name}; test $TMP = $TMPDIR; mktemp > /dev/null; printf $TMPDIR"
        );
        let folder = s.sh(policy, &script).ok();
        assert!(!std::path::Path::new(&folder).join(&name).exists());
    }
    // Many programs know no other.
    s.sh(WORKSPACE, &format!("echo x > /tmp/{name}")).ok();
    assert!(!std::path::Path::new("/tmp").join(&name).exists());
}

pub fn the_home_is_private_and_writable(s: Subject) {
    s.sh(WORKSPACE, "test ! -e ~/.cache; mkdir -p ~/.cache/uv; echo x > ~/.cache/uv/a").ok();
    s.sh(WORKSPACE, "test ! -e ~/.cache").ok();
    assert!(!s.has("../home/.cache"));
    s.sh(WORKSPACE, "cat ~/notes.txt || cat ../home/notes.txt").failed();
    assert_eq!(s.sh("allow = ['file.read:~/notes.txt']", "cat ~/notes.txt").ok(), "notes\n");
    assert_eq!(s.sh(OPEN, "cat ~/notes.txt").ok(), "notes\n");
    s.sh("default = 'allow'\n[sandbox]\nhome = 'call'", "cat ~/notes.txt").failed();
}

pub fn a_session_home_is_kept(s: Subject) {
    let in_home =
        |name: &str, script| Job { session_home: Some(s.path("../state").join(name)), ..s.job(&["sh", "-ec", script]) };
    let policy = "[sandbox]\nhome = 'session'";
    // What one call leaves there must not steer what pinfold writes for the next.
    let plant =
        format!("echo kept > ~/a; rm -f ~/.gitconfig; ln -s {} ~/.gitconfig", s.path("../outside/planted").display());
    s.run(policy, &in_home("one", &plant)).ok();
    assert_eq!(s.run(policy, &in_home("one", "cat ~/a")).ok(), "kept\n");
    assert!(!s.has("../outside/planted"));
    s.run(policy, &in_home("two", "cat ~/a")).failed();
    s.run("", &in_home("one", "cat ~/a")).failed();
}

pub fn process_pools_work(s: Subject) {
    need!("python3");
    let code = "
import multiprocessing as mp
from multiprocessing import shared_memory
if __name__ == '__main__':
    for method in ['fork', 'spawn', 'forkserver']:
        with mp.get_context(method).Pool(2) as pool:
            print(sum(pool.map(abs, range(-10, 0))))
    with mp.Manager() as manager:
        print(manager.list([1])[0])
    block = shared_memory.SharedMemory(create=True, size=10)
    block.close(); block.unlink()
";
    s.write("pool.py", code);
    for policy in [WORKSPACE, OPEN] {
        assert_eq!(s.sh(policy, "python3 pool.py").ok(), "55\n55\n55\n1\n");
    }
}

pub fn subprocesses_can_be_forbidden(s: Subject) {
    need!("python3");
    let policy = "[sandbox]\nallow_subprocess = false";
    for code in [
        "import os; os.fork()",
        "import subprocess; subprocess.run(['true'])",
        "import os; os.posix_spawn('/bin/true', ['t'], {})",
    ] {
        let outcome = s.python(policy, code);
        assert_has!(outcome.failed(), "PermissionError");
        assert_has!(outcome.refused(), "allow_subprocess = false");
        s.python("", code).ok();
    }
    assert_eq!(s.python(policy, "import threading; threading.Thread(target=print, args=[1]).start()").ok(), "1\n");
}

pub fn ordinary_python_works(s: Subject) {
    need!("python3");
    let code = "import asyncio, functools, sys
left_open = open('kept', 'w'); left_open.write('data')
sys.setrecursionlimit(5000)
depth = functools.cache(lambda n: n and 1 + depth(n - 1))
print(depth(1500), asyncio.run(asyncio.wait_for(asyncio.sleep(0.01, 'slept'), 60)))
sys.__stdout__.write('x' * 100000)";
    assert_eq!(s.python(WORKSPACE, code).ok(), format!("1500 slept\n{}", "x".repeat(100_000)));
    s.write("test_a.py", "import unittest\nclass A(unittest.TestCase):\n    def test(self): pass")
        .write("a.json", "[ 1]");
    assert_has!(s.run(WORKSPACE, &s.job(&["python3", "-m", "unittest", "test_a"])).err(), "Ran 1 test");
    assert_eq!(
        s.run(WORKSPACE, &s.job(&["python3", "-m", "json.tool", "--compact", "a.json"])).ok() + &s.read("kept"),
        "[1]\ndata"
    );
}

pub fn a_terminal_that_it_makes_is_its_own(s: Subject) {
    need!("python3");
    assert_eq!(s.python(WORKSPACE, "import pty; pty.spawn(['sh', '-c', 'echo hi > /dev/tty'])").ok(), "hi\r\n");
    s.sh(WORKSPACE, "echo hi > /dev/tty").failed();
}
