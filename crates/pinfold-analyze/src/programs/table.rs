//! Reads the table of programs. `docs/analysis.md` describes its format. Only the entries that a call needs are parsed,
//! and each only once.

use std::sync::OnceLock;

use pinfold_policy::Capability;

use super::Language;
use super::vocabulary::{Role, Traits, role};

// `TEXT`, and in `INDEX` where each entry's program, subcommands and body are in it, in order of program.
include!(concat!(env!("OUT_DIR"), "/table.rs"));

/// One entry, or what an option changes of it.
#[derive(Clone, Debug, Default)]
pub(super) struct Spec {
    /// Each with whether it takes any number of words.
    pub operands: Vec<(Role, bool)>,
    pub options: Vec<&'static Switch>,
    pub traits: Traits,
    pub cleared: Traits,
    /// What it does whatever its words, each with whether it counts only against a deny or an ask.
    pub capabilities: Vec<(Capability, bool)>,
    /// What it takes its script or its standard input for.
    pub language: Option<Language>,
    /// Values that hold unless an option gives them.
    pub defaults: Vec<(Role, &'static str)>,
}

#[derive(Clone, Debug)]
pub(super) struct Switch {
    /// With commas between.
    pub names: &'static str,
    pub values: Vec<Role>,
    /// Its value is taken only if it is attached.
    pub is_optional: bool,
    pub changes: Spec,
}

impl Spec {
    /// Lays `other` over this.
    pub(super) fn change(&mut self, other: &Self) {
        if !other.operands.is_empty() {
            self.operands.clone_from(&other.operands);
        }
        self.options.extend(&other.options);
        self.traits = (self.traits | other.traits) - other.cleared;
        for (capability, _) in self.capabilities.iter_mut().filter(|_| other.traits.contains(Traits::READS)) {
            *capability = capability.name().replace(".write", ".read").parse().unwrap_or(*capability);
        }
        self.capabilities.extend(&other.capabilities);
        self.language = other.language.or(self.language);
        self.defaults.extend(&other.defaults);
    }

    /// The last that is listed under `name`.
    pub(super) fn option(&self, name: &str) -> Option<&'static Switch> {
        self.options.iter().copied().rfind(|option| option.names.split(',').any(|known| known == name))
    }

    fn parse(tokens: &mut std::iter::Peekable<impl Iterator<Item = &'static str>>) -> Result<Self, String> {
        let (mut spec, mut operands) = (Self::default(), Vec::new());
        let flag =
            |name: &str| Traits::from_name(&name.to_uppercase()).ok_or_else(|| format!("unknown trait `{name}`"));
        while let Some(token) = tokens.next().filter(|token| *token != "}") {
            match (token.split_at(1), token.split_once('=')) {
                (("@", name), _) => spec.change(self::spec(&[name]).ok_or_else(|| format!("no entry `{name}`"))??),
                (("!", name), _) => spec.cleared |= flag(name)?,
                (("?", name), _) => spec.capabilities.push((name.parse()?, true)),
                (_, Some(("+runs", name))) => spec.language = Some(Language::named(name).ok_or("unknown language")?),
                (("+", _), Some((name, value))) => spec.defaults.push((role(name.trim_start_matches('+'))?, value)),
                (("+", name), None) => match flag(name) {
                    Ok(flag) => spec.traits |= flag,
                    Err(unknown) => spec.capabilities.push((name.parse().map_err(|_| unknown)?, false)),
                },
                (("-", _), _) | (_, Some(_)) => {
                    let (names, values) = token.split_once('=').unwrap_or((token, ""));
                    let roles = values.trim_start_matches('?').split_terminator(',').map(role);
                    let changes = tokens.next_if_eq(&"{").map(|_| Self::parse(tokens)).transpose()?.unwrap_or_default();
                    let is_optional = values.starts_with('?');
                    let switch = Switch { names, values: roles.collect::<Result<_, _>>()?, is_optional, changes };
                    spec.options.push(Box::leak(Box::new(switch)));
                }
                _ => operands.push((role(token.trim_end_matches("..."))?, token.ends_with("..."))),
            }
        }
        spec.change(&Self { operands, ..Self::default() });
        Ok(spec)
    }
}

/// An entry's subcommands, as in `stash drop,clear`, its body, and what that has been parsed to.
type Entry = (&'static str, &'static str, &'static Parsed);
type Parsed = OnceLock<Box<Result<Spec, String>>>;

static PARSED: [Parsed; INDEX.len()] = [const { OnceLock::new() }; INDEX.len()];

fn text(place: &std::ops::Range<u32>) -> &'static str {
    TEXT.get(place.start as usize..place.end as usize).unwrap_or_default()
}

/// A program's entries, each with the table's own copy of its name.
fn entries_of(program: &str) -> impl Iterator<Item = (&'static str, Entry)> {
    let first = INDEX.partition_point(|[name, ..]| text(name) < program);
    let entries = INDEX.iter().zip(&PARSED).skip(first);
    let entries = entries.map(|([name, subcommands, body], it)| (text(name), (text(subcommands), text(body), it)));
    entries.take_while(move |(name, _)| *name == program)
}

/// The program's name in the table, where `python3.12` is `python`.
pub(super) fn known_as(program: &str) -> Option<&'static str> {
    let unnumbered = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    [program, unnumbered].iter().find_map(|name| Some(entries_of(name).next()?.0)).filter(|name| !name.starts_with('_'))
}

/// The entries whose header starts with `path`, each with the header's remaining words.
fn beneath(path: &[&str]) -> impl Iterator<Item = (std::str::SplitAsciiWhitespace<'static>, Entry)> {
    let entries = path.first().into_iter().flat_map(|program| entries_of(program));
    entries.filter_map(move |(_, entry)| {
        let mut levels = entry.0.split_ascii_whitespace();
        let fits = path
            .iter()
            .skip(1)
            .all(|word| levels.next().is_some_and(|names| names.split(',').any(|name| name == *word)));
        fits.then_some((levels, entry))
    })
}

/// The entry for a program and its subcommands. One that only longer headers mention is empty.
pub(super) fn spec(path: &[&str]) -> Option<Result<&'static Spec, &'static String>> {
    static EMPTY: Parsed = OnceLock::new();
    let mut entries = beneath(path).peekable();
    entries.peek()?;
    let own = entries.find_map(|(mut later, entry)| later.next().is_none().then_some(entry));
    let (_, body, parsed) = own.unwrap_or(("", "", &EMPTY));
    Some(Result::as_ref(parsed.get_or_init(|| Spec::parse(&mut body.split_ascii_whitespace().peekable()).into())))
}

pub(super) fn has_subcommands(path: &[&str]) -> bool {
    beneath(path).any(|(mut later, _)| later.next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_parses_and_there_are_hundreds_of_programs() {
        let programs: std::collections::BTreeSet<_> = INDEX.iter().map(|[name, ..]| text(name)).collect();
        for program in &programs {
            let entries: Vec<_> = entries_of(program).map(|(_, entry)| entry).collect();
            for (at, (subcommands, body, _)) in entries.iter().enumerate() {
                let mut tokens = body.split_ascii_whitespace().peekable();
                assert_eq!(Spec::parse(&mut tokens).err(), None, "{program} {subcommands}");
                assert_eq!(body.matches('{').count(), body.matches('}').count(), "{program} {subcommands}");
                assert!(entries.iter().take(at).all(|(earlier, ..)| earlier != subcommands), "{program} {subcommands}");
            }
        }
        assert!(programs.iter().filter(|name| known_as(name).is_some()).count() >= 400);
    }
}
