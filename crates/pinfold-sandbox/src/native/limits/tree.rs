//! Measures a sandbox's processes through its own `/proc`, where no cgroup counts for it.

use std::collections::HashMap;
use std::fs;
use std::os::fd::AsRawFd;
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
    let (Ok(view), Ok(stage)) = (sandbox.slots.get(Slot::View), sandbox.slots.get(Slot::Stage)) else {
        return Measure::default();
    };
    let entries = fs::read_dir(format!("/proc/self/fd/{}/proc", view.as_raw_fd())).into_iter().flatten().flatten();
    let is_process = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    let processes: Vec<PathBuf> = entries.filter(is_process).map(|entry| entry.path()).collect();
    // The private folders are memory too.
    let files = fstatvfs(stage).map_or(0, |stage| (stage.f_blocks - stage.f_bfree) * stage.f_frsize)
        + limit.map_or(0, |_| memory_files(&processes));
    let read = |path: PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();

    let statuses: Vec<String> = processes.iter().map(|process| read(process.join("status"))).collect();
    let tasks = statuses.iter().map(|status| sum(status, &["Threads:"])).sum();
    let resident = |status: &String| sum(status, &["RssAnon:", "RssShmem:", "VmSwap:"]) << 10;
    let mut memory = files + statuses.iter().map(resident).sum::<u64>();
    if limit.is_some_and(|limit| memory > limit) {
        // This is exact, but walks every page table.
        let share = |(process, status): (&PathBuf, &String)| match read(process.join("smaps_rollup")) {
            rollup if rollup.is_empty() => resident(status),
            rollup => sum(&rollup, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]) << 10,
        };
        memory = files + processes.iter().zip(&statuses).map(share).sum::<u64>();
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
