//! The gateway as a service: reloading, limits, what it tells of itself, and shutting down.

use std::io::Write;
use std::sync::mpsc::channel;

use pinfold_testkit::user::{Background, User};
use pinfold_testkit::{assert_has, eventually, free_port, is_offline, need};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::gateway::{ASKING, Gateway, OPEN, SCHEMA};
use crate::http::{Reply, request, send};
use crate::script::{APIS, Api, read};

#[test]
fn a_changed_policy_is_taken_and_a_broken_one_leaves_the_last_in_force() {
    let user = User::new();
    user.write("base.toml", OPEN);
    let gateway = Gateway::of(user, "extends = ['base.toml']", "");
    let passes = || !gateway.turn(Api::Chat, false, &[read("db/schema/users.sql")]).text().contains("was not made");
    let health = || gateway.request("GET /healthz", "", "").is(200).json()["policy"].take();
    assert!(passes() && !gateway.operator().is_empty());
    gateway.user.write("base.toml", SCHEMA);
    eventually("the deny holds", || !passes());

    gateway.change("extends = ['other.toml']");
    assert!(!passes() && health() == "outdated");
    assert_has!(gateway.api("GET /v1/agents", gateway.operator(), Value::Null)["policy"]["error"], "other.toml");
    gateway.user.write("other.toml", OPEN);
    eventually("it is whole again", || passes() && health() == "ok");

    gateway.change(&format!("{SCHEMA}+headers = {{ key = 'dummy-key' "));
    assert!(gateway.journal().contains("pinfold.toml:") && !gateway.journal().contains("dummy-key"));
    gateway.change(SCHEMA);
    std::fs::remove_file(gateway.user.path("pinfold.toml")).unwrap();
    eventually("it is missed", || health() == "outdated");
    assert!(!passes());
}

#[test]
fn shutting_down_lets_a_stream_end_and_refuses_what_waits() {
    let mut gateway = Gateway::start(ASKING);
    let (stream, (open, gate)) = (Api::Chat.reply(true, &[read("src/main.py")]), channel());
    let (first, rest) = stream.split_at(stream.find("read_file").unwrap());
    let mut slow = gateway
        .relay(Api::Chat, Reply { chunks: vec![first.into(), rest.into()], gate: Some(gate), ..Reply::new(&stream) });
    let waiting = gateway.relay(Api::Chat, Reply::new(Api::Chat.reply(true, &[read("README.md")])));
    slow.until("fé.");
    kill_process(Pid::from_child(&gateway.process.0), Signal::TERM).unwrap();
    assert_has!(waiting.whole().text(), "nobody answered");
    assert!(std::net::TcpStream::connect(("127.0.0.1", gateway.port)).is_err());
    open.send(()).unwrap();
    assert_eq!(slow.whole().text(), stream);
    assert_eq!(gateway.process.0.wait().unwrap().code(), Some(0));
}

#[test]
fn shutting_down_waits_for_a_slow_store_to_charge_a_reply_whose_client_has_gone() {
    let mut gateway = Gateway::start(&format!("{OPEN}limits.max_tokens = 100_000"));
    let (stream, (_open, gate)) = (Api::Chat.reply(true, &[]), channel());
    let chunks = <[&str; 2]>::from(stream.split_at(stream.find("data: [DONE]").unwrap())).map(Into::into).into();
    let mut seen = gateway.relay(Api::Chat, Reply { chunks, gate: Some(gate), ..Reply::new(&stream) });
    seen.until("fé.");
    let store = std::fs::File::open(gateway.state_file("state.lock")).unwrap();
    store.lock().unwrap();
    drop(seen);
    kill_process(Pid::from_child(&gateway.process.0), Signal::TERM).unwrap();
    // Longer than a runtime's last tasks are given.
    std::thread::sleep(std::time::Duration::from_secs(4));
    drop(store);
    assert_eq!(gateway.process.0.wait().unwrap().code(), Some(0));
    let status: Value = serde_json::from_str(&gateway.user.sh("pinfold status --json").ok()).unwrap();
    assert!(status["budgets"][1]["used"].as_u64().unwrap() > 0, "{status}");
}

#[test]
fn what_is_too_large_silent_or_gone_gets_an_answer_that_says_so() {
    let gateway =
        Gateway::start(&format!("{OPEN}[providers.gone]\nurl = 'http://127.0.0.1:{}'\n+timeout = '1s'", free_port()));
    assert_has!(request(gateway.port, &Api::Chat.route(), &["content-length: 70000000"], "").is(413).text(), "64 MiB");
    assert_has!(
        gateway.request("POST /gone/v1/messages", "", "{}").is(502).text(),
        "can't be reached: Connection refused"
    );
    let (_open, gate) = channel();
    let silent = Reply { gate: Some(gate), ..Reply::new("{") };
    assert_has!(gateway.relay(Api::Chat, silent).is(502).text(), "silent for 1 seconds");
    let deep = format!("{{\"tools\": [{}{}]}}", "[".repeat(100_000), "]".repeat(100_000));
    gateway.request(&Api::Chat.route(), "", deep).is(200);
    let many = format!("{{\"tools\": [{}0]}}", "0,".repeat(10_000));
    assert_has!(gateway.request(&Api::Chat.route(), "", many).is(400).text(), "10000 tools at most");
}

#[test]
fn large_bodies_share_a_limit_that_keeps_out_no_small_one() {
    let gateway = Gateway::start(OPEN);
    let (route, spaces) = (Api::Chat.route(), vec![b' '; 63 << 20]);
    let large = zstd::encode_all(&[&spaces[..10 << 20], b"{}"].concat()[..], 0).unwrap();
    let ask = || request(gateway.port, &route, &["content-encoding: zstd"], &large).whole();
    let mut unfinished = Vec::new();
    let refusal = loop {
        let answer = ask();
        if answer.status() != 200 || unfinished.len() == 20 {
            break answer;
        }
        let mut upload = send(gateway.port, &route, &["content-length: 67000000"], "");
        // It is the upload that is refused, if its end is read while the other request has the room.
        upload.write_all(&spaces).ok();
        unfinished.push(upload);
    };
    assert!(unfinished.len() >= 8, "{}", unfinished.len());
    assert_has!(refusal.is(503).text(), "512 MiB of bodies at most");
    gateway.request(&route, "", "{}").is(200);
    drop(unfinished);
    eventually("there is room again", || ask().status() == 200);
}

#[test]
fn a_call_that_is_held_counts_towards_the_limit_for_all_bodies_and_text_does_not() {
    let (gateway, spaces) = (Gateway::start(OPEN), vec![b' '; 62 << 20]);
    let upload = |_| {
        let mut upload = send(gateway.port, &Api::Chat.route(), &["content-length: 67000000"], "");
        upload.write_all(&spaces).map(|()| upload).unwrap()
    };
    // They leave 16 MiB, and up to a socket's buffers more.
    let _unfinished = [(); 8].map(upload);
    for api in APIS {
        let stream = api.reply(true, &[read("README.md")]);
        let with_many = |piece: &str| {
            let event = stream.split_inclusive("\n\n").find(|event| event.contains(piece)).unwrap();
            let many = event.replace("data: {", &format!("data: {}{{", " ".repeat(1 << 20))).repeat(40);
            gateway.relay(api, Reply::new(stream.replace(event, &many))).is(200).text()
        };
        assert_has!(with_many("fé."), "read_file");
        let cut = with_many("READM");
        assert!(cut.contains("512 MiB of bodies at most") && !cut.contains("read_file"), "{cut:.2000}");
    }
}

#[test]
fn metrics_count_and_each_line_of_the_log_is_json() {
    let gateway = Gateway::start(SCHEMA);
    gateway.turn(Api::Anthropic, true, &[read("README.md"), read("db/schema/x"), read("db/schema/y")]);
    gateway.request("GET /\u{202e}%0A", "", "").whole();
    eventually("both are logged", || gateway.journal().contains("/model/v1/messages"));
    let metrics = gateway.request("GET /metrics", "", "").is(200).text();
    for line in [
        r#"pinfold_decisions_total{entry="model",verdict="deny"} 2"#,
        r#"pinfold_tokens_total{provider="model"} 70"#,
        r#"pinfold_requests_total{route="model",status="200"} 1"#,
        r#"pinfold_request_duration_seconds_count{route="model"} 1"#,
    ] {
        assert_has!(metrics, line);
    }
    let lines: Vec<Value> = gateway.journal().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["path"] == "/model/v1/messages" && line["status"] == 200));
    assert!(!gateway.journal().contains('\u{202e}'));
}

#[test]
fn it_does_not_start_on_what_it_cannot_serve() {
    let (user, taken) = (User::new(), pinfold_testkit::Server::http());
    let refusal = |options: &str| user.sh(&format!("pinfold serve {options}")).exits(2).err;
    user.write("pinfold.toml", OPEN);
    assert_has!(refusal("--listen 0"), "pinfold adopt");
    user.policy(OPEN);
    assert_has!(refusal(&format!("--listen {}", taken.port)), "can't listen on 127.0.0.1");
    for (policy, message) in [
        ("[providers.v1]\nurl = 'http://localhost'", "a route of the gateway's own"),
        ("[providers.a]\nurl = 'api.example.org'", "starts with https://"),
        ("[providers.a]\nurl = 'http://localhost'\nheaders.key = '${UNSET}'", "the variable UNSET"),
        ("[store]\nurl = 'mysql://localhost'", "starts with postgres://"),
    ] {
        user.write("pinfold.toml", policy);
        assert_has!(refusal("--listen 0"), message);
    }
}

#[test]
fn a_provider_is_reached_over_tls_and_through_a_proxy_only_if_its_certificate_is_trusted() {
    need!("openssl", "python3");
    if !is_offline() {
        return;
    }
    let site = User::new();
    site.shell(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
         for name in ca other; do $new -subj /CN=$name -keyout $name.key -out $name.crt 2> /dev/null; done
         $new -subj /CN=server -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt \
             -addext subjectAltName=DNS:model.invalid -addext basicConstraints=CA:FALSE 2> /dev/null",
    );
    let _proxy = Background(
        site.write("proxy.py", include_str!("../peers/tunnel.py")).start("exec python3 proxy.py").spawn().unwrap(),
    );
    eventually("the proxy listens", || std::net::TcpStream::connect("127.0.0.1:8099").is_ok());
    for (authority, status, text) in
        [("ca.crt", 200, "model.invalid:443 /base/v1/models"), ("other.crt", 502, "certificate")]
    {
        let mut user = User::new();
        user.set("SSL_CERT_FILE", site.path(authority)).set("HTTPS_PROXY", "http://127.0.0.1:8099");
        let gateway = Gateway::of(user, "[providers.far]\nurl = 'https://model.invalid/base/v1/'", "");
        assert_has!(gateway.request("GET /far/v1/models", "", "").is(status).text(), text);
    }
}
