//! Removes or renames a path for the sandbox, where a person has approved that and the path's folder is read-only.
//!
//! A rule isn't enough for this: a program that removes a file in order to write it anew would lose it.

use std::path::Path;

use pinfold_policy::Access;
use rustix::fs::{self, AtFlags, FileType, RenameFlags};
use rustix::io::Result;

use super::Broker;
use super::names::{Creates, NameCall, on_host};
use super::notice::{Notice, Reply};
use crate::native::plan::Brokered;

impl Broker {
    /// Carries out a call that takes the name `path` away. `None` if it is left to the kernel.
    pub(super) fn remove_approved(
        &self,
        notice: &Notice,
        call: &NameCall,
        path: &Path,
        brokered: &Brokered,
    ) -> Option<Result<Reply>> {
        brokered.removable.iter().find(|approved| *approved == path)?;
        let (folder, name) = on_host(path).ok()?;
        let kind = FileType::from_raw_mode(fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_mode);
        let done = match call.creates {
            Creates::Nothing => {
                let flags = match call.number {
                    libc::SYS_unlinkat => AtFlags::from_bits_truncate(notice.int(2) as u32),
                    #[cfg(target_arch = "x86_64")]
                    libc::SYS_rmdir => AtFlags::REMOVEDIR,
                    _ => AtFlags::empty(),
                };
                fs::unlinkat(folder, name, flags)
            }
            // Under its new name a folder could show what is closed in it, and a file what can't be read.
            Creates::Other(new)
                if kind == FileType::RegularFile
                    && self.sandbox.policy.allow_filesystem.at(path).access.contains(Access::READ) =>
            {
                let (new, _) =
                    self.locate(notice, new).filter(|(new, exists)| !exists && brokered.awaited.contains(new))?;
                let (new_folder, new_name) = on_host(&new).ok()?;
                fs::renameat_with(folder, name, new_folder, new_name, RenameFlags::NOREPLACE)
                    .and_then(|()| self.open_up(&new))
            }
            _ => return None,
        };
        Some(done.map(|()| Reply::Return(0)))
    }
}
