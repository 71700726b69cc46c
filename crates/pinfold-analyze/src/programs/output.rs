//! What a few programs print, since scripts build paths and commands of that.

use super::roles::Use;
use super::vocabulary::Role;
use crate::{files, limits, shell, text};

/// These print one name or number.
const STAMPS: &str = "nproc seq whoami uuidgen expr";
/// These print some of their input's lines, unchanged.
const FILTERS: &str = "sort uniq head tail shuf tac grep";
/// The options with which those still do.
const FILTER_OPTIONS: &str = "-v -r -u -n -z -i -E -F -V";

pub(super) fn of(name: &str, arguments: &[String], command: &Use<'_, '_>) -> Option<String> {
    let (folder, input) = (command.process.folder.as_deref(), command.process.input.text());
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let reads_input = command.invocation.all(Role::Read).next().is_none();
    let is_plain = |words: &[&str]| {
        !words.first().is_some_and(|word| word.starts_with('-')) && !words.iter().any(|word| word.contains('\\'))
    };
    let line = match (name, words.as_slice()) {
        ("echo", ["-n", words @ ..]) if is_plain(words) => return Some(words.join(" ")),
        ("echo", words) if is_plain(words) => words.join(" "),
        ("printf", [format, words @ ..]) => return printf(format, words),
        ("cat", [] | ["-"]) | ("tee", _) => return input.map(str::to_owned),
        ("ls", [_, ..])
            if words.iter().all(|word| {
                files::locate(folder, word).is_some_and(|path| path.is_file()) && !word.starts_with('-')
            }) =>
        {
            words.join("\n")
        }
        ("which", [program]) if !program.contains('/') && !command.process.variables.contains_key("PATH") => {
            command.findings.machine().find_program(program.as_ref())?.to_str()?.to_owned()
        }
        ("basename", [path, suffix]) if words.iter().all(|word| text::is_known(word)) && is_plain(&words) => {
            let name = path.trim_end_matches('/').rsplit('/').next().filter(|name| !name.is_empty())?;
            name.strip_suffix(suffix).filter(|stem| !stem.is_empty()).unwrap_or(name).to_owned()
        }
        ("pwd", []) => folder?.to_str()?.to_owned(),
        ("realpath", [path]) | ("readlink", ["-f", path]) if text::is_known(path) => {
            files::locate(folder, path)?.canonicalize().ok()?.to_str()?.to_owned()
        }
        ("basename", [path]) if text::is_known(path) && is_plain(&words) => {
            path.trim_end_matches('/').rsplit('/').next().filter(|name| !name.is_empty())?.to_owned()
        }
        ("dirname", [path]) if text::is_known(path) && is_plain(&words) => {
            match path.trim_end_matches('/').rsplit_once('/') {
                Some((parent, _)) => Some(parent).filter(|parent| !parent.is_empty())?.to_owned(),
                None => Some(".").filter(|_| !path.starts_with('/'))?.to_owned(),
            }
        }
        ("mktemp", [] | ["-d"]) if !command.process.variables.contains_key("TMPDIR") => files::FRESH.to_owned(),
        ("date", [format] | ["-u", format]) if format.starts_with('+') && is_stamp_format(format) => text::STAMP.into(),
        ("git", ["rev-parse", "--show-toplevel"]) => {
            folder?.ancestors().find(|above| above.join(".git").exists())?.to_str()?.to_owned()
        }
        ("git", ["rev-parse", "HEAD"] | ["rev-parse", "--short", "HEAD"] | ["merge-base", ..])
        | ("id", ["-u" | "-g" | "-un"]) => text::STAMP.into(),
        ("wc", ["-l" | "-c" | "-w"]) => text::STAMP.into(),
        (_, words)
            if text::is_among(name, STAMPS)
                && words
                    .iter()
                    .all(|word| word.chars().all(|c| c.is_ascii_digit() || "+-".contains(c) || c == text::STAMP)) =>
        {
            text::STAMP.into()
        }
        _ if text::is_among(name, FILTERS) && reads_input => {
            let is_kept = |word: &&str| {
                !word.starts_with('-') || text::is_among(word, FILTER_OPTIONS) || word.parse::<i32>().is_ok()
            };
            let numbers_lines = name == "grep" && words.contains(&"-n");
            return input
                .filter(|input| text::found_number(input).is_some() && words.iter().all(is_kept) && !numbers_lines)
                .map(str::to_owned);
        }
        _ => return None,
    };
    Some(line + "\n")
}

/// Whether a format of `date`'s gives only digits, and what stands between them in a file's name.
fn is_stamp_format(format: &str) -> bool {
    let mut fields = format.split('%');
    fields.next() == Some("+")
        && fields.all(|field| {
            field.starts_with(|c| "YymdHMSsFTNj".contains(c)) && field.chars().skip(1).all(|c| "-_:TZ".contains(c))
        })
}

fn printf(format: &str, mut words: &[&str]) -> Option<String> {
    let parts: Vec<String> = format.split("%s").map(shell::unescape).collect();
    if format.replace("%s", "").contains('%') || format.starts_with('-') || !text::is_known(format) {
        return None;
    }
    let (mut printed, mut is_first) = (String::new(), true);
    while std::mem::take(&mut is_first) || !words.is_empty() && parts.len() > 1 {
        for (at, part) in parts.iter().enumerate() {
            printed += (at > 0).then(|| words.split_off_first()).flatten().copied().unwrap_or_default();
            printed += part;
        }
        (printed.len() <= limits::SOURCE).then_some(())?;
    }
    Some(printed)
}
