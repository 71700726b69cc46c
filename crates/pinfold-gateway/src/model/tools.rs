//! The tools in a request: which of them the model may be shown. The same tools always come out as the same text.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, RwLock};

use pinfold::entry::{Entry, Hosted, Offer, Screen};
use pinfold::{Classification, Error, Guard, Verdict};
use serde_json::Value;

use super::closed::{Closed, Key, label, own_name};
use super::hosted;
use crate::json::{self, Object};
use crate::lock;

/// How many tools a request may have, and how many bytes of definitions are remembered.
const MAX_TOOLS: usize = 10_000;
const MAX_REMEMBERED: usize = 32 << 20;
/// How many sets are known by their bytes alone.
const MAX_LATEST: usize = 16;
/// What a set costs beyond its text.
const OVERHEAD: usize = 16 << 10;

/// The lists of definitions in one request, as one agent may use them.
pub(super) struct Toolset {
    agent: String,
    lists: Vec<String>,
    pub offer: Offer,
    /// That of every result, unless that depends on its tool.
    pub screen: Option<Screen>,
    pub counts_tokens: bool,
    pub needs_outcomes: bool,
    /// The provider's own, each with the key and the label of its definition.
    hosted: Vec<(Hosted, Key, String)>,
    /// The client's own that no call could pass.
    closed: Arc<Closed>,
}

/// A provider's latest sets, and their size.
#[derive(Default)]
pub(super) struct Toolsets {
    known: Mutex<(HashMap<u64, Arc<Toolset>>, usize)>,
    hasher: foldhash::fast::RandomState,
    /// The last few to be added. A request that has the tools of one needn't have those parsed.
    latest: RwLock<VecDeque<Arc<Toolset>>>,
}

/// The server that a tool is of, and its own name there.
fn place<'a>(namespace: &'a str, name: &'a str) -> Option<(&'a str, &'a str)> {
    match namespace {
        "" | "functions" => name.strip_prefix("mcp__")?.split_once("__"),
        _ => Some((namespace.strip_prefix("mcp__").unwrap_or(namespace).trim_end_matches('_'), name)),
    }
}

/// The name that the policy knows a tool by.
pub(super) fn full_name(namespace: &str, name: &str) -> String {
    place(namespace, name).map_or_else(|| name.to_owned(), |(server, name)| format!("{server}/{name}"))
}

fn gather(list: &str, namespace: &str, found: &mut Vec<(Key, Value)>) {
    for text in json::items(list).unwrap_or_else(|| vec![list]) {
        match Object::parse(text).filter(|tool| tool.kind() == "namespace" && namespace.is_empty()) {
            Some(group) => gather(group.get("tools").unwrap_or("[]"), &group.text("name").unwrap_or("_".into()), found),
            None => {
                found.push(((namespace.to_owned(), text.to_owned()), serde_json::from_str(text).unwrap_or_default()))
            }
        }
    }
}

/// The labels of the tools in a list that the provider runs.
pub(super) fn provided(list: &str) -> Vec<String> {
    let mut all = Vec::new();
    gather(list, "", &mut all);
    let is_provided =
        |tool: &&Value| hosted::defined_by(tool).is_some() || json::text(tool, "/type") == Some("mcp_toolset");
    all.iter().map(|(_, tool)| tool).filter(is_provided).map(label).collect()
}

impl Toolsets {
    /// The length of the list of tools that `text` starts with, if that is one of the latest.
    pub(super) fn known_list(&self, text: &str) -> Option<usize> {
        let latest = self.latest.read().ok()?;
        let mut lists = latest.iter().filter_map(|set| set.lists.first()).filter(|list| list.starts_with('['));
        lists.find(|list| text.starts_with(*list)).map(String::len)
    }

    pub(super) fn get(&self, agent: &str, lists: &[&str]) -> Option<Arc<Toolset>> {
        let is_it = |set: &Arc<Toolset>| set.agent == agent && set.lists == lists;
        let latest = self.latest.read().ok().and_then(|latest| latest.iter().find(|set| is_it(set)).cloned());
        latest.or_else(|| {
            let hash = self.hasher.hash_one((agent, lists));
            lock(&self.known).0.get(&hash).cloned().filter(is_it)
        })
    }

    /// Classifies a new set. `seen` is told what each tool can do.
    pub(super) fn add(
        &self,
        guard: &Guard,
        lists: &[&str],
        seen: impl FnOnce(&[&Classification]),
    ) -> Result<Arc<Toolset>, Error> {
        let set = Arc::new(Toolset::new(guard, lists, seen)?);
        let hash = self.hasher.hash_one((set.agent.as_str(), lists));
        let (known, size) = &mut *lock(&self.known);
        if *size > MAX_REMEMBERED {
            (*known, *size) = Default::default();
        }
        *size += OVERHEAD + lists.iter().map(|list| list.len()).sum::<usize>();
        known.insert(hash, Arc::clone(&set));
        if let Ok(mut latest) = self.latest.write() {
            latest.truncate(MAX_LATEST - 1);
            latest.push_front(Arc::clone(&set));
        }
        Ok(set)
    }
}

impl Toolset {
    fn new(guard: &Guard, lists: &[&str], seen: impl FnOnce(&[&Classification])) -> Result<Self, Error> {
        let (mut all, mut hosted, mut own) = (Vec::new(), Vec::new(), Vec::new());
        lists.iter().for_each(|list| gather(list, "", &mut all));
        if all.len() > MAX_TOOLS {
            return Err(Error::Input(format!("a request may have {MAX_TOOLS} tools at most")));
        }
        for (key, tool) in &all {
            match hosted::defined_by(tool) {
                Some(found) => hosted.push((found, key.clone(), label(tool))),
                // A toolset's members are known only by their calls, and a reference defines nothing.
                None if json::text(tool, "/type")
                    .is_some_and(|it| it.contains("toolset") || it.ends_with("reference")) => {}
                None => own.push((key, tool)),
            }
        }
        let placed =
            own.iter().map(|(key, tool)| ((*tool).clone(), own_name(tool).and_then(|name| place(&key.0, name))));
        let (offer, classified) = Offer::new(guard, &placed.collect::<Vec<_>>())?;
        let is_closed = |it: &Option<Classification>| it.as_ref().is_some_and(|it| it.policy.mildest == Verdict::Deny);
        let (shut, open): (Vec<_>, Vec<_>) = own.iter().zip(&classified).partition(|(_, it)| is_closed(it));
        let open: HashSet<String> = open.iter().map(|((_, tool), _)| label(tool)).collect();
        let mut closed = Closed {
            definitions: shut.iter().map(|((key, _), _)| (*key).clone()).collect(),
            labels: shut.iter().map(|((_, tool), _)| label(tool)).filter(|label| !open.contains(label)).collect(),
            first: None,
        };
        closed.first = lists.first().and_then(|list| closed.filter(list));
        let judged: Vec<_> = hosted.iter().map(|(tool, ..)| Entry(guard).judge_hosted(tool).0).collect();
        seen(&classified.iter().flatten().chain(&judged).collect::<Vec<_>>());
        let (agent, lists) = (Entry(guard).agent().to_owned(), lists.iter().map(|list| (*list).to_owned()).collect());
        let entry = Entry(guard);
        let (screen, counts_tokens, needs_outcomes) =
            (entry.common_screen(), entry.counts_tokens(), entry.needs_outcomes());
        Ok(Self { agent, lists, offer, screen, counts_tokens, needs_outcomes, hosted, closed: closed.into() })
    }

    pub(super) fn entry(&self) -> Entry<'_> {
        Entry(self.offer.guard())
    }

    /// The provider's own, each with its label.
    pub(super) fn hosted(&self) -> impl Iterator<Item = (&Hosted, &str)> {
        self.hosted.iter().map(|(tool, _, label)| (tool, label.as_str()))
    }

    /// The hosted MCP server of this name.
    pub(super) fn server(&self, name: &str) -> Hosted {
        let known = self.hosted.iter().find(|(.., label)| label.strip_prefix("server ") == Some(name));
        known.map_or_else(|| hosted::server(name, None), |(tool, ..)| tool.clone())
    }

    /// What is closed as things now stand. For a hosted tool that depends on what the agent has done and used.
    pub(super) fn closed(&self) -> Arc<Closed> {
        let mut closed = Arc::clone(&self.closed);
        for (tool, key, label) in &self.hosted {
            if crate::blocking(|| self.entry().judge_hosted(tool)).0.policy.mildest != Verdict::Allow {
                let closed = Arc::make_mut(&mut closed);
                closed.definitions.insert(key.clone());
                closed.labels.insert(label.clone());
            }
        }
        if let Some(closed) = Arc::get_mut(&mut closed) {
            closed.first = self.lists.first().and_then(|list| closed.filter(list));
        }
        closed
    }
}
