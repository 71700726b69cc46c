//! What one run leaves behind must not widen the next one's policy.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use pinfold_testkit::{Site, assert_has, is_root, need};

use crate::{expect, load};

const CODING: &str = "extends = ['preset:coding']";

#[test]
fn a_link_that_a_run_could_have_made_opens_no_toolchain() {
    let mut site = Site::default();
    site.program("../tools/bin/cargo", "").link("../way", "work").write("../outside/bin/tool", "");
    site.link(".cargo/registry", "../../outside")
        .link(".venv/bin", "../../outside/bin")
        .link("../cache/registry", "../outside");
    let path = format!("{}:{}", site.path("../tools/bin").display(), site.path("../way/.venv/bin").display());
    let (inside, beside) = (site.path(".cargo"), site.path("../cache"));
    site.set("PATH", path).set("CARGO_HOME", inside);
    expect(&load(&site, CODING), "ask file.read:../outside/notes.txt\nask file.read:../outside/bin/tool");
    site.set("CARGO_HOME", beside);
    expect(&load(&site, "allow = ['file:../cache']"), "deny file.read:../outside/notes.txt");
    expect(&load(&site, ""), "allow file.read:../outside/notes.txt");
}

#[test]
fn a_forged_git_file_opens_no_folder_above() {
    let mut site = Site::default();
    site.workspace = site.path("../outside/worktrees/p");
    site.write(".git", "gitdir: .")
        .write("gitdir", ".git")
        .write("../outside/HEAD", "")
        .write("../outside/objects/a", "");
    assert!(load(&site, CODING).repository().is_none());
}

#[test]
fn a_planted_file_hides_no_submodule() {
    let site = Site::default();
    site.write(".git/modules/libs/config", "")
        .write(".git/modules/libs/objects/config", "")
        .write(".git/modules/libs/a/config", "");
    expect(
        &load(&site, CODING),
        "
        deny  file.write:.git/modules/libs/a/hooks/pre-commit
        deny  file.write:.git/modules/libs/objects/config
        allow file.write:.git/modules/libs/a/index",
    );
}

#[test]
fn no_hooks_leaves_the_null_device_alone() {
    let site = Site::default();
    site.write(".git/config", "[core]\nhooksPath = /dev/null\n");
    expect(&load(&site, CODING), "allow file.write:/dev/null");
}

#[test]
fn closing_a_folder_hides_no_policy_and_no_worktree() {
    need!("git");
    let site = Site::default();
    site.commit_all();
    site.write("../home/.config/pinfold/pinfold.toml", "default = 'allow'\ndeny = ['file:src']")
        .shell("git worktree add -q inner");
    for folder in ["../home/.config", ".git/worktrees", ".git/worktrees/inner", "inner"] {
        let set_mode = |mode| fs::set_permissions(site.path(folder), PermissionsExt::from_mode(mode)).unwrap();
        set_mode(0o000);
        let loaded = site.load("allow = ['file:.']");
        set_mode(0o700);
        match loaded {
            Ok(policy) if is_root() => expect(&policy, "deny file.read:inner/src/main.py"),
            loaded => assert_has!(loaded.unwrap_err(), "Permission denied"),
        }
    }
}
