//! How answers compare with labels.

use std::collections::BTreeSet;
use std::fmt;

use pinfold_classify::training::ROLES;
use pinfold_classify::{Argument, Classification, Role};

use crate::corpus::{Labelled, plain};

#[derive(Default)]
pub struct Score(pub Vec<(Labelled, Classification)>);

type Facts = BTreeSet<String>;

fn labelled(tool: &Labelled) -> Facts {
    let roles = tool.roles.iter().map(|(pointer, role)| fact(role, pointer));
    tool.capabilities.iter().cloned().chain(roles).collect()
}

fn found(answer: &Classification) -> Facts {
    let roles = answer.arguments.iter().filter_map(|argument| Some(fact(argument.role.label()?, &argument.pointer)));
    answer.capabilities.iter().map(ToString::to_string).chain(roles).collect()
}

fn fact(role: &str, pointer: &str) -> String {
    format!("{}={}", role.split(':').next().unwrap_or(role), plain(pointer))
}

fn is_capability(fact: &str) -> bool {
    !fact.contains('=')
}

fn is_exact((tool, answer): &(Labelled, Classification)) -> bool {
    labelled(tool).symmetric_difference(&found(answer)).all(|fact| !is_capability(fact))
}

/// Each path that was found and whose label says what is done to it, and whether the answer agrees. A tool that works
/// in a folder reads it.
fn path_uses((tool, answer): &(Labelled, Classification)) -> impl Iterator<Item = (&Argument, bool)> {
    answer.arguments.iter().filter_map(|argument| {
        let label = tool.roles.get(plain(&argument.pointer)).filter(|label| label.starts_with("path:"))?;
        let found = if argument.role == Role::WorkingFolder { "path:read" } else { argument.role.label()? };
        Some((argument, label == found))
    })
}

fn ratio(part: usize, whole: usize) -> f32 {
    part as f32 / whole.max(1) as f32
}

impl Score {
    /// The recall and the precision of the facts that `pick` keeps, as it names them.
    fn rates(&self, pick: impl Fn(&str) -> Option<&str>) -> (f32, f32) {
        let (mut hits, mut true_facts, mut found_facts) = (0, 0, 0);
        for (tool, answer) in &self.0 {
            let picked =
                |facts: Facts| -> Facts { facts.iter().filter_map(|fact| pick(fact)).map(Into::into).collect() };
            let (truth, found) = (picked(labelled(tool)), picked(found(answer)));
            hits += truth.intersection(&found).count();
            true_facts += truth.len();
            found_facts += found.len();
        }
        (ratio(hits, true_facts), ratio(hits, found_facts))
    }

    /// A line for each tool that has a fact wrong.
    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|scored @ (tool, answer)| {
            let (truth, found) = (labelled(tool), found(answer));
            let missed = truth.difference(&found).map(|fact| format!(" -{fact}"));
            let misused = path_uses(scored)
                .filter(|(_, is_right)| !is_right)
                .map(|(argument, _)| format!(" ~{}={}", argument.role.label().unwrap_or_default(), argument.pointer));
            let wrong: String =
                missed.chain(found.difference(&truth).map(|fact| format!(" +{fact}"))).chain(misused).collect();
            let server = tool.definition.server.as_deref().unwrap_or_default();
            (!wrong.is_empty()).then(|| format!("{server}/{} ({:.2}){wrong}", tool.definition.name, answer.confidence))
        })
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (recall, precision) = self.rates(|fact| is_capability(fact).then_some(fact));
        let f1 = 2.0 * recall * precision / (recall + precision);
        writeln!(f, "{} tools, micro-F1 {f1:.3}", self.0.len())?;
        write!(f, "  recall/precision:")?;
        for name in ["network", "exec", "file"] {
            let (recall, precision) = self.rates(|fact| fact.split('.').next().filter(|family| *family == name));
            write!(f, " {name} {recall:.2}/{precision:.2}")?;
        }
        for role in ROLES {
            let (recall, precision) =
                self.rates(|fact| fact.split_once('=').filter(|(name, _)| *name == role).map(|(_, at)| at));
            write!(f, " {role} {recall:.2}/{precision:.2}")?;
        }

        let uses: Vec<bool> = self.0.iter().flat_map(path_uses).map(|(_, is_right)| is_right).collect();
        if !uses.is_empty() {
            let right = ratio(uses.iter().filter(|is_right| **is_right).count(), uses.len());
            write!(f, "\n  read, written or deleted as labelled: {right:.2} of {} paths", uses.len())?;
        }

        write!(f, "\n  confidence -> all capabilities right:")?;
        for band in [0.0..0.3, 0.3..0.5, 0.5..0.7, 0.7..0.9, 0.9..1.1] {
            let tools: Vec<_> = self.0.iter().filter(|(_, answer)| band.contains(&answer.confidence)).collect();
            let claimed = tools.iter().map(|(_, answer)| answer.confidence).sum::<f32>() / tools.len().max(1) as f32;
            let right = ratio(tools.iter().filter(|tool| is_exact(tool)).count(), tools.len());
            write!(f, " {claimed:.2}->{right:.2} ({})", tools.len())?;
        }
        let doubted: Vec<_> = self.0.iter().filter(|(_, answer)| !answer.doubts.is_empty()).collect();
        let founded = doubted
            .iter()
            .filter(|(tool, answer)| answer.doubts.iter().any(|doubt| tool.capabilities.contains(&doubt.to_string())));
        let (share, founded) = (ratio(doubted.len(), self.0.len()), ratio(founded.count(), doubted.len()));
        write!(f, "\n  doubts on {:.1}% of tools, {:.0}% of them with reason", share * 100.0, founded * 100.0)
    }
}
