//! Saving by rename, for a file that may be written in a folder that may not.
//!
//! `sed -i` and most editors write a temporary file beside the real one, and rename it over that. Here the temporary
//! file is a draft in memory, and the rename copies it. So nothing appears in the folder, and the save isn't atomic.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use pinfold_policy::{Access, Capability};
use rustix::fs::{self, AtFlags, FileType, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Broker;
use super::names::{Creates, Name, NameCall, on_host};
use super::notice::{Notice, Reply, follow, is_private, path_of};
use crate::report::lock;

/// How many drafts there may be at one time, and how large one may be when it is saved.
const MAX_DRAFTS: usize = 64;
const MAX_SIZE: u64 = 1 << 30;

/// Each under the name that the program thinks it has.
pub(super) type Drafts = HashMap<PathBuf, File>;

impl Broker {
    /// Carries out a call that makes, drops or saves a draft of one of the `lone` files. `None` if it is no such call.
    pub(super) fn on_a_draft(&self, notice: &Notice, call: &NameCall, lone: &[PathBuf]) -> Option<Result<Reply>> {
        lone.first()?;
        match (call.removes, call.creates) {
            (None, Creates::ByOpening(name)) => self.start_draft(notice, name, lone),
            (Some(name), Creates::Nothing) => {
                lock(&self.drafts).remove(&self.real(notice, name)?).map(|_| Ok(Reply::Return(0)))
            }
            (Some(old), Creates::Other(new)) if call.number != libc::SYS_renameat2 || notice.int(4) == 0 => {
                let file = self.real(notice, new).filter(|new| lone.contains(new))?;
                let (old, mut drafts) = (self.real(notice, old)?, lock(&self.drafts));
                let saved = match drafts.get(&old) {
                    Some(draft) => copy(draft, &file).map(|()| drop(drafts.remove(&old))),
                    None => self.save_private(&old, &file)?,
                };
                Some(saved.map(|()| Reply::Return(0)))
            }
            _ => None,
        }
    }

    /// A draft that was never saved stands for a file that the program thinks it has written.
    pub(super) fn report_drafts(&self) {
        for (path, _) in lock(&self.drafts).drain() {
            self.refuse_name(Capability::FileWrite, path);
        }
    }

    fn real(&self, notice: &Notice, name: Name) -> Option<PathBuf> {
        let path = name.read(notice)?;
        Some(follow(&self.sandbox, path.parent()?).ok()?.1.join(path.file_name()?))
    }

    fn start_draft(&self, notice: &Notice, name: Name, lone: &[PathBuf]) -> Option<Result<Reply>> {
        let asked = OFlags::from_bits_truncate(name.next(notice, 1) as u32);
        let path = asked.contains(OFlags::CREATE).then(|| self.real(notice, name))??;
        let spelled = path.file_name()?.to_str()?;
        // As `mkstemp` makes it, or as `notes.txt.1f3a.tmp` is named. Any other write is refused as usual.
        let is_unique = asked.contains(OFlags::EXCL) && name.next(notice, 2) & 0o777 == 0o600;
        let is_named_for = |file: &PathBuf| {
            let rest = file.file_name().and_then(|own| spelled.split_once(own.to_str()?));
            rest.is_some_and(|(before, after)| [before, after].iter().any(|part| part.contains("tmp")))
        };
        lone.iter().find(|file| file.parent() == path.parent() && (is_unique || is_named_for(file)))?;
        let (folder, mut drafts) = (follow(&self.sandbox, path.parent()?).ok()?.0, lock(&self.drafts));
        let is_closed = fs::fstatvfs(&folder).ok()?.f_flag.contains(fs::StatVfsMountFlags::RDONLY)
            && !self.sandbox.policy.allow_filesystem.at(&path).access.contains(Access::WRITE);
        let is_free = fs::statat(&folder, spelled, AtFlags::SYMLINK_NOFOLLOW).is_err() && !drafts.contains_key(&path);
        (is_closed && is_free && drafts.len() < MAX_DRAFTS).then(|| {
            let draft = fs::memfd_create("draft", MemfdFlags::CLOEXEC)?;
            let number = notice.install(draft.as_fd(), None, asked.contains(OFlags::CLOEXEC))?;
            drafts.insert(path.clone(), draft.into());
            Ok(Reply::Return(number.into()))
        })
    }

    /// A private folder takes the temporary file itself, but the kernel renames nothing over a mount.
    fn save_private(&self, old: &Path, file: &Path) -> Option<Result<()>> {
        let (folder, name) = (follow(&self.sandbox, old.parent()?).ok()?.0, old.file_name()?);
        let draft = fs::openat(&folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let is_own = is_private(&self.sandbox, &draft).ok()?
            && FileType::from_raw_mode(fs::fstat(&draft).ok()?.st_mode) == FileType::RegularFile
            && !fs::fstatvfs(&draft).ok()?.f_flag.contains(fs::StatVfsMountFlags::RDONLY);
        is_own.then(|| copy(&draft, file).and_then(|()| fs::unlinkat(&folder, name, AtFlags::empty())))
    }
}

/// Room is taken first, so that a full disk leaves the file as it was.
fn copy(draft: &impl AsFd, path: &Path) -> Result<()> {
    let errno = |error: io::Error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
    let draft = File::open(path_of(draft)).map_err(errno)?;
    let size = Some(draft.metadata().map_err(errno)?.len()).filter(|size| *size <= MAX_SIZE).ok_or(Errno::FBIG)?;
    let (folder, name) = on_host(path)?;
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(folder, name, flags, Mode::empty())?);
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) = fs::fallocate(&file, fs::FallocateFlags::KEEP_SIZE, 0, size) {
        return Err(full);
    }
    io::copy(&mut draft.take(size), &mut file).and_then(|size| file.set_len(size)).map_err(errno)
}
