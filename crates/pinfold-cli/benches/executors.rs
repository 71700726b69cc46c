//! The Docker executor beside `docker run`, Python on WASM beside the system's, and the two native tiers at work.
//! It runs under `scripts/with-docker`. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

use std::process::Command;

use pinfold_testkit::user::User;
use pinfold_testkit::{IMAGE, turns};

fn main() {
    let user = User::with_executors().expect("run it under scripts/with-docker");
    user.policy(&format!(
        "default = 'deny'\nallow = ['exec', 'file:.']\ndeny = ['file:db/schema']\nsandbox.image = '{IMAGE}'"
    ));
    // A copy, as a package installs it.
    user.shell("install ../bin/pinfold ../bin/copy; mv ../bin/copy ../bin/pinfold");
    user.write("script.py", "import json\nprint(json.dumps([1]))").write("empty.py", "");
    let named = |name: &str, words: &str| -> (String, Command) {
        let mut words = words.split(' ');
        let mut command = user.command(words.next().unwrap());
        command.args(words);
        (name.to_owned(), command)
    };
    let same = "--network=none --read-only --memory=256m --cpus=0.5 --cap-drop=ALL --security-opt=no-new-privileges";
    let docker = format!("/usr/bin/docker run --rm {same} -v {0}:{0} {IMAGE} true", user.workspace.display());
    turns::compare(
        vec![named("`docker run`", &docker), named("pinfold", "pinfold run --executor docker -- true")],
        4,
        60,
    );
    for script in ["empty.py", "script.py"] {
        let contenders = vec![
            named(&format!("`python3 {script}`"), &format!("/usr/bin/python3 {script}")),
            named("pinfold, wasm", &format!("pinfold run --executor wasm --lang python {script}")),
            named("pinfold, native", &format!("pinfold run --lang python {script}")),
        ];
        turns::compare(contenders, 10, 200);
    }

    user.write("opens.py", "for _ in range(5000):\n    open('README.md', 'rb', buffering=0).close()");
    let contenders = vec![
        named("5,000 opens, bare", "/usr/bin/python3 opens.py"),
        named("native", "pinfold run -- python3 opens.py"),
        named("fallback", "restricted pinfold run -- python3 opens.py"),
    ];
    turns::compare(contenders, 2, 40);
}
