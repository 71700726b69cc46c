//! Asks the user's systemd for a cgroup, for a login such as ssh's whose own cgroup belongs to root.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::Pid;

use super::cgroup::folder_of;

/// By its full path, since a sandbox may have written to a folder on `PATH`.
const BUSCTL: [&str; 2] = ["/usr/bin/busctl", "/run/current-system/sw/bin/busctl"];
/// How many milliseconds systemd gets to move the process.
const PATIENCE: usize = 2000;

/// Has `process` moved into a new, delegated scope, which systemd removes once it is empty.
pub(super) fn scope(process: Pid, name: &str) -> Option<PathBuf> {
    let (process, unit) = (process.as_raw_nonzero().to_string(), format!("{name}.scope"));
    let asked = Command::new(BUSCTL.iter().find(|path| Path::new(path).exists())?)
        .args(["--user", "--timeout=2", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"])
        .args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", &unit, "fail", "3"])
        .args(["PIDs", "au", "1", &process, "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed", "0"])
        .stdin(Stdio::null())
        .output();
    asked.ok().filter(|asked| asked.status.success())?;
    (0..PATIENCE).find_map(|_| {
        thread::sleep(Duration::from_millis(1));
        folder_of(&process, None).filter(|folder| folder.ends_with(&unit))
    })
}
