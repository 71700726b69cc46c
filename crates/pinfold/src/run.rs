//! A command or code to run.

use std::ffi::OsString;
use std::sync::Arc;

use pinfold_policy::ExecutorName;
use pinfold_sandbox::{Control, Input, Job, Output, Violation};

use crate::code::Code;
use crate::staging::Staging;

/// A command or code to run. Unless told otherwise it has no input, and its output is captured.
#[derive(Clone)]
#[must_use]
pub struct Run {
    pub(crate) job: Job,
    pub(crate) code: Option<Code>,
    /// The command line that the job's shell is given.
    pub(crate) line: Option<String>,
    pub(crate) tool: String,
    pub(crate) executor: Option<ExecutorName>,
    pub(crate) staging: Option<Staging>,
    pub(crate) forwards_signals: bool,
    pub(crate) never_waits: bool,
    /// Those of the call that it stands for, if that isn't the run itself.
    pub(crate) arguments: Option<serde_json::Value>,
    /// If it is the body of a tool, and so is judged as that call: its program on the native executor.
    pub(crate) body: Option<OsString>,
    pub(crate) objection: Option<String>,
}

impl Run {
    /// A program and its arguments. No shell reads them.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let job = Job { command: command.into_iter().map(Into::into).collect(), ..Job::default() };
        Self {
            job,
            code: None,
            line: None,
            tool: "run".to_owned(),
            executor: None,
            staging: None,
            forwards_signals: false,
            never_waits: false,
            arguments: None,
            body: None,
            objection: None,
        }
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

    /// Keeps its changes to files apart until it has exited. They are then applied if the rules and the budgets allow
    /// them all, and otherwise dropped, with [`Status::Denied`](crate::Status::Denied).
    pub fn stage(self) -> Self {
        Self { staging: Some(Staging::Applied), ..self }
    }

    /// Like [`stage`](Self::stage), but nothing is applied, and the outcome has a diff.
    pub fn dry_run(self) -> Self {
        Self { staging: Some(Staging::Shown), ..self }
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

    /// Passes this process's signals on to it from the moment that it starts, as [`Control::of_this_process`] does.
    /// Until then, as while it waits for approval, they act as usual.
    pub fn forward_signals(self) -> Self {
        Self { forwards_signals: true, ..self }
    }

    /// Leaves an `ask` in the queue for the caller to wait on.
    #[doc(hidden)]
    pub fn without_waiting(self) -> Self {
        Self { never_waits: true, ..self }
    }

    /// The arguments that conditions see, for a command that a gateway has taken out of a tool's call.
    #[doc(hidden)]
    pub fn of_call(self, arguments: serde_json::Value) -> Self {
        Self { arguments: Some(arguments), ..self }
    }

    /// Hears of each violation as it happens, on some other thread.
    pub fn on_violation(mut self, hear: impl Fn(&Violation) + Send + Sync + 'static) -> Self {
        self.job.observer = Some(Arc::new(hear));
        self
    }
}
