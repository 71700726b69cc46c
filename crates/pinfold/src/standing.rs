//! `status` and `reset`: where an agent stands, and starting it afresh.

use pinfold_policy::{Budget, Counting, Resource, RuleRef, show_duration, show_score};
use pinfold_store::{Ledger, Meter};
use serde::Serialize;
use serde_json::json;

use crate::error::Error;
use crate::guard::Guard;
use crate::memory::Stored;

/// Where an agent stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// The agent.
    pub agent: String,
    /// The session.
    pub session: String,
    /// Its budgets.
    pub budgets: Vec<Gauge>,
    /// Its rates.
    pub rates: Vec<Gauge>,
    /// Its trust from 0 to 1, if that is on.
    pub trust: Option<f64>,
    /// The tools that are locked to it.
    pub locks: Vec<String>,
    /// The triggers of `after` rules that it has had, or could have.
    pub after: Vec<String>,
}

/// One budget or rate.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gauge {
    /// `calls`, `tokens`, `files_created`, `bytes_written` or `time_ms`, or a rate's key.
    pub name: String,
    /// `session`, or its sliding window.
    pub per: String,
    /// The most that may be used.
    pub limit: u64,
    /// What has been. It can be more than the limit, since some is known only afterwards.
    pub used: u64,
    /// What is left.
    pub remaining: u64,
    /// `used` over `limit`.
    pub utilisation: f64,
    /// Where the policy sets it.
    pub rule: RuleRef,
    #[serde(skip)]
    resource: Resource,
}

impl Gauge {
    fn read(meter: Meter<'_>, ledger: &mut Ledger<'_>) -> Stored<Self> {
        let (limit, used) = (meter.limit(), ledger.used(meter)?);
        let (name, resource) = match meter {
            Meter::Budget(budget) => (budget.resource.name().to_owned(), budget.resource),
            Meter::Rate(rate) => (rate.on.clone(), Resource::Calls),
        };
        Ok(Self {
            name,
            per: meter.per().map_or_else(|| "session".to_owned(), show_duration),
            limit,
            used,
            remaining: limit.saturating_sub(used),
            utilisation: if limit == 0 { 1.0 } else { used as f64 / limit as f64 },
            rule: meter.written().clone(),
            resource,
        })
    }

    /// One of its amounts, for a person.
    #[doc(hidden)]
    pub fn show(&self, amount: u64) -> String {
        if matches!(self.resource, Resource::BytesWritten | Resource::TimeMs) {
            self.resource.show(amount)
        } else {
            amount.to_string()
        }
    }
}

impl Guard {
    /// The agent's usage, remaining budgets, trust and locks.
    pub fn status(&self) -> Result<Standing, Error> {
        let terms = self.terms(&self.agent);
        Ok(self.memory.peek(&self.agent, &self.session, true, |books| {
            let (past, ledger) = (books.past(&self.policy, &terms)?, books.ledger()?);
            let locks: Vec<_> = terms.trusts.iter().map(|trust| ledger.locks(trust)).collect::<Stored<_>>()?;
            let mut read = |budget: &Budget| Gauge::read(Meter::Budget(budget), ledger);
            let mut budgets: Vec<_> = terms.budgets.iter().map(&mut read).collect::<Stored<_>>()?;
            // Where `per` is left out, a gateway with the same state counts apart.
            let served = self.policy.terms(&self.agent, Counting::Gateway).budgets;
            for (_, budget) in terms.budgets.iter().zip(&served).filter(|(own, served)| own.per != served.per) {
                budgets.extend(Some(read(budget)?).filter(|gauge| gauge.used > 0));
            }
            Ok(Standing {
                agent: self.agent.clone(),
                session: self.session.clone(),
                budgets,
                rates: terms.rates.iter().map(|rate| Gauge::read(Meter::Rate(rate), ledger)).collect::<Stored<_>>()?,
                trust: past.scores.iter().map(|(_, score)| *score).min().map(show_score),
                locks: std::collections::BTreeSet::from_iter(locks.concat()).into_iter().collect(),
                after: past.had.into_iter().map(|(trigger, _)| trigger).collect(),
            })
        })?)
    }

    /// Clears the agent's usage in every session, its trust, its locks and its triggers, and logs that. It is for the
    /// operator, never for an agent. It says whether anything was kept under that name.
    pub fn reset(&self) -> Result<bool, Error> {
        let before = self.status()?;
        let mut books = self.memory.books(&self.agent, &self.session);
        let was_known = books.ledger()?.store.clear()?;
        self.log("reset", json!({ "agent": self.agent, "by": self.operator(), "trust": before.trust, "locks": before.locks, "after": before.after }))?;
        books.close()?;
        Ok(was_known)
    }
}
