//! What a program does with its arguments, by a table. One that isn't in it is opaque.

mod find;
mod git;
mod invocation;
mod output;
mod roles;
mod searching;
mod settings;
mod snippets;
mod table;
mod transfer;
mod vocabulary;
mod wrapping;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pinfold_policy::{Capability, Command, Effect, Machine, Objection, Reading, Target};

use self::invocation::{Invocation, reading, without_values};
pub(crate) use self::settings::{note_shell_options, note_variable};
use self::vocabulary::Traits;
use crate::findings::{Findings, Mode};
use crate::{files, python, shell, sql, text};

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

/// The arguments of a program that isn't in the table, for what they give away.
fn guess(findings: &mut Findings<'_>, arguments: &[String], process: &Process) {
    let before = std::iter::once("--").chain(arguments.iter().map(String::as_str));
    for (at, (word, before)) in arguments.iter().zip(before).enumerate() {
        let (name, value) = word.split_once('=').filter(|(name, _)| !name.contains('/')).unwrap_or((before, word));
        if !is_about_text(name) {
            findings.evidence(Capability::FileRead, process.folder.as_deref(), value.trim_start_matches('@'));
        }
        // It may be a wrapper.
        if let Some(name) = table::known_as(word)
            .filter(|_| (text::is_among(before, "-- -c run exec") || before.contains('=')) && findings.step())
        {
            let words = arguments.get(at..).unwrap_or_default();
            let plain = Invocation::new(name, words.get(1..).unwrap_or_default()).map(|known| reading(&known.plain));
            let command = command(findings, words, process, plain.into_iter().collect()).map(Target::Command);
            command
                .into_iter()
                .for_each(|target| findings.add_if(Objection::Named, Effect { capability: Capability::Exec, target }));
        }
    }
}

/// The arguments of a wrapper whose options aren't in the table: any word may start the command, or be it.
fn launches(findings: &mut Findings<'_>, arguments: &[String], process: &Process) {
    if arguments.iter().any(|word| word.contains(text::is_open)) {
        findings.anything();
    }
    for (at, word) in arguments.iter().enumerate() {
        let (first, rest) = word.split_once(' ').map_or((word.as_str(), None), |(first, rest)| (first, Some(rest)));
        let name = first.rsplit('/').next().unwrap_or(first);
        if is_known(name) || findings.machine().find_program(name.as_ref()).is_some() {
            match rest {
                Some(_) => run_code(findings, word, Language::Shell, process),
                None => run(findings, arguments.get(at..).unwrap_or_default(), process, Rank::Subordinate),
            };
            // It has taken the rest as its own arguments.
            if rest.is_none() && arguments.get(at + 1).is_none_or(|next| !is_known(next)) {
                break;
            }
        }
    }
}

/// Whether an option's name says that its value is only spoken of.
fn is_about_text(option: &str) -> bool {
    let words = ["ignore", "exclude", "skip", "omit", "message", "title", "body", "description", "grep", "pattern"];
    option.starts_with('-') && words.iter().any(|word| option.contains(word)) && !option.contains("file")
}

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

/// Reads a script that the call itself has written. It may have changed since, so it stays opaque too.
fn run_written(findings: &mut Findings<'_>, script: &str, language: Option<Language>, process: &Process) {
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
