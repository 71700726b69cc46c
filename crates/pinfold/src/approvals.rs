//! The operator's side of approvals: the queue, and answering.

use std::time::Duration;

use pinfold_store::{Approval, ApprovalState, Owner, Rotation, Time, Wanted, Writer, later, show_time};
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::Error;
use crate::guard::Guard;
use crate::memory::Stored;

/// Under whom the store keeps when an approver was last there, which is the same for every workspace.
const NOBODY: Owner<'_> = Owner { workspace: "", agent: "" };
const ATTENDED_UNTIL: &str = "attended until";

/// A call that is put to a person. Its text is the agent's own, with secrets redacted: escape it before showing it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Request {
    /// What it is approved or rejected by.
    pub id: String,
    /// The workspace.
    pub workspace: String,
    /// The agent.
    pub agent: String,
    /// The tool.
    pub tool: String,
    /// Its arguments, with long texts cut short.
    pub arguments: Value,
    /// All that the call would do.
    pub effects: Vec<String>,
    /// Those of the effects that need approval.
    pub asked: Vec<String>,
    /// Why.
    pub reason: String,
    /// When it was first asked, as RFC 3339 writes it.
    pub created: String,
    /// When it leaves the queue. `None` if it has been approved for always.
    pub expires: Option<String>,
}

/// A person's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// This call may run, once.
    Once,
    /// What it asks for is allowed in its workspace from now on.
    Always,
    /// No. This also takes back an earlier yes.
    Reject,
}

impl From<Approval> for Request {
    fn from(approval: Approval) -> Self {
        let Approval { id, workspace, agent, tool, arguments, effects, asked, reason, created, expires, .. } = approval;
        let (created, expires) = (show_time(created), (expires != Time::MAX).then(|| show_time(expires)));
        Self { id, workspace, agent, tool, arguments, effects, asked, reason, created, expires }
    }
}

impl Guard {
    /// The calls that wait for an answer, in every workspace that shares this state.
    pub fn approvals(&self) -> Result<Vec<Request>, Error> {
        self.list(Wanted::Pending)
    }

    /// What has been approved for always in this workspace.
    pub fn remembered(&self) -> Result<Vec<Request>, Error> {
        self.list(Wanted::Remembered)
    }

    fn list(&self, wanted: Wanted<'_>) -> Result<Vec<Request>, Error> {
        let found = self.memory.peek(&self.agent, &self.session, true, |books| {
            books.ledger()?.store.approvals(wanted, self.memory.now())
        })?;
        Ok(found.into_iter().map(Into::into).collect())
    }

    /// Answers the call with this id, and logs that. It is for the operator, never for an agent.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<Request, Error> {
        if answer == Answer::Once && self.list(Wanted::Id(id))?.iter().any(|known| known.expires.is_none()) {
            return Err(Error::Input(format!("`{id}` is approved for always; `pinfold reject {id}` takes that back")));
        }
        let unknown = || {
            Error::Input(format!(
                "no call `{id}` waits for an answer: it may have expired or been used; `pinfold approvals` lists those that do"
            ))
        };
        self.give_answer(id, answer)?.map(Into::into).ok_or_else(unknown)
    }

    pub(crate) fn give_answer(&self, id: &str, answer: Answer) -> Stored<Option<Approval>> {
        let mut books = self.memory.books(&self.agent, &self.session);
        let ledger = books.ledger()?;
        let Some(mut approval) = ledger.store.approvals(Wanted::Id(id), ledger.now)?.pop() else { return Ok(None) };
        let (was_remembered, soon) =
            (approval.state == ApprovalState::Remembered, later(ledger.now, Duration::from_millis(approval.lasts)));
        (approval.state, approval.expires) = match answer {
            Answer::Once => (ApprovalState::Approved, soon),
            Answer::Always => (ApprovalState::Remembered, Time::MAX),
            Answer::Reject => (ApprovalState::Rejected, soon),
        };
        match was_remembered && answer == Answer::Reject {
            true => ledger.store.remove(id)?,
            false => ledger.store.put(&approval, ledger.now)?,
        }
        let Approval { workspace, agent, tool, state, asked, .. } = &approval;
        let record = json!({ "approval": id, "answer": state, "agent": agent, "tool": tool, "asked": asked, "by": self.operator() });
        match *workspace == self.memory.workspace {
            true => self.log("approval", record)?,
            false => {
                let theirs = Writer::new(self.memory.store()?.log(workspace), Rotation::NEVER);
                theirs.post(self.draft("approval", record)?).confirm()?;
            }
        }
        books.close()?;
        Ok(Some(approval))
    }

    /// Says that someone will be answering the queue for this long, so that calls wait for them. Zero takes that back.
    pub fn attend(&self, duration: Duration) -> Result<(), Error> {
        let mut store = self.memory.store()?.begin(NOBODY)?;
        store.set(ATTENDED_UNTIL, later(self.memory.now(), duration))?;
        Ok(store.commit()?)
    }

    pub(crate) fn is_attended(&self) -> Stored<bool> {
        Ok(self.memory.store()?.begin(NOBODY)?.number(ATTENDED_UNTIL)?.is_some_and(|until| self.memory.now() < until))
    }
}
