//! Sorts a command's words into subcommands, options and operands, and gives each its role.

use pinfold_policy::Reading;

use super::table::{self, Spec, Switch};
use super::vocabulary::{Role, Traits};
use crate::text;

/// A command, as its entry in the table explains it.
pub(super) struct Invocation {
    pub spec: Spec,
    /// In the order of the words.
    pub values: Vec<Value>,
    /// The words that one role takes together, such as a wrapped command.
    pub rest: Option<(Role, Vec<String>)>,
    /// The arguments without the options that stand before a subcommand.
    pub plain: Vec<String>,
    /// The other names of the options that are given.
    pub synonyms: Vec<String>,
    /// Where among the arguments a subcommand stands that the table doesn't know.
    pub unknown_subcommand: Option<usize>,
    /// Whether an option that the table doesn't know stands where it could shift a subcommand or a command.
    pub is_unsure: bool,
}

pub(super) struct Value {
    pub role: Role,
    pub text: String,
    pub is_operand: bool,
}

/// A word before its role is settled, since a later option may change that.
enum Sorted {
    /// With the option's name, and which of its values this is.
    OfOption(String, usize, Role),
    Operand,
}

struct Sorter<'a> {
    spec: Spec,
    words: &'a [String],
    sorted: Vec<(Sorted, String)>,
    rest: Option<(Role, Vec<String>)>,
    synonyms: Vec<String>,
    has_unknown_option: bool,
}

impl Invocation {
    pub(super) fn new(program: &str, arguments: &[String]) -> Option<Self> {
        let spec = table::spec(&[program])?.ok()?.clone();
        let mut sorter = Sorter {
            spec,
            words: arguments,
            sorted: Vec::new(),
            rest: None,
            synonyms: Vec::new(),
            has_unknown_option: false,
        };
        let (mut path, mut plain, mut unknown_subcommand) = (vec![program], Vec::new(), None);
        while table::has_subcommands(&path) {
            while sorter.option() {}
            let Some((word, later)) = sorter.words.split_first() else { break };
            let known = table::spec(&[path.as_slice(), &[word]].concat()).filter(|_| word != "*");
            if known.is_none() {
                unknown_subcommand = Some(arguments.len() - sorter.words.len()).filter(|_| path.len() == 1);
                table::spec(&[path.as_slice(), &["*"]].concat())
                    .into_iter()
                    .flatten()
                    .for_each(|spec| sorter.enter(spec));
                break;
            }
            path.push(word);
            plain.push(word.clone());
            sorter.words = later;
            sorter.enter(known?.ok()?);
        }
        plain.extend(
            if path.len() == 1 && unknown_subcommand.is_none() { arguments } else { sorter.words }.iter().cloned(),
        );
        let is_unsure = sorter.has_unknown_option;
        sorter.sort();
        let is_unsure = is_unsure || sorter.has_unknown_option && sorter.rest.is_some();
        let Sorter { spec, sorted, rest, synonyms, .. } = sorter;
        Some(Self { values: assign(&spec, sorted), spec, rest, plain, synonyms, unknown_subcommand, is_unsure })
    }

    pub(super) fn has(&self, traits: Traits) -> bool {
        self.spec.traits.intersects(traits)
    }

    pub(super) fn all(&self, role: Role) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.values.iter().filter(move |value| value.role == role).map(|value| value.text.as_str())
    }

    /// The last value that has `role`, or else the entry's default.
    pub(super) fn last(&self, role: Role) -> Option<&str> {
        let default = || self.spec.defaults.iter().rfind(|(its, _)| *its == role).map(|(_, value)| *value);
        self.all(role).next_back().or_else(default)
    }
}

impl Sorter<'_> {
    /// Goes on to a subcommand.
    fn enter(&mut self, subcommand: &Spec) {
        if !self.spec.traits.contains(Traits::GLOBAL) {
            self.spec.options.clear();
            // The subcommand may give another meaning to an option of the same name.
            for (sorted, _) in &mut self.sorted {
                if let Sorted::OfOption(name, ..) = sorted {
                    name.clear();
                }
            }
        }
        self.spec.change(subcommand);
    }

    fn sort(&mut self) {
        if let Some((letters, later)) = self.words.split_first().filter(|_| self.spec.traits.contains(Traits::BUNDLED))
            && !letters.starts_with('-')
        {
            self.words = later;
            for letter in letters.chars() {
                self.named(&format!("-{letter}"), None);
            }
        }
        let (mut takes_options, mut operands) = (true, 0);
        while let Some((word, later)) = self.words.split_first() {
            let role = self.spec.operands.get(operands).map(|(role, _)| *role);
            if takes_options && word == "--" {
                (takes_options, self.words) = (false, later);
            } else if self.spec.operands.last().is_some_and(|(role, _)| *role == Role::Find)
                && starts_expression(word, &self.spec)
            {
                self.rest = Some((Role::Find, std::mem::take(&mut self.words).to_vec()));
            } else if takes_options && self.option() {
                takes_options = !self.spec.traits.contains(Traits::ENDS);
            } else if let Some(role) = role.filter(|role| role.takes_the_rest() && *role != Role::Find) {
                self.rest = Some((role, std::mem::take(&mut self.words).to_vec()));
            } else {
                self.words = later;
                // BSD's `sed -i ''`.
                if !word.is_empty() || role != Some(Role::Code(super::Language::Sed)) {
                    self.sorted.push((Sorted::Operand, word.clone()));
                    operands += 1;
                    takes_options &= !self.spec.traits.contains(Traits::STOPS);
                }
            }
        }
    }

    /// Takes the next word if it is an option, with its values.
    fn option(&mut self) -> bool {
        let Some((word, later)) = self.words.split_first() else { return false };
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let is_plus = self.spec.traits.contains(Traits::PLUS) && word.starts_with('+');
        let is_keyword = value.is_some() && self.spec.option(name).is_some();
        if !(word.starts_with('-') && word != "-" && word != "--" || is_plus || is_keyword) {
            return false;
        }
        self.words = later;
        let is_whole = word.starts_with("--") || self.spec.traits.contains(Traits::WORDS);
        if is_whole
            || is_keyword && (name.len() > 2 || !name.starts_with('-'))
            || value.is_none() && self.spec.option(name).is_some()
        {
            self.named(name, value);
            return true;
        }
        for (at, letter) in word.char_indices().skip(1) {
            let attached = word.get(at + letter.len_utf8()..).filter(|attached| !attached.is_empty());
            if letter.is_ascii_digit() && self.spec.option(&format!("-{letter}")).is_none() {
                continue;
            }
            if self.named(&format!("-{letter}"), attached) {
                break;
            }
        }
        true
    }

    /// Takes an option, and says whether it has values.
    fn named(&mut self, name: &str, mut attached: Option<&str>) -> bool {
        let exact = self.spec.option(name);
        let Some(option) = exact.or_else(|| abbreviated(&self.spec, name)).cloned() else {
            self.has_unknown_option = true;
            if let Some(value) = attached.filter(|_| name.len() > 2 && !super::is_about_text(name)) {
                self.sorted.push((Sorted::OfOption(String::new(), 0, Role::Maybe), value.to_owned()));
            }
            return false;
        };
        let is_guess = exact.is_none();
        // A longer list, or one that takes values, is of different options.
        let names = option.names.split(',').filter(|_| {
            option.values.is_empty()
                && option.names.matches("--").count() == 1
                && option.names.matches(',').count() <= 2
        });
        self.synonyms.extend(names.map(str::to_owned).filter(|name| !self.synonyms.contains(name)).collect::<Vec<_>>());
        let name = option.names.split(',').next().unwrap_or(name);
        self.spec.change(&option.changes);
        for (at, role) in option.values.iter().enumerate() {
            if role.takes_the_rest() {
                let words =
                    attached.map(str::to_owned).into_iter().chain(std::mem::take(&mut self.words).iter().cloned());
                self.rest = Some((*role, words.collect()));
                break;
            }
            let value = match (attached.take(), self.words.split_first()) {
                (Some(attached), _) => attached,
                (None, Some((next, later))) if !option.is_optional => {
                    self.words = later;
                    // It may instead be an operand, after a flag that the table doesn't list.
                    self.sorted
                        .extend(is_guess.then(|| (Sorted::OfOption(String::new(), 0, Role::Maybe), next.clone())));
                    next
                }
                _ => break,
            };
            self.sorted.push((Sorted::OfOption(name.to_owned(), at, *role), value.to_owned()));
        }
        !option.values.is_empty()
    }
}

fn starts_expression(word: &str, spec: &Spec) -> bool {
    word.starts_with(['-', '(', '!']) && spec.option(word).is_none()
}

/// The option that `name` is short for, as GNU programs allow.
fn abbreviated(spec: &Spec, name: &str) -> Option<&'static Switch> {
    let fits = |option: &&Switch| option.names.split(',').any(|known| known.starts_with(name));
    spec.options.iter().copied().filter(|_| name.len() > 2 && name.starts_with("--")).find(fits)
}

fn assign(spec: &Spec, sorted: Vec<(Sorted, String)>) -> Vec<Value> {
    let roles = spec.operands.get(usize::from(spec.traits.contains(Traits::GIVEN))..).unwrap_or_default();
    let roles: Vec<(Role, bool)> = roles.iter().copied().filter(|(role, _)| !role.takes_the_rest()).collect();
    let count = sorted.iter().filter(|(sorted, _)| matches!(sorted, Sorted::Operand)).count();
    let needed = roles.iter().filter(|(_, is_many)| !is_many).count();
    // A lone operand is the source, not the target.
    let spare = count.saturating_sub(needed).max(usize::from(roles.first().is_some_and(|(_, is_many)| *is_many)));
    let mut next =
        roles.iter().flat_map(|(role, is_many)| std::iter::repeat_n(*role, if *is_many { spare } else { 1 }));
    let value = |(sorted, text): (Sorted, String)| match sorted {
        Sorted::Operand => Value { role: next.next().unwrap_or(Role::Maybe), text, is_operand: true },
        Sorted::OfOption(name, at, first) => {
            let role = spec.option(&name).and_then(|option| option.values.get(at)).copied().unwrap_or(first);
            Value { role, text, is_operand: false }
        }
    };
    let mut values: Vec<Value> = sorted.into_iter().map(value).collect();
    let many = roles
        .iter()
        .find(|(_, is_many)| *is_many)
        .map(|(role, _)| *role)
        .filter(|_| spec.traits.contains(Traits::HERE));
    if let Some(role) = many.filter(|role| !values.iter().any(|value| value.is_operand && value.role == *role)) {
        values.push(Value { role, text: ".".to_owned(), is_operand: true });
    }
    values
}

pub(super) fn reading(words: &[String]) -> Reading {
    words.iter().map(|word| Some(word.clone()).filter(|word| text::is_known(word))).collect()
}

/// `words` if every option that could take a value does, for a program whose options aren't all known.
pub(super) fn without_values(words: &[String]) -> Vec<String> {
    let takes_value = |word: &String| word.starts_with('-') && word != "--" && !word.contains('=');
    let before = std::iter::once(false).chain(words.iter().map(takes_value));
    words
        .iter()
        .zip(before)
        .filter(|(word, is_value)| !is_value || word.starts_with('-'))
        .map(|(word, _)| word.clone())
        .collect()
}
