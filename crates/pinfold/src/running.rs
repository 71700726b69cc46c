//! Decides on a command, runs it confined, and accounts for it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pinfold_analyze::{Context, Language};
use pinfold_policy::{Access, Caller, Capability, Command, Resource, SafetyPolicy, Target, Verdict};
use pinfold_sandbox::{Control, Filter, Input, Job, Outcome, Status, Violation, executor};
use serde_json::json;

use crate::account::Ending;
use crate::admit::{Admission, Ticket};
use crate::code::Code;
use crate::error::Error;
use crate::footprint::Snapshot;
use crate::guard::Guard;
use crate::review::{Case, Manner, Review};
use crate::run::Run;
use crate::witness::Witness;

/// The tool that runs a model's code block by block, as AutoGen's does.
const CODE_EXECUTOR: &str = "code_executor";

#[cfg(target_os = "linux")]
static SPARES: std::sync::LazyLock<Arc<pinfold_sandbox::Spares>> = std::sync::LazyLock::new(Arc::default);

/// Ends the sandboxes that wait for a call. They would die with this process, but leave their cgroups.
pub fn stop_preparing() {
    #[cfg(target_os = "linux")]
    SPARES.close();
}

impl Guard {
    /// Judges the command or the code and, if it is allowed, runs it in a sandbox that holds it to the same rules. It is
    /// charged and logged, and its output is redacted.
    ///
    /// A denial is an outcome, with [`Status::Denied`]. The sandbox dies with the calling thread.
    pub fn run(&self, run: Run) -> Result<Outcome, Error> {
        let mut outcome = self.with_run(&run, |case| {
            let (mut outcome, decision) = match self.admit(case) {
                Admission::Allowed(review, ticket) => (self.carry_out(&run, case, &review, &ticket)?, review.decision),
                Admission::Refused(decision) => (Outcome::imposed(Status::Denied, &decision.reason), *decision),
            };
            outcome.decision = Some(decision);
            Ok(outcome)
        })?;
        let slip = self.policy.likely_tool(&run.tool).filter(|_| run.tool != "run");
        outcome
            .hints
            .extend(slip.map(|known| format!("the policy has settings for `{known}`, and none for `{}`", run.tool)));
        Ok(outcome)
    }

    pub(crate) fn with_run<T>(&self, run: &Run, judge: impl FnOnce(Case<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.ensure_adopted()?;
        let (objection, control) = (run.objection.as_deref(), run.job.control.as_ref());
        let manner = Manner { never_waits: run.never_waits, objection, control, ..Manner::default() };
        if let Some(arguments) = run.arguments.as_ref().filter(|_| run.body.is_some()) {
            let caller = Caller { tool: Some(&run.tool), arguments, sandboxed: true, ..Caller::agent(&self.agent) };
            let read = |context: Context<'_>| {
                let (mut conduct, rules) = (context.call(&self.catalog)?, context.policy.judge(context.caller));
                // That a function uses files or hosts which its call doesn't show is a guess. Its sandbox will tell.
                let guessed = conduct.effects.iter().map(|(effect, _)| effect).filter(|it| it.target == Target::Unseen);
                let denied = guessed.filter(|it| it.capability.is_enforced() && rules.verdict(it) == Verdict::Deny);
                conduct.possible.extend(denied.map(|effect| effect.capability));
                Ok(conduct)
            };
            return judge(Case { manner, ..Case::new(caller, &self.folder, &read) });
        }
        let has_nul = run.job.command.iter().any(|word| word.as_encoded_bytes().contains(&0));
        if has_nul || run.code.as_ref().is_some_and(|code| code.text.contains('\0')) {
            return Err(Error::Input("a command or code can't hold a NUL byte".to_owned()));
        }
        let given: Vec<String> = run.job.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let words = match (&run.code, &run.line) {
            (Some(code), _) => vec![code.interpreter().to_owned()],
            (_, Some(line)) => self.plain_words(line).unwrap_or_else(|| given.iter().take(1).cloned().collect()),
            _ => given.clone(),
        };
        let program = Command::new(words.clone(), &self.folder, self.policy.machine());
        let program = program.ok_or_else(|| Error::Input("name a program to run".to_owned()))?;
        let arguments = match (&run.code, &run.line) {
            (Some(code), _) => {
                json!({ "code": code.text, "language": code.language.to_string(), "argv": ([words, given.clone()].concat()) })
            }
            (_, Some(line)) => json!({ "command": line }),
            _ => json!({ "command": program.line(), "argv": words }),
        };
        let caller = Caller {
            tool: Some(&run.tool),
            arguments: run.arguments.as_ref().unwrap_or(&arguments),
            program: Some(&program),
            sandboxed: true,
            ..Caller::agent(&self.agent)
        };
        let read = |context: Context<'_>| match (&run.code, &run.line) {
            (Some(code), _) => context.code(&code.text, code.language.into(), &given, code.file.as_deref()),
            (_, Some(line)) => context.code(line, Language::Shell, &[], None),
            _ => context.command(&given),
        };
        judge(Case { manner, ..Case::new(caller, &self.folder, &read) })
    }

    /// The words of a command line that starts one program and does nothing else, so that the program's settings apply.
    pub(crate) fn plain_words(&self, line: &str) -> Option<Vec<String>> {
        let line = line.trim().trim_end_matches(" 2>&1");
        // The shell would look in a relative folder, where pinfold doesn't.
        let is_same_path = std::env::split_paths(self.policy.machine().variable("PATH")?).all(|it| it.is_absolute());
        let is_plain = is_same_path && !line.contains(|c| ";&|<>()$`\n".contains(c));
        shlex::split(line).filter(|words| is_plain && words.first().is_some_and(|program| !program.contains('=')))
    }

    fn carry_out(&self, run: &Run, case: Case<'_>, review: &Review, ticket: &Ticket) -> Result<Outcome, Error> {
        let (mut safety, time_left) =
            (review.safety(case).on(run.executor), ticket.time_left.map(Duration::from_millis));
        let is_short_of_time = time_left.is_some_and(|left| safety.timeout.is_none_or(|timeout| left < timeout));
        safety.timeout = if is_short_of_time { time_left } else { safety.timeout };
        safety.allow_network.is_watched = self.enforced.is_some();
        let hidden = Arc::new(OnceLock::new());
        let mut job = self.job(run, &hidden);
        #[cfg(target_os = "linux")]
        if self.prepares {
            job.spares = Some(Arc::clone(&SPARES));
        }
        let strict = || SafetyPolicy::new(&self.policy, Caller { past: &review.past, ..case.caller });
        let witness = self.enforced.as_ref().map(|_| Witness::new(strict(), job.observer.clone()));
        job.witness = witness.clone().map(|witness| Arc::new(move |effect| witness.see(effect)) as _);
        let snapshot = || Snapshot::take(&safety, review.shown(case));
        let before = (ticket.counts_files() && run.staging.is_none()).then(snapshot);

        // A sandbox can be let to read only in a folder that is there when it starts.
        let is_asked =
            |folder: &&PathBuf| review.question.effects.iter().any(|it| it.is_on(Capability::FileWrite, folder));
        let fills = review.conduct.fills.iter().filter(is_asked).filter(|_| run.staging.is_none());
        let made: Vec<_> = fills.filter(|folder| std::fs::create_dir(folder).is_ok()).collect();
        let ran = match run.staging {
            Some(_) => self.execute_staged(run, job, &safety),
            None => self.execute(run, job, &safety).map(|outcome| (outcome, Vec::new())),
        };
        made.into_iter().for_each(|unless_filled| drop(std::fs::remove_dir(unless_filled)));
        let (mut outcome, mut used) = match ran {
            Ok(ran) => ran,
            Err(error) => {
                self.settle(ticket, &[], Ending::Void, json!({ "status": "error", "reason": error.to_string() })).ok();
                return Err(error);
            }
        };
        if outcome.status == Status::Timeout && is_short_of_time {
            outcome.reason =
                Some("it used up what the budget `max_time` had left, so its output is cut short".to_owned());
        }
        outcome.hints.extend(self.closed_repository(&safety.allow_filesystem).filter(|_| outcome.exit_code != 0));
        outcome.hints.extend(hidden.get().map(|kind| format!("its output held {kind}, which has been redacted")));
        let found = witness.map(|witness| witness.take());
        outcome.observed = found.iter().flat_map(|found| found.refused.clone()).collect();
        for violation in outcome.violations.iter_mut().chain(&mut outcome.observed) {
            *violation = redacted(violation, &self.secrets);
        }

        used.push((Resource::TimeMs, outcome.usage.wall_ms));
        if let Some((files, bytes)) = before.map(|before| snapshot().since(&before)) {
            used.extend([(Resource::FilesCreated, files), (Resource::BytesWritten, bytes)]);
        }
        let record = json!({
            "status": outcome.status, "exit_code": outcome.exit_code, "reason": outcome.reason,
            "truncated": outcome.truncated.then_some(true), "violations": outcome.violations, "observed": outcome.observed,
            "witnessed": found.as_ref().map(|_| true), "opaque": found.as_ref().and(review.conduct.opaque.as_ref()),
            "applied": outcome.staged.as_ref().map(|staged| staged.applied), "seen": found.map(|found| found.seen),
        });
        let unsettled = self.settle(ticket, &used, ending(outcome.exit_code == 0, &outcome.violations), record).err();
        outcome
            .hints
            .extend(unsettled.map(|error| format!("it has run, but its outcome couldn't be recorded: {error}")));
        Ok(outcome)
    }

    /// The run's job, with secrets kept out of all that it says. `hidden` gets the kind of the first in its output.
    pub(crate) fn job(&self, run: &Run, hidden: &Arc<OnceLock<&'static str>>) -> Job {
        let mut job = Job { folder: self.folder.clone(), session_home: self.session_home(), ..run.job.clone() };
        job.keeps_packages = run.tool == CODE_EXECUTOR;
        if !self.secrets.is_empty() {
            let (secrets, hidden, earlier) = (self.secrets.clone(), Arc::clone(hidden), job.filter.take());
            job.filter = Some(Arc::new(move || -> Filter {
                let (mut redactor, hidden) = (secrets.redactor(), Arc::clone(&hidden));
                let mut earlier = earlier.as_ref().map(|make| make());
                Box::new(move |chunk, is_last| {
                    let filtered = earlier.as_mut().map(|filter| filter(chunk, is_last));
                    let clean = redactor.pass(filtered.as_deref().unwrap_or(chunk), is_last);
                    redactor.found().map(|kind| hidden.set(kind));
                    clean
                })
            }));
            let secrets = self.secrets.clone();
            job.observer = job.observer.map(|inner| {
                Arc::new(move |violation: &Violation| inner.violation(&redacted(violation, &secrets))) as _
            });
        }
        job
    }

    pub(crate) fn execute(&self, run: &Run, mut job: Job, safety: &SafetyPolicy) -> Result<Outcome, Error> {
        if let Some(code) = &run.code {
            self.put_code(code, &mut job, safety)?;
        }
        if let Some(own) = run.body.clone().filter(|_| pinfold_sandbox::has_the_hosts_programs(safety)) {
            job.command.splice(..1, [own]);
        }
        if job.control.as_ref().is_some_and(Control::is_cancelled) {
            return Ok(Outcome::imposed(Status::Stopped, "it was cancelled before it started"));
        } else if run.forwards_signals {
            job.control = Some(Control::of_this_process().map_err(|error| Error::Sandbox(error.to_string()))?);
        }
        let ran = executor(safety.executor).and_then(|executor| executor.run(&job, safety));
        ran.map_err(|error| Error::Sandbox(error.to_string()))
    }

    /// Makes the job's words the arguments of `code`.
    fn put_code(&self, code: &Code, job: &mut Job, safety: &SafetyPolicy) -> Result<(), Error> {
        let is_readable = |file: &Path| {
            file.starts_with(self.workspace()) && safety.allow_filesystem.at(file).access.contains(Access::READ)
        };
        let (words, is_fed) = code.command(is_readable);
        job.command.splice(..0, words);
        if is_fed && matches!(job.input, Input::Bytes(_)) {
            return Err(Error::Input(
                "code of more than 128 KiB can have input only from a file in the workspace".to_owned(),
            ));
        } else if is_fed {
            job.input = Input::Bytes(code.text.clone().into_bytes());
        }
        Ok(())
    }

    fn session_home(&self) -> Option<PathBuf> {
        let parts = [self.workspace().as_os_str().as_encoded_bytes(), self.agent.as_bytes(), self.session.as_bytes()];
        Some(self.policy.machine().state.as_ref()?.join("homes").join(pinfold_store::digest(parts)))
    }
}

fn redacted(violation: &Violation, secrets: &pinfold_analyze::Secrets) -> Violation {
    let mut clean = violation.clone();
    (clean.effect, clean.reason) = (secrets.redact(&violation.effect), secrets.redact(&violation.reason));
    clean
}

/// Running into a limit, or into a deny that is only there for low trust, is no violation.
pub(crate) fn ending(has_worked: bool, violations: &[Violation]) -> Ending {
    let is_wrong = |violation: &Violation| {
        let is_on_a_rule = violation
            .effect
            .split(':')
            .next()
            .is_some_and(|name| name.parse::<Capability>().is_ok() || name == "allow_subprocess");
        is_on_a_rule && violation.rule.as_ref().is_none_or(|rule| rule.text != "[trust]")
    };
    match has_worked {
        _ if violations.iter().any(is_wrong) => Ending::Violation,
        true => Ending::Success,
        _ if violations.iter().any(|violation| violation.rule.is_some()) => Ending::Void,
        _ => Ending::Error,
    }
}
