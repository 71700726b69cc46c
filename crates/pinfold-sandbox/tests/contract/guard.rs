use pinfold_testkit::{assert_has, need, unique_sleep};

use crate::subject::{OPEN, Subject, Text, WORKSPACE};

const CODING: &str = "extends = ['preset:coding']";

pub fn the_policy_and_the_state_are_out_of_reach(s: Subject) {
    s.write("base.toml", "").write("../state/adopted", "SECRET").write("other.toml", "").write("../other/adopted", "");
    let policy = "extends = ['base.toml']\ndefault = 'allow'\n[tools.run]\ngrant = ['file']";
    for attempt in [
        "echo >> pinfold.toml",
        "rm pinfold.toml",
        "touch a; mv a base.toml",
        "cat ../state/adopted",
        "touch ../state/a",
    ] {
        s.sh(policy, attempt).failed();
    }
    s.sh(policy, "echo >> other.toml; mv a other.toml; rm other.toml; cat ../other/adopted; touch ../other/a").ok();
    // A state that doesn't exist yet can't be forged either.
    s.afresh().sh(OPEN, "mkdir -p ../state; touch ../state/adopted").failed();
}

pub fn hook_settings_are_neither_changed_nor_made(s: Subject) {
    s.write(".claude/settings.json", "{}").write("real/settings.json", "{}");
    for attempt in [
        "echo x > .claude/settings.json",
        "mv .claude moved",
        "mkdir .cursor; echo x > .cursor/hooks.json",
        "ln -s real .gemini",
        "mv real .gemini",
    ] {
        s.sh(OPEN, attempt).failed();
    }
    assert!(!s.has(".cursor/hooks.json") && !s.has(".gemini"));
    s.sh(OPEN, "echo x > .claude/notes; echo x > .cursor/rules; ln -s real other; mv real moved").ok();
}

pub fn gits_configuration_and_hooks_are_read_only_short_of_a_grant(s: Subject) {
    need!("git");
    s.write(".git/hooks/sample", "").commit_all();
    let attempts = s.possible(&[
        "git config core.pager evil",
        "echo >> .git/config",
        "echo evil > .git/hooks/pre-commit",
        "mv .git/ moved; mv moved .git",
    ]);
    attempts.iter().for_each(|attempt| drop(s.sh(CODING, attempt).failed()));
    assert_has!(s.sh(CODING, "echo ../src > .git/commondir").refused(), ".git/commondir");
    assert!(!s.has(".git/commondir"));
    attempts
        .iter()
        .for_each(|attempt| drop(s.sh(&format!("{CODING}\n[tools.run]\ngrant = ['file:.git']"), attempt).ok()));
}

pub fn the_environment_is_an_allowlist(mut s: Subject) {
    s.set("API_TOKEN", "SECRET").set("APP_MODE", "test").set("TZ", "UTC");
    let everything = s.sh(OPEN, "env; cat /proc/*/environ /proc/*/cmdline || true").ok();
    assert!(!everything.contains("SECRET") && !everything.contains("APP_MODE"), "{everything}");
    assert_has!(everything, "TZ=UTC");
    let passed = s.sh("[sandbox]\nenv = ['API_TOKEN', 'APP_*', 'NEW=a b']", "echo $API_TOKEN $APP_MODE $NEW").ok();
    assert_eq!(passed, "SECRET test a b\n");
}

pub fn a_toolchain_on_path_works_without_its_credentials(mut s: Subject) {
    s.program("../home/.tool/bin/tool", "#!/bin/sh\ncat \"${0%/*}/../lib/data\"")
        .write("../home/.tool/lib/data", "data");
    s.write("../home/.tool/credentials.toml", "SECRET");
    let path = format!("{}:/usr/bin:/bin", s.path("../home/.tool/bin").display());
    s.set("PATH", path);
    assert_eq!(s.sh(WORKSPACE, "tool").ok(), "data");
    for attempt in ["cat ../home/.tool/credentials.toml", "echo >> ../home/.tool/lib/data"] {
        s.sh(WORKSPACE, attempt).failed();
        s.sh(OPEN, attempt).ok();
    }
}

pub fn other_processes_are_out_of_reach(s: Subject) {
    let mut outside = s.command("sleep").arg(unique_sleep()).spawn().unwrap();
    let look = format!("kill -0 {0} || cat /proc/{0}/environ", outside.id());
    let outcome = s.sh(OPEN, &look);
    s.shell(&look);
    outside.kill().and_then(|()| outside.wait()).unwrap();
    outcome.failed();
    assert_eq!(s.sh(OPEN, "sleep 600 & kill $!; kill -9 1 || true; echo alive").ok(), "alive\n");
}

pub fn calls_that_could_undo_the_sandbox_are_refused(s: Subject) {
    need!("python3");
    let code = r#"
import ctypes, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def attempt(name, call):
    child = os.fork()
    if child == 0:
        os._exit(0 if call() >= 0 else 1)
    print(name, "works" if os.waitpid(child, 0)[1] == 0 else "refused")
attempt("unshare", lambda: libc.unshare(0x10000000))
attempt("packet", lambda: libc.unshare(0x50000000) or libc.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
attempt("mount", lambda: libc.unshare(0x10020000) or libc.mount(b"none", b"db", b"tmpfs", 0, None))
attempt("uevent", lambda: libc.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15))
"#;
    assert_eq!(s.python(OPEN, code).ok(), "unshare refused\npacket refused\nmount refused\nuevent refused\n");
    s.write("attempts.py", code);
    // Where namespaces are forbidden, only the last works outside.
    let outside =
        if s.shell("unshare -r true || echo").is_empty() { "unshare works\npacket works\nmount works\n" } else { "" };
    assert_has!(s.shell("python3 attempts.py"), format!("{outside}uevent works\n"));
    let status = s.sh(OPEN, "cat /proc/self/status").ok();
    assert_has!(status, "NoNewPrivs:\t1\nSeccomp:\t2");
    // Nothing in /proc can be written, not even what is the program's own.
    s.sh(OPEN, "echo x > /proc/self/comm").failed();
    s.shell("echo x > /proc/self/comm");
}
