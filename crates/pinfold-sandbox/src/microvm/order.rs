//! What a clone is told.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::UNIX_EPOCH;

use pinfold_policy::{Environment, SafetyPolicy};
use pinfold_wire::{Command, Order};
use rustix::process::{getegid, geteuid};

use crate::executor::{Job, Output};
use crate::native::seccomp::{Filter, Options};
use crate::native::streams::is_one_file;

/// The period of a CPU quota, in microseconds.
const PERIOD: f64 = 100_000.0;

fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_encoded_bytes().to_vec()
}

/// The call that gives it also sets it, for every thread.
fn umask() -> Option<u32> {
    let status = fs::read("/proc/self/status").ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok())
}

pub(super) fn new(
    (job, policy): (&Job, &SafetyPolicy),
    (program, environment): (&Path, Environment),
    is_confined: bool,
) -> io::Result<Order> {
    let mut seed = vec![0; 64];
    File::open("/dev/urandom")?.read_exact(&mut seed)?;
    let cgroup = [
        Some("memory.oom.group=1".to_owned()),
        Some(format!("memory.max={}", policy.max_memory.unwrap_or(pinfold_policy::GUEST_MEMORY))),
        policy.max_processes.map(|most| format!("pids.max={most}")),
        policy.max_cpus.map(|cpus| format!("cpu.max={} {PERIOD}", (cpus * PERIOD).round())),
    ];
    // The guest has none of the host's sockets to be kept from.
    let options =
        Options { allow_subprocess: policy.allow_subprocess, kernel_guards_sockets: true, ..Options::default() };
    let inherits = job.output == Output::Inherit && job.channel.is_none();
    let window = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|_| inherits);
    Ok(Order {
        seed,
        now: UNIX_EPOCH.elapsed().unwrap_or_default(),
        hostname: rustix::system::uname().nodename().to_bytes().to_vec(),
        cgroup: cgroup.into_iter().flatten().map(String::into_bytes).collect(),
        filter: Filter::new(options).instructions().filter(|_| is_confined).flat_map(u64::to_le_bytes).collect(),
        command: Command {
            program: bytes(program),
            words: job.command.iter().map(bytes).collect(),
            environment: environment.into_iter().map(|(name, value)| bytes([name, value].join("=".as_ref()))).collect(),
            folder: bytes(&job.folder),
            identity: [geteuid().as_raw(), getegid().as_raw(), umask().unwrap_or(0o22)],
            max_file_size: policy.max_file_size.unwrap_or(u64::MAX),
            terminal: window.map_or([0; 2], |it| [it.ws_row, it.ws_col].map(|size| size.max(1).into())),
            shares_output: inherits && is_one_file(),
        },
    })
}
