//! The file rules in the form that an executor needs: what is allowed at each place, and where to look next.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::capability::{Capabilities, Capability};
use crate::decision::{RuleRef, Verdict};
use crate::index::{Matches, Position, Prospect};
use crate::judge::{Caller, Judge};
use crate::policy::Policy;
use crate::rule::{Rule, Standing};
use crate::safety::Standpoint;
use crate::scope::{Scope, Segment};

bitflags::bitflags! {
    /// A set of the three file capabilities.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        /// `file.read`
        const READ = 1;
        /// `file.write`
        const WRITE = 2;
        /// `file.delete`
        const DELETE = 4;
        /// Writing and deleting.
        const CHANGE = 6;
    }
}

const EACH: [(Access, Capability); 3] = [
    (Access::READ, Capability::FileRead),
    (Access::WRITE, Capability::FileWrite),
    (Access::DELETE, Capability::FileDelete),
];

impl From<Capability> for Access {
    fn from(capability: Capability) -> Self {
        Self::of(Capabilities::of(capability))
    }
}

impl Access {
    pub(crate) fn of(capabilities: Capabilities) -> Self {
        EACH.iter().filter(|(_, capability)| capabilities.contains(*capability)).map(|(access, _)| *access).collect()
    }
}

/// The file rules for one call. Inside a sandbox an `ask` is a deny.
#[derive(Clone, Debug)]
pub struct FileAccess {
    standpoint: Arc<Standpoint>,
    /// Whether each rule is in force, settled once.
    in_force: Arc<[bool]>,
}

/// The file rules at one path.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    files: &'a FileAccess,
    position: Position,
    /// What is allowed here.
    pub access: Access,
    /// What a rule forbids here, as opposed to what no rule allows.
    pub forbidden: Access,
}

impl FileAccess {
    /// The file rules as a decision for `caller` sees them.
    pub fn of(policy: &Arc<Policy>, caller: Caller<'_>) -> Self {
        Self::new(Standpoint::new(policy, caller, policy.judge(caller).groups))
    }

    pub(crate) fn new(standpoint: Arc<Standpoint>) -> Self {
        let judge = standpoint.judge();
        let on_files = |rule: &Rule| !Access::of(rule.capabilities).is_empty() && judge.holds(rule, None);
        let in_force = judge.policy.rules.iter().map(on_files).collect();
        Self { standpoint, in_force }
    }

    /// The rules at `/`.
    pub fn root(&self) -> Cursor<'_> {
        self.cursor(self.standpoint.policy.index.paths.root())
    }

    /// The rules at an absolute path that holds no symlink.
    pub fn at(&self, path: &Path) -> Cursor<'_> {
        self.cursor(self.standpoint.policy.index.paths.walk(path))
    }

    /// The rules at each folder from `/` down to `path`, and at `path` itself.
    pub fn along<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Cursor<'a>> {
        let mut names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        std::iter::successors(Some(self.root()), move |cursor| Some(cursor.entry(names.next()?.as_os_str())))
    }

    /// Guarded files that something outside would obey, so that one which a run creates must be set aside.
    pub fn obeyed(&self) -> impl Iterator<Item = &PathBuf> {
        self.standpoint.policy.obeyed.iter().filter(|path| self.at(path).forbidden.contains(Access::WRITE))
    }

    /// The paths that a person has approved deleting, for this run.
    pub fn approved_removals(&self) -> Vec<PathBuf> {
        let is_one =
            |rule: &&Rule| rule.standing == Standing::Approved && rule.capabilities.contains(Capability::FileDelete);
        let paths = self.rules().map(|(rule, _)| rule).filter(is_one).flat_map(|rule| rule.scope.paths());
        paths.map(|pattern| pattern.split().0).filter(|path| self.at(path).access.contains(Access::DELETE)).collect()
    }

    /// Whether git's folder is open by a `repo` rule where the file rules keep it closed.
    pub fn opens_git_folder(&self) -> bool {
        let Some(repository) = &self.standpoint.policy.repository else { return false };
        let without = self.without(|rule| rule.standing == Standing::GitFolder);
        without.at(&repository.common).access != self.at(&repository.common).access
    }

    /// The same rules, for a sandbox that brings its own programs and libraries.
    pub fn without_the_baseline(&self) -> Self {
        self.without(|rule| rule.standing == Standing::Baseline)
    }

    /// The rules for a file that the run has made itself. A preset guards the user's secrets, and that is none.
    pub fn without_presets_denies(&self) -> Self {
        self.without(|rule| rule.standing == Standing::Preset && !rule.allows())
    }

    fn without(&self, is_left_out: impl Fn(&Rule) -> bool) -> Self {
        Self { in_force: self.rules().map(|(rule, in_force)| in_force && !is_left_out(rule)).collect(), ..self.clone() }
    }

    /// Whether one of the user's own rules forbids writing under a name that doesn't exist yet.
    pub fn denies_new_names(&self) -> bool {
        let own = |rule: &Rule| rule.standing == Standing::Own && rule.capabilities.contains(Capability::FileWrite);
        let rules = self.rules().filter(|(rule, in_force)| *in_force && own(rule));
        let closing = rules.flat_map(|(rule, _)| match rule.allows() {
            true => rule.except.as_slice(),
            false => std::slice::from_ref(&rule.scope),
        });
        closing.flat_map(Scope::paths).any(|pattern| {
            let (fixed, rest) = pattern.split();
            !rest.is_empty() || fixed.symlink_metadata().is_err()
        })
    }

    /// A rule that can't be settled for a path, and why.
    pub fn unsettled(&self) -> Option<(RuleRef, &'static str)> {
        let why = "its `when` looks at `effect`, which isn't known before a file is opened; use a glob or `except`";
        let is_open = |rule: &Rule| rule.when.as_ref().is_some_and(|when| when.sees_effect);
        self.rules().find(|(rule, in_force)| *in_force && is_open(rule)).and_then(|(rule, _)| Some((rule.cite()?, why)))
    }

    /// A rule that can't be laid down before the run, and why.
    pub fn inexpressible(&self) -> Option<(RuleRef, &'static str)> {
        let by_glob = self.rules().filter(|(_, in_force)| *in_force).find_map(|(rule, _)| {
            let opening = if rule.allows() { std::slice::from_ref(&rule.scope) } else { rule.except.as_slice() };
            let by_new_name = opening.iter().flat_map(Scope::paths).any(|pattern| {
                let (folder, rest) = pattern.split();
                let whole = matches!(rest, [] | [Segment::Deep, Segment::Glob(_)] | [Segment::Glob(_)])
                    && rest.iter().all(|segment| !matches!(segment, Segment::Glob(glob) if !glob.is_any()));
                let gained = || self.at(&pattern.example()).access - self.at(&folder).others().access;
                !whole && gained().intersects(Access::of(rule.capabilities) & Access::WRITE)
            });
            let why = "the kernel opens folders and existing files to writing, not new names that fit a glob; \
                       run it with `--stage`, or allow the whole folder and deny what must not change";
            by_new_name.then(|| Some((rule.cite()?, why)))?
        });
        self.unsettled().or(by_glob)
    }

    fn rules(&self) -> impl Iterator<Item = (&Rule, bool)> {
        self.standpoint.policy.rules.iter().zip(self.in_force.iter().copied())
    }

    fn matches(&self, capability: Capability, position: &Position) -> Matches {
        let policy = &self.standpoint.policy;
        let mut matches = policy.index.at(&policy.rules, capability, position);
        matches.retain(|id| self.in_force.get(*id) == Some(&true));
        matches
    }

    fn cursor(&self, position: Position) -> Cursor<'_> {
        let judge: Judge<'_> = self.standpoint.judge();
        let (mut access, mut forbidden) = (Access::all(), Access::empty());
        for (bit, capability) in EACH {
            let matches = self.matches(capability, &position);
            for (at, layer) in judge.policy.layers.iter().enumerate() {
                let rule = judge.weigh(&matches, at);
                if rule.map_or(layer.default(), |rule| rule.verdict) != Verdict::Allow {
                    access -= bit;
                    forbidden |= if rule.is_some() { bit } else { Access::empty() };
                }
            }
        }
        Cursor { files: self, position, access, forbidden }
    }
}

impl<'a> Cursor<'a> {
    fn index(&self) -> &'a crate::index::PathIndex {
        &self.files.standpoint.policy.index.paths
    }

    fn step(&self, name: Option<&OsStr>) -> Self {
        let position = self.index().step(&self.position, name);
        match position.marks().len() == self.position.marks().len() {
            true => Self { position, ..*self },
            false => self.files.cursor(position),
        }
    }

    /// The rules at an entry of this folder.
    pub fn entry(&self, name: &OsStr) -> Self {
        self.step(Some(name))
    }

    /// The rules at any entry that they don't [mention](Self::mentions).
    pub fn others(&self) -> Self {
        self.step(None)
    }

    /// Whether a pattern matches this entry of the folder by its name.
    pub fn mentions(&self, name: &OsStr) -> bool {
        self.index().mentions(&self.position, name)
    }

    /// Whether an allow or a grant names exactly this path, rather than a folder above it.
    pub fn is_named(&self) -> bool {
        self.is_named_by(|_| true)
    }

    /// Like [`Self::is_named`], without the baseline that every program gets.
    pub fn is_named_by_the_user(&self) -> bool {
        self.is_named_by(|rule| rule.standing != Standing::Baseline)
    }

    fn is_named_by(&self, counts: fn(&Rule) -> bool) -> bool {
        let ending = self.index().ending(&self.position).filter(|mark| !mark.is_exception);
        let mut rules = ending.filter_map(|mark| self.files.rules().nth(mark.rule));
        rules.any(|(rule, in_force)| in_force && rule.allows() && counts(rule))
    }

    /// Whether an allow or a grant names this path, or spells out one through it.
    pub fn leads_to_an_allow(&self) -> bool {
        self.is_named() || !self.index().prospect(&self.position, false).opens.is_empty()
    }

    /// Whether a rule spells out a path through this one that takes something away.
    pub fn leads_to_a_deny(&self) -> bool {
        !self.index().prospect(&self.position, false).closes.is_empty()
    }

    /// The entries of this folder that a rule spells out in full, whether or not they exist.
    pub fn spelled(&self) -> Vec<&'a OsStr> {
        self.index().next_names(&self.position)
    }

    /// Whether a wildcard could treat something beneath otherwise than this folder, so that it must be listed.
    pub fn needs_listing(&self) -> bool {
        self.index().wildcards(&self.position).any(|prospect| self.could_change(prospect))
    }

    /// Whether the rules could treat anything beneath otherwise than this folder.
    pub fn could_differ_beneath(&self) -> bool {
        self.could_change(self.index().prospect(&self.position, true))
    }

    /// Whether a wildcard could let a new name be written beneath, where names in general may not be.
    pub fn could_open_new_names(&self) -> bool {
        let others = self.others();
        let opens = |by: Prospect| (by.opens | by.reopens & others.forbidden).contains(Access::WRITE);
        !others.access.contains(Access::WRITE) && self.index().wildcards(&self.position).any(opens)
    }

    /// What the rules could allow somewhere beneath, and don't here.
    pub fn could_open_beneath(&self) -> Access {
        let [spelled, all] = [false, true].map(|within_deep| self.index().prospect(&self.position, within_deep));
        (all.opens - self.forbidden) | (spelled.reopens & self.forbidden)
    }

    fn could_change(&self, by: Prospect) -> bool {
        let all = self.index().prospect(&self.position, true);
        let attainable = self.access | all.opens | all.reopens & self.forbidden;
        let gains = (by.opens | by.reopens & (self.forbidden | all.opens)) - self.access;
        !gains.is_empty() || by.closes.intersects(attainable)
    }
}
