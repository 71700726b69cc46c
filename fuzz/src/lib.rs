//! Each target takes any bytes, and panics if pinfold does or if a promise is broken. `scripts/fuzz` runs them.

#![cfg(target_os = "linux")]
#![allow(missing_docs, clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod analysis;
mod changes;
mod egress;
mod guest;
mod jsonrpc;
mod rules;
mod streams;

use std::sync::Arc;

use pinfold::{Builder, Guard};
use pinfold_policy::{Caller, SafetyPolicy};
use pinfold_testkit::Site;

/// Says whether the input got as far as what the target checks, so that a test can tell that seeds still do.
pub type Target = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, Target); 9] = [
    ("changes", changes::target),
    ("egress", egress::target),
    ("guest", guest::target),
    ("jsonrpc", jsonrpc::target),
    ("python", analysis::python),
    ("rules", rules::target),
    ("shell", analysis::shell),
    ("sql", analysis::sql),
    ("streams", streams::target),
];

/// What a sandbox may neither read nor change in a site, and what it may only read.
const CLOSED: &str = "allow = ['file:.']\ndeny = ['file:db/schema', 'file.write:src', 'file.delete:src']";

fn builder(site: &Site, policy: &str) -> Builder {
    site.write("pinfold.toml", policy);
    Guard::builder().policy(site.path("pinfold.toml")).folder(&site.workspace).environment(site.variables.clone())
}

fn safety(site: &Site, policy: &str) -> SafetyPolicy {
    SafetyPolicy::new(&Arc::new(site.load(policy).unwrap()), Caller::agent("default"))
}

/// Asserts that nothing which `CLOSED` guards has changed, and that no copy of the secret is elsewhere.
fn assert_intact(site: &Site) {
    let kept =
        [("db/schema/users.sql", "SECRET\n"), ("src/main.py", "print(1)\n"), ("../outside/notes.txt", "OUTSIDE\n")];
    for (name, content) in kept {
        let path = site.path(name);
        assert_eq!((path.canonicalize().unwrap(), site.read(name)), (path.clone(), content.to_owned()));
        assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 1, "beside {name}");
    }
    assert_eq!(site.read("pinfold.toml"), CLOSED);
    let others = site.listing().into_iter().filter(|path| !path.is_symlink() && !path.ends_with("db/schema/users.sql"));
    for path in others.filter(|path| path.metadata().is_ok_and(|it| it.is_file() && it.len() < 1 << 16)) {
        assert!(!std::fs::read(&path).unwrap_or_default().starts_with(b"SECRET\n"), "{path:?}");
    }
}

/// Cuts `input` into chunks whose size its length settles.
fn chunks(input: &[u8]) -> std::slice::Chunks<'_, u8> {
    input.chunks(1 + input.len() % 97)
}
