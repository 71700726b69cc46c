//! A map from name patterns to values, searched by name.

use std::ffi::{OsStr, OsString};

use foldhash::HashMap;

use crate::scope::NamePattern;

/// Globs are filed under their longer fixed end, so a search tries only those that share that end with the name.
#[derive(Debug, Default)]
pub(crate) struct NameIndex<T> {
    literals: HashMap<OsString, T>,
    globs: Vec<(NamePattern, T)>,
    by_prefix: Affixes,
    by_suffix: Affixes,
}

#[derive(Debug, Default)]
struct Affixes {
    lengths: Vec<usize>,
    globs: HashMap<String, Vec<usize>>,
}

impl Affixes {
    fn bucket(&mut self, affix: &str) -> &mut Vec<usize> {
        if !self.lengths.contains(&affix.len()) {
            self.lengths.push(affix.len());
        }
        self.globs.entry(affix.to_owned()).or_default()
    }

    fn find<'a>(&'a self, cut: impl Fn(usize) -> Option<&'a str>) -> impl Iterator<Item = usize> {
        self.lengths.iter().filter_map(move |length| self.globs.get(cut(*length)?)).flatten().copied()
    }
}

impl<T: Default> NameIndex<T> {
    pub(crate) fn literal(&mut self, name: &OsStr) -> &mut T {
        self.literals.entry(name.to_owned()).or_default()
    }

    #[expect(clippy::indexing_slicing, reason = "buckets hold only positions in `globs`")]
    pub(crate) fn entry(&mut self, pattern: &NamePattern) -> &mut T {
        if let NamePattern::Literal(name) = pattern {
            return self.literal(name.as_ref());
        }
        let bucket = match pattern.affixes() {
            (prefix, suffix) if prefix.len() > suffix.len() => self.by_prefix.bucket(prefix),
            (_, suffix) => self.by_suffix.bucket(suffix),
        };
        let at = bucket.iter().copied().find(|at| self.globs[*at].0 == *pattern).unwrap_or_else(|| {
            bucket.push(self.globs.len());
            self.globs.push((pattern.clone(), T::default()));
            self.globs.len() - 1
        });
        &mut self.globs[at].1
    }
}

impl<T> NameIndex<T> {
    /// Calls `found` with the value of each pattern that matches `name`.
    pub(crate) fn find<'a>(&'a self, name: &OsStr, mut found: impl FnMut(&'a T)) {
        if let Some(value) = self.literals.get(name) {
            found(value);
        }
        if self.globs.is_empty() {
            return;
        }
        let name = name.to_string_lossy();
        let by_prefix = self.by_prefix.find(|length| name.get(..length));
        let by_suffix = self.by_suffix.find(|length| name.get(name.len().checked_sub(length)?..));
        for (glob, value) in by_prefix.chain(by_suffix).filter_map(|at| self.globs.get(at)) {
            if glob.matches(&name) {
                found(value);
            }
        }
    }

    pub(crate) fn literals(&self) -> impl Iterator<Item = (&OsStr, &T)> {
        self.literals.iter().map(|(name, value)| (name.as_os_str(), value))
    }

    pub(crate) fn globs(&self) -> &[(NamePattern, T)] {
        &self.globs
    }
}
