//! What goes into the audit log, and reading it back.

use std::borrow::Cow;

use pinfold_policy::{Caller, Decision, RuleRef, Verdict, Work};
use pinfold_store::{Draft, Reader, Receipt, Verification};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::guard::Guard;
use crate::memory::Stored;
use crate::review::Case;

/// The fields of a `decision`. Those that can hold a caller's text have been made fit for the log.
#[derive(Serialize)]
struct Decided<'a> {
    id: &'a str,
    agent: Cow<'a, str>,
    session: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "is_blank")]
    arguments: Value,
    folder: Cow<'a, str>,
    sandboxed: bool,
    verdict: Verdict,
    reason: Cow<'a, str>,
    effects: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a RuleRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    observed: Option<Verdict>,
    #[serde(skip_serializing_if = "is_blank")]
    trees: Value,
    #[serde(skip_serializing_if = "is_blank")]
    possible: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    opaque: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    locks: bool,
}

/// What the analysis of a call has found besides its effects.
#[derive(Default)]
pub(crate) struct Findings<'a> {
    pub trees: Vec<String>,
    pub possible: Vec<&'a str>,
    pub opaque: Option<&'a str>,
    pub locks: bool,
}

/// Such a field is left out of a record.
fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

/// Reads the audit log from its start. At its end it gives `None`, and later on what has been added since.
#[derive(Debug)]
pub struct Records(pub(crate) Reader);

impl Iterator for Records {
    /// A record, or the error for a line that is none.
    type Item = Result<Value, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next_record().map_err(Into::into).transpose()
    }
}

impl Guard {
    /// This workspace's audit log.
    pub fn records(&self) -> Result<Records, Error> {
        Ok(Records(self.memory.log()?.reader(0)?))
    }

    /// Checks that no record of it has been edited, removed or reordered.
    pub fn verify_log(&self) -> Result<Verification, Error> {
        Ok(self.memory.log()?.verify()?)
    }

    pub(crate) fn log(&self, kind: &str, record: Value) -> Stored<()> {
        let _work = Work::start();
        self.memory.writer()?.post(self.draft(kind, record)?).confirm()
    }

    pub(crate) fn draft(&self, kind: &str, record: Value) -> Stored<Draft> {
        let mut fields = if let Value::Object(fields) = record { fields } else { Map::new() };
        fields.retain(|name, value| name == "effects" || !is_blank(value));
        // A user's pattern mustn't take pinfold's own words or numbers for a secret.
        let is_own = |name: &str| ["id", "approval", "verdict", "status", "usage", "rule"].contains(&name);
        fields.iter_mut().filter(|(name, _)| !is_own(name)).for_each(|(_, value)| *value = self.for_the_record(value));
        Draft::new(kind, &fields, self.memory.now())
    }

    /// Puts a decision in the log's queue. `more` is what else the analysis has found.
    pub(crate) fn post_decision(
        &self,
        id: &str,
        case: Case<'_>,
        decision: &Decision,
        more: Findings<'_>,
    ) -> Stored<Receipt> {
        let Caller { agent, tool, arguments, sandboxed, .. } = case.caller;
        let folder = case.folder.to_string_lossy();
        let (text, value) = (|text| self.text_for_the_record(text), |value: Value| self.for_the_record(&value));
        let record = Decided {
            id,
            agent: text(agent),
            session: text(&self.session),
            tool: tool.map(text),
            arguments: self.for_the_record(arguments),
            folder: text(&folder),
            sandboxed,
            verdict: decision.verdict,
            reason: text(&decision.reason),
            effects: value(decision.effects.as_slice().into()),
            rule: decision.rule.as_ref(),
            approval: decision.approval.as_deref(),
            retry_after_ms: decision.retry_after_ms,
            observed: decision.observed,
            trees: value(more.trees.into()),
            possible: more.possible.into(),
            opaque: more.opaque.map(text),
            locks: more.locks,
        };
        Ok(self.memory.writer()?.post(Draft::of("decision", &record, self.memory.now())?))
    }

    /// Logs a refusal that the rules haven't made.
    pub(crate) fn log_refusal(&self, id: &str, case: Case<'_>, refusal: &Decision) -> Stored<()> {
        let _work = Work::start();
        self.post_decision(id, case, refusal, Findings::default())?.confirm()
    }

    /// A reason quotes the call, and goes back to the model.
    pub(crate) fn redact_decision(&self, mut decision: Decision) -> Decision {
        for text in decision
            .effects
            .iter_mut()
            .chain([&mut decision.reason])
            .filter(|text| !self.secrets.are_surely_absent(text))
        {
            *text = self.secrets.redact(text);
        }
        decision
    }

    /// Who has done it: the holder of a token, or whoever the environment says is at the keyboard.
    pub(crate) fn operator(&self) -> Option<String> {
        let name = || ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| self.policy.machine().variable(name));
        self.operator.clone().or_else(|| Some(name()?.to_string_lossy().into_owned()))
    }
}
