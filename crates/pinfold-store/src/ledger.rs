//! One agent's budgets and rates, as they stand at one moment.

use std::time::Duration;

use pinfold_policy::{Budget, Rate, Resource, RuleRef, show_duration};

use crate::store::{Result, Time, Transaction, later};

/// A transaction, and the time and the session that it is for. Checking and then charging in one is atomic.
pub struct Ledger<'a> {
    /// The owner's numbers.
    pub store: Box<dyn Transaction + 'a>,
    /// The session, for the budgets that are counted by it.
    pub session: &'a str,
    /// The time.
    pub now: Time,
}

/// A budget or a rate.
#[derive(Clone, Copy, Debug)]
pub enum Meter<'a> {
    /// A budget.
    Budget(&'a Budget),
    /// A rate.
    Rate(&'a Rate),
}

/// Why a meter refuses a call.
#[derive(Clone, Debug)]
pub struct Shortage {
    /// In words.
    pub reason: String,
    /// The setting.
    pub rule: RuleRef,
    /// How long until there is enough, if waiting helps.
    pub wait: Option<Duration>,
}

impl<'a> Meter<'a> {
    /// The most that may be used.
    pub fn limit(self) -> u64 {
        match self {
            Self::Budget(budget) => budget.limit,
            Self::Rate(rate) => rate.limit,
        }
    }

    /// Its sliding window, or `None` for the session.
    pub fn per(self) -> Option<Duration> {
        match self {
            Self::Budget(budget) => budget.per,
            Self::Rate(rate) => Some(rate.per),
        }
    }

    /// Where the policy sets it.
    pub fn written(self) -> &'a RuleRef {
        match self {
            Self::Budget(budget) => &budget.written,
            Self::Rate(rate) => &rate.written,
        }
    }

    /// Whether its policy is only observed.
    pub fn is_observed(self) -> bool {
        match self {
            Self::Budget(budget) => budget.is_observed,
            Self::Rate(rate) => rate.is_observed,
        }
    }

    /// What it is stored under. Meters that count the same in the same span share that.
    fn name(self, session: &str) -> String {
        let span = self.per().map_or_else(|| format!("session {session}"), |per| format!("{}ms", per.as_millis()));
        match self {
            Self::Budget(budget) => format!("budget {} {span}", budget.resource.name()),
            Self::Rate(rate) => format!("rate {span} {}", rate.on),
        }
    }

    fn show(self, amount: u64) -> String {
        match self {
            Self::Budget(budget) => budget.resource.show(amount),
            Self::Rate(_) => Resource::Calls.show(amount),
        }
    }
}

impl Ledger<'_> {
    /// How much of it has been used.
    pub fn used(&mut self, meter: Meter<'_>) -> Result<u64> {
        let name = meter.name(self.session);
        match meter.per() {
            Some(_) => self.store.sum(&name, self.now),
            None => Ok(self.store.number(&name)?.unwrap_or(0).unsigned_abs()),
        }
    }

    /// Why `needed` more doesn't fit, if it doesn't. With nothing needed, a meter that is overdrawn still refuses.
    pub fn shortage(&mut self, meter: Meter<'_>, needed: u64) -> Result<Option<Shortage>> {
        let (used, limit, rule) = (self.used(meter)?, meter.limit(), meter.written().clone());
        let Some(missing) = used.saturating_add(needed).checked_sub(limit).filter(|missing| *missing > 0) else {
            return Ok(None);
        };
        let freed = match meter.per() {
            Some(_) if needed <= limit => self.store.freed_at(&meter.name(self.session), self.now, missing)?,
            _ => None,
        };
        let wait = freed.map(|freed| Duration::from_millis(freed.abs_diff(self.now)));
        let span = meter
            .per()
            .map_or_else(|| "in this session".to_owned(), |per| format!("in the last {}", show_duration(per)));
        let kind = if matches!(meter, Meter::Rate(_)) { "rate" } else { "budget" };
        let mut reason = format!("this call is denied by the {kind} {rule}: {} used {span}", meter.show(used));
        if used < limit {
            reason += &format!(", and it needs {}", meter.show(needed));
        }
        reason += &match wait {
            Some(wait) => format!("; try again in {}", show_duration(wait)),
            None if needed <= limit => "; the operator can clear that with `pinfold reset`".to_owned(),
            None => String::new(),
        };
        Ok(Some(Shortage { reason, rule, wait }))
    }

    /// Adds to each meter its amount, whether or not that fits.
    pub fn charge<'m>(&mut self, charges: impl IntoIterator<Item = (Meter<'m>, u64)>) -> Result<()> {
        let mut charged = Vec::new();
        for (meter, amount) in charges.into_iter().filter(|(_, amount)| *amount > 0) {
            let name = meter.name(self.session);
            match meter.per() {
                _ if charged.contains(&name) => continue,
                Some(per) => self.store.add(&name, amount, self.now, later(self.now, per))?,
                None => {
                    let used = self.store.number(&name)?.unwrap_or(0);
                    self.store.set(&name, used.saturating_add_unsigned(amount))?;
                }
            }
            charged.push(name);
        }
        Ok(())
    }
}
