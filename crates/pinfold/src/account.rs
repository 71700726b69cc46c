//! `authorize` and `record`, for a tool that the caller runs itself, and the accounting that `run` shares with them.

use pinfold_policy::{Decision, Resource, Verdict};
use pinfold_store::Meter;
use serde_json::{Value, json};

use crate::admit::{Admission, Ticket};
use crate::call::Call;
use crate::error::Error;
use crate::guard::Guard;
use crate::memory::{Books, Stored};
use crate::review::{Case, Manner};

/// The answer to a call that is about to run. If it is allowed, it has been charged, and goes to [`Guard::record`].
#[derive(Debug)]
#[must_use]
pub struct Authorization {
    /// The tool may run only if the verdict is `allow`.
    pub decision: Decision,
    pub(crate) ticket: Option<Ticket>,
}

/// How a call went.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Report {
    is_error: bool,
    output: String,
    used: Vec<(Resource, u64)>,
}

/// What a call's end means for its agent's trust.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Success,
    /// The tool's own error.
    Error,
    /// The sandbox refused it something.
    Violation,
    /// It never started.
    Void,
}

impl Authorization {
    /// Whether the tool may run.
    pub fn is_allowed(&self) -> bool {
        self.decision.verdict == Verdict::Allow
    }
}

impl Report {
    /// The tool worked, and gave this output.
    pub fn success(output: impl Into<String>) -> Self {
        Self { output: output.into(), ..Self::default() }
    }

    /// The tool failed, with this message.
    pub fn error(output: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::success(output) }
    }

    /// The tokens that the call has cost.
    pub fn tokens(self, count: u64) -> Self {
        self.using(Resource::Tokens, count)
    }

    /// How many files it has created. What its arguments showed is charged already, and isn't charged twice.
    pub fn files_created(self, count: u64) -> Self {
        self.using(Resource::FilesCreated, count)
    }

    /// How many bytes it has written, likewise.
    pub fn bytes_written(self, count: u64) -> Self {
        self.using(Resource::BytesWritten, count)
    }

    fn using(mut self, resource: Resource, amount: u64) -> Self {
        self.used.retain(|(other, _)| *other != resource);
        self.used.push((resource, amount));
        self
    }
}

impl Guard {
    /// Decides on a call that the caller is about to run with no sandbox, charges it and logs it.
    ///
    /// For an `ask` it waits while someone is there to answer. One that gets no answer stays an `ask`, and must not run.
    ///
    /// ```
    /// use pinfold::{Call, Guard, Report};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let policy = folder.path().join("pinfold.toml");
    /// # let state = [("PINFOLD_STATE_DIR".into(), folder.path().join("state").into())];
    /// std::fs::write(&policy, "allow = ['file.read:.']\nlimits.max_calls = 1")?;
    /// let guard = Guard::builder().policy(&policy).folder(folder.path()).environment(state).build()?;
    /// let call = Call::new("read_file", serde_json::json!({ "path": "notes.txt" }));
    ///
    /// let authorization = guard.authorize(&call);
    /// assert!(authorization.is_allowed());
    /// let for_the_model = guard.record(authorization, Report::success("what the tool gave"))?;
    ///
    /// assert!(!guard.authorize(&call).is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn authorize(&self, call: &Call) -> Authorization {
        self.authorize_in(call, Manner::default())
    }

    pub(crate) fn authorize_in(&self, call: &Call, manner: Manner<'_>) -> Authorization {
        let admission = match self.ensure_adopted() {
            Ok(()) => self.with_case(call, |case| self.admit(Case { manner, ..case })),
            Err(error) => Admission::Refused(Decision::refusal(&error.to_string()).into()),
        };
        match admission {
            Admission::Allowed(review, ticket) => Authorization { decision: review.decision, ticket: Some(ticket) },
            Admission::Refused(decision) => Authorization { decision: *decision, ticket: None },
        }
    }

    /// Charges and logs what came of an allowed call. Gives its output as the model may see it: without secrets, and
    /// within the limits.
    pub fn record(&self, authorization: Authorization, report: Report) -> Result<String, Error> {
        let ticket = authorization
            .ticket
            .ok_or_else(|| Error::Input("this call wasn't allowed, so it has no outcome to record".to_owned()))?;
        self.record_ticket(&ticket, &report)
    }

    pub(crate) fn record_ticket(&self, ticket: &Ticket, report: &Report) -> Result<String, Error> {
        let screen = self.screen(&ticket.agent, Some(&ticket.tool));
        let mut output = screen.redact(&report.output);
        let is_cut = screen.cut(&mut output);
        let (ending, status) = if report.is_error { (Ending::Error, "error") } else { (Ending::Success, "success") };
        let used: Vec<_> = report.used.iter().copied().chain([self.time_of(ticket)]).collect();
        self.settle(ticket, &used, ending, json!({ "status": status, "truncated": is_cut.then_some(true) }))?;
        Ok(output)
    }

    /// The time since a call was allowed.
    pub(crate) fn time_of(&self, ticket: &Ticket) -> (Resource, u64) {
        (Resource::TimeMs, self.memory.now().saturating_sub(ticket.started).max(0).unsigned_abs())
    }

    /// Charges tokens that belong to no one call, such as a model's reply, to this guard's agent.
    pub fn charge_tokens(&self, count: u64) -> Result<(), Error> {
        let mut books = self.memory.books(&self.agent, &self.session);
        self.charge_used(&self.agent, &[(Resource::Tokens, count)], &mut books)?;
        books.close()?;
        Ok(self.log("usage", json!({ "agent": self.agent, "session": self.session, "usage": { "tokens": count } }))?)
    }

    fn charge_used(&self, agent: &str, used: &[(Resource, u64)], books: &mut Books<'_>) -> Stored<()> {
        let terms = self.terms(agent);
        let amount =
            |resource| used.iter().find(|(its, amount)| *its == resource && *amount > 0).map(|(_, amount)| *amount);
        let charges: Vec<_> =
            terms.budgets.iter().filter_map(|budget| Some((Meter::Budget(budget), amount(budget.resource)?))).collect();
        if charges.is_empty() { Ok(()) } else { books.ledger()?.charge(charges) }
    }

    /// Charges what a call has used beyond what it has paid, and logs its outcome. Each is tried if the other fails.
    pub(crate) fn settle(
        &self,
        ticket: &Ticket,
        used: &[(Resource, u64)],
        ending: Ending,
        mut record: Value,
    ) -> Stored<()> {
        let charged = self.charge_outcome(ticket, used, ending);
        let usage: serde_json::Map<_, _> =
            used.iter().map(|(resource, amount)| (resource.name().to_owned(), (*amount).into())).collect();
        let call = json!({ "id": ticket.id, "agent": ticket.agent, "session": self.session, "tool": ticket.tool, "usage": usage, "locks": charged.as_ref().ok().filter(|locks| **locks) });
        record
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.extend(call.as_object().cloned().unwrap_or_default()));
        self.log("outcome", record).and(charged.map(drop))
    }

    /// Says whether the call has locked its tool.
    fn charge_outcome(&self, ticket: &Ticket, used: &[(Resource, u64)], ending: Ending) -> Stored<bool> {
        let (mut books, mut locks) = (self.memory.books(&ticket.agent, &self.session), false);
        let paid = |resource| ticket.paid.iter().find(|(its, _)| *its == resource).map_or(0, |(_, amount)| *amount);
        let owed: Vec<_> =
            used.iter().map(|(resource, amount)| (*resource, amount.saturating_sub(paid(*resource)))).collect();
        self.charge_used(&ticket.agent, &owed, &mut books)?;
        for trust in &self.terms(&ticket.agent).trusts {
            match ending {
                Ending::Success => books.ledger()?.succeed(trust)?,
                Ending::Error if !trust.count_errors => {}
                Ending::Error | Ending::Violation => locks |= books.ledger()?.fail(trust, &ticket.tool)?,
                Ending::Void => {}
            }
        }
        books.close().map(|()| locks)
    }
}
