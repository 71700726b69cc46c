//! `remote_workspace`: the agents' files are on other machines.

use pinfold_testkit::assert_has;
use serde_json::json;

use crate::gateway::{Gateway, SCHEMA};
use crate::script::{Api, read};

const ROOTS: &str = "remote_workspace = ['/home/*/app', '/srv/app']\n";

#[track_caller]
fn expect(gateway: &Gateway, cases: &str) {
    let wrong = cases.lines().map(str::trim).filter(|case| !case.is_empty()).filter_map(|case| {
        let (verdict, rest) = case.split_once(' ').unwrap();
        let (tool, arguments) = match rest.split_once(" {") {
            Some((tool, rest)) if !tool.contains(' ') => (tool, serde_json::from_str(&format!("{{{rest}")).unwrap()),
            _ => ("Bash", json!({ "command": rest })),
        };
        let decision =
            gateway.api("POST /v1/check", gateway.operator(), json!({ "tool": tool, "arguments": arguments }));
        (decision["verdict"] != verdict).then(|| format!("{case}: {}", decision["reason"]))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn paths_are_matched_as_text_under_any_root() {
    let gateway = Gateway::start(&format!("{SCHEMA}{ROOTS}"));
    gateway.user.link("shortcut", "db/schema");
    expect(
        &gateway,
        r#"
        deny Read {"file_path": "/home/ann/app/db/schema/users.sql"}
        deny Read {"file_path": "/srv/app/src/../db/schema/users.sql"}
        deny cat db/schema/users.sql
        deny cd /home/bob/app/db && cat schema/users.sql
        deny cat ../app/db/schema/users.sql ~/app/db/schema/users.sql
        deny python3 -c 'open("db/schema/users.sql")'
        deny echo x > /home/ann/app/pinfold.toml
        deny echo x > .git/hooks/pre-commit
        deny cp x/pinfold.toml .
        deny install x/config .git
        deny ln -sf x/schema db
        allow cp README.md src && mv a.txt b.txt
        allow Read {"file_path": "/home/ann/app/README.md"}
        allow Write {"file_path": "/srv/app/src/new.py", "content": ""}
        allow cat shortcut/users.sql src/*.py > /dev/null
        allow cd src && grep -rn main . && ls -l ../db
        allow Grep {"pattern": "x", "path": "/home/ann/app/src"}
        allow rm -r build && mkdir -p out/x && cp src/main.py out/x/
        allow git status
        ask Read {"file_path": "/etc/passwd"}
        ask Read {"file_path": "/home/ann/other/db/schema/users.sql"}
        ask Read {"file_path": "/home/ann/deeper/app/README.md"}
        ask cat ../notes.txt
        ask cat d*/sch*/*
        ask cat /home/*/app/db/*/users.sql
        ask grep -r CREATE .
        ask Grep {"pattern": "CREATE"}
        ask tar cf - db
        ask rm -r db
        ask mv db other
        ask find . -name '*.sql' -exec cat {} +
        "#,
    );
    let here = gateway.user.path("README.md");
    expect(&gateway, &format!("ask cat {}", here.display()));
    let decision =
        gateway.api("POST /v1/check", gateway.operator(), json!({ "effect": "file.read:/home/ann/app/README.md" }));
    assert_eq!((&decision["verdict"], &decision["effects"]), (&json!("allow"), &json!(["file.read:README.md"])));
    assert_has!(decision["reason"], "symlinks weren't checked");
    assert_has!(
        gateway.turn(Api::Chat, false, &[read("/home/ann/app/db/schema/x")]).text(),
        "symlinks weren't checked"
    );

    gateway.change(SCHEMA);
    expect(&gateway, "deny cat shortcut/users.sql\nallow cat /home/ann/app/db/schema/users.sql");
}

#[test]
fn a_rule_on_a_name_holds_for_globs_and_homes_and_spares_the_rest() {
    let gateway = Gateway::start(&format!("extends = ['preset:secrets']\nallow = ['file:.', 'exec']\n{ROOTS}"));
    expect(
        &gateway,
        r#"
        deny cat /home/ann/app/config/.env
        deny cat /home/ann/.ssh/id_ed25519
        deny cat ~/.ssh/config
        allow cat src/*.py; grep -r main src/main.py
        allow Glob {"pattern": "**/*.py"}
        ask cat .e*
        ask grep -r KEY config
        ask grep -r KEY conf.d
        ask tar cf - packages/next.js
        allow mv src/a.py src/b.py
        ask cat /opt/notes.txt
        "#,
    );
}

#[test]
fn a_deny_under_one_root_holds_under_all() {
    let gateway = Gateway::start(&format!("default = 'allow'\ndeny = ['file:/srv/app/private']\n{ROOTS}"));
    expect(&gateway, "deny cat private/x\ndeny cat /home/ann/app/private/x\nask cat p*/x\nallow cat public/x");
}

#[test]
fn a_provider_can_have_roots_of_its_own() {
    let gateway = Gateway::start(&format!("{SCHEMA}+{ROOTS}"));
    assert_has!(gateway.turn(Api::Chat, false, &[read("/srv/app/db/schema/x")]).text(), "is denied by");
    expect(&gateway, "allow cat /srv/app/db/schema/x");
    assert_has!(
        gateway
            .user
            .write("bad.toml", "remote_workspace = ['app']")
            .sh("pinfold validate --policy bad.toml")
            .exits(2)
            .err,
        "whole path"
    );
}
