//! A glob over a large tree beside `codex sandbox`, and opening files in a sandbox. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use std::time::{Duration, Instant};

use pinfold_testkit::bench::POLICIES;
use pinfold_testkit::turns::{self, median};
use pinfold_testkit::user::User;

const CODEX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/peers/node_modules/.bin/codex");

fn main() {
    if std::env::args().any(|word| word == "open") {
        let start = Instant::now();
        (0..5000).for_each(|_| drop(std::fs::File::open("src/main.py").unwrap()));
        return println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }
    glob();
    opens();
}

fn glob() {
    let user = User::installed("allow = ['exec', 'file.read', 'file:.']\ndeny = ['file:**/.env']");
    user.fill(50_000);
    let rules = format!("':root' = 'read'\n'{0}' = 'write'\n'{0}/**/.env' = 'deny'", user.workspace.display());
    user.write("../home/.codex/config.toml", format!("default_permissions = 'b'\n[permissions.b.filesystem]\n{rules}"));
    let ways = [("`codex sandbox`", format!("{CODEX} sandbox -P b --")), ("pinfold", "pinfold run --".to_owned())];
    let contenders = ways.map(|(name, start)| {
        let read = user.sh(&format!("{start} unseen cat README.md p3/m3/.env")).out;
        assert_eq!(read, "readme\n", "{name}");
        (name, user.running(&format!("{start} true")))
    });
    turns::compare(contenders.into(), 50, Duration::ZERO);
}

/// The program is this one, which times its own loop.
fn opens() {
    println!(
        "\n| 5,000 opens | Bare, ms | In the sandbox | Ratio | Ratio in the fallback |\n| --- | --- | --- | --- | --- |"
    );
    for (name, policy) in POLICIES {
        let user = User::installed(policy);
        user.shell(&format!("install '{}' ../bin/opens", std::env::current_exe().unwrap().display()));
        let mut times = [const { Vec::new() }; 3];
        for at in (0..3).cycle().take(3 * 21) {
            let start = ["", "pinfold run --", "restricted pinfold run --"][at];
            times[at].push(user.shell(&format!("{start} opens open")).trim().parse().unwrap());
        }
        let [bare, native, fallback] = times.map(median);
        println!("| {name} | {bare:.2} | {native:.2} | {:.2} | {:.0} |", native / bare, fallback / bare);
    }
}
