//! `[limits]` and `[rates]`, and which of them hold for an agent.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::constraints::Author;
use crate::decision::RuleRef;
use crate::file::RateValue;
use crate::gateway::GATEWAY_WINDOW;
use crate::judge::{Judge, setting};
use crate::layer::Layer;
use crate::policy::Policy;
use crate::settings::Settings;
use crate::terms::{Budget, Rate, Resource, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Budget(Resource),
    FileSize,
    Memory,
    Output,
    OutputChars,
}

/// The two tables of a policy or a role.
#[derive(Clone, Debug, Default)]
pub(crate) struct Allowance {
    /// A window, or else the session.
    pub per: Option<Option<Duration>>,
    pub amounts: BTreeMap<Key, (u64, RuleRef)>,
    /// By the number of their watch.
    pub rates: BTreeMap<usize, (RateValue, RuleRef)>,
}

/// Who counts an agent's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    /// This machine, by the session unless the policy says otherwise.
    #[default]
    Local,
    /// The gateway, over a window.
    Gateway,
    /// A gateway has counted for the workspace, which leaves the user's own terms.
    BehindGateway,
}

/// The limits on one call, from `[limits]` and from its settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    /// Bytes in one file.
    pub max_file_size: Option<u64>,
    /// Bytes of memory.
    pub max_memory: Option<u64>,
    /// Bytes of output.
    pub max_output: Option<u64>,
    /// Characters of output.
    pub max_output_chars: Option<u64>,
}

impl Allowance {
    /// Each value that `other` sets replaces this one's.
    pub(crate) fn overlay(&mut self, other: &Self) {
        self.per = other.per.or(self.per);
        self.amounts.extend(other.amounts.clone());
        self.rates.extend(other.rates.clone());
    }
}

impl Layer {
    /// One for each role that the agent is given, or else the top-level one. All of them hold.
    fn allowances(&self, agent: &str) -> &[Allowance] {
        let of_roles = self.agent(agent).map(|agent| agent.allowances.as_slice());
        of_roles.filter(|all| !all.is_empty()).unwrap_or(std::slice::from_ref(&self.allowance))
    }
}

impl Policy {
    /// What is counted for `agent`, and how.
    pub fn terms(&self, agent: &str, counting: Counting) -> Terms {
        let (mut terms, usual) = (Terms::default(), (counting == Counting::Gateway).then_some(GATEWAY_WINDOW));
        for layer in self.layers.iter().skip(usize::from(counting == Counting::BehindGateway)) {
            let is_observed = layer.observed.is_some();
            for allowance in layer.allowances(agent) {
                terms.budgets.extend(allowance.amounts.iter().filter_map(|(key, (limit, written))| match *key {
                    Key::Budget(resource) => Some(Budget {
                        resource,
                        limit: *limit,
                        per: allowance.per.unwrap_or(usual),
                        written: written.clone(),
                        is_observed,
                    }),
                    _ => None,
                }));
                terms.rates.extend(allowance.rates.iter().filter_map(|(watch, (rate, written))| {
                    let on = self.watches.get(*watch)?.text().to_owned();
                    Some(Rate { on, limit: rate.calls, per: rate.per, written: written.clone(), is_observed })
                }));
            }
            // Trust would fall for calls that nothing has stopped, and bury the findings under its own.
            terms.trusts.extend(layer.trust.iter().filter(|_| !is_observed).map(|trust| trust.value.clone()));
        }
        terms
    }
}

impl Judge<'_> {
    /// The limits on the caller's call.
    pub fn caps(&self) -> Caps {
        self.caps_with(Author::Stranger)
    }

    /// The same, with those of the tool's definition only if its author is at least as trusted as `author`.
    pub(crate) fn caps_with(&self, author: Author) -> Caps {
        let least = |key, of_settings: fn(&Settings) -> Option<u64>| {
            let of_layer = |layer: &Layer| {
                let limits = layer.allowances(self.caller.agent).iter().filter_map(|it| Some(it.amounts.get(&key)?.0));
                limits.chain(setting(layer, &self.caller, of_settings)).min()
            };
            self.policy
                .layers
                .iter()
                .filter_map(|layer| of_layer(layer))
                .chain(self.constraints(author).and_then(of_settings))
                .min()
        };
        Caps {
            max_file_size: least(Key::FileSize, |settings| settings.max_file_size),
            max_memory: least(Key::Memory, |settings| settings.max_memory),
            max_output: least(Key::Output, |settings| settings.max_output),
            max_output_chars: least(Key::OutputChars, |_| None),
        }
    }
}
