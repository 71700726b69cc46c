//! The target of an `exec` effect.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::machine::Machine;

/// A command's arguments as a rule is held against them. `None` is a word that isn't known until it runs.
pub type Reading = Vec<Option<String>>;

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Command {
    program: String,
    arguments: Vec<String>,
    /// The arguments behind the program's global options. An allow trusts only the first of these.
    readings: Vec<Reading>,
    /// The file that the program's word names, in its real folder.
    file: Option<PathBuf>,
    on_path: bool,
}

impl Command {
    /// Looks the first of `words` up as a shell in `folder` would. `None` if there are no words.
    pub fn new(words: Vec<String>, folder: &Path, machine: &Machine) -> Option<Self> {
        let mut words = words.into_iter();
        let program = words.next().filter(|program| !program.is_empty())?;
        let found = machine.find_program(OsStr::new(base_name(&program))).and_then(|path| in_real_folder(&path));
        let named = program.contains('/');
        let file = if named { in_real_folder(&folder.join(&program)) } else { found.clone() };
        let on_path = !named || file.is_some() && file == found;
        let arguments: Vec<String> = words.collect();
        let readings = vec![arguments.iter().cloned().map(Some).collect()];
        Some(Self { program, arguments, readings, file, on_path })
    }

    /// Says what the arguments are behind the global options: the sure reading, then any that are only possible.
    #[must_use]
    pub fn read_as(self, readings: Vec<Reading>) -> Self {
        Self { readings, ..self }
    }

    /// Says that the name is looked up elsewhere than on pinfold's `PATH`.
    #[must_use]
    pub fn off_path(self) -> Self {
        Self { file: None, on_path: false, ..self }
    }

    /// The program and its arguments.
    pub fn words(&self) -> Vec<String> {
        std::iter::once(&self.program).chain(&self.arguments).cloned().collect()
    }

    /// The words, quoted as a shell would need them.
    pub fn line(&self) -> String {
        let plain = |c: char| c.is_alphanumeric() || "-_./=:,@%+…".contains(c);
        let quote = |word: &String| match !word.is_empty() && word.chars().all(plain) {
            true => word.clone(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        std::iter::once(&self.program).chain(&self.arguments).map(quote).collect::<Vec<_>>().join(" ")
    }

    /// Whether this is the program that its base name finds on pinfold's `PATH`.
    pub fn is_on_path(&self) -> bool {
        self.on_path
    }

    pub(crate) fn program(&self) -> &str {
        &self.program
    }

    pub(crate) fn name(&self) -> &str {
        base_name(&self.program)
    }

    pub(crate) fn arguments(&self) -> &[String] {
        &self.arguments
    }

    pub(crate) fn readings(&self) -> &[Reading] {
        &self.readings
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Each word that could match the first of a rule's.
    pub(crate) fn first_words(&self) -> impl Iterator<Item = &str> {
        let operands = self.readings.iter().filter_map(|words| words.iter().flatten().find(|word| !is_option(word)));
        std::iter::once(self.arguments.first().map_or("", String::as_str)).chain(operands.map(String::as_str))
    }
}

pub(crate) fn is_option(word: &str) -> bool {
    word.starts_with('-') && word != "-"
}

pub(crate) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Resolves the folder but not the file, since a program such as busybox acts on the name that it is given.
pub(crate) fn in_real_folder(path: &Path) -> Option<PathBuf> {
    Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
}
