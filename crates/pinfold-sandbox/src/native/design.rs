//! All that a sandbox is built from. Two that have the same design differ only in what they are told to run.

use std::ffi::CString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use pinfold_policy::{Access, Reach, ResolvedPath, SafetyPolicy};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::broker::proxy_variables;
use super::landlock::{self, Abi};
use super::limits::Limits;
use super::plan::{Plan, stage_size};
use super::seccomp;
use super::slots::{Slot, Slots};
use super::step::Step;
use crate::executor::{ExecutorError, Job};

#[derive(PartialEq)]
pub(super) struct Design {
    pub steps: Vec<Step>,
    /// Landlock rights on the host's own files.
    pub rights: Vec<(PathBuf, u64)>,
    pub reach: Reach,
    pub calls: seccomp::Options,
    pub stage_size: Option<CString>,
    pub abi: Abi,
    pub limits: Limits,
}

impl Design {
    /// Holds the rules against the disk as it is now. `last_steps` make the command's streams. The plan keeps what only
    /// the running sandbox needs.
    pub(super) fn new(
        (job, policy): (&Job, &SafetyPolicy),
        abi: Abi,
        limits: Limits,
        last_steps: Vec<Step>,
    ) -> Result<(Self, Plan), ExecutorError> {
        let reach = policy.allow_network.reach();
        make_state_folder(policy)?;
        let mut plan = Plan::new(policy, job, abi, reach)?;
        if reach == Reach::Listed {
            plan.environment.extend(proxy_variables(None));
        }
        let calls = seccomp::Options {
            allow_subprocess: policy.allow_subprocess,
            kernel_guards_sockets: abi.guards_sockets(),
            watch_names: plan.denies_new_names || plan.has_undeletable || !plan.brokered.is_empty(),
            watch_writes: !plan.brokered.write_only.is_empty(),
            watch_all: job.witness.is_some(),
            fix_affinity: policy.max_cpus.is_some(),
            ..Default::default()
        };
        let (steps, rights) = (plan.steps.drain(..).chain(last_steps).collect(), std::mem::take(&mut plan.rights));
        Ok((Self { steps, rights, reach, calls, stage_size: stage_size(policy), abi, limits }, plan))
    }

    /// A rule that can't be added only leaves something closed.
    pub(super) fn add_rights(&self, slots: &Slots) {
        for (path, bits) in &self.rights {
            let file = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
            file.and_then(|file| landlock::allow(slots.get(Slot::Ruleset)?, file.as_fd(), *bits)).ok();
        }
    }
}

/// The state can be masked only if it exists, and a run that could create it could adopt any policy.
fn make_state_folder(policy: &SafetyPolicy) -> io::Result<()> {
    let Some(state) = policy.machine().state.as_ref().filter(|state| !state.exists()) else { return Ok(()) };
    let state = ResolvedPath::resolve(Path::new("/"), state)?;
    if policy.allow_filesystem.along(state.as_path()).any(|at| at.access.contains(Access::WRITE)) {
        match std::fs::DirBuilder::new().recursive(true).mode(0o700).create(state.as_path()) {
            // Then the run can't make it either.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) => {}
            result => result?,
        }
    }
    Ok(())
}
