//! The verdicts on what a call doesn't show: unseen targets, the entries of a tree, and opaque programs.

use crate::capability::Capability;
use crate::command::Command;
use crate::decision::Verdict;
use crate::effect::Effect;
use crate::judge::{Finding, Ground, Judge};
use crate::layer::Layer;
use crate::rule::{Rule, Standing};
use crate::scope::Scope;

impl Finding<'_> {
    /// The finding on an effect that the call only might have.
    pub(crate) fn if_it_happens(self) -> Self {
        match self.ground {
            _ if self.verdict == Verdict::Allow => self,
            Ground::Rule(rule) => Self { verdict: Verdict::Ask, ground: Ground::Possible(Some(rule)) },
            Ground::Default(_) => Self { verdict: Verdict::Ask, ground: Ground::Possible(None) },
            _ => self,
        }
    }
}

impl<'a> Judge<'a> {
    /// The verdict on a program about which nothing is known.
    pub(crate) fn opaque(&self) -> Finding<'a> {
        let confining =
            self.policy.layers.iter().enumerate().filter(|(at, _)| !self.caller.sandboxed && self.confines(*at));
        let findings = confining.map(|(_, layer)| Finding {
            verdict: layer.unconfined.as_ref().map_or(Verdict::Ask, |written| written.value),
            ground: Ground::Unconfined(layer),
        });
        findings.fold(self.unless_trusted(), Finding::or_stricter)
    }

    /// An agent that may only read starts nothing that could do more, short of a sandbox.
    pub(crate) fn unless_trusted(&self) -> Finding<'a> {
        let mut rules = self.policy.index.of(Capability::FileWrite).iter().filter_map(|id| self.rule(*id));
        let rule =
            rules.find(|rule| rule.standing == Standing::Trust && self.is_in_group(rule) && !self.caller.sandboxed);
        rule.map_or(Finding::UNOPPOSED, |rule| Finding { verdict: Verdict::Deny, ground: Ground::Rule(rule) })
    }

    /// An entry of a tree that is forbidden in itself makes the call an `ask`, unless a sandbox keeps it closed.
    pub(crate) fn within(&self, entry: Finding<'a>) -> Finding<'a> {
        match entry.ground {
            _ if entry.verdict == Verdict::Allow => entry,
            _ if self.caller.sandboxed => Finding { verdict: Verdict::Allow, ground: Ground::Sandbox },
            Ground::Rule(rule) => Finding { verdict: Verdict::Ask, ground: Ground::Within(Some(rule)) },
            _ => Finding { verdict: Verdict::Ask, ground: Ground::Within(None) },
        }
    }

    /// A deny or an ask that would match `command` if the words that aren't known yet turned out so.
    pub(crate) fn unseen_words(&self, command: &Command, at: usize) -> Option<Finding<'a>> {
        if !command.readings().iter().flatten().any(Option::is_none) {
            return None;
        }
        let might = |scope: &Scope| matches!(scope, Scope::Command(pattern) if pattern.might_match(command));
        let rule = self.in_force(Capability::Exec, at).find(|rule| !rule.allows() && might(&rule.scope))?;
        Some(Finding { verdict: Verdict::Ask, ground: Ground::Doubt(Some(rule)) })
    }

    /// An unseen target gets at least `ask` wherever a rule could forbid it, unless a sandbox holds it to that rule.
    pub(crate) fn unseen(
        &self,
        effect: &Effect,
        settled: Option<&'a Rule>,
        at: usize,
        layer: &'a Layer,
    ) -> Finding<'a> {
        let capability = effect.capability;
        // Pinfold's own files raise a doubt only where an opaque program would, and never about mere reading.
        let guards_count = capability != Capability::FileRead && capability.is_enforced() && self.confines(at);
        let rules = || self.in_force(capability, at).filter(|rule| rule.layer.is_some() || guards_count);
        let base = match settled {
            Some(rule) => Finding { verdict: rule.verdict, ground: Ground::Rule(rule) },
            None if capability.is_label() => Finding::UNOPPOSED,
            None => Finding { verdict: layer.default(), ground: Ground::Default(layer) },
        };
        let exact = |rule: &Rule| rule.except.is_empty() && rule.when.as_ref().is_none_or(|when| !when.sees_effect);
        let doubt = match settled {
            // Something stricter, or a hole in the allow itself, might hold the target.
            _ if base.verdict == Verdict::Allow => {
                rules().find(|rule| !rule.allows()).or(settled.filter(|rule| !exact(rule)))
            }
            // A hole in the deny might hold it, unless another leaves none.
            Some(rule) => {
                let whole = |other: &Rule| other.scope == Scope::Everywhere && exact(other);
                (!rules().any(|other| other.verdict == rule.verdict && whole(other))).then_some(rule)
            }
            // Something milder than the default might hold it.
            None => rules().find(|rule| rule.layer.is_some() && rule.verdict < base.verdict),
        };
        match doubt {
            None => base,
            Some(_) if self.caller.sandboxed && capability.is_enforced() => {
                Finding { verdict: Verdict::Allow, ground: Ground::Sandbox }
            }
            Some(rule) => {
                let cited = (base.verdict == Verdict::Allow || settled.is_some()).then_some(rule);
                Finding { verdict: Verdict::Ask, ground: Ground::Doubt(cited) }
            }
        }
    }

    /// Whether a layer forbids any file or network access.
    fn confines(&self, at: usize) -> bool {
        let open_by_default = self.policy.layers.get(at).is_some_and(|layer| layer.default() == Verdict::Allow);
        Capability::ALL.iter().filter(|capability| capability.is_enforced()).any(|capability| {
            let rules = || self.in_force(*capability, at).filter(|rule| rule.layer.is_some());
            let open = open_by_default || rules().any(|rule| rule.scope == Scope::Everywhere && rule.except.is_empty());
            !open || rules().any(|rule| !rule.allows())
        })
    }
}
