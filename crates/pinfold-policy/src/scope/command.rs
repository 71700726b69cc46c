//! The scope of an `exec` rule: a program and its leading words.

use std::path::{Path, PathBuf};

use super::{Anchors, NamePattern};
use crate::command::{Command, Reading, base_name, in_real_folder, is_option};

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
        let mut readings = command.readings().iter();
        (genuine || !allows)
            && self.program.matches(command.name())
            && (self.leads(command.arguments().iter().map(Some))
                || match allows {
                    true => readings.next().is_some_and(|sure| self.leads(sure.iter().map(Option::as_ref))),
                    false => readings.any(|words| self.catches(words, false)),
                })
    }

    /// Whether a deny or an ask would match if the words that aren't known yet turned out so.
    pub(crate) fn might_match(&self, command: &Command) -> bool {
        self.program.matches(command.name()) && command.readings().iter().any(|words| self.catches(words, true))
    }

    fn leads<'a>(&self, mut words: impl Iterator<Item = Option<&'a String>>) -> bool {
        self.words.iter().all(|pattern| words.next().flatten().is_some_and(|word| pattern.matches(word)))
    }

    /// A deny's options count wherever they stand and however they are bundled: `rm -rf` catches `rm a -f -r`.
    fn catches(&self, words: &Reading, unknown_fits: bool) -> bool {
        let options = || words.iter().flatten().filter(|word| is_option(word));
        let has_option = |pattern: &NamePattern| {
            let bundled = |letter| options().any(|word| !word.starts_with("--") && word.contains(letter));
            let letters = pattern.as_str().get(1..).filter(|letters| letters.chars().all(char::is_alphabetic));
            options().any(|word| pattern.matches(word) || word.split('=').next() == Some(pattern.as_str()))
                || letters.is_some_and(|letters| letters.len() <= 3 && letters.chars().all(bundled))
                || unknown_fits && words.iter().take_while(|word| word.as_deref() != Some("--")).any(Option::is_none)
        };
        let (flags, leading): (Vec<_>, Vec<_>) = self.words.iter().partition(|word| is_option(word.as_str()));
        let mut operands = words.iter().filter(|word| !word.as_deref().is_some_and(is_option));
        for pattern in leading {
            match operands.next() {
                Some(Some(word)) if pattern.matches(word) => {}
                Some(None) => return unknown_fits,
                _ => return false,
            }
        }
        flags.into_iter().all(has_option)
    }

    /// The word under which the rule is looked up, which an option can't be, since it may stand anywhere.
    pub(crate) fn first_word(&self) -> NamePattern {
        self.words.first().filter(|word| !is_option(word.as_str())).cloned().unwrap_or_else(|| NamePattern::new("*"))
    }

    pub(crate) fn covers(&self, other: &Self, allows: bool) -> bool {
        (!allows || self.file == other.file)
            && self.program.covers(&other.program)
            && self.words.len() <= other.words.len()
            && self.words.iter().zip(&other.words).all(|(wide, narrow)| wide.covers(narrow))
    }
}
