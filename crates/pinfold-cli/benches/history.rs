//! What a call costs with a million records behind it, beside one with none. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use pinfold::{Call, Guard, Report};
use pinfold_testkit::Site;
use pinfold_testkit::turns::{Contender, medians};
use pinfold_testkit::user::User;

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

fn main() {
    let sites = [COUNTERS, COUNTERS, ""].map(|counters| User::installed(&[RULES, counters].concat()));
    let old = guard(&sites[1]);
    (0..CALLS).for_each(|_| call(&old));
    assert!(old.verify_log().unwrap().records >= 2 * CALLS as u64);
    drop(old);
    sites[1].shell("sync");

    let runs = medians(&mut sites.each_ref().map(|site| site.running("pinfold run -- cat README.md")), ROUNDS);
    let calls =
        sites.each_ref().map(|site| guard(site)).map(|guard| -> Contender<'_> { Box::new(move || call(&guard)) });
    let calls = medians(&mut { calls }, ROUNDS);
    println!("| Median, µs | No history | A million records | Ratio | No counters |\n| --- | --- | --- | --- | --- |");
    for (name, times) in [("`authorize` and `record`", calls), ("`pinfold run`", runs)] {
        let (new, old, plain) = (times[0], times[1], times[2]);
        println!("| {name} | {new:.0} | {old:.0} | {:.2} | {plain:.0} |", old / new);
    }
}
