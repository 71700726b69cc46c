use pinfold_testkit::{assert_has, need};
use serde_json::{Value, json};

use crate::user::{CODING, User};

const TOOLS: &str = r#"
default = "allow"
ask = ["message.send:*@outside.test"]
deny = ["file:db/schema", "network:evil.test", "exec:git push", "file.delete"]
unconfined = "allow"
tools.read = { capabilities = ["file.read"], arguments = { "/paths/*" = "path" } }
tools.move = { capabilities = ["file.write", "file.delete"], arguments = { "/from" = "path:delete", "/to" = "path:write" } }
tools.fetch = { capabilities = ["network"], arguments = { "/url" = "url" } }
tools.mail = { capabilities = ["message.send"], arguments = { "/to" = "recipient" } }
tools.shell = { capabilities = ["exec"], arguments = { "/command" = "command" } }
tools.search = { capabilities = ["network"], allow_network = ["example.org"] }
tools.add.capabilities = []
"#;

#[test]
fn can_exits_with_the_verdict() {
    let user = User::new();
    user.write("pinfold.toml", TOOLS);
    assert_has!(user.sh("pinfold can file.read:README.md").ok(), "allow: ");
    let denied = user.sh("cd db; pinfold can file.read:schema/users.sql").exits(1);
    assert_eq!(denied.out, "deny: file.read:db/schema/users.sql is denied by `file:db/schema` (pinfold.toml:4)\n");
    assert_eq!(user.sh("pinfold can --json message.send:a@outside.test").exits(3).json()["verdict"], "ask");
    assert_has!(user.sh("pinfold can file.raed:a").exits(2).err, "did you mean `file.read`?");
    user.sh("pinfold can --tool search network:other.test").exits(1);
}

#[test]
fn check_judges_each_declared_call() {
    let user = User::new();
    user.write("pinfold.toml", TOOLS);
    let as_url = format!("file://{}", user.path("db/%73chema/users.sql").display());
    let cases = [
        ("allow", "read", json!({"paths": ["README.md", "src/main.py"]})),
        ("deny", "read", json!({"paths": ["README.md", "db/schema/users.sql"]})),
        ("deny", "read", json!({"paths": "db/schema/users.sql"})),
        ("deny", "read", json!({"paths": [as_url]})),
        ("deny", "read", json!({"paths": ["a\0b"]})),
        ("ask", "read", json!({"paths": ["db/*/users.sql"]})),
        ("ask", "read", json!({"paths": [{}]})),
        ("ask", "read", json!({})),
        ("deny", "move", json!({"from": "a", "to": "b"})),
        ("allow", "fetch", json!({"url": "https://example.org/evil.test"})),
        ("deny", "fetch", json!({"url": "https://example.org@EVIL.test./"})),
        ("deny", "fetch", json!({"url": "evil.test/page"})),
        ("deny", "fetch", json!({"url": as_url})),
        ("ask", "mail", json!({"to": "b@outside.test, a@inside.test"})),
        ("allow", "shell", json!({"command": "git status"})),
        ("deny", "shell", json!({"command": ["git", "push"]})),
        ("deny", "shell", json!({"command": "true && git push"})),
        ("allow", "search", json!({})),
        ("allow", "add", Value::Null),
    ];
    let calls: String = cases
        .iter()
        .map(|(_, tool, arguments)| format!("{}\n", json!({"tool": tool, "arguments": arguments})))
        .collect();
    let ran = user.feed("pinfold check --json", &calls).exits(1);
    let decisions: Vec<Value> = ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(decisions.len(), cases.len());
    for (case, decision) in cases.iter().zip(&decisions) {
        assert_eq!(decision["verdict"], case.0, "{case:?} {decision}");
    }
    assert_eq!(decisions[0]["effects"], json!(["file.read:README.md", "file.read:src/main.py"]));
    assert!(!user.has("../state"));
}

#[test]
fn check_answers_every_line_even_one_that_is_no_call() {
    let user = User::new();
    user.write("pinfold.toml", TOOLS);
    assert_eq!(
        user.feed("pinfold check", "\u{feff}{\"tool\": \"add\"}\r\n\r\n{\"tool\": \"add\"}").ok().lines().count(),
        2
    );
    let long = format!("{{\"tool\": \"{}\"}}", "a".repeat(17 << 20));
    let ran = user
        .feed(
            "pinfold check",
            format!("nonsense\n{{\"tool\": \"add\", \"tool\": \"b\"}}\n{long}\n{{\"tool\": \"add\"}}\n"),
        )
        .exits(2);
    let lines: Vec<&str> = ran.out.lines().collect();
    assert_has!(lines[0], "deny: line 1 isn't a call");
    assert_has!(lines[1], "duplicate field `tool`");
    assert_has!(lines[2], "longer than 16 MiB");
    assert_has!(lines[3], "allow: ");
}

#[test]
fn roles_decide_by_agent() {
    let user = User::new();
    user.write(
        "pinfold.toml",
        "extends = ['preset:roles']\nagents = { ann = 'reader', dev = 'developer' }
        tools.write = { capabilities = ['file.write'], arguments = { '/path' = 'path' } }",
    );
    user.sh("pinfold can --agent ann file.read:public/data.txt").ok();
    user.sh("pinfold can --agent ann file.write:workspace/output.txt").exits(1);
    user.sh("pinfold can --agent dev file.write:workspace/output.txt").ok();
    user.sh("pinfold can --agent stranger file.read:public/data.txt").exits(1);
    let call = r#"{"tool": "write", "arguments": {"path": "workspace/output.txt"}, "agent": "dev"}"#;
    user.feed("pinfold check --agent ann", call).ok();

    let Some(runner) = User::with_sandbox() else { return };
    runner.policy(&user.read("pinfold.toml"));
    let write = |agent| {
        runner.sh(&format!("pinfold run --agent {agent} -- sh -c 'mkdir workspace; echo x > workspace/output.txt'"))
    };
    write("ann").exits(126);
    write("stranger").exits(126);
    write("dev").ok();
    assert_eq!(runner.read("workspace/output.txt"), "x\n");
    runner.sh("pinfold run --agent dev -- touch README.md").exits(126);
    runner.sh("pinfold run --agent dev -- unseen touch README.md").failed();
}

#[test]
fn a_found_policy_runs_nothing_until_it_is_adopted() {
    let Some(user) = User::with_sandbox() else { return };
    user.write("pinfold.toml", "default = 'allow'");
    assert_has!(user.sh("cd src; pinfold run -- touch ran").exits(125).err, "pinfold adopt");
    assert!(!user.has("src/ran"));
    user.sh("pinfold can exec; pinfold validate; pinfold run --policy pinfold.toml -- true; PINFOLD_POLICY=pinfold.toml pinfold run true").ok();
    // Nor can a run adopt one.
    user.sh("pinfold run --policy pinfold.toml -- env PINFOLD_STATE_DIR=$PINFOLD_STATE_DIR unseen pinfold adopt")
        .exits(2);
    user.sh("pinfold adopt; pinfold adopt; cd src; pinfold run -- touch ran").ok();
    assert_eq!(
        user.read("../state/adopted"),
        format!("pinfold adopted policies, format 1\npolicy {}\n", user.path("pinfold.toml").display())
    );
    // An adopted policy is sealed under any other.
    user.write("../outside/open.toml", "default = 'allow'");
    user.sh("pinfold run --policy ../outside/open.toml -- unseen touch pinfold.toml").failed();
    user.sh("pinfold run --policy ../outside/open.toml -- unseen touch ../bin/pinfold").failed();
}

#[test]
fn a_run_cannot_write_what_an_adopted_policy_is_read_from() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING)
        .write("src/pinfold.toml", "")
        .write("base.toml", "allow = ['exec']")
        .write("db/pinfold.toml", "");
    user.sh("(cd src; pinfold adopt); cd db; pinfold adopt; rm pinfold.toml; pinfold run -- touch ../base.toml").ok();
    user.write("src/pinfold.toml", "extends = ['../base.toml']").sh("cd src; pinfold run -- true").ok();
    user.sh("pinfold run -- unseen touch base.toml").failed();
    assert_has!(user.sh("pinfold run -- unseen touch db/pinfold.toml").err, "set aside");
    assert!(!user.has("db/pinfold.toml"));
}

#[test]
fn a_failure_in_a_subfolder_or_a_misspelled_tool_gets_a_hint() {
    need!("git");
    let Some(user) = User::with_sandbox() else { return };
    user.commit_all();
    assert_has!(user.sh("cd src; pinfold run -- unseen cat ../README.md").failed(), "above the workspace");
    assert_eq!(user.sh("cd src; pinfold run -- cat main.py").err, "");
    user.policy(&format!("{CODING}\ntools.read_file.allow_network = false"));
    assert_has!(
        user.sh("pinfold run --tool reed_file -- true").err,
        "has settings for `read_file`, and none for `reed_file`"
    );
}

#[test]
fn without_a_policy_the_coding_preset_applies_to_the_current_folder() {
    let Some(user) = User::with_sandbox() else { return };
    user.write(".env", "SECRET");
    assert_eq!(user.sh("pinfold run -- cat README.md").ok(), "readme\n");
    user.sh("pinfold run -- cat .env").exits(126);
    user.sh("pinfold run -- unseen cat .env").failed();
    user.sh("cd src; pinfold run -- unseen cat ../README.md").failed();
    assert_has!(user.sh("pinfold adopt").exits(2).err, "`pinfold init` writes one");
}

#[test]
fn init_writes_a_valid_policy_and_replaces_none() {
    let user = User::new();
    assert_has!(user.sh("pinfold init; pinfold validate").ok(), "2 of 2 tests passed, 0 warnings");
    assert_has!(user.read("../state/adopted"), "pinfold.toml");
    user.write("pinfold.toml", "# mine");
    assert_has!(user.sh("pinfold init").exits(2).err, "exists already");
    assert_eq!(user.read("pinfold.toml"), "# mine");
}

#[test]
fn a_bad_policy_shows_its_line_and_nothing_runs() {
    let user = User::new();
    user.write("pinfold.toml", "default = 'allow'\ndney = ['network']");
    for (command, code) in [("validate", 2), ("can exec", 2), ("check", 2), ("adopt", 2), ("run -- touch ran", 125)] {
        let ran = user.sh(&format!("pinfold --policy pinfold.toml {command}")).exits(code);
        assert_has!(ran.err, "did you mean `deny`?");
        assert_has!(ran.err, "2 | dney = ['network']");
    }
    assert_eq!(user.sh("pinfold validate --json").json()["line"], 2);
    assert_has!(user.sh("pinfold run --policy absent.toml -- touch ran").exits(125).err, "absent.toml");
    assert_has!(user.sh("pinfold run --executor dokcer -- touch ran").exits(125).err, "`docker`");
    assert!(!user.has("ran"));
}

#[test]
fn validate_runs_the_policys_tests() {
    let user = User::new();
    let tests = "[[tests]]\neffect = 'file.read:db/schema/a'\nexpect = 'deny'\n[[tests]]\ntool = 'fetch'\narguments.url = 'http://evil.test'";
    user.write("pinfold.toml", format!("{TOOLS}{tests}\nexpect = 'deny'"));
    assert_has!(user.sh("cd src; pinfold validate").ok(), "2 of 2 tests passed");
    user.write("pinfold.toml", format!("{TOOLS}{tests}\nexpect = 'allow'"));
    assert_has!(
        user.sh("pinfold validate").exits(1).out,
        "the test `fetch` (pinfold.toml:16) expects allow, but network:evil.test:80 is denied"
    );
    user.write("pinfold.toml", "allow = ['file.write:**/*.py']");
    assert_has!(user.sh("pinfold validate").ok(), "`pinfold run` will refuse `file.write:**/*.py`");
}

#[test]
fn git_cannot_record_a_denied_files_removal_and_validates_advice_works() {
    need!("git");
    let Some(user) = User::with_sandbox() else { return };
    user.write("keys.txt", "SECRET")
        .policy(&format!("{CODING}\ndeny = ['file:db/schema', 'file:keys.txt']"))
        .commit_all();
    let commit = "echo more >> README.md; pinfold run -- sh -ec 'git add -A; git commit -qam more'";
    user.sh(commit);
    user.sh("pinfold run -- git commit -qam more");
    assert_eq!(user.shell("git show HEAD:keys.txt HEAD:db/schema/users.sql"), "SECRETSECRET\n");

    let advice = user.sh("pinfold validate").ok();
    assert_has!(advice, "git tracks files that are denied: db/schema/users.sql, keys.txt.");
    assert_has!(advice, "git update-index --skip-worktree FILE");
    user.shell("git update-index --skip-worktree keys.txt db/schema/users.sql");
    user.sh(commit).ok();
    assert_has!(user.sh("pinfold validate").ok(), "0 warnings");
    assert_eq!(user.shell("git status --short; git show HEAD:keys.txt HEAD:db/schema/users.sql"), "SECRETSECRET\n");
}

#[test]
fn doctor_says_what_works_and_run_refuses_where_it_does_not() {
    let Some(user) = User::with_sandbox() else { return };
    assert_eq!(user.sh("pinfold doctor --json").json()["can_run"], true);
    // Inside a sandbox neither tier can be had.
    user.policy(CODING);
    let doctor = user.sh("pinfold run -- pinfold doctor").exits(1);
    assert_has!(doctor.out, "run it outside");
    let nested = user.sh("pinfold run -- pinfold run --policy pinfold.toml -- touch ran").exits(125);
    assert_has!(nested.err, "can't set up the sandbox, so nothing was run: pinfold is inside a sandbox");
    assert!(!user.has("ran"));
}

#[test]
fn completions_complete() {
    need!("bash");
    let user = User::new();
    let script = r#"eval "$(pinfold completions bash)"; COMP_WORDS=(pinfold val); COMP_CWORD=1; _pinfold pinfold val pinfold; echo $COMPREPLY"#;
    user.write("complete.bash", script);
    assert_eq!(user.sh("bash complete.bash").ok(), "validate\n");
    assert_has!(user.sh("pinfold completions zsh").ok(), "#compdef pinfold");
    assert_has!(user.sh("pinfold completions fish").ok(), "complete -c pinfold");
}
