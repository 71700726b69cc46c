//! The commands that change the shell itself.

use std::path::{Path, PathBuf};

use pinfold_policy::{Capability, normalize};

use super::state::{Flow, State, States};
use super::{Shell, hides_code};
use crate::files;
use crate::findings::Mode;
use crate::programs::{self, Input, Rank};
use crate::text;

pub(super) const DECLARING: &str = "export declare typeset local readonly";
/// These set the variables that they name.
const READING: &str = "read mapfile readarray getopts unset";
const OTHERS: &str = "cd chdir pushd popd set shift shopt setopt let eval source . exec command builtin trap alias hash \
                      enable bind complete compgen fc exit return break continue";

impl Shell<'_, '_> {
    /// What a builtin does to `state`. `None` if `words` are no such builtin.
    pub(super) fn builtin(&mut self, words: &[String], state: &State, input: &Input) -> Option<Flow> {
        let [name, arguments @ ..] = words else { return None };
        let (name, count) =
            (name.as_str(), arguments.iter().take_while(|word| word.starts_with('-') && word.len() > 1).count());
        let (options, operands) = arguments.split_at(count);
        let has = |letters: &str| options.iter().any(|option| option.contains(|c| letters.contains(c)));
        let takes_names = text::is_among(name, "printf test [ wait")
            && arguments.iter().any(|word| word.starts_with("-v") || word == "-p");
        let is_builtin = [DECLARING, READING, OTHERS].iter().any(|list| text::is_among(name, list));
        if (is_builtin || takes_names) && arguments.iter().any(|word| hides_code(word)) {
            self.findings.anything();
        }
        (is_builtin || takes_names && name == "printf").then_some(())?;
        programs::note(self.findings, words, &state.process, Rank::Incidental);
        let mut state = state.clone();
        match name {
            "cd" | "chdir" | "pushd" | "popd" => return Some(self.change_folder(name, arguments, operands, state)),
            "eval" => {
                return Some(self.evaluate(
                    &arguments.strip_prefix(&["--".to_owned()]).unwrap_or(arguments).join(" "),
                    state,
                    input,
                ));
            }
            "command" if has("vV") => {}
            "command" | "builtin" | "exec" => {
                let renamed = usize::from(name == "exec" && has("a"));
                let rest = operands.get(renamed..).unwrap_or_default();
                if rest.is_empty() && *input != state.process.input {
                    state.process.input = input.clone().shared();
                }
                return Some(self.inside(Mode::empty(), |shell| shell.dispatch(rest, state, input.clone(), false)));
            }
            "exit" => {
                self.exits = std::mem::take(&mut self.exits).with([state]);
                return Some(Flow::default());
            }
            "return" | "break" | "continue" if (if name == "return" { self.calls } else { self.loops }) > 0 => {
                self.escapes.push(state);
                return Some(Flow::default());
            }
            "source" | "." => {
                let script = operands.first().map_or("", String::as_str);
                programs::run_script(self.findings, script, programs::Language::Shell, &state.child(input.clone()));
                // It may change any variable. One that it moves to another folder is a part of its being opaque.
                state.process.variables.values_mut().for_each(|value| *value = text::unknown());
                state.lists.clear();
            }
            "trap" => operands
                .first()
                .filter(|_| operands.len() > 1 && operands.first().is_some_and(|action| action != "-"))
                .into_iter()
                .for_each(|action| {
                    self.inside(Mode::TENTATIVE, |shell| shell.evaluate(action, state.clone(), input));
                    self.traps.push(action.clone());
                    // These run between any two commands, and may change what the next one does.
                    if operands.iter().any(|signal| text::is_among(&signal.to_uppercase(), "DEBUG RETURN")) {
                        self.findings.anything();
                    }
                }),
            "alias" => {
                for (alias, value) in operands.iter().map(|word| word.split_once('=').unwrap_or(("", word))) {
                    self.inside(Mode::TENTATIVE, |shell| shell.evaluate(value, state.clone(), input));
                    state.functions.insert(alias.to_owned(), None);
                }
            }
            "set" if !operands.is_empty() || has_end(options) => set(arguments, &mut state),
            "shift" => {
                let count = operands.first().map_or(Some(1), |count| count.parse().ok());
                let list = state.lists.remove("@").filter(|list| list.iter().all(|value| text::is_known(value)));
                state.lists.extend(
                    list.zip(count).and_then(|(list, count)| Some(("@".to_owned(), list.get(count..)?.to_vec()))),
                );
            }
            "shopt" | "setopt" => programs::note_shell_options(self.findings, operands),
            "let" => arguments.iter().for_each(|expression| self.arithmetic(expression, &mut state)),
            "hash" | "enable" | "bind" | "complete" | "compgen" | "fc" if name != "hash" || has("p") => {
                self.findings.anything()
            }
            _ if text::is_among(name, DECLARING) => self.declare(name, operands, has, &mut state),
            _ if text::is_among(name, READING) || name == "printf" => self.receive(name, arguments, input, &mut state),
            _ => {}
        }
        Some(Flow::either(state))
    }

    fn evaluate(&mut self, script: &str, mut state: State, input: &Input) -> Flow {
        if script.contains(text::UNKNOWN) {
            self.findings.anything();
        }
        if *input != state.process.input {
            state.process.input = input.clone().shared();
        }
        self.script(script, state)
    }

    fn change_folder(&mut self, name: &str, arguments: &[String], operands: &[String], mut state: State) -> Flow {
        let (before, here) = (state.clone(), state.process.folder.clone());
        let is_searched = |path: &str| state.process.variables.contains_key("CDPATH") && !path.starts_with(['/', '.']);
        let target = match (name, operands) {
            ("popd", _) => state.pushed_folders.pop().flatten().filter(|_| arguments.is_empty()),
            ("pushd", [path, ..]) if path.starts_with('+') || arguments.len() > 1 => None,
            ("cd", []) => files::locate(None, &self.variable("HOME", &state).concat()),
            (_, [back]) if back == "-" => state.previous_folder.clone(),
            (_, [path]) if text::is_known(path) && !is_searched(path) => {
                self.findings.evidence(Capability::FileRead, here.as_deref(), path);
                files::locate(here.as_deref(), path)
            }
            _ => None,
        };
        state.pushed_folders.extend((name == "pushd").then(|| here.clone()));
        state.process.variables.remove("PWD");
        state.previous_folder = here;
        let is_sure =
            target.as_ref().is_some_and(|target| self.findings.disk.is_folder(target)) && arguments == operands;
        let arrived = places(target).into_iter().map(|folder| {
            let mut state = state.clone();
            state.process.folder = folder;
            state
        });
        Flow {
            ok: States::default().with(arrived),
            failed: States::default().with((!is_sure).then_some(before)),
            output: None,
        }
    }

    fn declare(&mut self, builtin: &str, operands: &[String], has: impl Fn(&str) -> bool, state: &mut State) {
        // A reference makes one variable change with another.
        if builtin != "export" && has("n")
            || operands.iter().any(|word| !text::is_name(word.split(['=', '[', '+']).next().unwrap_or(word)))
        {
            self.findings.anything();
        }
        for word in operands {
            let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            let is_listed = has("aA") && value.is_some_and(|value| value.starts_with('('));
            if has("ilucaA") && value.is_some()
                || has("iluc")
                || builtin == "local" && self.calls == 0
                || !text::is_name(name)
            {
                state.unsteady.insert(name.trim_end_matches('+').to_owned());
            }
            match value {
                Some(_) if is_listed => self.findings.anything(),
                Some(value) => self.assign(name.trim_end_matches('+'), value.to_owned(), state),
                None if builtin == "local" && !state.lists.contains_key(name) => state.forget(name),
                None => {}
            }
            if builtin == "readonly" || has("r") {
                state.unsteady.insert(name.to_owned());
            }
            if builtin == "export" && !has("n") || has("x") {
                state.exported.insert(name.to_owned());
            } else if has("n") {
                state.exported.remove(name);
            }
            let exported = state.functions.get(name).copied().flatten().filter(|_| has("f"));
            exported
                .and_then(|number| self.functions.get_mut(number))
                .into_iter()
                .for_each(|function| function.is_accounted_for = false);
        }
    }

    /// `read` and its like, which give their variables values that the script doesn't show.
    fn receive(&mut self, builtin: &str, arguments: &[String], input: &Input, state: &mut State) {
        let names: Vec<&str> = arguments
            .iter()
            .map(|word| word.strip_prefix("-v").unwrap_or(word).split('[').next().unwrap_or(word))
            .collect();
        let names =
            names.into_iter().filter(|name| text::is_name(name)).take(if builtin == "printf" { 1 } else { usize::MAX });
        let names: Vec<&str> = names.collect();
        let is_whole_line = builtin == "read"
            && names.len() == 1
            && !arguments.iter().any(|word| word.starts_with('-') && word.contains(['n', 'N', 'u', 'a']));
        let found = input.text().filter(|text| is_whole_line && text::found_number(text).is_some());
        let has_callback =
            builtin != "read" && arguments.iter().any(|word| word.starts_with('-') && word.contains('C'));
        let names_unknown = builtin != "printf" && arguments.last().is_some_and(|last| !text::is_known(last));
        if has_callback || names_unknown || input.text().is_some_and(hides_code) {
            self.findings.anything();
        }
        for name in names {
            match builtin {
                "unset" if name == "IFS" => drop(state.process.variables.remove(name)),
                "unset" => {
                    state.functions.entry(name.to_owned()).and_modify(|function| *function = None);
                    state.forget(name);
                }
                _ => self.assign(name, found.map_or_else(text::unknown, str::to_owned), state),
            }
        }
    }
}

fn has_end(options: &[String]) -> bool {
    options.iter().any(|option| option == "--")
}

/// `set`, whose words after the options become the parameters.
fn set(arguments: &[String], state: &mut State) {
    let mut rest = arguments;
    while let [option, later @ ..] = rest {
        match option.as_str() {
            "--" => return drop(state.lists.insert("@".to_owned(), later.to_vec())),
            _ if !option.starts_with(['-', '+']) => return drop(state.lists.insert("@".to_owned(), rest.to_vec())),
            _ => rest = later.get(usize::from(option.ends_with('o'))..).unwrap_or_default(),
        }
    }
}

/// Where `cd` leads: by the path's text, as it does by default, or through its links, as with `-P`.
fn places(target: Option<PathBuf>) -> Vec<Option<PathBuf>> {
    let Some(target) = target else { return vec![None] };
    let (plain, real) = (normalize(&target), |path: &Path| path.canonicalize().ok());
    let other = real(&target).filter(|other| real(&plain).as_ref() != Some(other));
    [plain].into_iter().chain(other).map(Some).collect()
}
