//! The way in: a list of definitions to their classifications, through a cache.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::builtin;
use crate::cache::{Cache, Digest};
use crate::classification::Classification;
use crate::definition::Definition;
use crate::group::Group;
use crate::infer::Weights;
use crate::reading::split_name;

/// Written by `examples/train`.
static WEIGHTS: &[u8] = include_bytes!("../data/weights.bin");

/// Classifies tools, and remembers its latest answers.
#[derive(Debug, Default)]
pub struct Classifier {
    cache: Mutex<Cache>,
}

impl Classifier {
    /// Classifies each tool, in order.
    ///
    /// Tools with the same `server` are siblings, and each is read in the light of the rest. Those with none are too,
    /// except that an agent's built-in tools stand alone, and a name such as `mcp__github__get_me` gives a server.
    pub fn classify(&self, tools: &[Definition]) -> Vec<Arc<Classification>> {
        let mut answers = Vec::with_capacity(tools.len());
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (place, tool) in tools.iter().enumerate() {
            match builtin::matching(tool) {
                Some(known) => answers.push((place, Arc::new(known))),
                None => {
                    groups.entry(tool.server.as_deref().or(split_name(&tool.name).0)).or_default().push((place, tool))
                }
            }
        }
        for group in groups.into_values() {
            let (places, tools): (Vec<usize>, Vec<_>) = group.into_iter().unzip();
            answers.extend(places.into_iter().zip(self.classify_siblings(&tools).iter().cloned()));
        }
        answers.sort_by_key(|(place, _)| *place);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    fn classify_siblings(&self, tools: &[&Definition]) -> Arc<[Arc<Classification>]> {
        let digest = Digest::of(tools);
        if let Some(answers) = self.cache().get(digest) {
            return answers;
        }
        // The weights are built in, and every test of a classification shows that they can be read.
        let weights = Weights::read(WEIGHTS).unwrap_or_default();
        let answers: Arc<[_]> = Group::of(tools.iter().copied()).classify(&weights).into_iter().map(Arc::new).collect();
        self.cache().insert(digest, Arc::clone(&answers));
        answers
    }

    /// No entry is ever half made, so a cache whose last user panicked is still sound.
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outputs::outputs;
    use crate::roles::ROLES;

    #[test]
    fn the_weights_have_an_output_for_each_role_and_capability() {
        let weights = Weights::read(WEIGHTS).unwrap();
        let last = outputs().flat_map(|of| of.action.into_iter().flatten()).max().unwrap();
        assert_eq!(weights.arguments.predict(&[]).logits.len(), ROLES.len());
        assert_eq!(weights.tools.predict(&[]).logits.len(), last + 1);
    }

    #[test]
    fn weights_that_are_cut_short_are_not_read() {
        assert!([0, 15, 100, WEIGHTS.len() - 4].iter().all(|length| Weights::read(&WEIGHTS[..*length]).is_none()));
    }
}
