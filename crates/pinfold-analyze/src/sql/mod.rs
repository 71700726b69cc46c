//! SQL: the tables that statements read, write and delete from.
//!
//! The call doesn't say which database it is for, and databases disagree on where a string or a comment ends. So the
//! text is read in each dialect, and all that any of them finds counts.

mod statements;
mod tables;

use std::collections::HashSet;

use pinfold_policy::Capability::{DbDelete, DbRead, DbWrite};
use sqlparser::ast::{Statement, Visit};
use sqlparser::dialect::{Dialect, GenericDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::findings::Findings;
use crate::programs::Process;
use crate::{limits, text};

/// The commands of `psql` and `sqlite3` that only describe the database, or say how to print.
const HARMLESS: &str = r"\d \d+ \dt \dt+ \di \dv \dn \du \df \ds \dx \l \l+ \x \t \a \q \timing \pset \conninfo \echo .tables .schema .fullschema .indexes .databases .headers .header .mode .width .quit .exit .timer .nullvalue";
/// What a parser may try more than one way at each level.
const MAX_PARENTHESES: usize = 32;
const MAX_KEYWORDS: usize = 4000;

pub(crate) fn unseen(findings: &mut Findings<'_>) {
    findings.database_changes += 1;
    [DbRead, DbWrite, DbDelete].into_iter().for_each(|capability| findings.unseen(capability));
}

/// The file that SQLite opens for this name, if any.
pub(crate) fn database_file(name: &str) -> Option<&str> {
    Some(name.strip_prefix("file:").map_or(name, |uri| uri.split('?').next().unwrap_or(uri)))
        .filter(|path| *path != ":memory:")
}

/// Reads what a command-line client is given. Its own commands can use files and start programs.
pub(crate) fn read_for_client(findings: &mut Findings<'_>, script: &str, process: &Process) {
    let is_harmless = |line: &&str| {
        let mut words = line.split_ascii_whitespace();
        line.starts_with(['.', '\\'])
            && words.next().is_some_and(|command| text::is_among(command, HARMLESS))
            && words.all(|word| word.chars().all(|c| c.is_alphanumeric() || "_.*".contains(c)))
    };
    let (commands, statements): (Vec<&str>, Vec<&str>) = script.lines().partition(is_harmless);
    if !commands.is_empty() {
        findings.named(DbRead, tables::CATALOG);
    }
    let is_command = |line: &&str| {
        line.trim_start().starts_with('.')
            || line.contains("\\!")
            || line.trim_start().to_lowercase().starts_with("system ")
    };
    if !read(findings, &statements.join("\n"), process) || statements.iter().any(is_command) {
        findings.anything();
    }
}

/// `false` if it couldn't be read, and so has unseen targets.
pub(crate) fn read(findings: &mut Findings<'_>, sql: &str, process: &Process) -> bool {
    if !findings.admits(sql) {
        return false;
    }
    let dialects: [&dyn Dialect; 5] =
        [&PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}, &MsSqlDialect {}, &GenericDialect];
    let (mut understood, mut doubted, mut first_error) = (None::<HashSet<Location>>, Vec::new(), None);
    for dialect in dialects {
        let mut tokens = Vec::new();
        let scanned =
            Tokenizer::new(dialect, sql).tokenize_with_location_into_buf(&mut tokens).map_err(ParserError::from);
        if scanned.is_err() {
            // A database may run the statements before the one that it can't read.
            tokens.truncate(tokens.iter().rposition(|token| token.token == Token::SemiColon).map_or(0, |at| at + 1));
        }
        if nesting(&tokens) > MAX_PARENTHESES {
            findings.refuse(format!("SQL may be nested {MAX_PARENTHESES} deep at most"));
            return false;
        }
        quote_pragmas(&mut tokens);
        fill_placeholders(&mut tokens);
        let keywords = tokens.split(|token| token.token == Token::SemiColon).map(keywords).max().unwrap_or(0);
        if keywords > MAX_KEYWORDS {
            findings.refuse(format!("one SQL statement may hold {MAX_KEYWORDS} keywords at most"));
            return false;
        }
        let marks = landmarks(&tokens);
        // A chain of operators is a tree as deep as it is long, and the parser may recurse at any keyword.
        let visited = limits::with_room(tokens.len() + 128 * keywords, 512, || {
            let statements = scanned.and_then(|()| parse(dialect, tokens))?;
            for statement in &statements {
                let _ = statement.visit(&mut tables::Tables::new(findings, process));
            }
            Ok::<_, ParserError>(())
        });
        match visited {
            Ok(()) => understood.get_or_insert_default().extend(marks),
            Err(error) => {
                doubted.extend(marks);
                first_error.get_or_insert(error);
            }
        }
    }
    let cause = match (understood, first_error) {
        // MariaDB runs what such a comment holds.
        _ if sql.contains("/*M!") => "a comment may hold statements".to_owned(),
        (Some(understood), _) if doubted.iter().all(|mark| understood.contains(mark)) => return true,
        (None, Some(error)) => error.to_string().replace("sql parser error: ", ""),
        _ => "databases disagree on where a string or a comment in it ends".to_owned(),
    };
    findings.unread(format!("The SQL can't be read: {}", text::start(&cause)));
    unseen(findings);
    let lowered = sql.to_lowercase();
    if lowered
        .split(|c: char| !c.is_alphabetic())
        .any(|word| text::is_among(word, "infile outfile dumpfile copy attach bulk"))
    {
        tables::outside(findings);
    }
    false
}

/// Unlike the parser's own loop, this one doesn't stop at an `END`.
fn parse(dialect: &dyn Dialect, tokens: Vec<TokenWithSpan>) -> Result<Vec<Statement>, ParserError> {
    let mut parser = Parser::new(dialect).with_recursion_limit(4 * MAX_PARENTHESES).with_tokens_with_locations(tokens);
    let statements = parser.parse_statements()?;
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(statements),
        other => parser.expected("the end", other),
    }
}

/// The parser takes only a number or a string in `PRAGMA table_info(users)`.
fn quote_pragmas(tokens: &mut [TokenWithSpan]) {
    for statement in tokens.split_mut(|token| token.token == Token::SemiColon) {
        let mut words =
            statement.iter_mut().map(|token| &mut token.token).filter(|token| !matches!(token, Token::Whitespace(_)));
        let is_pragma = matches!(words.next(), Some(Token::Word(word)) if word.keyword == Keyword::PRAGMA);
        let value = words.skip_while(|token| !matches!(token, Token::LParen | Token::Eq)).nth(1).filter(|_| is_pragma);
        if let Some(value @ Token::Word(_)) = value {
            *value = Token::SingleQuotedString(value.to_string());
        }
    }
}

/// Drivers take `%s` and `%(name)s` for a value.
fn fill_placeholders(tokens: &mut Vec<TokenWithSpan>) {
    let mut rest = tokens.as_slice();
    let is_s = |token: &Token| matches!(token, Token::Word(word) if word.value == "s");
    let mut filled = Vec::with_capacity(rest.len());
    while let Some(first) = rest.first() {
        let length = match *rest
            .iter()
            .take(if first.token == Token::Mod { 5 } else { 0 })
            .map(|token| &token.token)
            .collect::<Vec<_>>()
        {
            [_, last, ..] if is_s(last) => 2,
            [_, Token::LParen, Token::Word(_), Token::RParen, last] if is_s(last) => 5,
            _ => 1,
        };
        filled.push(if length == 1 {
            first.clone()
        } else {
            TokenWithSpan::new(Token::Placeholder("$1".to_owned()), first.span)
        });
        rest = rest.get(length..).unwrap_or_default();
    }
    *tokens = filled;
}

/// Where the words stand with which a statement comes to a table.
fn landmarks(tokens: &[TokenWithSpan]) -> Vec<Location> {
    use Keyword::{
        ALTER, CALL, COPY, CREATE, DELETE, DROP, EXEC, EXECUTE, FROM, INSERT, INTO, JOIN, SELECT, TABLE, TRUNCATE,
        UPDATE,
    };
    let words = [
        ALTER, CALL, COPY, CREATE, DELETE, DROP, EXEC, EXECUTE, FROM, INSERT, INTO, JOIN, SELECT, TABLE, TRUNCATE,
        UPDATE,
    ];
    let is_landmark =
        |token: &&TokenWithSpan| matches!(&token.token, Token::Word(word) if words.contains(&word.keyword));
    tokens.iter().filter(is_landmark).map(|token| token.span.start).collect()
}

/// How many words and signs of a statement the parser could recurse at. A value is none, though it is a keyword.
fn keywords(statement: &[TokenWithSpan]) -> usize {
    use Keyword::{DEFAULT, FALSE, NULL, NoKeyword, TRUE};
    let counts = |token: &&TokenWithSpan| match &token.token {
        Token::Word(word) => ![NoKeyword, NULL, TRUE, FALSE, DEFAULT].contains(&word.keyword),
        sign => matches!(sign, Token::Lt | Token::Pipe),
    };
    statement.iter().filter(counts).count()
}

fn nesting(tokens: &[TokenWithSpan]) -> usize {
    let depths = tokens.iter().scan(0_usize, |depth, token| {
        match token.token {
            Token::LParen | Token::LBracket => *depth += 1,
            Token::RParen | Token::RBracket => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
