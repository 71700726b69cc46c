//! How long a tool takes to classify, beside parsing its JSON. See `docs/classifier.md`.
//!
//! It takes a file of definitions, or else uses one of its own. The contenders take turns, so that whatever else the
//! machine does slows them alike.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use pinfold_classify::{Classifier, builtin, read_definitions};
use serde_json::{Deserializer, Value};

const ROUNDS: usize = 101;

const TOOL: &str = r#"{"name": "export_chart", "server": "reports",
    "description": "Draw a chart from a CSV file and save it as an image. The first row must hold the column names.",
    "inputSchema": {"type": "object", "required": ["source", "output"], "properties": {
        "source": {"type": "string", "description": "Path of the CSV file to read"},
        "output": {"type": "string", "description": "Where to save the image"},
        "columns": {"type": "array", "items": {"type": "string"}, "description": "The columns to draw"},
        "kind": {"enum": ["bar", "line"]}}}}"#;

/// What a hook pays, since each of its calls is the first of a new process.
const FIRST_CALLS: [(&str, fn()); 3] = [
    ("parse one tool's JSON", || parse(TOOL)),
    ("look up a built-in tool", || drop(black_box(builtin("Bash")))),
    ("parse and classify one tool", || {
        drop(black_box(Classifier::default().classify(&read_definitions(TOOL).unwrap())))
    }),
];

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let text = match words.as_slice() {
        [flag, which] if flag == "--first" => {
            return print!("{}", time(FIRST_CALLS[which.parse::<usize>().unwrap()].1));
        }
        [path] => std::fs::read_to_string(path).expect("the file of definitions can be read"),
        _ => TOOL.into(),
    };
    let tools = read_definitions(&text).unwrap();
    let warm = Classifier::default();
    warm.classify(&tools);
    report(
        &format!("For each of {} tools", tools.len()),
        ["parse its JSON", "classify", "classify, cached"],
        |which| {
            let took = match which {
                0 => time(|| parse(&text)),
                1 => time(|| Classifier::default().classify(&tools)),
                _ => time(|| warm.classify(&tools)),
            };
            took / tools.len() as f64
        },
    );

    let alone = |tool| (0..5).map(|_| time(|| Classifier::default().classify(tool))).fold(f64::MAX, f64::min);
    println!("The slowest tool alone, at its best of 5: {:.0} µs\n", tools.chunks(1).map(alone).fold(0.0, f64::max));

    report("First call of a process", FIRST_CALLS.map(|(name, _)| name), |which| {
        let output = Command::new(std::env::current_exe().unwrap()).args(["--first", &which.to_string()]).output();
        String::from_utf8(output.unwrap().stdout).unwrap().parse().unwrap()
    });
}

/// Prints a table. The first contender is the peer.
fn report(title: &str, names: [&str; 3], measure: impl Fn(usize) -> f64) {
    let mut times = names.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        times.iter_mut().enumerate().for_each(|(which, times)| times.push(measure(which)));
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("| {title} | Median, µs | 90th percentile, µs | × parsing |\n| --- | --- | --- | --- |");
    for (name, own) in names.iter().zip(&times) {
        let median = own[ROUNDS / 2];
        println!("| {name} | {median:.1} | {:.1} | {:.1} |", own[ROUNDS * 9 / 10], median / times[0][ROUNDS / 2]);
    }
    println!();
}

fn parse(text: &str) {
    Deserializer::from_str(text).into_iter::<Value>().for_each(|value| drop(black_box(value.unwrap())));
}

/// In microseconds.
fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64() * 1e6
}
