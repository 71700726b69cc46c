//! A run whose changes are staged: they are held to the rules and the budgets, and then applied whole or dropped.

use pinfold_policy::{Resource, SafetyPolicy};
use pinfold_sandbox::{Job, Outcome};

use crate::error::Error;
use crate::guard::Guard;
use crate::run::Run;

/// What becomes of changes that are allowed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Staging {
    Applied,
    Shown,
}

/// An outcome, and what its applied changes cost.
type Ran = (Outcome, Vec<(Resource, u64)>);

#[cfg(not(target_os = "linux"))]
impl Guard {
    pub(crate) fn execute_staged(&self, _: &Run, _: Job, _: &SafetyPolicy) -> Result<Ran, Error> {
        Err(Error::Sandbox("staging needs Linux".to_owned()))
    }
}

#[cfg(target_os = "linux")]
impl Guard {
    pub(crate) fn execute_staged(&self, run: &Run, job: Job, safety: &SafetyPolicy) -> Result<Ran, Error> {
        use pinfold_sandbox::{Stage, Staged, Status};

        let stage = std::sync::Arc::new(Stage::new(safety).map_err(|error| Error::Sandbox(error.to_string()))?);
        let mut outcome = self.execute(run, Job { stage: Some(stage.clone()), ..job }, &stage.loosen(safety))?;
        let (is_dry, mut staged, mut used) = (run.staging == Some(Staging::Shown), Staged::default(), Vec::new());
        let is_whole = outcome.status == Status::Exited;
        let settled = stage.changes().and_then(|changes| {
            let (refusals, (files, bytes)) = (changes.refusals(safety), changes.cost());
            let cost = vec![(Resource::FilesCreated, files), (Resource::BytesWritten, bytes)];
            staged.changes = changes.list(safety);
            staged.diff = is_dry.then(|| self.secrets.redact(&changes.diff(safety)));
            let refusal = refusals.first().map(|first| first.reason.clone());
            outcome.violations.extend(refusals.into_iter().filter(|_| !is_dry));
            if let Some(why) = refusal.or_else(|| self.shortage_of(&cost)) {
                return Err(why);
            } else if is_whole && !is_dry {
                changes.apply()?;
                (staged.applied, used) = (true, cost);
            }
            Ok(())
        });
        match settled {
            _ if !is_whole => outcome
                .hints
                .extend(staged.changes.first().map(|_| "it was cut short, so its changes were dropped".to_owned())),
            Ok(()) => {}
            Err(why) => {
                let why = format!("its changes {} dropped: {why}", if is_dry { "would be" } else { "were" });
                outcome.impose(Status::Denied, &self.secrets.redact(&why));
            }
        }
        outcome.staged = Some(staged);
        Ok((outcome, used))
    }

    /// Why the agent's budgets don't have that much left, if they don't.
    fn shortage_of(&self, cost: &[(Resource, u64)]) -> Option<String> {
        let (terms, mut books) = (self.terms(&self.agent), self.memory.books(&self.agent, &self.session));
        let claims = crate::meters::for_amounts(&terms, cost);
        let refusal = crate::meters::shortage(claims.iter(), &mut books)
            .unwrap_or_else(|error| Some(crate::admit::unrecorded(&error)));
        refusal.map(|refusal| refusal.reason)
    }
}
