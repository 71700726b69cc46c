//! What a server says. Each message is screened by itself, unless it is known to hold no tool's output.

use std::borrow::Cow;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::CstRootNode;
use pinfold::entry::{Ended, Screen};
use serde_json::{Value, json};

use super::calls::{Parked, Running, retry_key, task_key};
use super::links::LinkId;
use super::message::{self, CALL, INTERNAL_ERROR, LIST, Request};
use super::proxy::{Proxy, Stage};
use super::upstream::Event;
use crate::json::{self, Fields};
use crate::remark;

/// What describes the server, or is for the client's user alone. An example in a schema may look like a secret.
const UNSCREENED: [&str; 6] = [
    "initialize",
    "server/discover",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "elicitation/create",
];

/// `text` with its payload screened.
fn screened(text: &str, fields: &Fields<'_>, screen: &Screen) -> Result<String, String> {
    let mut clean = text.to_owned();
    for (key, payload) in fields.iter().filter(|(key, _)| !["jsonrpc", "id", "method"].contains(&key.as_str())) {
        match json::screen(payload.get(), screen) {
            (_, Some(excess)) => return Err(excess),
            (Cow::Owned(changed), _) => {
                clean = json::with(&clean, &[key], Some(&changed)).ok_or("it can't be redacted")?
            }
            (Cow::Borrowed(_), _) => {}
        }
    }
    Ok(clean)
}

/// The id of a response that is only nearly JSON, as Python can write it.
pub(super) fn loose_id(text: &str) -> Option<Value> {
    let response = CstRootNode::parse(text, &ParseOptions::default()).ok()?.object_value()?;
    response.get("id").filter(|_| response.get("method").is_none())?.to_serde_value()
}

/// A response's result, or what its error says.
pub(super) fn outcome<'a>(response: &Fields<'a>) -> Result<&'a str, String> {
    let error = || json::text(&json::value(response, "error"), "/message").unwrap_or("it gave no result").to_owned();
    response.get("result").map(|result| result.get()).ok_or_else(error)
}

impl Proxy {
    pub(super) fn hear_link(&mut self, link: LinkId, event: Event<'_>) {
        let is_used = self.links.has(link);
        match event {
            Event::Message(text) if is_used && text.starts_with('[') => {
                json::items(text).unwrap_or(vec![text]).into_iter().for_each(|member| self.hear_server(link, member));
            }
            Event::Message(text) if is_used => self.hear_server(link, text),
            Event::Message(_) => {}
            Event::Failed(id, why) => match self.links.take_own(link, id) {
                Some(purpose) => self.hear_own(link, purpose, Err(why.to_owned())),
                None => self.take_sent(link, id).into_iter().for_each(|(request, running)| {
                    running.into_iter().for_each(|running| self.finish(link, *running, Ended::Lost));
                    self.fail(request, INTERNAL_ERROR, why);
                }),
            },
            Event::Lost(why) => self.lose(link, &format!("{why}; the next request starts afresh")),
            Event::Ended { why, failed_with } => {
                self.links.alive -= 1;
                // The first link's failure to start is the proxy's own.
                self.failure = self
                    .failure
                    .take()
                    .or(failed_with.filter(|_| is_used && link == 1).map(|code| (code, why.to_owned())));
                let next = if self.failure.is_some() { "" } else { "; the next request starts it again" };
                is_used.then(|| self.lose(link, &format!("{why}{next}")));
                (self.client.wake)();
            }
        }
    }

    fn take_sent(&mut self, link: LinkId, id: &Value) -> Option<(Request, Option<Box<Running>>)> {
        let key = message::key(id);
        self.open.get(&key).filter(|(_, stage)| matches!(stage, Stage::Sent(its, _) if *its == link))?;
        let (request, Stage::Sent(_, running)) = self.open.shift_remove(&key)? else { return None };
        Some((request, running))
    }

    fn hear_server(&mut self, link: LinkId, text: &str) {
        let Some(fields) = json::fields(text).filter(|it| it.contains_key("id") || it.contains_key("method")) else {
            remark(&format!("the server wrote what is no message: {:.500}", self.screen.redact(text)));
            let why = "the server's answer isn't valid JSON, in which `NaN` and `Infinity` are no numbers";
            return loose_id(text).into_iter().for_each(|id| self.hear_link(link, Event::Failed(&id, why)));
        };
        let (id, method) = (json::value(&fields, "id"), json::value(&fields, "method"));
        // A client could take one with both for a response, which would pass as no response does.
        let Some(method) = method.as_str().filter(|_| !fields.contains_key("result")) else {
            return self.hear_response(link, &id, text, &fields);
        };
        let clean =
            if UNSCREENED.contains(&method) { Ok(text.to_owned()) } else { screened(text, &fields, &self.screen) };
        match clean {
            Ok(text) if !id.is_null() => self.pass_request(link, id, method, text),
            Ok(_) if method.ends_with("/list_changed") && !self.links.is_main(link) => {}
            Ok(text) => {
                self.listing.is_current &= method != "notifications/tools/list_changed";
                (self.client.send)(text);
            }
            Err(why) => remark(&why),
        }
    }

    fn hear_response(&mut self, link: LinkId, id: &Value, text: &str, fields: &Fields<'_>) {
        if let Some(purpose) = self.links.take_own(link, id) {
            return self.hear_own(link, purpose, outcome(fields));
        }
        let Some((request, mut running)) = self.take_sent(link, id) else {
            // Most likely its request has been cancelled.
            let why = outcome(fields).err().filter(|_| id.is_null());
            return why.into_iter().for_each(|why| remark(&format!("the server says: {}", self.screen.redact(&why))));
        };
        let result = fields.get("result").map(|result| result.get());
        let task = request.param("taskId").map(task_key);
        let of_task = task.as_ref().and_then(|task| Some(&self.parked.get(task)?.running));
        let screen = running.as_ref().or(of_task).map_or(&self.screen, |running| &running.pass.screen);
        let mut answer = match (request.method.as_str(), result) {
            (LIST, Some(result)) => self.filter_list(&request, text, result),
            (method, Some(_)) if UNSCREENED.contains(&method) => Ok(text.to_owned()),
            _ => screened(text, fields, screen),
        };
        if let Some(running) = &mut running {
            self.gather_violations(link, running);
            answer = answer.map(|answer| with_violations(answer, &request, running));
        }
        let answer = answer.unwrap_or_else(|why| request.failure(INTERNAL_ERROR, &why));
        // The client needn't wait for the log.
        self.answer(request.batch, Some(answer));
        result.inspect(|_| self.links.remember(&request));
        if running.is_some() || task.is_some() {
            self.follow(link, &request, running, result.and_then(json::fields));
        }
        self.reap();
    }

    /// Ends a call by its result, unless that says that it goes on.
    fn follow(&mut self, link: LinkId, request: &Request, running: Option<Box<Running>>, result: Option<Fields<'_>>) {
        let field = |key| result.as_ref().map(|result| json::value(result, key)).unwrap_or_default();
        let how = if result.is_none() || field("isError") == true { Ended::Error } else { Ended::Success };
        let Some(running) = running else {
            let how = match (request.method.as_str(), field("status").as_str()) {
                ("tasks/result", _) => how,
                ("tasks/cancel", _) | (_, Some("cancelled")) if result.is_some() => Ended::Cancelled,
                (_, Some("failed")) => Ended::Error,
                // In the earlier revision its result is yet to be fetched.
                (_, Some("completed")) if request.is_modern() => how,
                _ => return,
            };
            let parked = self.parked.shift_remove(&task_key(request.param("taskId").unwrap_or_default()));
            return parked.into_iter().for_each(|Parked { link, running }| self.finish(link, *running, how));
        };
        let (kind, task) =
            (field("resultType"), field("task").get("taskId").cloned().unwrap_or_else(|| field("taskId")));
        match task.as_str() {
            Some(task) => self.park(task_key(task), Parked { link, running }),
            None if kind == "input_required" => {
                self.park(retry_key(request, field("requestState").as_str()), Parked { link, running });
            }
            None => self.finish(link, *running, how),
        }
    }
}

/// Tells the model what the sandbox has refused, which the server may know only as a failed connection.
fn with_violations(answer: String, request: &Request, running: &Running) -> String {
    let told = || {
        running.violations.first().filter(|_| request.method == CALL)?;
        let reasons: Vec<_> =
            running.violations.iter().map(|violation| format!("pinfold: {}", violation.reason)).collect();
        let note = json!({ "type": "text", "text": reasons.join("\n") }).to_string();
        let result = json::fields(json::fields(&answer)?.get("result")?.get())?;
        let content = [json::items(result.get("content")?.get())?, vec![&note]].concat();
        json::with(&answer, &["result", "content"], Some(&format!("[{}]", content.join(","))))
    };
    told().unwrap_or(answer)
}
