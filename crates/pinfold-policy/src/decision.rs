//! The answer to a call.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::printable;

/// What to do with a call. The order is that of strictness, so the strictest of several is their `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Let it run.
    Allow,
    /// Let it run only if a person approves.
    Ask,
    /// Refuse it.
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

/// A verdict with its grounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// The strictest verdict among the call's effects.
    pub verdict: Verdict,
    /// One line for a person or a model: the effect, the rule and what would be allowed.
    pub reason: String,
    /// Everything that the call would do, such as `file.read:src/main.rs`.
    pub effects: Vec<String>,
    /// The rule or setting behind the verdict, if the policy spells one out.
    pub rule: Option<RuleRef>,
    /// The id of the approval that the call waits for, or has used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// If a rate or a budget refuses the call for now, the milliseconds until it won't.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// Under `mode = "observe"`, the stricter verdict that wasn't enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Verdict>,
}

/// A rule or setting, and where it is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RuleRef {
    /// As written, such as `file:db/schema`.
    pub text: String,
    /// The policy file, relative to the workspace if it is inside, or the preset's name.
    pub file: String,
    /// Counted from 1.
    pub line: usize,
}

impl fmt::Display for RuleRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({}:{})", printable(&self.text), printable(&self.file), self.line)
    }
}

impl Decision {
    /// A denial of a call that couldn't be judged, such as a malformed one.
    #[doc(hidden)]
    pub fn refusal(reason: &str) -> Self {
        Self {
            verdict: Verdict::Deny,
            reason: printable(reason).into_owned(),
            effects: Vec::new(),
            rule: None,
            approval: None,
            retry_after_ms: None,
            observed: None,
        }
    }
}
