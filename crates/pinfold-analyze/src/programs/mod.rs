//! What a program does with its arguments, by a table. One that isn't in it is opaque.

mod find;
mod git;
mod invocation;
mod output;
mod roles;
mod scripts;
mod searching;
mod settings;
mod snippets;
mod table;
mod transfer;
mod unknown;
mod vocabulary;
mod wrapping;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pinfold_policy::{Capability, Command, Effect, Machine, Objection, Reading, Target};

use self::invocation::{Invocation, reading, without_values};
use self::scripts::run_written;
pub(crate) use self::scripts::{run_code, run_script};
pub(crate) use self::settings::{note_shell_options, note_variable};
use self::unknown::{guess, is_about_text, launches};
use self::vocabulary::Traits;
use crate::findings::{Findings, Mode};
use crate::text;

/// The path that a shell gives for `<(…)`.
pub(crate) const PIPE: &str = "/dev/fd/63";

/// What a program starts with.
#[derive(Clone, PartialEq)]
pub(crate) struct Process {
    /// `None` if it isn't known.
    pub folder: Option<PathBuf>,
    /// Those that the call has set.
    pub variables: BTreeMap<String, String>,
    pub input: Input,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Input {
    /// Whatever the call itself is given.
    Inherited,
    /// A file whose reading has been judged.
    File,
    Text(String),
}

/// What an `exec` effect needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rank {
    /// An allow.
    Main,
    /// An allow only if the call runs nothing else.
    Incidental,
    /// Only that no deny or ask names it.
    Subordinate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Language {
    Shell,
    Python,
    JavaScript,
    Perl,
    Awk,
    Sed,
    /// With the commands that a client such as `psql` adds.
    Sql,
    /// One that isn't read.
    Other,
}

const LANGUAGES: [(&str, Language); 8] = [
    ("shell sh bash zsh", Language::Shell),
    ("python py python3", Language::Python),
    ("javascript js node nodejs typescript ts", Language::JavaScript),
    ("perl", Language::Perl),
    ("awk", Language::Awk),
    ("sed", Language::Sed),
    ("sql", Language::Sql),
    ("code", Language::Other),
];

impl Language {
    pub(crate) fn named(name: &str) -> Option<Self> {
        LANGUAGES.iter().find(|(names, _)| text::is_among(name, names)).map(|(_, language)| *language)
    }
}

impl Process {
    pub(crate) fn in_folder(folder: Option<PathBuf>) -> Self {
        Self { folder, variables: BTreeMap::new(), input: Input::Inherited }
    }

    /// A variable's value, if it is known. The tool's environment isn't pinfold's, so few of those count.
    pub(crate) fn variable(&self, machine: &Machine, name: &str) -> Option<String> {
        let inherited = || match name {
            "PWD" => self.folder.as_deref().map(Path::as_os_str),
            "HOME" => machine.home.as_deref().map(Path::as_os_str),
            "PATH" | "USER" | "LOGNAME" => machine.variable(name),
            _ => None,
        };
        self.variables.get(name).cloned().or_else(|| inherited()?.to_str().map(str::to_owned))
    }
}

impl Input {
    pub(crate) fn unknown() -> Self {
        Self::Text(text::unknown())
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// What each of several commands gets of it, when another may have read a part.
    pub(crate) fn shared(self) -> Self {
        if self.text().is_some_and(|text| text::found_number(text).is_none()) { Self::unknown() } else { self }
    }
}

pub(crate) fn is_known(program: &str) -> bool {
    table::known_as(program).is_some()
}

pub(crate) fn is_stream(path: &str) -> bool {
    path == "-" || path.contains("dev/") && !path.ends_with("/null") || path.contains("proc/")
}

/// Reads a command, and gives what it prints if that is known.
pub(crate) fn run(findings: &mut Findings<'_>, words: &[String], process: &Process, rank: Rank) -> Option<String> {
    let (program, arguments) = words.split_first()?;
    // zsh takes `=git` for the path of git.
    if !text::is_known(program) || program.starts_with(['-', '=']) {
        findings.anything();
        return None;
    }
    findings.inside(Mode::PROGRAM, |findings| {
        let name = table::known_as(program.rsplit('/').next().unwrap_or(program));
        let invocation = name.and_then(|name| Invocation::new(name, arguments));
        let mut readings = vec![reading(invocation.as_ref().map_or(arguments, |invocation| &invocation.plain))];
        if invocation.as_ref().is_none_or(|invocation| invocation.is_unsure || invocation.has(Traits::OPAQUE)) {
            readings.push(reading(&without_values(arguments)));
        }
        if let Some(invocation) = &invocation {
            // An option that isn't known may have taken the word that looks like the subcommand.
            readings.splice(..0, invocation.is_unsure.then(|| reading(arguments)));
            readings.push(reading(&[invocation.synonyms.as_slice(), &invocation.plain].concat()));
        }
        // A deny on `pip` holds for `pip3`.
        if let Some(name) = name.filter(|name| !program.ends_with(name)) {
            let unnumbered = command(findings, &[&[name.to_owned()], arguments].concat(), process, readings.clone())?;
            findings
                .add_if(Objection::Named, Effect { capability: Capability::Exec, target: Target::Command(unnumbered) });
        }
        let command = command(findings, words, process, readings)?;
        let is_genuine = command.is_on_path();
        let is_incidental =
            is_genuine && rank == Rank::Main && invocation.as_ref().is_some_and(|i| i.has(Traits::INCIDENTAL));
        add(findings, command, if is_incidental { Rank::Incidental } else { rank });
        if !is_genuine || invocation.is_none() {
            findings.evidence(Capability::FileRead, process.folder.as_deref(), if is_genuine { "" } else { program });
            opaque(findings, program, process);
            run_written(findings, if is_genuine { "" } else { program }, None, process);
        }
        match invocation {
            Some(invocation) => roles::apply(findings, name?, &invocation, arguments, process).filter(|_| is_genuine),
            None => {
                // git's own commands are also programs.
                if let Some(subcommand) = program.rsplit('/').next().and_then(|name| name.strip_prefix("git-")) {
                    run(
                        findings,
                        &[&["git".to_owned(), subcommand.to_owned()], arguments].concat(),
                        process,
                        Rank::Subordinate,
                    );
                }
                guess(findings, arguments, process);
                None
            }
        }
    })?
}

/// The effects of a function that does what these words would, and starts no program.
pub(crate) fn imitate(findings: &mut Findings<'_>, words: &[String], process: &Process) {
    let Some((name, arguments)) = words.split_first() else { return };
    Invocation::new(name, arguments)
        .iter()
        .for_each(|known| drop(roles::apply(findings, name, known, arguments, process)));
}

/// The `exec` effect of a builtin or a function, which the shell follows itself.
pub(crate) fn note(findings: &mut Findings<'_>, words: &[String], process: &Process, rank: Rank) {
    let readings = vec![reading(words.get(1..).unwrap_or_default())];
    command(findings, words, process, readings).into_iter().for_each(|command| add(findings, command, rank));
}

fn command(
    findings: &mut Findings<'_>,
    words: &[String],
    process: &Process,
    readings: Vec<Reading>,
) -> Option<Command> {
    findings.spend(words.iter().map(|word| 200 + word.len()).sum()).then_some(())?;
    let (machine, program) = (findings.machine(), words.first()?);
    let shown = words.iter().map(|word| text::show(word)).collect();
    let command = Command::new(shown, process.folder.as_deref().unwrap_or(findings.folder), machine)?.read_as(readings);
    let is_elsewhere = match process.variables.get("PATH").filter(|_| !program.contains('/')) {
        // A folder ahead of the usual one may hold the program by the time that it runs.
        Some(path) => machine.find_program(program.as_ref()).is_some_and(|usual| {
            let ahead = path.split(':').map(Path::new).take_while(|folder| folder.join(program) != usual);
            ahead
                .into_iter()
                .any(|folder| !machine.path().any(|known| known == folder) || folder.join(program).exists())
        }),
        None => process.folder.is_none() && program.contains('/') && !program.starts_with('/'),
    };
    Some(if is_elsewhere { command.off_path() } else { command })
}

fn add(findings: &mut Findings<'_>, command: Command, rank: Rank) {
    let effect = Effect { capability: Capability::Exec, target: Target::Command(command) };
    match rank {
        Rank::Main => findings.add(effect),
        Rank::Incidental => findings.add_incidental(effect),
        Rank::Subordinate => findings.add_if(Objection::Blanket, effect),
    }
}

fn opaque(findings: &mut Findings<'_>, program: &str, process: &Process) {
    findings.opaque(program);
    work_in(findings, process);
}

/// A program that is taken to another folder is taken to read it.
fn work_in(findings: &mut Findings<'_>, process: &Process) {
    if process.folder.as_deref() != Some(findings.folder) {
        findings.file(Capability::FileRead, process.folder.as_deref(), ".");
    }
}
