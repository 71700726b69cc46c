//! Judges a call by the rules, the agent's past and the secrets in it. Nothing is changed.

use std::cell::{Cell, OnceCell};
use std::path::Path;
use std::sync::Arc;

use pinfold_analyze::{AnalysisError, Context};
use pinfold_policy::{
    Caller, Capability, Conduct, Decision, Had, Past, Policy, Question, Reach, SafetyPolicy, Verdict,
};
use pinfold_sandbox::Control;
use pinfold_store::Receipt;
use serde_json::Value;

use crate::guard::Guard;

/// A call, and how to find out what it would do.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub caller: Caller<'a>,
    pub folder: &'a Path,
    pub read: &'a dyn Fn(Context<'_>) -> Result<Conduct, AnalysisError>,
    pub manner: Manner<'a>,
}

/// What an entry point needs beyond the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner<'a> {
    /// The call will be made again in order to run. So an allow uses nothing up, and isn't logged.
    pub is_rehearsal: bool,
    /// An `ask` joins the queue, and isn't waited for.
    pub never_waits: bool,
    /// A provider has run it already, so it is charged and logged whatever its verdict.
    pub has_run: bool,
    /// The tool's definition, if a person has yet to accept it.
    pub unreviewed: Option<&'a Unreviewed>,
    /// Why the caller's own check refuses the call.
    pub objection: Option<&'a str>,
    /// What can take the call back while it waits.
    pub control: Option<&'a Control>,
    /// Where the record's receipt may be left, for a caller that confirms it before it acts on the verdict.
    pub unconfirmed: Option<&'a Cell<Option<Receipt>>>,
}

pub(crate) struct Unreviewed {
    pub digest: String,
    pub reason: String,
    /// What it says, which is for the person and not for the model.
    pub summary: String,
}

pub(crate) struct Review {
    pub decision: Decision,
    /// Whether it is a denial that counts against the agent's trust.
    pub is_failure: bool,
    pub conduct: Conduct,
    /// What needs approval, if the verdict is `ask`.
    pub question: Question,
    /// The triggers of `after` rules that the call has.
    pub triggers: Vec<(String, Had)>,
    /// The agent's past as the call's own effects are judged by it.
    pub past: Past,
    /// The policy for its sandbox, which has what is asked for added.
    pub policy: Arc<Policy>,
    shown: OnceCell<Conduct>,
}

impl<'a> Case<'a> {
    pub(crate) fn new(
        caller: Caller<'a>,
        folder: &'a Path,
        read: &'a dyn Fn(Context<'_>) -> Result<Conduct, AnalysisError>,
    ) -> Self {
        Self { caller, folder, read, manner: Manner::default() }
    }

    fn conduct(self, policy: &Arc<Policy>, past: &Past, sandboxed: bool) -> Result<Conduct, AnalysisError> {
        (self.read)(Context { policy, caller: Caller { past, sandboxed, ..self.caller }, folder: self.folder })
    }
}

/// The same past, under which no rule for low trust holds.
fn without_trust(past: &Past) -> Past {
    Past { had: past.had.clone(), scores: Vec::new() }
}

impl Review {
    fn new(case: Case<'_>, policy: &Arc<Policy>, past: Past) -> Self {
        let conduct = case.conduct(policy, &past, case.caller.sandboxed);
        let judge = |past| policy.judge(Caller { past, ..case.caller });
        let (decision, is_failure) = match &conduct {
            Ok(conduct) => {
                // What would be denied whatever the agent's trust is its own doing.
                let trusted = without_trust(&past);
                match judge(&trusted).decide_call(conduct) {
                    decision if decision.verdict == Verdict::Deny => (decision, true),
                    decision if past.scores.is_empty() => (decision, false),
                    _ => (judge(&past).decide_call(conduct), false),
                }
            }
            Err(error) => (Decision::refusal(&format!("this call can't be judged: {error}")), true),
        };
        let conduct = conduct.unwrap_or_default();
        let question = (decision.verdict == Verdict::Ask)
            .then(|| policy.judge(Caller { past: &past, ..case.caller }).question(&conduct));
        let widened = question
            .as_ref()
            .filter(|_| case.caller.sandboxed)
            .map(|asked| policy.with_approved(&asked.effects, &conduct));
        let (policy, question) = (widened.map_or_else(|| Arc::clone(policy), Arc::new), question.unwrap_or_default());
        Self { decision, is_failure, conduct, question, triggers: Vec::new(), past, policy, shown: OnceCell::new() }
    }

    /// The call under `policy`. One that has a trigger is itself held to the rules that wait for that.
    pub(crate) fn of(case: Case<'_>, policy: &Arc<Policy>, past: &Past) -> Self {
        let review = Self::new(case, policy, past.clone());
        if policy.triggers().next().is_none() {
            return review;
        }
        let sandbox = case.caller.sandboxed.then(|| review.safety(case));
        let triggers = policy.triggered_by(case.caller.tool, review.shown(case), sandbox.as_ref());
        let new = triggers.iter().filter(|(trigger, _)| past.had.iter().all(|(known, _)| known != trigger));
        let had: Vec<_> =
            past.had.iter().cloned().chain(new.map(|(trigger, _)| (trigger.clone(), Had::Perhaps))).collect();
        let is_same = had.len() == past.had.len();
        Self { triggers, ..if is_same { review } else { Self::new(case, policy, Past { had, ..past.clone() }) } }
    }

    pub(crate) fn safety(&self, case: Case<'_>) -> SafetyPolicy {
        let trusted = without_trust(&self.past);
        let past = if !self.past.scores.is_empty() && self.is_plain_git(case) { &trusted } else { &self.past };
        SafetyPolicy::new(&self.policy, Caller { past, ..case.caller })
    }

    /// Git writes a file by removing it first, and carries on if it can't. So low trust must hold such a call by what it
    /// shows, as it does outside a sandbox, and not through the kernel.
    fn is_plain_git(&self, case: Case<'_>) -> bool {
        let (shown, caller) = (self.shown(case), Caller { past: &self.past, sandboxed: false, ..case.caller });
        shown.effects.iter().any(|(effect, _)| effect.capability == Capability::RepoWrite)
            && shown.opaque.is_none()
            && shown.unread.is_none()
            && shown.effects.iter().all(|(effect, _)| effect.capability != Capability::FileDelete)
            && self.policy.judge(caller).decide_call(shown).verdict != Verdict::Deny
    }

    /// All that the call shows, with what a sandbox would be left to judge.
    pub(crate) fn shown(&self, case: Case<'_>) -> &Conduct {
        let read = || case.conduct(&self.policy, &self.past, false).unwrap_or_else(|_| self.conduct.clone());
        if case.caller.sandboxed { self.shown.get_or_init(read) } else { &self.conduct }
    }

    /// Makes it an `ask`, unless it is a denial.
    pub(crate) fn ask_about(&mut self, definition: &Unreviewed) {
        let decision = &mut self.decision;
        decision.reason = match decision.verdict {
            Verdict::Deny => return,
            Verdict::Ask => format!("{}; besides, {}", definition.reason, decision.reason),
            Verdict::Allow => definition.reason.clone(),
        };
        decision.rule.take_if(|_| decision.verdict == Verdict::Allow);
        (decision.verdict, self.question.is_whole) = (Verdict::Ask, false);
    }

    /// Makes it a denial, for another reason than the rules.
    pub(crate) fn deny(&mut self, refusal: Decision, is_failure: bool) {
        let mut refusal = refusal;
        refusal.effects = std::mem::take(&mut self.decision.effects);
        (self.decision, self.is_failure) = (refusal, is_failure);
    }
}

impl Guard {
    /// Denies a call that would send out a secret from its arguments.
    pub(crate) fn hold_secrets(&self, case: Case<'_>, review: &mut Review) {
        // A command's words are looked at as the shell has put them together, too.
        let found = self
            .secret_in(case.caller.arguments)
            .or_else(|| review.decision.effects.iter().find_map(|effect| self.secrets.find(effect)));
        let Some(kind) = found.filter(|_| review.decision.verdict != Verdict::Deny) else {
            return;
        };
        let shown = review.shown(case);
        let is_shut = case.caller.sandboxed && review.safety(case).allow_network.reach() == Reach::Nothing;
        let mut effects = shown.effects.iter().map(|(effect, _)| effect);
        let has_host = !is_shut && effects.clone().any(|effect| effect.capability == Capability::Network);
        let way_out = effects.find(|effect| match effect.capability {
            Capability::Network => !is_shut && !self.policy.may_send_secrets(effect),
            Capability::MessageSend => !shown.is_only_possible(effect),
            // The service is the host, where the call shows one.
            Capability::ServiceWrite => !has_host && !shown.is_only_possible(effect),
            _ => false,
        });
        let program = || shown.opaque.as_ref().filter(|_| !is_shut).map(|_| "a program that it starts".to_owned());
        if let Some(effect) = way_out.map(|effect| effect.describe(self.workspace())).or_else(program) {
            let remedy = "leave it out, or name the host in `send_to` under [secrets]";
            review.deny(
                Decision::refusal(&format!(
                    "this call is denied: it holds {kind}, which {effect} could send out; {remedy}"
                )),
                true,
            );
        }
    }

    fn secret_in(&self, value: &Value) -> Option<&'static str> {
        match value {
            Value::String(text) => self.secrets.find(text),
            Value::Number(number) => self.secrets.find(&number.to_string()),
            Value::Array(items) => items.iter().find_map(|item| self.secret_in(item)),
            Value::Object(fields) => {
                fields.iter().find_map(|(name, field)| self.secrets.find(name).or_else(|| self.secret_in(field)))
            }
            Value::Null | Value::Bool(_) => None,
        }
    }
}
