//! All of a policy's path patterns as one automaton that reads a path name by name.
//!
//! The decision and the executors' survey of the disk both step through it, so they can't disagree on a match.

use std::ffi::OsStr;
use std::path::{Component, Path};

use smallvec::SmallVec;

use super::names::NameIndex;
use crate::file_access::Access;
use crate::rule::{Rule, RuleId};
use crate::scope::{PathPattern, Segment};

/// A pattern of a rule's scope, or of one of its exceptions, has matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub rule: RuleId,
    pub is_exception: bool,
}

/// What the patterns that go on from a node could still change.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prospect {
    /// By an allow.
    pub opens: Access,
    /// By an exception to a deny or an ask.
    pub reopens: Access,
    /// By a deny, an ask, or an exception to an allow.
    pub closes: Access,
}

#[derive(Debug, Default)]
struct Node {
    children: NameIndex<Option<usize>>,
    /// The node after a `**`.
    deep: Option<usize>,
    /// Whether this is such a node, which stays active at every depth.
    repeats: bool,
    /// Whether it is at or after a `**`, so that its depth isn't fixed.
    floats: bool,
    marks: Vec<Mark>,
    prospect: Prospect,
}

#[derive(Debug)]
pub(crate) struct PathIndex {
    nodes: Vec<Node>,
}

/// The automaton's state at one path.
#[derive(Clone, Debug, Default)]
pub(crate) struct Position {
    active: SmallVec<[usize; 4]>,
    /// What matched here or at a folder above.
    marks: SmallVec<[Mark; 4]>,
}

impl Position {
    pub(crate) fn marks(&self) -> &[Mark] {
        &self.marks
    }
}

impl Default for PathIndex {
    fn default() -> Self {
        Self { nodes: vec![Node::default()] }
    }
}

impl PathIndex {
    pub(crate) fn insert(&mut self, id: RuleId, rule: &Rule) {
        let access = Access::of(rule.capabilities);
        let none = Prospect::default();
        let (own, exception) = match rule.allows() {
            true => (Prospect { opens: access, ..none }, Prospect { closes: access, ..none }),
            false => (Prospect { closes: access, ..none }, Prospect { reopens: access, ..none }),
        };
        for pattern in rule.scope.paths() {
            self.add(pattern, Mark { rule: id, is_exception: false }, own);
        }
        for pattern in rule.except.iter().flat_map(|scope| scope.paths()) {
            self.add(pattern, Mark { rule: id, is_exception: true }, exception);
        }
    }

    #[expect(clippy::indexing_slicing, reason = "edges lead only to nodes that were pushed")]
    fn add(&mut self, pattern: &PathPattern, mark: Mark, prospect: Prospect) {
        let mut at = 0;
        for segment in &pattern.0 {
            let fresh = self.nodes.len();
            let node = &mut self.nodes[at];
            node.prospect.join(prospect);
            let (repeats, floats) = (*segment == Segment::Deep, node.floats);
            let edge = match segment {
                Segment::Name(name) => node.children.literal(name),
                Segment::Glob(glob) => node.children.entry(glob),
                Segment::Deep => &mut node.deep,
            };
            at = *edge.get_or_insert(fresh);
            if at == fresh {
                self.nodes.push(Node { repeats, floats: floats || repeats, ..Node::default() });
            }
        }
        self.nodes[at].marks.push(mark);
    }

    pub(crate) fn root(&self) -> Position {
        let mut position = Position::default();
        self.enter(0, &mut position);
        position
    }

    pub(crate) fn walk(&self, path: &Path) -> Position {
        let mut position = self.root();
        for part in path.components().filter(|part| matches!(part, Component::Normal(_))) {
            if position.active.is_empty() {
                break;
            }
            position = self.step(&position, Some(part.as_os_str()));
        }
        position
    }

    /// The state at the entry `name` of the folder at `from`. `None` stands for a name that only `*` matches.
    pub(crate) fn step(&self, from: &Position, name: Option<&OsStr>) -> Position {
        let mut to = Position { active: SmallVec::new(), marks: from.marks.clone() };
        for (id, node) in self.active(from) {
            if node.repeats {
                self.enter(id, &mut to);
            }
            let mut follow = |edge: &Option<usize>| edge.iter().for_each(|next| self.enter(*next, &mut to));
            match name {
                Some(name) => node.children.find(name, follow),
                None => node.children.globs().iter().filter(|(glob, _)| glob.is_any()).for_each(|(_, e)| follow(e)),
            }
        }
        to
    }

    fn enter(&self, id: usize, position: &mut Position) {
        let Some(node) = self.nodes.get(id).filter(|_| !position.active.contains(&id)) else { return };
        position.active.push(id);
        for mark in &node.marks {
            if !position.marks.contains(mark) {
                position.marks.push(*mark);
            }
        }
        if let Some(deep) = node.deep {
            self.enter(deep, position);
        }
    }

    fn active<'a>(&'a self, position: &'a Position) -> impl Iterator<Item = (usize, &'a Node)> {
        position.active.iter().filter_map(|id| Some((*id, self.nodes.get(*id)?)))
    }

    /// Whether any pattern takes a step on `name` itself, rather than passing over it with `**`.
    pub(crate) fn mentions(&self, position: &Position, name: &OsStr) -> bool {
        let mut any = false;
        self.active(position).for_each(|(_, node)| node.children.find(name, |_| any = true));
        any
    }

    /// The marks of the patterns that end exactly here.
    pub(crate) fn ending<'a>(&'a self, position: &'a Position) -> impl Iterator<Item = Mark> {
        self.active(position).flat_map(|(_, node)| node.marks.iter().copied())
    }

    /// What could still change beneath `position`: by patterns at a fixed depth, and by those within a `**`.
    pub(crate) fn prospect(&self, position: &Position, within_deep: bool) -> Prospect {
        let mut all = Prospect::default();
        for (_, node) in self.active(position).filter(|(_, node)| within_deep || !node.repeats) {
            all.join(node.prospect);
        }
        all
    }

    /// The names that patterns spell out next, at a fixed depth.
    pub(crate) fn next_names(&self, position: &Position) -> Vec<&OsStr> {
        let nodes = position.active.iter().filter_map(|id| self.nodes.get(*id)).filter(|node| !node.floats);
        let mut names: Vec<&OsStr> = nodes.flat_map(|node| node.children.literals().map(|(name, _)| name)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// What could change through each wildcard that could match next.
    pub(crate) fn wildcards<'a>(&'a self, position: &'a Position) -> impl Iterator<Item = Prospect> {
        let wild = self.active(position).filter(|(_, node)| node.repeats || !node.children.globs().is_empty());
        wild.map(|(_, node)| node.prospect)
    }
}

impl Prospect {
    fn join(&mut self, other: Self) {
        self.opens |= other.opens;
        self.reopens |= other.reopens;
        self.closes |= other.closes;
    }
}
