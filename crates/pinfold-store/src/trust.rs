//! One agent's trust, and the tools that are locked to it.

use pinfold_policy::{FULL_TRUST, Score, Trust};

use crate::ledger::Ledger;
use crate::store::{Result, later};

fn score_name(trust: &Trust) -> String {
    format!("trust {}", trust.layer)
}

fn lock_name(trust: &Trust, tool: &str) -> String {
    format!("lock {} {tool}", trust.layer)
}

impl Ledger<'_> {
    /// The agent's score.
    pub fn score(&mut self, trust: &Trust) -> Result<Score> {
        Ok(self.store.number(&score_name(trust))?.unwrap_or(trust.start))
    }

    /// Whether this tool is locked.
    pub fn is_locked(&mut self, trust: &Trust, tool: &str) -> Result<bool> {
        Ok(self.store.number(&lock_name(trust, tool))?.is_some())
    }

    /// The tools that are.
    pub fn locks(&mut self, trust: &Trust) -> Result<Vec<String>> {
        Ok(self.store.numbers(&lock_name(trust, ""))?.into_iter().map(|(tool, _)| tool).collect())
    }

    /// Counts a success.
    pub fn succeed(&mut self, trust: &Trust) -> Result<()> {
        self.shift(trust, trust.gain)
    }

    /// Counts a failure of `tool`, and says whether that locks it.
    pub fn fail(&mut self, trust: &Trust, tool: &str) -> Result<bool> {
        self.shift(trust, -trust.loss)?;
        let series = format!("failures {} {tool}", trust.layer);
        self.store.add(&series, 1, self.now, later(self.now, trust.lock_window))?;
        let locks = trust.lock_after > 0 && self.store.sum(&series, self.now)? >= trust.lock_after;
        if locks {
            self.store.set(&lock_name(trust, tool), self.now)?;
        }
        Ok(locks)
    }

    fn shift(&mut self, trust: &Trust, by: Score) -> Result<()> {
        let score = self.score(trust)?;
        self.store.set(&score_name(trust), score.saturating_add(by).clamp(0, FULL_TRUST))
    }
}
