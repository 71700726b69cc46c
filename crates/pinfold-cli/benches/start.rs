//! What it costs to start a sandbox, new or built ahead, and how much memory that takes. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use std::time::Duration;

use pinfold_testkit::bench::POLICIES;
use pinfold_testkit::turns::{self, Contender};
use pinfold_testkit::user::User;

const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc";
/// An agent's calls come far slower than this.
const BETWEEN_CALLS: Duration = Duration::from_millis(20);

fn main() {
    let users = POLICIES.map(|(name, policy)| (format!("pinfold, {name}"), User::installed(policy)));
    let first = &users[0].1;
    let peer = first.running(&format!("{BUBBLEWRAP} --bind {0} {0} true", first.workspace.display()));
    let peers = [("bubblewrap".to_owned(), peer), ("`true` alone".to_owned(), first.running("true"))];
    let ours = users.iter().map(|(name, user)| (name.clone(), user.running("pinfold run -- true")));
    turns::compare(peers.into_iter().chain(ours).collect(), 500, Duration::ZERO);

    let gateways = users.each_ref().map(|(_, user)| user.gateway());
    let ours = users.iter().zip(&gateways).map(|((name, _), (_, connect))| -> (String, Contender<'_>) {
        let mut connection = connect();
        let run = move || {
            connection.post("/v1/run", r#"{"command": ["true"]}"#);
            connection.expect(r#""exit_code":0"#);
        };
        (format!("`/v1/run`{}", name.trim_start_matches("pinfold")), Box::new(run))
    });
    let bare = ("`true` alone".to_owned(), first.running("true"));
    turns::compare([bare].into_iter().chain(ours).collect(), 200, BETWEEN_CALLS);

    println!("\n| Peak memory, MiB | `run` | `hook` |\n| --- | --- | --- |");
    for (name, user) in &users {
        let input = serde_json::json!({ "command": "git status --short && grep -rn main src | head" });
        let event = serde_json::json!({
            "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": input, "cwd": user.workspace,
        });
        user.write("../event", event.to_string());
        let [run, hook] = ["pinfold run -- true", "pinfold hook claude-code < ../event"].map(|it| user.peak_memory(it));
        println!("| {name} | {run:.1} | {hook:.1} |");
    }
}
