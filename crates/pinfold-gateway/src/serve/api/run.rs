//! `run`: a command or code, in a sandbox on the gateway's machine. It ends when its client goes.

use hyper::StatusCode;
use pinfold::entry::Entry;
use pinfold::{Call, Code, Control, Input, Outcome, Run, Status, Verdict};
use serde::Deserialize;
use tokio::time::Instant;

use super::bad;
use crate::blocking;
use crate::serve::access::Identity;
use crate::serve::{Failure, Gateway, Response, answer};

const SIGKILL: i32 = 9;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asked {
    command: Option<Command>,
    code: Option<String>,
    language: Option<String>,
    input: Option<String>,
    tool: Option<String>,
    agent: Option<String>,
    wait: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`command` is a line for a shell, or a list of a program and its arguments")]
enum Command {
    Line(String),
    Words(Vec<String>),
}

/// Ends the run when it is dropped.
struct Leash(Control);

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.signal(SIGKILL).ok();
    }
}

pub(super) async fn run(gateway: &Gateway, identity: &Identity, asked: Asked) -> Result<Response, Failure> {
    identity.agent()?;
    let guard = identity.about(asked.agent.as_deref(), &gateway.loaded().guard)?;
    let (entry, tool) = (Entry(&guard), asked.tool.unwrap_or_else(|| "run".to_owned()));
    if !entry.runs_commands(&tool) {
        let why =
            "`tool` must be one that the policy lets run commands, with `capabilities = [\"exec\"]` under [tools]";
        return Err(Failure::new(StatusCode::FORBIDDEN, why));
    }
    let run = match (asked.command, asked.code, asked.language) {
        (Some(Command::Line(line)), None, None) => entry.shell(&line, None)?,
        (Some(Command::Words(words)), None, None) => Run::new(words),
        (None, Some(code), Some(language)) => Run::code(Code::new(language.parse()?, &code), [""; 0]),
        _ => return Err(bad("the body needs a `command`, or else `code` and its `language`")),
    };
    let failed = |error: &dyn std::error::Error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let (leash, input) = (Leash(Control::new().map_err(|it| failed(&it))?), asked.input.map(String::into_bytes));
    let run =
        run.tool(&tool).input(input.map_or(Input::Nothing, Input::Bytes)).control(leash.0.clone()).without_waiting();
    let waits = asked.wait.unwrap_or_else(|| blocking(|| entry.is_attended()));
    let deadline = Instant::now() + entry.patience();
    loop {
        let busy = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "too many runs are under way; try again");
        let (place, run) = (gateway.runs.clone().try_acquire_owned().map_err(busy)?, run.clone());
        // The policy may have changed while it waited.
        let guard = Entry(&gateway.loaded().guard).for_agent(entry.agent());
        let ran = tokio::task::spawn_blocking(move || (guard.run(run), place).0);
        let mut outcome: Outcome = ran.await.map_err(|it| failed(&it))??;
        if let Some(asked) = outcome.decision.take_if(|it| it.verdict == Verdict::Ask && waits) {
            if gateway.is_answered(entry, &asked, deadline).await {
                continue;
            }
            let denial = blocking(|| entry.give_up(&Call::new(&tool, serde_json::Value::Null), asked));
            outcome = Outcome::imposed(Status::Denied, &denial.reason);
            outcome.decision = Some(denial);
        }
        outcome.decision.iter().for_each(|decision| gateway.metrics.decided("api", decision.verdict));
        return Ok(answer(&outcome));
    }
}
