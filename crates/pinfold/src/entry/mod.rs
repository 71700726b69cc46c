//! What pinfold's own entry points need beyond the public API. None of it is promised to anyone else.

mod cell;
mod embedded;
mod handover;
mod notes;
mod offer;
mod pins;
mod served;
mod serving;
mod shell;
mod tokens;

use std::path::{Path, PathBuf};
use std::time::Duration;

use pinfold_analyze::MAX_REPORTED;
pub use pinfold_policy::{Bounds, Loan, Location, Machine, Provider, Roots, Server, Work, relieve_with};
use pinfold_policy::{Capability, Conduct, Policy, Target};
pub use pinfold_sandbox::Channel;
use pinfold_store::ApprovalState;
pub use pinfold_store::{before_fork, digest};
use serde::{Deserialize, Serialize};

pub use self::cell::Cell;
pub(crate) use self::embedded::own_parts;
pub use self::embedded::{Body, Say, embed, own_program};
pub use self::handover::{Handover, Returned};
pub use self::offer::{Admitted, Hosted, Offer, Provisional, Wrapping};
pub use self::served::{Ended, Pass, Served, Subject};
pub use self::shell::LastFolder;
pub use self::tokens::{TOKEN_PREFIX, Token};
use crate::admit::Admission;
pub use crate::doctor::{set_up_microvm, set_up_wasm_python};
use crate::review::{Case, Manner};
pub use crate::running::stop_preparing;
pub use crate::screen::Screen;
use crate::{Answer, Decision, Error, Guard, Request, Run};
pub use pinfold_sandbox::GuestRecipe;

/// A guard, as an entry point uses it.
#[derive(Clone, Copy)]
pub struct Entry<'a>(pub &'a Guard);

/// What the rules close in a folder that a call reads through.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Closed {
    /// The folder's real path.
    pub root: PathBuf,
    /// Each closed file or folder, from there.
    pub paths: Vec<PathBuf>,
}

impl Closed {
    /// `None` if nothing is closed, or if this might not be all.
    fn of(conduct: &Conduct) -> Option<Self> {
        let is_one_place = reads(conduct).filter(|target| matches!(target, Target::File(_))).count() == 1;
        let root = first_read(conduct).filter(|_| is_one_place)?;
        let paths: Vec<PathBuf> = closed_in(conduct, root).collect::<Option<_>>()?;
        (1..MAX_REPORTED).contains(&paths.len()).then(|| Self { root: root.to_owned(), paths })
    }
}

fn reads(conduct: &Conduct) -> impl Iterator<Item = &Target> {
    conduct.effects.iter().filter(|(it, _)| it.capability == Capability::FileRead).map(|(effect, _)| &effect.target)
}

fn first_read(conduct: &Conduct) -> Option<&Path> {
    reads(conduct).find_map(|target| if let Target::File(path) = target { Some(path.as_path()) } else { None })
}

/// Each closed entry that the call comes to, from `root` if it is beneath that.
fn closed_in(conduct: &Conduct, root: &Path) -> impl Iterator<Item = Option<PathBuf>> {
    let within = reads(conduct).filter_map(|target| if let Target::Within(path) = target { Some(path) } else { None });
    within
        .map(move |path| Some(path.as_path().strip_prefix(root).ok().filter(|rest| *rest != Path::new(""))?.to_owned()))
}

impl<'a> Entry<'a> {
    /// The user's environment.
    pub fn machine(self) -> &'a Machine {
        self.0.policy.machine()
    }

    /// Refuses a policy that was found and has not been adopted.
    pub fn ensure_adopted(self) -> Result<(), Error> {
        self.0.ensure_adopted()
    }

    /// For the output of `tool`, or for text that is no tool's.
    pub fn screen(self, tool: Option<&str>) -> Screen {
        self.0.screen(&self.0.agent, tool)
    }

    /// Judges a run ahead of time. A refusal counts and is logged, but an allow is left for [`Guard::run`] to charge.
    pub fn rehearse(self, run: &Run, waits: bool) -> Result<Decision, Error> {
        let manner = Manner { is_rehearsal: true, never_waits: !waits, ..Manner::default() };
        self.0.with_run(run, |case| match self.0.admit(Case { manner, ..case }) {
            Admission::Allowed(review, _) => Ok(self.0.redact_decision(review.decision)),
            Admission::Refused(decision) => Ok(*decision),
        })
    }

    /// The call with this approval's id, if it still waits for an answer.
    pub fn waiting(self, id: &str) -> Result<Option<Request>, Error> {
        let found = self.0.approval(id)?;
        Ok(found.filter(|approval| approval.state == ApprovalState::Pending).map(Into::into))
    }

    /// Takes the answer that the agent's user has given. One that has been given in the queue stands.
    pub fn answer_if_waiting(self, id: &str, answer: Answer) -> Result<(), Error> {
        self.waiting(id)?.map_or(Ok(()), |_| self.0.answer(id, answer).map(drop))
    }

    /// Whether someone is answering the queue.
    pub fn is_attended(self) -> bool {
        self.0.is_attended().unwrap_or(false)
    }

    /// Whether the policy lets an `ask` be put anywhere but in the queue.
    pub fn may_prompt(self) -> bool {
        self.0.upkeep.prompts
    }

    /// How long a call waits for an answer.
    pub fn patience(self) -> Duration {
        self.0.upkeep.approval_timeout
    }

    /// The same guard, whose baseline also holds this folder of the agent's own.
    pub fn with_own_folder(self, folder: &Path) -> Guard {
        self.0.under(self.0.policy.with_own_folder(folder))
    }

    /// The server that the policy has under this name.
    pub fn server(self, name: &str) -> Result<Server, Error> {
        self.0.policy.server(name).map_err(Error::Input)
    }

    /// The server that the policy has at this location.
    pub fn server_at(self, location: &Location) -> Option<Server> {
        self.0.policy.server_at(location)
    }
}

impl Guard {
    pub(crate) fn under(&self, policy: Policy) -> Self {
        let enforced = self.enforced.as_ref().map(|_| policy.as_enforced().into());
        Self { enforced, policy: policy.into(), ..self.clone() }
    }
}
