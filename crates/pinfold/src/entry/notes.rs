//! What one request to the gateway leaves for a later one, which may come to another replica.

use std::time::Duration;

use pinfold_policy::Resource;
use pinfold_store::{Owner, Transaction, digest, later};

use super::Entry;
use crate::memory::Stored;
use crate::{Authorization, Classification, Error, Report};

/// How long a call may take to come back, and how long a tool counts as seen.
const CALL_TIME: Duration = Duration::from_hours(24);
const TOOL_TIME: Duration = Duration::from_hours(24 * 7);
const TOOL: &str = "tool ";

impl<'a> Entry<'a> {
    /// The workspace's own notes are those of the agent with no name.
    pub(super) fn notes_of(self, agent: &'a str) -> Stored<Box<dyn Transaction + 'a>> {
        self.0.memory.store()?.begin(Owner { workspace: &self.0.memory.workspace, agent })
    }

    /// Keeps `text` for the agent. A `key` may be anything that a client or a model has made up.
    pub fn keep_note(self, key: [&str; 2], text: &str, time: Duration) -> Result<(), Error> {
        let (mut store, now) = (self.notes_of(&self.0.agent)?, self.0.memory.now());
        store.keep(&digest(key), text, now, later(now, time))?;
        Ok(store.commit()?)
    }

    /// A note of the agent's. If it `is_taken`, nobody gets it again.
    pub fn read_note(self, key: [&str; 2], is_taken: bool) -> Result<Option<String>, Error> {
        let (mut store, now) = (self.notes_of(&self.0.agent)?, self.0.memory.now());
        let text = store.note(&digest(key), now)?;
        if is_taken && text.is_some() {
            store.keep(&digest(key), "", now, 0)?;
        }
        Ok(store.commit().map(|()| text)?)
    }

    /// Whether anything that is counted depends on how the agent's calls end.
    pub fn needs_outcomes(self) -> bool {
        let terms = self.0.terms(&self.0.agent);
        !terms.trusts.is_empty() || terms.budgets.iter().any(|budget| budget.resource == Resource::TimeMs)
    }

    /// Keeps an allowed call until its outcome comes, under `key` or else under its id in the log. Gives which.
    pub fn await_outcome(self, authorization: &Authorization, key: Option<&str>) -> Result<Option<String>, Error> {
        let Some(ticket) = &authorization.ticket else { return Ok(None) };
        let (key, text) = (key.unwrap_or(&ticket.id), serde_json::to_string(ticket).unwrap_or_default());
        self.keep_note(["call", key], &text, CALL_TIME).map(|()| Some(key.to_owned()))
    }

    /// [`Guard::record`](crate::Guard::record), for such a call. `None` if none is kept under `key`.
    pub fn record_outcome(self, key: &str, report: &Report) -> Result<Option<String>, Error> {
        let ticket = self.read_note(["call", key], true)?.and_then(|text| serde_json::from_str(&text).ok());
        ticket.map(|ticket| self.0.record_ticket(&ticket, report)).transpose()
    }

    /// Keeps what the console shows of these tools.
    pub fn note_tools(self, source: &str, tools: &[&Classification]) -> Result<(), Error> {
        let (mut store, now) = (self.notes_of("")?, self.0.memory.now());
        for tool in tools {
            let seen = serde_json::json!({
                "name": tool.name, "server": tool.server, "capabilities": tool.capabilities, "doubts": tool.doubts,
                "arguments": tool.arguments, "confidence": tool.confidence, "policy": tool.policy,
                "agent": self.0.agent, "source": source,
            });
            let key = digest([&self.0.agent, tool.server.as_deref().unwrap_or_default(), &tool.name]);
            store.keep(
                &format!("{TOOL}{key}"),
                &self.0.for_the_record(&seen).to_string(),
                now,
                later(now, TOOL_TIME),
            )?;
        }
        Ok(store.commit()?)
    }

    /// The tools that have been seen in the last week.
    pub fn tools_seen(self) -> Result<Vec<serde_json::Value>, Error> {
        let notes = self.notes_of("")?.notes(TOOL, self.0.memory.now())?;
        Ok(notes.iter().filter_map(|(_, text)| serde_json::from_str(text).ok()).collect())
    }
}
