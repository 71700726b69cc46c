//! Lets a call through or stops it: the verdict, its cost and its record are one step.

use std::sync::Arc;

use pinfold_policy::{Decision, Policy, Resource, Terms, Verdict};
use pinfold_store::{Approval, Meter, StoreError, Time, later};
use serde::{Deserialize, Serialize};

use crate::audit::Findings;
use crate::guard::Guard;
use crate::memory::{Books, Stored, new_id};
use crate::meters::{self, Claim};
use crate::review::{Case, Review};

/// A call that has been allowed and charged, and whose outcome is still to be recorded.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Ticket {
    pub id: String,
    pub agent: String,
    pub tool: String,
    pub started: Time,
    /// What has been charged ahead, by an estimate.
    pub paid: Vec<(Resource, u64)>,
    /// How many milliseconds the budgets leave it.
    pub time_left: Option<u64>,
}

impl Ticket {
    /// Whether a budget needs to know what the call does to files.
    pub(crate) fn counts_files(&self) -> bool {
        self.paid.iter().any(|(resource, _)| matches!(resource, Resource::FilesCreated | Resource::BytesWritten))
    }
}

pub(crate) enum Admission {
    Allowed(Box<Review>, Ticket),
    Refused(Box<Decision>),
}

pub(crate) fn unrecorded(error: &StoreError) -> Decision {
    Decision::refusal(&format!("this call is denied, since pinfold's state or log can't be used: {error}"))
}

impl Guard {
    /// Judges a call by all that is remembered, and changes nothing. `mode` makes no difference.
    pub(crate) fn foresee(&self, case: Case<'_>, is_call: bool) -> Decision {
        let terms = self.terms(case.caller.agent);
        let is_counted = !terms.is_empty() || self.policy.triggers().next().is_some();
        let foreseen = self.memory.peek(case.caller.agent, &self.session, is_counted, |books| {
            let past = books.past(&self.policy, &terms)?;
            let mut review = Review::of(case, &self.policy, &past);
            if is_call {
                self.weigh(case, &mut review, &terms, books, false)?;
            }
            if review.decision.verdict == Verdict::Ask && !self.memory.is_new() {
                self.apply_answer(case, &mut review, books)?;
            }
            Ok(review.decision)
        });
        self.redact_decision(foreseen.unwrap_or_else(|error| unrecorded(&error)))
    }

    /// Decides on a call that is about to run, and asks a person if it must and can.
    pub(crate) fn admit(&self, case: Case<'_>) -> Admission {
        let (id, deadline) = (new_id(), later(self.memory.now(), self.upkeep.approval_timeout));
        let admitted = (|| loop {
            match self.attempt(case, &id)? {
                (Admission::Refused(mut decision), Some(approval))
                    if !case.manner.never_waits && self.memory.now() < deadline =>
                {
                    match self.wait(&approval, deadline, case.manner.control)? {
                        Some(true) => {}
                        None => return Ok(Admission::Refused(decision)),
                        Some(false) => {
                            self.give_up(&id, case, &mut decision)?;
                            return Ok(Admission::Refused(decision));
                        }
                    }
                }
                (admission, _) => return Ok(admission),
            }
        })();
        admitted.unwrap_or_else(|error| {
            let refusal = unrecorded(&error);
            // The log may well work where the store doesn't.
            self.log_refusal(&id, case, &refusal).ok();
            Admission::Refused(refusal.into())
        })
    }

    /// Makes a denial of an `ask` that has waited in vain.
    pub(crate) fn give_up(&self, id: &str, case: Case<'_>, decision: &mut Decision) -> Stored<()> {
        (decision.verdict, decision.reason) = (Verdict::Deny, format!("nobody answered in time: {}", decision.reason));
        self.log_refusal(id, case, decision)
    }

    /// One transaction. If the record can't be written, nothing is charged.
    fn attempt(&self, case: Case<'_>, id: &str) -> Stored<(Admission, Option<Approval>)> {
        let (agent, tool) = (case.caller.agent, case.caller.tool.unwrap_or_default());
        let (terms, mut books) = (self.terms(agent), self.memory.books(agent, &self.session));
        let mut past = books.past(&self.policy, &terms)?;
        self.voucher.iter().for_each(|voucher| voucher.add_to(&mut past));
        let mut review = Review::of(case, &self.policy, &past);
        let mut claims = self.weigh(case, &mut review, &terms, &mut books, false)?;
        if let Some(enforced) = &self.enforced {
            (review, claims) = self.as_enforced(case, review, enforced, &terms, &mut books)?;
        }
        if let Some(definition) = case.manner.unreviewed.filter(|_| !self.policy.is_only_observed()) {
            review.ask_about(definition);
        }
        self.voucher.iter().for_each(|voucher| voucher.settle(&self.policy, case, &mut review));
        if case.manner.has_run {
            let would = std::mem::replace(&mut review.decision.verdict, Verdict::Allow);
            (review.decision.observed, review.is_failure) = ((would != Verdict::Allow).then_some(would), false);
            review.decision.reason.insert_str(0, "the provider has run it: ");
            claims = meters::claims(&terms, case, &review);
        }
        let mut waiting = None;
        if review.decision.verdict == Verdict::Ask {
            self.apply_answer(case, &mut review, &mut books)?;
        }
        if review.decision.verdict == Verdict::Ask {
            waiting = self.enqueue(case, &mut review, &mut books)?;
        }
        let ticket = match review.decision.verdict {
            Verdict::Allow if case.manner.is_rehearsal => {
                let ticket = self.charge(&[], id, case, &mut books)?;
                return Ok((Admission::Allowed(review.into(), ticket), None));
            }
            Verdict::Allow => {
                books.note_triggers(&review.triggers)?;
                Some(self.charge(&claims, id, case, &mut books)?)
            }
            _ => None,
        };
        let locks = review.is_failure && self.fail(&terms, tool, &mut books)?;
        review.decision = self.redact_decision(review.decision);
        let trees: Vec<_> = review
            .conduct
            .trees
            .iter()
            .take(100)
            .map(|(used, root)| format!("{used}:{}", pinfold_policy::shorten(root, self.workspace()).display()))
            .collect();
        let possible: Vec<_> = review.conduct.possible.iter().map(|capability| capability.name()).collect();
        let more = Findings { trees, possible, opaque: review.conduct.opaque.as_deref(), locks };
        let receipt = self.post_decision(id, case, &review.decision, more)?;
        // Where nothing is counted, no commit depends on the record.
        match case.manner.unconfirmed.filter(|_| !books.are_open()) {
            Some(place) => place.set(Some(receipt)),
            None => receipt.confirm()?,
        }
        books.close()?;
        Ok(match ticket {
            Some(ticket) => (Admission::Allowed(review.into(), ticket), None),
            None => (Admission::Refused(review.decision.into()), waiting),
        })
    }

    /// Holds a call that the rules don't deny to its secrets, locks, budgets and rates. Nobody is asked in vain.
    fn weigh<'t>(
        &self,
        case: Case<'_>,
        review: &mut Review,
        terms: &'t Terms,
        books: &mut Books<'_>,
        skips_observed: bool,
    ) -> Stored<Vec<Claim<'t>>> {
        if let Some(refusal) = meters::lock(terms, case.caller.tool.unwrap_or_default(), books)? {
            review.deny(refusal, false);
        }
        if !skips_observed || !self.policy.is_only_observed() {
            self.hold_secrets(case, review);
        }
        if let Some(why) = case.manner.objection.filter(|_| review.decision.verdict != Verdict::Deny) {
            review.deny(Decision::refusal(&format!("this call is denied: {why}")), true);
        }
        if review.decision.verdict == Verdict::Deny {
            return Ok(Vec::new());
        }
        let claims = meters::claims(terms, case, review);
        let binding = claims.iter().filter(|claim| !skips_observed || !claim.meter.is_observed());
        if let Some(refusal) = meters::oversize(&review.policy, case, &review.conduct)
            .map_or_else(|| meters::shortage(binding, books), |found| Ok(Some(found)))?
        {
            review.deny(refusal, false);
        }
        Ok(claims)
    }

    /// The call under what is still enforced while a policy is observed. It keeps what `strict` found, for the log.
    fn as_enforced<'t>(
        &self,
        case: Case<'_>,
        strict: Review,
        enforced: &Arc<Policy>,
        terms: &'t Terms,
        books: &mut Books<'_>,
    ) -> Stored<(Review, Vec<Claim<'t>>)> {
        let mut review = Review::of(case, enforced, &strict.past);
        let claims = self.weigh(case, &mut review, terms, books, true)?;
        if review.decision.verdict == Verdict::Allow && strict.decision.verdict != Verdict::Allow {
            let (would, mut decision) = (strict.decision.verdict, strict.decision);
            (decision.verdict, decision.observed, decision.retry_after_ms) = (Verdict::Allow, Some(would), None);
            decision.reason = format!("observed, and not enforced: {}", decision.reason);
            review.decision = decision;
        }
        // The rules that wait for a trigger see it as the strict policy would.
        (review.triggers, review.past) = ([review.triggers, strict.triggers].concat(), strict.past);
        Ok((review, claims))
    }

    fn charge(&self, claims: &[Claim<'_>], id: &str, case: Case<'_>, books: &mut Books<'_>) -> Stored<Ticket> {
        let (mut paid, mut time_left) = (Vec::new(), None::<u64>);
        for claim in claims {
            let Meter::Budget(budget) = claim.meter else { continue };
            paid.push((budget.resource, claim.cost));
            if budget.resource == Resource::TimeMs && !budget.is_observed {
                let left = budget.limit.saturating_sub(books.ledger()?.used(claim.meter)?);
                time_left = Some(time_left.map_or(left, |other| other.min(left)));
            }
        }
        if !claims.is_empty() {
            books.ledger()?.charge(claims.iter().map(|claim| (claim.meter, claim.cost)))?;
        }
        let (agent, tool) = (case.caller.agent.to_owned(), case.caller.tool.unwrap_or_default().to_owned());
        Ok(Ticket { id: id.to_owned(), agent, tool, started: self.memory.now(), paid, time_left })
    }

    /// Counts a failure of `tool`, and says whether that locks it.
    pub(crate) fn fail(&self, terms: &Terms, tool: &str, books: &mut Books<'_>) -> Stored<bool> {
        terms.trusts.iter().try_fold(false, |locks, trust| Ok(books.ledger()?.fail(trust, tool)? || locks))
    }
}
