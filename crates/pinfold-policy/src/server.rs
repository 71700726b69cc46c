//! MCP servers: where each is, what its process needs in order to start, and which calls can share that process.

use std::path::Path;
use std::time::Duration;

use crate::capability::Capability;
use crate::decision::Verdict;
use crate::effect::Conduct;
use crate::endpoint::Endpoint;
use crate::judge::{Caller, Judge};
use crate::policy::{Policy, may_be_written};
use crate::rule::{Group, Rule};
use crate::safety::strictest;
use crate::text::suggest;

/// An MCP server.
#[derive(Clone, Debug)]
pub struct Server {
    /// Its tools are known as `NAME/TOOL`.
    pub name: String,
    /// How it is reached.
    pub location: Location,
}

/// How a server is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A program that serves over stdio, and its arguments.
    Command(Vec<String>),
    /// An HTTP endpoint.
    Url {
        /// As it is written.
        url: String,
        /// Its host and port.
        host: Endpoint,
        /// Each header's name and value, as they are written.
        headers: Vec<(String, String)>,
    },
}

/// What sets one sandbox apart from another under the same policy. Calls with equal bounds can share a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    rules: Vec<usize>,
    /// The call, if a rule needs it to judge each connection.
    call: Option<String>,
    settings: String,
}

impl Server {
    /// Says why `name` can't be a server's, if it can't.
    pub fn check_name(name: &str) -> Result<(), String> {
        match !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) {
            true => Ok(()),
            false => Err(format!("`{name}` can't name a server; use letters, digits, `_`, `-` and `.`")),
        }
    }
}

impl Location {
    /// A remote server's.
    pub fn url(url: &str, headers: Vec<(String, String)>) -> Result<Self, String> {
        let url = url.trim();
        match url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("http" | "https") => Ok(Self::Url { url: url.to_owned(), host: url.parse()?, headers }),
            _ => Err("a server's URL starts with https:// or http://".to_owned()),
        }
    }

    /// Its host, unless that is this machine.
    pub fn far_host(&self) -> Option<&Endpoint> {
        let Self::Url { host, .. } = self else { return None };
        Some(host).filter(|host| !host.host.known_address().is_some_and(|address| address.is_loopback()))
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Url { url, .. }, Self::Url { url: other, .. }) => url == other,
            _ => self == other,
        }
    }
}

impl Policy {
    /// Where the server of this name is. The user's own word outweighs the workspace's.
    pub(crate) fn location(&self, name: &str) -> Option<&Location> {
        self.layers.iter().rev().find_map(|layer| layer.servers.get(name)?.0.as_ref())
    }

    fn servers(&self) -> impl Iterator<Item = Server> {
        let names = self.layers.iter().flat_map(|layer| layer.servers.keys());
        names.filter_map(|name| Some(Server { name: name.clone(), location: self.location(name)?.clone() }))
    }

    /// The server whose `command` or `url` is under `[servers.NAME]`.
    pub fn server(&self, name: &str) -> Result<Server, String> {
        self.servers().find(|server| server.name == name).ok_or_else(|| {
            let known: Vec<String> = self.servers().map(|server| server.name).collect();
            let hint = (!known.is_empty()).then(|| format!("; {}", suggest(name, known.iter().map(String::as_str))));
            format!("the policy has no `command` or `url` under [servers.{name}]{}", hint.unwrap_or_default())
        })
    }

    /// The server that the policy has at this location, if any.
    pub fn server_at(&self, location: &Location) -> Option<Server> {
        self.servers().find(|server| server.location.is_same(location))
    }

    /// Whether the first call of `tool` needs approval, by `review_new_tools`.
    pub fn reviews(&self, tool: &str) -> bool {
        let mut layers = self.layers.iter().zip(self.declarations(tool));
        layers.any(|(layer, declaration)| layer.reviews_new_tools && declaration.is_none())
    }

    /// The policy for the process that all agents share, if the server of this name has one. It has every role's allows,
    /// and none of the denies and asks that hold for only some agents.
    pub fn for_shared(&self, server: &str) -> Option<Self> {
        self.layers.iter().filter_map(|layer| layer.server(server)?.is_shared).min().filter(|is_shared| *is_shared)?;
        let agents = self.layers.iter().flat_map(|layer| &layer.agents).flat_map(|agents| agents.value.values());
        let roles: Vec<Group> = agents.flat_map(|agent| agent.groups.iter().copied()).collect();
        let level = |mut rule: Rule| {
            let sees_agent = rule.when.take_if(|when| when.sees_agent).is_some();
            match (rule.allows(), roles.contains(&rule.group)) {
                (true, true) => Rule { group: Group::ALWAYS, ..rule },
                (false, is_of_a_role) if is_of_a_role || sees_agent => Rule { group: Group::NEVER, ..rule },
                _ => rule,
            }
        };
        Some(self.with_rules(self.rules.iter().cloned().map(level).collect()))
    }

    /// Whether `[agents]` lets this agent do anything.
    pub fn knows(&self, agent: &str) -> bool {
        self.layers.iter().all(|layer| layer.agents.is_none() || layer.agent(agent).is_some())
    }

    /// The same policy, whose baseline also holds what `command` is installed with.
    pub fn with_installation(&self, command: &[String], folder: &Path) -> Self {
        let is_written = |path: &Path| may_be_written(&self.rules, path);
        self.with_toolchains(self.toolchains.with_server(command, folder, &self.machine, &self.workspace, &is_written))
    }
}

impl Judge<'_> {
    /// How long the caller's call may take.
    pub fn timeout(&self) -> Option<Duration> {
        strictest(self, |s| s.timeout).filter(|timeout| *timeout != Duration::MAX)
    }

    /// Whether a call leaves something to its sandbox on which that of `shared`, which judges by
    /// [`Policy::for_shared`], may be laxer than the caller's own. `shown` is all that the call shows.
    pub fn needs_more_than(&self, shared: &Judge<'_>, shown: &Conduct) -> bool {
        let unconfined = self.policy.judge(Caller { sandboxed: false, ..self.caller });
        let is_left = |capability: Capability| {
            let mut effects = shown.effects.iter().filter(|(effect, _)| effect.capability == capability);
            shown.opaque.is_some()
                || effects.any(|(it, _)| unconfined.find_as_part(it, shown).verdict != Verdict::Allow)
        };
        let [own, shared] = [self, shared].map(|judge| Judge { groups: judge.groups_in_a_sandbox(), ..*judge });
        let is_laxer = |(rule, twin): &(&Rule, &Rule)| {
            let (holds, twin_holds) = (own.holds(rule, None), shared.holds(twin, None));
            let is_whole = rule.when.as_ref().is_none_or(|when| !when.sees_agent || !when.sees_effect);
            if rule.allows() { twin_holds && !(holds && is_whole) } else { holds && !twin_holds }
        };
        let mut laxer = own.policy.rules.iter().zip(&shared.policy.rules).filter(is_laxer);
        laxer
            .any(|(rule, _)| rule.capabilities.iter().any(|capability| capability.is_enforced() && is_left(capability)))
    }

    /// The bounds of the caller's sandbox, apart from its time and its output, which are each call's own.
    pub fn bounds(&self) -> Bounds {
        let judge = Judge { groups: self.groups_in_a_sandbox(), ..*self };
        let varies = |rule: &Rule| rule.group != Group::ALWAYS || rule.when.is_some() || rule.after.is_some();
        let is_held = |rule: &Rule| rule.capabilities.iter().any(Capability::is_enforced) && judge.holds(rule, None);
        let rules = self.policy.rules.iter().enumerate();
        let held: Vec<_> = rules.filter(|(_, rule)| varies(rule) && is_held(rule)).collect();
        let needs_call =
            held.iter().any(|(_, rule)| rule.when.as_ref().is_some_and(|it| it.sees_effect && it.sees_call));
        let blocks = self.policy.layers.iter().flat_map(|layer| crate::judge::blocks(layer, &self.caller, true));
        let settings = blocks.filter_map(|block| {
            let limits = (block.max_memory, block.max_millicpus, block.max_processes, block.max_file_size);
            let others = (block.executor, &block.image, block.home, block.allow_subprocess, block.env.as_ref());
            let is_set = limits != (None, None, None, None) || !matches!(others, (None, None, None, None, None));
            is_set.then(|| format!("{limits:?}{others:?}"))
        });
        // Another definition's rules may come to have the same positions.
        let own =
            self.caller.tool.and_then(|tool| self.policy.constraints.get(tool)).map(|own| own.source.text.clone());
        let is_the_calls =
            |line: &&str| ["timeout", "max_output", "requires_approval"].iter().any(|it| line.starts_with(it));
        let own = own.iter().flat_map(|text| text.lines()).filter(|line| !is_the_calls(line)).map(str::to_owned);
        Bounds {
            rules: held.into_iter().map(|(id, _)| id).collect(),
            call: needs_call.then(|| format!("{:?} {}", self.caller.tool, self.caller.arguments)),
            settings: settings.chain(own).collect(),
        }
    }
}
