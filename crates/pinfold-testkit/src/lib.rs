//! Fixtures for pinfold's tests. Everything that they touch is their own: a temporary folder, or a port on loopback.

pub mod bench;
#[cfg(unix)]
pub mod postgres;
mod server;
mod site;
pub mod turns;
#[cfg(unix)]
pub mod user;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use server::{Server, free_port};
pub use site::Site;

/// The user that a test drops to when it runs as root.
pub const NOBODY: u32 = 65534;

/// The system's own programs, which every user can run.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// Says that a test can't run here. Under `scripts/test`, which installs everything, that is a failure.
pub fn missing(what: &str) {
    assert!(std::env::var_os("PINFOLD_TEST_STRICT").is_none(), "{what} is missing");
    skipped(what);
}

/// The same for what even that doesn't install.
pub fn skipped(what: &str) {
    // Past the test harness, which shows a passing test's output to nobody.
    let test = std::thread::current();
    writeln!(std::io::stderr(), "skipped {}: {what} is missing", test.name().unwrap_or("a test")).ok();
}

/// The image that the tests' container engine has.
pub const IMAGE: &str = "pinfold-test:1";

/// The socket of the engine that `scripts/with-docker` has started.
pub fn engine() -> Option<PathBuf> {
    let socket = std::env::var_os("PINFOLD_TEST_DOCKER").map(PathBuf::from);
    socket.is_none().then(|| missing("a Docker daemon from scripts/with-docker"));
    socket
}

/// Where the tests keep Python for WASM, which takes a while to build.
pub fn wasm_cache() -> PathBuf {
    PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/peers/state/wasm"))
}

/// Where `scripts/test` has built the microVMs' guest, which takes the network.
pub fn guest() -> Option<PathBuf> {
    let folder = wasm_cache().with_file_name("microvm");
    let is_there = folder.join("guest.json").exists() && find("qemu-system-x86_64").is_some();
    (!is_there).then(|| missing("QEMU, and the guest that scripts/test builds"));
    is_there.then_some(folder)
}

/// How many times longer things may take, for tests that run under emulation themselves.
pub fn slowness() -> u32 {
    std::env::var("PINFOLD_TEST_SLOWNESS").map_or(1, |times| times.parse().unwrap())
}

/// Where a program is among the system's.
pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(SYSTEM_PATH).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Leaves the test unless all of these programs are installed.
#[macro_export]
macro_rules! need {
    ($($program:expr),+) => {
        $(if $crate::find($program).is_none() {
            return $crate::missing($program);
        })+
    };
}

/// Asserts that `text` contains `part`, and shows both if it doesn't.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $part:expr) => {{
        let (text, part) = ($text.to_string(), $part.to_string());
        assert!(text.contains(&part), "expected {part:?} in:\n{text}");
    }};
}

pub fn is_root() -> bool {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0)
}

/// As root, runs this binary's tests that match `filter` again as an unprivileged user. For anyone else they just did.
pub fn again_unprivileged(filter: &str) {
    again_unprivileged_with(filter, None);
}

/// The same, with one more variable.
pub fn again_unprivileged_with(filter: &str, variable: Option<(&str, PathBuf)>) {
    use std::os::unix::process::CommandExt;
    if is_root() {
        let site = Site::default();
        site.shell(&format!("install '{}' ../tests", std::env::current_exe().unwrap().display()));
        let mut tests = site.command(site.path("../tests"));
        tests.envs(std::env::vars().filter(|(name, _)| name.starts_with("PINFOLD_TEST_"))).envs(variable);
        let report = String::from_utf8(tests.arg(filter).uid(NOBODY).gid(NOBODY).output().unwrap().stdout).unwrap();
        assert!(report.contains("test result: ok.") && !report.contains("ok. 0 passed"), "{report}");
    }
}

/// Runs the calling test again in a network namespace that has only its own loopback. Says whether this is that run.
pub fn is_offline() -> bool {
    is_apart(if is_root() { "-n" } else { "-rn" })
}

/// The same, with these options for `unshare`.
pub fn is_apart(options: &str) -> bool {
    if std::env::var_os("PINFOLD_TEST_OFFLINE").is_some() {
        return true;
    }
    let mut again = std::process::Command::new("unshare");
    again.args(options.split(' ')).args(["sh", "-ec", "PATH=$PATH:/sbin ip link set lo up; exec \"$@\"", "-"]);
    again.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let ran = again.env("PINFOLD_TEST_OFFLINE", "1").stderr(std::process::Stdio::inherit()).output().unwrap();
    let report = String::from_utf8_lossy(&ran.stdout);
    assert!(report.contains("test result: ok. 1 passed"), "{report}");
    false
}

/// Waits for something that another process does. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    once_there(what, || has_happened().then_some(()));
}

/// Like [`eventually`], and gives what was found, which a second look might not find again.
#[track_caller]
pub fn once_there<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60) * slowness();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// How many live processes have `marker` among their arguments.
pub fn processes_with(marker: &str) -> usize {
    let lines =
        std::fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
    lines.filter(|line| line.split(|byte| *byte == 0).any(|word| word == marker.as_bytes())).count()
}

/// A number of seconds to sleep that no other process on the machine has in its arguments.
pub fn unique_sleep() -> String {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    format!("600.{:07}{}", std::process::id(), NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}
