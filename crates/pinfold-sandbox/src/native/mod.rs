//! The native executor: namespaces, Landlock and seccomp together, with no privilege and no helper program.
//! Where namespaces are forbidden it falls back to `ushered`.
//!
//! `plan` works out the steps, `spawn` carries them out and starts the command, and `attend` serves it to its end.

mod attend;
pub(crate) mod broker;
mod child;
pub(crate) mod furniture;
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
pub(crate) mod seccomp;
mod setup;
pub(crate) mod signals;
mod slots;
mod spawn;
mod step;
pub(crate) mod streams;
mod supervise;
mod sys;
mod terminal;
mod turn;
pub(crate) mod ushered;
mod watch;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use pinfold_policy::{Capability, Effect, SafetyPolicy, Verdict};
use rustix::io::Errno;

use self::attend::Started;
use self::landlock::Abi;
use self::limits::{Limits, Means};
use self::setup::Setup;
use self::slots::Slots;
use self::spawn::{Blueprint, SpawnError};
use crate::executor::{Executor, ExecutorError, Feature, Job, refuse};
use crate::outcome::{Outcome, Status};
use crate::report::Report;

/// Runs programs on this machine's kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native {
    /// Use no more of Landlock than this version has, as on an older kernel.
    pub max_landlock_abi: Option<u32>,
    /// Make no cgroup, as where none is delegated.
    pub without_cgroups: bool,
    /// Make no namespace, as where they are forbidden.
    pub without_namespaces: bool,
}

impl Executor for Native {
    fn run(&self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError> {
        /// Why namespaces can't be used, once that has been found.
        static RESTRICTED: OnceLock<String> = OnceLock::new();
        let abi = self.landlock()?;
        let Some(program) = find_program(job, policy) else { return Ok(failed_start(job, Errno::NOENT, policy)) };
        let known =
            self.without_namespaces.then_some("has been told to make none").or(RESTRICTED.get().map(String::as_str));
        let why = match known {
            Some(why) => why,
            None => match self.run_apart(job, policy, &program, abi)? {
                Ok(outcome) => return Ok(outcome),
                Err(why) => RESTRICTED.get_or_init(|| why),
            },
        };
        refuse(policy.allow_filesystem.unsettled(), "native")?;
        ushered::run_bare((job, policy), program, (abi, !self.without_cgroups), why)
    }

    fn probe(&self, policy: &SafetyPolicy) -> Vec<Feature> {
        probe::features(*self, policy)
    }
}

impl Native {
    /// Runs the job in namespaces, or says why there are none.
    fn run_apart(
        self,
        job: &Job,
        policy: &SafetyPolicy,
        program: &Path,
        abi: Abi,
    ) -> Result<Result<Outcome, String>, ExecutorError> {
        let (slots, means) =
            (Slots::new(), Means::Own { may_use_cgroups: !self.without_cgroups, has_namespaces: true });
        if let Some(rule) = policy.allow_filesystem.inexpressible() {
            // The fallback can hold it, and nothing else has shown yet whether this machine needs that.
            match helper::detach(Path::new("/")) {
                Ok(_) => refuse(Some(rule), "native")?,
                Err(errno) => return Ok(Err(format!("can't create namespaces ({errno})"))),
            }
        }
        let mut setup = Setup::new(job, policy, abi, &slots, Limits::new(policy, means)?)?;
        let blueprint = Blueprint { job, program, network: broker::network_steps(policy.allow_network.reach()) };
        let init = match spawn::spawn(blueprint, &slots, &mut setup) {
            Ok(init) => init,
            Err(SpawnError::Program(errno)) => return Ok(Ok(failed_start(job, errno, policy))),
            Err(SpawnError::NoNamespaces(why)) => return Ok(Err(why)),
            // Not every file system can be a layer of an overlay, nor a tree that has mounts in it.
            Err(SpawnError::Setup(_)) if job.stage.as_ref().is_some_and(|stage| !stage.is_copied()) => {
                return job.copies().and_then(|_| self.run_apart(job, policy, program, abi));
            }
            Err(SpawnError::Setup(error)) => return Err(error),
        };

        let Setup { plan, streams, mut limits, vacancies, .. } = setup;
        let (at, report) = (Instant::now(), Arc::new(Report::new(job)));
        let enforced = notes::enforced(policy, &plan, &limits, abi);
        let started = Started {
            job,
            policy,
            at,
            init,
            slots,
            streams,
            abi,
            shields: plan.shields,
            brokered: plan.brokered,
            ushered: None,
        };
        let set_aside = || vacancies.clear(policy, &report);
        Ok(Ok(started.see_through(&mut limits, &report, enforced, set_aside)))
    }

    fn landlock(self) -> Result<Abi, ExecutorError> {
        let abi = Abi::of_kernel().map(|abi| self.max_landlock_abi.map_or(abi, |cap| abi.min(Abi(cap))));
        abi.ok().filter(|abi| *abi >= Abi::OLDEST).ok_or_else(|| {
            let fix =
                "it needs Landlock as of Linux 5.19, with `landlock` among the modules in the kernel's `lsm=` setting";
            ExecutorError::Unavailable(fix.to_owned())
        })
    }
}

/// The program that the decision was about: the one on pinfold's own `PATH`, unless the word is a path.
pub(crate) fn find_program(job: &Job, policy: &SafetyPolicy) -> Option<PathBuf> {
    let word = job.command.first().filter(|word| !word.is_empty())?;
    if word.as_encoded_bytes().contains(&b'/') { Some(word.into()) } else { policy.machine().find_program(word) }
}

pub(crate) fn failed_start(job: &Job, errno: Errno, policy: &SafetyPolicy) -> Outcome {
    // A container has programs of its own under the same names.
    let is_the_hosts =
        |program: &PathBuf| crate::has_the_hosts_programs(policy) || job.command.first() == Some(&program.into());
    let program = find_program(job, policy).filter(is_the_hosts);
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
            let first =
                program.and_then(|script| BufReader::new(File::open(script).ok()?.take(256)).split(b'\n').next()?.ok());
            let named = first.as_deref().and_then(|line| line.strip_prefix(b"#!")).map(String::from_utf8_lossy);
            let named = named.map(|named| format!(": `{named}`")).unwrap_or_default();
            Outcome::imposed(Status::NotFound, &format!("`{word}` needs an interpreter that isn't there{named}"))
        }
        (None, _) => Outcome::imposed(Status::Denied, &format!("`{word}` can't start: {errno}")),
    }
}
