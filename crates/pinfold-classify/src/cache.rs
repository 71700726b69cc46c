//! Recent answers, by the SHA-256 of the definitions that they rest on.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use sha2::{Digest as _, Sha256};

use crate::classification::Classification;
use crate::definition::Definition;

/// How many tools a generation holds before it is retired.
const GENERATION: usize = 4096;

type Answers = Arc<[Arc<Classification>]>;

/// The hash of a group of siblings. Each answer depends on them all, so they are kept and dropped together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digest([u8; 32]);

impl Digest {
    pub(crate) fn of(tools: &[&Definition]) -> Self {
        let mut hasher = io::BufWriter::new(Hasher(Sha256::new()));
        for Definition { name, server, description, input_schema, annotations, meta: _ } in tools {
            // JSON delimits the fields. Neither it nor the hasher can fail.
            let _ = serde_json::to_writer(&mut hasher, &(name, server, description, input_schema, annotations));
        }
        let (Hasher(hasher), rest) = hasher.into_parts();
        Self(hasher.chain_update(rest.unwrap_or_default()).finalize().into())
    }
}

struct Hasher(Sha256);

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Two generations: an entry that goes unused for a whole one is dropped.
#[derive(Debug, Default)]
pub(crate) struct Cache {
    young: HashMap<Digest, Answers>,
    young_tools: usize,
    old: HashMap<Digest, Answers>,
}

impl Cache {
    pub(crate) fn get(&mut self, digest: Digest) -> Option<Answers> {
        if let Some(answers) = self.old.remove(&digest) {
            self.insert(digest, answers);
        }
        self.young.get(&digest).cloned()
    }

    pub(crate) fn insert(&mut self, digest: Digest, answers: Answers) {
        if self.young_tools >= GENERATION {
            self.old = std::mem::take(&mut self.young);
            self.young_tools = 0;
        }
        self.young_tools += answers.len();
        self.young.insert(digest, answers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_lasts_only_while_it_is_used() {
        let generation: Answers = vec![Arc::default(); GENERATION].into();
        let [used, unused] = [Digest([0; 32]), Digest([1; 32])];
        let mut cache = Cache::default();
        cache.insert(used, Answers::default());
        cache.insert(unused, Answers::default());
        for round in 2..6 {
            cache.insert(Digest([round; 32]), Arc::clone(&generation));
            assert!(cache.get(used).is_some());
        }
        assert!(cache.get(unused).is_none());
    }
}
