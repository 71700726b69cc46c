//! What a call costs with a million records behind it, beside one with none. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::process::Stdio;
use std::time::Instant;

use pinfold::{Call, Guard, Report};
use pinfold_testkit::Site;

/// Each call leaves two records, and an amount in each of two windows.
const CALLS: usize = 500_000;
const ROUNDS: usize = 300;

const RULES: &str = "allow = ['exec', 'file.read', 'file:.']\n";
const COUNTERS: &str = "limits = { per = '24h', max_calls = 1_000_000 }\nrates.'file.read' = '1000000/day'\n[trust]\n";

fn guard(site: &Site) -> Guard {
    let builder = Guard::builder().policy(site.path("pinfold.toml")).folder(&site.workspace);
    builder.environment(site.variables.clone()).build().unwrap()
}

fn call(guard: &Guard) {
    let authorization = guard.authorize(&Call::new("Read", serde_json::json!({ "file_path": "README.md" })));
    guard.record(authorization, Report::success("")).unwrap();
}

fn run(site: &Site) {
    let mut command = site.command(env!("CARGO_BIN_EXE_pinfold"));
    command.args(["run", "--policy", "pinfold.toml", "--", "cat", "README.md"]);
    assert!(command.stdin(Stdio::null()).stdout(Stdio::null()).status().unwrap().success());
}

/// The median of each of three contenders, which take turns, in microseconds.
fn race(work: impl Fn(usize)) -> [f64; 3] {
    let mut times = [const { Vec::new() }; 3];
    for (round, turn) in (0..ROUNDS).flat_map(|round| (0..3).map(move |turn| (round, turn))) {
        let (at, start) = ((round + turn * (1 + round / 3 % 2)) % 3, Instant::now());
        work(at);
        times[at].push(start.elapsed());
    }
    times.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e6)
}

fn main() {
    let sites = [COUNTERS, COUNTERS, ""].map(|counters| {
        let site = Site::default();
        site.write("pinfold.toml", [RULES, counters].concat());
        site
    });
    let old = guard(&sites[1]);
    (0..CALLS).for_each(|_| call(&old));
    assert!(old.verify_log().unwrap().records >= 2 * CALLS as u64);
    drop(old);
    sites[1].shell("sync");

    let runs = race(|at| run(&sites[at]));
    let guards = sites.each_ref().map(guard);
    let calls = race(|at| call(&guards[at]));
    println!("| Median, µs | No history | A million records | Ratio | No counters |\n| --- | --- | --- | --- | --- |");
    for (name, [new, old, plain]) in [("`authorize` and `record`", calls), ("`pinfold run`", runs)] {
        println!("| {name} | {new:.0} | {old:.0} | {:.2} | {plain:.0} |", old / new);
    }
}
