//! Finds secrets in text, and redacts them from a stream. However a stream is cut into chunks, the result is the same.

mod forms;

use std::collections::HashMap;
use std::sync::Arc;

use pinfold_policy::SecretPattern;
use regex_automata::Anchored;
use regex_automata::hybrid::dfa::Cache;
use regex_automata::util::start;

use self::forms::FORMS;

/// What stands in a secret's place.
pub const REDACTED: &str = "[REDACTED]";
/// The longest secret, and so the most that is held back, in bytes.
const MAX_SECRET: usize = 32 << 10;
/// After a match has failed this far in, its pattern isn't tried again until near there. That keeps the time linear.
const LONG_WAY: usize = 256;
/// How much is kept of what has been passed on, to see the start of a form.
const CONTEXT: usize = 64;

/// What counts as a secret.
#[derive(Clone, Debug)]
pub struct Secrets {
    has_known_forms: bool,
    is_for_the_log: bool,
    own: Arc<[SecretPattern]>,
}

/// Redacts one stream.
pub struct Redactor {
    secrets: Secrets,
    /// Some context, then from `passed` on what is held back.
    buffer: Vec<u8>,
    passed: usize,
    /// How many bytes of the stream came before the buffer.
    dropped: usize,
    /// By the number of a form, or after those of an own pattern: its cache, and where to try it again.
    matchers: HashMap<usize, (Cache, usize)>,
    /// The kind of the first that was found.
    found: Option<&'static str>,
    /// Whether the forms that a call may send are passed over, so that they hide no other.
    skips_logins: bool,
}

enum Attempt {
    /// More text could change the answer.
    Undecided,
    Secret(usize),
    Plain,
}

/// Whether percent-decoding would change it.
fn is_encoded(text: &str) -> bool {
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    memchr::memchr_iter(b'%', text.as_bytes()).any(|at| text.as_bytes().get(at + 1..at + 3).is_some_and(is_hex))
}

impl Secrets {
    /// The user's own patterns, with or without the well-known forms.
    pub fn new(has_known_forms: bool, own: &[SecretPattern]) -> Self {
        Self { has_known_forms, is_for_the_log: false, own: own.into() }
    }

    /// Those and every well-known form, with a password that a command spells out.
    pub fn for_the_log(own: &[SecretPattern]) -> Self {
        Self { is_for_the_log: true, ..Self::new(true, own) }
    }

    /// Whether nothing counts.
    pub fn is_empty(&self) -> bool {
        !self.has_known_forms && self.own.is_empty()
    }

    /// Starts on a stream.
    pub fn redactor(&self) -> Redactor {
        Redactor {
            secrets: self.clone(),
            buffer: Vec::new(),
            passed: 0,
            dropped: 0,
            matchers: HashMap::new(),
            found: None,
            skips_logins: false,
        }
    }

    /// Whether nothing in `text` even starts like a secret, which is quick to tell and true of most.
    pub fn are_surely_absent(&self, text: &str) -> bool {
        self.own.is_empty() && (!self.has_known_forms || !is_encoded(text) && !FORMS.has_a_start(text.as_bytes()))
    }

    /// `text` without its secrets. A word that is one when percent-decoded goes whole.
    pub fn redact(&self, text: &str) -> String {
        if self.are_surely_absent(text) {
            return text.to_owned();
        }
        let clean = String::from_utf8(self.redactor().pass(text.as_bytes(), true));
        let clean = clean.unwrap_or_else(|cut| String::from_utf8_lossy(cut.as_bytes()).into_owned());
        if !is_encoded(&clean) || self.find(&clean).is_none() {
            return clean;
        }
        let ends_word = |c: char| !c.is_ascii_alphanumeric() && !"%_-.+".contains(c);
        let pieces = clean.split_inclusive(ends_word).flat_map(|piece| {
            let (word, end) = piece.split_at(piece.trim_end_matches(ends_word).len());
            [if is_encoded(word) && self.find(word).is_some() { REDACTED } else { word }, end]
        });
        pieces.collect()
    }

    /// What kind of secret `text` holds that no call may send, as it stands or percent-encoded.
    pub fn find(&self, text: &str) -> Option<&'static str> {
        if self.are_surely_absent(text) {
            return None;
        }
        let mut redactor = Redactor { skips_logins: true, ..self.redactor() };
        redactor.pass(text.as_bytes(), true);
        if is_encoded(text) {
            redactor
                .pass(&[b' '].into_iter().chain(percent_encoding::percent_decode_str(text)).collect::<Vec<_>>(), true);
        }
        redactor.found
    }
}

impl Redactor {
    /// Takes the next chunk, and gives all that is sure not to be the start of a secret.
    pub fn pass(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        self.buffer.extend(chunk);
        let (mut clean, mut at) = (Vec::with_capacity(chunk.len()), self.passed);
        while at < self.buffer.len() {
            match self.attempt_all(at, is_last) {
                Attempt::Undecided => break,
                Attempt::Plain if self.secrets.own.is_empty() => at = FORMS.next_after(&self.buffer, at),
                Attempt::Plain => at += 1,
                Attempt::Secret(end) => {
                    clean.extend(self.buffer.get(self.passed..at).unwrap_or_default());
                    clean.extend(REDACTED.as_bytes());
                    (self.passed, at) = (end, end);
                }
            }
        }
        clean.extend(self.buffer.get(self.passed..at).unwrap_or_default());
        let old = at.saturating_sub(CONTEXT);
        self.buffer.drain(..old);
        (self.passed, self.dropped) = (at - old, self.dropped + old);
        clean
    }

    /// The kind of the first secret that it has redacted.
    pub fn found(&self) -> Option<&'static str> {
        self.found
    }

    /// The longest secret that starts at `at`.
    fn attempt_all(&mut self, at: usize, is_last: bool) -> Attempt {
        let known =
            self.buffer.get(..at).filter(|_| self.secrets.has_known_forms).and_then(|before| FORMS.started_by(before));
        let mut longest = Attempt::Plain;
        for number in known.into_iter().chain((0..self.secrets.own.len()).map(|own| FORMS.all.len() + own)) {
            match (self.attempt(number, at, is_last), &longest) {
                (Attempt::Undecided, _) => return Attempt::Undecided,
                (Attempt::Secret(end), Attempt::Secret(further)) if end <= *further => {}
                (Attempt::Secret(end), _) => longest = Attempt::Secret(end),
                (Attempt::Plain, _) => {}
            }
        }
        longest
    }

    fn attempt(&mut self, number: usize, at: usize, is_last: bool) -> Attempt {
        let form = FORMS.all.get(number);
        let is_skipped = form.is_some_and(|form| {
            form.is_login && self.skips_logins || form.is_for_the_log && !self.secrets.is_for_the_log
        });
        let pattern = || form.map_or_else(|| self.secrets.own.get(number - FORMS.all.len()), |form| form.rest());
        let Some(dfa) = (!is_skipped).then(pattern).flatten().map(SecretPattern::dfa) else { return Attempt::Plain };
        let (cache, resume) = self.matchers.entry(number).or_insert_with(|| (dfa.create_cache(), 0));
        let (before, text) = self.buffer.split_at(at);
        if self.dropped + at < *resume {
            return Attempt::Plain;
        }
        let begin = start::Config::new().anchored(Anchored::Yes).look_behind(before.last().copied());
        let (mut state, mut end, mut read) = (dfa.start_state(cache, &begin).ok(), 0, 0);
        // A match shows one byte late.
        for byte in text.iter().take(MAX_SECRET) {
            let Some(alive) = state.filter(|state| !state.is_dead()) else { break };
            state = dfa.next_state(cache, alive, *byte).ok();
            end = if state.is_none_or(|state| state.is_match()) { read } else { end };
            read += 1;
        }
        if let Some(alive) = state.filter(|state| !state.is_dead() && read < MAX_SECRET) {
            if !is_last {
                return Attempt::Undecided;
            }
            end = if dfa.next_eoi_state(cache, alive).is_ok_and(|state| !state.is_match()) { end } else { read };
        }
        if end == 0 {
            *resume = self.dropped + at + read.saturating_sub(LONG_WAY);
            return Attempt::Plain;
        }
        self.found = self.found.or(Some(form.map_or("a secret", |form| form.kind)));
        Attempt::Secret(at + end)
    }
}
