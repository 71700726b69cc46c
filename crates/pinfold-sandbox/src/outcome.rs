//! What came of a run.

use pinfold_policy::{Decision, ExecutorName, RuleRef, printable};
use serde::{Serialize, Serializer};

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The program exited by itself.
    Exited,
    /// A signal ended it.
    Signaled,
    /// It ran past its `timeout`.
    Timeout,
    /// It went past its `max_memory`.
    OutOfMemory,
    /// The sandbox was ended for another reason, which the outcome gives.
    Stopped,
    /// It was not allowed to start.
    #[default]
    Denied,
    /// There is no such program.
    NotFound,
}

/// What came of a run.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// The program's own code, 128 plus a signal's number, or 124 (time-out), 125 (stopped), 126 (denied),
    /// 127 (not found) or 137 (out of memory).
    pub exit_code: i32,
    /// Why, unless the program ended by itself.
    pub reason: Option<String>,
    /// Its standard output, if that was captured. In JSON, bytes that aren't UTF-8 become U+FFFD.
    #[serde(serialize_with = "as_text")]
    pub stdout: Vec<u8>,
    /// Its standard error, likewise.
    #[serde(serialize_with = "as_text")]
    pub stderr: Vec<u8>,
    /// Whether the output is cut short, by a limit or because the run was.
    pub truncated: bool,
    /// What it used.
    pub usage: Usage,
    /// The refusals that pinfold saw. The kernel refuses most file access without telling anyone.
    pub violations: Vec<Violation>,
    /// Under `mode = "observe"`, what would have been refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<Violation>,
    /// What may explain a failure or a surprise.
    pub hints: Vec<String>,
    /// What held it. `None` if no sandbox was made.
    pub enforced: Option<Enforced>,
    /// The decision on the call.
    pub decision: Option<Decision>,
}

impl Outcome {
    /// An outcome that pinfold brought about, rather than the program.
    #[doc(hidden)]
    pub fn imposed(status: Status, reason: &str) -> Self {
        let exit_code = match status {
            Status::Timeout => 124,
            Status::Denied => 126,
            Status::NotFound => 127,
            Status::OutOfMemory => 137,
            Status::Exited | Status::Signaled | Status::Stopped => 125,
        };
        Self { status, exit_code, reason: Some(printable(reason).into_owned()), ..Self::default() }
    }
}

fn as_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}

/// What a run used.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Milliseconds from start to end.
    pub wall_ms: u64,
    /// Milliseconds of processor time, over all of its processes.
    pub cpu_ms: u64,
    /// Under `max_memory`, the most that the tree held. Otherwise that of its largest process, if it can be told.
    pub peak_memory_bytes: Option<u64>,
    /// Standard output and error together, dropped bytes included.
    pub output_bytes: u64,
}

/// Something that a running program tried and was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// The effect, such as `network:example.com:443`, or the limit, such as `max_processes`.
    pub effect: String,
    /// One line for a person or a model.
    pub reason: String,
    /// The rule that refused it, if the policy spells one out.
    pub rule: Option<RuleRef>,
}

impl Violation {
    pub(crate) fn new(effect: impl Into<String>, reason: &str) -> Self {
        Self { effect: effect.into(), reason: printable(reason).into_owned(), rule: None }
    }
}

impl From<Decision> for Violation {
    fn from(decision: Decision) -> Self {
        let effect = decision.effects.into_iter().next().unwrap_or_default();
        Self { effect, reason: decision.reason, rule: decision.rule }
    }
}

/// What held a run.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Enforced {
    /// Where it ran.
    pub executor: ExecutorName,
    /// The kernel's means, such as `namespaces`, `landlock` and `seccomp`.
    pub layers: Vec<&'static str>,
    /// `off`, `allowlist` or `host`.
    pub network: &'static str,
    /// Each limit that was set, and what held the run to it.
    pub limits: std::collections::BTreeMap<&'static str, &'static str>,
    /// Denies and asks that were judged on the call alone, such as `exec:git push`.
    pub judged_only: Vec<RuleRef>,
    /// Paths at which the sandbox refuses more than the rules do. A note says why.
    pub narrowed: Vec<String>,
    /// Where the sandbox is wider or narrower than the rules, and what stood in for a missing feature.
    pub notes: Vec<String>,
}
