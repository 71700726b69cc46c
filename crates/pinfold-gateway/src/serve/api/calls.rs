//! `check`, `authorize` and `record`, for a tool that the caller runs itself.

use hyper::StatusCode;
use pinfold::entry::{Entry, Offer};
use pinfold::{Call, Guard, Report};
use serde::Deserialize;
use serde_json::{Value, json};

use super::bad;
use crate::blocking;
use crate::serve::access::Identity;
use crate::serve::{Failure, Gateway, Response, answer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asked {
    tool: Option<String>,
    #[serde(default)]
    arguments: Value,
    #[serde(default)]
    tools: Vec<Value>,
    agent: Option<String>,
    /// For `check` alone.
    effect: Option<String>,
    /// For `authorize` alone.
    wait: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Done {
    id: Option<String>,
    #[serde(default)]
    output: String,
    #[serde(default)]
    is_error: bool,
    #[serde(default)]
    tokens: u64,
    #[serde(default)]
    files_created: u64,
    #[serde(default)]
    bytes_written: u64,
}

impl Asked {
    fn call(self, gateway: &Gateway, guard: &Guard, is_noted: bool) -> Result<(Offer, Call), Failure> {
        let tool = self.tool.filter(|tool| !tool.is_empty()).ok_or_else(|| bad("the body needs a `tool`"))?;
        let (offer, classified) = Offer::new(guard, &self.tools.into_iter().map(|it| (it, None)).collect::<Vec<_>>())?;
        if let Some(at) = classified.iter().position(Option::is_none) {
            return Err(bad(format!("`tools[{at}]` is no definition as MCP, Anthropic or OpenAI write them")));
        } else if is_noted {
            gateway.note_tools(guard, "api", &classified.iter().flatten().collect::<Vec<_>>());
        }
        Ok((offer, Call::new(tool, self.arguments)))
    }
}

pub(super) fn check(gateway: &Gateway, identity: &Identity, asked: Asked) -> Result<Response, Failure> {
    let guard = identity.about(asked.agent.as_deref(), &gateway.loaded().judging)?;
    Ok(answer(&match &asked.effect {
        Some(effect) => guard.can_as(effect, asked.tool.as_deref(), false)?,
        None => asked.call(gateway, &guard, false).map(|(offer, call)| offer.guard().check(&call))?,
    }))
}

pub(super) async fn authorize(gateway: &Gateway, identity: &Identity, asked: Asked) -> Result<Response, Failure> {
    identity.agent()?;
    if asked.effect.is_some() {
        return Err(bad("an `effect` can only be checked; `authorize` takes a `tool` and its `arguments`"));
    }
    let guard = identity.about(asked.agent.as_deref(), &gateway.loaded().judging)?;
    let mut waits = asked.wait.unwrap_or_else(|| blocking(|| Entry(&guard).is_attended()));
    let (offer, call) = blocking(|| asked.call(gateway, &guard, true))?;
    let authorization = gateway.admit(&offer, &call, None, &mut waits).await.authorization;
    let id = blocking(|| Entry(&guard).await_outcome(&authorization, None))?;
    gateway.metrics.decided("api", authorization.decision.verdict);
    let mut said = json!(authorization.decision);
    said.as_object_mut().zip(id).map(|(said, id)| said.insert("id".to_owned(), id.into()));
    Ok(answer(&said))
}

pub(super) fn record(gateway: &Gateway, identity: &Identity, done: Done) -> Result<Response, Failure> {
    let guard = Entry(&gateway.loaded().judging).for_agent(identity.agent()?);
    let Some(id) = done.id else {
        if done.tokens == 0 || !done.output.is_empty() || done.files_created > 0 || done.bytes_written > 0 {
            return Err(bad("the body needs the `id` that `authorize` gave, unless it has `tokens` alone"));
        }
        guard.charge_tokens(done.tokens)?;
        return Ok(answer(&json!({ "output": "" })));
    };
    let report = if done.is_error { Report::error(done.output) } else { Report::success(done.output) };
    let report = report.tokens(done.tokens).files_created(done.files_created).bytes_written(done.bytes_written);
    let unknown =
        || Failure::new(StatusCode::NOT_FOUND, "this agent has no allowed call with that `id` still to record");
    Ok(answer(&json!({ "output": Entry(&guard).record_outcome(&id, &report)?.ok_or_else(unknown)? })))
}
