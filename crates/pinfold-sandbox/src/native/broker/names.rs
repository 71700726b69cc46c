//! Judges the creation and removal of names, for the rules that mounts and Landlock can't hold: a deny on a name that
//! doesn't exist yet, and writing without deleting. It also creates an allowed path, or removes an approved one, whose
//! folder is read-only.
//!
//! The two refusals stop a program that does such a thing in the ordinary way. One that races the check gets past
//! it, and the outcome says so.

use std::collections::HashSet;
use std::ffi::c_long;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use pinfold_policy::{Access, Capability, Effect, ResolvedPath, Target};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::thread::ThreadNameSpaceType;

use super::notice::{Notice, Reply, follow, is_private};
use super::{Broker, blind};
use crate::native::plan::Brokered;
use crate::native::step::{Action, Need, Place, Step, WRITABLE};
use crate::report::lock;

/// How many of the names that a run creates it may also remove under a rule that only lets it write.
const MAX_CREATED: usize = 200_000;

/// Which arguments spell a name: the folder's descriptor, if the call takes one, and the path.
#[derive(Clone, Copy)]
pub(super) struct Name(Option<usize>, usize);

impl Name {
    pub(super) fn read(self, notice: &Notice) -> Option<PathBuf> {
        let folder = self.0.map_or(libc::AT_FDCWD, |argument| notice.int(argument));
        notice.absolute(folder, &notice.path(self.1).ok()?).ok()
    }

    /// An argument after the path.
    pub(super) fn next(self, notice: &Notice, places: usize) -> i32 {
        notice.int(self.1 + places)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Creates {
    Nothing,
    /// The flags follow the path, then the mode.
    ByOpening(Name),
    /// An opening with fixed flags. The mode follows the path.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    File(Name),
    /// The mode follows the path.
    Folder(Name),
    Other(Name),
}

pub(crate) struct NameCall {
    pub number: c_long,
    pub(super) removes: Option<Name>,
    pub(super) creates: Creates,
}

impl NameCall {
    /// The argument that says whether the call creates anything.
    pub(crate) fn open_flags(&self) -> Option<usize> {
        if let Creates::ByOpening(Name(_, path)) = self.creates { Some(path + 1) } else { None }
    }
}

const fn call(number: c_long, removes: Option<Name>, creates: Creates) -> NameCall {
    NameCall { number, removes, creates }
}

const AT: Name = Name(Some(0), 1);

pub(crate) const NAME_CALLS: &[NameCall] = &[
    call(libc::SYS_openat, None, Creates::ByOpening(AT)),
    call(libc::SYS_mkdirat, None, Creates::Folder(AT)),
    call(libc::SYS_mknodat, None, Creates::Other(AT)),
    call(libc::SYS_symlinkat, None, Creates::Other(Name(Some(1), 2))),
    call(libc::SYS_linkat, None, Creates::Other(Name(Some(2), 3))),
    call(libc::SYS_unlinkat, Some(AT), Creates::Nothing),
    call(RENAMEAT, Some(AT), Creates::Other(Name(Some(2), 3))),
    call(libc::SYS_renameat2, Some(AT), Creates::Other(Name(Some(2), 3))),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_open, None, Creates::ByOpening(Name(None, 0))),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_creat, None, Creates::File(Name(None, 0))),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_mkdir, None, Creates::Folder(Name(None, 0))),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_mknod, None, Creates::Other(Name(None, 0))),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_symlink, None, Creates::Other(Name(None, 1))),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_link, None, Creates::Other(Name(None, 1))),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_unlink, Some(Name(None, 0)), Creates::Nothing),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_rmdir, Some(Name(None, 0)), Creates::Nothing),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_rename, Some(Name(None, 0)), Creates::Other(Name(None, 1))),
];

pub(super) const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub(super) struct Names {
    brokered: Brokered,
    created: HashSet<PathBuf>,
}

impl Names {
    pub(super) fn new(brokered: Brokered) -> Self {
        Self { brokered, created: HashSet::new() }
    }
}

impl Broker {
    pub(super) fn name_call(&self, notice: &Notice) -> Result<Reply> {
        let call = NAME_CALLS.iter().find(|call| call.number == notice.number()).ok_or(Errno::NOSYS)?;
        if self.sandbox.report.witness.is_some() {
            self.witness(notice, call);
        }
        let (files, mut names) = (&self.sandbox.policy.allow_filesystem, lock(&self.names));
        if let Some(reply) = self.under_a_mask(notice, call.creates, &names.brokered.write_only) {
            return reply;
        }
        if let Some(reply) = self.on_a_draft(notice, call, &names.brokered.lone) {
            return reply;
        }
        if call.open_flags().is_some_and(|flags| notice.int(flags) & libc::O_CREAT == 0) {
            return Ok(Reply::Continue);
        }
        if let Some((path, true)) = call.removes.and_then(|name| self.locate(notice, name)) {
            let is_own = || path.ancestors().any(|path| names.created.contains(path));
            if !files.at(&path).access.contains(Access::DELETE) && !is_own() {
                return Err(self.refuse_name(Capability::FileDelete, path));
            }
            if let Some(reply) = self.remove_approved(notice, call, &path, &names.brokered) {
                return reply;
            }
        }
        let (Creates::ByOpening(name) | Creates::File(name) | Creates::Folder(name) | Creates::Other(name)) =
            call.creates
        else {
            return Ok(Reply::Continue);
        };
        let Some((path, false)) = self.locate(notice, name) else { return Ok(Reply::Continue) };
        let at = files.at(&path);
        let is_on_the_way = names.brokered.awaited.iter().any(|awaited| awaited.starts_with(&path));
        // Where no folder above may be written, the kernel refuses by itself.
        let is_open_above = || files.along(&path).any(|folder| folder.others().access.contains(Access::WRITE));
        if !at.access.contains(Access::WRITE) && !is_on_the_way && is_open_above() {
            return Err(self.refuse_name(Capability::FileWrite, path));
        }
        // A folder that is moved or linked into place could bring a settings file with it.
        let is_placed = self.sandbox.report.is_server && matches!(call.creates, Creates::Other(_));
        if let Some(settings) = files.obeyed().find(|settings| is_placed && settings.starts_with(&path)) {
            return Err(self.refuse_name(Capability::FileWrite, settings.clone()));
        }
        if !at.access.contains(Access::DELETE) && names.created.len() < MAX_CREATED {
            names.created.insert(path.clone());
        }
        let is_awaited = names.brokered.awaited.contains(&path);
        match call.creates {
            Creates::Folder(name) if is_on_the_way => {
                let reply = make_folder(&path, name.next(notice, 1))?;
                if is_awaited { self.open_up(&path).map(|()| reply) } else { Ok(reply) }
            }
            Creates::ByOpening(name) if is_awaited => {
                let asked = OFlags::from_bits_truncate(name.next(notice, 1) as u32);
                self.create_file(notice, &path, asked, mode(name.next(notice, 2)))
            }
            Creates::File(name) if is_awaited => {
                self.create_file(notice, &path, OFlags::WRONLY, mode(name.next(notice, 1)))
            }
            _ => Ok(Reply::Continue),
        }
    }

    /// Carries the call out, if it writes what is masked only to keep it from being read.
    fn under_a_mask(&self, notice: &Notice, creates: Creates, masked: &[PathBuf]) -> Option<Result<Reply>> {
        masked.first()?;
        match creates {
            Creates::ByOpening(name) => {
                let asked = OFlags::from_bits_truncate(name.next(notice, 1) as u32);
                let real = self
                    .write_only(&name.read(notice)?, masked)
                    .filter(|_| asked & OFlags::ACCMODE == OFlags::WRONLY)?;
                Some(blind::open(notice, &real, asked, mode(name.next(notice, 2))))
            }
            Creates::Folder(name) => {
                Some(make_folder(&self.write_only(&name.read(notice)?, masked)?, name.next(notice, 1)))
            }
            Creates::File(_) | Creates::Other(_) | Creates::Nothing => None,
        }
    }

    /// The real path of a name that isn't in a private folder, and whether something has that name.
    pub(super) fn locate(&self, notice: &Notice, name: Name) -> Option<(PathBuf, bool)> {
        let path = name.read(notice)?;
        let (name, (folder, real)) = (path.file_name()?, follow(&self.sandbox, path.parent()?).ok()?);
        if is_private(&self.sandbox, &folder).ok()? || real.starts_with("/dev/shm/home") {
            return None;
        }
        Some((real.join(name), fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()))
    }

    fn create_file(&self, notice: &Notice, path: &Path, asked: OFlags, mode: Mode) -> Result<Reply> {
        let reads = asked & OFlags::ACCMODE != OFlags::WRONLY;
        if reads && !self.sandbox.policy.allow_filesystem.at(path).access.contains(Access::READ) {
            return Err(self.refuse_name(Capability::FileRead, path.to_owned()));
        }
        let (folder, name) = on_host(path)?;
        let flags = asked & (OFlags::ACCMODE | OFlags::APPEND | OFlags::NONBLOCK);
        let file = fs::openat(folder, name, flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode)?;
        self.open_up(path)?;
        Ok(Reply::Return(notice.install(file.as_fd(), None, asked.contains(OFlags::CLOEXEC))?.into()))
    }

    /// Makes a path writable that has just been created.
    pub(super) fn open_up(&self, path: &Path) -> Result<()> {
        let (from, to) = (Place::view(path), Place::view(path));
        let bind = Action::Bind { from, to, set: WRITABLE, clear: MountAttrFlags::MOUNT_ATTR_RDONLY };
        self.sandbox.init.enter(ThreadNameSpaceType::MOUNT, &[Step(bind, Need::Always)], &self.sandbox.slots)
    }

    pub(super) fn refuse_name(&self, capability: Capability, path: PathBuf) -> Errno {
        let effect = Effect { capability, target: Target::File(ResolvedPath::real(path)) };
        self.sandbox.report.add(self.sandbox.policy.decide(effect));
        Errno::ACCESS
    }
}

fn make_folder(path: &Path, asked: i32) -> Result<Reply> {
    let (folder, name) = on_host(path)?;
    fs::mkdirat(folder, name, mode(asked)).map(|()| Reply::Return(0))
}

/// The folder of `path` in the host's own tree, and its name in that.
pub(super) fn on_host(path: &Path) -> Result<(std::os::fd::OwnedFd, &std::ffi::OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((fs::openat2(CWD, folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?, name))
}

fn mode(asked: i32) -> Mode {
    Mode::from_raw_mode(asked as u32 & 0o777)
}
