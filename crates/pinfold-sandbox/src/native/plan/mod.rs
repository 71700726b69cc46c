//! Works out the steps that make the kernel agree with the file rules.
//!
//! The sandbox keeps the host's tree, so a denied file is refused rather than missing. Landlock opens what is
//! allowed. It can't take anything away beneath an open folder, so mounts do that: see `tree`.

mod home;
mod stage;
mod system;
mod tree;

use std::ffi::CString;
use std::path::{Path, PathBuf};

use pinfold_policy::{Access, Environment, Reach, SafetyPolicy};
use rustix::mount::MountAttrFlags;

use super::ids::MASKS;
use super::landlock::{Abi, Rights};
use super::step::{Action, Entry, Need, Place, READ_ONLY, Step, WRITABLE, c_string};
use crate::executor::{ExecutorError, Job};
use crate::survey::{Node, survey};

/// What keeps a path from the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shield {
    Mask,
    ReadOnly,
    /// Nothing yet, as it doesn't exist. It needs a mask if it appears.
    Vacant,
}

#[derive(Default)]
pub(super) struct Plan {
    pub steps: Vec<Step>,
    /// Landlock rights on the host's own files. They go by inode, so the host can add them by itself.
    pub rights: Vec<(PathBuf, u64)>,
    pub environment: Environment,
    pub shields: Vec<(PathBuf, Shield)>,
    pub brokered: Brokered,
    pub is_anything_writable: bool,
    /// Whether one of the user's own rules denies a name that could be created.
    pub denies_new_names: bool,
    /// Whether something may be written and not deleted, which Landlock can't keep apart.
    pub has_undeletable: bool,
    /// Whether something may be deleted and not written, which takes a writable mount.
    pub has_delete_only: bool,
    /// Where the sandbox refuses more than the rules, and why.
    pub narrowed: Vec<(PathBuf, &'static str)>,
}

/// What the rules allow and mounts can't, so that the broker does it for the sandbox.
#[derive(Default)]
pub(super) struct Brokered {
    /// Paths that may be written but don't exist, in folders that may not be written.
    pub awaited: Vec<PathBuf>,
    /// Masked paths at or beneath which something may be written.
    pub write_only: Vec<PathBuf>,
    /// Paths that a person has approved deleting, whose folders may well be read-only.
    pub removable: Vec<PathBuf>,
    /// Files that are writable by mounts of their own, over which nothing can be renamed.
    pub lone: Vec<PathBuf>,
}

impl Brokered {
    pub(super) fn is_empty(&self) -> bool {
        [&self.awaited, &self.write_only, &self.removable, &self.lone].iter().all(|paths| paths.is_empty())
    }
}

struct Planner<'a> {
    policy: &'a SafetyPolicy,
    job: &'a Job,
    abi: Abi,
    root: &'a Node,
    plan: Plan,
    /// Entries that must not be renamed or removed, innermost first, and whether each is a folder.
    pins: Vec<(&'a Path, bool)>,
    covers: usize,
}

impl Plan {
    pub(super) fn new(policy: &SafetyPolicy, job: &Job, abi: Abi, reach: Reach) -> Result<Self, ExecutorError> {
        let fixed = ["/sys", "/proc", "/dev/shm", "/tmp"].map(Path::new);
        // The sandbox gets its own of these two, into which the named paths are brought.
        let thorough: Vec<&Path> = [Path::new("/dev")].into_iter().chain(policy.machine().home.as_deref()).collect();
        let needed = [job.folder.as_path(), policy.workspace()];
        let keep: Vec<&Path> = fixed.into_iter().chain(needed).collect();
        let root = survey(&policy.allow_filesystem, &keep, &thorough)?;
        let brokered = Brokered { removable: policy.allow_filesystem.approved_removals(), ..Brokered::default() };
        let plan = Self { environment: policy.env.clone(), brokered, ..Self::default() };
        let mut planner = Planner { policy, job, abi, root: &root, plan, pins: Vec::new(), covers: 0 };

        let is_writable = root.inside.intersects(Access::CHANGE);
        planner.push(
            Action::Begin { flags: if is_writable { WRITABLE } else { READ_ONLY }, stage_size: stage_size(policy) },
            Need::Always,
        );
        // For root, the host has made this folder already.
        planner.make(&Place::stage(MASKS), Entry::Folder(0o700), Need::Optional);
        planner.make(&mask(true), Entry::Folder(0), Need::Always);
        planner.make(&mask(false), closed_file(), Need::Always);
        planner.stage()?;
        planner.whole_tree(is_writable);
        planner.etc(reach);
        planner.home(reach)?;
        planner.dev();
        // A name that is a mount point anywhere in the namespace can't be renamed or removed. Mounting on the hidden
        // copy of the tree gets that without making the folder a mount of its own, which would break renames into it.
        for (path, is_folder) in std::mem::take(&mut planner.pins) {
            planner.bind(mask(is_folder), Place::host(path), READ_ONLY, Need::IfPresent);
        }
        // The broker would act on the real files.
        if job.stage.is_some() {
            (planner.plan.brokered, planner.plan.narrowed) = Default::default();
        }
        let denies_new_names =
            planner.plan.is_anything_writable && (job.channel.is_some() || policy.allow_filesystem.denies_new_names());
        Ok(Self { denies_new_names, ..planner.plan })
    }
}

/// The private folders are memory, so they can hold no more than the limit on that.
pub(super) fn stage_size(policy: &SafetyPolicy) -> Option<CString> {
    policy.max_memory.map(|bytes| c_string(bytes.to_string()))
}

/// The empty, closed folder or file that is mounted over a denied one.
pub(super) fn mask(is_folder: bool) -> Place {
    Place::stage(MASKS).join(if is_folder { "folder" } else { "file" })
}

/// It isn't empty, or a program that looks only at the size would take the denied file for empty.
fn closed_file() -> Entry {
    Entry::File(0, b"denied by pinfold\n".to_vec())
}

impl Planner<'_> {
    fn push(&mut self, action: Action, need: Need) {
        self.plan.steps.push(Step(action, need));
    }

    fn make(&mut self, at: &Place, entry: Entry, need: Need) {
        let (folder, name) = at.split();
        self.push(Action::Make { folder, name, entry }, need);
    }

    fn bind(&mut self, from: Place, to: Place, set: MountAttrFlags, need: Need) {
        self.push(Action::Bind { from, to, set, clear: MountAttrFlags::empty() }, need);
    }

    /// Mounts an overlay of the host's folder `lower`. The stage's folder `layers` has its `upper` and its `work`.
    fn overlay(&mut self, lower: &Path, layers: &str, to: Place, need: Need) {
        let own = format!("{layers}-lower");
        self.make(&Place::stage(&own), Entry::Folder(0o755), Need::Always);
        self.bind(Place::host(lower), Place::stage(&own), READ_ONLY, need);
        let layers =
            [(c"lowerdir", own), (c"upperdir", format!("{layers}/upper")), (c"workdir", format!("{layers}/work"))];
        let options = layers.into_iter().map(|(key, path)| (key, Some(c_string(path)))).chain([(c"userxattr", None)]);
        self.push(Action::Mount { kind: c"overlay", options: options.collect(), to, flags: WRITABLE }, need);
    }

    /// A rule that can't be added only leaves something closed.
    fn allow(&mut self, path: impl AsRef<Path>, rights: Rights, is_folder: bool) {
        let bits = self.abi.bits(rights, is_folder);
        if bits != 0 {
            self.push(Action::Allow { at: Place::view(path), bits }, Need::Optional);
        }
    }

    /// Makes a file that the sandbox may read wherever it is mounted.
    fn publish(&mut self, at: &Place, content: Vec<u8>) {
        self.make(at, Entry::File(0o444, content), Need::Always);
        self.push(Action::Allow { at: at.clone(), bits: self.abi.bits(Rights::READ, false) }, Need::Always);
    }

    fn set(&mut self, variable: &str, value: impl Into<std::ffi::OsString>) {
        self.plan.environment.entry(variable.into()).or_insert(value.into());
    }
}
