//! Which of the host's trees a sandbox is given, when it brings a system of its own.
//!
//! A tree is given whole, at its own path, if anything in it is open. The warden keeps the rest of it closed.

use std::path::{Path, PathBuf};

use pinfold_policy::{Access, SafetyPolicy};

use crate::executor::{ExecutorError, Job};
use crate::survey::{Kind, Node, survey};

/// The folders of `/` that are the sandbox's own. What an allow names inside them is still the host's.
const SYSTEM: &str = "bin boot dev etc gnu lib lib32 lib64 libx32 lost+found nix opt proc run sbin snap sys usr var";
/// Nothing in these ever is.
const KERNELS: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Clone)]
pub(crate) struct Share {
    /// Where the host has it, and where the sandbox does.
    pub source: PathBuf,
    pub path: PathBuf,
    pub is_writable: bool,
}

/// Whether a sandbox has its own of what is at `path`, unless a rule names that.
pub(crate) fn is_the_systems(path: &Path) -> bool {
    let is_listed = |top: &std::ffi::OsStr| SYSTEM.split(' ').any(|name| top == name);
    path.iter().nth(1).is_none_or(is_listed) && !path.starts_with("/var/tmp")
}

/// The survey of the user's own rules, and the trees that follow from it.
pub(crate) fn find(job: &Job, policy: &SafetyPolicy) -> Result<(Node, Vec<Share>), ExecutorError> {
    let files = policy.allow_filesystem.without_the_baseline();
    let is_all_open = !files.root().others().access.is_empty();
    let tops = Path::new("/").read_dir()?.flatten().map(|top| top.path()).chain(["/var/tmp".into()]);
    let tops: Vec<PathBuf> = tops.filter(|top| is_all_open && !is_the_systems(top) && top.is_dir()).collect();
    let needed = [policy.workspace(), &job.folder];
    let root = survey(&files, &Vec::from_iter(tops.iter().map(PathBuf::as_path).chain(needed)), &[Path::new("/")])?;
    let mut shares = Vec::new();
    gather(&root, &root, &needed, &mut shares);
    Ok((root, shares))
}

fn gather(node: &Node, parent: &Node, needed: &[&Path], shares: &mut Vec<Share>) {
    let is_open = |node: &Node| !(node.access | node.inside).is_empty() || node.opens_by_glob;
    // A file is made, and often saved, by a change to its folder.
    let awaits = node
        .children
        .iter()
        .any(|child| matches!(child.kind, Kind::Absent | Kind::File) && child.leads_to(Access::WRITE));
    let is_wanted = match is_the_systems(&node.path) {
        _ if KERNELS.iter().any(|tree| node.path.starts_with(tree))
            || matches!(node.kind, Kind::Absent | Kind::Link) =>
        {
            return;
        }
        true if node.path.iter().count() <= 2 && node.path != Path::new("/opt") => false,
        true => node.is_named && is_open(node) || node.starts_a_glob_in(parent) || needed.contains(&&*node.path),
        false => is_open(node) || awaits || needed.contains(&&*node.path),
    };
    if is_wanted {
        let is_writable = node.any(&|it| (it.access | it.inside).intersects(Access::CHANGE) || it.opens_by_glob);
        shares.push(Share { source: node.path.clone(), path: node.path.clone(), is_writable });
    } else {
        node.children.iter().for_each(|child| gather(child, node, needed, shares));
    }
}
