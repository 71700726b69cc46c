//! The console, in a real browser.

use pinfold_testkit::user::User;
use pinfold_testkit::{assert_has, find, is_offline, need};
use serde_json::json;

use crate::api::reading;
use crate::gateway::{Gateway, SCHEMA};
use crate::http::{response, send};

const MARKUP: &str = "<img src=hacked onerror='window.hacked=1'><script>window.hacked=1</script><b>\u{202e}";

#[test]
fn an_operator_approves_a_waiting_call_by_keyboard_and_markup_is_inert() {
    need!("chromium");
    let Some(mut user) = is_offline().then(User::with_peers).flatten() else { return };
    user.set("MARKUP", MARKUP);
    let gateway = Gateway::of(user, &format!("{SCHEMA}ask = ['tool:note*']\nlimits.max_calls = 10"), "");
    let (agent, name) = (gateway.token("'<b>ann'"), format!("note{MARKUP}"));
    gateway.api("POST /v1/authorize", &agent, reading("db/schema/<b>"));
    let asked = json!({ "tool": name, "arguments": { "text": MARKUP, MARKUP: [MARKUP] }, "tools": [{ "name": name }], "wait": true });
    let waiting = send(gateway.port, "POST /v1/authorize", &[&format!("x-pinfold-token: {agent}")], asked.to_string());

    let (chromium, url, operator) = (find("chromium").unwrap(), gateway.url(), gateway.operator());
    gateway
        .user
        .sh(&format!("node $DRIVERS/browser.cjs {} {url} {agent} {operator} \"$MARKUP\"", chromium.display()))
        .ok();
    assert_has!(response(waiting).is(200).json()["reason"], "a person has approved this call");
    assert_has!(
        gateway.request("GET /", "", "").is(200).header("content-security-policy").unwrap(),
        "frame-ancestors 'none'"
    );
}
