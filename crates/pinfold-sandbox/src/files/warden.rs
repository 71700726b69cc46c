//! The file rules, for an executor that sees each use of a file before it happens. Every path here is a real one:
//! absolute, and with no symlink before its last name.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_policy::{Access, Capability, Effect, FileAccess, ResolvedPath, SafetyPolicy, Target};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::{Grounds, Listing};
use crate::report::Report;

/// How many names are remembered as the run's own, and how many entries a folder may have if its move must be judged.
const MAX_NAMES: usize = 200_000;
const MAX_DRAFTS: usize = 64;

pub(crate) struct Warden {
    policy: SafetyPolicy,
    lenient: FileAccess,
    report: Arc<Report>,
    pub grounds: Grounds,
    /// What the run has made, where that gives it more than the rules do.
    created: Digests,
    /// Its names in the commons, and its temporary files beside a file that is open alone. Both go when it ends.
    claimed: HashSet<PathBuf>,
    drafts: HashSet<PathBuf>,
}

/// A set of paths that holds a keyed hash of each, since they may be long and many.
#[derive(Default)]
struct Digests(HashSet<u64>);

impl Digests {
    fn of(&self, path: &Path) -> u64 {
        self.0.hasher().hash_one(path)
    }

    fn contains(&self, path: &Path) -> bool {
        !self.0.is_empty() && self.0.contains(&self.of(path))
    }
}

/// Leave to make a name. It counts once it is [noted](Warden::note).
#[must_use]
pub(crate) enum Leave {
    Plain,
    Created(PathBuf),
    Claimed(PathBuf),
    Draft(PathBuf),
}

impl Warden {
    pub(crate) fn new(policy: &SafetyPolicy, report: &Arc<Report>, grounds: Grounds) -> Self {
        let (lenient, (created, claimed, drafts)) =
            (policy.allow_filesystem.without_presets_denies(), Default::default());
        Self { policy: policy.clone(), lenient, report: Arc::clone(report), grounds, created, claimed, drafts }
    }

    pub(crate) fn is_own(&self, path: &Path) -> bool {
        // A deny holds on an image's own files too, if it names them.
        let files = &self.policy.allow_filesystem;
        let is_named =
            || self.grounds.shared.is_some() && !(files.at(path).forbidden - files.root().forbidden).is_empty();
        self.grounds.own.iter().any(|own| path.starts_with(own))
            || self.grounds.is_own(path) && !is_named()
            || self.drafts.contains(path)
            || !self.claimed.is_empty() && path.ancestors().any(|top| self.claimed.contains(top))
    }

    pub(crate) fn access(&self, path: &Path) -> Access {
        if self.is_own(path) {
            Access::all()
        } else if self.created.contains(path) {
            self.lenient.at(path).access | Access::DELETE
        } else {
            self.policy.allow_filesystem.at(path).access
        }
    }

    /// Whether the run has made this name by a leave that the rules alone don't give.
    #[cfg(feature = "microvm")]
    pub(crate) fn has_created(&self, path: &Path) -> bool {
        self.created.contains(path)
    }

    /// Whether a rule forbids `access` by this path's name, as opposed to everywhere.
    pub(crate) fn is_singled_out(&self, path: &Path, access: Access) -> bool {
        let files = if self.created.contains(path) { &self.lenient } else { &self.policy.allow_filesystem };
        !self.is_own(path) && (files.at(path).forbidden - files.root().forbidden).intersects(access)
    }

    /// Whether something beneath a closed folder may be open.
    #[cfg(any(feature = "wasm", feature = "microvm"))]
    pub(crate) fn leads_on(&self, path: &Path) -> bool {
        !self.policy.allow_filesystem.at(path).could_open_beneath().is_empty()
            || self.grounds.own.iter().any(|own| own.starts_with(path))
    }

    /// Judges reading or writing what is there.
    pub(crate) fn may_use(&self, path: &Path, wanted: Access) -> Result<()> {
        self.access(path).contains(wanted).then_some(()).ok_or(Errno::ACCESS)?;
        let each = [Capability::FileRead, Capability::FileWrite].into_iter();
        each.filter(|capability| wanted.contains((*capability).into()))
            .for_each(|capability| self.saw(capability, path));
        Ok(())
    }

    /// Judges a new name. `is_temporary` says that it is made as `mkstemp` does it.
    pub(crate) fn may_create(&self, path: &Path, kind: FileType, is_temporary: bool) -> Result<Leave> {
        if self.is_own(path) {
            return Ok(Leave::Plain);
        }
        let (at, strict) = (self.lenient.at(path), self.policy.allow_filesystem.at(path).access);
        let is_on_the_way = || at.leads_to_an_allow() && at.could_open_beneath().contains(Access::WRITE);
        let is_named = self.is_singled_out(path, Access::WRITE);
        // Through such a link, a settings file could be written under another name.
        let mut settings = self.policy.allow_filesystem.obeyed().filter(|_| kind == FileType::Symlink);
        if let Some(settings) = settings.find(|settings| settings.starts_with(path)) {
            Err(self.refuse(Capability::FileWrite, settings))
        } else if at.access.contains(Access::WRITE) || kind == FileType::Directory && !is_named && is_on_the_way() {
            self.saw(Capability::FileWrite, path);
            Ok(if strict == Access::all() { Leave::Plain } else { Leave::Created(path.to_owned()) })
        } else if !is_named && self.grounds.commons.iter().any(|folder| Some(&**folder) == path.parent()) {
            Ok(Leave::Claimed(path.to_owned()))
        } else if !is_named && kind == FileType::RegularFile && self.is_draft(path, is_temporary) {
            Ok(Leave::Draft(path.to_owned()))
        } else {
            Err(self.refuse(Capability::FileWrite, path))
        }
    }

    /// Editors save by writing a temporary file beside the real one, and renaming it.
    fn is_draft(&self, path: &Path, is_temporary: bool) -> bool {
        let (folder, name) = (self.lenient.at(path.parent().unwrap_or(path)), path.file_name().unwrap_or_default());
        let has_an_open_file = folder.spelled().iter().any(|name| folder.entry(name).access.contains(Access::WRITE));
        (is_temporary || name.to_string_lossy().contains("tmp"))
            && self.drafts.len() < MAX_DRAFTS
            && (has_an_open_file || folder.could_open_new_names())
    }

    /// What may be done with a file that is made by this leave.
    pub(crate) fn access_by(&self, leave: &Leave) -> Access {
        if let Leave::Created(path) = leave { self.lenient.at(path).access } else { Access::all() }
    }

    pub(crate) fn note(&mut self, leave: Leave) {
        match leave {
            Leave::Created(path) if self.created.0.len() < MAX_NAMES => self.created.0.insert(self.created.of(&path)),
            Leave::Claimed(path) => self.claimed.insert(path),
            Leave::Draft(path) => self.drafts.insert(path),
            Leave::Plain | Leave::Created(_) => false,
        };
    }

    pub(crate) fn may_remove(&self, path: &Path, kind: FileType) -> Result<()> {
        if !self.access(path).contains(Access::DELETE) {
            return Err(self.refuse(Capability::FileDelete, path));
        }
        self.saw(Capability::FileDelete, path);
        if kind == FileType::Symlink { self.may_replace_link(path) } else { Ok(()) }
    }

    /// Without a link that a deny is spelled through, the next run would find the denied file open.
    pub(crate) fn may_replace_link(&self, path: &Path) -> Result<()> {
        if !self.is_own(path) && self.lenient.at(path).leads_to_a_deny() { Err(Errno::BUSY) } else { Ok(()) }
    }

    /// Notes that nothing is at `path` any more.
    pub(crate) fn forget(&mut self, path: &Path) {
        self.created.0.remove(&self.created.of(path));
        [&mut self.claimed, &mut self.drafts].into_iter().for_each(|names| _ = names.remove(path));
    }

    /// Judges a rename: each entry is removed under its old name, shown, and written under its new one.
    pub(crate) fn may_move(
        &self,
        (from, to): (&Path, &Path),
        (kind, replaces): (FileType, bool),
        list: &dyn Fn(&Path) -> Result<Listing>,
    ) -> Result<Vec<Leave>> {
        let (mut pending, mut leaves) = (vec![(from.to_owned(), to.to_owned(), kind)], Vec::new());
        let mut is_claimed = false;
        while let Some((old, new, kind)) = pending.pop() {
            self.may_remove(&old, kind)?;
            if !self.created.contains(&old) {
                self.may_use(&old, Access::READ)?;
            }
            let leave = if is_claimed { Leave::Plain } else { self.may_create(&new, kind, false)? };
            let is_replaced = replaces && new == to;
            if is_replaced && !self.access(to).contains(Access::WRITE)
                || !self.access(&old).contains(Access::READ) && self.access_by(&leave).contains(Access::READ)
            {
                return Err(self.refuse(Capability::FileWrite, &new));
            }
            is_claimed |= matches!(leave, Leave::Claimed(_));
            let is_even = |path: &Path| {
                let rules = self.policy.allow_filesystem.at(path);
                self.is_own(path) || rules.access == Access::all() && !rules.could_differ_beneath()
            };
            if kind == FileType::Directory && !(is_even(&old) && (is_claimed || is_even(&new))) {
                pending.extend(list(&old)?.into_iter().map(|(name, kind)| (old.join(&name), new.join(&name), kind)));
            }
            leaves.push(if is_replaced { Leave::Plain } else { leave });
            // Told this, a program copies the tree instead.
            (leaves.len() < MAX_NAMES).then_some(()).ok_or(Errno::XDEV)?;
        }
        Ok(leaves)
    }

    /// Judges a hard link, under which a file must be no more open than it is.
    pub(crate) fn may_link(&self, (from, to): (&Path, &Path), kind: FileType) -> Result<Leave> {
        self.may_use(from, Access::READ)?;
        let leave = self.may_create(to, kind, false)?;
        if self.access(from).contains(Access::WRITE) { Ok(leave) } else { Err(Errno::XDEV) }
    }

    /// Programs try to write where nothing is open as a matter of course, so that is no violation.
    fn refuse(&self, capability: Capability, path: &Path) -> Errno {
        if self.policy.allow_filesystem.along(path).any(|folder| folder.others().access.contains(Access::WRITE)) {
            self.report.add(self.policy.decide(effect(capability, path)));
        }
        Errno::ACCESS
    }

    fn saw(&self, capability: Capability, path: &Path) {
        if self.report.witness.is_some() && !self.is_own(path) {
            self.report.saw(effect(capability, path));
        }
    }

    /// Removes what the run has left outside the rules, once none of its processes is left.
    pub(crate) fn clear(&mut self) {
        self.claimed.drain().for_each(|path| crate::scratch::remove(&path));
        self.drafts.iter().for_each(|path| drop(std::fs::remove_file(path)));
        self.report_drafts();
    }

    /// A temporary file that is left has been no step in saving another.
    pub(crate) fn report_drafts(&self) {
        self.drafts.iter().for_each(|path| self.report.add(self.policy.decide(effect(Capability::FileWrite, path))));
    }
}

fn effect(capability: Capability, path: &Path) -> Effect {
    Effect { capability, target: Target::File(ResolvedPath::real(path.to_owned())) }
}
