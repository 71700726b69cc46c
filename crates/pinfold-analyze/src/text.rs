//! Text with holes: the parts of a value that aren't known until the call runs.
//!
//! A hole is one of Unicode's noncharacters, so it passes through variables, arguments and nested scripts as the text
//! around it does. A call that spells one out only makes its own text less known.

/// Anything at all.
pub(crate) const UNKNOWN: char = '\u{fdd0}';
/// A part of one name, such as a date or a process id. It holds no slash, dot or space.
pub(crate) const STAMP: char = '\u{fdd1}';
/// Each of these stands for the paths that one `find` picks.
const FOUND: std::ops::RangeInclusive<char> = '\u{fdd2}'..='\u{fdef}';

pub(crate) fn unknown() -> String {
    UNKNOWN.to_string()
}

pub(crate) fn is_hole(c: char) -> bool {
    c == STAMP || is_open(c)
}

/// Whether this is a hole that could hold anything that a path or a script can.
pub(crate) fn is_open(c: char) -> bool {
    c == UNKNOWN || FOUND.contains(&c)
}

pub(crate) fn is_known(text: &str) -> bool {
    !text.contains(is_hole)
}

/// The hole for the `find` with this number.
pub(crate) fn found(number: usize) -> char {
    FOUND.clone().nth(number).unwrap_or(UNKNOWN)
}

/// The number of the `find` that all of `text` stands for.
pub(crate) fn found_number(text: &str) -> Option<usize> {
    let hole: char = text.parse().ok()?;
    FOUND.clone().position(|known| known == hole)
}

/// `text` as a person sees it.
pub(crate) fn show(text: &str) -> String {
    text.replace(is_hole, "…")
}

/// As much of `text` as a message quotes.
pub(crate) fn start(text: &str) -> &str {
    text.get(..text.floor_char_boundary(100)).unwrap_or_default()
}

/// The start of `text`, in backquotes, for a message.
pub(crate) fn quote(text: &str) -> String {
    format!("`{}{}`", show(start(text)), if start(text).len() < text.len() { "…" } else { "" })
}

/// Whether `text` ends in a backslash that no other escapes.
pub(crate) fn ends_in_escape(text: &str) -> bool {
    !(text.len() - text.trim_end_matches('\\').len()).is_multiple_of(2)
}

/// Whether `text` could name a variable.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether `word` is one of the words of `list`.
pub(crate) fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == word)
}
