use pinfold_testkit::{Site, assert_has};

use crate::load;

fn warnings(text: &str) -> Vec<String> {
    let site = Site::default();
    site.link("tables", "db/schema");
    load(&site, text).warnings().into_iter().map(|warning| warning.message).collect()
}

#[test]
fn a_rule_that_is_shadowed_or_can_never_match_is_reported() {
    for (text, cause) in [
        (
            "allow = ['file.read:db/schema']\ndeny = ['file:db']",
            "is shadowed by `file:db` (pinfold.toml:2): deny beats allow",
        ),
        ("deny = ['network', 'network:example.org']", "which already covers it"),
        ("extends = ['preset:secrets']\nallow = ['file.read:.env.local']", "is shadowed by"),
        ("allow = ['file.write:pinfold.toml']", "the guard on a policy"),
        ("ask = ['exec:git push --force']\ndeny = ['exec:git push']", "deny beats ask"),
        ("allow = ['exec:no-such-program']", "isn't on PATH"),
        ("allow = ['file:tables']", "this leads to db/schema"),
        ("deny = [{ on = 'exec', when = '1 > 2' }]", "its condition never holds"),
        ("deny = [{ on = 'file:db', except = ['.'] }]", "`except` takes out all of it"),
        ("deny = ['network']", "pinfold.toml allows nothing"),
        ("deny = ['file:/db/schema']", "write `file:db/schema`"),
        ("deny = ['file.read:*.sql']", "so not db/schema/users.sql; for any depth, write `file.read:**/*.sql`"),
        ("deny = ['file:schema/']", "write `file:**/schema`"),
        ("deny = ['file:db/schema, network']", "give each rule its own quotes"),
        ("deny = ['file:db/Schema']", "but there is db/schema"),
    ] {
        assert_has!(warnings(text).join("\n"), cause);
    }
}

#[test]
fn a_wildcard_that_covers_relays_is_reported() {
    for host in ["*.com", "*.workers.dev", "*.amazonaws.com"] {
        assert_has!(warnings(&format!("allow = ['network:{host}']")).join("\n"), "relay");
    }
}

#[test]
fn a_sound_policy_gets_no_warning() {
    for text in [
        "default = 'allow'\ndeny = ['file:db/schema', 'network']",
        "extends = ['preset:coding']\ndeny = ['file:db/schema', 'file:later']\nallow = ['network:*.wikipedia.org']",
        "extends = ['preset:coding']\nprograms.env.grant = ['file.read:.env']",
        "allow = ['network', 'network:localhost:5432']",
        "extends = ['preset:roles']\nagents.a = 'reader'",
    ] {
        assert_eq!(warnings(text), [""; 0], "{text}");
    }
}
