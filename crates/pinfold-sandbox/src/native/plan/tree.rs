//! Walks the survey from the root down, adding Landlock rights where the rules open up and mounts where they close.
//!
//! | The rules take away | Mount |
//! | --- | --- |
//! | Reading, with nothing open beneath | A mask: an empty file or folder of mode 000, read-only |
//! | Reading, with something open beneath | A cover: a folder of masks, one for each real entry, with holes |
//! | Writing | The same files again, read-only |

use std::fs;
use std::path::Path;

use pinfold_policy::Access;

use super::{Planner, Shield, closed_file, mask};
use crate::native::ids::MASKS;
use crate::native::landlock::Rights;
use crate::native::step::{Action, Entry, Need, Place, READ_ONLY, WRITABLE, c_string};
use crate::survey::{Kind, Node};

const WRITE_ONLY: &str = "what can't be read inside a readable folder can be written, but not renamed or deleted";
const DELETE_ONLY: &str = "what is mounted read-only, to keep it from being written, can't be deleted either";
const LINK: &str = "a link that can't be read can't be written through either";
const BY_GLOB: &str = "a new name that only a glob allows can't be made in a folder that is closed to writing";
const OPAQUE: &str = "a folder that can't be searched for denied names is closed";
const NO_PARENT: &str =
    "a new entry can't be opened in full in a folder that is closed to reading; create it before the run";

/// What an entry gets from the folders above it, if nothing more is done.
#[derive(Clone, Copy)]
pub(super) struct Above {
    pub granted: Rights,
    pub is_writable: bool,
    pub ground: Ground,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ground {
    /// The real entry is there.
    Real,
    /// A mask stands in for it.
    Cover,
    /// An empty mount point stands in for it, in one of the sandbox's own folders.
    Private,
}

impl Node {
    fn rights(&self) -> Rights {
        match self.kind {
            Kind::Folder => Rights::of(self.access, self.inside),
            _ => Rights::of(Access::empty(), self.access),
        }
    }

    /// Whether the sandbox needs a way to this node, or to one beneath it.
    pub(super) fn is_needed(&self) -> bool {
        self.any(&|node| node.kind != Kind::Absent && (node.is_kept || node.access.contains(Access::READ)))
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.kind == Kind::Absent && self.any(&|node| node.access.contains(Access::WRITE))
    }
}

impl<'a> Planner<'a> {
    /// Returns whether something at or beneath `node` is closed, so that moving the node would open it.
    pub(super) fn visit(&mut self, node: &'a Node, above: Above) -> bool {
        self.narrow(node, node.opens_by_glob, BY_GLOB);
        let closes = match node.kind {
            Kind::Absent => return self.absent(node, above),
            Kind::Link => return self.link(node, above),
            Kind::File | Kind::Folder => {
                let relevant = if node.kind == Kind::Folder { Rights::SEE } else { Rights::READ };
                let sees_too_much = (above.granted - node.rights()).intersects(relevant);
                match sees_too_much || above.ground != Ground::Real && node.rights().is_empty() {
                    true => self.hide(node, above),
                    false => self.show(node, above),
                }
            }
        };
        if closes && node.kind == Kind::Folder && can_move(above) {
            self.pins.push((&node.path, true));
        }
        closes
    }

    fn show(&mut self, node: &'a Node, above: Above) -> bool {
        let (wanted, is_folder) = (node.rights(), node.kind == Kind::Folder);
        let awaits = !wanted.contains(Rights::WRITE) && node.children.iter().any(Node::is_awaited);
        // Deleting needs a writable mount, which won't do where the right to write has been given too.
        let only_deletes = wanted & Rights::CHANGE == Rights::DELETE
            && (is_folder || above.is_writable)
            && !(awaits || above.granted.contains(Rights::WRITE));
        let is_kernels = ["/sys", "/proc"].iter().any(|tree| node.path.starts_with(tree));
        let is_writable = (wanted.contains(Rights::WRITE) || only_deletes) && !is_kernels;
        self.plan.has_delete_only |= only_deletes && is_writable;
        self.narrow(node, wanted.contains(Rights::DELETE) && !is_writable && !is_kernels, DELETE_ONLY);
        let closes = above.is_writable && !is_writable;
        if above.ground != Ground::Real || is_writable != above.is_writable {
            let flags = if is_writable { WRITABLE } else { READ_ONLY };
            self.bind(Place::host(&node.path), Place::view(&node.path), flags, Need::IfPresent);
            let is_lone = !is_folder && is_writable && wanted.contains(Rights::WRITE) && node.path.is_file();
            self.plan.brokered.lone.extend(is_lone.then(|| node.path.clone()));
        }
        if closes && above.ground == Ground::Real {
            self.plan.shields.push((node.path.clone(), Shield::ReadOnly));
        }
        let undeletable = is_writable && !wanted.contains(Rights::DELETE);
        self.plan.has_undeletable |= undeletable && (is_folder || can_move(above));
        self.plan.is_anything_writable |= is_writable;

        // Rights can't be added to a running sandbox, so the right to write an awaited path is given to its folder,
        // where the read-only mount holds it back.
        let granted = above.granted | wanted | if awaits && !is_writable { Rights::WRITE } else { Rights::empty() };
        // Landlock looks upwards until it has found each right. Those on `/` hold everywhere, so repeating them opens
        // nothing, and ends the search at the workspace.
        let repeated = if node.path == self.policy.workspace() { self.root.rights() } else { Rights::empty() };
        let bits = self.abi.bits((granted - above.granted) | repeated, is_folder);
        if self.job.stage.as_ref().is_some_and(|stage| stage.has(&node.path)) {
            // These are other files than the host's.
            self.allow(&node.path, granted - above.granted, is_folder);
        } else {
            self.plan.rights.extend((bits != 0).then(|| (node.path.clone(), bits)));
        }
        let beneath = self.children(node, Above { granted, is_writable, ground: Ground::Real });
        closes || beneath || undeletable && above.granted.contains(Rights::DELETE)
    }

    fn hide(&mut self, node: &'a Node, above: Above) -> bool {
        self.write_only(node);
        self.narrow(node, node.is_opaque, OPAQUE);
        let takes_new = |node: &Node| node.kind != Kind::File && node.inside.contains(Access::READ | Access::WRITE);
        self.narrow(node, takes_new(node) || !node.is_needed() && node.any(&takes_new), NO_PARENT);
        if node.kind == Kind::Folder && node.is_needed() {
            self.cover(node, above);
        } else if above.ground != Ground::Cover {
            self.bind(mask(node.kind == Kind::Folder), Place::view(&node.path), READ_ONLY, Need::IfPresent);
        }
        if above.ground == Ground::Real {
            self.plan.shields.push((node.path.clone(), Shield::Mask));
        }
        true
    }

    fn cover(&mut self, node: &'a Node, above: Above) {
        self.covers += 1;
        let cover = Place::stage(MASKS).join(self.covers.to_string());
        self.make(&cover, Entry::Folder(0o700), Need::Always);
        let listed = fs::read_dir(&node.path).into_iter().flatten().flatten();
        let others = listed.filter_map(|entry| Some((entry.file_name(), Kind::from(entry.file_type().ok()?))));
        let is_child = |name: &std::ffi::OsStr| node.children.binary_search_by(|child| child.name().cmp(name)).is_ok();
        let others = others.filter(|(name, _)| !is_child(name)).map(|(name, kind)| (name, kind, node.singled_out));
        let children = node.children.iter().map(|child| (child.name().to_owned(), child.kind, child.singled_out));
        for (name, kind, singled_out) in children.chain(others) {
            let entry = match kind {
                Kind::Absent => continue,
                Kind::Folder => Entry::Folder(0),
                // A link is judged where it leads, unless a deny names it.
                Kind::Link if !singled_out.contains(Access::READ) => link_like(&node.path.join(&name)),
                Kind::File | Kind::Link => closed_file(),
            };
            self.make(&cover.join(name), entry, Need::Always);
        }
        let listing = node.rights() & Rights::LIST;
        self.push(
            Action::SetMode { at: cover.clone(), mode: if listing.is_empty() { 0o111 } else { 0o555 } },
            Need::Always,
        );
        self.bind(cover, Place::view(&node.path), READ_ONLY, Need::IfPresent);
        self.allow(&node.path, listing - above.granted, true);
        self.children(node, Above { granted: above.granted | listing, is_writable: false, ground: Ground::Cover });
    }

    fn children(&mut self, node: &'a Node, above: Above) -> bool {
        match node.path == Path::new("/") {
            true => self.top_level(above),
            false => node.children.iter().fold(false, |closes, child| self.visit(child, above) | closes),
        }
    }

    /// A link can't be made read-only or closed, only masked or held in place.
    fn link(&mut self, node: &'a Node, above: Above) -> bool {
        if above.ground != Ground::Real {
            return false;
        }
        if node.singled_out.contains(Access::READ) {
            self.bind(mask(false), Place::view(&node.path), READ_ONLY, Need::IfPresent);
            self.plan.shields.push((node.path.clone(), Shield::Mask));
            self.narrow(node, node.access.contains(Access::WRITE), LINK);
            return true;
        }
        let is_held = node.leads_to_a_deny || node.singled_out.intersects(Access::CHANGE);
        if is_held && can_move(above) {
            self.pins.push((&node.path, false));
        }
        is_held
    }

    fn absent(&mut self, node: &'a Node, above: Above) -> bool {
        if !node.access.contains(Access::READ) && above.granted.contains(Rights::READ) && above.ground == Ground::Real {
            self.plan.shields.push((node.path.clone(), Shield::Vacant));
            self.write_only(node);
        } else if node.access.contains(Access::WRITE) && !above.is_writable {
            let is_unreadable = node.access.contains(Access::READ) && !above.granted.contains(Rights::READ);
            self.narrow(node, above.ground != Ground::Real || is_unreadable, NO_PARENT);
            if above.ground == Ground::Real {
                self.plan.brokered.awaited.push(node.path.clone());
                self.plan.has_undeletable |= !node.access.contains(Access::DELETE);
                self.plan.is_anything_writable = true;
                self.children(node, Above { is_writable: true, ..above });
            }
        } else {
            self.children(node, above);
        }
        false
    }

    fn write_only(&mut self, node: &Node) {
        let unread =
            |wanted| node.any(&|node: &Node| node.inside.intersects(wanted) && !node.inside.contains(Access::READ));
        if unread(Access::WRITE) && !node.path.starts_with("/sys") {
            self.plan.brokered.write_only.push(node.path.clone());
        }
        self.narrow(node, unread(Access::CHANGE), WRITE_ONLY);
    }

    fn narrow(&mut self, node: &Node, applies: bool, why: &'static str) {
        if applies {
            self.plan.narrowed.push((node.path.clone(), why));
        }
    }
}

/// Whether the sandbox could rename or remove an entry of this folder.
fn can_move(above: Above) -> bool {
    above.ground == Ground::Real && above.is_writable && above.granted.intersects(Rights::CHANGE)
}

pub(super) fn link_like(real: &Path) -> Entry {
    fs::read_link(real).map_or_else(|_| closed_file(), |target| Entry::Link(c_string(target)))
}
