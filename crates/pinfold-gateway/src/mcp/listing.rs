//! The server's tools. No call is judged before they are known, so pinfold asks for them if the client hasn't.

use std::time::Instant;

use serde_json::{Map, Value, json};

use super::links::{LinkId, Purpose};
use super::message::{CAPABILITIES_KEY, CLIENT_KEY, INTERNAL_ERROR, LIST, Request, VERSION_KEY};
use super::proxy::{Backend, News, Proxy, Stage};
use crate::json;

/// How many tools a server may have, and on how many pages.
pub(super) const MAX_TOOLS: usize = 10_000;
pub(super) const MAX_PAGES: usize = 1000;

#[derive(Default)]
pub(super) struct Listing {
    known: Vec<Value>,
    /// Whether those are all, and the server hasn't said that they have changed.
    pub is_current: bool,
    /// pinfold's own listing, while that is under way.
    own: Option<Pages>,
}

struct Pages {
    link: LinkId,
    params: Map<String, Value>,
    tools: Vec<Value>,
    count: usize,
}

/// A page's tools, each as its text and as it reads, and the cursor of the next page.
pub(super) fn page(result: &str) -> Option<(Vec<(&str, Value)>, Value)> {
    let fields = json::fields(result)?;
    let tools = json::items(fields.get("tools")?.get())?.into_iter();
    let read = tools.map(|tool| (tool, serde_json::from_str(tool).unwrap_or_default()));
    Some((read.collect(), json::value(&fields, "nextCursor")))
}

fn name(tool: &Value) -> Option<&str> {
    json::text(tool, "/name")
}

impl Proxy {
    /// Takes `tools` for the latest word on those, keeps the known ones that `stays` picks, and says which can be called.
    fn define(&mut self, mut tools: Vec<Value>, stays: impl Fn(&Value) -> bool) -> Result<Vec<bool>, String> {
        let Backend::Served(served) = &mut self.backend else { return Ok(vec![true; tools.len()]) };
        let names: std::collections::HashSet<_> = tools.iter().filter_map(name).collect();
        let others = self.listing.known.iter().filter(|known| name(known).is_some_and(|name| !names.contains(name)));
        let others: Vec<Value> = others.filter(|known| stays(known)).cloned().collect();
        tools.extend(others);
        if tools.len() > MAX_TOOLS {
            return Err(format!("a server may have {MAX_TOOLS} tools at most"));
        }
        self.listing.known = tools;
        (self.client.watch)(News::Listed(served, &self.listing.known));
        served.define(&self.listing.known).map_err(|error| error.to_string())
    }

    /// The answer to the client's `tools/list`, without the tools that its agent could never call.
    pub(super) fn filter_list(&mut self, request: &Request, text: &str, result: &str) -> Result<String, String> {
        let unreadable = || "the server's list of tools can't be read".to_owned();
        let (tools, next) = page(result).ok_or_else(unreadable)?;
        let is_whole = next.is_null() && request.param("cursor").is_none();
        let (texts, tools): (Vec<&str>, Vec<Value>) = tools.into_iter().unzip();
        self.listing.is_current = false;
        let callable = self.define(tools, |_| !is_whole)?;
        self.listing.is_current = is_whole;
        let shown: Vec<&str> = texts.iter().zip(callable).filter_map(|(text, is)| is.then_some(*text)).collect();
        if shown.len() == texts.len() {
            return Ok(text.to_owned());
        }
        let filtered = json::with(text, &["result", "tools"], Some(&format!("[{}]", shown.join(","))));
        let private = |text: String| json::with(&text, &["result", "cacheScope"], Some("\"private\""));
        if request.is_modern() { filtered.and_then(private) } else { filtered }.ok_or_else(unreadable)
    }

    /// Holds a call until the tools are known.
    pub(super) fn list_for(&mut self, request: Request) {
        if self.listing.own.is_none() {
            let link = match self.main_link() {
                Ok(link) => link,
                Err(error) => return self.fail(request, INTERNAL_ERROR, &error.to_string()),
            };
            let keys = [VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY].into_iter();
            let meta: Value = keys.filter_map(|key| Some((key, request.meta(key)?.clone()))).collect();
            let params = request.is_modern().then(|| ("_meta".to_owned(), meta)).into_iter().collect();
            self.ask_for_page(Pages { link, params, tools: Vec::new(), count: 0 });
        }
        let timeout = self.backend.served().and_then(|served| served.timeout(request.param("name")?));
        self.hold(request, Stage::Listing(timeout.and_then(|timeout| Instant::now().checked_add(timeout))));
    }

    /// The listing goes on for later calls, since a server may only be slow to start.
    pub(super) fn give_up_listing(&mut self, now: Instant) {
        for (request, _) in
            self.take_open(|_, stage| matches!(stage, Stage::Listing(Some(deadline)) if *deadline <= now))
        {
            self.fail(request, INTERNAL_ERROR, "the server hasn't listed its tools within the call's `timeout`");
        }
    }

    fn ask_for_page(&mut self, pages: Pages) {
        self.ask_server(pages.link, Purpose::List, LIST, &json!(pages.params));
        self.listing.own = Some(pages);
    }

    /// Whether pinfold is waiting for a page from this link.
    pub(super) fn is_listing_on(&self, link: LinkId) -> bool {
        self.listing.own.as_ref().is_some_and(|pages| pages.link == link)
    }

    /// Takes the answer to pinfold's own `tools/list`.
    pub(super) fn hear_page(&mut self, result: Result<&str, String>) {
        let Some(mut pages) = self.listing.own.take() else { return };
        let defined = match result.and_then(|result| page(result).ok_or_else(|| "its list can't be read".to_owned())) {
            Ok((tools, next)) => {
                pages.tools.extend(tools.into_iter().map(|(_, tool)| tool));
                pages.count += 1;
                match next {
                    Value::Null => self.define_own(pages.tools),
                    _ if pages.count < MAX_PAGES && pages.tools.len() <= MAX_TOOLS => {
                        pages.params.insert("cursor".to_owned(), next);
                        return self.ask_for_page(pages);
                    }
                    _ => Err(format!("it has more than {MAX_TOOLS} tools or {MAX_PAGES} pages")),
                }
            }
            Err(why) => Err(why),
        };
        for (request, _) in self.take_open(|_, stage| matches!(stage, Stage::Listing(_))) {
            match &defined {
                Ok(()) => {
                    self.listing.is_current = true;
                    self.judge(request, true);
                }
                Err(why) => self.fail(request, INTERNAL_ERROR, &format!("the server's tools can't be listed: {why}")),
            }
        }
        self.reap();
    }

    /// A changed definition that the client has been shown stays, or a server could show pinfold the pinned one.
    fn define_own(&mut self, mut tools: Vec<Value>) -> Result<(), String> {
        let awaits_review =
            |tool: &Value| self.backend.served().zip(name(tool)).is_some_and(|(it, name)| it.awaits_review(name));
        let kept: Vec<Value> = self.listing.known.iter().filter(|known| awaits_review(known)).cloned().collect();
        tools.retain(|tool| !awaits_review(tool));
        self.define([tools, kept].concat(), |_| false).map(drop)
    }
}
