//! Parses a script with brush's parser, and keeps from it what it would be slow on or read otherwise than bash.

use brush_parser::ast::Program;
use brush_parser::{ParserOptions, Token, parse_tokens, uncached_tokenize_str};

use crate::findings::Findings;
use crate::{limits, text};

/// `$(` and `${` in one script. The tokenizer recurses on each.
const MAX_EXPANSIONS: usize = 4096;
/// Parentheses and `case` commands inside one another. The grammar may try each twice.
const MAX_BACKTRACKING: usize = 10;
/// Words such as `if` and `{` in one script, and operators in its `[[ ]]`. The grammar may recurse on each.
const MAX_COMPOUNDS: usize = 8192;
/// Characters for private use, which stand in for expansions of up to this many characters.
const MASKS: std::ops::RangeInclusive<char> = '\u{10f000}'..='\u{10fffd}';
const MAX_MASKED: usize = 500;
const OPENERS: &str = "{ if while until for coproc function ! && ||";

/// The script's tree, or why there is none. A script past a limit also has the call refused.
pub(super) fn parse(findings: &mut Findings<'_>, script: &str) -> Result<Program, String> {
    let expansions = ["$(", "${", "$["].iter().map(|opener| script.matches(opener).count()).sum();
    if expansions > MAX_EXPANSIONS {
        findings.refuse(format!("a command may hold {MAX_EXPANSIONS} of `$(` and `${{` at most"));
    }
    if !findings.admits(script) {
        return Err("it is past a limit".to_owned());
    }
    if script.contains('\0') {
        return Err("it holds a NUL".to_owned());
    }
    if script.contains(")#") && ["<(", ">(", "=("].iter().any(|opener| script.contains(opener)) {
        return Err("`)#` may or may not start a comment".to_owned());
    }
    // Without extended globs, `!(a)` is the negated subshell that it is to bash by default.
    let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
    let (script, masked) = mask(script)?;
    let tokenize = || uncached_tokenize_str(&script, &options.tokenizer_options());
    let tokens = limits::with_room(expansions, 16 << 10, tokenize).map_err(|error| error.to_string())?;
    let compounds = tokens.iter().filter(|token| text::is_among(token.to_str(), OPENERS)).count();
    if compounds > MAX_COMPOUNDS {
        findings.refuse(format!("a command may hold {MAX_COMPOUNDS} of `if`, `{{`, `&&` and their like at most"));
        return Err("it is past a limit".to_owned());
    }
    if nesting(&tokens) > MAX_BACKTRACKING {
        findings.refuse(format!("parentheses and `case` may be nested {MAX_BACKTRACKING} deep at most"));
        return Err("it is past a limit".to_owned());
    }
    let tokens = mend(tokens.into_iter().map(|token| unmask(token, &masked)).collect())?;
    limits::with_room(compounds, 48 << 10, || parse_tokens(&tokens, &options)).map_err(|error| error.to_string())
}

/// The tokenizer takes apart an expansion that follows `<<` on its line, so each is hidden behind one character. If
/// the wrong text is taken for an expansion, the reader of words finds that out.
fn mask(script: &str) -> Result<(String, Vec<&str>), String> {
    let (mut shown, mut masked) = (String::with_capacity(script.len()), Vec::new());
    for line in script.split_inclusive('\n') {
        let (before, mut rest) = line.split_at(line.find("<<").unwrap_or(line.len()));
        shown += before;
        while let Some(start) = rest.find('$') {
            let (before, from) = rest.split_at(start);
            let (expansion, later) = from.split_at(expansion_length(from).unwrap_or(1));
            shown += before;
            match MASKS.clone().nth(masked.len()).filter(|_| expansion.len() > 1) {
                Some(mask) => {
                    shown.push(mask);
                    masked.push(expansion);
                }
                None => shown += expansion,
            }
            rest = later;
        }
        shown += rest;
    }
    let is_ambiguous = !masked.is_empty() && script.contains(|c| MASKS.contains(&c));
    if is_ambiguous { Err("it holds a character for private use".to_owned()) } else { Ok((shown, masked)) }
}

/// The length of the short `$(…)` or `${…}` that `text` starts with.
fn expansion_length(text: &str) -> Option<usize> {
    let (open, close) = [('(', ')'), ('{', '}')].into_iter().find(|(open, _)| text.chars().nth(1) == Some(*open))?;
    let mut depth = 0;
    let (end, _) = text.char_indices().take(MAX_MASKED).skip(1).find(|(_, c)| {
        depth += i32::from(*c == open) - i32::from(*c == close);
        depth == 0
    })?;
    let inside = text.get(..end)?;
    let is_paired = |quote: &char| inside.matches(*quote).count().is_multiple_of(2);
    (['"', '\'', '`'].iter().all(is_paired) && !inside.contains("<<")).then_some(end + 1)
}

fn unmask(token: Token, masked: &[&str]) -> Token {
    match token {
        Token::Word(word, place) if !masked.is_empty() => {
            let hidden =
                |c: char| masked.get(usize::try_from(u32::from(c).checked_sub((*MASKS.start()).into())?).ok()?);
            Token::Word(
                word.chars().map(|c| hidden(c).map_or_else(|| c.into(), |text| (*text).to_owned())).collect(),
                place,
            )
        }
        other => other,
    }
}

/// Frees a tree, which recurses as deeply as parsing it did.
pub(super) fn release<T>(tree: T) {
    limits::with_room(MAX_COMPOUNDS, 512, || drop(tree));
}

/// How deep parentheses and `case` commands go, or deeper: only what surely closes one counts as doing so.
fn nesting(tokens: &[Token]) -> usize {
    let (mut open, mut deepest, mut before) = (Vec::new(), 0, "");
    for token in tokens.iter().map(Token::to_str) {
        match token {
            "(" => open.push(token),
            "case" if before.is_empty() || !text::is_name(before) || text::is_among(before, KEYWORDS) => {
                open.push(token)
            }
            ")" if open.last() == Some(&"(") => drop(open.pop()),
            "esac" if before == ";;" && open.last() == Some(&"case") => drop(open.pop()),
            _ => {}
        }
        deepest = deepest.max(open.len());
        before = if token == "\n" && before == ";;" { before } else { token };
    }
    deepest
}

/// The words after which a command may start.
const KEYWORDS: &str = "if then elif else while until do time coproc";

fn mend(tokens: Vec<Token>) -> Result<Vec<Token>, String> {
    let mut mended: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let last = mended.last();
        let touches = last.is_some_and(|last| last.location().end.index == token.location().start.index);
        let last = last.map_or("", Token::to_str);
        match &token {
            // The grammar takes `( (a) )` for arithmetic, unless something stands between.
            Token::Operator(paren, at) if ["(", ")"].contains(&paren.as_str()) && last == paren && !touches => {
                mended.push(Token::Operator("\n".to_owned(), at.clone()));
            }
            Token::Operator(operator, _) if operator.starts_with(['<', '>']) && touches => {
                // It would take the `{fd}` of `{fd}>file` for the program, and panic on a number too large for one.
                let is_named =
                    last.strip_prefix('{').and_then(|name| name.strip_suffix('}')).is_some_and(text::is_name);
                if is_named || last.len() > 4 && last.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Err(format!("{} may or may not be a file descriptor", text::quote(last)));
                }
            }
            Token::Word(word, _) if has_deep_subscript(word) => return Err("a subscript is too involved".to_owned()),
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
