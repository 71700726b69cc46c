//! The host's part in building a sandbox.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use pinfold_policy::{Access, Reach, ResolvedPath, SafetyPolicy};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::broker::proxy_variables;
use super::child::{Fittings, Stream};
use super::ids::Ids;
use super::landlock::{self, Abi};
use super::limits::Limits;
use super::plan::{Plan, stage_size};
use super::seccomp::{self, Filter};
use super::slots::{Slot, Slots};
use super::spawn::Builder;
use super::step::{Action, Step, c_string};
use super::streams::Streams;
use crate::executor::{ExecutorError, Job};
use crate::set_aside::Vacancies;

pub(super) struct Setup<'a> {
    job: &'a Job,
    policy: &'a SafetyPolicy,
    abi: Abi,
    slots: &'a Slots,
    /// The command's streams, and the steps that make them.
    ends: Option<([Stream; 3], Vec<Step>)>,
    needs_terminal: bool,
    pub streams: Streams,
    pub limits: Limits,
    pub plan: Plan,
    pub vacancies: Vacancies,
}

impl<'a> Setup<'a> {
    pub(super) fn new(
        job: &'a Job,
        policy: &'a SafetyPolicy,
        abi: Abi,
        slots: &'a Slots,
        limits: Limits,
    ) -> io::Result<Self> {
        let mut steps = Vec::new();
        let (streams, ends) = Streams::new(job, "/dev/pts/ptmx", &mut steps)?;
        let (plan, vacancies) = Default::default();
        let needs_terminal = steps.iter().any(|step| matches!(step.0, Action::Terminal { .. }));
        Ok(Self {
            job,
            policy,
            abi,
            slots,
            needs_terminal,
            ends: Some((ends, steps)),
            streams,
            limits,
            plan,
            vacancies,
        })
    }

    fn filter(&self) -> Filter {
        let plan = &self.plan;
        Filter::new(seccomp::Options {
            allow_subprocess: self.policy.allow_subprocess,
            kernel_guards_sockets: self.abi.guards_sockets(),
            watch_names: plan.denies_new_names || plan.has_undeletable || !plan.brokered.is_empty(),
            watch_writes: !plan.brokered.write_only.is_empty(),
            watch_all: self.job.witness.is_some(),
            fix_affinity: self.policy.max_cpus.is_some(),
            ..Default::default()
        })
    }
}

impl Builder for Setup<'_> {
    fn fit(&mut self) -> Result<Fittings, ExecutorError> {
        let reach = self.policy.allow_network.reach();
        make_state_folder(self.policy)?;
        self.vacancies = Vacancies::find(self.policy);
        self.plan = Plan::new(self.policy, self.job, self.abi, reach)?;
        if reach == Reach::Listed {
            self.plan.environment.extend(proxy_variables(None));
        }
        let (ids, stage) = Ids::new(stage_size(self.policy).as_deref());
        stage.map(|stage| self.slots.put(Slot::Stage, stage)).transpose().map_err(io::Error::from)?;
        self.abi.ruleset().and_then(|ruleset| self.slots.put(Slot::Ruleset, ruleset)).map_err(io::Error::from)?;
        let (streams, last_steps) = self.ends.take().ok_or(io::Error::from(io::ErrorKind::InvalidInput))?;
        let steps = self.plan.steps.drain(..).chain(last_steps).collect();
        let variables = self.plan.environment.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
        Ok(Fittings { steps, ids, filter: self.filter(), environment: variables.map(c_string).collect(), streams })
    }

    /// A rule that can't be added only leaves something closed.
    fn meanwhile(&mut self) {
        for (path, bits) in &self.plan.rights {
            let file = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
            file.and_then(|file| landlock::allow(self.slots.get(Slot::Ruleset)?, file.as_fd(), *bits)).ok();
        }
    }

    fn has_more_to_do(&self) -> bool {
        self.needs_terminal || !self.limits.is_empty()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.streams.prepare(self.slots)?;
        self.limits.apply(self.slots.command().ok_or(io::ErrorKind::NotFound)?)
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
