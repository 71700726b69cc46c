//! One command: its assignments, words and redirections.

use brush_parser::ast::{
    Assignment, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoHereDocument, IoRedirect, ProcessSubstitutionKind, SimpleCommand,
    SubshellCommand,
};
use pinfold_policy::Capability::{FileRead, FileWrite};

use super::builtins::DECLARING;
use super::state::{Flow, State};
use super::word::Within;
use super::{Shell, hides_code};
use crate::programs::{self, Input, Rank};
use crate::{files, network, text};

impl Shell<'_, '_> {
    pub(super) fn simple(&mut self, command: &SimpleCommand, mut state: State, mut input: Input) -> Flow {
        let prefix = command.prefix.as_ref().map_or(&[][..], |prefix| &prefix.0);
        let suffix = command.suffix.as_ref().map_or(&[][..], |suffix| &suffix.0);
        let origin = format!("It comes from {}", text::quote(&spelling(command)));
        self.findings.origin = Some(origin.clone());

        let name = command.word_or_name.as_ref();
        let mut words: Vec<String> = name.iter().flat_map(|name| self.arguments(&name.value, &mut state)).collect();
        let declares = name.is_some_and(|name| text::is_among(&name.value, DECLARING));
        let (mut keeps_output, mut saved) = (true, None);
        for item in suffix {
            match item {
                Item::AssignmentWord(assignment, _) if declares => words.push(self.declaration(assignment, &mut state)),
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    words.extend(self.arguments(&word.value, &mut state))
                }
                Item::ProcessSubstitution(kind, subshell) => {
                    self.process_substitution(kind, subshell, &state);
                    words.push(programs::PIPE.to_owned());
                }
                Item::IoRedirect(_) => {}
            }
        }
        for item in prefix.iter().chain(suffix) {
            if let Item::IoRedirect(redirect) = item {
                let new = self.redirect(redirect, &mut state);
                if let IoRedirect::File(None | Some(1), Kind::Write | Kind::Append, Target::Filename(word)) = redirect {
                    saved = Some(word.value.trim_matches(['"', '\'']).to_owned());
                }
                keeps_output &= new.is_some() || is_of_errors(redirect);
                input = new.unwrap_or(input);
            }
        }
        let (before, mut assigned) = (state.clone(), Vec::new());
        for item in prefix {
            if let Item::AssignmentWord(assignment, _) = item {
                assigned.push(self.assignment(assignment, &mut state));
            }
        }
        self.findings.origin = Some(origin);
        if words.is_empty() {
            return Flow::either(state);
        }
        state.exported.extend(assigned.iter().cloned());
        let folder = state.process.folder.clone();
        let mut flow = self.dispatch(&words, state, input, true);
        if let Some((path, text)) =
            saved.and_then(|path| files::locate(folder.as_deref(), &path)).zip(flow.output.as_ref())
        {
            *self.findings.disk.written.entry(pinfold_policy::normalize(&path)).or_default() += text;
        }
        flow.output.take_if(|_| !keeps_output);
        // The assignments were for this command alone, though some shells keep those before a builtin or a function.
        let is_kept =
            words.first().is_some_and(|name| before.functions.contains_key(name) || text::is_among(name, SPECIAL));
        let restore = |state: &mut State| {
            for name in &assigned {
                match before.process.variables.get(name) {
                    _ if is_kept => state.forget(name),
                    Some(value) => state.set(name, value.clone()),
                    None => drop(state.process.variables.remove(name)),
                }
            }
            state.exported.retain(|name| before.exported.contains(name) || !assigned.contains(name));
        };
        let has_redirect = prefix.iter().chain(suffix).any(|item| matches!(item, Item::IoRedirect(r) if can_fail(r)));
        let failed = flow.failed.map(restore).with(has_redirect.then(|| before.clone()));
        Flow { ok: flow.ok.map(restore), failed, output: flow.output }
    }

    /// Runs `words` as a function, a builtin or a program.
    pub(super) fn dispatch(&mut self, words: &[String], mut state: State, input: Input, sees_functions: bool) -> Flow {
        let [name, arguments @ ..] = words else { return Flow::either(state) };
        match state.functions.get(name).filter(|_| sees_functions) {
            Some(Some(number)) => {
                programs::note(self.findings, words, &state.process, Rank::Incidental);
                let (number, outer) = (*number, std::mem::replace(&mut state.process.input, input.shared()));
                return Flow::either(
                    self.call(number, Some(arguments), state).all().map(|state| state.process.input = outer.clone()),
                );
            }
            Some(None) => self.findings.anything(),
            None => {}
        }
        self.builtin(words, &state, &input).unwrap_or_else(|| {
            let output = programs::run(self.findings, words, &state.child(input), Rank::Main);
            Flow { output, ..Flow::either(state) }
        })
    }

    /// Carries an assignment out, and gives the variable's name.
    fn assignment(&mut self, assignment: &Assignment, state: &mut State) -> String {
        let name = match &assignment.name {
            AssignmentName::VariableName(name) => name,
            AssignmentName::ArrayElementName(name, index) => {
                self.arithmetic(index, state);
                name
            }
        };
        let is_whole = matches!(assignment.name, AssignmentName::VariableName(_));
        match &assignment.value {
            AssignmentValue::Scalar(word) => {
                let before = if assignment.append { self.variable(name, state).join(" ") } else { String::new() };
                let value = before + &self.value(&word.value, Within::Word, state);
                self.assign(name, value, state);
            }
            AssignmentValue::Array(elements) => {
                let before = if assignment.append { state.lists.get(name).cloned() } else { Some(Vec::new()) };
                elements.iter().filter_map(|(key, _)| key.as_ref()).for_each(|key| self.arithmetic(&key.value, state));
                let values: Vec<String> =
                    elements.iter().flat_map(|(_, word)| self.arguments(&word.value, state)).collect();
                values.iter().for_each(|value| self.assign(name, value.clone(), state));
                state.forget(name);
                let is_plain = elements.iter().all(|(key, _)| key.is_none()) && !state.unsteady.contains(name);
                state.lists.extend(before.filter(|_| is_plain).map(|before| (name.clone(), [before, values].concat())));
            }
        }
        if !is_whole {
            state.forget(name);
        }
        name.clone()
    }

    /// The word that `export` and its like get for an assignment, which isn't split.
    fn declaration(&mut self, assignment: &Assignment, state: &mut State) -> String {
        match (&assignment.name, &assignment.value) {
            (AssignmentName::VariableName(name), AssignmentValue::Scalar(word)) if !assignment.append => {
                format!("{name}={}", self.value(&word.value, Within::Word, state))
            }
            _ => self.assignment(assignment, state),
        }
    }

    pub(super) fn assign(&mut self, name: &str, value: String, state: &mut State) {
        if hides_code(&value) {
            self.findings.anything();
        }
        programs::note_variable(self.findings, name, &value, &state.child(Input::unknown()));
        state.set(name, value);
    }

    /// Judges a redirection, and gives the standard input that it makes, if any.
    pub(super) fn redirect(&mut self, redirect: &IoRedirect, state: &mut State) -> Option<Input> {
        let (descriptor, input) = match redirect {
            IoRedirect::HereString(descriptor, word) => {
                (descriptor, Input::Text(self.value(&word.value, Within::Word, state) + "\n"))
            }
            IoRedirect::HereDocument(descriptor, document) => (descriptor, Input::Text(self.document(document, state))),
            IoRedirect::OutputAndError(word, _) => {
                self.open(&word.value, &[FileWrite], state);
                return None;
            }
            IoRedirect::File(descriptor, kind, target) => {
                let uses: &[_] = match kind {
                    // Standard output can be opened anew, for writing.
                    Kind::Read if matches!(descriptor, Some(1 | 2)) => &[FileRead, FileWrite],
                    Kind::Read | Kind::DuplicateInput => &[FileRead],
                    Kind::ReadAndWrite => &[FileRead, FileWrite],
                    Kind::Write | Kind::Append | Kind::Clobber | Kind::DuplicateOutput => &[FileWrite],
                };
                let input = match target {
                    Target::Duplicate(word) if word.value.trim_end_matches('-').bytes().all(|b| b.is_ascii_digit()) => {
                        None
                    }
                    Target::Filename(word) | Target::Duplicate(word) => self.open(&word.value, uses, state),
                    Target::ProcessSubstitution(kind, subshell) => {
                        self.process_substitution(kind, subshell, state).map(Input::Text)
                    }
                    Target::Fd(_) => None,
                };
                (uses.contains(&FileRead) || *descriptor == Some(0)).then_some(())?;
                (descriptor, input.unwrap_or_else(Input::unknown))
            }
        };
        matches!(descriptor, None | Some(0)).then_some(input)
    }

    fn open(&mut self, word: &str, uses: &[pinfold_policy::Capability], state: &mut State) -> Option<Input> {
        let paths = self.arguments(word, state);
        for path in &paths {
            match path.strip_prefix("/dev/tcp/").or_else(|| path.strip_prefix("/dev/udp/")) {
                Some(address) => self.findings.contact(network::endpoint(&address.replacen('/', ":", 1))),
                None => uses.iter().for_each(|used| self.findings.file(*used, state.process.folder.as_deref(), path)),
            }
        }
        paths.iter().all(|path| text::is_known(path) && !programs::is_stream(path)).then_some(Input::File)
    }

    fn process_substitution(
        &mut self,
        kind: &ProcessSubstitutionKind,
        body: &SubshellCommand,
        state: &State,
    ) -> Option<String> {
        let input =
            if matches!(kind, ProcessSubstitutionKind::Read) { state.process.input.clone() } else { Input::unknown() };
        self.subshell(&body.list, state, input)
    }

    fn document(&mut self, document: &IoHereDocument, state: &mut State) -> String {
        let body = &document.doc.value;
        if document.requires_expansion { self.value(body, Within::Document, state) } else { body.clone() }
    }
}

/// The builtins before which POSIX lets an assignment last.
const SPECIAL: &str = ": . source eval exec export readonly set shift times trap unset declare typeset local";

fn is_of_errors(redirect: &IoRedirect) -> bool {
    matches!(redirect, IoRedirect::File(Some(2), _, Target::Filename(word)) if word.value == "/dev/null")
}

fn can_fail(redirect: &IoRedirect) -> bool {
    let is_safe = |word: &str| text::is_among(word, "/dev/null 1 2");
    !matches!(redirect, IoRedirect::File(_, _, Target::Filename(word) | Target::Duplicate(word)) | IoRedirect::OutputAndError(word, _) if is_safe(&word.value))
}

/// The command as it was written, without its here-documents.
fn spelling(command: &SimpleCommand) -> String {
    let shown = |item: &Item| match item {
        Item::Word(word) | Item::AssignmentWord(_, word) => text::start(&word.value).to_owned(),
        Item::IoRedirect(redirect @ IoRedirect::File(_, _, Target::Filename(_))) => redirect.to_string(),
        Item::IoRedirect(_) | Item::ProcessSubstitution(..) => "…".to_owned(),
    };
    let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0).map(shown);
    let name = command.word_or_name.iter().map(|name| text::start(&name.value).to_owned());
    let suffix = command.suffix.iter().flat_map(|suffix| &suffix.0).map(shown);
    prefix.chain(name).chain(suffix).take(50).collect::<Vec<_>>().join(" ")
}
