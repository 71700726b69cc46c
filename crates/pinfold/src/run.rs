//! Decides on a command, and runs it confined.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_policy::{Access, Caller, Command, ExecutorName, SafetyPolicy, Verdict};
use pinfold_sandbox::{Control, Input, Job, Outcome, Output, Status, Violation, executor};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::adoption;
use crate::code::Code;
use crate::error::Error;
use crate::guard::Guard;

/// A command or code to run. Unless told otherwise it has no input, and its output is captured.
#[derive(Clone)]
#[must_use]
pub struct Run {
    job: Job,
    code: Option<Code>,
    tool: String,
    executor: Option<ExecutorName>,
}

impl Run {
    /// A program and its arguments. No shell reads them.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let job = Job { command: command.into_iter().map(Into::into).collect(), ..Job::default() };
        Self { job, code: None, tool: "run".to_owned(), executor: None }
    }

    /// Source code, and the arguments that it is given.
    pub fn code(code: Code, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { code: Some(code), ..Self::new(arguments) }
    }

    /// The tool whose call this is, and whose settings apply. Otherwise it is `run`.
    pub fn tool(self, name: impl Into<String>) -> Self {
        Self { tool: name.into(), ..self }
    }

    /// Where it runs, whatever the policy says.
    pub fn executor(self, executor: ExecutorName) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// Its standard input.
    pub fn input(mut self, input: Input) -> Self {
        self.job.input = input;
        self
    }

    /// Where its standard output and error go.
    pub fn output(mut self, output: Output) -> Self {
        self.job.output = output;
        self
    }

    /// A way to signal it from another thread.
    pub fn control(mut self, control: Control) -> Self {
        self.job.control = Some(control);
        self
    }

    /// Hears of each violation as it happens, on some other thread.
    pub fn on_violation(mut self, hear: impl Fn(&Violation) + Send + Sync + 'static) -> Self {
        self.job.observer = Some(Arc::new(hear));
        self
    }
}

impl Guard {
    /// Judges the command or the code and, if it is allowed, runs it in a sandbox that holds it to the same rules.
    ///
    /// A denial is an outcome, with [`Status::Denied`]. The sandbox dies with the calling thread.
    pub fn run(&self, run: Run) -> Result<Outcome, Error> {
        match self.file.as_ref().filter(|_| self.is_found) {
            Some(file) if !self.is_adopted => return Err(Error::NotAdopted(file.clone())),
            // It has come to extend another file since it was adopted.
            Some(file) if !adoption::unsealed_parts(&self.policy).is_empty() => adoption::adopt(&self.policy, file)?,
            _ => {}
        }
        let has_nul = run.job.command.iter().any(|word| word.as_encoded_bytes().contains(&0));
        if has_nul || run.code.as_ref().is_some_and(|code| code.text.contains('\0')) {
            return Err(Error::Input("a command or code can't hold a NUL byte".to_owned()));
        }
        let given = run.job.command.iter().map(|word| word.to_string_lossy().into_owned());
        let words: Vec<String> = run.code.iter().map(|code| code.interpreter().to_owned()).chain(given).collect();
        let program = Command::new(
            words.iter().take(if run.code.is_some() { 1 } else { usize::MAX }).cloned().collect(),
            &self.folder,
            self.policy.machine(),
        );
        let program = program.ok_or_else(|| Error::Input("name a program to run".to_owned()))?;
        let arguments = match &run.code {
            Some(code) => json!({ "code": code.text, "language": code.language.to_string(), "argv": words }),
            None => json!({ "command": program.line(), "argv": words }),
        };
        let caller = Caller {
            agent: &self.agent,
            tool: Some(&run.tool),
            arguments: &arguments,
            program: Some(&program),
            sandboxed: true,
        };
        let decision = self.judge(caller, &self.folder, |context| match &run.code {
            Some(code) => {
                context.code(&code.text, code.language.into(), words.get(1..).unwrap_or_default(), code.file.as_deref())
            }
            None => context.command(&words),
        });

        let mut outcome = match decision.verdict {
            Verdict::Allow => {
                let safety = SafetyPolicy::new(&self.policy, caller);
                let mut job = Job { folder: self.folder.clone(), session_home: self.session_home(), ..run.job };
                if let Some(code) = &run.code {
                    self.put_code(code, &mut job, &safety)?;
                }
                let ran =
                    executor(run.executor.unwrap_or(safety.executor)).and_then(|executor| executor.run(&job, &safety));
                let mut outcome = ran.map_err(|error| Error::Sandbox(error.to_string()))?;
                outcome
                    .hints
                    .extend(self.closed_repository(&safety.allow_filesystem).filter(|_| outcome.exit_code != 0));
                outcome
            }
            Verdict::Ask | Verdict::Deny => Outcome::imposed(Status::Denied, &decision.reason),
        };
        let slip = self.policy.likely_tool(&run.tool).filter(|_| run.tool != "run");
        outcome
            .hints
            .extend(slip.map(|known| format!("the policy has settings for `{known}`, and none for `{}`", run.tool)));
        outcome.decision = Some(decision);
        Ok(outcome)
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
        let digest =
            parts.iter().fold(Sha256::new(), |digest, part| digest.chain_update(Sha256::digest(part))).finalize();
        let name: String = digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
        Some(self.policy.machine().state.as_ref()?.join("homes").join(name))
    }
}
