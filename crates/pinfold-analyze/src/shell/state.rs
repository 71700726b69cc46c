//! What a shell may have come to at one point of a script.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::programs::{Input, Process};
use crate::text;

/// How many possible states are followed apart. More are merged into what they agree on.
const MAX_STATES: usize = 8;
/// The longest value that is followed, in bytes.
const MAX_VALUE: usize = 256 << 10;
/// What the shell itself keeps changing.
const VOLATILE: &str =
    "_ REPLY OPTARG OPTIND LINENO SECONDS RANDOM SRANDOM PIPESTATUS FUNCNAME DIRSTACK MAPFILE OLDPWD";

#[derive(Clone, PartialEq)]
pub(super) struct State {
    /// Its variables are all that the shell has set, exported or not.
    pub process: Process,
    pub exported: BTreeSet<String>,
    /// Variables that may not take the value that they are given, such as read-only ones.
    pub unsteady: BTreeSet<String>,
    /// Arrays, and the parameters under the name `@`.
    pub lists: BTreeMap<String, Vec<String>>,
    /// Each function's number, or `None` for a name that may or may not be one, or is an alias.
    pub functions: BTreeMap<String, Option<usize>>,
    pub previous_folder: Option<PathBuf>,
    pub pushed_folders: Vec<Option<PathBuf>>,
}

impl State {
    pub(super) fn new(process: &Process) -> Self {
        Self {
            exported: process.variables.keys().cloned().collect(),
            process: process.clone(),
            unsteady: BTreeSet::new(),
            lists: BTreeMap::new(),
            functions: BTreeMap::new(),
            previous_folder: None,
            pushed_folders: Vec::new(),
        }
    }

    pub(super) fn set(&mut self, name: &str, value: String) {
        let is_volatile = text::is_among(name, VOLATILE) || name.starts_with("BASH") || self.unsteady.contains(name);
        let value = if is_volatile || value.len() > MAX_VALUE { text::unknown() } else { value };
        self.lists.remove(name);
        self.process.variables.insert(name.to_owned(), value);
    }

    pub(super) fn forget(&mut self, name: &str) {
        self.set(name, text::unknown());
    }

    /// About how many bytes a copy of it takes.
    pub(super) fn weight(&self) -> usize {
        let values = self.process.variables.values().chain(self.lists.values().flatten()).chain(self.functions.keys());
        let texts =
            values.chain(&self.exported).chain(&self.unsteady).map(String::as_str).chain(self.process.input.text());
        let folders = self.pushed_folders.iter().chain([&self.process.folder]).flatten();
        texts.map(str::len).chain(folders.map(|folder| folder.as_os_str().len())).map(|length| 250 + length).sum()
    }

    /// What a program that this shell starts is given.
    pub(super) fn child(&self, input: Input) -> Process {
        let passed = self.process.variables.iter().map(|(name, value)| {
            // The environment may have held it already, in which case it is exported.
            let is_sure = self.exported.contains(name) || text::is_among(name, "PATH HOME");
            (name.clone(), if is_sure { value.clone() } else { text::unknown() })
        });
        Process { folder: self.process.folder.clone(), variables: passed.collect(), input }
    }

    /// Keeps only what `other` agrees on.
    fn merge(&mut self, other: &Self) {
        let (own, theirs) = (&mut self.process, &other.process);
        own.folder.take_if(|folder| theirs.folder.as_ref() != Some(folder));
        if own.input != theirs.input {
            own.input = Input::unknown();
        }
        for name in own.variables.keys().chain(theirs.variables.keys()).cloned().collect::<Vec<_>>() {
            let values = [own.variables.get(&name), theirs.variables.get(&name)];
            if values.first() != values.last() {
                let are_numbers = values.iter().all(|value| value.is_some_and(|value| is_number(value)));
                own.variables.insert(name, if are_numbers { text::STAMP } else { text::UNKNOWN }.into());
            }
        }
        for name in self.functions.keys().chain(other.functions.keys()).cloned().collect::<Vec<_>>() {
            if self.functions.get(&name) != other.functions.get(&name) {
                self.functions.insert(name, None);
            }
        }
        self.exported.retain(|name| other.exported.contains(name));
        self.unsteady.extend(other.unsteady.iter().cloned());
        self.lists.retain(|name, list| other.lists.get(name) == Some(list));
        self.previous_folder.take_if(|folder| other.previous_folder.as_ref() != Some(folder));
        if self.pushed_folders != other.pushed_folders {
            self.pushed_folders.clear();
        }
    }
}

pub(super) fn is_number(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_digit() || c == text::STAMP)
}

/// The states that are possible at one point. None, if it is never reached.
#[derive(Clone, Default, PartialEq)]
pub(super) struct States(Vec<State>);

impl States {
    pub(super) fn with(mut self, more: impl IntoIterator<Item = State>) -> Self {
        for state in more {
            if !self.0.contains(&state) {
                self.0.push(state);
            }
        }
        if self.0.len() > MAX_STATES { self.merged() } else { self }
    }

    pub(super) fn merged(self) -> Self {
        let merged = self.0.into_iter().reduce(|mut all, state| {
            all.merge(&state);
            all
        });
        Self(merged.into_iter().collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn map(self, mut change: impl FnMut(&mut State)) -> Self {
        Self::default().with(self.0.into_iter().map(|mut state| {
            change(&mut state);
            state
        }))
    }
}

impl From<State> for States {
    fn from(state: State) -> Self {
        Self(vec![state])
    }
}

impl IntoIterator for States {
    type Item = State;
    type IntoIter = std::vec::IntoIter<State>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Where a command leaves the shell, by its exit code, and what it prints.
#[derive(Default)]
pub(super) struct Flow {
    pub ok: States,
    pub failed: States,
    /// `None` if it isn't known.
    pub output: Option<String>,
}

impl Flow {
    pub(super) fn either(states: impl Into<States>) -> Self {
        let states = states.into();
        Self { ok: states.clone(), failed: states, output: None }
    }

    pub(super) fn all(self) -> States {
        self.ok.with(self.failed)
    }

    /// This, or else `other`.
    pub(super) fn or(self, other: Self) -> Self {
        Self { ok: self.ok.with(other.ok), failed: self.failed.with(other.failed), output: None }
    }
}
