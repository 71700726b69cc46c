//! A cgroup for one run: version 2 where it is delegated or systemd gives one, else version 1.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, io};

use rustix::process::Pid;

use super::systemd;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "pinfold-";
/// The period of a CPU quota, in microseconds.
const PERIOD: f64 = 100_000.0;
/// An empty cgroup of this age was left by a pinfold that was killed.
const STALE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Controller {
    Memory,
    Cpu,
    Pids,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Wanted {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub tasks: Option<u64>,
}

impl Wanted {
    pub(super) fn controllers(self) -> impl Iterator<Item = Controller> {
        [
            self.memory.map(|_| Controller::Memory),
            self.cpus.map(|_| Controller::Cpu),
            self.tasks.map(|_| Controller::Pids),
        ]
        .into_iter()
        .flatten()
    }

    pub(super) fn only(self, keep: impl Fn(Controller) -> bool) -> Self {
        Self {
            memory: self.memory.filter(|_| keep(Controller::Memory)),
            cpus: self.cpus.filter(|_| keep(Controller::Cpu)),
            tasks: self.tasks.filter(|_| keep(Controller::Pids)),
        }
    }

    fn write(self, controller: Controller, folder: &Path, is_v2: bool) -> io::Result<()> {
        let set = |file: &str, value: &dyn ToString| fs::write(folder.join(file), value.to_string());
        let (memory, quota) = (self.memory.unwrap_or_default(), (self.cpus.unwrap_or_default() * PERIOD).round());
        // The swap files are there only if the kernel counts swap.
        match (controller, is_v2) {
            (Controller::Memory, true) => set("memory.max", &memory).map(|()| drop(set("memory.swap.max", &0))),
            (Controller::Memory, false) => {
                set("memory.limit_in_bytes", &memory).map(|()| drop(set("memory.memsw.limit_in_bytes", &memory)))
            }
            (Controller::Cpu, true) => set("cpu.max", &format!("{quota} {PERIOD}")),
            (Controller::Cpu, false) => {
                set("cpu.cfs_period_us", &PERIOD).and_then(|()| set("cpu.cfs_quota_us", &quota))
            }
            (Controller::Pids, _) => set("pids.max", &self.tasks.unwrap_or_default()),
        }
    }
}

/// The cgroups that hold a run, and the controller that each is there for.
#[derive(Default, PartialEq)]
pub(super) struct Cgroups(Vec<(Controller, PathBuf, bool)>);

impl Cgroups {
    /// Gets `process` under as many of the limits as this machine's cgroups allow.
    pub(super) fn join(process: Pid, wanted: Wanted) -> Self {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let name = format!("{PREFIX}{}-{}", process.as_raw_nonzero(), RUNS.fetch_add(1, Ordering::Relaxed));
        let mut joined = Self::default();
        if wanted.controllers().next().is_none() {
            return joined;
        }
        if Path::new(ROOT).join("cgroup.controllers").exists() {
            // A cgroup that holds processes can't have controlled children, so the new one is usually a sibling.
            let own = folder_of("self", None).unwrap_or_default();
            let parents = || own.ancestors().take(2).filter(|parent| parent.starts_with(ROOT));
            let offers_all = |parent: &&Path| {
                let offered = fs::read_to_string(parent.join("cgroup.subtree_control")).unwrap_or_default();
                wanted.controllers().all(|controller| offered.split_whitespace().any(|name| name == controller.name()))
            };
            if parents().filter(offers_all).any(|parent| joined.add(&parent.join(&name), process, wanted, true)) {
                return joined;
            }
            match systemd::scope(process, &name) {
                Some(scope) => joined.add_in_scope(&scope, process, wanted),
                None => drop(parents().any(|parent| joined.add(&parent.join(&name), process, wanted, true))),
            }
        } else {
            for controller in wanted.controllers() {
                if let Some(own) = folder_of("self", Some(controller)) {
                    joined.add(&own.join(&name), process, wanted.only(|other| other == controller), false);
                }
            }
        }
        joined
    }

    /// Those that `process` is in, where they have a limit of the kind that is wanted. An engine may have ignored one.
    pub(super) fn of(process: Pid, wanted: Wanted) -> Self {
        let (process, is_v2) =
            (process.as_raw_nonzero().to_string(), Path::new(ROOT).join("cgroup.controllers").exists());
        let limited = |controller| {
            let (files, most) = match controller {
                Controller::Memory => (["memory.limit_in_bytes", "memory.max"], wanted.memory?),
                Controller::Cpu => (["cpu.cfs_quota_us", "cpu.max"], (wanted.cpus? * PERIOD).ceil() as u64),
                // The usher counts too.
                Controller::Pids => (["pids.max"; 2], wanted.tasks? + 1),
            };
            let is_limited = |folder: &&Path| {
                let text = fs::read_to_string(folder.join(files.get(usize::from(is_v2))?)).ok()?;
                text.split_whitespace().next()?.parse::<u64>().ok().filter(|limit| *limit <= most)
            };
            let own = folder_of(&process, (!is_v2).then_some(controller))?;
            Some((controller, own.ancestors().take(2).find(|folder| is_limited(folder).is_some())?.to_owned(), is_v2))
        };
        Self(wanted.controllers().filter_map(limited).collect())
    }

    /// The scope is this run's to divide. Its controllers can be handed down once it holds no process itself.
    fn add_in_scope(&mut self, scope: &Path, process: Pid, wanted: Wanted) {
        let inner = scope.join("run");
        if fs::create_dir(&inner).and_then(|()| enter(&inner, process)).is_ok() {
            for controller in wanted.controllers() {
                let enabled = fs::write(scope.join("cgroup.subtree_control"), format!("+{}", controller.name()));
                if enabled.and_then(|()| wanted.write(controller, &inner, true)).is_ok() {
                    self.0.push((controller, inner.clone(), true));
                }
            }
        }
    }

    fn add(&mut self, folder: &Path, process: Pid, wanted: Wanted, is_v2: bool) -> bool {
        folder.parent().inspect(|parent| sweep(parent));
        if fs::create_dir(folder).is_err() {
            return false;
        }
        let set: Vec<Controller> =
            wanted.controllers().filter(|each| wanted.write(*each, folder, is_v2).is_ok()).collect();
        if set.is_empty() || enter(folder, process).is_err() {
            fs::remove_dir(folder).ok();
            return false;
        }
        self.0.extend(set.into_iter().map(|controller| (controller, folder.to_owned(), is_v2)));
        true
    }

    fn find(&self, controller: Controller) -> Option<(&Path, bool)> {
        self.0.iter().find(|(own, ..)| *own == controller).map(|(_, folder, is_v2)| (folder.as_path(), *is_v2))
    }

    pub(super) fn version(&self, controller: Controller) -> Option<&'static str> {
        self.find(controller).map(|(_, is_v2)| if is_v2 { "cgroup v2" } else { "cgroup v1" })
    }

    /// The number after `key` in one of a controller's files, which are named for version 1 and version 2.
    fn read(&self, controller: Controller, [v1, v2]: [&str; 2], key: &str) -> Option<u64> {
        let (folder, is_v2) = self.find(controller)?;
        let text = fs::read_to_string(folder.join(if is_v2 { v2 } else { v1 })).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
    }

    pub(super) fn has_killed_for_memory(&self) -> bool {
        self.read(Controller::Memory, ["memory.oom_control", "memory.events"], "oom_kill ") > Some(0)
    }

    pub(super) fn has_refused_a_task(&self) -> bool {
        self.read(Controller::Pids, ["pids.events"; 2], "max ") > Some(0)
    }

    pub(super) fn peak_memory(&self) -> Option<u64> {
        self.read(Controller::Memory, ["memory.max_usage_in_bytes", "memory.peak"], "")
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // The kernel leaves an engine's, which still holds the usher.
        for (_, folder, _) in &self.0 {
            fs::remove_dir(folder).ok();
        }
    }
}

fn enter(folder: &Path, process: Pid) -> io::Result<()> {
    fs::write(folder.join("cgroup.procs"), process.as_raw_nonzero().to_string())
}

/// A process's cgroup under one controller of version 1, or else under version 2.
pub(super) fn folder_of(process: &str, controller: Option<Controller>) -> Option<PathBuf> {
    let name = controller.map_or("", Controller::name);
    fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_it = controllers.split(',').any(|own| own == name);
        is_it.then(|| Path::new(ROOT).join(name).join(path.trim_start_matches('/')))
    })
}

/// The kernel removes only a cgroup that holds no process.
fn sweep(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        if entry
            .metadata()
            .and_then(|folder| folder.modified())
            .is_ok_and(|made| made.elapsed().is_ok_and(|age| age > STALE))
        {
            fs::remove_dir(entry.path()).ok();
        }
    }
}
