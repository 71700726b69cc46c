//! Takes the tools that the model may not be shown out of a request, and keeps valid what depends on them.

use std::collections::HashSet;

use serde_json::Value;

use crate::json::{self, Fate, Object};

/// The members of a request that list tools.
pub(super) const LISTS: [&str; 3] = ["tools", "functions", "mcp_servers"];

/// A definition's namespace and its text.
pub(super) type Key = (String, String);

/// What the model isn't shown.
#[derive(Clone, Default)]
pub(super) struct Closed {
    pub definitions: HashSet<Key>,
    pub labels: HashSet<String>,
    /// The first list without those, if it has any.
    pub first: Option<String>,
}

pub(super) fn own_name(tool: &Value) -> Option<&str> {
    ["/function/name", "/custom/name", "/name", "/tool_name"].iter().find_map(|pointer| json::text(tool, pointer))
}

/// What a definition and every reference to it have in common.
pub(super) fn label(tool: &Value) -> String {
    let kind = json::text(tool, "/type").unwrap_or_default();
    let server = ["/server_label", "/mcp_server_name", "/server_name"].iter().find_map(|it| json::text(tool, it));
    match (server.or(own_name(tool).filter(|_| kind == "url")), own_name(tool)) {
        (Some(server), _) => format!("server {server}"),
        (_, Some(name)) => format!("tool {name}"),
        _ => format!("type {}", kind.split('_').take(2).filter(|word| *word != "use").collect::<String>()),
    }
}

/// Whether it is the label of a tool that loads deferred ones. The last is Claude Code's.
fn is_of_a_search(label: &str) -> bool {
    label.starts_with("tool tool_search") || matches!(label, "type toolsearch" | "tool ToolSearch")
}

impl Closed {
    pub(super) fn is_empty(&self) -> bool {
        self.definitions.is_empty()
    }

    pub(super) fn names(&self, label: &str) -> bool {
        self.labels.contains(label)
    }

    /// Whether this definition is closed, or this reference is to one that is.
    pub(super) fn has(&self, tool: &str) -> bool {
        self.has_in("", tool)
    }

    fn has_in(&self, namespace: &str, tool: &str) -> bool {
        let is_named = || serde_json::from_str(tool).is_ok_and(|tool| self.labels.contains(&label(&tool)));
        !self.is_empty() && (self.definitions.contains(&(namespace.to_owned(), tool.to_owned())) || is_named())
    }

    /// A list of definitions or of references without the closed ones, if it has any.
    pub(super) fn filter(&self, list: &str) -> Option<String> {
        self.filter_in("", list)
    }

    fn filter_in(&self, namespace: &str, list: &str) -> Option<String> {
        let (items, mut fates) = (json::items(list).filter(|_| !self.is_empty())?, Vec::new());
        let lacks_a_search = self.labels.iter().any(|label| is_of_a_search(label));
        for item in &items {
            let mut tool = Object::parse(item).unwrap_or_default();
            let inner = tool.get("tools").filter(|_| tool.kind() == "namespace" && namespace.is_empty());
            let fate = match inner.map(|inner| self.filter_in(&tool.text("name").unwrap_or("_".into()), inner)) {
                Some(Some(inner)) if inner == "[]" => Fate::Goes,
                Some(inner) => inner.and_then(|inner| json::with(item, &["tools"], Some(&inner))).into(),
                None if self.has_in(namespace, item) => Fate::Goes,
                None => self.within_reach(&mut tool, lacks_a_search).into(),
            };
            // The cached prefix then ends with the tool before it.
            let mark = tool.get("cache_control").filter(|_| matches!(fate, Fate::Goes));
            let is_deferred = |item| {
                !lacks_a_search && Object::parse(item).is_some_and(|tool| tool.get("defer_loading") == Some("true"))
            };
            let mut earlier = fates.iter_mut().zip(&items).rev().filter(|_| mark.is_some());
            if let Some((fate, item)) = earlier.find(|(fate, item)| !matches!(fate, Fate::Goes) && !is_deferred(item)) {
                let text = if let Fate::Becomes(text) = &*fate { text } else { *item };
                *fate = json::with(text, &["cache_control"], mark).into();
            }
            fates.push(fate);
        }
        json::revise(&items, fates)
    }

    /// A definition that no longer needs a closed tool to be called or found, if it did.
    fn within_reach(&self, tool: &mut Object<'_>, lacks_a_search: bool) -> Option<String> {
        if self.lacks_a_container() {
            tool.remove("allowed_callers");
        }
        if lacks_a_search {
            let load = |it: &mut Object<'_>| it.remove("defer_loading");
            load(tool);
            tool.edit("default_config", load);
            tool.edit("configs", |configs| {
                let names = Vec::from_iter(configs.members().map(|(name, _)| name.to_owned()));
                names.iter().for_each(|name| configs.edit(name, load));
            });
        }
        tool.changed()
    }

    fn lacks_a_container(&self) -> bool {
        self.labels.contains("tool code_execution")
    }

    /// Takes the closed tools out of a request's own lists, and keeps its choice among them valid.
    pub(super) fn apply<'a>(&'a self, request: &mut Object<'a>) {
        let mut lists = LISTS.into_iter().filter(|key| request.get(key).is_some()).collect::<Vec<_>>().into_iter();
        if let Some((key, first)) = lists.next().zip(self.first.as_deref()) {
            request.set(key, first);
        }
        lists.for_each(|key| request.update(key, |list| self.filter(list)));
        ["tool_choice", "function_call"].into_iter().for_each(|key| request.update(key, |choice| self.choose(choice)));
        if self.lacks_a_container() {
            request.remove("container");
        }
        let dependents: [&[&str]; 3] = [&["tool_choice", "parallel_tool_calls"], &["function_call"], &[]];
        for (key, dependents) in LISTS.into_iter().zip(dependents) {
            if request.get(key) == Some("[]") {
                dependents.iter().chain([&key]).for_each(|key| request.remove(key));
            }
        }
    }

    fn choose(&self, choice: &str) -> Option<String> {
        let (mut chosen, auto) = (Object::parse(choice)?, "\"auto\"");
        match chosen.kind().as_ref() {
            "allowed_tools" => {
                chosen.update("tools", |list| self.filter(list));
                chosen.edit("allowed_tools", |inner| inner.update("tools", |list| self.filter(list)));
                let inner = chosen.object("allowed_tools");
                let is_empty = inner.as_ref().unwrap_or(&chosen).get("tools") == Some("[]");
                if is_empty { Some("\"none\"".to_owned()) } else { chosen.changed() }
            }
            _ if !self.has(choice) => None,
            "tool" => {
                chosen.remove("name");
                chosen.set("type", auto.to_owned());
                chosen.changed()
            }
            _ => Some(auto.to_owned()),
        }
    }
}
