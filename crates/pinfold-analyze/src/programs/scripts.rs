//! Code that a program is given: in a word, in a file, or on its standard input.

use std::path::Path;

use pinfold_policy::Capability;

use super::{Input, Language, Process, is_stream, opaque, snippets};
use crate::findings::{Findings, Mode};
use crate::{files, python, shell, sql, text};

/// Reads source code that the call holds, and gives what it prints if that is known.
pub(crate) fn run_code(
    findings: &mut Findings<'_>,
    code: &str,
    language: Language,
    process: &Process,
) -> Option<String> {
    findings.admits(code).then_some(())?;
    findings.inside(Mode::PROGRAM, |findings| {
        match language {
            Language::Shell => return shell::read(findings, code, &[text::unknown(), text::unknown()], process),
            _ if code.contains(text::is_open) && language != Language::Sed => findings.anything(),
            Language::Python => python::read(findings, &code.replace(text::STAMP, "0"), process),
            Language::Sql => sql::read_for_client(findings, &code.replace(text::STAMP, "0"), process),
            Language::Awk => snippets::awk(findings, code, process),
            Language::Sed => snippets::sed(findings, code, process),
            Language::JavaScript | Language::Perl | Language::Other => {
                snippets::other(findings, code, language, process)
            }
        }
        None
    })?
}

/// A file of code. One on the disk is an opaque program, and standard input is read if it can be.
pub(crate) fn run_script(findings: &mut Findings<'_>, script: &str, language: Language, process: &Process) {
    let is_input = text::is_among(script, "- /dev/stdin /dev/fd/0");
    match &process.input {
        Input::Text(code) if is_input => {
            drop(run_code(findings, code, language, &Process { input: Input::File, ..process.clone() }))
        }
        _ if !is_input && (is_stream(script) && !Path::new(script).is_relative() || script.contains(text::UNKNOWN)) => {
            findings.anything()
        }
        _ => {
            findings.file(Capability::FileRead, process.folder.as_deref(), if is_input { "" } else { script });
            match language {
                Language::Sql => sql::unseen(findings),
                Language::Shell => findings.promote_incidental(),
                _ => {}
            }
            run_written(findings, script, Some(language), process);
            opaque(findings, if is_input { "standard input" } else { script }, process);
        }
    }
}

/// Reads a script that the call itself has written. It may have changed since, so it stays opaque too.
pub(super) fn run_written(findings: &mut Findings<'_>, script: &str, language: Option<Language>, process: &Process) {
    let path = files::locate(process.folder.as_deref(), script).map(|path| pinfold_policy::normalize(&path));
    let Some(code) = path.and_then(|path| findings.disk.written.get(&path)).cloned() else { return };
    let interpreter = code.strip_prefix("#!").and_then(|rest| rest.lines().next()?.rsplit(['/', ' ']).next());
    if let Some(language @ (Language::Shell | Language::Python)) =
        language.or(interpreter.map_or(Some(Language::Shell), Language::named))
    {
        // Only what it shows counts, as a script that isn't seen at all would pass.
        findings.inside(Mode::SHOWN, |findings| run_code(findings, &code, language, process));
    }
}
