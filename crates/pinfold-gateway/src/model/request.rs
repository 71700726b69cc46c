//! A request on its way to the provider. Its bytes stay as they are unless something in it must change.

use std::sync::Arc;

use hyper::StatusCode;
use pinfold::entry::Entry;
use pinfold::{Report, Verdict};

use super::closed::LISTS;
use super::history::{self, History};
use super::kept::Kept;
use super::route::Api;
use super::turn::Turn;
use super::{Exchange, hosted};
use crate::blocking;
use crate::json::Object;
use crate::serve::Failure;

fn refuse(why: impl Into<String>) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, why)
}

/// The turn of a request of `size` bytes with these lists of tools, unless the agent has no tokens left.
pub(super) fn start(exchange: &Exchange, lists: &[&str], size: usize) -> Result<Turn, Failure> {
    let Exchange { gateway, provider, agent } = exchange;
    let tools = match provider.toolsets.get(agent, lists) {
        Some(known) => known,
        None => blocking(|| {
            let guard = Entry(&provider.guard).for_agent(agent);
            provider.toolsets.add(&guard, lists, |tools| gateway.note_tools(&guard, &provider.name, tools))
        })?,
    };
    match tools.counts_tokens.then(|| tools.entry().lacks_tokens()).transpose()?.flatten() {
        Some(refusal) => Err(Failure::spent(&refusal)),
        None => Ok(Turn::new(exchange, &tools, size)),
    }
}

/// The turn that `body` starts, and what is sent in its place if that is something else.
pub(super) fn prepare(
    exchange: &Exchange,
    api: Api,
    is_a_turn: bool,
    body: &str,
) -> Result<(Turn, Option<String>), Failure> {
    let provider = &exchange.provider;
    let known = Object::read_knowing(body, |key, text| (key == "tools").then(|| provider.toolsets.known_list(text))?);
    let mut request = known
        .map_or_else(|| Object::read(body), Ok)
        .map_err(|error| refuse(format!("the request isn't a JSON object: {error}")))?;
    let mut brought = history::definitions(api, request.get(history::key(api, &request)).unwrap_or_default());
    let mut kept = Kept::find(api, is_a_turn, &request, exchange)?;
    let lists = LISTS.iter().filter_map(|key| request.get(key)).chain(brought.iter().map(|it| &**it));
    let mut turn = start(exchange, &Vec::from_iter(lists.chain(kept.iter().flat_map(|it| it.lists()))), body.len())?;
    // Only a thread keeps the request's own list.
    brought.extend(request.get("tools").filter(|_| api == Api::Anthropic && kept.is_some()).map(Into::into));
    let tools = Arc::clone(&turn.tools);
    let (entry, closed) = (tools.entry(), tools.closed());
    if !closed.is_empty() {
        closed.apply(&mut request);
    }
    let mut history = History::new(&tools, &closed, kept.as_ref().map(|it| it.calls()).unwrap_or_default());
    request.update(history::key(api, &request), |conversation| history.revise(api, conversation));
    if !history.outcomes.is_empty() && tools.needs_outcomes {
        let report = |has_failed: bool| if has_failed { Report::error("") } else { Report::success("") };
        history.outcomes.iter().try_for_each(|(id, it)| entry.record_outcome(id, &report(*it)).map(drop))?;
    }
    turn.asks_for_a_stream = request.get("stream") == Some("true");
    turn.wants_json = wants_json(&request);
    match api {
        Api::Anthropic => {}
        Api::Chat => for_chat(&mut request, &mut turn, entry),
        Api::Responses => for_responses(&request, &turn, entry)?,
    }
    kept.iter_mut().try_for_each(|kept| kept.go_on(&mut request, &brought, (&tools, &closed)))?;
    (turn.kept, turn.is_billed) = (kept, is_a_turn);
    Ok((turn, request.changed()))
}

fn wants_json(request: &Object<'_>) -> bool {
    let has_it = |of: &Object<'_>, key| of.object(key).is_some_and(|format| format.kind().starts_with("json"));
    ["response_format", "output_format"].iter().any(|key| has_it(request, key))
        || ["text", "output_config"].iter().filter_map(|key| request.object(key)).any(|it| has_it(&it, "format"))
}

fn is_open(entry: Entry<'_>, tool: &str) -> bool {
    blocking(|| entry.judge_hosted(&hosted::named(tool))).0.policy.mildest == Verdict::Allow
}

fn for_chat(request: &mut Object<'_>, turn: &mut Turn, entry: Entry<'_>) {
    if request.get("web_search_options").is_some() && !is_open(entry, "web_search") {
        request.remove("web_search_options");
    }
    // A stream has no usage unless it is asked for.
    let mut options = request.object("stream_options").unwrap_or_default();
    turn.hides_usage =
        turn.tools.counts_tokens && turn.asks_for_a_stream && options.get("include_usage") != Some("true");
    if turn.hides_usage {
        options.set("include_usage", "true");
        let options = options.json();
        request.set("stream_options", options);
    }
}

fn for_responses(request: &Object<'_>, turn: &Turn, entry: Entry<'_>) -> Result<(), Failure> {
    if request.get("background") == Some("true") && !turn.asks_for_a_stream {
        return Err(refuse("a `background` response is fetched by a route that isn't guarded; ask for a `stream`"));
    }
    if request.get("prompt").is_some() && !is_open(entry, "stored_prompt") {
        return Err(refuse(
            "a stored `prompt` may bring hosted tools that can't be seen from here; send its text, or say what it \
             can do with `capabilities` under [tools.stored_prompt]",
        ));
    }
    Ok(())
}
