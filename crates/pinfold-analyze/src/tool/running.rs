//! The commands, code and SQL that a call's arguments hold.

use pinfold_classify::{Language, Role};
use pinfold_policy::Capability::Exec;
use serde_json::Value;

use super::{Reading, declared, pointer, text_of};
use crate::findings::Findings;
use crate::programs::{self, Input, Process, Rank};
use crate::{python, shell, sql};

/// Source code, which counts as running its interpreter.
pub(crate) fn run_code(findings: &mut Findings<'_>, code: &str, language: Option<Language>, process: &Process) {
    let (program, language) = match language.or_else(|| python::is_python(code).then_some(Language::Python)) {
        Some(Language::Python) => ("python3", programs::Language::Python),
        Some(Language::JavaScript) => ("node", programs::Language::JavaScript),
        Some(Language::Shell) => ("sh", programs::Language::Shell),
        // It has no files of its own, but the page that it runs in has the network.
        Some(Language::Embedded) => return programs::note(findings, &["script".to_owned()], process, Rank::Main),
        None if findings.admits(code) => return findings.anything(),
        None => return,
    };
    programs::note(
        findings,
        &[program.to_owned()],
        process,
        if program == "sh" { Rank::Incidental } else { Rank::Main },
    );
    programs::run_code(findings, code, language, process);
}

impl Reading<'_, '_> {
    pub(super) fn programs(&mut self) {
        let variables =
            ["env", "environment"].iter().filter_map(|name| self.arguments.get(name)?.as_object()).flatten();
        for (name, value) in variables.filter(|_| self.tool.capabilities.contains(&Exec)) {
            programs::note_variable(self.findings, name, &text_of(value), &self.process);
            self.process.variables.insert(name.clone(), text_of(value));
        }
        self.process.input = self
            .arguments
            .get("stdin")
            .and_then(Value::as_str)
            .map_or(Input::Inherited, |input| Input::Text(input.to_owned()));
        let mut commands: Vec<Value> = Vec::new();
        let mut more: Vec<&Value> = Vec::new();
        for argument in &self.tool.arguments {
            // `/command/*` is still one command, and `/commands/*` is several.
            let pointer = argument
                .pointer
                .strip_suffix("/*")
                .filter(|list| !list.ends_with('s') || argument.role != Role::Command || list.ends_with("args"));
            let values = pointer::select(self.arguments, pointer.unwrap_or(&argument.pointer));
            match argument.role {
                Role::Command => commands.extend(values.into_iter().cloned()),
                Role::CommandArguments(program) => {
                    commands.extend(program.filter(|_| !values.is_empty()).map(Value::from));
                    more.extend(values);
                }
                _ => {}
            }
        }
        // Arguments with no command of their own are the command.
        commands.extend(
            more.pop_if(|_| {
                commands.is_empty()
                    && !self
                        .tool
                        .arguments
                        .iter()
                        .any(|argument| matches!(argument.role, Role::Code(_) | Role::Path(_)))
            })
            .cloned(),
        );
        commands.iter().for_each(|command| self.command(command, &more));

        let named = self.texts(|role| role == Role::Language).into_iter().chain(self.at("/language")).next();
        let named = named.map(|name| declared::language(&name.to_lowercase()));
        for argument in &self.tool.arguments {
            let Role::Code(language) = argument.role else { continue };
            for code in self.at(&argument.pointer) {
                self.covered.push(Exec);
                match named {
                    Some(None) => self.findings.anything(),
                    _ => run_code(self.findings, &code, named.flatten().or(language), &self.process),
                }
            }
        }
        for statement in self.texts(|role| role == Role::Sql) {
            self.cover("db");
            sql::read(self.findings, &statement, &self.process);
        }
    }

    fn command(&mut self, command: &Value, more: &[&Value]) {
        self.covered.push(Exec);
        let words: Vec<String> = more.iter().filter_map(|more| more.as_array()).flatten().map(text_of).collect();
        let lines = more.iter().filter(|more| !more.is_array()).map(|line| text_of(line));
        match command {
            Value::Array(first) => {
                let words: Vec<String> = first.iter().map(text_of).chain(words).collect();
                // A list of whole lines is no program with its arguments.
                match words.first().is_some_and(|program| program.contains(char::is_whitespace)) {
                    true => {
                        programs::run_code(self.findings, &words.join("\n"), programs::Language::Shell, &self.process)
                    }
                    false => programs::run(self.findings, &words, &self.process, Rank::Main),
                };
            }
            line => {
                let script =
                    [text_of(line)].into_iter().chain(lines).chain((!words.is_empty()).then(|| "\"$@\"".to_owned()));
                shell::read(self.findings, &script.collect::<Vec<_>>().join(" "), &words, &self.process);
            }
        }
        // A command that starts nothing, such as `> file`, is still run by a shell.
        if !self.findings.has_command() {
            programs::note(self.findings, &["sh".to_owned()], &self.process, Rank::Incidental);
        }
    }
}
