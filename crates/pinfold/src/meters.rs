//! What a call needs of its agent's locks, budgets and rates, and what it costs.

use std::cell::OnceCell;
use std::path::Path;

use pinfold_policy::{Capability, Conduct, Decision, Policy, Resource, Target, Terms, Verdict};
use pinfold_store::Meter;

use crate::memory::{Books, Stored};
use crate::review::{Case, Review};

/// What one meter is asked for.
pub(crate) struct Claim<'t> {
    pub meter: Meter<'t>,
    /// How much must be left. Where the cost isn't known yet, that is 1.
    needed: u64,
    /// What is charged before the call runs.
    pub cost: u64,
}

pub(crate) fn claims<'t>(terms: &'t Terms, case: Case<'_>, review: &Review) -> Vec<Claim<'t>> {
    let sandboxed = case.caller.sandboxed;
    let of_budget = |resource| {
        let on_files = |expected: fn(&Conduct) -> u64, is_any_write: bool| {
            let shown = review.shown(case);
            let mut writes = shown
                .effects
                .iter()
                .map(|(effect, _)| effect)
                .filter(|it| it.capability == Capability::FileWrite && !it.is_on_a_device());
            let is_hidden = shown.opaque.is_some() || writes.clone().any(|effect| effect.target == Target::Unseen);
            let (expected, has_write) = (expected(shown), writes.next().is_some());
            let least = u64::from(is_hidden || expected > 0 || is_any_write && has_write && shown.contents.is_empty());
            // A sandbox is charged when it exits, for what it has really done.
            (sandboxed || has_write || is_hidden)
                .then(|| if sandboxed { (least, 0) } else { (expected.max(least), expected) })
        };
        match resource {
            Resource::Calls => Some((1, 1)),
            Resource::FilesCreated => on_files(|shown| shown.new_files, false),
            Resource::BytesWritten => on_files(|shown| shown.contents.iter().sum(), true),
            _ => Some((1, 0)),
        }
    };
    let budgets = terms.budgets.iter().filter_map(|budget| Some((Meter::Budget(budget), of_budget(budget.resource)?)));
    let counted = OnceCell::new();
    let counts =
        |key| review.policy.counts_for(key, case.caller.tool, counted.get_or_init(|| on_the_host(case, review)));
    let rates = terms.rates.iter().filter(|rate| counts(&rate.on));
    let all = budgets.chain(rates.map(|rate| (Meter::Rate(rate), (1, 1))));
    all.map(|(meter, (needed, cost))| Claim { meter, needed, cost }).collect()
}

/// What is needed of each budget that is enforced, in order to have these amounts left.
pub(crate) fn for_amounts<'t>(terms: &'t Terms, amounts: &[(Resource, u64)]) -> Vec<Claim<'t>> {
    let needed =
        |resource| amounts.iter().find(|(its, amount)| *its == resource && *amount > 0).map(|(_, amount)| *amount);
    let budgets = terms.budgets.iter().filter(|budget| !budget.is_observed);
    budgets.filter_map(|it| Some(Claim { meter: Meter::Budget(it), needed: needed(it.resource)?, cost: 0 })).collect()
}

/// What a call shows, without what it does in a sandbox's own temporary folder.
fn on_the_host(case: Case<'_>, review: &Review) -> Conduct {
    let (mut shown, judge) = (review.shown(case).clone(), review.policy.judge(case.caller));
    let is_private =
        |path: &Path| case.caller.sandboxed && path.starts_with("/tmp") && !path.starts_with(review.policy.workspace());
    shown.trees.retain(|(_, root)| !is_private(root));
    shown.effects.retain(|(effect, _)| match &effect.target {
        Target::File(path) if is_private(path.as_path()) => {
            judge.verdict(effect) == Verdict::Allow && !judge.is_baseline(effect)
        }
        _ => true,
    });
    shown
}

/// The refusal by the meter that has the longest to wait, if any falls short.
pub(crate) fn shortage<'c>(
    claims: impl Iterator<Item = &'c Claim<'c>>,
    books: &mut Books<'_>,
) -> Stored<Option<Decision>> {
    let mut shortages = Vec::new();
    for claim in claims {
        shortages.extend(books.ledger()?.shortage(claim.meter, claim.needed)?);
    }
    let worst = shortages.into_iter().rev().max_by_key(|shortage| (shortage.wait.is_none(), shortage.wait));
    Ok(worst.map(|shortage| {
        let mut refusal = Decision::refusal(&shortage.reason);
        refusal.retry_after_ms = shortage.wait.and_then(|wait| wait.as_millis().try_into().ok());
        refusal.rule = Some(shortage.rule);
        refusal
    }))
}

/// The refusal of a tool that has failed too often.
pub(crate) fn lock(terms: &Terms, tool: &str, books: &mut Books<'_>) -> Stored<Option<Decision>> {
    for trust in &terms.trusts {
        if books.ledger()?.is_locked(trust, tool)? {
            let (rule, window) = (&trust.written, pinfold_policy::show_duration(trust.lock_window));
            let why = format!("it failed {} times within {window}", trust.lock_after);
            let mut refusal = Decision::refusal(&format!(
                "the tool `{tool}` is locked by {rule}: {why}; the operator can unlock it with `pinfold reset`"
            ));
            refusal.rule = Some(rule.clone());
            return Ok(Some(refusal));
        }
    }
    Ok(None)
}

/// The refusal of a text that is too large for one file.
pub(crate) fn oversize(policy: &Policy, case: Case<'_>, conduct: &Conduct) -> Option<Decision> {
    let largest = conduct.contents.iter().copied().max()?;
    let limit = policy.judge(case.caller).caps().max_file_size.filter(|limit| largest > *limit)?;
    Some(Decision::refusal(&format!(
        "this call is denied by `max_file_size`: it writes {largest} bytes to a file, and {limit} is the most"
    )))
}
