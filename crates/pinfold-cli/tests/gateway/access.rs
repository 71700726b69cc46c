//! Who may do what.

use pinfold_testkit::user::User;
use pinfold_testkit::{assert_has, is_offline};
use serde_json::{Value, json};

use crate::gateway::{DOCUMENT, Gateway, OPEN};
use crate::http::{Reply, request};
use crate::script::{Api, read};

const ROLES: &str = "[roles.reader]\nallow = ['file.read:.']\n[roles.none]\n[agents]\nann = 'reader'\nbob = 'none'\n";

#[test]
fn an_agent_is_whom_its_token_says_and_the_token_goes_no_further() {
    let gateway = Gateway::of(User::new(), ROLES, "--agent bob");
    let (ann, asked) = (gateway.token("ann"), Api::Chat.request(false).to_string());
    let passes = |line: &str, headers: &[&str]| {
        gateway.provider.will(Reply::new(Api::Chat.reply(false, &[read("README.md")])));
        Api::Chat.calls(&request(gateway.port, line, headers, &asked).is(200).json()).len() == 1
    };
    let (route, key) = (Api::Chat.route(), "authorization: Bearer dummy-key");
    assert!(!passes(&route, &[key, "x-pinfold-agent: ann"]));
    assert!(passes(&route, &[key, &format!("x-pinfold-token: {ann}")]));
    assert!(passes(&route, &[key, &format!("x-api-key: {ann}")]));
    assert!(passes(&route.replace("/v1", &format!("/{ann}/v1")), &[key]));
    for heard in gateway.provider.heard() {
        assert!(heard.head.starts_with("POST /v1/chat") && heard.head.contains(key) && !heard.head.contains(&ann));
    }
    request(gateway.port, &route, &["x-pinfold-token: wrong"], &asked).is(401);
    request(gateway.port, &route, &["x-forwarded-for: 192.0.2.1"], &asked).is(401);
    gateway.request(&route, gateway.operator(), &asked).is(403);
    for route in ["check", "authorize"] {
        let claim = json!({ "tool": "read_file", "arguments": { "path": "README.md" }, "agent": "ann" });
        gateway.request(&format!("POST /v1/{route}"), &gateway.token("bob"), claim).is(403);
    }
    gateway.request("GET /v1/status?agent=bob", &ann, "").is(403);

    gateway.request(&format!("POST /modle{ann}/v1/messages"), "", "").is(404);
    request(gateway.port, "POST /model/v1/batches?key=dummy-key", &[key], "").is(403);
    assert_eq!(gateway.user.shell(&format!("grep -rlaE '{ann}|dummy-key' ../state ../journal || true")), "");
    assert_has!(gateway.journal(), r#""agent":"ann""#);
    assert_has!(gateway.user.sh("pinfold token create carl").exits(2).err, "isn't in [agents]: ann, bob");
}

#[test]
fn each_route_takes_the_tokens_that_its_description_says_and_no_others() {
    let gateway = Gateway::start(OPEN);
    let agent = gateway.token("ann");
    for (path, methods) in DOCUMENT["paths"].as_object().unwrap() {
        let (method, operation) = methods.as_object().unwrap().iter().next().unwrap();
        let line = format!("{} {}", method.to_uppercase(), path.replace("{id}", "x"));
        let takes = |who: &str| operation["security"].as_array().unwrap().iter().any(|it| it.get(who).is_some());
        for (who, token, refusal) in
            [("nobody", "", 401), ("agent", &agent, 403), ("operator", gateway.operator(), 403)]
        {
            let answer = gateway.request(&line, token, "").whole();
            let is_open = operation["security"] == json!([]);
            assert_eq!(answer.status() != refusal, takes(who) || is_open, "{line} as {who}: {}", answer.text());
            assert!(!answer.text().contains("nothing is at"));
        }
    }
    gateway.request("POST /mcp/any", "", "{}").is(401);
}

#[test]
fn a_revoked_token_stops_at_once_and_one_workspaces_token_is_nothing_in_another() {
    let gateway = Gateway::start("default = 'ask'");
    let tokens = ["ann", "ann", "bob", "bob"].map(|agent| gateway.token(agent));
    let statuses = || tokens.each_ref().map(|token| gateway.request("GET /v1/status", token, "").status());
    assert_eq!(statuses(), [200; 4]);
    gateway.user.sh(&format!("pinfold token revoke {}", tokens[0])).ok();
    assert_eq!(statuses(), [401, 200, 200, 200]);
    gateway.user.sh("pinfold token revoke bob").ok();
    gateway.user.sh("pinfold token revoke $(pinfold token list | cut -d' ' -f1)").ok();
    assert_eq!(statuses(), [401; 4]);
    gateway.user.sh("pinfold token revoke ann").exits(2);

    gateway.user.write("../outside/pinfold.toml", "default = 'ask'");
    let other = gateway.user.sh("pinfold token create --operator --policy ../outside/pinfold.toml").ok();
    gateway.request("GET /v1/log", other.trim(), "").is(401);
    gateway.user.sh("pinfold run --policy ../outside/pinfold.toml -- cat README.md").exits(126);
    let id = gateway.user.sh("pinfold approvals --json").json()["id"].take();
    assert_eq!(gateway.api("GET /v1/approvals", gateway.operator(), Value::Null)["approvals"], json!([]));
    gateway.request(&format!("POST /v1/approvals/{}/approve", id.as_str().unwrap()), gateway.operator(), "").is(404);
    let minting = json!({ "tool": "Bash", "arguments": { "command": "pinfold token create --operator" } });
    gateway.user.policy(OPEN).feed("pinfold check", minting.to_string()).exits(1);
}

#[test]
fn another_sites_page_and_a_rebound_name_are_refused() {
    let gateway = Gateway::start(OPEN);
    let status = |header: &str| request(gateway.port, &Api::Chat.route(), &[header], "{}").status();
    let refused = [
        "host: evil.example",
        "host: 127.0.0.1.evil.example",
        "host: 192.0.2.1",
        "origin: http://evil.example",
        "origin: null",
        "origin: http://127.0.0.1:1",
    ];
    assert_eq!(refused.map(status), [403; 6]);
    assert!(gateway.provider.heard().is_empty());
    assert_eq!(["host: localhost:1", "host: [::1]", &format!("origin: {}", gateway.url())].map(status), [200; 3]);
}

#[test]
fn off_loopback_or_under_a_name_everything_needs_a_token() {
    if !is_offline() {
        return;
    }
    for options in ["--listen 0.0.0.0:0", "--host guard.example"] {
        let mut user = User::new();
        user.set("REAL_KEY", "dummy-key");
        let gateway = Gateway::of(user, &format!("{OPEN}+headers.authorization = 'Bearer ${{REAL_KEY}}'"), options);
        let token = gateway.token("ann");
        for line in [&Api::Chat.route(), "GET /metrics"] {
            assert_eq!(["", &token].map(|token| gateway.request(line, token, "{}").status()), [401, 200]);
        }
        assert_eq!(gateway.provider.heard()[0].header("authorization"), Some("Bearer dummy-key"));
        request(gateway.port, "GET /healthz", &["host: guard.example"], "").is(if options.contains("--host") {
            200
        } else {
            403
        });
    }
}
