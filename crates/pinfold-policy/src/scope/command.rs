//! The scope of an `exec` rule: a program and its leading words.

use std::path::{Path, PathBuf};

use super::{Anchors, NamePattern};
use crate::effect::{Command, base_name, in_real_folder};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CommandPattern {
    /// The program's base name.
    pub program: NamePattern,
    /// Where the program is, if the rule spells out a path.
    pub file: Option<PathBuf>,
    pub words: Vec<NamePattern>,
}

impl CommandPattern {
    pub(crate) fn parse(text: &str, anchors: Anchors<'_>) -> Result<Self, String> {
        let words = shlex::split(text).ok_or_else(|| format!("a quote is left open in `{text}`"))?;
        let (program, mut words) = words.split_first().ok_or("name a program")?;
        if let Some(operator) = words.iter().find(|word| ["|", "||", "&&", ";"].contains(&word.as_str())) {
            return Err(format!("a rule names one program, so `{operator}` can't match; write a rule for each"));
        }
        // Any words may follow the leading ones, so a closing `*` adds nothing.
        while let Some((_, leading)) = words.split_last().filter(|(last, _)| *last == "*") {
            words = leading;
        }
        let file = program.contains('/').then(|| {
            let path = anchors.workspace.join(anchors.machine.expand_home(Path::new(program)));
            in_real_folder(&path).unwrap_or(path)
        });
        let words = words.iter().map(|word| NamePattern::new(word)).collect();
        Ok(Self { program: NamePattern::new(base_name(program)), file, words })
    }

    /// An allow admits only the program on `PATH`, or at the path that it spells. The others go by base name.
    pub(crate) fn matches(&self, command: &Command, allows: bool) -> bool {
        let genuine = match &self.file {
            Some(file) => command.file().is_some_and(|found| found.parent() == file.parent()),
            None => command.is_on_path(),
        };
        (genuine || !allows)
            && self.program.matches(command.name())
            && self.words.len() <= command.arguments().len()
            && self.words.iter().zip(command.arguments()).all(|(pattern, word)| pattern.matches(word))
    }

    pub(crate) fn covers(&self, other: &Self, allows: bool) -> bool {
        (!allows || self.file == other.file)
            && self.program.covers(&other.program)
            && self.words.len() <= other.words.len()
            && self.words.iter().zip(&other.words).all(|(wide, narrow)| wide.covers(narrow))
    }
}
