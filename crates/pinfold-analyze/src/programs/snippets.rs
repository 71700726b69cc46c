//! Short programs in sed, awk and the languages that aren't parsed. Each is either seen to be plain, or hidden.

use pinfold_policy::Capability::{self, FileRead, FileWrite};

use super::{Language, Process};
use crate::findings::Findings;
use crate::text;

/// Takes text up to an unescaped `end`, which a bracket may hold if it is a regular expression.
fn delimited<'a>(rest: &mut &'a str, end: char, is_regex: bool) -> Option<&'a str> {
    let (mut chars, mut bracket) = (rest.char_indices(), None);
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            // Implementations disagree on whether this ends it.
            _ if c == end && bracket.is_some() && !rest.get(at..)?.starts_with("/]") => return None,
            _ if c == end && bracket.is_none() => {
                return std::mem::replace(rest, rest.get(at + c.len_utf8()..)?).get(..at);
            }
            '[' if is_regex => bracket = bracket.or(Some(at)),
            ']' => bracket = None,
            _ => {}
        }
    }
    None
}

fn line<'a>(rest: &mut &'a str) -> &'a str {
    let (line, later) = rest.split_once('\n').unwrap_or((rest, ""));
    *rest = later;
    line.trim()
}

pub(super) fn sed(findings: &mut Findings<'_>, script: &str, process: &Process) {
    // A hole could close the command that it stands in, and start `e`.
    if script.contains(text::is_open) || sed_commands(findings, script, process).is_none() {
        findings.anything();
    }
}

fn sed_commands(findings: &mut Findings<'_>, mut rest: &str, process: &Process) -> Option<()> {
    let folder = process.folder.as_deref();
    loop {
        rest = rest.trim_start_matches(|c: char| {
            c.is_whitespace() || c.is_ascii_digit() || c == text::STAMP || ";{}!,$~+IM".contains(c)
        });
        let mut chars = rest.chars();
        let Some(command) = chars.next() else { return Some(()) };
        let delimiter = ['\\', 's', 'y'].contains(&command).then(|| chars.next()).flatten();
        rest = chars.as_str();
        match command {
            '/' | '\\' => drop(delimited(&mut rest, delimiter.unwrap_or('/'), true)?),
            's' | 'y' => {
                delimited(&mut rest, delimiter?, command == 's')?;
                delimited(&mut rest, delimiter?, false)?;
                rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || "gpiImM ".contains(c));
            }
            'r' | 'R' => findings.file(FileRead, folder, line(&mut rest)),
            'w' | 'W' => findings.file(FileWrite, folder, line(&mut rest)),
            'a' | 'i' | 'c' => while text::ends_in_escape(line(&mut rest)) && !rest.is_empty() {},
            '#' => drop(line(&mut rest)),
            ':' | 'b' | 't' | 'T' => {
                rest = rest.trim_start_matches(' ').trim_start_matches(|c: char| c.is_alphanumeric() || c == '_')
            }
            _ => "dDgGhHlnNpPqQxzF=".contains(command).then_some(())?,
        }
    }
}

pub(super) fn awk(findings: &mut Findings<'_>, program: &str, process: &Process) {
    if awk_statements(findings, program, process).is_none() {
        findings.anything();
    }
}

/// Follows `print > "file"`, `getline < "file"` and `system("command")`. `None` at any other way out.
fn awk_statements(findings: &mut Findings<'_>, mut rest: &str, process: &Process) -> Option<()> {
    // The redirection that the statement could take, and how deep in parentheses it is.
    let (mut redirection, mut depth, mut last): (Option<(char, Capability)>, i32, &str) = (None, 0, "");
    let literal = |rest: &mut &str| {
        *rest = rest.trim_start().strip_prefix('"')?;
        let text = delimited(rest, '"', false).filter(|text| !text.contains('\\'))?.to_owned();
        rest.trim_start_matches(' ').chars().next().is_none_or(|next| ";})\n".contains(next)).then_some(text)
    };
    while let Some(first) = rest.chars().next() {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let length = if is_word(first) { rest.find(|c| !is_word(c)).unwrap_or(rest.len()) } else { first.len_utf8() };
        let (token, later) =
            rest.split_at(if ["||", "\\\n"].iter().any(|pair| rest.starts_with(pair)) { 2 } else { length });
        rest = later;
        let follows_operand = last.ends_with(|c| is_word(c) || ")]\"/".contains(c))
            && !text::is_among(last, "print printf return case else do");
        match token {
            "\"" => drop(delimited(&mut rest, '"', false)?),
            "/" if ["+", "-", "$"].contains(&last) => return None,
            "/" if !follows_operand => drop(delimited(&mut rest, '/', true)?),
            "#" => rest = rest.find('\n').and_then(|end| rest.get(end..)).unwrap_or_default(),
            "print" | "printf" => (redirection, depth) = (Some(('>', FileWrite)), 0),
            "getline" if redirection.is_none() => (redirection, depth) = (Some(('<', FileRead)), 0),
            "(" | ")" => depth += if token == "(" { 1 } else { -1 },
            ";" | "}" | "{" => redirection = None,
            "\n" if follows_operand => redirection = None,
            "system" => {
                rest = rest.trim_start().strip_prefix('(')?;
                super::run_code(findings, &literal(&mut rest)?, Language::Shell, process);
            }
            "|" if redirection.is_some_and(|(sign, _)| sign == '>') => {
                super::run_code(
                    findings,
                    &literal(&mut rest)?,
                    Language::Shell,
                    &Process { input: super::Input::unknown(), ..process.clone() },
                );
            }
            "|" | "@" | "ARGV" | "SYMTAB" | "getline" => return None,
            _ => {
                if let Some((_, capability)) = redirection.filter(|(sign, _)| first == *sign && depth == 0) {
                    rest = rest.trim_start_matches('>');
                    findings.file(
                        capability,
                        process.folder.as_deref(),
                        &literal(&mut rest).unwrap_or_else(text::unknown),
                    );
                }
            }
        }
        last = if [" ", "\t", "\\\n"].contains(&token) { last } else { token };
    }
    Some(())
}

/// What JavaScript may hold and still only compute.
const PLAIN_PHRASES: &str = "process.versions process.version process.platform process.arch process.argv process.cwd() \
    process.stdout.write process.exit process.env Object.keys Object.values Object.entries";
/// Its ways to anything else. `node -e` has every built-in module as a global.
const DOORS: &str = "require import process global globalThis self window this eval Function constructor prototype \
    __proto__ __lookupGetter__ caller callee Reflect Object Proxy with module fetch WebSocket EventSource XMLHttpRequest \
    WebAssembly Worker Deno Bun localStorage prepareStackTrace fs child_process cluster dgram dns http https http2 net tls vm v8 \
    os repl inspector worker_threads wasi sqlite util sys trace_events crypto";
/// The words with which code in most languages starts a program, or makes more code.
const STARTERS: &str = "child_process system exec execSync execFile execFileSync spawn spawnSync popen fork qx eval \
    Function shell_exec passthru proc_open Open3 Command execute";

/// Code that isn't parsed.
pub(super) fn other(findings: &mut Findings<'_>, code: &str, language: Language, process: &Process) {
    let is_plain = match language {
        Language::JavaScript => is_plain_javascript(findings, code, process),
        Language::Perl => is_perl_substitution(code),
        _ => false,
    };
    if is_plain {
        return;
    }
    for string in code.split(['\'', '"']).skip(1).step_by(2).take(200) {
        findings.evidence(FileRead, process.folder.as_deref(), string);
    }
    let has_backquote = language != Language::JavaScript
        && (code.contains('`') || code.contains("%x") || code.contains('|') && code.contains("open"));
    if has_backquote || words(code).any(|word| text::is_among(word, STARTERS)) {
        findings.anything()
    } else {
        findings.hidden()
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_')
}

fn is_plain_javascript(findings: &mut Findings<'_>, code: &str, process: &Process) -> bool {
    let mut code =
        PLAIN_PHRASES.split_ascii_whitespace().fold(code.to_owned(), |code, phrase| code.replace(phrase, " 0 "));
    // Data that is loaded is a read, and no more.
    while let Some((before, (path, after))) =
        code.split_once("require(").and_then(|(before, rest)| Some((before, rest.split_once(')')?)))
    {
        let name = path.trim_matches(['\'', '"']);
        if !name.starts_with('.')
            || !name.ends_with(".json")
            || name.contains(['\'', '"', '\\'])
            || path.len() != name.len() + 2
        {
            return false;
        }
        findings.file(FileRead, process.folder.as_deref(), name);
        code = format!("{before} 0 {after}");
    }
    // A computed key or an escape could spell any of the doors.
    let is_numeric = |inside: &str| {
        inside.split(']').next().is_some_and(|inside| inside.chars().all(|c| c.is_ascii_digit() || ", .-".contains(c)))
    };
    code.split('[').skip(1).all(is_numeric)
        && !code.contains("\\u")
        && !code.contains("\\x")
        && !words(&code).any(|word| text::is_among(word, DOORS) || word.starts_with('_'))
}

/// `s/a/b/g`, once or more, without the flag or the sigils that run code.
fn is_perl_substitution(mut rest: &str) -> bool {
    let runs_code = ["(?{", "(??{", "(*{", "@", "${\\", "$_{", "`"].iter().any(|start| rest.contains(start))
        || rest.split('$').skip(1).any(|after| {
            after.trim_start_matches(|c: char| c.is_alphanumeric() || "_:$#".contains(c)).starts_with(['[', '{', '-'])
        });
    while let Some(start) = rest.trim_start_matches([' ', ';']).strip_prefix('s') {
        let Some(delimiter) = start.chars().next().filter(|c| "/|#!,".contains(*c)) else { return false };
        rest = start.get(1..).unwrap_or_default();
        if delimited(&mut rest, delimiter, false).and_then(|_| delimited(&mut rest, delimiter, false)).is_none() {
            return false;
        }
        rest = rest.trim_start_matches(['g', 'i', 'm', 's', 'x']);
    }
    !runs_code && rest.trim_matches([' ', ';', '\n']).is_empty()
}
