//! Cuts JSON that has been read once into its parts, without checking it again at each depth.

use serde::de::IgnoredAny;

/// Where the first quote is. Most strings are short, and are passed in one comparison, before a search is set up.
fn find_quote(text: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::from_le_bytes([1; 16]);
    let start = text.first_chunk().map_or(0, |start| u128::from_le_bytes(*start)) ^ (ONES * u128::from(b'"'));
    // The lowest byte that is now zero is the lowest to have its top bit set.
    match start.wrapping_sub(ONES) & !start & (ONES << 7) {
        0 => memchr::memchr(b'"', text),
        marks => Some(marks.trailing_zeros() as usize / 8),
    }
}

/// Where the string whose opening quote is at `start` ends, past its closing one.
pub(super) fn end_of_string(json: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += find_quote(json.get(at..)?)? + 1;
        if json.get(..at - 1)?.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0 {
            return Some(at);
        }
    }
}

/// A list's items, or an object's keys and values in turn. `None` unless `valid` starts with `opening`.
pub(super) fn parts(valid: &str, opening: char) -> Option<impl Iterator<Item = &str>> {
    let inside = valid.strip_prefix(opening)?;
    debug_assert!(serde_json::from_str::<IgnoredAny>(valid).is_ok(), "this hasn't been read: {valid}");
    let (bytes, mut at) = (inside.as_bytes(), 0);
    Some(std::iter::from_fn(move || {
        let is_between = |byte: &u8| matches!(byte, b',' | b':' | ..=b' ');
        at += bytes.get(at..)?.iter().position(|byte| !is_between(byte))?;
        let (start, mut depth) = (at, 0_usize);
        loop {
            match bytes.get(at)? {
                b'"' => at = end_of_string(bytes, at)? - 1,
                b'[' | b'{' => depth += 1,
                b']' | b'}' if depth > 0 => depth -= 1,
                byte if depth == 0 && (is_between(byte) || matches!(byte, b']' | b'}')) => break,
                _ => {}
            }
            at += 1;
        }
        inside.get(start..at).filter(|part| !part.is_empty())
    }))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use crate::json::{self, Object};

    /// JSON as anyone might space and escape it, with keys that often repeat.
    fn any_json() -> impl Strategy<Value = String> {
        let string = r#""([a\[\]{},: é]|\\["\\nu/]0061|\\\\|\\"|\\ud800|x{20}){0,4}""#;
        let spaced =
            |inner: BoxedStrategy<String>| ("[ \t\r\n]?", inner, "[ \t\r\n]?").prop_map(|(a, b, c)| a + &b + &c);
        prop_oneof![string, "null|true|false|-?[1-9](\\.5)?(E\\+7)?"].prop_recursive(4, 40, 5, move |inner| {
            let member = (spaced(string.boxed()), spaced(inner.clone())).prop_map(|(key, value)| key + ":" + &value);
            prop_oneof![
                (vec(spaced(inner), 0..5), " ?").prop_map(|(items, gap)| format!("[{}{gap}]", items.join(","))),
                (vec(member, 0..5), " ?").prop_map(|(members, gap)| format!("{{{}{gap}}}", members.join(","))),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]
        #[test]
        fn the_parts_are_those_that_the_parser_finds(text in any_json()) {
            prop_assert_eq!(json::inner_items(&text), json::items(&text));
            let (cut, parsed) = (Object::inner(&text), Object::parse(&text));
            let [cut, parsed] = [&cut, &parsed].map(|it| it.as_ref().map(|it| Vec::from_iter(it.members())));
            prop_assert_eq!(cut, parsed);
        }
    }
}
