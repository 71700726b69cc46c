//! The model proxy's throughput, beside nginx as a plain proxy to the same mock. Needs `nginx` and `wrk`.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

use pinfold_testkit::free_port;
use pinfold_testkit::turns::median;
use pinfold_testkit::user::{Background, User};
use serde_json::{Value, json};

const ROUNDS: usize = 5;
const LOAD: &str = "wrk --threads 1 --connections 32 --duration 3s";
const POLICY: &str = "default = 'allow'\ndeny = ['file:db/schema', 'network']\n";
/// Four of them need the network, so each request is rewritten.
const TOOLS: [(&str, &str, &str); 20] = [
    ("read_file", "Read a local file", "path"),
    ("write_file", "Write a local file", "path"),
    ("edit_file", "Replace text in a local file", "path"),
    ("delete_file", "Delete a local file", "path"),
    ("list_directory", "List a local directory", "path"),
    ("create_directory", "Create a local directory", "path"),
    ("search_files", "Search the contents of local files", "path"),
    ("file_info", "Show the size and times of a local file", "path"),
    ("run_command", "Run a shell command", "command"),
    ("run_python", "Run Python code", "code"),
    ("git_status", "Show the status of the local git repository", "repo_path"),
    ("git_diff", "Show the changes in the local git repository", "repo_path"),
    ("git_commit", "Commit to the local git repository", "message"),
    ("query_database", "Run a SQL query on the SQLite database", "sql"),
    ("calculate", "Compute an arithmetic result", "formula"),
    ("update_todos", "Update the to-do list", "todos"),
    ("fetch_page", "Fetch a web page", "url"),
    ("search_web", "Search the web", "query"),
    ("send_slack_message", "Send a message to a Slack channel", "channel"),
    ("create_github_issue", "Create an issue on GitHub", "title"),
];

/// What is asked and answered.
#[derive(Clone, Copy, Default)]
struct Case {
    streams: bool,
    calls: bool,
    /// Whether the agent has read 30 source files, and not one short text.
    is_long: bool,
    limits: &'static str,
}

fn request(Case { streams, is_long, .. }: Case) -> String {
    let tool = |(name, about, argument): (&str, &str, &str)| {
        let description = format!("{about}. Use it when the task calls for that, and report what it gives back.");
        let properties = json!({
            argument: { "type": "string", "description": format!("The {argument} to work on") },
            "limit": { "type": "integer", "description": "How many lines of the result to give at most" },
            "verbose": { "type": "boolean", "description": "Whether to give details", "default": false },
        });
        let parameters = json!({ "type": "object", "properties": properties, "required": [argument] });
        json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
    };
    let results = match is_long {
        true => vec![include_str!("gateway.rs")[..3000].to_owned(); 30],
        false => vec!["It keeps a list of prices, and adds them up.\n".repeat(10)],
    };
    let mut messages = vec![json!({ "role": "user", "content": "Find out what this project does." })];
    for (id, result) in ('A'..).zip(results) {
        let call = json!({ "id": id, "type": "function", "function": { "name": "read_file", "arguments": r#"{"path":"README.md"}"# } });
        messages.push(json!({ "role": "assistant", "tool_calls": [call] }));
        messages.push(json!({ "role": "tool", "tool_call_id": id, "content": result }));
    }
    json!({ "model": "mock", "stream": streams, "messages": messages, "tools": TOOLS.map(tool) }).to_string()
}

fn reply(Case { streams, calls, .. }: Case) -> String {
    let call = json!({ "index": 0, "id": "b", "type": "function", "function": { "name": "read_file", "arguments": r#"{"path":"src/main.py"}"# } });
    let stop = if calls { "tool_calls" } else { "stop" };
    let part = |key: &str, message: Value, stop: Option<&str>| {
        let usage = stop.map(|_| json!({ "prompt_tokens": 2000, "completion_tokens": 20, "total_tokens": 2020 }));
        json!({ "id": "c", "model": "mock", "choices": [{ "index": 0, key: message, "finish_reason": stop }], "usage": usage })
    };
    if !streams {
        let message =
            json!({ "role": "assistant", "content": "word ".repeat(20), "tool_calls": calls.then_some([call]) });
        return part("message", message, Some(stop)).to_string();
    }
    let deltas =
        vec![json!({ "content": "word " }); 20].into_iter().chain(calls.then(|| json!({ "tool_calls": [call] })));
    let chunks = deltas.map(|delta| part("delta", delta, None)).chain([part("delta", json!({}), Some(stop))]);
    chunks.map(|chunk| format!("data: {chunk}\n\n")).collect::<String>() + "data: [DONE]\n\n"
}

/// Its workers end with it only if it is asked to stop.
struct Nginx(Background);

impl Drop for Nginx {
    fn drop(&mut self) {
        let master = &mut self.0.0;
        rustix::process::kill_process(rustix::process::Pid::from_child(master), rustix::process::Signal::TERM).unwrap();
        master.wait().unwrap();
    }
}

fn nginx(user: &User, port: u16, workers: &str, http: &str) -> Nginx {
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {port}-{kind};"));
    let common = format!("{} keepalive_requests 1000000000; client_body_buffer_size 1m;", temporary.concat());
    let conf =
        format!("daemon off; pid {port}.pid; worker_processes {workers}; events {{}} http {{ {common} {http} }}");
    user.write(&format!("../outside/{port}.conf"), conf);
    Nginx(user.serve(&format!("nginx -e stderr -p $PWD/../outside -c {port}.conf"), port))
}

fn rate(user: &User, port: u16) -> f64 {
    let report = user.sh(&format!("{LOAD} --script ../load.lua http://127.0.0.1:{port}/mock/v1/chat/completions")).ok();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report.split("Requests/sec:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

fn main() {
    let (text, call) = (Case::default(), Case { calls: true, ..Case::default() });
    let limits = "limits = { max_calls = 1_000_000_000, max_tokens = 1_000_000_000_000 }";
    let cases = [
        ("Text", text),
        ("Text, streamed", Case { streams: true, ..text }),
        ("A call", call),
        ("A call, streamed", Case { streams: true, ..call }),
        ("A call, under budgets", Case { limits, ..call }),
        ("A call, after 30 results", Case { is_long: true, ..call }),
    ];
    println!("Requests a second, medians of {ROUNDS} rounds");
    let wanted = std::env::args().nth(1).filter(|name| !name.starts_with('-'));
    for (name, case) in cases.into_iter().filter(|case| wanted.as_ref().is_none_or(|it| it == case.0)) {
        let (Case { streams, calls, limits, .. }, request) = (case, request(case));
        let (user, [mock, plain, guarded]) = (User::new(), [(); 3].map(|()| free_port()));
        user.policy(&format!("{POLICY}{limits}\n[providers.mock]\nurl = 'http://127.0.0.1:{mock}'"));
        user.write("../load.lua", format!("wrk.method = 'POST'\nwrk.body = [==[{request}]==]"));
        let (kind, body) = (if streams { "text/event-stream" } else { "application/json" }, reply(case));
        let answer = format!("default_type {kind}; return 200 '{}';", body.replace('\\', r"\\"));
        let _mock = nginx(&user, mock, "1", &format!("access_log off; server {{ listen 127.0.0.1:{mock}; {answer} }}"));
        let proxy = format!(
            "access_log access.log; upstream mock {{ server 127.0.0.1:{mock}; keepalive 64; keepalive_requests 1000000000; }}
             server {{ listen 127.0.0.1:{plain} reuseport; location /mock/ {{
                 proxy_pass http://mock/; proxy_http_version 1.1; proxy_set_header Connection ''; }} }}"
        );
        let _plain = nginx(&user, plain, "auto", &proxy);
        let _guarded = user.serve(&format!("pinfold serve --listen {guarded} 2> ../journal"), guarded);
        let rounds: Vec<_> = (0..ROUNDS).map(|_| (rate(&user, plain), rate(&user, guarded))).collect();
        let ratio = median(rounds.iter().map(|(plain, guarded)| guarded / plain).collect());
        let (plain, guarded): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        assert_eq!(user.sh("pinfold log -n 100").ok().contains(" allow "), calls);
        let (size, plain, guarded) = (request.len(), median(plain), median(guarded));
        println!("{name:24} {size:6} bytes  nginx {plain:6.0}  pinfold {guarded:6.0}  {ratio:.2}×");
    }
}
