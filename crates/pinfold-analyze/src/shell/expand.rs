//! A word to the arguments that it gives: tildes, variables, substitutions, splitting and globs.

use glob::Pattern;

use super::state::{State, is_number};
use super::word::{self, Expansion, Piece, Within};
use super::{Shell, brace};
use crate::programs::Input;
use crate::{limits, text};

/// One argument as it is built.
#[derive(Default)]
struct Field {
    text: String,
    /// The text with what was quoted escaped.
    pattern: String,
    is_glob: bool,
    /// Even if it is empty, as `""` is.
    is_present: bool,
}

impl Field {
    fn bare(&mut self, c: char) {
        self.text.push(c);
        self.pattern.push(c);
        self.is_glob |= "*?[".contains(c);
        self.is_present = true;
    }

    fn quoted(&mut self, text: &str) {
        self.text += text;
        self.pattern += &Pattern::escape(text);
        self.is_present = true;
    }
}

impl Shell<'_, '_> {
    /// The arguments that a word gives.
    pub(super) fn arguments(&mut self, word: &str, state: &mut State) -> Vec<String> {
        if word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./=:,+@%".contains(&byte)) {
            return vec![word.to_owned()];
        }
        let pieces = self.pieces(word, Within::Word);
        let Some(words) = brace::expand(pieces.clone()) else {
            self.join(&pieces, state);
            return vec![text::unknown(); 2];
        };
        let fields: Vec<Field> = words.iter().flat_map(|word| self.fields(word, state)).collect();
        fields.into_iter().filter(|field| field.is_present).flat_map(|field| self.matches(field, state)).collect()
    }

    /// The one value of a word that is neither split nor a glob, as in an assignment.
    pub(super) fn value(&mut self, word: &str, within: Within, state: &mut State) -> String {
        let pieces = self.pieces(word, within);
        let (home, rest) = self.tilde(&pieces, state);
        home.unwrap_or_default() + &self.join(rest, state)
    }

    fn pieces(&mut self, word: &str, within: Within) -> Vec<Piece> {
        word::read(self.findings, word, within).unwrap_or_else(|cause| {
            self.unreadable(&format!("in {}, {cause}", text::quote(word)));
            vec![Piece::Quoted(text::unknown())]
        })
    }

    fn join(&mut self, pieces: &[Piece], state: &mut State) -> String {
        let mut joined = String::new();
        for piece in pieces {
            match piece {
                Piece::Bare(c) => joined.push(*c),
                Piece::Quoted(text) => joined += text,
                Piece::Expansion(expansion, _) => joined += &self.expansion(expansion, state).join(" "),
            }
        }
        joined
    }

    /// What a tilde at the start stands for, and the rest of the word.
    fn tilde<'p>(&mut self, pieces: &'p [Piece], state: &State) -> (Option<String>, &'p [Piece]) {
        match pieces {
            [Piece::Bare('~'), rest @ ..] => match rest {
                [] | [Piece::Bare('/'), ..] => (Some(self.variable("HOME", state).join(" ")), rest),
                _ => (Some(text::unknown()), rest),
            },
            _ => (None, pieces),
        }
    }

    fn fields(&mut self, word: &[Piece], state: &mut State) -> Vec<Field> {
        let (mut done, mut field) = (Vec::new(), Field::default());
        // bash also expands the tilde in an argument such as `of=~/x`.
        let name = word.iter().take_while(|piece| matches!(piece, Piece::Bare(c) if c.is_alphanumeric() || *c == '_'));
        let equals = Some(name.count()).filter(|at| *at > 0 && matches!(word.get(*at), Some(Piece::Bare('='))));
        let (name, rest) = word.split_at(equals.map_or(0, |at| at + 1));
        let (home, rest) = self.tilde(rest, state);
        for piece in name.iter().chain(&home.map(Piece::Quoted)).chain(rest) {
            let (expansion, is_quoted) = match piece {
                Piece::Bare(c) => {
                    field.bare(*c);
                    continue;
                }
                Piece::Quoted(text) => {
                    field.quoted(text);
                    continue;
                }
                Piece::Expansion(expansion, is_quoted) => (expansion, *is_quoted),
            };
            for (at, value) in self.expansion(expansion, state).iter().enumerate() {
                done.extend((at > 0).then(|| std::mem::take(&mut field)));
                if is_quoted {
                    field.quoted(value);
                    continue;
                }
                let splits_oddly =
                    state.process.variables.contains_key("IFS") && !is_number(value) || value.contains('\\');
                for c in if splits_oddly { text::unknown() } else { value.clone() }.chars() {
                    if !" \t\n".contains(c) {
                        field.bare(c);
                    }
                    // What isn't known may be several words.
                    if " \t\n".contains(c) || c == text::UNKNOWN {
                        done.push(std::mem::take(&mut field));
                    }
                    if c == text::UNKNOWN {
                        field.bare(c);
                    }
                }
            }
        }
        done.push(field);
        done
    }

    fn matches(&mut self, field: Field, state: &State) -> Vec<String> {
        if !self.findings.step() || !field.is_glob || field.text.contains(text::is_open) || field.text == "[" {
            return vec![field.text];
        }
        let pattern = field.pattern.replace(text::STAMP, "*");
        match self.findings.glob(state.process.folder.as_deref(), &pattern) {
            Some(paths) if paths.is_empty() => vec![field.text],
            Some(paths) => paths,
            None => vec![text::unknown(); 2],
        }
    }

    /// An expansion's value. Only `$@` and its like give more or fewer than one.
    fn expansion(&mut self, expansion: &Expansion, state: &mut State) -> Vec<String> {
        let values = if self.findings.step() { self.values(expansion, state) } else { Vec::new() };
        // Each character is handled several times on its way to being an argument.
        self.findings.spend(values.iter().map(|value| 100 + 8 * value.len()).sum());
        values
    }

    fn values(&mut self, expansion: &Expansion, state: &mut State) -> Vec<String> {
        let output = match expansion {
            Expansion::Variable(name) => return self.variable(name, state),
            Expansion::Parameter { prefix, name, rest } => return self.parameter(*prefix, name, rest, state),
            Expansion::Arithmetic(expression) => {
                self.arithmetic(expression, state);
                Some(text::STAMP.into())
            }
            Expansion::Command(list) => self.subshell(list, state, Input::unknown()),
            Expansion::Backquoted(script) => self.script(script, state.clone()).output,
        };
        vec![output.map_or_else(text::unknown, |output| output.trim_end_matches('\n').to_owned())]
    }

    pub(super) fn variable(&self, name: &str, state: &State) -> Vec<String> {
        let parameters = state.lists.get("@");
        let value = match (name, name.parse::<usize>()) {
            ("@", _) => return parameters.cloned().unwrap_or_else(|| vec![text::unknown(); 2]),
            ("*", _) => parameters.filter(|_| !state.process.variables.contains_key("IFS")).map(|all| all.join(" ")),
            (_, Ok(number @ 1..)) => parameters.and_then(|all| {
                let is_counted = !all.iter().take(number - 1).any(|value| value.contains(text::is_open));
                is_counted.then(|| all.get(number - 1).cloned().unwrap_or_default())
            }),
            _ if text::is_among(name, "# ? $ ! RANDOM PPID BASHPID UID EUID SECONDS") => Some(text::STAMP.into()),
            _ => state.process.variable(self.findings.machine(), name),
        };
        vec![value.unwrap_or_else(text::unknown)]
    }

    fn parameter(&mut self, prefix: Option<char>, name: &str, rest: &[Piece], state: &mut State) -> Vec<String> {
        let (value, operation) = (self.variable(name, state), self.join(rest, state));
        let is_plain = rest.iter().all(|piece| matches!(piece, Piece::Bare(_)));
        if operation == "@P" || super::hides_code(&format!("{name}{operation}")) {
            self.findings.anything();
        }
        let known = value.first().filter(|only| value.len() == 1 && text::is_known(only) && name != "@");
        let changed = match (prefix, operation.as_str(), known) {
            (Some('#'), ..) => Some(text::STAMP.into()),
            (Some(_), ..) => None,
            (None, "", _) if rest.is_empty() => return value,
            (None, "[@]", _) if is_plain => {
                return state.lists.get(name).cloned().unwrap_or_else(|| vec![text::unknown(); 2]);
            }
            (None, operation, Some(known)) if is_plain => apply(operation, known),
            _ => None,
        };
        if changed.is_none() && (operation.starts_with(":=") || operation.starts_with('=')) {
            state.forget(name);
        }
        vec![changed.unwrap_or_else(text::unknown)]
    }

    /// Follows the substitutions in arithmetic, and gives up on the variables that it may change.
    pub(super) fn arithmetic(&mut self, expression: &str, state: &mut State) {
        let expression = self.value(expression, Within::Document, state);
        if super::hides_code(&expression) {
            self.findings.anything();
        }
        if !["=", "++", "--"].iter().any(|change| expression.contains(change)) {
            return;
        }
        let assigned =
            expression.split_once('=').filter(|(_, after)| !after.starts_with('=')).map(|(name, _)| name.trim());
        for name in
            expression.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|name| text::is_name(name))
        {
            let stays_number = state.process.variables.get(name).is_some_and(|value| is_number(value));
            state.set(name, if stays_number || assigned == Some(name) { text::STAMP } else { text::UNKNOWN }.into());
        }
    }
}

/// `${name OPERATION}`, for the operations that take a default, replace plain text or cut an end off.
fn apply(operation: &str, value: &str) -> Option<String> {
    if [":-", ":=", ":?"].iter().any(|test| operation.starts_with(test)) {
        return Some(value.to_owned()).filter(|value| !value.is_empty());
    }
    if let Some(change) =
        operation.strip_prefix('/').filter(|change| !change.contains(['*', '?', '[', '#', '%', '&', '~']))
    {
        let (count, change) = change.strip_prefix('/').map_or((1, change), |change| (usize::MAX, change));
        let (old, new) = change.split_once('/').unwrap_or((change, ""));
        return (!old.is_empty() && value.len() * new.len() <= limits::SOURCE).then(|| value.replacen(old, new, count));
    }
    let operator = ["%%", "##", "%", "#"].into_iter().find(|operator| operation.starts_with(operator))?;
    let is_simple = |glob: &&str| !glob.contains(['[', '~']) && value.len() <= 4096;
    let pattern = Pattern::new(operation.strip_prefix(operator).filter(is_simple)?).ok()?;
    let cuts = (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let mut kept = cuts.filter_map(|(start, end)| match operator.starts_with('%') {
        true => pattern.matches(end).then_some(start),
        false => pattern.matches(start).then_some(end),
    });
    Some(if matches!(operator, "%%" | "#") { kept.next() } else { kept.next_back() }.unwrap_or(value).to_owned())
}
