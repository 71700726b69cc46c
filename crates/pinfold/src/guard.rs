//! The one path that every call takes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_analyze::{AnalysisError, Catalog, Context};
use pinfold_policy::{Caller, Capability, Conduct, Decision, Effect, Policy, Target};

use crate::adoption;
use crate::builder::Builder;
use crate::call::Call;
use crate::error::Error;

/// A policy, applied to one agent's calls.
#[derive(Clone, Debug)]
pub struct Guard {
    pub(crate) policy: Arc<Policy>,
    /// In its real folder. `None` under the fallback preset.
    pub(crate) file: Option<PathBuf>,
    /// Whether the policy was found rather than named, and if so whether it has been adopted.
    pub(crate) is_found: bool,
    pub(crate) is_adopted: bool,
    pub(crate) agent: String,
    pub(crate) session: String,
    pub(crate) folder: PathBuf,
    pub(crate) catalog: Catalog,
}

impl Guard {
    /// Starts on a guard's options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The policy's folder, at which its relative rules start.
    pub fn workspace(&self) -> &Path {
        self.policy.workspace()
    }

    /// The policy file. `None` if there is none, so that `preset:coding` applies.
    pub fn policy_file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Accepts the policy file, so that it may run programs when it is found rather than named.
    pub fn adopt(&mut self) -> Result<(), Error> {
        let none = || Error::Input("there is no pinfold.toml here or above; `pinfold init` writes one".to_owned());
        adoption::adopt(&self.policy, self.file.as_ref().ok_or_else(none)?)?;
        self.is_adopted = true;
        Ok(())
    }

    /// Judges one effect, such as `file.read:src/main.rs`, with no sandbox behind it.
    pub fn can(&self, effect: &str) -> Result<Decision, Error> {
        self.can_as(effect, None, false)
    }

    /// Judges one effect as that of `tool`, with or without a sandbox behind it.
    #[doc(hidden)]
    pub fn can_as(&self, effect: &str, tool: Option<&str>, sandboxed: bool) -> Result<Decision, Error> {
        let effect =
            Effect::parse(effect, &self.folder, self.policy.machine()).map_err(|e| Error::Input(e.to_string()))?;
        Ok(self.judge_effect(Caller { tool, sandboxed, ..Caller::agent(&self.agent) }, effect, &self.folder))
    }

    /// Judges a call that runs with no sandbox behind it, and records nothing. One that can't be judged is denied.
    pub fn check(&self, call: &Call) -> Decision {
        let Some(arguments) = call.object() else { return Decision::refusal("a call's `arguments` must be an object") };
        let agent = call.agent.as_deref().unwrap_or(&self.agent);
        let tool = self.catalog.full_name_of(&call.tool).unwrap_or(&call.tool);
        self.judge_call(Caller { tool: Some(tool), arguments: &arguments, ..Caller::agent(agent) }, &self.folder)
    }

    pub(crate) fn judge_call(&self, caller: Caller<'_>, folder: &Path) -> Decision {
        self.judge(caller, folder, |context| context.call(&self.catalog))
    }

    /// An `exec` effect stands for each command that its words start, as a rule finds those behind wrappers.
    pub(crate) fn judge_effect(&self, caller: Caller<'_>, effect: Effect, folder: &Path) -> Decision {
        let Target::Command(command) = &effect.target else { return self.policy.judge(caller).decide(&[effect]) };
        self.judge(caller, folder, |context| {
            let mut conduct = context.command(&command.words())?;
            conduct.effects.retain(|(effect, _)| effect.capability == Capability::Exec);
            Ok(Conduct { opaque: None, ..conduct })
        })
    }

    /// Judges what `read` finds. What can't be read within the limits is denied.
    pub(crate) fn judge(
        &self,
        caller: Caller<'_>,
        folder: &Path,
        read: impl FnOnce(Context<'_>) -> Result<Conduct, AnalysisError>,
    ) -> Decision {
        match read(Context { policy: &self.policy, caller, folder }) {
            Ok(conduct) => self.policy.judge(caller).decide_call(&conduct),
            Err(error) => Decision::refusal(&format!("this call can't be judged: {error}")),
        }
    }
}
