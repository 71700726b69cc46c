//! Times commands beside each other. They take turns, so that whatever else the machine does slows them alike.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Prints a table of each one's time, and of its ratio to the first one's. Their number must be prime.
pub fn compare(mut contenders: Vec<(String, Command)>, warm_up: usize, rounds: usize) {
    let mut times = vec![Vec::new(); contenders.len()];
    for round in 0..warm_up + rounds {
        // The kernel clears a sandbox away after it has ended, at the cost of whoever is next, so the order varies.
        let stride = 1 + round % (times.len() - 1);
        for at in (0..times.len()).map(|turn| (round + turn * stride) % contenders.len()).collect::<Vec<_>>() {
            let took = time(&mut contenders[at].1);
            times[at].extend((round >= warm_up).then_some(took));
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    let percentile = |at: usize, percent: usize| times[at][times[at].len() * percent / 100].as_secs_f64() * 1000.0;
    println!("| | Median, ms | 90th percentile, ms | × {} |\n| --- | --- | --- | --- |", contenders[0].0);
    for (at, (name, _)) in contenders.iter().enumerate() {
        let median = percentile(at, 50);
        println!("| {name} | {median:.2} | {:.2} | {:.2} |", percentile(at, 90), median / percentile(0, 50));
    }
}

fn time(command: &mut Command) -> Duration {
    let start = Instant::now();
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).status().unwrap();
    let took = start.elapsed();
    assert!(status.success(), "{command:?}");
    took
}
