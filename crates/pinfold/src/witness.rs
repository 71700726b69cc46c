//! What a run does while its policy is only observed, and what of that would have been refused.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use pinfold_policy::{Effect, SafetyPolicy, Verdict};
use pinfold_sandbox::{Observer, Violation};

/// How many different effects of one run are looked at, and how many would-be refusals are kept.
const MAX_SEEN: usize = 100_000;
const MAX_REFUSED: usize = 100;
/// How many effects are listed one by one.
const MAX_LISTED: usize = 400;

pub(crate) struct Witness {
    /// The policy as it would be enforced.
    strict: SafetyPolicy,
    observer: Option<Arc<dyn Observer>>,
    found: Mutex<Found>,
}

#[derive(Default)]
pub(crate) struct Found {
    known: HashSet<Effect>,
    /// All but the baseline.
    pub seen: BTreeSet<String>,
    pub refused: Vec<Violation>,
}

impl Witness {
    pub(crate) fn new(strict: SafetyPolicy, observer: Option<Arc<dyn Observer>>) -> Arc<Self> {
        Arc::new(Self { strict, observer, found: Mutex::default() })
    }

    pub(crate) fn see(&self, effect: Effect) {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if found.known.len() == MAX_SEEN || !found.known.insert(effect.clone()) || self.strict.needs_no_rule(&effect) {
            return;
        }
        let decision = self.strict.decide(effect);
        found.seen.extend(decision.effects.iter().cloned());
        if decision.verdict != Verdict::Allow && found.refused.len() < MAX_REFUSED {
            let mut refusal = Violation::from(decision);
            refusal.reason.insert_str(0, "observed, and not enforced: ");
            self.observer.iter().for_each(|observer| observer.violation(&refusal));
            found.refused.push(refusal);
        }
    }

    pub(crate) fn take(&self) -> Found {
        let mut found: Found = std::mem::take(&mut self.found.lock().unwrap_or_else(PoisonError::into_inner));
        // The deepest paths give way to their folders, until the list fits a record.
        let depth = |effect: &String| effect.trim_end_matches("/**").matches('/').count();
        while let Some(deepest) =
            found.seen.iter().map(depth).max().filter(|deepest| *deepest > 0 && found.seen.len() > MAX_LISTED)
        {
            let lift = |effect: &String| match effect.trim_end_matches("/**").rsplit_once('/') {
                Some((folder, _)) if depth(effect) == deepest => format!("{folder}/**"),
                _ => effect.clone(),
            };
            found.seen = found.seen.iter().map(lift).collect();
        }
        found
    }
}
