//! The numbers by which a guest knows files.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use pinfold_policy::Access;
use rustix::io::{Errno, Result};

use super::layer::{Item, beneath, weight_of};

const ROOT: u64 = 1;
/// How much memory they may take, roughly.
const MAX_WEIGHT: usize = 256 << 20;

pub(super) struct Node {
    /// Its last one, if it is an orphan.
    pub path: Arc<Path>,
    /// What it was when it lost its name.
    pub orphan: Option<Item>,
    /// What it has been opened for.
    pub granted: Access,
    /// When the run has last changed an entry of it.
    pub touched: Option<SystemTime>,
    /// The guest's kernel remembers where a link leads, so one that has changed needs a new number.
    target: Option<PathBuf>,
    /// How often the guest has been given the number, and not said that it has forgotten it.
    given: u64,
}

pub(super) struct Nodes {
    all: HashMap<u64, Node>,
    named: BTreeMap<Arc<Path>, u64>,
    last: u64,
    weight: usize,
}

impl Nodes {
    pub(super) fn new() -> Self {
        let mut nodes = Self { all: HashMap::new(), named: BTreeMap::new(), last: ROOT - 1, weight: 0 };
        nodes.give(Path::new("/"), None).ok();
        nodes
    }

    pub(super) fn get(&self, node: u64) -> Result<&Node> {
        self.all.get(&node).ok_or(Errno::STALE)
    }

    pub(super) fn get_mut(&mut self, node: u64) -> Result<&mut Node> {
        self.all.get_mut(&node).ok_or(Errno::STALE)
    }

    /// The path of one that still has it.
    pub(super) fn path(&self, node: u64) -> Result<&Path> {
        Some(self.get(node)?).filter(|node| node.orphan.is_none()).map(|node| &*node.path).ok_or(Errno::NOENT)
    }

    /// The number for `path`, where a link to `target` is if there is one.
    pub(super) fn give(&mut self, path: &Path, target: Option<PathBuf>) -> Result<u64> {
        let known = self.named.get(path).and_then(|number| Some((*number, self.all.get_mut(number)?)));
        if let Some((number, node)) = known.filter(|(_, node)| node.target == target) {
            node.given += 1;
            return Ok(number);
        }
        let (path, weight) = (Arc::<Path>::from(path), weight_of(path) + target.as_deref().map_or(0, weight_of));
        (self.weight + weight <= MAX_WEIGHT).then_some(()).ok_or(Errno::NOMEM)?;
        (self.last, self.weight) = (self.last + 1, self.weight + weight);
        self.named.insert(Arc::clone(&path), self.last);
        self.all
            .insert(self.last, Node { path, orphan: None, granted: Access::empty(), touched: None, target, given: 1 });
        Ok(self.last)
    }

    pub(super) fn forget(&mut self, number: u64, times: u64) {
        let is_spent = self.all.get_mut(&number).filter(|_| number != ROOT).is_some_and(|node| {
            node.given = node.given.saturating_sub(times);
            node.given == 0
        });
        if let Some(node) = is_spent.then(|| self.all.remove(&number)).flatten() {
            self.weight -= weight_of(&node.path) + node.target.as_deref().map_or(0, weight_of);
            (self.named.get(&node.path) == Some(&number)).then(|| self.named.remove(&node.path));
        }
    }

    /// Notes that `item` is no longer at `path`. It may still be open.
    pub(super) fn orphan(&mut self, path: &Path, item: Item) {
        if let Some(node) = self.named.remove(path).and_then(|number| self.all.get_mut(&number)) {
            node.orphan = Some(item);
        }
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) {
        for (old, number) in
            Vec::from_iter(beneath(&self.named, from).map(|(path, number)| (Arc::clone(path), *number)))
        {
            let new = Arc::<Path>::from(PathBuf::from_iter(to.iter().chain(old.iter().skip(from.iter().count()))));
            self.weight = self.weight + weight_of(&new) - weight_of(&old);
            self.named.remove(&old);
            self.all.entry(number).and_modify(|node| node.path = Arc::clone(&new));
            self.named.insert(new, number);
        }
    }
}
