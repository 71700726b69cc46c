//! Finds the rules whose scope holds a target, at a cost that depends on the target and not on the number of rules.

mod names;
mod paths;

use std::collections::BTreeSet;

use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use self::names::NameIndex;
pub(crate) use self::paths::{Mark, PathIndex, Position, Prospect};
use crate::capability::{Capability, Family};
use crate::effect::{Effect, Target};
use crate::endpoint::{Endpoint, Host};
use crate::rule::{Rule, RuleId};
use crate::scope::{Hosts, NamePattern, Scope, own_name, table};

pub(crate) type Matches = SmallVec<[RuleId; 8]>;

#[derive(Debug, Default)]
pub(crate) struct Index {
    pub paths: PathIndex,
    /// Every rule of each capability.
    by_capability: HashMap<Capability, Vec<RuleId>>,
    /// The rules without a scope.
    everywhere: HashMap<Capability, Vec<RuleId>>,
    hosts: NameIndex<Vec<RuleId>>,
    networks: HashMap<IpNet, Vec<RuleId>>,
    prefix_lengths: BTreeSet<u8>,
    /// Network rules of the rarer kinds, which are tried one by one.
    other_network: Vec<RuleId>,
    /// By program, then by first word.
    commands: NameIndex<NameIndex<Vec<RuleId>>>,
    names: HashMap<Family, NameIndex<Vec<RuleId>>>,
}

impl Index {
    pub(crate) fn new(rules: &[Rule]) -> Self {
        let mut index = Self::default();
        for (id, rule) in rules.iter().enumerate() {
            index.insert(id, rule);
        }
        index
    }

    fn insert(&mut self, id: RuleId, rule: &Rule) {
        for capability in rule.capabilities.iter() {
            self.by_capability.entry(capability).or_default().push(id);
            if rule.scope == Scope::Everywhere {
                self.everywhere.entry(capability).or_default().push(id);
            }
        }
        self.paths.insert(id, rule);
        let bucket = match &rule.scope {
            Scope::Everywhere | Scope::Paths(_) => return,
            Scope::Host(pattern) => match &pattern.hosts {
                Hosts::Name(name) => self.hosts.literal(name.as_ref()),
                Hosts::Subdomains(suffix) => self.hosts.entry(&NamePattern::new(&format!("*{suffix}"))),
                Hosts::Network(network) => {
                    self.prefix_lengths.insert(network.prefix_len());
                    self.networks.entry(*network).or_default()
                }
                Hosts::Any | Hosts::Loopback => &mut self.other_network,
            },
            Scope::Listen(_) | Scope::AbstractSocket(_) => &mut self.other_network,
            Scope::Command(pattern) => self.commands.entry(&pattern.program).entry(&pattern.first_word()),
            Scope::Name(pattern) => {
                let family = rule.capabilities.family().unwrap_or(Family::Unscoped);
                let key = if family == Family::Db { &table::key(pattern) } else { pattern };
                self.names.entry(family).or_default().entry(key)
            }
        };
        bucket.push(id);
    }

    pub(crate) fn of(&self, capability: Capability) -> &[RuleId] {
        self.by_capability.get(&capability).map_or(&[], Vec::as_slice)
    }

    fn unscoped(&self, capability: Capability) -> &[RuleId] {
        self.everywhere.get(&capability).map_or(&[], Vec::as_slice)
    }

    /// The rules whose capability and scope hold `effect` and whose exceptions don't, in the policy's order.
    pub(crate) fn matches(&self, rules: &[Rule], effect: &Effect) -> Matches {
        let capability = effect.capability;
        let mut found = match &effect.target {
            Target::File(path) | Target::Within(path) | Target::Socket(path) => {
                let mut found = self.at(rules, capability, &self.paths.walk(path.as_path()));
                // An exception is judged where the path really leads, so only named paths look at other spellings.
                let by_name = |rule: &Rule| !rule.allows() && rule.scope != Scope::Everywhere;
                for alias in path.aliases() {
                    let there = self.at(rules, capability, &self.paths.walk(alias));
                    found.extend(there.into_iter().filter(|id| rules.get(*id).is_some_and(by_name)));
                }
                found
            }
            target => {
                let family = capability.family();
                let holds = |rule: &Rule| {
                    rule.capabilities.contains(capability)
                        && rule.scope.matches(target, family, rule.verdict)
                        && !rule.except.iter().any(|scope| scope.matches(target, family, rule.exception_verdict()))
                };
                let mut found = self.candidates(family, target);
                if let (Family::Tool, Target::Name(tool)) = (family, target) {
                    found.extend(
                        own_name(tool).into_iter().flat_map(|own| self.candidates(family, &Target::Name(own.into()))),
                    );
                }
                found.extend_from_slice(self.unscoped(capability));
                found.retain(|id| rules.get(*id).is_some_and(holds));
                found
            }
        };
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The rules of `capability` that hold for the path at `position`.
    pub(crate) fn at(&self, rules: &[Rule], capability: Capability, position: &Position) -> Matches {
        let scoped = position.marks().iter().filter(|mark| !mark.is_exception).map(|mark| mark.rule);
        let holds = |id: &RuleId| {
            rules.get(*id).is_some_and(|rule| {
                // An allow opens a socket only by naming it.
                let names_it = capability != Capability::Network || !rule.allows() || rule.scope != Scope::Everywhere;
                rule.capabilities.contains(capability)
                    && names_it
                    && !position.marks().contains(&Mark { rule: *id, is_exception: true })
                    && !rule.except.contains(&Scope::Everywhere)
            })
        };
        scoped.chain(self.unscoped(capability).iter().copied()).filter(holds).collect()
    }

    fn candidates(&self, family: Family, target: &Target) -> Matches {
        let mut found = Matches::new();
        let mut add = |ids: &Vec<RuleId>| found.extend_from_slice(ids);
        match target {
            Target::Endpoint(Endpoint { host, .. }) => {
                if let Host::Name(name) = host {
                    self.hosts.find(name.as_ref(), &mut add);
                }
                if let Some(address) = host.known_address() {
                    let ranges = self.prefix_lengths.iter().filter_map(|length| IpNet::new(address, *length).ok());
                    ranges.filter_map(|range| self.networks.get(&range.trunc())).for_each(&mut add);
                }
                add(&self.other_network);
            }
            Target::Listen(_) | Target::AbstractSocket(_) => add(&self.other_network),
            Target::Command(command) => {
                self.commands.find(command.name().as_ref(), |by_word| {
                    command.first_words().for_each(|first| by_word.find(first.as_ref(), &mut add));
                });
            }
            Target::Name(name) => {
                let name = if family.keeps_case() { name.clone() } else { name.to_lowercase() };
                if let Some(names) = self.names.get(&family) {
                    names.find(if family == Family::Db { table::own_name(&name) } else { &name }.as_ref(), add);
                }
            }
            Target::Unseen | Target::File(_) | Target::Within(_) | Target::Socket(_) => {}
        }
        found
    }
}
