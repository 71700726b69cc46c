//! Landlock: what a sandbox may do is the sum of the rights on a file and on the folders above it.
//!
//! These are raw calls, because rules are added in a child that must not allocate.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use pinfold_policy::Access;
use rustix::io::Result;

use super::sys::{check, descriptor};

const EXECUTE: u64 = 1 << 0;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const REMOVE: u64 = 1 << 4 | 1 << 5;
/// Folders, files, sockets, FIFOs and symlinks.
const MAKE: u64 = 1 << 7 | 1 << 8 | 1 << 9 | 1 << 10 | 1 << 12;
const MAKE_DEVICE: u64 = 1 << 6 | 1 << 11;
const REFER: u64 = 1 << 13;
const TRUNCATE: u64 = 1 << 14;
const RESOLVE_UNIX: u64 = 1 << 16;
/// What the kernel itself does in a sandbox that has a steward.
pub(super) const RUNNING: u64 = EXECUTE | READ_FILE;
pub(super) const BINDING: u64 = 1 << 9;
/// Abstract Unix sockets and signals.
const SCOPES: u64 = 1 << 0 | 1 << 1;

bitflags::bitflags! {
    /// [`Access`], with listing a folder apart from reading the files in it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Rights: u8 {
        const READ = 1;
        const LIST = 2;
        const WRITE = 4;
        const DELETE = 8;
        const SEE = 3;
        const CHANGE = 12;
    }
}

impl Rights {
    /// The rights for a folder that has `own` on itself and `inside` on its entries.
    pub(super) fn of(own: Access, inside: Access) -> Self {
        let each = [
            (Self::LIST, own.contains(Access::READ)),
            (Self::READ, inside.contains(Access::READ)),
            (Self::WRITE, inside.contains(Access::WRITE)),
            (Self::DELETE, inside.contains(Access::DELETE)),
        ];
        each.into_iter().filter(|(_, held)| *held).map(|(right, _)| right).collect()
    }
}

/// The version of Landlock that a sandbox uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Abi(pub u32);

impl Abi {
    /// The first version under which a file can move between folders, which git and compilers need.
    pub(super) const OLDEST: Self = Self(2);

    pub(super) fn of_kernel() -> Result<Self> {
        // SAFETY: With this flag the call reads nothing and returns a number.
        check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) })
            .map(|abi| Self(abi as u32))
    }

    /// Whether the kernel itself keeps a sandbox from Unix sockets that were made outside it.
    pub(super) fn guards_sockets(self) -> bool {
        self.0 >= 9
    }

    fn handled(self) -> u64 {
        let since = |version, bits| if self.0 >= version { bits } else { 0 };
        let first = EXECUTE | WRITE_FILE | READ_FILE | READ_DIR | REMOVE | MAKE | MAKE_DEVICE;
        first | since(2, REFER) | since(3, TRUNCATE) | since(9, RESOLVE_UNIX)
    }

    /// The kernel's bits for `rights` on a folder, or on any other file.
    pub(super) fn bits(self, rights: Rights, is_folder: bool) -> u64 {
        let each = [
            (Rights::READ, EXECUTE | READ_FILE),
            (Rights::LIST, READ_DIR),
            // Saving a file by renaming a new one over it removes the old.
            (Rights::WRITE, WRITE_FILE | TRUNCATE | MAKE | REFER | REMOVE),
            (Rights::DELETE, REMOVE),
        ];
        let bits = each.iter().filter(|(right, _)| rights.contains(*right)).fold(0, |all, (_, bits)| all | bits);
        bits & self.handled() & if is_folder { u64::MAX } else { EXECUTE | READ_FILE | WRITE_FILE | TRUNCATE }
    }

    /// A set of rules that allows nothing yet.
    pub(super) fn ruleset(self) -> Result<OwnedFd> {
        // Files, network and scopes. An older kernel accepts the longer struct while its tail is zero.
        let attributes: [u64; 3] = [self.handled(), 0, if self.0 >= 6 { SCOPES } else { 0 }];
        // SAFETY: The kernel reads `attributes` within its size, and returns a new descriptor.
        unsafe {
            descriptor(libc::syscall(libc::SYS_landlock_create_ruleset, &attributes, size_of_val(&attributes), 0))
        }
    }
}

pub(super) fn allow(ruleset: BorrowedFd<'_>, file: BorrowedFd<'_>, bits: u64) -> Result<()> {
    #[repr(C, packed)]
    struct PathBeneath(u64, i32);
    let rule = PathBeneath(bits, file.as_raw_fd());
    // SAFETY: Rule type 1 reads one `landlock_path_beneath_attr`, which this is.
    check(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), 1, &raw const rule, 0) }).map(drop)
}

pub(super) fn restrict_self(ruleset: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: The call takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}
