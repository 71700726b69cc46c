//! What needs the operator's token: approvals, resets, the agents, the tools and the log.

use std::collections::VecDeque;
use std::time::Duration;

use hyper::StatusCode;
use pinfold::entry::Entry;
use pinfold::{Answer, Guard};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Query, Route, bad, parse};
use crate::lock;
use crate::serve::{Failure, Gateway, Response, answer};

/// The last four are fields of a record.
pub(super) const LOG_KEYS: [&str; 6] = ["after", "limit", "agent", "tool", "verdict", "type"];
/// How many records a page has unless it says and at most, and how many are looked through for one.
const PAGE: (u64, u64) = (100, 2000);
const MAX_SEARCHED: u64 = 20_000;
/// How long calls wait for someone who has said that they attend.
const PRESENCE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Approval {
    #[serde(default)]
    always: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset {
    agent: String,
}

pub(super) fn serve(
    gateway: &Gateway,
    route: Route<'_>,
    guard: &Guard,
    query: &Query,
    body: &[u8],
) -> Result<Response, Failure> {
    let entry = Entry(guard);
    let give = |id, answer| {
        let unknown = || Failure::new(StatusCode::NOT_FOUND, "no such call waits: it may have expired or been used");
        Ok::<_, Failure>(json!(entry.answer_own(id, answer)?.ok_or_else(unknown)?))
    };
    Ok(answer(&match route {
        Route::Approvals => {
            if query.value("attend", "true or false")? == Some(true) {
                guard.attend(PRESENCE)?;
            }
            json!({ "approvals": entry.own_approvals()? })
        }
        Route::Approve(id) => give(id, if parse::<Approval>(body)?.always { Answer::Always } else { Answer::Once })?,
        Route::Reject(id) => give(id, Answer::Reject)?,
        Route::Agents => {
            let agents = entry.agents()?.into_iter().map(|agent| entry.for_agent(&agent).status());
            let policy =
                json!({ "file": guard.policy_file(), "error": *lock(&gateway.fault), "observed": guard.observed() });
            json!({ "agents": agents.collect::<Result<Vec<_>, _>>()?, "policy": policy })
        }
        Route::Reset => {
            let Reset { agent } = parse(body)?;
            // The workspace's own pins are kept under that name.
            if agent.is_empty() {
                return Err(bad("`agent` must be an agent's name"));
            }
            json!({ "agent": agent, "cleared": entry.for_agent(&agent).reset()? })
        }
        Route::Tools => json!({ "tools": entry.tools_seen()? }),
        Route::Verify => json!(guard.verify_log()?),
        _ => log(entry, query)?,
    }))
}

/// The first records past `after`, or without that the last ones.
fn log(entry: Entry<'_>, query: &Query) -> Result<Value, Failure> {
    let (after, limit) = (query.value::<u64>("after", "a record's `seq`")?, query.value("limit", "a number")?);
    let limit = Some(limit.unwrap_or(PAGE.0)).filter(|limit| (1..=PAGE.1).contains(limit));
    let limit = limit.ok_or_else(|| bad(format!("`limit` is from 1 to {}", PAGE.1)))?;
    let filters: Vec<_> = LOG_KEYS.iter().skip(2).filter_map(|key| Some((*key, query.text(key)?))).collect();
    let searched = if filters.is_empty() { limit } else { MAX_SEARCHED };
    let start = || entry.last_record().map(|last| last.saturating_sub(searched));
    let (mut next, mut records) = (after.map_or_else(start, Ok)?, VecDeque::new());
    for record in entry.records_after(next)?.take(searched as usize) {
        // A damaged line is for `verify` to tell of, and mustn't hide the rest.
        let Ok(record) = record else {
            entry.probe_store()?;
            continue;
        };
        next = record.get("seq").and_then(Value::as_u64).unwrap_or(next);
        if filters.iter().all(|(key, wanted)| record.get(key).is_some_and(|value| value == wanted)) {
            records.push_back(record);
        }
        match records.len() as u64 {
            count if count == limit && after.is_some() => break,
            count if count > limit => drop(records.pop_front()),
            _ => {}
        }
    }
    Ok(json!({ "records": records, "next": next }))
}
