//! A call that needs approval. It is always in the queue, and the client's user is asked too if the client can do that.

use std::time::Instant;

use pinfold::{Answer, Decision, Verdict, printable};
use serde_json::{Value, json};

use super::message::{self, CAPABILITIES_KEY, DENIED, Request};
use super::proxy::{Proxy, Stage};
use crate::remark;

/// How many questions a client may have yet to come back with.
const MAX_STATES: usize = 256;
/// What pinfold's question is called among a result's `inputRequests`.
const INPUT: &str = "pinfold";

pub(super) struct Question {
    approval: String,
    /// The refusal, should nobody answer.
    reason: String,
    deadline: Option<Instant>,
    /// The id of the request that has put it to the client.
    elicitation: Option<String>,
}

fn form(call: &pinfold::Request) -> Value {
    let lines = [
        format!("pinfold: may `{}` run?", call.tool),
        format!("Why you are asked: {}", call.reason),
        format!("It would: {}", call.effects.join(", ")),
        format!("Arguments: {}", call.arguments),
    ];
    let approve = json!({ "type": "boolean", "title": "Allow this call, once" });
    json!({
        "message": lines.map(|line| printable(&line).into_owned()).join("\n"),
        "requestedSchema": { "type": "object", "properties": { "approve": approve }, "required": ["approve"] },
    })
}

/// `None` if the form was closed, or never shown.
fn answer_in(result: Option<&Value>) -> Option<Answer> {
    match (result?.get("action")?.as_str()?, result?.pointer("/content/approve")) {
        ("accept", Some(Value::Bool(true))) => Some(Answer::Once),
        ("accept", Some(Value::Bool(false))) | ("decline", _) => Some(Answer::Reject),
        _ => None,
    }
}

impl Proxy {
    pub(super) fn ask_or_refuse(&mut self, request: Request, decision: &Decision, may_elicit: bool) {
        let approval = decision.approval.as_ref().filter(|_| decision.verdict == Verdict::Ask);
        let Some(call) = approval.and_then(|id| self.entry().waiting(id).ok().flatten()) else {
            return self.fail(request, DENIED, &decision.reason);
        };
        let elicits = may_elicit && self.entry().may_prompt() && self.shows_forms(&request);
        if !elicits && !self.entry().is_attended() {
            return self.fail(request, DENIED, &decision.reason);
        }
        let id = self.new_id();
        if elicits && request.is_modern() {
            let asked = json!({ INPUT: { "method": "elicitation/create", "params": form(&call) } });
            let result = json!({ "resultType": "input_required", "requestState": id, "inputRequests": asked });
            self.states.drain(..self.states.len().saturating_sub(MAX_STATES));
            self.states.insert(id, call.id);
            return self.answer(request.batch, Some(request.result(result)));
        } else if elicits {
            (self.client.send)(message::request(&id, "elicitation/create", &form(&call)));
        }
        let deadline = Instant::now().checked_add(self.entry().patience());
        let question = Question {
            approval: call.id,
            reason: decision.reason.clone(),
            deadline,
            elicitation: elicits.then_some(id),
        };
        self.hold(request, Stage::Asking(question));
    }

    fn shows_forms(&self, request: &Request) -> bool {
        let capabilities = if request.is_modern() { request.meta(CAPABILITIES_KEY) } else { Some(&self.capabilities) };
        let modes = capabilities.and_then(|capabilities| capabilities.get("elicitation")?.as_object());
        modes.is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"))
    }

    fn give(&self, approval: &str, answer: Option<Answer>) {
        if let Some(Err(error)) = answer.map(|answer| self.entry().answer_if_waiting(approval, answer)) {
            remark(&error.to_string());
        }
    }

    /// Takes the answer out of a request that has come again with one. Says whether the client may be asked anew.
    ///
    /// An approval is bound to its exact call, so a state that comes back with another call gains nothing.
    pub(super) fn take_own_state(&mut self, request: &mut Request) -> bool {
        let state = request.param("requestState").map(str::to_owned);
        let Some(approval) = state.and_then(|state| self.states.shift_remove(&state)) else { return true };
        let answer = answer_in(request.params.get("inputResponses").and_then(|responses| responses.get(INPUT)));
        self.give(&approval, answer);
        ["requestState", "inputResponses"].into_iter().for_each(|key| request.set(&[key], None));
        answer.is_some()
    }

    /// Takes a response of the client's, if it is to a question of pinfold's.
    pub(super) fn hear_elicited(&mut self, key: &str, response: &Value) {
        let is_its = |question: &Question| question.elicitation.as_deref() == Some(key.trim_matches('"'));
        for (request, stage) in self.take_open(|_, stage| matches!(stage, Stage::Asking(it) if is_its(it))) {
            let (Stage::Asking(question), answer) = (stage, answer_in(response.get("result"))) else { continue };
            self.give(&question.approval, answer);
            match answer {
                Some(_) => self.judge(request, true),
                None => self.hold(request, Stage::Asking(Question { elicitation: None, ..question })),
            }
        }
    }

    pub(super) fn withdraw(&mut self, question: &Question) {
        if let Some(id) = &question.elicitation {
            (self.client.send)(message::cancellation(&id.as_str().into(), "it needs no answer any more"));
        }
    }

    /// Without a time, every question has had all of its own.
    pub(super) fn look_for_answers(&mut self, now: Option<Instant>) {
        for (request, stage) in self.take_open(|_, stage| matches!(stage, Stage::Asking(_))) {
            let Stage::Asking(question) = stage else { continue };
            let has_hearer = question.elicitation.is_some() || self.entry().is_attended();
            let is_answered = !self.entry().waiting(&question.approval).is_ok_and(|call| call.is_some());
            let is_late = now.is_none_or(|now| question.deadline.is_some_and(|deadline| deadline <= now));
            if !is_answered && has_hearer && !is_late {
                self.hold(request, Stage::Asking(question));
                continue;
            }
            self.withdraw(&question);
            match (is_answered, is_late) {
                (true, _) => self.judge(request, !is_late),
                (_, true) => self.fail(request, DENIED, &format!("nobody answered in time: {}", question.reason)),
                _ => self.fail(request, DENIED, &question.reason),
            }
        }
    }
}
