//! The pure decision beside OPA, and a whole check beside a bare spawn. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use std::hint::black_box;

use pinfold::{Call, Guard, Verdict};
use pinfold_policy::{Caller, Conduct, Effect};
use pinfold_testkit::bench::POLICIES;
use pinfold_testkit::turns::{self, Contender, median};
use pinfold_testkit::user::User;
use serde_json::{Value, json};

const BATCH: usize = 100_000;
const COMMANDS: [&str; 4] = [
    "git status --short",
    "cat README.md | head -n 20",
    "cd src && python3 main.py > /dev/null 2>&1",
    "grep -rn main src | sort | uniq -c",
];

fn main() {
    println!(
        "| Decisions a second | OPA | pinfold | Ratio | With its reason in words | Ratio |\n{}|",
        "| --- ".repeat(6)
    );
    for rules in [10, 1000] {
        decide(rules, "src/main.py", Verdict::Allow);
        decide(rules, "area7/a.txt", Verdict::Deny);
    }
    check();
}

fn decide(rules: usize, path: &str, verdict: Verdict) {
    let (user, folders) = (User::new(), Vec::from_iter((0..rules).map(|number| format!("area{number}"))));
    let denies = Vec::from_iter(folders.iter().map(|folder| format!("file:{folder}")));
    let policy = user.load(format!("default = 'allow'\ndeny = {}", json!(denies))).unwrap();
    let effect = Effect::parse(&format!("file.read:{path}"), &user.workspace, policy.machine()).unwrap();
    let conduct = Conduct { effects: vec![(effect.clone(), None)], ..Conduct::default() };

    // OPA is given the path in names, and rules of the form that it can index.
    let rego = folders.iter().map(|folder| format!("deny if input.path[0] == \"{folder}\"\n"));
    user.write("p.rego", format!("package p\ndefault allow := false\nallow if not deny\n{}", String::from_iter(rego)));
    user.write("input.json", json!({ "path": Vec::from_iter(path.split('/')) }).to_string());
    let opa = |words: &str| -> Value {
        let mut command = std::process::Command::new("opa");
        command.args(words.split(' ')).args(["-d", "p.rego", "-i", "input.json", "data.p.allow"]);
        serde_json::from_slice(&command.current_dir(&user.workspace).output().expect("it needs `opa`").stdout).unwrap()
    };
    assert_eq!(opa("eval -f raw"), verdict == Verdict::Allow);

    let judge = || black_box(&policy).judge(Caller::agent("default"));
    let mut contenders: [Contender<'_>; 2] = [
        Box::new(|| (0..BATCH).for_each(|_| assert_eq!(judge().verdict(black_box(&effect)), verdict))),
        Box::new(|| (0..BATCH).for_each(|_| assert_eq!(judge().decide_call(black_box(&conduct)).verdict, verdict))),
    ];
    let mut rates = [const { Vec::new() }; 3];
    for _ in 0..3 {
        let report = opa("bench -f json --metrics=false");
        rates[0].push(report["N"].as_f64().unwrap() / report["T"].as_f64().unwrap() * 1e9);
        (1..).zip(turns::medians(&mut contenders, 1)).for_each(|(at, time)| rates[at].push(BATCH as f64 / time * 1e6));
    }
    let [peer, pure, worded] = rates.map(median);
    println!(
        "| {rules} rules, {verdict} | {peer:.0} | {pure:.0} | {:.0} | {worded:.0} | {:.1} |",
        pure / peer,
        worded / peer
    );
}

fn check() {
    let user = User::installed(POLICIES[2].1);
    let guard = &Guard::builder().folder(&user.workspace).environment(user.variables.clone()).build().unwrap();
    let check = |command| -> Contender<'_> {
        let call = Call::new("Bash", json!({ "command": command }));
        assert!(!guard.check(&call).effects.is_empty());
        Box::new(move || (0..100).for_each(|_| drop(black_box(guard.check(&call)))))
    };
    let times = turns::medians(&mut Vec::from_iter([user.running("true")].into_iter().chain(COMMANDS.map(check))), 200);
    println!("\n| | Median, µs | × `true` |\n| --- | --- | --- |\n| `true` alone | {:.0} | 1 |", times[0]);
    for (command, time) in COMMANDS.iter().zip(&times[1..]) {
        println!("| `{}` | {:.0} | {:.3} |", command.replace('|', "\\|"), time / 100.0, time / 100.0 / times[0]);
    }
}
