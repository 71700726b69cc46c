//! The sandbox of one process of an MCP server.

use std::path::Path;
use std::sync::Arc;

use pinfold_policy::{Access, Bounds, Reach, SafetyPolicy};
use pinfold_sandbox::Channel;
use serde_json::json;

use super::Entry;
use crate::{Control, Error, Guard, Outcome, Output, Run, Status, Violation};

/// A server's command, and what its process is held to.
#[derive(Clone)]
pub struct Cell {
    /// Which calls the process may serve.
    pub bounds: Bounds,
    /// Whether it serves every agent.
    pub is_shared: bool,
    pub(super) safety: SafetyPolicy,
    guard: Arc<Guard>,
    name: String,
    command: Vec<String>,
}

impl Cell {
    pub(super) fn new(guard: Guard, name: &str, command: &[String], bounds: Bounds, safety: SafetyPolicy) -> Self {
        let mut safety = safety.on(None);
        // These are limits on each call.
        (safety.timeout, safety.max_output, safety.max_output_chars) = (None, None, None);
        safety.allow_network.take_loans();
        if let Some(launcher) = safety.toolchains().launcher {
            let machine = safety.machine();
            let is_open = |name: &&str| {
                let cache = machine.variable(name).map(Path::new).and_then(|cache| cache.canonicalize().ok());
                cache.is_some_and(|cache| safety.allow_filesystem.at(&cache).access.contains(Access::WRITE))
            };
            let has_no_login =
                |name: &&str| machine.variable(name).is_some_and(|url| !url.as_encoded_bytes().contains(&b'@'));
            let caches = launcher.variables.iter().map(|(name, _)| *name).filter(is_open);
            let names = caches.chain(launcher.sources.iter().copied().filter(has_no_login));
            let passed: Vec<_> = names.filter_map(|name| Some((name.into(), machine.variable(name)?.into()))).collect();
            safety.env = passed.into_iter().chain(std::mem::take(&mut safety.env)).collect();
        }
        Self { bounds, is_shared: false, safety, guard: guard.into(), name: name.to_owned(), command: command.to_vec() }
    }

    /// Its home and its record are then no one agent's.
    pub(super) fn for_everyone(self) -> Self {
        Self { is_shared: true, guard: Entry(&self.guard).for_agent("*").into(), ..self }
    }

    /// Runs the server until it ends, and logs that. `has_spoken` says whether it has written to the channel.
    pub fn run(
        &self,
        channel: Arc<Channel>,
        control: Control,
        has_spoken: &dyn Fn() -> bool,
        hear: impl Fn(&Violation) + Send + Sync + 'static,
    ) -> Result<Outcome, Error> {
        let mut run = Run::new(&self.command).output(Output::Inherit).control(control).on_violation(hear);
        run.job.channel = Some(channel);
        let start = |safety| self.guard.execute(&run, self.guard.job(&run, &Arc::default()), safety);
        let mut outcome = match self.offline() {
            None => start(&self.safety)?,
            Some((offline, is_shut)) => {
                let has_failed =
                    |outcome: &Outcome| outcome.status == Status::Exited && outcome.exit_code != 0 && !has_spoken();
                let mut outcome = start(&offline)?;
                if has_failed(&outcome) && !is_shut {
                    outcome = start(&self.safety)?;
                }
                let hint =
                    "if its package isn't in the cache yet, start it once without pinfold, or grant it the registry";
                outcome.hints.extend(has_failed(&outcome).then(|| hint.to_owned()));
                outcome
            }
        };
        let record = json!({
            "agent": self.guard.agent, "session": self.guard.session, "server": self.name, "command": self.command,
            "status": outcome.status, "exit_code": outcome.exit_code, "reason": outcome.reason,
            "violations": outcome.violations,
        });
        let unlogged = self.guard.log("server", record).err();
        outcome.hints.extend(unlogged.map(|error| format!("its end couldn't be recorded: {error}")));
        Ok(outcome)
    }

    /// A launcher such as `npx` asks its registry even about a package that it has. Where it may be refused, it is kept
    /// to its cache at first. Also says whether it reaches no host at all.
    fn offline(&self) -> Option<(SafetyPolicy, bool)> {
        let (variables, reach) = (self.safety.toolchains().launcher?.offline, self.safety.allow_network.reach());
        let mut safety = (reach != Reach::Everything).then(|| self.safety.clone())?;
        for (name, value) in variables {
            safety.env.entry(name.into()).or_insert(value.into());
        }
        Some((safety, reach == Reach::Nothing))
    }
}
