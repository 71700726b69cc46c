//! Parses a script with brush's grammar, and keeps from it what it would be slow on or read otherwise than bash.

use brush_parser::ast::CompoundList;
use brush_parser::{ParserOptions, Token, parse_tokens};

use super::tokens::{self, Failure, KEYWORDS};
use crate::findings::Findings;
use crate::{limits, text};

/// Parentheses and `case` commands inside one another. The grammar may try each twice.
const MAX_BACKTRACKING: usize = 10;
/// Words such as `if` and `{` in one script, and operators in its `[[ ]]`. The grammar may recurse on each.
const MAX_COMPOUNDS: usize = 8192;
const OPENERS: &str = "{ if while until for coproc function ! && ||";

/// The script's tree, or why there is none. A script past a limit also has the call refused.
pub(super) fn parse(findings: &mut Findings<'_>, script: &str) -> Result<CompoundList, String> {
    if !findings.admits(script) {
        return Err("it is past a limit".to_owned());
    }
    if script.contains('\0') {
        return Err("it holds a NUL".to_owned());
    }
    let tokens = tokens::split(script).map_err(|failure| cause(findings, failure))?;
    if tokens.len() > limits::STEPS {
        return Err(cause(findings, Failure::Limit(format!("it has more than {} words and operators", limits::STEPS))));
    }
    let compounds = tokens.iter().filter(|token| text::is_among(token.to_str(), OPENERS)).count();
    if compounds > MAX_COMPOUNDS {
        let limit = format!("a command may hold {MAX_COMPOUNDS} of `if`, `{{`, `&&` and their like at most");
        return Err(cause(findings, Failure::Limit(limit)));
    }
    if nesting(&tokens) > MAX_BACKTRACKING {
        let limit = format!("parentheses and `case` may be nested {MAX_BACKTRACKING} deep at most");
        return Err(cause(findings, Failure::Limit(limit)));
    }
    let (tokens, options) =
        (mend(tokens)?, ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() });
    if tokens.iter().all(|token| token.to_str() == "\n") {
        return Ok(CompoundList(Vec::new()));
    }
    let program = limits::with_room(compounds, 48 << 10, || parse_tokens(&tokens, &options))
        .map_err(|error| error.to_string())?;
    Ok(CompoundList(program.complete_commands.into_iter().flat_map(|list| list.0).collect()))
}

/// Why a script can't be read. One past a limit has the call refused.
pub(super) fn cause(findings: &mut Findings<'_>, failure: Failure) -> String {
    match failure {
        Failure::Limit(limit) => {
            findings.refuse(limit.clone());
            limit
        }
        Failure::Syntax(cause) => cause,
    }
}

/// Frees a tree, which recurses as deeply as parsing it did.
pub(super) fn release<T>(tree: T) {
    limits::with_room(MAX_COMPOUNDS, 512, || drop(tree));
}

/// How deep parentheses and `case` commands go, or deeper: only what surely closes one counts as doing so.
fn nesting(tokens: &[Token]) -> usize {
    let (mut open, mut deepest, mut before) = (Vec::new(), 0, "");
    let next = tokens.iter().skip(1).map(Token::to_str).chain([""]);
    for (token, next) in tokens.iter().map(Token::to_str).zip(next) {
        match token {
            "(" => open.push(token),
            "case" if before.is_empty() || !text::is_name(before) || text::is_among(before, KEYWORDS) => {
                open.push(token)
            }
            ")" if open.last() == Some(&"(") => drop(open.pop()),
            "esac" if before == ";;" && next != "|" && open.last() == Some(&"case") => drop(open.pop()),
            _ => {}
        }
        deepest = deepest.max(open.len());
        before = if token == "\n" && before == ";;" { before } else { token };
    }
    deepest
}

fn mend(tokens: Vec<Token>) -> Result<Vec<Token>, String> {
    let mut mended: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let is_body = mended.iter().rev().nth(1).is_some_and(
            |opener| matches!(opener, Token::Operator(operator, _) if operator == "<<" || operator == "<<-"),
        );
        let last = mended.last();
        let touches = last.is_some_and(|last| last.location().end.index == token.location().start.index);
        let last = last.map_or("", Token::to_str);
        match &token {
            // The grammar takes `( (a) )` for arithmetic, unless something stands between.
            Token::Operator(paren, at) if ["(", ")"].contains(&paren.as_str()) && last == paren && !touches => {
                mended.push(Token::Operator("\n".to_owned(), at.clone()));
            }
            // It takes `esac)` for one more pattern.
            Token::Operator(paren, at) if paren == ")" && last == "esac" => {
                mended.push(Token::Operator("\n".to_owned(), at.clone()))
            }
            Token::Operator(operator, _) if operator.starts_with(['<', '>']) && touches => {
                // It would take the `{fd}` of `{fd}>file` for the program, and panic on a number too large for one.
                let is_named =
                    last.strip_prefix('{').and_then(|name| name.strip_suffix('}')).is_some_and(text::is_name);
                if is_named || last.len() > 4 && last.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Err(format!("{} may or may not be a file descriptor", text::quote(last)));
                }
            }
            Token::Word(word, _) if !is_body && has_deep_subscript(word) => {
                return Err("a subscript is too involved".to_owned());
            }
            _ => {}
        }
        mended.push(token);
    }
    Ok(mended)
}

/// Whether the grammar, in trying `word` as an assignment to an element, would take exponential time.
fn has_deep_subscript(word: &str) -> bool {
    word.split_once('[').is_some_and(|(name, rest)| text::is_name(name) && rest.matches(['[', '(', '{']).count() > 3)
}
