//! What a gateway tells the `pinfold run` that it has put round a command, so that the call is judged as one.
//!
//! It is `RULES[.yes][.tSCORE][.aTRIGGER…]`: digests of the rules and of the triggers that the agent has had, whether a
//! person has approved the call, and the agent's trust. It needs no signature, since it speaks only for the workspace's
//! policy, which whoever starts `pinfold run` can replace with `--policy`.

use pinfold_policy::{Caller, Had, Past, Policy, Verdict};
use pinfold_store::digest;

use crate::error::Error;
use crate::review::{Case, Review};

#[derive(Clone, Debug, Default)]
pub(crate) struct Voucher {
    is_approved: bool,
    past: Past,
}

fn short<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    digest(parts).chars().take(12).collect()
}

impl Voucher {
    pub(crate) fn write(policy: &Policy, agent: &str, review: &Review) -> String {
        let mut parts = vec![short(policy.rules_of(agent))];
        parts.extend(review.decision.approval.as_ref().map(|_| "yes".to_owned()));
        parts.extend(review.past.scores.iter().filter(|(layer, _)| *layer == 0).map(|(_, score)| format!("t{score}")));
        let had = review.past.had.iter();
        parts.extend(
            had.map(|(trigger, had)| format!("{}{}", if *had == Had::Surely { 'A' } else { 'a' }, short([trigger]))),
        );
        parts.join(".")
    }

    /// Refuses a policy whose sandbox wouldn't hold the rules that the gateway has counted on.
    pub(crate) fn read(text: &str, policy: &Policy, agent: &str) -> Result<Self, Error> {
        let (mut parts, mut voucher) = (text.split('.'), Self::default());
        if parts.next() != Some(&short(policy.rules_of(agent))) {
            return Err(Error::Input(format!(
                "the gateway has other rules for `{agent}` than {} has here, so nothing was run; give both the same",
                policy.layer_names().next().unwrap_or_default()
            )));
        }
        for part in parts {
            let unknown = || Error::Input(format!("the gateway says `{part}`, which means nothing here; upgrade"));
            match part.split_at_checked(1).ok_or_else(unknown)? {
                ("y", "es") => voucher.is_approved = true,
                ("t", score) => voucher.past.scores.push((0, score.parse().map_err(|_| unknown())?)),
                // One of the gateway's own user's is unknown here.
                (how @ ("a" | "A"), named) => voucher.past.had.extend(
                    (policy.triggers().find(|trigger| short([trigger]) == named))
                        .map(|trigger| (trigger.to_owned(), if how == "A" { Had::Surely } else { Had::Perhaps })),
                ),
                _ => return Err(unknown()),
            }
        }
        Ok(voucher)
    }

    pub(crate) fn add_to(&self, past: &mut Past) {
        past.had.extend(self.past.had.iter().cloned());
        past.scores.extend(&self.past.scores);
    }

    /// Lifts an `ask` that has been approved at the gateway, unless it is this machine's user's own.
    pub(crate) fn settle(&self, policy: &Policy, case: Case<'_>, review: &mut Review) {
        let judge = policy.judge(Caller { past: &review.past, ..case.caller });
        let is_the_users = review.question.effects.iter().any(|effect| judge.user_forbids(effect))
            || !review.question.is_whole && policy.layer_names().count() > 1;
        if self.is_approved && review.decision.verdict == Verdict::Ask && !is_the_users {
            review.decision.verdict = Verdict::Allow;
            "a person has approved this call at the gateway".clone_into(&mut review.decision.reason);
        }
    }
}
