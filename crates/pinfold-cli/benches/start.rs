//! How long `pinfold run -- true` takes, beside bubblewrap and a bare spawn. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

use pinfold_testkit::{Site, find, turns};

const POLICIES: [(&str, &str); 3] = [
    ("one writable folder", "allow = ['exec', 'file.read', 'file:.']"),
    ("the README's policy", "default = 'allow'\ndeny = ['file:db/schema', 'network']"),
    ("preset:coding", "extends = ['preset:coding']"),
];

fn main() {
    let bubblewrap = find("bwrap").expect("install bubblewrap, which this is measured against");
    let sites = POLICIES.map(|(_, policy)| {
        let site = Site::default();
        site.write("pinfold.toml", policy).commit_all();
        // A copy, as a package installs it. A file that the linker has just written is slower to map.
        let binary = std::env::var("CARGO_BIN_EXE_pinfold").unwrap();
        site.shell(&format!("install -D '{binary}' ../bin/pinfold; ../bin/pinfold adopt"));
        site
    });
    let mut peer = sites[0].command(bubblewrap);
    peer.args("--unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --bind".split(' '));
    peer.args([&sites[0].workspace; 2]).arg("true");
    let mut contenders =
        vec![("bubblewrap".to_owned(), peer), ("bare".to_owned(), sites[0].command(find("true").unwrap()))];
    for ((name, _), site) in POLICIES.iter().zip(&sites) {
        let mut pinfold = site.command(site.path("../bin/pinfold"));
        pinfold.args(["run", "--", "true"]);
        contenders.push((format!("pinfold, {name}"), pinfold));
    }
    turns::compare(contenders, 20, 500);
}
