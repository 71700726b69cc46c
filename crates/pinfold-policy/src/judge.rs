//! The decision: a pure function of the policy, the caller and the effects.

use serde_json::Value;
use smallvec::SmallVec;

use crate::capability::Capability;
use crate::command::Command;
use crate::constraints::Author;
use crate::decision::{Decision, Verdict};
use crate::effect::{Conduct, Effect, Target};
use crate::index::Matches;
use crate::layer::{Layer, Written};
use crate::policy::Policy;
use crate::rule::{Group, Rule, RuleId, Standing};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::source::Place;
use crate::watch::{Had, Past};

/// Who calls, through what.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    /// The agent's name.
    pub agent: &'a str,
    /// The tool, unless a bare effect is judged.
    pub tool: Option<&'a str>,
    /// The call's arguments.
    pub arguments: &'a Value,
    /// The program that pinfold is to start, if any.
    pub program: Option<&'a Command>,
    /// The MCP server that pinfold is to start, if that is for no one call.
    pub server: Option<&'a str>,
    /// Whether a sandbox will enforce the rules.
    pub sandboxed: bool,
    /// What is remembered of the agent.
    pub past: &'a Past,
}

impl<'a> Caller<'a> {
    /// `agent`, with no tool, no sandbox and no past.
    pub fn agent(agent: &'a str) -> Self {
        static NONE: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| serde_json::Map::new().into());
        static NEW: Past = Past { had: Vec::new(), scores: Vec::new() };
        Self { agent, tool: None, arguments: &NONE, program: None, server: None, sandboxed: false, past: &NEW }
    }
}

/// A policy as it applies to one caller.
#[derive(Debug)]
pub struct Judge<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) caller: Caller<'a>,
    pub(crate) groups: SmallVec<[Group; 8]>,
}

/// What speaks against an effect, from the slightest to the weightiest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objection {
    /// No rule allows it.
    Default,
    /// A deny or an ask on the whole capability.
    Blanket,
    /// A deny or an ask whose scope holds it.
    Named,
    /// It would touch what pinfold itself depends on.
    Seal,
}

/// A verdict and what it rests on.
#[derive(Clone, Debug)]
pub(crate) struct Finding<'a> {
    pub verdict: Verdict,
    pub ground: Ground<'a>,
}

#[derive(Clone, Debug)]
pub(crate) enum Ground<'a> {
    Rule(&'a Rule),
    Default(&'a Layer),
    /// An outside socket that no allow names.
    UnnamedSocket,
    /// The target is unseen, and this rule or the layer's default might cover it.
    Doubt(Option<&'a Rule>),
    /// It is an entry of a tree, and this rule or the default forbids it.
    Within(Option<&'a Rule>),
    /// The call may or may not have the effect, which this rule or the default forbids.
    Possible(Option<&'a Rule>),
    /// The target is unseen, and the sandbox will hold it to the rules.
    Sandbox,
    UnlistedAgent(&'a Place),
    UnlistedTool(&'a Place),
    Misfit(Written<String>),
    Unmet(&'a Written<crate::condition::Condition>, Option<String>),
    /// The limits in the tool's definition can't be read.
    Unreadable(&'a crate::error::PolicyError),
    Unconfined(&'a Layer),
    /// Nothing in the policy speaks against it.
    Unopposed,
}

impl<'a> Finding<'a> {
    pub(crate) const UNOPPOSED: Self = Self { verdict: Verdict::Allow, ground: Ground::Unopposed };

    fn deny(ground: Ground<'a>) -> Self {
        Self { verdict: Verdict::Deny, ground }
    }

    /// Of two findings that forbid alike, a rule teaches more than the default or a doubt does.
    fn rank(&self) -> (Verdict, bool) {
        let is_vague =
            matches!(self.ground, Ground::Default(_) | Ground::Doubt(_) | Ground::Possible(_) | Ground::Unconfined(_));
        (self.verdict, self.verdict != Verdict::Allow && !is_vague)
    }

    /// The stricter of the two, or the first that has grounds.
    pub(crate) fn or_stricter(self, other: Self) -> Self {
        let groundless = other.verdict == self.verdict && matches!(self.ground, Ground::Unopposed);
        if other.verdict > self.verdict || groundless { other } else { self }
    }
}

impl Policy {
    /// The policy as it applies to `caller`.
    pub fn judge<'a>(&'a self, caller: Caller<'a>) -> Judge<'a> {
        let mut groups = SmallVec::new();
        for (at, layer) in self.layers.iter().enumerate() {
            let is_below = |below| caller.past.scores.iter().any(|(of, score)| *of == at && *score < below);
            groups.extend(layer.distrust.iter().filter(|(below, _)| is_below(*below)).map(|(_, group)| *group));
            groups.extend(layer.agent(caller.agent).iter().flat_map(|agent| agent.groups.iter().copied()));
            if caller.program.is_none() && blocks(layer, &caller, true).next().is_none() {
                groups.extend(
                    [layer.sandbox.network, layer.sandbox.filesystem, layer.sandbox.approval].into_iter().flatten(),
                );
                continue;
            }
            for key in [|s: &Settings| s.network, |s: &Settings| s.filesystem, |s: &Settings| s.approval] {
                groups.extend(setting(layer, &caller, key));
            }
            // A grant, like an allow, is only for the genuine program.
            groups.extend(blocks(layer, &caller, true).flat_map(|block| block.grants.iter().copied()));
        }
        let own = self.constraints_of(caller.tool, Author::Stranger);
        groups.extend(own.into_iter().flat_map(|own| [own.network, own.filesystem, own.approval]).flatten());
        Judge { policy: self, caller, groups }
    }
}

/// The tool's or the server's blocks, and that of the program with the most leading words.
pub(crate) fn blocks<'a>(layer: &'a Layer, caller: &Caller<'a>, allows: bool) -> impl Iterator<Item = &'a Settings> {
    let program = caller.program;
    let programs =
        layer.programs.iter().filter(move |(pattern, _)| program.is_some_and(|p| pattern.matches(p, allows)));
    let mut programs: SmallVec<[_; 2]> = programs.collect();
    programs.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.words.len()));
    let server = caller.server.and_then(|name| layer.server(name));
    caller
        .tool
        .into_iter()
        .flat_map(|tool| layer.tool(tool))
        .chain(server)
        .chain(programs.into_iter().map(|(_, block)| block))
}

/// The values that hold for one key: the tool's and the program's, or else that of `[sandbox]`.
pub(crate) fn setting<T>(layer: &Layer, caller: &Caller<'_>, key: impl Fn(&Settings) -> Option<T>) -> SmallVec<[T; 2]> {
    let first = |caller: Caller<'_>, allows| blocks(layer, &caller, allows).find_map(&key);
    let program = Caller { tool: None, server: None, ..*caller };
    let mut values: SmallVec<[T; 2]> = first(Caller { program: None, ..*caller }, false).into_iter().collect();
    values.extend(first(program, true));
    if values.is_empty() {
        values.extend(key(&layer.sandbox));
    }
    // A look-alike such as `./npm` takes on the program's restrictions, but sheds none of the defaults.
    values.extend(first(program, false));
    values
}

impl<'a> Judge<'a> {
    /// Judges a call that has these effects. The strictest verdict wins.
    pub fn decide(&self, effects: &[Effect]) -> Decision {
        self.decide_call(&Conduct {
            effects: effects.iter().map(|e| (e.clone(), None)).collect(),
            ..Conduct::default()
        })
    }

    /// Judges all that a call would do. The strictest verdict wins.
    pub fn decide_call(&self, conduct: &Conduct) -> Decision {
        let tool = self.caller.tool.map(|name| (Effect::tool(name), None));
        let found =
            tool.iter().chain(&conduct.effects).map(|noted| (self.find_as_part(&noted.0, conduct), Some(noted)));
        let mut strictest = (self.admit(), None);
        for (finding, effect) in found.chain(conduct.opaque.iter().map(|_| (self.opaque(), None))) {
            if finding.rank() > strictest.0.rank() || matches!(strictest.0.ground, Ground::Unopposed) {
                strictest = (finding, effect);
            }
        }
        self.explain(&strictest.0, strictest.1, conduct)
    }

    /// The verdict on one effect, without the wording that [`decide`](Self::decide) adds.
    pub fn verdict(&self, effect: &Effect) -> Verdict {
        self.admit().or_stricter(self.find(effect)).verdict
    }

    /// The weightiest thing that speaks against one effect, if anything does.
    pub fn objection_to(&self, effect: &Effect) -> Option<Objection> {
        let weight = |(at, finding): (usize, Finding<'a>)| match finding.ground {
            _ if finding.verdict == Verdict::Allow => None,
            Ground::Rule(rule) if rule.standing == Standing::Sealed => Some(Objection::Seal),
            Ground::Rule(rule) | Ground::Doubt(Some(rule)) => {
                Some(if rule.scope == Scope::Everywhere { Objection::Blanket } else { Objection::Named })
            }
            _ if effect.target == Target::Unseen && self.in_force(effect.capability, at).any(|rule| !rule.allows()) => {
                Some(Objection::Blanket)
            }
            _ => Some(Objection::Default),
        };
        self.find_in_layers(effect).enumerate().filter_map(weight).max()
    }

    /// Whether it is allowed as part of the baseline that programs need.
    pub fn is_baseline(&self, effect: &Effect) -> bool {
        let matches = self.policy.index.matches(&self.policy.rules, effect);
        matches.iter().filter_map(|id| self.rule(*id)).any(|rule| rule.standing == Standing::Baseline)
            && self.objection_to(effect).is_none()
    }

    /// Whether a deny or an ask covers `capability` everywhere.
    pub fn forbids_all(&self, capability: Capability) -> bool {
        let is_whole = |rule: &Rule| !rule.allows() && rule.scope == Scope::Everywhere && rule.except.is_empty();
        (0..self.policy.layers.len()).any(|at| self.in_force(capability, at).any(is_whole))
    }

    /// Whether the user's own policy, apart from the workspace's, forbids `effect`.
    pub fn user_forbids(&self, effect: &Effect) -> bool {
        self.find_in_layers(effect).skip(1).any(|finding| finding.verdict != Verdict::Allow)
    }

    /// Judges the agent, and the tool's name and arguments.
    fn admit(&self) -> Finding<'a> {
        let unreadable = || self.policy.constraint_error(self.caller.tool?).map(Ground::Unreadable);
        self.policy
            .layers
            .iter()
            .find_map(|layer| self.objection(layer))
            .or_else(unreadable)
            .map_or(Finding::UNOPPOSED, Finding::deny)
    }

    fn objection(&self, layer: &'a Layer) -> Option<Ground<'a>> {
        let agent = layer.agent(self.caller.agent);
        if let (Some(agents), None) = (&layer.agents, agent) {
            return Some(Ground::UnlistedAgent(&agents.place));
        }
        let tool = self.caller.tool?;
        if let Some(list) = self.unlisted_tool(layer, tool) {
            return Some(Ground::UnlistedTool(list));
        }
        layer.tool(tool).find_map(|block| {
            if let Some(misfit) = block.misfit(self.caller.arguments) {
                return Some(Ground::Misfit(misfit));
            }
            let require = block.require.as_ref()?;
            let met = require.value.evaluate(&self.caller, "");
            (met != Ok(true)).then(|| Ground::Unmet(require, met.err()))
        })
    }

    /// The `allow_tools` that leaves `tool` out, if one does.
    pub(crate) fn unlisted_tool(&self, layer: &'a Layer, tool: &str) -> Option<&'a Place> {
        let of_roles = layer.agent(self.caller.agent).into_iter().flat_map(|agent| &agent.allow_tools);
        let lists = layer.allow_tools.iter().chain(of_roles);
        let listed = lists.clone().any(|list| list.value.iter().any(|name| name.matches_tool(tool)));
        lists.last().filter(|_| !listed).map(|list| &list.place)
    }

    pub(crate) fn find_as_part(&self, effect: &Effect, of: &Conduct) -> Finding<'a> {
        match of.is_only_possible(effect) {
            true if self.caller.sandboxed && effect.capability.is_enforced() => {
                Finding { verdict: Verdict::Allow, ground: Ground::Sandbox }
            }
            true => self.find(effect).if_it_happens(),
            false => self.find(effect),
        }
    }

    fn find(&self, effect: &Effect) -> Finding<'a> {
        let finding = self.find_in_layers(effect).fold(Finding::UNOPPOSED, Finding::or_stricter);
        match effect.target {
            Target::Within(_) => self.within(finding),
            Target::Unseen if effect.capability == Capability::Exec => finding.or_stricter(self.unless_trusted()),
            _ => finding,
        }
    }

    fn find_in_layers(&self, effect: &Effect) -> impl Iterator<Item = Finding<'a>> {
        let mut matches = self.policy.index.matches(&self.policy.rules, effect);
        matches.retain(|id| self.rule(*id).is_some_and(|rule| self.holds(rule, Some(effect))));
        self.policy.layers.iter().enumerate().map(move |(at, layer)| {
            let finding = match (self.weigh(&matches, at), &effect.target) {
                (rule, Target::Unseen) => self.unseen(effect, rule, at, layer),
                (Some(rule), _) => Finding { verdict: rule.verdict, ground: Ground::Rule(rule) },
                (None, Target::Name(name)) if effect.capability == Capability::Tool => self
                    .unlisted_tool(layer, name)
                    .map_or(Finding::UNOPPOSED, |list| Finding::deny(Ground::UnlistedTool(list))),
                (None, _) if effect.capability.is_label() => Finding::UNOPPOSED,
                (None, Target::Socket(_) | Target::AbstractSocket(_)) if layer.default() == Verdict::Allow => {
                    Finding::deny(Ground::UnnamedSocket)
                }
                (None, _) => Finding { verdict: layer.default(), ground: Ground::Default(layer) },
            };
            match &effect.target {
                Target::Command(command) => {
                    self.unseen_words(command, at).into_iter().fold(finding, Finding::or_stricter)
                }
                _ => finding,
            }
        })
    }

    pub(crate) fn rule(&self, id: RuleId) -> Option<&'a Rule> {
        self.policy.rules.get(id)
    }

    pub(crate) fn is_switched_on(&self, rule: &Rule) -> bool {
        let least = if rule.allows() { Had::Surely } else { Had::Perhaps };
        let has_had =
            |trigger: &String| self.caller.past.had.iter().any(|(known, had)| known == trigger && *had >= least);
        self.is_in_group(rule) && rule.after.as_ref().is_none_or(has_had)
    }

    pub(crate) fn is_in_group(&self, rule: &Rule) -> bool {
        rule.group == Group::ALWAYS || self.groups.contains(&rule.group)
    }

    /// Whether `rule` is in force for this caller. Without an effect, a condition that needs one is taken to hold.
    pub(crate) fn holds(&self, rule: &Rule, effect: Option<&Effect>) -> bool {
        self.is_switched_on(rule)
            && rule.when.as_ref().is_none_or(|when| {
                let effect = match effect.filter(|effect| effect.target != Target::Unseen || !when.sees_effect) {
                    Some(effect) => effect.describe(&self.policy.workspace),
                    None if when.sees_effect => return effect.is_none() || !rule.allows(),
                    None => String::new(),
                };
                when.evaluate(&self.caller, &effect).unwrap_or(!rule.allows())
            })
    }

    /// The rules of `capability` that are in force for this caller in one layer, built-in ones included.
    pub(crate) fn in_force(&self, capability: Capability, layer: usize) -> impl Iterator<Item = &'a Rule> {
        let rules = self.policy.index.of(capability).iter().filter_map(|id| self.rule(*id));
        rules.filter(move |rule| rule.layer.is_none_or(|own| own == layer) && self.holds(rule, None))
    }

    /// The one among the matching rules that settles the verdict in a layer.
    pub(crate) fn weigh(&self, matches: &Matches, layer: usize) -> Option<&'a Rule> {
        let all = || matches.iter().filter_map(|id| self.rule(*id));
        let own = || all().filter(|rule| rule.layer.is_none_or(|own| own == layer));
        let granted = own().any(|rule| rule.standing == Standing::Grant);
        let baseline = own().any(|rule| rule.standing == Standing::Baseline);
        let stands = |rule: &&Rule| match rule.standing {
            Standing::Approved => false,
            Standing::Preset if granted => rule.allows(),
            Standing::GitControl => !all().any(|rule| rule.standing == Standing::Grant),
            _ if baseline => rule.allows() || rule.verdict == Verdict::Deny && rule.scope != Scope::Everywhere,
            _ => true,
        };
        // Of equals, the first in the policy is cited, and a built-in rule only where no other says as much.
        let settled = own().filter(stands).rev().max_by_key(|rule| rule.verdict);
        let verdict = settled.map(|rule| rule.verdict).or_else(|| Some(self.policy.layers.get(layer)?.default()));
        own().find(|rule| rule.standing == Standing::Approved && verdict == Some(Verdict::Ask)).or(settled)
    }
}
