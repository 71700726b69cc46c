//! What the command's cgroup says of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, mem, thread};

use pinfold_wire::Farewell;

use super::machine::CGROUP;

/// With less than this left of `max_memory` for its code, a program that keeps fetching that gets nowhere.
const LEAST_CACHE: u64 = 8 << 20;
/// One whose own code runs for longer in a second is only slow.
const LEAST_WORK_MICROSECONDS: u64 = 100_000;
const FEW_FAULTS: u64 = 5;
/// Twice what a fault fetches. A program that goes through more pages for each is getting on with a file.
const PAGES_OF_A_FAULT: u64 = 64;
const SECONDS_OF_THRASHING: u32 = 5;

static HAS_THRASHED: AtomicBool = AtomicBool::new(false);

fn read(file: &str, key: &str) -> u64 {
    let text = fs::read_to_string(format!("{CGROUP}/{file}")).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
}

pub fn total() -> Farewell {
    Farewell {
        cpu: read("cpu.stat", "usage_usec "),
        peak_memory: read("memory.peak", ""),
        starved: read("memory.events", "oom_kill ") + u64::from(HAS_THRASHED.load(Ordering::SeqCst)),
        refused: read("pids.events", "max "),
        ..Farewell::default()
    }
}

/// The kernel kills nothing while it can still drop a page of the program's code, so a program at its limit may fetch
/// the same pages from the host for ever. This returns once it does, and the run then counts as out of memory.
pub fn wait_for_thrashing() {
    let mut counters =
        [("memory.stat", "pgmajfault ", 0), ("memory.stat", "pgsteal ", 0), ("cpu.stat", "user_usec ", 0)];
    let mut seconds = 0;
    while seconds < SECONDS_OF_THRASHING {
        thread::sleep(Duration::from_secs(1));
        let [faults, dropped, worked] = counters.each_mut().map(|(file, key, total)| {
            let earlier = mem::replace(total, read(file, key));
            total.saturating_sub(earlier)
        });
        let is_squeezed = || {
            let cache = read("memory.stat", "active_file ") + read("memory.stat", "inactive_file ");
            cache < LEAST_CACHE.min(read("memory.max", "") / 8)
        };
        let only_faults = faults >= FEW_FAULTS && (1..=faults * PAGES_OF_A_FAULT).contains(&dropped);
        seconds = if only_faults && worked < LEAST_WORK_MICROSECONDS && is_squeezed() { seconds + 1 } else { 0 };
    }
    HAS_THRASHED.store(true, Ordering::SeqCst);
}
