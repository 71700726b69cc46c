//! What came of a run.

use pinfold_policy::{Decision, ExecutorName, Reach, RuleRef, SafetyPolicy, printable};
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
    /// What became of its changes, if they were staged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged: Option<Staged>,
    /// What held it. `None` if no sandbox was made.
    pub enforced: Option<Enforced>,
    /// The decision on the call.
    pub decision: Option<Decision>,
    /// Whether its sandbox had been built ahead.
    #[doc(hidden)]
    #[serde(skip)]
    pub was_prepared: bool,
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

    /// Makes it end as pinfold says, and keeps the rest.
    #[doc(hidden)]
    pub fn impose(&mut self, status: Status, reason: &str) {
        let end = Self::imposed(status, reason);
        (self.status, self.exit_code, self.reason) = (end.status, end.exit_code, end.reason);
    }
}

/// Why a run has timed out.
pub(crate) fn late(policy: &SafetyPolicy) -> String {
    let limit = humantime::format_duration(policy.timeout.unwrap_or_default());
    format!("it ran past its `timeout` of {limit}, so its output is cut short")
}

/// Why one is out of memory.
pub(crate) fn starved(limit: u64) -> String {
    format!("it needed more than {} (`max_memory`)", bytesize::ByteSize(limit))
}

fn as_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(bytes))
}

/// The changes of a staged run.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Staged {
    /// Whether they have been made. They are made all or none.
    pub applied: bool,
    /// Each file, folder and link that differs, in order of path.
    pub changes: Vec<Change>,
    /// For a dry run, the same as a unified diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// One of them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// From the workspace, if it is in that.
    pub path: String,
    /// `created`, `changed` or `removed`.
    pub kind: &'static str,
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

    pub(crate) fn forked() -> Self {
        Self::new("allow_subprocess", "starting a process is denied by `allow_subprocess = false`")
    }

    pub(crate) fn crowded() -> Self {
        Self::new("max_processes", "a process or a thread was refused by `max_processes`")
    }

    pub(crate) fn oversize() -> Self {
        Self::new("max_file_size", "a write was refused by `max_file_size`")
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

impl Enforced {
    /// With what follows from the policy on any executor.
    pub(crate) fn under(mut self, policy: &SafetyPolicy) -> Self {
        let reach = policy.allow_network.reach();
        let caveats = [
            (
                policy.allow_filesystem.opens_git_folder(),
                "git's folder is open by a `repo` rule, though no `file` rule opens it",
            ),
            (reach == Reach::Listed, "only TCP is forwarded to the allowed hosts"),
        ];
        self.notes.extend(caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()));
        let own = [policy.timeout.map(|_| "timeout"), policy.max_output.map(|_| "max_output")];
        self.limits.extend(own.into_iter().flatten().map(|limit| (limit, "pinfold")));
        let network = match reach {
            Reach::Nothing => "off",
            Reach::Listed => "allowlist",
            Reach::Everything => "host",
        };
        Self { network, judged_only: policy.judged_only(), ..self }
    }
}
