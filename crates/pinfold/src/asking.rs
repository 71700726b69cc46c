//! A call's side of an approval: finding its answer, joining the queue, and waiting.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pinfold_policy::{Decision, Effect, Target, Verdict};
use pinfold_sandbox::Control;
use pinfold_store::{Approval, ApprovalState, Time, Wanted, digest, later};

use crate::approvals::{Answer, Request};
use crate::guard::Guard;
use crate::memory::{Books, Stored, new_id};
use crate::review::{Case, Review};

/// How many calls may wait in the queue for one workspace.
const MAX_PENDING: usize = 200;
/// How often a waiting call looks for its answer.
const POLL: Duration = Duration::from_millis(50);

type Ask = dyn Fn(&Request, Duration) -> Option<Answer> + Send + Sync;

/// Asks a person directly.
#[derive(Clone)]
pub(crate) struct Approver(pub Arc<Ask>);

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Approver")
    }
}

/// What an answer is bound to.
struct Binding {
    asked: Vec<String>,
    /// The exact call, with where its paths lead now.
    digest: String,
    /// What an answer for always stands for: each effect, or else that call by any agent.
    keys: Vec<String>,
}

impl Guard {
    fn binding(&self, case: Case<'_>, review: &Review) -> Binding {
        let describe = |effect: &Effect| {
            effect.describe(self.workspace()) + if review.conduct.works_through(effect) { "/**" } else { "" }
        };
        let asked: Vec<String> = review.question.effects.iter().map(describe).collect();
        let caller = case.caller;
        // Replicas may have the workspace in different places.
        let inside = case.folder.strip_prefix(self.workspace());
        let folder: PathBuf =
            inside.map_or(case.folder.into(), |it| Path::new(&self.memory.workspace).iter().chain(it).collect());
        let folder = Path::display(&folder).to_string();
        let parts = [
            self.memory.workspace.clone(),
            caller.tool.unwrap_or_default().to_owned(),
            caller.arguments.to_string(),
            caller.sandboxed.to_string(),
            folder.clone(),
        ];
        let definition = case.manner.unreviewed.map(|definition| &definition.digest);
        let call = digest(parts.iter().chain(&asked).chain(&review.decision.effects).chain(definition));
        // A command's words mean something else in another folder, which a script may have gone to.
        let changes =
            review.shown(case).changes().filter(|(_, path)| !path.starts_with("/dev")).map(|(effect, _)| effect);
        let setting: Vec<_> = changes.map(describe).chain([folder]).collect();
        let key = |(effect, text): (&Effect, &String)| match effect.target {
            Target::Command(_) => digest(setting.iter().chain([text])),
            _ => digest([text]),
        };
        let keys = match review.question.is_whole && !asked.is_empty() {
            true => review.question.effects.iter().zip(&asked).map(key).collect(),
            false => vec![call.clone()],
        };
        Binding { digest: digest([call.as_str(), caller.agent]), asked, keys }
    }

    /// Settles an `ask` by the answer that it has been given, if any. One for this call alone is used up.
    pub(crate) fn apply_answer(&self, case: Case<'_>, review: &mut Review, books: &mut Books<'_>) -> Stored<()> {
        let (binding, ledger) = (self.binding(case, review), books.ledger()?);
        let own = ledger
            .store
            .approvals(Wanted::Call(&binding.digest), ledger.now)?
            .into_iter()
            .find(|known| known.state != ApprovalState::Pending);
        let remembered = ledger.store.approvals(Wanted::Remembered, ledger.now)?;
        let covering: Option<Vec<_>> =
            binding.keys.iter().map(|key| remembered.iter().find(|known| known.keys.contains(key))).collect();
        let Some(answer) = own.as_ref().or(covering.and_then(|all| all.first().copied())) else { return Ok(()) };
        let (id, decision) = (&answer.id, &mut review.decision);
        (decision.verdict, decision.reason) = match answer.state {
            ApprovalState::Rejected => {
                (Verdict::Deny, format!("a person has rejected this call ({id}): {}", decision.reason))
            }
            ApprovalState::Remembered => (Verdict::Allow, format!("a person has approved this for always ({id})")),
            _ => (Verdict::Allow, format!("a person has approved this call ({id})")),
        };
        (decision.approval, review.is_failure) = (Some(id.clone()), answer.state == ApprovalState::Rejected);
        own.map_or(Ok(()), |used| ledger.store.remove(&used.id))
    }

    /// Puts the call in the queue, unless it is there, and says in its reason how to approve it.
    pub(crate) fn enqueue(
        &self,
        case: Case<'_>,
        review: &mut Review,
        books: &mut Books<'_>,
    ) -> Stored<Option<Approval>> {
        let (binding, ledger) = (self.binding(case, review), books.ledger()?);
        let mut pending = ledger.store.approvals(Wanted::Pending, ledger.now)?;
        pending.retain(|known| known.workspace == self.memory.workspace);
        let known = pending.iter().find(|known| known.digest == binding.digest);
        if known.is_none() && pending.len() >= MAX_PENDING {
            review.deny(
                Decision::refusal(&format!("this call needs approval, and {MAX_PENDING} others wait for that already")),
                false,
            );
            return Ok(None);
        }
        let redacted = |texts: &[String]| texts.iter().map(|text| self.log_secrets.redact(text)).collect();
        let summaries = case.manner.unreviewed.iter().map(|definition| &definition.summary);
        let reason = summaries.fold(review.decision.reason.clone(), |reason, summary| format!("{reason}. {summary}"));
        let approval = Approval {
            id: known.map_or_else(|| new_id().chars().take(10).collect(), |known| known.id.clone()),
            state: ApprovalState::Pending,
            workspace: self.memory.workspace.clone(),
            agent: case.caller.agent.to_owned(),
            tool: case.caller.tool.unwrap_or_default().to_owned(),
            arguments: self.for_the_record(case.caller.arguments),
            effects: redacted(&review.decision.effects),
            asked: redacted(&binding.asked),
            reason: self.log_secrets.redact(&reason),
            digest: binding.digest,
            keys: binding.keys,
            created: known.map_or(ledger.now, |known| known.created),
            expires: later(ledger.now, self.upkeep.approval_expires),
            lasts: self.upkeep.approval_expires.as_millis().try_into().unwrap_or(u64::MAX),
        };
        ledger.store.put(&approval, ledger.now)?;
        review.decision.reason +=
            &format!(". A person can approve it with `pinfold approve {}`; then make the same call again", approval.id);
        review.decision.approval = Some(approval.id.clone());
        Ok(Some(approval))
    }

    /// The approval with this id, unless it has expired or been used.
    pub(crate) fn approval(&self, id: &str) -> Stored<Option<Approval>> {
        let mut books = self.memory.books(&self.agent, &self.session);
        let ledger = books.ledger()?;
        Ok(ledger.store.approvals(Wanted::Id(id), ledger.now)?.pop())
    }

    fn state_of(&self, approval: &Approval) -> Stored<Option<ApprovalState>> {
        Ok(self.approval(&approval.id)?.map(|found| found.state))
    }

    /// Whether the call has got an answer by `deadline`. `None` if nobody is there to give one.
    pub(crate) fn wait(&self, approval: &Approval, deadline: Time, control: Option<&Control>) -> Stored<Option<bool>> {
        if let Some(approver) = self.approver.as_ref().filter(|_| self.upkeep.prompts) {
            let patience = Duration::from_millis(deadline.abs_diff(self.memory.now()));
            let answer = approver.0(&approval.clone().into(), patience).filter(|_| self.memory.now() < deadline);
            // It may have been answered in the queue meanwhile. A no wins, wherever it was given.
            return match (answer, self.state_of(approval)?) {
                (None, Some(ApprovalState::Pending) | None) => Ok(Some(false)),
                (None, _) | (_, Some(ApprovalState::Rejected)) => Ok(Some(true)),
                (Some(answer), _) => self.give_answer(&approval.id, answer).map(|_| Some(true)),
            };
        }
        let mut has_waited = false;
        loop {
            let is_attended = self.is_attended()?;
            if control.is_some_and(Control::is_cancelled) {
                return Ok(None);
            } else if self.state_of(approval)? != Some(ApprovalState::Pending) {
                return Ok(Some(true));
            } else if !is_attended || self.memory.now() >= deadline {
                return Ok(has_waited.then_some(false));
            }
            std::thread::sleep(POLL);
            has_waited = true;
        }
    }
}
