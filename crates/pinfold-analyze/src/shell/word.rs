//! Takes a word apart into text and expansions, in one pass.
//!
//! brush's own reader of words takes exponential time on nested expansions, and ends a `$(…)` at a parenthesis in a
//! here-document. This one also checks the tokenizer: a word that doesn't end where that said is an error.

use std::rc::Rc;

use brush_parser::ast::CompoundList;

use super::{syntax, tokens};
use crate::findings::{Findings, Mode};
use crate::text;

#[derive(Clone)]
pub(super) enum Piece {
    /// A character that the shell may still take for a part of a glob, a brace or a tilde.
    Bare(char),
    Quoted(String),
    /// With whether it stands in double quotes.
    Expansion(Rc<Expansion>, bool),
}

pub(super) enum Expansion {
    /// `$name`, which a brace can still lengthen.
    Variable(String),
    /// `${…}`: a name, and what follows it.
    Parameter {
        prefix: Option<char>,
        name: String,
        rest: Vec<Piece>,
    },
    Command(CompoundList),
    Backquoted(String),
    Arithmetic(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Within {
    Word,
    DoubleQuotes,
    /// A here-document or arithmetic, where quotes are only characters.
    Document,
    /// `${…}`, and whether that stands in double quotes.
    Braces(bool),
}

pub(super) fn read(findings: &mut Findings<'_>, mut word: &str, within: Within) -> Result<Vec<Piece>, String> {
    pieces(findings, &mut word, within)
}

fn take(rest: &mut &str) -> Option<char> {
    let mut chars = rest.chars();
    let first = chars.next();
    *rest = chars.as_str();
    first
}

fn take_until<'a>(rest: &mut &'a str, end: impl Fn(char) -> bool) -> &'a str {
    let (taken, left) = rest.split_at(rest.find(end).unwrap_or(rest.len()));
    *rest = left;
    taken
}

fn pieces(findings: &mut Findings<'_>, rest: &mut &str, within: Within) -> Result<Vec<Piece>, String> {
    let is_quoted = !matches!(within, Within::Word | Within::Braces(false));
    let mut found = Vec::new();
    loop {
        match (take(rest), within) {
            (None, Within::Word | Within::Document) | (Some('"'), Within::DoubleQuotes) => return Ok(found),
            (Some('}'), Within::Braces(_)) => return Ok(found),
            (None, _) => return Err("a quote or a brace is left open".to_owned()),
            (Some('\\'), _) => match take(rest) {
                Some('\n') => {}
                Some(c) if !is_quoted || "$`\\".contains(c) || c == '"' && within != Within::Document => {
                    found.push(Piece::Quoted(c.into()));
                }
                next => found.push(Piece::Quoted(['\\'].into_iter().chain(next).collect())),
            },
            (Some('\''), Within::Braces(true)) => return Err("shells disagree on a `'` in `\"${…}\"`".to_owned()),
            (Some('\''), _) if !is_quoted => {
                found.push(Piece::Quoted(take_until(rest, |c| c == '\'').to_owned()));
                take(rest).ok_or("a quote is left open")?;
            }
            (Some('"'), Within::Word | Within::Braces(_)) => {
                let inner = nested(findings, rest, Within::DoubleQuotes)?;
                found.extend(inner.is_empty().then(|| Piece::Quoted(String::new())));
                found.extend(inner);
            }
            (Some('`'), _) => found.push(Piece::Expansion(backquoted(rest, within)?.into(), is_quoted)),
            (Some('$'), _) if !is_quoted && rest.starts_with('\'') => found.push(Piece::Quoted(ansi_c(rest)?)),
            (Some('$'), _) if !is_quoted && rest.starts_with('"') => {}
            (Some('$'), _) => found.push(match dollar(findings, rest, is_quoted)? {
                Some(expansion) => Piece::Expansion(expansion.into(), is_quoted),
                None if is_quoted => Piece::Quoted("$".to_owned()),
                None => Piece::Bare('$'),
            }),
            (Some(c), Within::Word) if " \t\n;&|<>()".contains(c) => return Err(format!("{c:?} stands inside a word")),
            (Some('('), Within::Braces(false)) => return Err("`(` stands inside `${…}`".to_owned()),
            (Some(c), Within::Word | Within::Braces(_)) => found.push(Piece::Bare(c)),
            (Some(c), _) => found.push(Piece::Quoted(format!("{c}{}", take_until(rest, |c| "\\\"`$".contains(c))))),
        }
    }
}

fn nested(findings: &mut Findings<'_>, rest: &mut &str, within: Within) -> Result<Vec<Piece>, String> {
    findings.inside(Mode::empty(), |findings| pieces(findings, rest, within)).ok_or("it is past a limit")?
}

fn dollar(findings: &mut Findings<'_>, rest: &mut &str, is_quoted: bool) -> Result<Option<Expansion>, String> {
    // Looking for the end of arithmetic may take all that is left.
    findings
        .spend(if rest.starts_with("((") { rest.len() / 16 } else { 0 })
        .then_some(())
        .ok_or("it is past a limit")?;
    if let Some((expression, after)) = rest.strip_prefix("((").and_then(tokens::arithmetic) {
        *rest = after;
        return Ok(Some(Expansion::Arithmetic(expression.to_owned())));
    }
    Ok(Some(match rest.chars().next() {
        Some('(') => {
            take(rest);
            let (script, after) = tokens::substitution(rest).map_err(|failure| syntax::cause(findings, failure))?;
            *rest = after;
            Expansion::Command(syntax::parse(findings, script)?)
        }
        Some('{') => {
            take(rest);
            let has_prefix = rest.starts_with(['#', '!']) && !rest.get(1..).is_some_and(|after| after.starts_with('}'));
            let prefix = has_prefix.then(|| take(rest)).flatten();
            let name = name(rest, true).ok_or("`${` isn't followed by a name")?;
            Expansion::Parameter { prefix, name, rest: nested(findings, rest, Within::Braces(is_quoted))? }
        }
        Some('[') => return Err("`$[` is an old spelling of `$((`".to_owned()),
        _ => return Ok(name(rest, false).map(Expansion::Variable)),
    }))
}

fn name(rest: &mut &str, is_braced: bool) -> Option<String> {
    match rest.chars().next()? {
        c if "@*#?$!-".contains(c) || c.is_ascii_digit() && !is_braced => take(rest).map(String::from),
        _ => Some(take_until(rest, |c| !c.is_ascii_alphanumeric() && c != '_').to_owned())
            .filter(|name| !name.is_empty()),
    }
}

fn backquoted(rest: &mut &str, within: Within) -> Result<Expansion, String> {
    let mut script = String::new();
    loop {
        match take(rest).ok_or("a backquote is left open")? {
            '`' => return Ok(Expansion::Backquoted(script)),
            '\\' if rest.starts_with('"') && !matches!(within, Within::Word | Within::DoubleQuotes) => {
                return Err("shells disagree on this `\\\"` in backquotes".to_owned());
            }
            '\\' if rest.starts_with(['`', '\\', '$']) || rest.starts_with('"') && within == Within::DoubleQuotes => {
                script.extend(take(rest));
            }
            c => script.push(c),
        }
    }
}

fn ansi_c(rest: &mut &str) -> Result<String, String> {
    take(rest);
    let body = take_until(rest, |c| c == '\'');
    take(rest).ok_or("a quote is left open")?;
    // To dash, which has no such quotes, the quote would end there.
    match !text::ends_in_escape(body) {
        true => Ok(unescape(body)),
        false => Err("shells disagree on `\\'` in `$'…'`".to_owned()),
    }
}

/// The escapes of `$'…'` and `printf`. One that isn't known here makes a hole.
pub(crate) fn unescape(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some(c) = take(&mut rest) {
        plain.push(match rest.chars().next().filter(|_| c == '\\') {
            None => c,
            Some('x') => code(&mut rest, 1, 16, 2),
            Some('u') => code(&mut rest, 1, 16, 4),
            Some('0'..='7') => code(&mut rest, 0, 8, 3),
            Some(_) => match take(&mut rest) {
                Some('n') => '\n',
                Some('t') => '\t',
                Some('r') => '\r',
                Some(same @ ('\\' | '"')) => same,
                _ => text::UNKNOWN,
            },
        });
    }
    plain
}

/// The ASCII character whose number follows `skip` letters.
fn code(rest: &mut &str, skip: usize, radix: u32, most: usize) -> char {
    let digits: String = rest.chars().skip(skip).take(most).take_while(|c| c.is_digit(radix)).collect();
    *rest = rest.get(skip + digits.len()..).unwrap_or_default();
    u8::from_str_radix(&digits, radix).ok().filter(|code| (1..128).contains(code)).map_or(text::UNKNOWN, char::from)
}
