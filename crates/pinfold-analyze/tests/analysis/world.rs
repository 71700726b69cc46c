//! A workspace, a policy and some tools.

use std::sync::Arc;

use pinfold_analyze::{Catalog, Context, read_definitions};
use pinfold_policy::{Caller, Decision, Policy};
use pinfold_testkit::Site;
use serde_json::{Value, json};

/// Reads the workspace, writes `src` and `build`, and has denials of each kind.
pub const NARROW: &str = r#"
unconfined = "allow"
allow = ["file.read:.", "file:src", "file:build", "network:example.com", "network:*.example.org", "exec", "repo"]
deny = ["file:db/schema", "file:**/.env", "file:**/.env.*", "exec:git push", "exec:sudo"]
"#;
pub const OPEN: &str = "default = 'allow'";

const FILES: [&str; 11] = [
    ".env",
    "src/app/util.py",
    "src/my notes.txt",
    "src/.env.local",
    "db/schema_notes.md",
    "db/seeds/a.sql",
    "docs/guide.md",
    "build/out.txt",
    "build/lib/a.o",
    "package.json",
    "../home/.ssh/id_ed25519",
];
const REMOTE: &str =
    "[remote \"origin\"]\n\turl = https://example.com/team/app.git\n[alias]\n\tup = push -u\n\tlg = log --graph\n";

pub struct World {
    pub site: Site,
    pub policy: Arc<Policy>,
    pub sandboxed: bool,
    catalog: Catalog,
}

impl World {
    pub fn new(policy: &str) -> Self {
        let site = Site::default();
        FILES.iter().fold(&site, |site, name| site.write(name, "text\n"));
        site.link("docs/tables", "../db/schema").link("src/outside", site.path("../outside"));
        site.write(".git/config", REMOTE).write(".git/HEAD", "ref: refs/heads/main\n");
        let policy = Arc::new(site.load(policy).unwrap_or_else(|error| panic!("{error}")));
        let mut world = Self { site, policy, sandboxed: false, catalog: Catalog::default() };
        world.define(include_str!("tools.jsonl"));
        world
    }

    pub fn define(&mut self, definitions: &str) {
        self.catalog.add(&read_definitions(definitions).unwrap());
    }

    pub fn call(&self, tool: &str, arguments: &Value) -> Decision {
        let caller = Caller { tool: Some(tool), arguments, sandboxed: self.sandboxed, ..Caller::agent("default") };
        match (Context { policy: &self.policy, caller, folder: &self.site.workspace }).call(&self.catalog) {
            Ok(conduct) => self.policy.judge(caller).decide_call(&conduct),
            Err(error) => Decision::refusal(&error.to_string()),
        }
    }

    pub fn shell(&self, command: &str) -> Decision {
        self.call("Bash", &json!({ "command": command }))
    }
}
