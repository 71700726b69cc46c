//! Everyday programs under `preset:coding`, for root and for an unprivileged user.

use std::process::Command;

use pinfold_testkit::{NOBODY, SYSTEM_PATH, Server, assert_has, need};

use crate::user::{CODING, User, finish};

#[test]
fn git_commits() {
    need!("git");
    for user in User::each() {
        user.write("pinfold.toml", CODING).commit_all();
        user.policy(CODING).write(
            "../home/.gitconfig",
            "[user]\nname = Zoë\nemail = z@example.invalid\n[http]\nextraHeader = SECRET\n",
        );
        user.write(".env", "SECRET").write("new.txt", "new");
        let script =
            "git checkout -qb topic; git add -A; git commit -qm second; git stash list; git gc -q; git config --list";
        assert!(!user.sh(&format!("pinfold run -- sh -ec '{script}'")).ok().contains("SECRET"));
        assert_eq!(user.sh("git show --name-only --format='%an %s'").ok(), "Zoë second\n\nnew.txt\n");
    }
}

#[test]
fn git_commits_in_a_linked_worktree() {
    need!("git");
    for user in User::each() {
        user.write("pinfold.toml", CODING).commit_all();
        user.sh("git worktree add -q ../linked; cd ../linked; pinfold adopt; echo x > new.txt").ok();
        user.sh("cd ../linked; pinfold run -- sh -ec 'git add -A; git commit -qm linked'").ok();
        assert_eq!(user.sh("git log -1 --format=%s linked").ok(), "linked\n");
        user.sh("cd ../linked; pinfold run -- unseen sh -c 'echo gitdir: elsewhere > .git'").failed();
        user.sh("cd ../linked; pinfold run -- unseen git config core.pager evil").failed();
    }
}

#[test]
fn git_commits_under_a_repo_rule_and_not_without() {
    need!("git");
    let Some(user) = User::with_sandbox() else { return };
    user.commit_all();
    let commit = "echo x >> src/main.py; pinfold run -- git commit -qm second src/main.py";
    user.policy("allow = ['exec', 'file.read:.']").sh(commit).exits(128);
    user.policy("allow = ['exec', 'file.read:.', 'repo:local']").sh(commit).ok();
}

#[test]
fn cargo_builds_and_runs() {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let sysroot = String::from_utf8(sysroot).unwrap().trim().to_owned();
    for mut user in User::each() {
        user.policy(CODING)
            .write("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n[dependencies]\nutil.path = 'util'");
        user.write("util/Cargo.toml", "[package]\nname = 'util'\nedition = '2024'")
            .write("util/src/lib.rs", "pub const N: u8 = 42;");
        user.write("src/main.rs", r#"fn main() { println!("{} {}", util::N, env!("BUILT")) }"#);
        user.write(
            "build.rs",
            r#"fn main() { println!("cargo::rustc-env=BUILT={}", std::fs::read("../outside/notes.txt").is_ok()) }"#,
        );
        let build = "pinfold run -- cargo build -q; pinfold run -- cargo run -q";
        let ran = if user.is_nobody {
            // Root's toolchain may be out of this user's reach, so it is mounted into the site for this command alone.
            need!("unshare", "setpriv");
            let path =
                format!("{}:{}:{SYSTEM_PATH}", user.path("../bin").display(), user.path("../rust/bin").display());
            user.set("PATH", path);
            user.write("../rust/.keep", "").take_ownership();
            let drop = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
            let script = format!("mount --bind '{sysroot}' ../rust; exec {drop} sh -ec '{build}'");
            finish(user.command("unshare").args(["--mount", "sh", "-ec", &script]), b"")
        } else {
            // With the user's own installation, rustup's proxies and all.
            let path = format!("{}:{}", user.path("../bin").display(), std::env::var("PATH").unwrap());
            user.set("PATH", path);
            for (name, value) in std::env::vars().filter(|(name, _)| name.starts_with("RUSTUP_")) {
                user.set(&name, value);
            }
            user.sh(build)
        };
        assert_eq!(ran.ok(), "42 false\n");
    }
}

#[test]
fn npm_tests() {
    need!("npm");
    for user in User::each() {
        user.write(
            "package.json",
            r#"{"name": "app", "version": "1.0.0", "scripts": {"test": "node test.js", "env": "cat .env"}}"#,
        );
        user.write(
            "test.js",
            "const fs = require('fs'); fs.writeFileSync('out', fs.readFileSync('.env')); console.log('passed')",
        );
        user.write(".env", "SECRET").policy(CODING);
        assert_has!(user.sh("pinfold run -- npm test").failed(), "EACCES");
        user.policy(&format!("{CODING}\n[programs.'npm test']\ngrant = ['file.read:.env']"));
        assert_has!(user.sh("pinfold run -- npm test").ok(), "passed");
        user.sh("pinfold run -- npm run env").failed();
        user.write("test.js", "console.log('passed')").policy(CODING);
        assert_has!(user.sh("pinfold run -- npm test").ok(), "passed");
    }
}

#[test]
fn python_runs_a_process_pool() {
    need!("python3");
    for user in User::each() {
        let code = "import getpass, multiprocessing as mp\nwith mp.Pool(2) as pool: print(sum(pool.map(abs, range(-4, 0))), bool(getpass.getuser()))";
        let ran = user.write("pool.py", code).policy(CODING).sh("pinfold run -- python3 pool.py");
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("10 True\n", ""));
    }
}

#[test]
fn curl_reaches_a_loopback_server_only_with_its_rule() {
    need!("curl");
    for user in User::each() {
        let server = Server::http();
        let curl = format!("pinfold run -- curl -sS http://127.0.0.1:{}/", server.port);
        let refusal = format!("pinfold: network:127.0.0.1:{} needs approval", server.port);
        assert_has!(user.policy(CODING).sh(&curl).exits(126).err, refusal);
        assert_has!(user.sh(&curl.replace("curl", "unseen curl")).failed(), refusal);
        assert!(server.heard().is_empty());
        assert_eq!(
            user.policy(&format!("{CODING}\nallow = ['network:127.0.0.1:{}']", server.port)).sh(&curl).ok(),
            "hello"
        );
    }
}

#[test]
fn root_works_in_another_users_folder_and_its_masks_still_hold() {
    let Some(user) = User::with_sandbox().filter(|_| pinfold_testkit::is_root()) else { return };
    user.write(".env", "SECRET").policy(CODING).shell(&format!("chown -R {NOBODY}:{NOBODY} .; chmod 700 ."));
    user.sh("pinfold run -- sh -ec 'echo x >> README.md; touch new; chown 1234 new'").ok();
    assert_has!(user.sh("pinfold run -- unseen cat .env").failed(), "Permission denied");
}
