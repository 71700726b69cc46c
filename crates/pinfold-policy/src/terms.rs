//! The parts of a policy that need a memory: budgets, rates and trust.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::decision::RuleRef;

/// What a budget counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Resource {
    /// Calls that were allowed.
    Calls,
    /// A model's tokens.
    Tokens,
    /// New files.
    FilesCreated,
    /// Bytes written to files.
    BytesWritten,
    /// Milliseconds that calls have taken.
    TimeMs,
}

impl Resource {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Tokens => "tokens",
            Self::FilesCreated => "files_created",
            Self::BytesWritten => "bytes_written",
            Self::TimeMs => "time_ms",
        }
    }

    /// An amount of it, in words.
    pub fn show(self, amount: u64) -> String {
        let plural = if amount == 1 { "" } else { "s" };
        match self {
            Self::Calls => format!("{amount} call{plural}"),
            Self::Tokens => format!("{amount} token{plural}"),
            Self::FilesCreated => format!("{amount} new file{plural}"),
            Self::BytesWritten => bytesize::ByteSize(amount).to_string(),
            Self::TimeMs => show_duration(Duration::from_millis(amount)),
        }
    }
}

/// A duration in words, rounded up to whole seconds unless it is short.
pub fn show_duration(duration: Duration) -> String {
    let milliseconds = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let rounded = if milliseconds > 1000 {
        Duration::from_secs(milliseconds.div_ceil(1000))
    } else {
        Duration::from_millis(milliseconds)
    };
    humantime::format_duration(rounded).to_string()
}

/// How much of one resource an agent may use.
#[derive(Clone, Debug)]
pub struct Budget {
    /// What is counted.
    pub resource: Resource,
    /// The most.
    pub limit: u64,
    /// The sliding window that it is counted in, or else the session.
    pub per: Option<Duration>,
    /// Where the policy says so.
    pub written: RuleRef,
    /// Whether that policy is only observed.
    pub is_observed: bool,
}

/// How many calls of one kind an agent may make in a sliding window.
#[derive(Clone, Debug)]
pub struct Rate {
    /// The kind, as a rule spells it.
    pub on: String,
    /// The most.
    pub limit: u64,
    /// The window.
    pub per: Duration,
    /// Where the policy says so.
    pub written: RuleRef,
    /// Whether that policy is only observed.
    pub is_observed: bool,
}

/// A degree of trust in millionths, so that sums don't drift.
pub type Score = i64;

/// Full trust.
pub const FULL_TRUST: Score = 1_000_000;

/// A score as a number from 0 to 1.
pub fn show_score(score: Score) -> f64 {
    score as f64 / FULL_TRUST as f64
}

/// One policy's `[trust]`.
#[derive(Clone, Debug)]
pub struct Trust {
    /// Which of the policies that are judged apart it is from. Each keeps a score of its own.
    pub layer: usize,
    /// The score of an agent with no record.
    pub start: Score,
    /// What a success adds.
    pub gain: Score,
    /// What a failure takes.
    pub loss: Score,
    /// Below this, only reading is allowed.
    pub read_only_below: Score,
    /// Below this, deleting and changing the system aren't allowed.
    pub no_delete_below: Score,
    /// How many failures of one tool lock it. 0 is never.
    pub lock_after: u64,
    /// Within what time.
    pub lock_window: Duration,
    /// Whether a tool's own error is a failure.
    pub count_errors: bool,
    /// Where the policy says so.
    pub written: RuleRef,
}

impl Trust {
    pub(crate) fn usual(layer: usize, written: RuleRef) -> Self {
        Self {
            layer,
            start: 500_000,
            gain: 20_000,
            loss: 100_000,
            read_only_below: 300_000,
            no_delete_below: 700_000,
            lock_after: 3,
            lock_window: Duration::from_mins(5),
            count_errors: false,
            written,
        }
    }
}

/// All that is counted for one agent.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Each of these must hold.
    pub budgets: Vec<Budget>,
    /// And each of these.
    pub rates: Vec<Rate>,
    /// And each of these.
    pub trusts: Vec<Trust>,
}

impl Terms {
    /// Whether nothing is.
    pub fn is_empty(&self) -> bool {
        self.budgets.is_empty() && self.rates.is_empty() && self.trusts.is_empty()
    }
}
