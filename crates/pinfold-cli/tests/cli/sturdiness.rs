//! The state and the log under races, kills and a full disk.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::Instant;

use pinfold_testkit::{assert_has, need};
use serde_json::Value;

use crate::user::{CODING, User};

#[test]
fn sixty_four_processes_racing_for_a_hundred_calls_get_exactly_a_hundred() {
    for limit in ["limits.max_calls = 100", "rates.exec = '100/day'"] {
        let Some(user) = User::with_sandbox() else { return };
        user.policy(&format!("{CODING}\n{limit}"));
        let racer = "for call in 1 2 3; do pinfold run -- echo ran 2>&1 || true; done";
        let lines = user.sh(&format!("for racer in $(seq 64); do {racer} & done; wait")).ok();
        assert_eq!(
            (lines.lines().filter(|line| *line == "ran").count(), lines.matches("100 calls used").count()),
            (100, 92),
            "{lines}"
        );
        assert_eq!(user.sh("pinfold log verify --json").json()["records"], 292);
    }
}

#[test]
fn killing_it_at_any_moment_loses_no_record_of_a_call_that_ran() {
    let Some(user) = User::with_sandbox() else { return };
    user.write("ran/.keep", "").policy(&format!(
        "{CODING}\nlimits.max_calls = 9999\nrates.exec = '9999/day'\nlog.max_size = '8KB'\nlog.keep = 999\n[trust]"
    ));
    let (mut span, mut random) = (0.0, 1_u64);
    for number in 0..220 {
        let mut command = user.command("pinfold");
        let mut child =
            command.args(["run", "--", "touch", &format!("ran/{number}")]).stdin(Stdio::null()).spawn().unwrap();
        let start = Instant::now();
        // Every eleventh runs to its end, which tells how long a run takes on this machine just now.
        if number % 11 == 0 {
            assert!(child.wait().unwrap().success());
            span = start.elapsed().as_secs_f64();
            continue;
        }
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        std::thread::sleep(std::time::Duration::from_secs_f64(span * 1.1 * (random >> 40) as f64 / f64::from(1 << 24)));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    user.sh("pinfold log verify").ok();
    let allowed: Vec<Value> = user
        .sh("pinfold log --json --verdict allow")
        .ok()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let logged: HashSet<&str> = allowed.iter().map(|record| record["arguments"]["argv"][1].as_str().unwrap()).collect();
    let ran: Vec<String> = (0..220).map(|number| format!("ran/{number}")).filter(|name| user.has(name)).collect();
    assert!(ran.iter().all(|name| logged.contains(name.as_str())));
    let charged = user.sh("pinfold status --json").json()["budgets"][0]["used"].as_u64().unwrap() as usize;
    assert!(
        20 < ran.len() && ran.len() <= charged && charged <= logged.len() && ran.len() < 220,
        "{} {charged} {}",
        ran.len(),
        logged.len()
    );
}

#[test]
fn a_full_disk_denies_calls_and_destroys_nothing() {
    need!("unshare");
    let Some(user) = User::with_sandbox() else { return };
    user.write("pinfold.toml", "").write("../state/.keep", "");
    for policy in [CODING.to_owned(), format!("{CODING}\nlimits.max_calls = 999")] {
        let script = r#"
            export PINFOLD_POLICY=pinfold.toml
            mount -t tmpfs -o size=1m tmpfs ../state
            pinfold run -- true
            head -c 2000000 /dev/zero > ../state/filler 2> /dev/null || true
            ran=1
            while pinfold run -- sh -c 'exit 0' 2> ../refusal; do ran=$((ran + 1)); test $ran -lt 100; done
            rm ../state/filler
            pinfold log verify > /dev/null
            test "$(pinfold log --verdict allow | wc -l)" -ge $ran
            pinfold run -- true
            pinfold status --json | grep -q "\"used\":$((ran + 1)),\|\"budgets\":\[\]"
        "#;
        user.write("pinfold.toml", policy)
            .write("../full.sh", script)
            .sh("unshare --map-root-user --mount sh -e ../full.sh")
            .ok();
        assert_has!(user.read("../refusal"), "this call is denied, since pinfold's state or log can't be used");
    }
}
