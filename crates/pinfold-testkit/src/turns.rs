//! Times things beside each other. They take turns, so that whatever else the machine does slows them alike.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub type Contender<'a> = Box<dyn FnMut() + 'a>;

/// Each one's times in microseconds, in rising order. A fifth as many rounds come first, to warm up. Each turn comes
/// after a `pause`.
pub fn race(contenders: &mut [Contender<'_>], rounds: usize, pause: Duration) -> Vec<Vec<f64>> {
    let (mut times, mut random) = (vec![Vec::new(); contenders.len()], 1_u64);
    for round in 0..rounds + rounds.div_ceil(5) {
        // The kernel clears a sandbox away after it has ended, at the cost of whoever is next, so the order varies.
        let mut waiting = Vec::from_iter(0..contenders.len());
        while !waiting.is_empty() {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let at = waiting.swap_remove((random >> 33) as usize % waiting.len());
            std::thread::sleep(pause);
            let start = Instant::now();
            contenders[at]();
            times[at].extend((round >= rounds.div_ceil(5)).then_some(start.elapsed().as_secs_f64() * 1e6));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    times
}

/// Each one's median, in microseconds.
pub fn medians(contenders: &mut [Contender<'_>], rounds: usize) -> Vec<f64> {
    race(contenders, rounds, Duration::ZERO).into_iter().map(median).collect()
}

pub fn median(mut all: Vec<f64>) -> f64 {
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

/// Runs it from spawn to exit, with no input or output. It must succeed.
pub fn running(mut command: Command) -> Contender<'static> {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    Box::new(move || assert!(command.status().unwrap().success(), "{command:?}"))
}

/// Prints a table of each one's time, and of its ratio to the first one's.
pub fn compare(contenders: Vec<(impl std::fmt::Display, Contender<'_>)>, rounds: usize, pause: Duration) {
    let (names, mut contenders): (Vec<_>, Vec<_>) = contenders.into_iter().unzip();
    let times = race(&mut contenders, rounds, pause);
    let percentile = |at: usize, percent: usize| times[at][times[at].len() * percent / 100] / 1000.0;
    println!("\n| | Median, ms | 90th percentile, ms | × {} |\n| --- | --- | --- | --- |", names[0]);
    for (at, name) in names.iter().enumerate() {
        let median = percentile(at, 50);
        println!("| {name} | {median:.2} | {:.2} | {:.2} |", percentile(at, 90), median / percentile(0, 50));
    }
}
