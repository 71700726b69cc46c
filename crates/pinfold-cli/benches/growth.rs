//! How time and memory grow when one thing is ten times its usual size. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use pinfold::{Call, Guard, Report};
use pinfold_testkit::bench::{POLICIES, memory_of};
use pinfold_testkit::turns::{self, Contender};
use pinfold_testkit::user::User;
use serde_json::{Value, json};

const CHECK: &str = "pinfold check < ../call";

fn main() {
    println!(
        "| What | Usual size | Time, ms | At ten times | Ratio | Memory, MiB | At ten times |\n{}|",
        "| --- ".repeat(7)
    );
    grow("Rules, in `run`", 1000, "pinfold run -- true", |user, count| {
        let rule = |at| {
            [
                format!("file:area{at}"),
                format!("file:**/*.k{at}"),
                format!("network:h{at}.test"),
                format!("exec:p{at} x"),
            ]
        };
        user.policy(&format!("default = 'allow'\ndeny = {}", Value::from_iter((0..count / 4).flat_map(rule))));
    });
    grow("Tools, in `classify`", 100, "pinfold classify ../tools", |user, count| {
        let schema = json!({ "properties": { "path": { "type": "string", "description": "The note's file" } } });
        let tool = |at| json!({ "name": format!("read_note_{at}"), "description": "Read a note from disk.", "inputSchema": schema });
        user.write("../tools", Value::from_iter((0..count).map(tool)).to_string());
    });
    grow("Files under a glob, in `run`", 50_000, "pinfold run -- true", |user, count| {
        user.policy("default = 'allow'\ndeny = ['file:**/.env']").fill(count);
    });
    grow("Lines of a script, in `check`", 1000, CHECK, |user, count| {
        let script = String::from_iter((0..count).map(|at| format!("cp src/main.py src/copy{at}.py\n")));
        user.write("../call", json!({ "tool": "Bash", "arguments": { "command": script } }).to_string());
    });
    grow("Bytes of an argument, in `check`", 1_000_000, CHECK, |user, count| {
        let arguments = json!({ "file_path": "a.txt", "content": "some text\n".repeat(count / 10) });
        user.write("../call", json!({ "tool": "Write", "arguments": arguments }).to_string());
    });
    grow("Records, in `log verify`", 10_000, "pinfold log verify", fill_log);
    grow("Records, in `log -n 20`", 10_000, "pinfold log -n 20", fill_log);
    connections(100);
}

fn fill_log(user: &User, records: usize) {
    let guard = Guard::builder().folder(&user.workspace).environment(user.variables.clone()).build().unwrap();
    for _ in 0..records / 2 {
        let call = Call::new("Read", json!({ "file_path": "README.md" }));
        guard.record(guard.authorize(&call), Report::success("")).unwrap();
    }
}

fn grow(name: &str, size: usize, command: &str, prepare: impl Fn(&User, usize)) {
    if std::env::args().nth(1).is_some_and(|wanted| !wanted.starts_with('-') && !name.starts_with(&wanted)) {
        return;
    }
    let users = [size, 10 * size].map(|size| {
        let user = User::installed(POLICIES[1].1);
        prepare(&user, size);
        user
    });
    let times =
        turns::medians(&mut users.each_ref().map(|user| turns::running(user.start(&format!("exec {command}")))), 9);
    row(name, size, &times, users.map(|user| user.peak_memory(command)));
}

/// Each connection has a request under way.
fn connections(count: usize) {
    let users = [(); 2].map(|()| User::installed(POLICIES[1].1));
    let gateways = users.each_ref().map(User::gateway);
    let mut contenders = [(0, count), (1, 10 * count)].map(|(at, count)| -> Contender<'_> {
        let mut all = Vec::from_iter((0..count).map(|_| gateways[at].1()));
        Box::new(move || {
            all.iter_mut().for_each(|it| it.post("/v1/check", r#"{"tool": "Read", "arguments": {"file_path": "a"}}"#));
            all.iter_mut().for_each(|it| it.expect(r#""verdict":"allow""#));
        })
    });
    let times = turns::medians(&mut contenders, 21);
    row("Connections, with a request on each", count, &times, gateways.each_ref().map(|it| memory_of(it.0.0.id())[0]));
}

fn row(name: &str, size: usize, times: &[f64], [memory, more_memory]: [f64; 2]) {
    let (time, longer) = (times[0] / 1e3, times[1] / 1e3);
    println!("| {name} | {size} | {time:.1} | {longer:.1} | {:.1} | {memory:.0} | {more_memory:.0} |", longer / time);
}
