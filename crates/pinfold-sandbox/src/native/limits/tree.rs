//! Measures a sandbox's processes through `/proc`, where no cgroup counts for it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::fstatvfs;

use crate::native::sandbox::Sandbox;
use crate::native::slots::Slot;

#[derive(Default)]
pub(super) struct Measure {
    pub memory: u64,
    pub tasks: u64,
}

/// Pages that processes share count once for each, unless that would put them past `limit`.
pub(super) fn measure(sandbox: &Sandbox, limit: Option<u64>) -> Measure {
    let processes = sandbox.processes();
    // The private folders are memory too, unless it has no mounts.
    let files =
        sandbox.slots.get(Slot::Stage).and_then(fstatvfs).map_or(0, |it| (it.f_blocks - it.f_bfree) * it.f_frsize)
            + limit.map_or(0, |_| memory_files(&processes));
    let read = |path: PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();

    let statuses: Vec<String> = processes.iter().map(|process| read(process.join("status"))).collect();
    let tasks = statuses.iter().map(|status| sum(status, &["Threads:"])).sum();
    let resident = |status: &String| sum(status, &["RssAnon:", "RssShmem:", "VmSwap:"]) << 10;
    let mut memory = files + statuses.iter().map(resident).sum::<u64>();
    if limit.is_some_and(|limit| memory > limit) {
        // This walks every page table. A process that ends meanwhile has neither file any more.
        let share = |process: &PathBuf| match read(process.join("smaps_rollup")) {
            rollup if rollup.is_empty() => resident(&read(process.join("status"))),
            rollup => sum(&rollup, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]) << 10,
        };
        // It also leaves its share to those that are yet to be counted, so each one's least of two readings counts.
        let first: Vec<u64> = processes.iter().map(share).collect();
        memory = files + processes.iter().zip(first).map(|(process, first)| share(process).min(first)).sum::<u64>();
    }
    Measure { memory, tasks }
}

/// The size of the `memfd`s that the processes have open, which belong to no one process.
fn memory_files(processes: &[PathBuf]) -> u64 {
    let open = processes.iter().flat_map(|process| fs::read_dir(process.join("fd")).into_iter().flatten().flatten());
    let is_memory =
        |fd: &PathBuf| fd.read_link().is_ok_and(|file| file.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"));
    let files = open.map(|fd| fd.path()).filter(is_memory).flat_map(|fd| fd.metadata());
    files.map(|file| (file.ino(), file.blocks() * 512)).collect::<HashMap<_, _>>().values().sum()
}

fn sum(text: &str, keys: &[&str]) -> u64 {
    let value =
        |line: &str| keys.iter().find_map(|key| line.strip_prefix(key))?.split_whitespace().next()?.parse::<u64>().ok();
    text.lines().filter_map(value).sum()
}
