//! The one path that every call takes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_analyze::{AnalysisError, Catalog, Context, Secrets};
use pinfold_policy::{Caller, Conduct, Counting, Decision, Effect, Policy, RuleRef, Target, Terms, Upkeep};

use crate::adoption;
use crate::asking::Approver;
use crate::builder::Builder;
use crate::call::Call;
use crate::error::Error;
use crate::memory::{Choice, Memory};
use crate::review::Case;
use crate::voucher::Voucher;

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
    /// What is left of the policy while it is only observed.
    pub(crate) enforced: Option<Arc<Policy>>,
    pub(crate) memory: Memory,
    pub(crate) upkeep: Upkeep,
    pub(crate) approver: Option<Approver>,
    /// What is kept from the model and from being sent out, and what is kept from the log.
    pub(crate) secrets: Secrets,
    pub(crate) log_secrets: Secrets,
    pub(crate) counting: Counting,
    /// Who approves and resets, if that isn't the user at the keyboard.
    pub(crate) operator: Option<String>,
    /// What a gateway has said of the call, if one has judged it already.
    pub(crate) voucher: Option<Voucher>,
    /// Whether each run leaves a sandbox ready for the next.
    pub(crate) prepares: bool,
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
        self.memory = Memory::new(&self.policy, &self.upkeep, Some(self.memory.clock()), Choice::Shared);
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
        let caller = Caller { tool, sandboxed, ..Caller::agent(&self.agent) };
        Ok(self.foresee(Case::new(caller, &self.folder, &|context| read_effect(&effect, context)), false))
    }

    /// Judges a call that would run with no sandbox behind it, by the rules and by what is remembered of its agent.
    /// It records and charges nothing. One that can't be judged is denied.
    pub fn check(&self, call: &Call) -> Decision {
        self.with_case(call, |case| self.foresee(case, true))
    }

    pub(crate) fn with_case<T>(&self, call: &Call, judge: impl FnOnce(Case<'_>) -> T) -> T {
        let caller = Caller::agent(call.agent.as_deref().unwrap_or(&self.agent));
        let arguments = if call.arguments.is_null() { caller.arguments } else { &call.arguments };
        let tool = Some(self.catalog.full_name_of(&call.tool).unwrap_or(&call.tool));
        judge(Case::new(Caller { tool, arguments, ..caller }, &self.folder, &|context| context.call(&self.catalog)))
    }

    /// Where the policy says `mode = "observe"`, if it does. Its verdicts then stop no call, which a user must be told.
    pub fn observed(&self) -> Option<RuleRef> {
        self.policy.observed()
    }

    /// What is counted for `agent`.
    pub(crate) fn terms(&self, agent: &str) -> Terms {
        self.policy.terms(agent, self.counting)
    }

    /// The policy as far as it is enforced.
    pub(crate) fn in_force(&self) -> &Arc<Policy> {
        self.enforced.as_ref().unwrap_or(&self.policy)
    }

    /// A policy that was found lets nothing run until it is adopted.
    pub(crate) fn ensure_adopted(&self) -> Result<(), Error> {
        match self.file.as_ref().filter(|_| self.is_found) {
            Some(file) if !self.is_adopted => Err(Error::NotAdopted(file.clone())),
            // It has come to extend another file since it was adopted.
            Some(file) if !adoption::unsealed_parts(&self.policy).is_empty() => adoption::adopt(&self.policy, file),
            _ => Ok(()),
        }
    }
}

/// An `exec` effect stands for each command that its words start, as a rule finds those behind wrappers.
pub(crate) fn read_effect(effect: &Effect, context: Context<'_>) -> Result<Conduct, AnalysisError> {
    let effects = match &effect.target {
        Target::Command(command) => context.command(&command.words())?.effects,
        _ => vec![(context.policy.place(effect.clone()), None)],
    };
    let effects = effects.into_iter().filter(|(found, _)| found.capability == effect.capability).collect();
    Ok(Conduct { effects, ..Conduct::default() })
}
