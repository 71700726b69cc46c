//! Someone at a shell, in a site of their own, with `pinfold` on their `PATH`.

use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{NOBODY, SYSTEM_PATH, Site, is_root, missing};

pub const CODING: &str = "extends = ['preset:coding']";

/// A script that runs its arguments where user namespaces are forbidden.
const RESTRICTED: &str = r#"#!/bin/sh
exec unshare -r sh -ec 'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set -sys_admin "$@"' - "$@"
"#;

pub struct User {
    site: Site,
    /// Whether this is an unprivileged user that root has dropped to.
    pub is_nobody: bool,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).out
    }

    #[track_caller]
    pub fn failed(self) -> String {
        assert!(
            !matches!(self.code, 0 | 124..=127) && !self.out.contains("SECRET"),
            "exit {}: {}{}",
            self.code,
            self.out,
            self.err
        );
        self.err
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

impl Deref for User {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for User {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

impl User {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        let mut site = Site::default();
        site.set("PATH", format!("{}:{SYSTEM_PATH}", site.path("../bin").display()));
        // A copy that every user can reach, made by another process so that no thread here holds it open.
        let binary = std::env::var("CARGO_BIN_EXE_pinfold").unwrap();
        site.shell(&format!("mkdir ../bin; ln '{binary}' ../bin/ || cp '{binary}' ../bin/"));
        // Starts a command out of the sight of pinfold's reading, so that only the sandbox can stop it.
        site.program("../bin/unseen", "#!/bin/sh\nexec \"$@\"\n");
        site.program("../bin/restricted", RESTRICTED);
        Self { site, is_nobody: false }
    }

    /// `None` if no sandbox can run on this machine.
    pub fn with_sandbox() -> Option<Self> {
        let user = Self::new();
        let doctor = user.sh("pinfold doctor");
        if doctor.code != 0 {
            missing(&format!("a working sandbox ({})", doctor.out));
        }
        (doctor.code == 0).then_some(user)
    }

    /// The user who runs the tests and, if that is root, an unprivileged one too.
    pub fn each() -> impl Iterator<Item = Self> {
        let nobody = is_root().then(Self::with_sandbox).flatten().map(|user| Self { is_nobody: true, ..user });
        Self::with_sandbox().into_iter().chain(nobody)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        self.site.write(name, content);
        self
    }

    /// Saves and adopts the workspace's policy.
    #[track_caller]
    pub fn policy(&self, text: &str) -> &Self {
        self.write("pinfold.toml", text);
        self.sh("pinfold adopt").ok();
        self
    }

    /// Makes everything in the site this user's, apart from the binary.
    pub fn take_ownership(&self) {
        if self.is_nobody {
            // A running server's folder is its user's already, and changes under the search.
            let kept = r"\( -path ../bin -o -path ../data \) -prune";
            self.shell(&format!("find .. {kept} -o -user root -exec chown -h {NOBODY}:{NOBODY} {{}} +"));
        }
    }

    pub fn start(&self, script: &str) -> Command {
        self.take_ownership();
        let mut command = self.command("sh");
        command.args(["-ec", script]).stdin(Stdio::null());
        if self.is_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        finish(&mut self.start(script), b"")
    }

    /// The same as `feed`, in a network namespace that has only its own loopback.
    pub fn offline(&self, script: &str, input: impl AsRef<[u8]>) -> Ran {
        let unshare = if is_root() { "unshare -n" } else { "unshare -rn" };
        let mut command = self.start(&format!("exec {unshare} sh -ec \"ip link set lo up; $SCRIPT\""));
        finish(command.env("SCRIPT", script).stdin(Stdio::piped()), input.as_ref())
    }

    /// One with `$PEERS`, where `scripts/peers` installs, and `$DRIVERS`, the scripts that drive those.
    pub fn with_peers() -> Option<Self> {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
        if !root.join("target/peers/installed").exists() {
            missing("what scripts/peers installs");
            return None;
        }
        let mut user = Self::with_sandbox()?;
        user.set("PEERS", root.join("target/peers")).set("DRIVERS", root.join("crates/pinfold-cli/tests/peers"));
        user.set("NODE_PATH", root.join("target/peers/node_modules"));
        Some(user)
    }

    /// One whose `docker` and `wasm` executors work. A policy must name the image.
    pub fn with_executors() -> Option<Self> {
        let (socket, mut user) = (crate::engine()?, Self::with_sandbox()?);
        let (cache, binary) = (crate::wasm_cache(), user.path("../bin/pinfold"));
        let mut build = Command::new("flock");
        build.arg(&binary).arg(&binary).args(["setup", "wasm-python"]).env("PINFOLD_STATE_DIR", cache.parent()?);
        finish(&mut build, b"").ok();
        user.set("DOCKER_HOST", format!("unix://{}", socket.display()));
        user.shell(&format!("mkdir -p ../state; cp -al '{0}' ../state/ || cp -a '{0}' ../state/", cache.display()));
        Some(user)
    }

    /// The audit log's records of one type.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let all = self.sh("pinfold log --json").ok();
        all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|it| it["type"] == kind).collect()
    }

    pub fn feed(&self, script: &str, input: impl AsRef<[u8]>) -> Ran {
        finish(self.start(script).stdin(Stdio::piped()), input.as_ref())
    }
}

pub fn finish(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let stdin = child.stdin.take();
    let done = std::thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: done.status.code().unwrap_or(-1), out: text(&done.stdout), err: text(&done.stderr) }
}

/// A process that the test started, and ends when it is dropped.
pub struct Background(pub std::process::Child);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
