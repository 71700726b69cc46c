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
    /// The [`mark`] of each start's last bytes.
    tails: [u64; 256],
}

/// No start is shorter. Two bytes wouldn't do to rule one out, since the likes of `er` are everywhere.
const TAIL: usize = 3;

/// A word's number and a bit in that word, which few other tails share.
fn mark([a, b, c]: [u8; TAIL]) -> (usize, u64) {
    let hash = u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> 18;
    (hash as usize / 64, 1 << (hash % 64))
}

pub(super) static FORMS: LazyLock<Forms> = LazyLock::new(|| {
    let mut forms = Forms { all: Vec::new(), starts: vec![Vec::new(); 256], tails: [0; 256] };
    for line in include_str!("forms.txt").lines().filter(|line| !line.starts_with('#')) {
        let (columns, flags) = line.rsplit_once(" |").unwrap_or_default();
        let [kind, starts, source] = *columns.splitn(3, " | ").collect::<Vec<_>>() else { continue };
        for start in starts.split(' ') {
            let (word, bit) = mark(start.as_bytes().last_chunk().copied().unwrap_or_default());
            forms.tails.get_mut(word).into_iter().for_each(|word| *word |= bit);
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
        let may_end = |tail: &[u8; TAIL]| {
            let (word, bit) = mark(*tail);
            self.tails.get(word).is_some_and(|word| word & bit != 0)
        };
        let first = (at + 1).saturating_sub(TAIL);
        let skipped = text.get(first..).unwrap_or_default().array_windows().position(may_end);
        skipped.map_or(text.len(), |skipped| first + skipped + TAIL)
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

    #[test]
    fn no_start_is_skipped_wherever_it_stands() {
        for (start, before) in FORMS.starts.iter().flatten().flat_map(|it| ["", " ", "  ", "a b "].map(|b| (it.0, b))) {
            let (text, end) = (format!("{before}{start} and more"), before.len() + start.len());
            assert!((0..end).all(|at| (at + 1..=end).contains(&FORMS.next_after(text.as_bytes(), at))), "{text}");
        }
    }
}
