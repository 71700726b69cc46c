//! One policy with all that it extends. The workspace's and the user's are two layers, each judged apart.

use std::collections::BTreeMap;

use crate::allowance::Allowance;
use crate::decision::Verdict;
use crate::error::PolicyError;
use crate::gateway::Serving;
use crate::rule::Group;
use crate::scope::{CommandPattern, HostPattern, NamePattern};
use crate::server::Location;
use crate::settings::Settings;
use crate::source::Place;
use crate::terms::{Score, Trust};
use crate::text::suggest;
use crate::upkeep::Upkeep;

/// A value and where it is written.
#[derive(Clone, Debug)]
pub(crate) struct Written<T> {
    pub value: T,
    pub place: Place,
}

pub(crate) type ToolList = Written<Vec<NamePattern>>;

#[derive(Debug, Default)]
pub(crate) struct Layer {
    /// The file or preset, for messages.
    pub name: String,
    pub default: Option<Written<Verdict>>,
    pub unconfined: Option<Written<Verdict>>,
    pub allow_tools: Vec<ToolList>,
    pub roles: BTreeMap<String, Role>,
    pub agents: Option<Written<BTreeMap<String, Agent>>>,
    pub sandbox: Settings,
    pub programs: Vec<(CommandPattern, Settings)>,
    pub servers: BTreeMap<String, (Option<Location>, Settings)>,
    pub reviews_new_tools: bool,
    pub tools: BTreeMap<String, Settings>,
    /// The keys of `tools` that hold a wildcard.
    pub tool_globs: Vec<NamePattern>,
    /// Where it says `mode = "observe"`.
    pub observed: Option<Place>,
    pub allowance: Allowance,
    pub trust: Option<Written<Trust>>,
    /// The groups that hold below each score, the read-only one first.
    pub distrust: Vec<(Score, Group)>,
    pub upkeep: Upkeep,
    pub secrets_go_to: Vec<HostPattern>,
    pub serving: Serving,
}

#[derive(Debug)]
pub(crate) struct Role {
    pub place: Place,
    pub group: Group,
    pub inherits: Vec<Written<String>>,
    pub allowance: Allowance,
    pub allow_tools: Vec<ToolList>,
}

#[derive(Debug, Default)]
pub(crate) struct Agent {
    pub roles: Vec<Written<String>>,
    /// The groups of its roles and of all that they inherit.
    pub groups: Vec<Group>,
    /// What each of its roles allows, over what that inherits and the top level.
    pub allowances: Vec<Allowance>,
    /// The lists along that inheritance.
    pub allow_tools: Vec<ToolList>,
}

impl Layer {
    pub(crate) fn default(&self) -> Verdict {
        self.default.as_ref().map_or(Verdict::Deny, |written| written.value)
    }

    pub(crate) fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.as_ref()?.value.get(name)
    }

    pub(crate) fn server(&self, name: &str) -> Option<&Settings> {
        self.servers.get(name).map(|(_, settings)| settings)
    }

    /// The blocks that cover `tool`: its own first, and its server's last.
    pub(crate) fn tool(&self, tool: &str) -> impl Iterator<Item = &Settings> {
        let names = [Some(tool), crate::scope::own_name(tool)];
        let globs =
            self.tool_globs.iter().filter(move |glob| !names.contains(&Some(glob.as_str())) && glob.matches_tool(tool));
        let named = names.map(|name| self.tools.get(name?));
        let server = tool.split_once('/').and_then(|(server, _)| self.server(server));
        named.into_iter().flatten().chain(globs.filter_map(|glob| self.tools.get(glob.as_str()))).chain(server)
    }

    /// Checks every role's inheritance, and gives each agent all that it inherits.
    pub(crate) fn resolve_roles(&mut self) -> Result<(), PolicyError> {
        let mut checked = Vec::new();
        for (name, role) in &self.roles {
            let start = Written { value: name.clone(), place: role.place.clone() };
            gather(&self.roles, &start, &mut Vec::new(), &mut checked)?;
        }
        for agent in self.agents.iter_mut().flat_map(|agents| agents.value.values_mut()) {
            let mut roles = Vec::new();
            for name in &agent.roles {
                gather(&self.roles, name, &mut Vec::new(), &mut roles)?;
                let (mut line, mut allowance) = (Vec::new(), self.allowance.clone());
                gather(&self.roles, name, &mut Vec::new(), &mut line)?;
                line.iter().for_each(|role| allowance.overlay(&role.allowance));
                agent.allowances.push(allowance);
            }
            agent.groups = roles.iter().map(|role| role.group).collect();
            agent.allow_tools = roles.iter().flat_map(|role| role.allow_tools.iter().cloned()).collect();
        }
        Ok(())
    }
}

/// How deep roles may inherit.
const MAX_INHERITANCE: usize = 64;

fn gather<'a>(
    roles: &'a BTreeMap<String, Role>,
    name: &Written<String>,
    trail: &mut Vec<&'a str>,
    found: &mut Vec<&'a Role>,
) -> Result<(), PolicyError> {
    let fail = |message: String| Err(PolicyError::at(&name.place, message));
    let Some((key, role)) = roles.get_key_value(&name.value) else {
        let hint = suggest(&name.value, roles.keys().map(String::as_str));
        return fail(format!("unknown role `{}`; {hint}", name.value));
    };
    if trail.contains(&key.as_str()) {
        return fail(format!("roles inherit in a cycle: {} → {key}", trail.join(" → ")));
    }
    if trail.len() == MAX_INHERITANCE {
        return fail(format!("roles inherit more than {MAX_INHERITANCE} deep"));
    }
    if found.iter().all(|done| done.group != role.group) {
        trail.push(key);
        for parent in &role.inherits {
            gather(roles, parent, trail, found)?;
        }
        trail.pop();
        found.push(role);
    }
    Ok(())
}
