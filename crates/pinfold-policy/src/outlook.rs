//! What a policy would do to a tool, before any call of it is seen.

use serde::Serialize;

use crate::capability::Capability;
use crate::decision::{RuleRef, Verdict};
use crate::effect::{Conduct, Effect};
use crate::judge::Judge;
use crate::rule::Rule;
use crate::scope::Scope;

/// The verdicts that a tool's calls can get. Where the two differ, the arguments decide.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Outlook {
    /// No call fares better.
    pub mildest: Verdict,
    /// No call fares worse, short of touching pinfold's own files.
    pub strictest: Verdict,
    /// The rule or setting behind `mildest`, or if that is `allow` behind `strictest`.
    pub rule: Option<RuleRef>,
}

impl Outlook {
    /// That of a tool whose calls all fare alike.
    #[doc(hidden)]
    pub fn only(verdict: Verdict, rule: Option<RuleRef>) -> Self {
        Self { mildest: verdict, strictest: verdict, rule: rule.filter(|_| verdict != Verdict::Allow) }
    }
}

/// What a tool's calls do.
#[derive(Debug, Default)]
pub struct Prospects {
    /// What every call does, whatever its arguments.
    pub fixed: Conduct,
    /// What every call does, to a target that it chooses.
    pub always: Vec<Capability>,
    /// What a call may do.
    pub sometimes: Vec<Capability>,
}

/// A verdict, with what it rests on.
type Bound = (Verdict, Option<RuleRef>);

impl<'a> Judge<'a> {
    /// The range of verdicts on the calls of the caller's tool.
    pub fn outlook(&self, prospects: &Prospects) -> Outlook {
        let (mut mildest, mut strictest) = (Vec::new(), Vec::new());
        let tool = self.caller.tool.unwrap_or_default();
        let named = Effect::tool(tool);
        let mut always = prospects.always.clone();
        let opaque = self.opaque();
        let opaque = (opaque.verdict, self.explain(&opaque, None, &prospects.fixed).rule);
        mildest.extend(prospects.fixed.opaque.iter().map(|_| opaque.clone()));
        strictest.extend(prospects.sometimes.contains(&Capability::Exec).then_some(opaque));
        for (effect, _) in &prospects.fixed.effects {
            let rules = || self.possible(self.policy.index.of(effect.capability));
            match rules().any(|rule| rule.when.is_some() || rule.after.is_some()) {
                true => always.push(effect.capability),
                false => {
                    let finding = self.find_as_part(effect, &prospects.fixed);
                    mildest.push((finding.verdict, self.explain(&finding, None, &prospects.fixed).rule));
                }
            }
        }
        for (at, layer) in self.policy.layers.iter().enumerate() {
            let unlisted = layer.agents.as_ref().filter(|_| layer.agent(self.caller.agent).is_none());
            mildest.extend(unlisted.map(|agents| (Verdict::Deny, Some(agents.place.cite("[agents]")))));
            mildest.extend(self.unlisted_tool(layer, tool).map(|list| (Verdict::Deny, Some(list.cite("allow_tools")))));
            for block in layer.tool(tool) {
                strictest.extend(block.schema.iter().map(|schema| (Verdict::Deny, Some(schema.place.cite("schema")))));
                strictest.extend(block.require.iter().map(|r| (Verdict::Deny, Some(r.place.cite(&r.value.text)))));
            }
            let cited = layer.default.as_ref().map(|d| d.place.cite(format!("default = \"{}\"", d.value)));
            let default = (layer.default(), cited);
            let own = |ids| self.possible(ids).filter(|rule| rule.layer == Some(at)).collect::<Vec<_>>();
            let matches = self.policy.index.matches(&self.policy.rules, &named);
            let (low, high) = range(&own(&matches), (Verdict::Allow, None), |_| true);
            mildest.push(low);
            strictest.push(high);
            for capability in always.iter().chain(&prospects.sometimes) {
                let is_whole = |rule: &Rule| rule.scope == Scope::Everywhere && rule.except.is_empty();
                let (low, high) = range(&own(self.policy.index.of(*capability)), default.clone(), is_whole);
                mildest.extend(always.contains(capability).then_some(low));
                strictest.push(high);
            }
        }
        let worst = |bounds: Vec<Bound>| bounds.into_iter().rev().max_by_key(|(verdict, _)| *verdict);
        let low = worst(mildest).unwrap_or((Verdict::Allow, None));
        let high = worst([vec![low.clone()], strictest].concat()).unwrap_or(low.clone());
        let rule = if low.0 == Verdict::Allow { high.1.filter(|_| high.0 != Verdict::Allow) } else { low.1 };
        Outlook { mildest: low.0, strictest: high.0, rule }
    }

    /// Those among `ids` that are in force for some arguments.
    fn possible(&self, ids: &[usize]) -> impl Iterator<Item = &'a Rule> {
        ids.iter().filter_map(|id| self.rule(*id)).filter(|rule| self.is_in_group(rule))
    }
}

/// The mildest and the strictest that these rules can say. One that `covers` every target always has its say.
fn range(rules: &[&Rule], default: Bound, covers: impl Fn(&Rule) -> bool) -> (Bound, Bound) {
    let bound = |rule: &&Rule| (rule.verdict, rule.cite());
    let sure = rules
        .iter()
        .rev()
        .filter(|rule| rule.when.is_none() && rule.after.is_none() && covers(rule))
        .max_by_key(|rule| rule.verdict);
    let all = || rules.iter().map(bound).chain(sure.is_none().then(|| default.clone()));
    let low = sure.map(bound).or_else(|| all().min_by_key(|(verdict, _)| *verdict));
    let high = all().min_by_key(|(verdict, _)| std::cmp::Reverse(*verdict));
    (low.unwrap_or(default.clone()), high.unwrap_or(default))
}
