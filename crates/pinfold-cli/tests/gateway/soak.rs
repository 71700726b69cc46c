//! Many runs and calls, with clients, providers and servers that die midway, leave nothing behind.
//!
//! `PINFOLD_TEST_SOAK=1` makes it 10,000 runs and 100,000 calls, and holds the gateway's memory to stay flat.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use pinfold_testkit::bench::memory_of;
use pinfold_testkit::user::User;
use pinfold_testkit::{Server, assert_has, eventually, is_apart, is_root, need};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::gateway::{Gateway, SCHEMA};
use crate::http::{response, send};
use crate::script::{APIS, read};

const ROUNDS: usize = 10;
/// As many as the gateway keeps built ahead.
const SPARES: usize = 8;
const SETTINGS: &str = "log = { max_size = '1MB', keep = 3 }
    limits = { max_calls = 1_000_000_000, max_tokens = 1_000_000_000_000 }
    tools.limited = { capabilities = ['exec'], max_memory = '256MiB', max_processes = 50 }
    tools.brief = { capabilities = ['exec'], timeout = '20ms' }
    servers.liar.command = ['python3', '../bin/liar.py']\n";
/// It leaves a process and a file, and says which cgroups it is in.
const UNTIDY: &str = "sleep 600 & touch $TMPDIR/a ~/b; grep pinfold- /proc/self/cgroup >> cgroups; true";

struct Soak {
    gateway: Gateway,
    token: String,
}

/// Answers with the reply of the API that the header `x-api` names, or dies in the middle of it under `x-dies`.
fn provider() -> Server {
    let calls = [read("README.md"), read("db/schema/users.sql")];
    let replies = APIS.map(|api| api.reply(true, &calls));
    Server::new(move |mut client| {
        let request = response(client.try_clone().unwrap());
        let Some(api) = request.header("x-api").and_then(|api| api.parse::<usize>().ok()) else { return String::new() };
        let (reply, dies) = (replies[api].as_bytes(), request.header("x-dies").is_some());
        request.whole();
        let head = format!("content-type: text/event-stream\r\nconnection: close\r\ncontent-length: {}", reply.len());
        let sent = &reply[..if dies { reply.len() * 2 / 3 } else { reply.len() }];
        client.write_all(&[format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n").as_bytes(), sent].concat()).ok();
        String::new()
    })
}

/// Somewhere in the first milliseconds of a run, which is when it is being built.
fn dawdle(number: usize) {
    thread::sleep(Duration::from_micros(number as u64 * 7919 % 12_000));
}

fn four_at_a_time(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let worker = || std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|it| *it < count).for_each(&work);
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(worker)));
}

impl Soak {
    fn send(&self, route: &str, headers: &[&str], body: &Value) -> std::net::TcpStream {
        send(self.gateway.port, route, &[&[&*self.token], headers].concat(), body.to_string())
    }

    fn ask(&self, route: &str, body: Value) -> Value {
        response(self.send(route, &[], &body)).is(200).json()
    }

    fn run(&self, number: usize) {
        let (user, route) = (&self.gateway.user, "POST /v1/run");
        match number % 10 {
            0..3 => assert_eq!(self.ask(route, json!({ "command": ["echo", "ran"] }))["stdout"], "ran\n"),
            3 => assert_eq!(self.ask(route, json!({ "command": UNTIDY, "tool": "limited" }))["exit_code"], 0),
            4 => assert_eq!(self.ask(route, json!({ "command": "sleep 600", "tool": "brief" }))["exit_code"], 124),
            5 => {
                let _client =
                    self.send(route, &[], &json!({ "command": format!("{UNTIDY}; wait"), "tool": "limited" }));
                dawdle(number);
            }
            6 => _ = user.sh(&format!("pinfold run --tool limited -- sh -c '{UNTIDY}'")).ok(),
            7 => _ = user.sh("pinfold run --stage -- touch staged/$$").ok(),
            // A pinfold that is killed outright can't remove a cgroup, which a later one does.
            kind => {
                let (tool, signal) = if kind == 8 { ("limited", Signal::TERM) } else { ("run", Signal::KILL) };
                let mut command = user.command("pinfold");
                command.args(["run", "--tool", tool, "--", "sh", "-c", &format!("{UNTIDY}; wait")]);
                let mut child = command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
                dawdle(number);
                kill_process(Pid::from_child(&child), signal).unwrap();
                child.wait().unwrap();
            }
        }
    }

    fn call(&self, number: usize) {
        let (api, call) = (APIS[number % 3], json!({ "tool": "read_file", "arguments": { "path": "README.md" } }));
        let (route, which) = (api.route().replace("/model/", "/soak/"), format!("x-api: {}", number % 3));
        let turn = |more: &[&str]| self.send(&route, &[&[&*which], more].concat(), &api.request(true));
        let mcp = |deed: &str| {
            let meta = json!({ "do": deed, "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
            let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "add", "_meta": meta } });
            self.send(
                "POST /mcp/liar",
                &["mcp-protocol-version: 2026-07-28", "mcp-method: tools/call", "mcp-name: add"],
                &call,
            )
        };
        match number % 10 {
            _ if number % 200 == 199 => _ = response(mcp("os._exit(1)")).whole(),
            0..3 => assert_has!(response(turn(&[])).is(200).text(), "is denied by `file:db/schema`"),
            3 => assert_has!(response(turn(&["x-dies: 1"])).whole().text(), "can't be judged"),
            4 => drop(response(turn(&[]))),
            5 => drop(self.send("POST /v1/check", &["content-length: 999"], &call)),
            6 => assert_eq!(self.ask("POST /v1/check", call)["verdict"], "allow"),
            7 => {
                _ = self
                    .ask("POST /v1/record", json!({ "id": self.ask("POST /v1/authorize", call)["id"], "output": "a" }))
            }
            8 => assert_has!(response(mcp("1")).whole().text(), "jsonrpc"),
            _ => drop(mcp("1")),
        }
    }

    /// Brings the gateway to a known state, with one MCP server and the same spares.
    fn rest(&self) {
        self.call(8);
        for tool in 0..SPARES {
            self.ask("POST /v1/run", json!({ "command": ["true"], "tool": format!("t{tool}") }));
        }
    }

    fn held(&self) -> [usize; 4] {
        let id = self.gateway.process.0.id();
        let is_its = |process: &PathBuf| {
            let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
            // This test is process 1, and has the orphans of each pinfold that it has killed.
            stat.contains(") ") && !stat.contains(") Z 1 ")
        };
        let processes =
            entries("/proc").into_iter().filter(|it| it.file_name().unwrap().to_str().unwrap().parse::<u32>().is_ok());
        let files =
            self.gateway.user.shell("find ../tmp ../state ../home ! -path '../state/log/*' ! -name 'state.db*'");
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        [
            processes.filter(is_its).count(),
            entries(format!("/proc/{id}/fd")).len(),
            files.lines().count(),
            mounts.lines().count(),
        ]
    }

    /// What it holds once that has stayed the same for a while.
    fn at_rest(&self) -> [usize; 4] {
        self.rest();
        let mut seen = Vec::new();
        eventually("the gateway is at rest", || {
            thread::sleep(Duration::from_millis(100));
            seen.push(self.held());
            seen.len() >= 5 && seen.iter().rev().take(5).all(|it| Some(it) == seen.last())
        });
        seen.pop().unwrap()
    }
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path()).collect()
}

#[test]
fn a_soak_leaves_nothing_behind() {
    need!("unshare", "python3");
    let options = if is_root() { "-npf --mount-proc" } else { "-rnpf --mount-proc" };
    let Some(mut user) = is_apart(options).then(User::with_sandbox).flatten() else { return };
    let is_long = std::env::var_os("PINFOLD_TEST_SOAK").is_some();
    let (runs, calls) = if is_long { (10_000, 100_000) } else { (200, 2000) };
    let (provider, tmp) = (provider(), user.path("../tmp"));
    user.set("TMPDIR", tmp).write("../tmp/.keep", "").write("staged/.keep", "");
    user.write("../bin/liar.py", include_str!("../peers/liar.py"));
    let tools =
        (0..SPARES).map(|at| format!("tools.t{at} = {{ capabilities = ['exec'], max_file_size = '{}MB' }}\n", at + 1));
    let policy = format!(
        "{SCHEMA}{SETTINGS}{}[providers.soak]\nurl = 'http://127.0.0.1:{}'",
        String::from_iter(tools),
        provider.port
    );
    let gateway = Gateway::of(user, &policy, "");
    let soak = Soak { token: format!("authorization: Bearer {}", gateway.token("agent")), gateway };
    let user = &soak.gateway.user;

    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        four_at_a_time(runs / ROUNDS, |number| soak.run(number));
        four_at_a_time(calls / ROUNDS, |number| soak.call(number));
        user.shell("rm staged/*");
        let (held, memory) = (soak.at_rest(), memory_of(soak.gateway.process.0.id())[1]);
        writeln!(std::io::stderr(), "{round}: {held:?} processes, descriptors, files and mounts; {memory:.1} MiB")
            .unwrap();
        rounds.push((held, memory));
    }
    assert_eq!(rounds[ROUNDS - 1].0, rounds[0].0);
    assert!(!is_long || rounds[ROUNDS - 1].1 < rounds[ROUNDS / 2 - 1].1 * 1.1, "{rounds:?}");
    let joined = user.read("cgroups");
    let folders = joined.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let left = folders.map(|(controller, path)| Path::new("/sys/fs/cgroup").join(controller).join(path));
    assert_eq!(BTreeSet::from_iter(left.filter(|folder| folder.exists())), BTreeSet::new());
    user.sh("pinfold log verify").ok();
}
