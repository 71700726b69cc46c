//! The tables about more than one call: budgets, rates, trust, approval, secrets and the log.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Text;
use super::values::{Fraction, Per, RateValue, Size, Span};

pub(crate) type Rates = BTreeMap<Text, Spanned<RateValue>>;

/// Whether the policy is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    /// Its verdicts hold.
    Enforce,
    /// Every call runs, and the log says what would have been denied.
    Observe,
}

/// What each agent may use.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    /// What the budgets are counted over: the `session`, or a sliding window such as `24h`. If left out it is the
    /// session, and `24h` in the gateway.
    pub per: Option<Per>,
    /// Calls that are allowed.
    #[schemars(with = "Option<u64>")]
    pub max_calls: Option<Spanned<u64>>,
    /// A model's tokens, as they are reported.
    #[schemars(with = "Option<u64>")]
    pub max_tokens: Option<Spanned<u64>>,
    /// New files.
    #[schemars(with = "Option<u64>")]
    pub max_files_created: Option<Spanned<u64>>,
    /// Bytes written to files, such as `100MiB`.
    #[schemars(with = "Option<Size>")]
    pub max_bytes_written: Option<Spanned<Size>>,
    /// The time that the calls take together, such as `5min`.
    #[schemars(with = "Option<Span>")]
    pub max_time: Option<Spanned<Span>>,
    /// For each call: the largest file that it may write.
    #[schemars(with = "Option<Size>")]
    pub max_file_size: Option<Spanned<Size>>,
    /// For each call: the memory of its sandbox.
    #[schemars(with = "Option<Size>")]
    pub max_memory: Option<Spanned<Size>>,
    /// For each call: its output, as a size. The rest is dropped.
    #[schemars(with = "Option<Size>")]
    pub max_output: Option<Spanned<Size>>,
    /// For each call: its output, in characters.
    #[schemars(with = "Option<u64>")]
    pub max_output_chars: Option<Spanned<u64>>,
}

/// A score from 0 to 1 for each agent, which its failures lower. It is off unless this table is present.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrustTable {
    /// The score of an agent with no record. 0.5 if left out.
    pub start: Option<Fraction>,
    /// What a success adds. 0.02 if left out.
    pub gain: Option<Fraction>,
    /// What a failure takes. 0.1 if left out.
    pub loss: Option<Fraction>,
    /// Below this only reading is allowed. 0.3 if left out.
    pub read_only_below: Option<Fraction>,
    /// Below this deleting and changing the system aren't allowed. 0.7 if left out.
    pub no_delete_below: Option<Fraction>,
    /// How many failures of one tool lock it. 3 if left out, and 0 is never.
    pub lock_after: Option<u32>,
    /// Within what time. `5min` if left out.
    pub lock_window: Option<Span>,
    /// Whether a tool's own error is a failure. `false` if left out.
    pub count_errors: Option<bool>,
}

/// How a person is asked.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApprovalTable {
    /// How long a call waits for an answer, while someone is there. `2min` if left out.
    pub timeout: Option<Span>,
    /// How long a question stays in the queue, and how long its answer counts. `15min` if left out.
    pub expires: Option<Span>,
    /// Whether `pinfold run` asks on its terminal. Turn it off if an agent can type there. `true` if left out.
    pub prompt: Option<bool>,
}

/// What is redacted from output and kept from being sent out.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretsTable {
    /// Regular expressions for secrets of your own.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub patterns: Vec<Text>,
    /// Whether the well-known forms of keys and tokens count. The log is redacted either way. `true` if left out.
    pub builtin: Option<bool>,
    /// Hosts that a call may send a secret to.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub send_to: Vec<Text>,
}

/// How the audit log is kept.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LogTable {
    /// The size at which a new file is started. `16MiB` if left out.
    pub max_size: Option<Size>,
    /// How many files are kept. 64 if left out.
    pub keep: Option<std::num::NonZeroU32>,
    /// Whether each record reaches the disk before its call runs. `false` if left out.
    pub sync: Option<bool>,
}
