//! The numbers by which a guest knows files.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use pinfold_policy::Access;
use rustix::fs::Stat;
use rustix::io::{Errno, Result};

use super::layer::{Item, beneath, weight_of};

const ROOT: u64 = 1;
/// How much memory they may take, roughly, and how many names one may have.
const MAX_WEIGHT: usize = 256 << 20;
const MAX_NAMES: usize = 64;

pub(super) struct Node {
    /// The name that it is judged by: its last one, if it is an orphan.
    pub path: Arc<Path>,
    /// The hard links that the run has made to it.
    pub others: Vec<Arc<Path>>,
    /// What it was when it lost its name.
    pub orphan: Option<Item>,
    /// What it has been opened for.
    pub granted: Access,
    /// When the run has last changed an entry of it.
    pub touched: Option<SystemTime>,
    /// What the host said of it before a rename copied it. The guest may remember those times, so they must stay.
    pub original: Option<Box<Stat>>,
    /// It stays the same when the file is copied to the layer or applied, since programs tell files apart by it.
    pub inode: u64,
    /// The guest's kernel remembers where a link leads, so one that has changed needs a new number.
    target: Option<PathBuf>,
    /// How often the guest has been given the number, and not said that it has forgotten it.
    given: u64,
}

impl Node {
    pub(super) fn names(&self) -> impl Iterator<Item = &Arc<Path>> {
        [&self.path].into_iter().chain(&self.others)
    }

    fn weight(&self) -> usize {
        self.names().map(|name| &**name).chain(self.target.as_deref()).map(weight_of).sum()
    }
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
        nodes.give(Path::new("/"), None, None).ok();
        nodes
    }

    pub(super) fn get(&self, node: u64) -> Result<&Node> {
        self.all.get(&node).ok_or(Errno::STALE)
    }

    pub(super) fn get_mut(&mut self, node: u64) -> Result<&mut Node> {
        self.all.get_mut(&node).ok_or(Errno::STALE)
    }

    pub(super) fn at(&mut self, path: &Path) -> Option<&mut Node> {
        self.all.get_mut(self.named.get(path)?)
    }

    /// The path of one that still has it.
    pub(super) fn path(&self, node: u64) -> Result<&Path> {
        Some(self.get(node)?).filter(|node| node.orphan.is_none()).map(|node| &*node.path).ok_or(Errno::NOENT)
    }

    /// The number for `path`. It may be a link to `target`, and have an `inode` on the host.
    pub(super) fn give(&mut self, path: &Path, target: Option<PathBuf>, inode: Option<u64>) -> Result<u64> {
        let known = self.named.get(path).and_then(|number| Some((*number, self.all.get_mut(number)?)));
        if let Some((number, node)) = known.filter(|(_, node)| node.target == target) {
            node.given += 1;
            return Ok(number);
        }
        (self.weight < MAX_WEIGHT).then_some(()).ok_or(Errno::NOMEM)?;
        self.last += 1;
        let (path, inode, granted) = (Arc::<Path>::from(path), inode.unwrap_or(1 << 63 | self.last), Access::empty());
        self.named.insert(Arc::clone(&path), self.last);
        let node = Node {
            path,
            others: Vec::new(),
            orphan: None,
            granted,
            touched: None,
            original: None,
            inode,
            target,
            given: 1,
        };
        self.weight += node.weight();
        self.all.insert(self.last, node);
        Ok(self.last)
    }

    pub(super) fn forget(&mut self, number: u64, times: u64) {
        let is_spent = self.all.get_mut(&number).filter(|_| number != ROOT).is_some_and(|node| {
            node.given = node.given.saturating_sub(times);
            // Its names would otherwise get a number each.
            node.given == 0 && node.others.is_empty()
        });
        if let Some(node) = is_spent.then(|| self.all.remove(&number)).flatten() {
            self.weight -= node.weight();
            (self.named.get(&node.path) == Some(&number)).then(|| self.named.remove(&node.path));
        }
    }

    fn change(&mut self, number: u64, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.all.get_mut(&number) {
            self.weight -= node.weight();
            change(node);
            self.weight += node.weight();
        }
    }

    pub(super) fn link(&mut self, number: u64, path: &Path) -> Result<()> {
        (self.get(number)?.others.len() < MAX_NAMES && self.weight < MAX_WEIGHT).then_some(()).ok_or(Errno::MLINK)?;
        self.change(number, |node| node.others.push(path.into()));
        self.named.insert(path.into(), number);
        Ok(())
    }

    /// Notes that `item` is no longer at `path`. It may still be open.
    pub(super) fn unlink(&mut self, path: &Path, item: Item) {
        let Some(number) = self.named.remove(path) else { return };
        self.change(number, |node| {
            node.others.retain(|other| **other != *path);
            match (*node.path == *path).then(|| node.others.pop()) {
                Some(Some(other)) => node.path = other,
                Some(None) => node.orphan = Some(item),
                None => {}
            }
        });
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) {
        for (old, number) in
            Vec::from_iter(beneath(&self.named, from).map(|(path, number)| (Arc::clone(path), *number)))
        {
            let new = Arc::<Path>::from(PathBuf::from_iter(to.iter().chain(old.iter().skip(from.iter().count()))));
            self.change(number, |node| {
                let names = [&mut node.path].into_iter().chain(&mut node.others);
                names.filter(|name| **name == old).for_each(|name| *name = Arc::clone(&new));
            });
            self.named.remove(&old);
            self.named.insert(new, number);
        }
    }
}
