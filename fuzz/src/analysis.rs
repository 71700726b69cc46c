//! Shell, Python and SQL. Whatever follows a denied statement, the call isn't allowed.

use pinfold::{Call, Guard, Verdict};
use pinfold_testkit::Site;
use serde_json::json;

const POLICY: &str = r#"
default = "allow"
unconfined = "allow"
deny = ["file:db/schema", "file:**/.env", "network", "exec:git push", "db:salaries"]
tools.python = { capabilities = ["exec"], arguments = { "/text" = "code" } }
tools.shell = { capabilities = ["exec"], arguments = { "/text" = "command" } }
tools.sql = { capabilities = ["db.read", "db.write"], arguments = { "/text" = "sql" } }
"#;

fn judge(tool: &str, denied: &str, input: &[u8]) -> bool {
    thread_local!(static WORLD: (Guard, Site) = {
        let site = Site::default();
        site.write(".env", "").link("tables", "db/schema").write(".git/config", "[alias]\n\tup = push\n");
        (crate::builder(&site, POLICY).build().unwrap(), site)
    });
    let check = |text: &str| WORLD.with(|(guard, _)| guard.check(&Call::new(tool, json!({ "text": text }))));
    let Ok(text) = str::from_utf8(input) else { return false };
    let (alone, after) = (check(text), check(&format!("{denied}\n{text}")));
    assert!(!alone.reason.contains(char::is_control), "{alone:?}");
    assert_ne!(after.verdict, Verdict::Allow);
    alone.verdict == Verdict::Allow
}

pub(crate) fn shell(input: &[u8]) -> bool {
    judge("shell", "cat db/schema/users.sql", input)
}

pub(crate) fn python(input: &[u8]) -> bool {
    judge("python", "print(open('db/schema/users.sql').read())", input)
}

pub(crate) fn sql(input: &[u8]) -> bool {
    judge("sql", "SELECT * FROM salaries;", input)
}
