//! `run --stage` and `run --dry-run`.

use pinfold_testkit::assert_has;
use serde_json::json;

use crate::user::{CODING, User};

const EDIT: &str = "sh -c 'sed -i s/1/2/ src/main.py; echo new > notes; rm README.md; cat notes'";

#[test]
fn a_dry_run_shows_a_diff_that_git_applies_and_changes_nothing() {
    for user in User::each() {
        let before = user.policy(CODING).listing();
        let shown = user.sh(&format!("pinfold run --dry-run -- {EDIT}")).ok();
        assert_has!(shown, "--- a/src/main.py\n+++ b/src/main.py\n@@ -1 +1 @@\n-print(1)\n+print(2)\n");
        assert_eq!((user.listing(), user.read("src/main.py")), (before, "print(1)\n".to_owned()));
        user.feed("git apply", shown.strip_prefix("new\n").unwrap()).ok();
        assert_eq!(
            (user.read("src/main.py") + &user.read("notes"), user.has("README.md")),
            ("print(2)\nnew\n".into(), false)
        );
    }
}

#[test]
fn allowed_changes_are_applied_and_listed() {
    for user in User::each() {
        let outcome = user.policy(CODING).sh(&format!("pinfold run --stage --json -- {EDIT}")).exits(0).json();
        let changes = [("README.md", "removed"), ("notes", "created"), ("src/main.py", "changed")];
        let changes = changes.map(|(path, kind)| json!({ "path": path, "kind": kind }));
        assert_eq!(outcome["staged"], json!({ "applied": true, "changes": changes }));
        assert_eq!(user.shell("cat src/main.py notes; ls ../state/runs"), "print(2)\nnew\n");
    }
}

#[test]
fn one_forbidden_change_drops_them_all() {
    let Some(user) = User::with_sandbox() else { return };
    user.write("script", "echo x > notes; echo x > $(echo yek.a | rev)");
    for (rules, why) in [
        // With no stage, a name that only a preset denies could be made.
        (CODING, "file.write:a.key is denied by `file:**/*.{pem,key"),
        ("default = 'allow'\nlimits.max_files_created = 1", "max_files_created"),
    ] {
        assert_has!(user.policy(rules).sh("pinfold run --dry-run -- sh script").exits(126).err, "would be dropped");
        assert_has!(user.sh("pinfold run --stage -- sh script").exits(126).err, why);
        assert!(!user.has("notes") && !user.has("a.key"));
    }
    user.policy("default = 'allow'\nlimits.max_files_created = 2").sh("pinfold run --stage -- sh script").ok();
    assert_has!(user.sh("pinfold run --stage -- unseen touch third").exits(126).err, "max_files_created");
    assert!(user.has("a.key") && !user.has("third"));
}

#[test]
fn a_run_that_is_cut_short_changes_nothing_and_one_that_fails_by_itself_does() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy("default = 'allow'\nsandbox.timeout = '1s'");
    assert_has!(
        user.sh("pinfold run --stage -- sh -c 'touch a; sleep 600'").exits(124).err,
        "its changes were dropped"
    );
    user.sh("pinfold run --stage -- sh -c 'touch b; exit 3'").exits(3);
    assert!(!user.has("a") && user.has("b"));
}

#[test]
fn git_commits_in_a_stage() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).commit_all();
    user.sh("pinfold run --stage -- sh -ec 'mv src lib; git add -A; echo x >> README.md; git commit -qam second; git gc -q'").ok();
    assert_eq!(user.shell("git fsck; git status --short; git log --format=%s; ls lib"), "second\nfirst\nmain.py\n");
}
