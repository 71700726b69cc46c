//! The native executor: namespaces, Landlock and seccomp together, with no privilege and no helper program.
//!
//! `plan` works out the steps, `spawn` carries them out and starts the command, and `attend` serves it to its end.

mod attend;
mod broker;
mod child;
mod helper;
mod ids;
mod init;
mod input;
mod landlock;
mod limits;
mod notes;
mod output;
mod plan;
mod probe;
mod sandbox;
mod seccomp;
pub(crate) mod signals;
mod slots;
mod spawn;
mod step;
mod streams;
mod supervise;
mod sys;
mod terminal;
mod watch;

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use pinfold_policy::{Access, Capability, Effect, Reach, SafetyPolicy, Verdict};
use rustix::io::Errno;

use self::attend::Started;
use self::child::{Fittings, Stream};
use self::ids::Ids;
use self::landlock::Abi;
use self::limits::Limits;
use self::plan::Plan;
use self::seccomp::Filter;
use self::slots::{Slot, Slots};
use self::spawn::{Blueprint, Pause, SpawnError};
use self::step::c_string;
use self::streams::Streams;
use crate::executor::{Executor, ExecutorError, Feature, Job};
use crate::outcome::{Outcome, Status};
use crate::report::Report;
use crate::set_aside::Vacancies;

/// Runs programs on this machine's kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native {
    /// Use no more of Landlock than this version has, as on an older kernel.
    pub max_landlock_abi: Option<u32>,
    /// Make no cgroup, as where none is delegated.
    pub without_cgroups: bool,
}

impl Executor for Native {
    fn run(&self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError> {
        let abi = self.landlock()?;
        if let Some((rule, why)) = policy.allow_filesystem.inexpressible() {
            return Err(ExecutorError::Unenforceable(format!("{rule} on the native executor: {why}")));
        }
        let Some(program) = find_program(job, policy) else { return Ok(failed_start(job, None, Errno::NOENT, policy)) };
        let mut limits = Limits::new(policy, !self.without_cgroups)?;
        let (slots, reach, mut last_steps) = (Slots::new(), policy.allow_network.reach(), Vec::new());
        let (streams, ends) = Streams::new(job, &mut last_steps)?;
        let (mut plan, mut vacancies) = (Plan::default(), Vacancies::default());
        let fit = || {
            make_state_folder(policy)?;
            vacancies = Vacancies::find(policy);
            plan = Plan::new(policy, job, abi, reach)?;
            plan.steps.append(&mut last_steps);
            Ok(fittings(policy, &mut plan, abi, &slots, ends)?)
        };
        let pauses = streams.has_terminal || !limits.is_empty();
        let pause: Pause<'_> = &mut |init| Ok(streams.prepare(&slots).and_then(|()| limits.apply(init))?);
        let blueprint = Blueprint { job, program: &program, network: broker::network_steps(reach) };
        let init = match spawn::spawn(blueprint, &slots, fit, pauses.then_some(pause)) {
            Ok(init) => init,
            Err(SpawnError::Program(errno)) => return Ok(failed_start(job, Some(&program), errno, policy)),
            Err(SpawnError::Setup(error)) => return Err(error),
        };

        let (at, report) = (Instant::now(), Arc::new(Report::new(job.observer.clone())));
        let enforced = notes::enforced(policy, &plan, &limits, abi, reach);
        let started =
            Started { job, policy, at, init, slots, streams, abi, shields: plan.shields, brokered: plan.brokered };
        let outcome = started.attend(&mut limits, &report).unwrap_or_else(|error| {
            Outcome::imposed(Status::Stopped, &format!("the sandbox was ended, as pinfold couldn't serve it: {error}"))
        });
        vacancies.clear(policy, &report);
        Ok(Outcome { violations: report.violations(), enforced: Some(enforced), ..outcome })
    }

    fn probe(&self, policy: &SafetyPolicy) -> Vec<Feature> {
        probe::features(*self, policy)
    }
}

impl Native {
    fn landlock(self) -> Result<Abi, ExecutorError> {
        let abi = Abi::of_kernel().map(|abi| self.max_landlock_abi.map_or(abi, |cap| abi.min(Abi(cap))));
        abi.ok().filter(|abi| *abi >= Abi::OLDEST).ok_or_else(|| {
            let fix =
                "it needs Landlock as of Linux 5.19, with `landlock` among the modules in the kernel's `lsm=` setting";
            ExecutorError::Unavailable(fix.to_owned())
        })
    }
}

fn fittings(
    policy: &SafetyPolicy,
    plan: &mut Plan,
    abi: Abi,
    slots: &Slots,
    streams: [Stream; 3],
) -> io::Result<Fittings> {
    let (ids, stage) = Ids::new(plan::stage_size(policy).as_deref());
    stage.map(|stage| slots.put(Slot::Stage, stage)).transpose()?;
    slots.put(Slot::Ruleset, abi.ruleset()?)?;
    if policy.allow_network.reach() == Reach::Listed {
        plan.environment.extend(broker::proxy_variables());
    }
    let filter = Filter::new(seccomp::Options {
        allow_subprocess: policy.allow_subprocess,
        kernel_guards_sockets: abi.guards_sockets(),
        watch_names: plan.denies_new_names || plan.has_undeletable || !plan.brokered.is_empty(),
        watch_writes: !plan.brokered.write_only.is_empty(),
        fix_affinity: policy.max_cpus.is_some(),
    });
    let variables = plan.environment.iter().map(|(name, value)| c_string([name.as_os_str(), value].join("=".as_ref())));
    Ok(Fittings { environment: variables.collect(), steps: std::mem::take(&mut plan.steps), ids, filter, streams })
}

/// The program that the decision was about: the one on pinfold's own `PATH`, unless the word is a path.
fn find_program(job: &Job, policy: &SafetyPolicy) -> Option<PathBuf> {
    let word = job.command.first().filter(|word| !word.is_empty())?;
    if word.as_encoded_bytes().contains(&b'/') { Some(word.into()) } else { policy.machine().find_program(word) }
}

fn failed_start(job: &Job, program: Option<&Path>, errno: Errno, policy: &SafetyPolicy) -> Outcome {
    let word = job.command.first().map(|word| word.to_string_lossy()).unwrap_or_default();
    let program = program.map(|program| job.folder.join(program)).filter(|program| program.exists());
    let reading = program.as_ref().and_then(|program| Effect::file(Capability::FileRead, &job.folder, program).ok());
    let refusal = reading.map(|effect| policy.decide(effect)).filter(|decision| decision.verdict != Verdict::Allow);
    match (refusal, errno) {
        (Some(refusal), _) => Outcome::imposed(Status::Denied, &format!("`{word}` can't start: {}", refusal.reason)),
        (None, Errno::NOENT | Errno::NOTDIR) if program.is_none() => {
            Outcome::imposed(Status::NotFound, &format!("`{word}`: no such program"))
        }
        (None, Errno::NOENT) => {
            Outcome::imposed(Status::NotFound, &format!("`{word}` needs an interpreter that isn't there"))
        }
        (None, _) => Outcome::imposed(Status::Denied, &format!("`{word}` can't start: {errno}")),
    }
}

/// The state can be masked only if it exists, and a run that could create it could adopt any policy.
fn make_state_folder(policy: &SafetyPolicy) -> io::Result<()> {
    let Some(state) = policy.machine().state.as_ref().filter(|state| !state.exists()) else { return Ok(()) };
    let state = pinfold_policy::ResolvedPath::resolve(Path::new("/"), state)?;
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
