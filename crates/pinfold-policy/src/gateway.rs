//! What a policy says to the gateway: its providers, its store, and where its agents' files are.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::policy::Policy;
use crate::remote::Roots;
use crate::rule::Standing;

/// The window of the gateway's budgets, unless `per` is set. It has no session that it could trust.
pub(crate) const GATEWAY_WINDOW: Duration = Duration::from_hours(24);

/// A model API.
#[derive(Clone)]
pub struct Provider {
    /// Its base URL, without a closing slash.
    pub url: String,
    /// Whether it is on another machine.
    pub is_far: bool,
    /// Whether shell calls are rewritten to run under `pinfold run`.
    pub wrap: bool,
    /// Its own `remote_workspace`.
    pub roots: Option<Roots>,
    /// Each header's name and value, as they are written.
    pub headers: Vec<(String, String)>,
    /// How long it may be silent.
    pub timeout: Duration,
}

/// A shared store.
#[derive(Clone)]
pub struct Database {
    /// As it is written.
    pub url: String,
    /// What the workspace is called there, if that is said.
    pub workspace: Option<String>,
}

/// One layer's settings. They may hold passwords.
#[derive(Clone, Default)]
pub(crate) struct Serving {
    pub providers: BTreeMap<String, Provider>,
    pub roots: Option<Roots>,
    pub database: Option<Database>,
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serving").field("providers", &self.providers.keys()).finish_non_exhaustive()
    }
}

impl Policy {
    /// The providers by name. As with all of these, the user's own word outweighs the workspace's.
    pub fn providers(&self) -> BTreeMap<&str, &Provider> {
        self.layers.iter().flat_map(|layer| &layer.serving.providers).map(|(name, it)| (name.as_str(), it)).collect()
    }

    /// The top-level `remote_workspace`.
    pub fn remote_roots(&self) -> Option<&Roots> {
        self.layers.iter().rev().find_map(|layer| layer.serving.roots.as_ref())
    }

    /// The shared store, and the workspace's name in it. The workspace's own counts only if it is `is_trusted`.
    pub fn database(&self, is_trusted: bool) -> Option<(&str, String)> {
        let layers = self.layers.iter().enumerate().skip(usize::from(!is_trusted));
        let (at, database) = layers.rev().find_map(|(at, layer)| Some((at, layer.serving.database.as_ref()?)))?;
        // The user's own policy is for all of their workspaces, which must stay apart.
        let usual = || if at == 0 { "default".to_owned() } else { self.workspace.to_string_lossy().into_owned() };
        Some((&database.url, database.workspace.clone().unwrap_or_else(usual)))
    }

    /// The agents that `[agents]` lists.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().flat_map(|layer| &layer.agents).flat_map(|agents| agents.value.keys()).map(String::as_str)
    }

    /// Whether every `[agents]` that there is lists this one.
    pub fn lists_agent(&self, name: &str) -> bool {
        self.layers.iter().all(|layer| layer.agents.is_none() || layer.agent(name).is_some())
    }

    /// Whether any tool or server has settings of its own.
    pub fn tells_tools_apart(&self) -> bool {
        self.layers.iter().any(|layer| !layer.tools.is_empty() || !layer.servers.is_empty())
    }

    /// Whether a verdict can depend on a call's arguments themselves, and not only on what they do.
    pub fn looks_at_arguments(&self) -> bool {
        let mut tools = self.layers.iter().flat_map(|layer| layer.tools.values());
        self.rules.iter().any(|rule| rule.when.is_some()) || tools.any(|it| it.schema.is_some() || it.require.is_some())
    }

    /// The workspace's rules that can hold for `agent`, in words that are the same on every machine.
    pub fn rules_of(&self, agent: &str) -> Vec<String> {
        let Some(layer) = self.layers.first() else { return Vec::new() };
        let roles = layer.roles.values().map(|role| role.group);
        let roles = roles.filter(|group| layer.agent(agent).is_none_or(|agent| !agent.groups.contains(group)));
        let servers = layer.servers.values().flat_map(|(_, it)| {
            it.grants.iter().copied().chain([it.network, it.filesystem, it.approval].into_iter().flatten())
        });
        let of_others: Vec<_> = roles.chain(servers).collect();
        let own = self.rules.iter().filter(|it| it.layer == Some(0) && it.standing != Standing::Trust);
        let mut rules: Vec<String> = own
            .filter(|rule| !of_others.contains(&rule.group))
            .map(|rule| {
                let written = rule.entry.as_ref().or(rule.place.as_ref()).map_or("", |place| place.text());
                let plain: String = written.chars().filter(|c| !c.is_whitespace() && !"'\"".contains(*c)).collect();
                format!("{} {} {plain}", rule.verdict, rule.text)
            })
            .collect();
        rules.push(format!("default {} {}", layer.default(), layer.observed.is_some()));
        rules.extend(layer.distrust.iter().map(|(below, _)| format!("trust {below}")));
        rules.sort();
        rules
    }
}
