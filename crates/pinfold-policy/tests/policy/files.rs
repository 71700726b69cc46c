use std::path::Path;

use pinfold_policy::{Caller, ResolvedPath};
use pinfold_testkit::{Site, assert_has, need};

use crate::{decide, expect, expect_as, load};

#[test]
fn a_match_on_a_folder_covers_what_is_beneath_and_no_lookalike() {
    let table = "
        deny  file.read:db/schema
        deny  file.write:db/schema/new/deep.sql
        deny  file.delete:./db//schema/users.sql
        deny  file.read:src/../db/schema/users.sql
        allow file.read:db/schema_notes.md
        allow file.read:db/schema/../seeds.sql
        allow file.read:src/db/schema";
    for scope in ["db/schema", "db/schema/", "./db/schema", "db/schema/**", " db/schema "] {
        expect(&load(&Site::default(), &format!("default = 'allow'\ndeny = ['file:{scope}']")), table);
    }
}

#[test]
fn a_star_stays_within_one_name_and_matches_dotfiles() {
    let policy = load(
        &Site::default(),
        "allow = ['file.read:public/*.txt', 'file.read:**/docs/*.{md,rst}', 'file.read:conf/*']",
    );
    expect(
        &policy,
        "
        allow file.read:public/a.txt
        allow file.read:public/.hidden.txt
        deny  file.read:public/sub/a.txt
        deny  file.write:public/a.txt
        allow file.read:docs/a.md
        allow file.read:x/y/docs/a.rst
        deny  file.read:docs/a.txt
        allow file.read:conf/.env
        deny  file.read:conf",
    );
}

#[test]
fn an_allow_goes_by_where_a_path_leads_and_a_deny_by_either() {
    let site = Site::default();
    site.link("docs/tables", "../db/schema").link("src/out", site.path("../outside")).link("src/.env", "main.py");
    site.link("src/dangling", "../db/schema/new.sql").link("src/second", ".env");
    let policy = load(&site, "allow = ['file:.']\ndeny = ['file:db/schema', 'file:**/.env']");
    expect(
        &policy,
        "
        deny  file.read:docs/tables/users.sql
        deny  file.read:docs/tables/../schema/users.sql
        deny  file.read:src/out/notes.txt
        deny  file.read:src/.env
        deny  file.read:src/second
        deny  file.write:src/dangling
        allow file.delete:src/out
        allow file.read:src/main.py",
    );
    assert_has!(decide(&policy, "file.read:docs/tables/users.sql").reason, "(reached as docs/tables/users.sql)");
}

#[test]
fn a_link_is_followed_wherever_it_stands_and_whether_or_not_the_rest_exists() {
    let site = Site::default();
    site.link("link", "db/schema").link("src/dangling", "../db/new").link("src/file", "../README.md");
    for (path, real) in [
        ("src//./main.py", "src/main.py"),
        ("src/new/deep.py", "src/new/deep.py"),
        ("README.md/below", "README.md/below"),
        ("link/", "db/schema"),
        ("link/new/deep.sql", "db/schema/new/deep.sql"),
        ("src/dangling", "db/new"),
        ("src/dangling/deep", "db/new/deep"),
        ("src/file/below", "README.md/below"),
        ("absent/../link/users.sql", "db/schema/users.sql"),
        ("README.md/../link", "db/schema"),
    ] {
        assert_eq!(
            ResolvedPath::resolve(&site.workspace, Path::new(path)).unwrap().as_path(),
            site.path(real),
            "{path}"
        );
    }
}

#[test]
fn a_deny_on_a_link_covers_where_it_leads() {
    let site = Site::default();
    site.link("tables", "db/schema");
    expect(&load(&site, "default = 'allow'\ndeny = ['file:tables']"), "deny file.read:db/schema/users.sql");
}

#[test]
fn an_exception_narrows_only_its_own_rule() {
    let rules = "default = 'allow'\ndeny = [{ on = 'file:**/.env.*', except = ['**/.env.example'] }, 'file:db']";
    expect(
        &load(&Site::default(), rules),
        "
        deny  file.read:src/.env.local
        allow file.read:src/.env.example
        deny  file.read:db/.env.example",
    );
}

#[test]
fn home_and_absolute_scopes_are_not_anchored_at_the_workspace() {
    let site = Site::default();
    let policy =
        load(&site, &format!("allow = ['file.read:~/notes.txt', 'file.read:{}']", site.path("../outside").display()));
    expect(
        &policy,
        "
        allow file.read:~/notes.txt
        allow file.read:../home/notes.txt
        allow file.read:../outside/notes.txt
        deny  file.read:notes.txt",
    );
}

#[test]
fn relative_rules_hold_in_every_worktree() {
    need!("git");
    let site = Site::default();
    site.commit_all();
    site.shell("git worktree add -q ../linked");
    // A pointer that doesn't point back opens nothing.
    site.write(".git/worktrees/forged/gitdir", site.path("../outside/.git").to_str().unwrap());
    expect(
        &load(&site, "allow = ['file:.']\ndeny = ['file:db/schema']"),
        "
        allow file.write:../linked/README.md
        deny  file.read:../linked/db/schema/users.sql
        deny  file.read:../outside/notes.txt",
    );
}

#[test]
fn the_baseline_is_allowed_unless_a_deny_names_it() {
    let site = Site::default();
    let table = "allow file.read:/usr/bin/env\nallow file.write:/dev/null\nallow file.write:/dev/stdout";
    expect(
        &load(&site, "deny = ['file']"),
        &format!("{table}\ndeny file.write:/usr/bin/env\ndeny file.read:/etc/shadow"),
    );
    expect(&load(&site, "deny = ['file:/usr/share']"), "deny file.read:/usr/share/doc");
}

#[test]
fn no_rule_opens_what_guards_the_guard() {
    let site = Site::default();
    site.write(".git/config", "[core]\nhooksPath = .husky\n");
    let policy = load(&site, "default = 'allow'\nallow = ['file']\n[tools.setup]\ngrant = ['file']");
    let sealed = "
        deny  file.write:pinfold.toml
        allow file.read:pinfold.toml
        deny  file.read:../state/adopted
        deny  file.write:.claude/settings.json
        deny  file.write:~/.codex/config.toml
        deny  file.write:~/.config/pinfold/pinfold.toml";
    let git = ["file.write:.git/config", "file.write:.git/hooks/pre-commit", "file.delete:.husky/pre-commit"];
    expect(&policy, &format!("{sealed}\ndeny {}", git.join("\ndeny ")));
    expect_as(
        &policy,
        Caller { tool: Some("setup"), ..Caller::agent("a") },
        &format!("{sealed}\nallow {}", git.join("\nallow ")),
    );
}

#[test]
fn the_secrets_preset_denies_secrets_and_not_their_neighbours() {
    expect(
        &load(&Site::default(), "extends = ['preset:secrets']\ndefault = 'allow'"),
        "
        deny  file.read:.env
        deny  file.read:.env~
        deny  file.read:api/.env.production
        deny  file.read:deploy/id_ed25519
        deny  file.read:tls/server.key
        deny  file.read:~/.ssh/config
        deny  file.read:~/.aws/credentials
        allow file.read:.env.example
        allow file.read:.env/bin/python
        allow file.read:deploy/id_ed25519.pub
        allow file.read:.venv/lib/site-packages/certifi/cacert.pem
        allow file.read:src/environment.ts",
    );
}
