//! Splits a script into the tokens that brush's grammar takes. Where bash and dash would split it apart, that is an
//! error.
//!
//! brush's own tokenizer is made for trusted scripts: it never returns from some short ones, and misreads comments and
//! here-documents around `$(…)`.

use std::sync::Arc;

use brush_parser::{SourcePosition, SourceSpan, Token};

use crate::{limits, text};

/// The longest first.
const OPERATORS: [&str; 24] = [
    "<<<", "<<-", "&>>", ";;&", "&&", "||", ";;", ";&", "|&", "&>", "<<", ">>", "<&", ">&", "<>", ">|", "&", "|", ";",
    "<", ">", "(", ")", "\n",
];
/// The words after which a command may start.
pub(super) const KEYWORDS: &str = "if then elif else while until do time coproc { !";

pub(super) enum Failure {
    /// Has the call refused.
    Limit(String),
    Syntax(String),
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Self {
        Self::Syntax(cause.to_owned())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    Parenthesis,
    /// `((`, which is arithmetic to bash and two subshells to dash.
    Double,
    /// The elements of an array.
    List,
    Case,
}

struct Scanner<'s> {
    script: &'s str,
    rest: &'s str,
    depth: usize,
    /// Bytes that have been looked through for a `))` in vain.
    looked_ahead: usize,
    last: Arc<SourcePosition>,
}

/// The tokens of one script or `$(…)` so far.
#[derive(Default)]
struct List {
    tokens: Vec<Token>,
    open: Vec<Open>,
    /// Where the bodies go of the here-documents that start on the next line, and whether each loses its tabs.
    documents: Vec<(usize, bool)>,
    is_in_regex: bool,
}

pub(super) fn split(script: &str) -> Result<Vec<Token>, Failure> {
    Scanner::new(script).list(false)
}

/// The script in the `$(…)` that `text` is the rest of, and what follows the closing parenthesis.
pub(super) fn substitution(text: &str) -> Result<(&str, &str), Failure> {
    let mut scanner = Scanner::new(text);
    scanner.list(true)?;
    Ok((text.get(..scanner.offset() - 1).unwrap_or_default(), scanner.rest))
}

/// What stands before the `))` that closes a `$((`, and what follows. If none does, it was a subshell in a `$(`.
pub(super) fn arithmetic(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    let (end, _) = text.char_indices().find(|(_, c)| {
        depth += i32::from(*c == '(') - i32::from(*c == ')');
        depth < 0
    })?;
    let (expression, after) = text.split_at(end);
    Some((expression, after.strip_prefix("))")?)).filter(|_| !expression.contains(['\'', '\\']))
}

impl List {
    fn before(&self, back: usize) -> Option<&Token> {
        self.tokens.iter().rev().nth(back)
    }

    fn is_after(&self, words: &str) -> bool {
        self.before(0).is_some_and(|last| text::is_among(last.to_str(), words))
    }

    fn starts_command(&self) -> bool {
        self.before(0).is_none_or(|last| match last {
            Token::Operator(operator, _) => !operator.contains(['<', '>']),
            Token::Word(word, _) => text::is_among(word, KEYWORDS),
        })
    }
}

impl<'s> Scanner<'s> {
    fn new(script: &'s str) -> Self {
        let last = Arc::new(SourcePosition { index: 0, line: 1, column: 1 });
        Self { script, rest: script, depth: 0, looked_ahead: 0, last }
    }

    fn offset(&self) -> usize {
        self.script.len() - self.rest.len()
    }

    fn position(&mut self) -> Arc<SourcePosition> {
        let passed = self.script.get(self.last.index..self.offset()).unwrap_or_default();
        let column = passed.rsplit_once('\n').map_or(self.last.column + passed.len(), |(_, line)| line.len() + 1);
        let line = self.last.line + passed.matches('\n').count();
        self.last = Arc::new(SourcePosition { index: self.offset(), line, column });
        Arc::clone(&self.last)
    }

    /// The next character, past any backslash that joins two lines.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start_matches("\\\n");
        self.rest.chars().next()
    }

    fn take_raw(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let first = chars.next();
        self.rest = chars.as_str();
        first
    }

    fn take(&mut self) -> Option<char> {
        self.peek().and_then(|_| self.take_raw())
    }

    fn take_if(&mut self, wanted: &str) -> bool {
        let before = self.rest;
        let is_next = wanted.chars().all(|c| self.take() == Some(c));
        self.rest = if is_next { self.rest } else { before };
        is_next
    }

    fn take_line(&mut self) -> &'s str {
        let (line, later) = self.rest.split_at(self.rest.find('\n').map_or(self.rest.len(), |at| at + 1));
        self.rest = later;
        line
    }

    /// Reads to the end, or if it `is_nested` past the parenthesis that closes it.
    fn list(&mut self, is_nested: bool) -> Result<Vec<Token>, Failure> {
        let (mut list, mut touches) = (List::default(), false);
        while let Some(first) = self.peek() {
            if first == ' ' || first == '\t' {
                self.take();
                touches = false;
                continue;
            }
            if first == '#' {
                if list.is_in_regex || list.open.contains(&Open::Double) || touches && list.is_after(")") {
                    return Err("a `#` may or may not start a comment".into());
                }
                self.rest = self.rest.trim_start_matches(|c| c != '\n');
                continue;
            }
            let start = self.position();
            let mut operators = OPERATORS.into_iter().filter(|operator| operator.starts_with(first));
            match operators.find(|operator| self.take_if(operator)) {
                Some(")") if is_nested && list.open.is_empty() => {
                    return if list.documents.is_empty() {
                        Ok(list.tokens)
                    } else {
                        Err("a here-document outlasts its `$(…)`".into())
                    };
                }
                Some(operator) => self.operator(&mut list, operator, touches, start, is_nested)?,
                None => self.word_token(&mut list, start)?,
            }
            touches = true;
        }
        self.documents(&mut list, is_nested)?;
        if is_nested { Err("a `$(` is left open".into()) } else { Ok(list.tokens) }
    }

    fn operator(
        &mut self,
        list: &mut List,
        operator: &str,
        touches: bool,
        start: Arc<SourcePosition>,
        is_nested: bool,
    ) -> Result<(), Failure> {
        let last = list.before(0).filter(|_| touches).map_or("", Token::to_str);
        match operator {
            "(" if last == "!" => return Err("`!(` may be a pattern or a subshell".into()),
            "(" if last == "(" => list.open.push(Open::Double),
            "(" => list.open.push(if last.ends_with('=') { Open::List } else { Open::Parenthesis }),
            ")" if list.open.last() != Some(&Open::Case) => drop(list.open.pop()),
            _ => {}
        }
        if list.open.len() > limits::DEPTH {
            return Err(too_deep());
        }
        list.tokens.push(Token::Operator(operator.to_owned(), SourceSpan { start, end: self.position() }));
        match operator {
            "\n" => self.documents(list, is_nested),
            "<<" | "<<-" if list.is_in_regex || list.open.contains(&Open::Double) => {
                match self.rest.trim_end().contains('\n') {
                    true => Err("a `<<` may or may not start a here-document".into()),
                    false => Ok(()),
                }
            }
            "<<" | "<<-" => {
                while self.take_if(" ") || self.take_if("\t") {}
                let (start, tag) = (self.position(), self.word()?);
                let place = SourceSpan { start, end: self.position() };
                if tag.is_empty() || tag.starts_with('#') || tag.contains(['$', '`', '\n']) {
                    return Err("a here-document needs a plain word to end at".into());
                }
                list.documents.push((list.tokens.len() + 1, operator == "<<-"));
                list.tokens.extend([tag.clone(), String::new(), tag].map(|word| Token::Word(word, place.clone())));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn word_token(&mut self, list: &mut List, start: Arc<SourcePosition>) -> Result<(), Failure> {
        let word = self.word()?;
        // bash reads on to the `]` of what could be an assignment, through spaces and operators.
        let name = word
            .split_once('[')
            .filter(|_| word.matches('[').count() > word.matches(']').count())
            .map(|(name, _)| name);
        if name.is_some_and(|name| text::is_name(name) || name.is_empty() && list.open.contains(&Open::List)) {
            return Err(Failure::Syntax(format!("the `[` in {} is left open", text::quote(&word))));
        }
        if !list.documents.is_empty() && word.contains('\n') && word.contains(['$', '`']) {
            return Err("it isn't clear where a here-document starts".into());
        }
        let has_no_cases = list.is_after("in") && list.before(2).is_some_and(|first| first.to_str() == "case");
        match word.as_str() {
            "case" if list.starts_command() && !list.open.contains(&Open::List) => list.open.push(Open::Case),
            "esac" if list.starts_command() || has_no_cases => drop(list.open.pop_if(|open| *open == Open::Case)),
            "=~" => list.is_in_regex = true,
            "]]" => list.is_in_regex = false,
            _ => {}
        }
        list.tokens.push(Token::Word(word, SourceSpan { start, end: self.position() }));
        if list.open.len() > limits::DEPTH { Err(too_deep()) } else { Ok(()) }
    }

    /// A word as it is written, less the backslashes that join lines.
    fn word(&mut self) -> Result<String, Failure> {
        let mut word = String::new();
        while self.peek().is_some_and(|c| !" \t\n;&|<>()".contains(c)) {
            self.piece(&mut word, false)?;
        }
        Ok(word)
    }

    /// One character, or all that it opens.
    fn piece(&mut self, word: &mut String, is_quoted: bool) -> Result<(), Failure> {
        let first = self.take().ok_or("a quote or a brace is left open")?;
        word.push(first);
        match first {
            '\\' => word.extend(self.take_raw()),
            '\'' if !is_quoted => {
                let (inside, later) = self.rest.split_at(self.rest.find('\'').ok_or("a quote is left open")? + 1);
                *word += inside;
                self.rest = later;
            }
            '"' => self.until('"', word, true)?,
            '`' => loop {
                let next = self.take().ok_or("a backquote is left open")?;
                word.push(next);
                match next {
                    '\\' => word.extend(self.take_raw()),
                    '`' => break,
                    _ => {}
                }
            },
            '$' if self.take_if("$") => word.push('$'),
            '$' if self.take_if("{") => {
                word.push('{');
                self.until('}', word, is_quoted)?;
            }
            '$' if self.take_if("(") => {
                self.peek();
                let start = self.offset();
                match self.rest.strip_prefix('(').map(arithmetic) {
                    Some(Some((_, after))) => self.rest = after,
                    tried => {
                        self.looked_ahead += tried.map_or(0, |_| self.rest.len());
                        if self.looked_ahead > limits::READING {
                            return Err("too many `$((` are no arithmetic".into());
                        }
                        self.deeper(|this| this.list(true).map(drop))?;
                    }
                }
                word.push('(');
                *word += self.script.get(start..self.offset()).unwrap_or_default();
            }
            _ => {}
        }
        Ok(())
    }

    fn until(&mut self, end: char, word: &mut String, is_quoted: bool) -> Result<(), Failure> {
        self.deeper(|this| {
            while this.peek() != Some(end) {
                this.piece(word, is_quoted)?;
            }
            word.extend(this.take());
            Ok(())
        })
    }

    fn deeper(&mut self, read: impl FnOnce(&mut Self) -> Result<(), Failure>) -> Result<(), Failure> {
        self.depth += 1;
        let result = if self.depth > limits::DEPTH { Err(too_deep()) } else { limits::with_room(0, 0, || read(self)) };
        self.depth -= 1;
        result
    }

    fn documents(&mut self, list: &mut List, is_nested: bool) -> Result<(), Failure> {
        for (at, loses_tabs) in std::mem::take(&mut list.documents) {
            let Some([Token::Word(body, _), Token::Word(tag, _)]) = list.tokens.get_mut(at..at + 2) else { continue };
            let end = shlex::split(tag)
                .filter(|_| !tag.contains('\r'))
                .map_or_else(|| tag.replace(['\'', '"'], ""), |words| words.concat());
            *body = self.document(&end, *tag != end, loses_tabs, is_nested)?;
        }
        Ok(())
    }

    fn document(&mut self, end: &str, is_quoted: bool, loses_tabs: bool, is_nested: bool) -> Result<String, Failure> {
        let mut body = String::new();
        while !self.rest.is_empty() {
            let (mut line, mut last, mut is_joined) = (String::new(), self.take_line(), false);
            while let Some(start) = last.strip_suffix('\n').filter(|start| !is_quoted && text::ends_in_escape(start)) {
                line += start.strip_suffix('\\').unwrap_or(start);
                (last, is_joined) = (self.take_line(), true);
            }
            line += last;
            let line = if loses_tabs { line.trim_start_matches('\t') } else { &line };
            let is_end = line.strip_suffix('\n').unwrap_or(line) == end;
            // bash also ends one at `END)`.
            if is_end && is_joined || is_nested && !is_end && line.starts_with(end) && line.contains(')') {
                return Err("it isn't clear where a here-document ends".into());
            } else if is_end {
                break;
            }
            body += line;
        }
        Ok(body)
    }
}

fn too_deep() -> Failure {
    Failure::Limit(format!("it is nested more than {} deep", limits::DEPTH))
}
