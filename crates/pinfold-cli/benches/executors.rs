//! The Docker executor beside `docker run`, and Python on WASM beside the system's. It runs under
//! `scripts/with-docker`. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::expect_used)]

use std::time::Duration;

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
    let same = "--network=none --read-only --memory=256m --cpus=0.5 --cap-drop=ALL --security-opt=no-new-privileges";
    let docker = format!("/usr/bin/docker run --rm {same} -v {0}:{0} {IMAGE} true", user.workspace.display());
    let contenders = vec![
        ("`docker run`", user.running(&docker)),
        ("pinfold", user.running("pinfold run --executor docker -- true")),
    ];
    turns::compare(contenders, 40, Duration::ZERO);
    for script in ["empty.py", "script.py"] {
        let contenders = vec![
            (format!("`python3 {script}`"), user.running(&format!("/usr/bin/python3 {script}"))),
            ("pinfold, wasm".to_owned(), user.running(&format!("pinfold run --executor wasm --lang python {script}"))),
            ("pinfold, native".to_owned(), user.running(&format!("pinfold run --lang python {script}"))),
        ];
        turns::compare(contenders, 150, Duration::ZERO);
    }
}
