//! Limits on memory, CPU, processes and file size: by a cgroup where one can be had, else by rlimits and by watching.

mod cgroup;
mod systemd;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytesize::ByteSize;
use pinfold_policy::SafetyPolicy;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::cgroup::{Cgroups, Controller, Wanted};
use super::sandbox::Sandbox;
use super::slots::Slots;
use crate::executor::ExecutorError;
use crate::outcome::{Status, Violation, starved};

/// Below this the kernel could run out of memory while process 1 still shares the host's, and kill the host with it.
const MIN_MEMORY: u64 = 4 << 20;
/// How far one process may outrun the watcher. It is wide because runtimes reserve much that they never touch.
const HEADROOM: u64 = 4 << 30;
const CGROUP_TICK: Duration = Duration::from_millis(50);
const WATCHER_TICK: Duration = Duration::from_millis(10);

/// How a sandbox comes by its limits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Means {
    /// It is put in a cgroup if it `may` be. Only in a user namespace does the rlimit on processes count its own alone.
    Own { may_use_cgroups: bool, has_namespaces: bool },
    /// Its container's engine has put it in one.
    Given,
}

#[derive(PartialEq)]
pub(super) struct Limits {
    wanted: Wanted,
    max_file_size: Option<u64>,
    means: Means,
    cgroups: Cgroups,
    /// The most memory that the watcher has seen.
    peak: u64,
}

impl Limits {
    pub(super) fn new(policy: &SafetyPolicy, means: Means) -> Result<Self, ExecutorError> {
        if policy.max_memory.is_some_and(|memory| memory < MIN_MEMORY) {
            return Err(ExecutorError::Unenforceable(format!("`max_memory` below {}", ByteSize(MIN_MEMORY))));
        }
        let tasks = policy.max_processes.map(u64::from);
        let wanted = Wanted { memory: policy.max_memory, cpus: policy.max_cpus, tasks };
        Ok(Self { wanted, max_file_size: policy.max_file_size, means, cgroups: Cgroups::default(), peak: 0 })
    }

    /// The same limits, put on the command in these slots before its program starts.
    pub(super) fn on(&self, slots: &Slots) -> io::Result<Self> {
        let mut limits = Self { cgroups: Cgroups::default(), ..*self };
        if self.max_file_size.is_some() || self.wanted.controllers().next().is_some() {
            limits.apply(slots.command().ok_or(io::ErrorKind::NotFound)?)?;
        }
        Ok(limits)
    }

    fn apply(&mut self, command: Pid) -> io::Result<()> {
        self.cgroups = match self.means {
            Means::Own { may_use_cgroups: true, .. } => Cgroups::join(command, self.wanted),
            Means::Own { .. } => Cgroups::default(),
            Means::Given => Cgroups::of(command, self.wanted),
        };
        let lower = |resource, limit: u64| {
            let limit = Some(getrlimit(resource).maximum.map_or(limit, |maximum| maximum.min(limit)));
            prlimit(Some(command), resource, Rlimit { current: limit, maximum: limit }).map(drop)
        };
        let left = self.without_cgroup();
        self.max_file_size.map(|size| lower(Resource::Fsize, size)).transpose()?;
        left.memory.map(|memory| lower(Resource::Data, memory.saturating_add(HEADROOM))).transpose()?;
        left.tasks
            .filter(|_| matches!(self.means, Means::Own { has_namespaces: true, .. }))
            .map(|tasks| lower(Resource::Nproc, tasks))
            .transpose()?;
        if let Some(cpus) = left.cpus {
            let (own, mut some) = (sched_getaffinity(None)?, CpuSet::new());
            let usable: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| own.is_set(*cpu)).collect();
            // From a different CPU each time, so that sandboxes don't all crowd onto the first.
            let from = usable.iter().cycle().skip(command.as_raw_nonzero().get() as usize % usable.len().max(1));
            from.take(cpus.ceil() as usize).for_each(|cpu| some.set(*cpu));
            sched_setaffinity(Some(command), &some)?;
        }
        Ok(())
    }

    fn without_cgroup(&self) -> Wanted {
        let left = self.wanted.only(|controller| self.cgroups.version(controller).is_none());
        // The rlimit and the watcher count process 1 too.
        Wanted { tasks: left.tasks.map(|tasks| tasks + 1), ..left }
    }

    /// How often [`check`](Self::check) must be called.
    pub(super) fn tick(&self) -> Option<Duration> {
        let left = self.without_cgroup();
        if left.memory.is_some() || left.tasks.is_some() {
            Some(WATCHER_TICK)
        } else {
            self.wanted.memory.map(|_| CGROUP_TICK)
        }
    }

    /// Ends the sandbox if it has gone past a limit.
    pub(super) fn check(&mut self, sandbox: &Sandbox) {
        let left = self.without_cgroup();
        let mut is_out_of_memory = self.cgroups.has_killed_for_memory();
        if left.memory.is_some() || left.tasks.is_some() {
            let seen = tree::measure(sandbox, left.memory);
            self.peak = self.peak.max(seen.memory);
            is_out_of_memory |= left.memory.is_some_and(|limit| seen.memory > limit);
            // The kernel doesn't hold root to the rlimit.
            if left.tasks.is_some_and(|limit| seen.tasks > limit) {
                exceed(
                    sandbox,
                    Status::Stopped,
                    "max_processes",
                    "it started more processes and threads than `max_processes`",
                );
            }
        }
        if let Some(limit) = self.wanted.memory.filter(|_| is_out_of_memory) {
            exceed(sandbox, Status::OutOfMemory, "max_memory", &starved(limit));
        }
        if self.cgroups.has_refused_a_task() {
            sandbox.report.add(Violation::crowded());
        }
    }

    pub(super) fn peak_memory(&self) -> Option<u64> {
        self.cgroups.peak_memory().or(Some(self.peak).filter(|peak| *peak > 0))
    }

    /// What holds the run to each limit, with a note on each that is held less exactly than a cgroup would.
    pub(super) fn describe(&self, means: &mut BTreeMap<&'static str, &'static str>, notes: &mut Vec<String>) {
        means.extend(self.max_file_size.map(|_| ("max_file_size", "rlimit")));
        for controller in self.wanted.controllers() {
            let (key, instead, caveat) = match controller {
                Controller::Memory => (
                    "max_memory",
                    "rlimit and watcher",
                    "is checked every 10 ms, and misses what the kernel holds for the run",
                ),
                Controller::Cpu => ("max_cpus", "affinity", "is rounded up to whole CPUs"),
                Controller::Pids if matches!(self.means, Means::Own { has_namespaces: true, .. }) => {
                    ("max_processes", "rlimit and watcher", "is an rlimit, and for root a check every 10 ms")
                }
                Controller::Pids => ("max_processes", "watcher", "is checked every 10 ms"),
            };
            let version = self.cgroups.version(controller);
            means.insert(key, version.unwrap_or(instead));
            notes.extend(version.is_none().then(|| format!("no cgroup could be made, so `{key}` {caveat}")));
        }
    }
}

fn exceed(sandbox: &Sandbox, status: Status, limit: &str, reason: &str) {
    sandbox.stop(status, reason);
    sandbox.report.add(Violation::new(limit, reason));
}
