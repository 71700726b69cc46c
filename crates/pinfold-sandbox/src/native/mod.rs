//! The native executor: namespaces, Landlock and seccomp together, with no privilege and no helper program.
//! Where namespaces are forbidden it falls back to `ushered`.
//!
//! `plan` works out the steps, `spawn` carries them out and starts the command, and `attend` serves it to its end.
//! `spares` has the building done ahead.

mod attend;
pub(crate) mod broker;
mod child;
mod design;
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
mod premises;
mod probe;
mod sandbox;
pub(crate) mod seccomp;
pub(crate) mod signals;
mod slots;
mod spares;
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

use pinfold_policy::{Capability, Effect, Environment, SafetyPolicy, Verdict};
use rustix::io::Errno;

use self::attend::Started;
use self::child::{Command, Stream};
use self::design::Design;
use self::landlock::Abi;
use self::limits::{Limits, Means};
pub use self::spares::Spares;
use self::spares::{Remains, Spare};
use self::spawn::{Hull, SpawnError};
use self::step::c_string;
use self::streams::Streams;
use crate::executor::{Executor, ExecutorError, Feature, Job, refuse};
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
        if let Some(rule) = policy.allow_filesystem.inexpressible() {
            // The fallback can hold it, and nothing else has shown yet whether this machine needs that.
            match helper::detach(Path::new("/")) {
                Ok(_) => refuse(Some(rule), "native")?,
                Err(errno) => return Ok(Err(format!("can't create namespaces ({errno})"))),
            }
        }
        match self.run_in_namespaces(job, policy, program, abi) {
            Ok(outcome) => Ok(Ok(outcome)),
            Err(SpawnError::Program(errno)) => Ok(Ok(failed_start(job, errno, policy))),
            Err(SpawnError::NoNamespaces(why)) => Ok(Err(why)),
            // Not every file system can be a layer of an overlay, nor a tree that has mounts in it.
            Err(SpawnError::Setup(_)) if job.stage.as_ref().is_some_and(|stage| !stage.is_copied()) => {
                job.copies().and_then(|_| self.run_apart(job, policy, program, abi))
            }
            Err(SpawnError::Setup(error)) => Err(error),
        }
    }

    fn run_in_namespaces(
        self,
        job: &Job,
        policy: &SafetyPolicy,
        program: &Path,
        abi: Abi,
    ) -> Result<Outcome, SpawnError> {
        let means = Means::Own { may_use_cgroups: !self.without_cgroups, has_namespaces: true };
        let (limits, spares) = (Limits::new(policy, means)?, job.spares.as_ref().filter(|_| job.stage.is_none()));
        let start = || Hull::start(broker::network_steps(policy.allow_network.reach()));
        let early = spares.is_none().then(start).transpose()?;
        let (mut last_steps, mut remains) = (Vec::new(), Remains::new());
        let (streams, ends) = Streams::new(job, "/dev/pts/ptmx", &mut last_steps)?;
        let (design, plan) = Design::new((job, policy), abi, limits, last_steps)?;
        let (design, vacancies) = (Arc::new(design), Vacancies::find(policy));
        let command = command(job, program, &plan.environment, ends);
        let (hull, mut limits, lease) = match spares.and_then(|spares| spares.take(&design, &mut remains)) {
            Some(Spare { hull, limits, lease }) => (hull, limits, Some(lease)),
            None => {
                let mut hull = early.map_or_else(start, Ok)?;
                let limits = hull.build(&design)?;
                (hull, limits, None)
            }
        };
        let (init, slots) = hull.launch(command, &streams)?;

        let (at, report) = (Instant::now(), Arc::new(Report::new(job)));
        let successor = spares.and_then(|spares| spares.order(design));
        let enforced = notes::enforced(policy, &plan, &limits, abi);
        let (shields, brokered) = (plan.shields, plan.brokered);
        let started = Started { job, policy, at, init, slots, streams, abi, shields, brokered, ushered: None };
        let (outcome, sandbox) =
            started.see_through(&mut limits, &report, enforced, || vacancies.clear(policy, &report));
        let was_prepared = lease.is_some();
        remains.push(Box::new((sandbox, limits, lease)));
        if let Some(successor) = successor {
            successor.follow(remains);
        }
        Ok(Outcome { was_prepared, ..outcome })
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

fn command(job: &Job, program: &Path, environment: &Environment, streams: [Stream; 3]) -> Command {
    let words = || job.command.iter().map(c_string);
    let variables = environment.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
    Command {
        folder: c_string(&job.folder),
        program: c_string(program),
        arguments: words().collect(),
        as_script: [c_string("sh"), c_string(program)].into_iter().chain(words().skip(1)).collect(),
        environment: variables.map(c_string).collect(),
        streams,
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
