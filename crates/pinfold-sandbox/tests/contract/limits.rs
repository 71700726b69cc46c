use pinfold_sandbox::{Outcome, Status};
use pinfold_testkit::{assert_has, need, slowness};

use crate::subject::{Subject, Text, Tier, WORKSPACE};

/// What held the run to a limit. If it wasn't a cgroup, the outcome must say so.
fn means(s: &Subject, outcome: &Outcome, limit: &str) -> &'static str {
    let means = outcome.enforced.as_ref().unwrap().limits[limit];
    assert!(std::env::var("PINFOLD_TEST_MEANS").ok().is_none_or(|wanted| wanted == means), "{means}");
    assert_eq!(
        outcome.notes().contains(&format!("no cgroup could be made, so `{limit}`")),
        !means.starts_with("cgroup") && s.tier != Tier::Wasm
    );
    means
}

pub fn memory_is_limited(s: Subject) {
    need!("python3");
    let hog = "import time; held = b'x' * (150 << 20); time.sleep(1)";
    let outcome = s.python("[sandbox]\nmax_memory = '96MiB'", hog);
    assert_eq!((outcome.status, outcome.exit_code), (Status::OutOfMemory, 137));
    assert_has!(outcome.reason.unwrap(), "it needed more than 96.0 MiB (`max_memory`)");
    s.python("[sandbox]\nmax_memory = '1GiB'", hog).ok();
}

pub fn memory_is_limited_for_the_whole_tree(s: Subject) {
    need!("python3");
    // No one process is past the limit.
    let hog =
        &format!("import os, time; os.fork(); os.fork(); held = b'x' * (40 << 20); time.sleep({})", 2 * slowness());
    let outcome = s.python("[sandbox]\nmax_memory = '96MiB'", hog);
    let means = means(&s, &outcome, "max_memory");
    assert_eq!((outcome.status, outcome.exit_code), (Status::OutOfMemory, 137), "{means}");
    assert_has!(outcome.refused(), "max_memory");
    let control = s.python("[sandbox]\nmax_memory = '1GiB'", hog);
    control.ok();
    assert!(control.usage.peak_memory_bytes > Some(96 << 20));
    // Pages that a fork shares count once.
    s.python(
        "[sandbox]\nmax_memory = '96MiB'",
        "import os, time; held = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.2)",
    )
    .ok();
    let hidden = "import os, time\nfile = os.memfd_create('a')\nfor _ in range(200): os.write(file, bytes(1 << 20))\ntime.sleep(1)";
    assert_eq!(s.python("[sandbox]\nmax_memory = '96MiB'", hidden).status, Status::OutOfMemory);
}

pub fn temporary_files_count_as_memory(s: Subject) {
    let files = "head -c 200000000 /dev/zero > $TMPDIR/a";
    assert_ne!(s.sh("[sandbox]\nmax_memory = '32MiB'", files).exit_code, 0);
    s.sh("", files).ok();
}

pub fn processes_are_limited(s: Subject) {
    let crowd = &format!("for n in $(seq 30); do sleep {} & done; wait; echo all ran", 2 * slowness());
    let outcome = s.sh("[sandbox]\nmax_processes = 8", crowd);
    let means = means(&s, &outcome, "max_processes");
    assert!(outcome.exit_code != 0 && outcome.out().is_empty(), "{means}");
    assert_eq!(s.sh("[sandbox]\nmax_processes = 40", crowd).ok(), "all ran\n");
    s.sh("[sandbox]\nmax_processes = 1", "true").ok();
}

pub fn cpu_is_limited(s: Subject) {
    need!("python3");
    let code = "import os
has_affinity = hasattr(os, 'sched_setaffinity')
has_affinity and os.sched_setaffinity(0, range(os.cpu_count()))
sum(n for n in range(10_000_000))
print(has_affinity and len(os.sched_getaffinity(0)))";
    // Under emulation, starting Python is work enough.
    let code =
        &if s.tier == Tier::MicroVm || slowness() > 1 { code.replace("10_000_000", "0") } else { code.to_owned() };
    let outcome = s.python("[sandbox]\nmax_cpus = 0.1", code);
    if means(&s, &outcome, "max_cpus") == "affinity" {
        assert_eq!(outcome.ok(), "1\n");
    } else {
        // A slower machine only makes this more true.
        assert!(outcome.usage.cpu_ms >= 50 && outcome.usage.wall_ms >= 6 * outcome.usage.cpu_ms, "{:?}", outcome.usage);
    }
    let all = match s.tier {
        Tier::Wasm => "False\n".to_owned(),
        Tier::MicroVm => "1\n".to_owned(),
        _ => s.shell("taskset -c 0-1023 nproc"),
    };
    assert_eq!(s.python("", code).ok(), all);
}

pub fn file_size_is_limited(s: Subject) {
    let script = "head -c 200000 /dev/zero > big";
    let lift = if s.tier == Tier::Wasm { "" } else { "ulimit -f unlimited || true;" };
    let outcome = s.sh(&format!("{WORKSPACE}\n[sandbox]\nmax_file_size = '100KiB'"), &format!("{lift} {script}"));
    assert_has!(outcome.refused(), "max_file_size");
    assert_eq!(s.read("big").len(), 100 << 10);
    s.sh(WORKSPACE, script).ok();
    assert_eq!(s.read("big").len(), 200_000);
}

pub fn output_is_limited(s: Subject) {
    let (policy, script) = ("[sandbox]\nmax_output = '5B'", "printf 'éééé'; exit 3");
    let outcome = s.sh(policy, script);
    assert_eq!(
        (outcome.out(), outcome.truncated, outcome.exit_code, outcome.usage.output_bytes),
        ("éé".into(), true, 3, 8)
    );
    let control = s.sh("", script);
    assert_eq!((control.out(), control.truncated), ("éééé".into(), false));
    let flood = s.sh(policy, "yes");
    assert_eq!((flood.status, flood.out()), (Status::Stopped, "y\ny\ny".into()));
}
