//! Brace expansion: `{a,b}` and `{1..3}`.

use super::word::{Expansion, Piece};
use crate::{limits, text};

/// The longest word whose braces are expanded, in pieces.
const MAX_LENGTH: usize = 1024;
/// The longest run of numbers that is spelled out. A stamp stands for a longer one.
const MAX_SEQUENCE: u64 = 100;

/// The words that `word` gives, or `None` if they can't be told.
pub(super) fn expand(word: Vec<Piece>) -> Option<Vec<Vec<Piece>>> {
    let has = |wanted| word.iter().any(|piece| matches!(piece, Piece::Bare(c) if *c == wanted));
    if !has('{') || !has('}') {
        return Some(vec![word]);
    }
    // A brace could join a `$` to what follows it.
    if word.len() > MAX_LENGTH || has('$') {
        return None;
    }
    let (mut pending, mut done) = (vec![word], Vec::new());
    while let Some(word) = pending.pop() {
        let Some((before, choices, after)) = (0..word.len()).find_map(|at| split(&word, at)) else {
            done.push(word);
            continue;
        };
        for choice in choices.iter().rev() {
            let lengthens = |left: &[Piece], right: Option<&Piece>| {
                matches!(left.last(), Some(Piece::Expansion(last, false)) if matches!(**last, Expansion::Variable(_)))
                    && matches!(right, Some(Piece::Bare(c)) if c.is_ascii_alphanumeric() || *c == '_')
            };
            if lengthens(before, choice.first().or(after.first())) || lengthens(choice, after.first()) {
                return None;
            }
            pending.push([before, choice, after].concat());
        }
        (pending.len() + done.len() <= limits::EXPANSION).then_some(())?;
    }
    Some(done)
}

type Split<'a> = (&'a [Piece], Vec<Vec<Piece>>, &'a [Piece]);

/// What stands before, in and after the brace that opens at `start`, if one does.
fn split(word: &[Piece], start: usize) -> Option<Split<'_>> {
    let (before, [Piece::Bare('{'), rest @ ..]) = word.split_at(start) else { return None };
    let (mut depth, mut from, mut choices) = (0, 0, Vec::new());
    for (at, piece) in rest.iter().enumerate() {
        match piece {
            Piece::Bare('{') => depth += 1,
            Piece::Bare('}') if depth > 0 => depth -= 1,
            Piece::Bare(',') if depth == 0 => {
                choices.push(rest.get(std::mem::replace(&mut from, at + 1)..at)?.to_vec())
            }
            Piece::Bare('}') => {
                let last = rest.get(from..at)?;
                match sequence(last).filter(|_| choices.is_empty()) {
                    Some(sequence) => choices = sequence,
                    // bash reads on, to a later comma and brace.
                    None if choices.is_empty() && (at > 0 || start > 0) => continue,
                    None if choices.is_empty() => return None,
                    None => choices.push(last.to_vec()),
                }
                return Some((before, choices, rest.get(at + 1..)?));
            }
            _ => {}
        }
    }
    None
}

fn sequence(inside: &[Piece]) -> Option<Vec<Vec<Piece>>> {
    let text: String = inside.iter().map(|piece| if let Piece::Bare(c) = piece { *c } else { text::UNKNOWN }).collect();
    let (first, last) = text.split_once("..")?;
    let is_padded = [first, last].iter().any(|end| end.len() > 1 && end.trim_start_matches('-').starts_with('0'));
    let words: Vec<String> =
        match (first.parse::<i64>(), last.parse::<i64>(), first.parse::<char>(), last.parse::<char>()) {
            (Ok(from), Ok(to), ..) if from.abs_diff(to) < MAX_SEQUENCE && !is_padded => {
                ordered((from.min(to)..=from.max(to)).map(|number| number.to_string()).collect(), from > to)
            }
            (Ok(_), ..) => vec![text::STAMP.into()],
            (.., Ok(from), Ok(to)) if (from.min(to)..=from.max(to)).all(|c| c.is_ascii_alphabetic()) => {
                ordered((from.min(to)..=from.max(to)).map(String::from).collect(), from > to)
            }
            (.., Ok(from), _) if from.is_ascii_alphabetic() => vec![text::unknown()],
            _ => return None,
        };
    Some(words.iter().map(|word| word.chars().map(Piece::Bare).collect()).collect())
}

fn ordered(mut words: Vec<String>, is_descending: bool) -> Vec<String> {
    if is_descending {
        words.reverse();
    }
    words
}
