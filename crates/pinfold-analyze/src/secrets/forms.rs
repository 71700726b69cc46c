//! Reads the table of well-known secrets. A form is compiled when its start is first seen.

use std::sync::{LazyLock, OnceLock};

use pinfold_policy::SecretPattern;

pub(super) struct Form {
    pub kind: &'static str,
    pub is_login: bool,
    pub is_for_the_log: bool,
    starts_a_word: bool,
    source: &'static str,
    rest: OnceLock<Option<SecretPattern>>,
}

pub(super) struct Forms {
    pub all: Vec<Form>,
    /// Each start and its form's number, under its last byte.
    starts: Vec<Vec<(&'static str, usize)>>,
    /// Under each last byte, the bytes that come before it in some start, as [`bit`]s.
    pairs: [u64; 256],
}

fn bit(byte: u8) -> u64 {
    1 << (byte % 64)
}

pub(super) static FORMS: LazyLock<Forms> = LazyLock::new(|| {
    let mut forms = Forms { all: Vec::new(), starts: vec![Vec::new(); 256], pairs: [0; 256] };
    for line in include_str!("forms.txt").lines().filter(|line| !line.starts_with('#')) {
        let (columns, flags) = line.rsplit_once(" |").unwrap_or_default();
        let [kind, starts, source] = *columns.splitn(3, " | ").collect::<Vec<_>>() else { continue };
        for start in starts.split(' ') {
            let mut backwards = start.bytes().rev();
            let pair = backwards.next().and_then(|last| forms.pairs.get_mut(usize::from(last)));
            pair.into_iter().for_each(|pair| *pair |= backwards.next().map_or(u64::MAX, bit));
            let bucket = start.bytes().last().and_then(|last| forms.starts.get_mut(usize::from(last)));
            bucket.into_iter().for_each(|bucket| bucket.push((start, forms.all.len())));
        }
        forms.all.push(Form {
            kind,
            is_login: flags.contains("login"),
            is_for_the_log: flags.ends_with(" log"),
            starts_a_word: flags.contains("word"),
            source,
            rest: OnceLock::new(),
        });
    }
    forms
});

impl Form {
    pub(super) fn rest(&self) -> Option<&SecretPattern> {
        self.rest.get_or_init(|| SecretPattern::new(self.source).ok()).as_ref()
    }
}

impl Forms {
    /// The first place after `at` at which a start may end, or else the end of `text`.
    pub(super) fn next_after(&self, text: &[u8], at: usize) -> usize {
        let may_end = |pair: &[u8]| match pair {
            [before, last] => self.pairs.get(usize::from(*last)).is_some_and(|all| all & bit(*before) != 0),
            _ => true,
        };
        let Some(rest) = at.checked_sub(1).and_then(|start| text.get(start..)) else { return at + 1 };
        rest.windows(2).position(may_end).map_or(text.len(), |skipped| at + 1 + skipped)
    }

    /// Whether any form starts in `text`.
    pub(super) fn has_a_start(&self, text: &[u8]) -> bool {
        let mut places = std::iter::successors(Some(0), |at| (*at < text.len()).then(|| self.next_after(text, *at)));
        places.any(|at| text.get(..at).and_then(|before| self.started_by(before)).is_some())
    }

    /// The number of the form whose start `text` ends in.
    pub(super) fn started_by(&self, text: &[u8]) -> Option<usize> {
        let fits = |(start, number): &&(&str, usize)| {
            // From the end, where nearly all differ within a few bytes.
            let has_it = start.bytes().rev().eq(text.iter().rev().take(start.len()).copied());
            has_it
                && (text.get(..text.len() - start.len()).is_some_and(ends_a_word)
                    || self.all.get(*number).is_some_and(|form| !form.starts_a_word))
        };
        self.starts.get(usize::from(*text.last()?))?.iter().find(fits).map(|(_, number)| *number)
    }
}

/// An escape ends one too: `\n`, `%20`, or a terminal's colour.
fn ends_a_word(text: &[u8]) -> bool {
    match text {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'[' | b'0'..=b'9', b'm' | b'K'] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_compiles() {
        assert_eq!(FORMS.all.len(), include_str!("forms.txt").lines().filter(|line| !line.starts_with('#')).count());
        FORMS.all.iter().for_each(|form| assert_eq!(SecretPattern::new(form.source).err(), None, "{}", form.kind));
    }
}
