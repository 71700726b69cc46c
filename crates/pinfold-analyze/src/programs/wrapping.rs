//! The command that a wrapper starts.

use super::roles::Use;
use super::vocabulary::{Role, Traits};
use super::{Input, Language, Process, Rank, find, settings};
use crate::findings::Mode;
use crate::text;

impl Use<'_, '_> {
    /// Reads the words that one role takes together, and gives what they print if that is known.
    pub(super) fn rest(&mut self, role: Role, words: &[String]) -> Option<String> {
        let mut process = self.process.clone();
        let count = words
            .iter()
            .take_while(|word| word.split_once('=').is_some_and(|(name, _)| !name.contains('/')) || *word == "-")
            .count();
        let (assignments, command) =
            words.split_at(if matches!(role, Role::Line | Role::AwayLine | Role::Find) { 0 } else { count });
        for (name, value) in assignments.iter().filter_map(|word| word.split_once('=')) {
            settings::note_variable(self.findings, name, value, &process);
            process.variables.insert(name.to_owned(), value.to_owned());
        }
        let away =
            Process { input: process.input.clone(), ..Process::in_folder(Some(self.findings.folder.to_owned())) };
        match role {
            Role::Find => find::apply(self, words),
            Role::Line => super::run_code(self.findings, &words.join(" "), Language::Shell, &process),
            Role::AwayLine => self
                .findings
                .inside(Mode::ELSEWHERE, |findings| super::run_code(findings, &words.join(" "), Language::Shell, &away))
                .and(None),
            Role::Away => self
                .findings
                .inside(Mode::ELSEWHERE, |findings| super::run(findings, command, &away, Rank::Subordinate))
                .and(None),
            Role::Tool => super::run(self.findings, command, &process, Rank::Subordinate).and(None),
            _ if self.invocation.has(Traits::FEEDS) => {
                let commands = self.fed(command);
                process.input = Input::File;
                commands.iter().for_each(|command| drop(super::run(self.findings, command, &process, Rank::Main)));
                None
            }
            _ => super::run(self.findings, command, &process, Rank::Main),
        }
    }

    /// The commands that `xargs` makes of `command` and its input.
    fn fed(&self, command: &[String]) -> Vec<Vec<String>> {
        let is_followed = |input: &&str| {
            let is_plain = !self.invocation.has(Traits::BATCHES) && !input.contains(['\'', '"', '\\', text::UNKNOWN]);
            (is_plain || text::found_number(input).is_some()) && self.invocation.all(Role::Input).next().is_none()
        };
        let unknown = format!("{0} {0}", text::UNKNOWN);
        let input = self.process.input.text().filter(is_followed).unwrap_or(&unknown);
        match self.invocation.last(Role::Placeholder) {
            Some(placeholder) => input
                .lines()
                .map(|line| command.iter().map(|word| word.replace(placeholder, line.trim_start())).collect())
                .collect(),
            None => vec![command.iter().cloned().chain(input.split_whitespace().map(str::to_owned)).collect()],
        }
    }
}
