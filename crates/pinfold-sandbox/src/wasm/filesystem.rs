//! WASI's calls that name a file or make one longer. Each takes the place of wasmtime's own.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_policy::{Access, DEVICES};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::filesystem::{self as wasi, Descriptor, OpenMode, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, ErrorCode, HostDescriptor, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynOutputStream, FsResult};
use wasmtime_wasi::{FsPerms, WasiView};

use super::guest::Guest;
use super::writer::Writer;
use crate::files::{Found, Processes, is_the_kernels, path_of, reopen, wanted};

/// wasmtime's own version of it. Under another these would be added beside its calls, and not over them.
const INTERFACE: &str = "wasi:filesystem/types@0.2.12";

type Handle = Resource<Descriptor>;

/// A guest is no process.
struct Nobody;

impl Processes for Nobody {
    fn own(&self, _: bool) -> Result<PathBuf> {
        Err(Errno::ACCESS)
    }

    fn is_inside(&self, _: i32) -> bool {
        false
    }
}

fn code(errno: Errno) -> wasmtime_wasi::p2::FsError {
    ErrorCode::from(io::Error::from(errno)).into()
}

/// An error that WASI has a code for is the call's result, and any other a trap.
fn answer<T>(result: FsResult<T>) -> wasmtime::Result<(std::result::Result<T, ErrorCode>,)> {
    Ok((result.map_or_else(|error| error.downcast().map(Err), |value| Ok(Ok(value)))?,))
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let mut calls = linker.instance(INTERFACE)?;
    macro_rules! methods {
        ($($name:literal => |$guest:ident, $($argument:ident: $kind:ty),*| $body:expr;)*) => {$(
            calls.func_wrap_async(concat!("[method]descriptor.", $name), |mut store: StoreContextMut<'_, Guest>, ($($argument,)*): ($($kind,)*)| {
                Box::new(async move {
                    let $guest = store.data_mut();
                    answer(async { $body }.await)
                })
            })?;
        )*};
    }
    methods! {
        "open-at" => |guest, at: Handle, how: PathFlags, path: String, open: OpenFlags, flags: DescriptorFlags| {
            let opened = guest.open(&at, how, &path, open, flags).map_err(code)?;
            Ok(guest.ctx().table.push(opened)?)
        };
        "stat-at" => |guest, at: Handle, how: PathFlags, path: String| {
            let entry = guest.look_up(&at, how, &path)?;
            let stat = guest.filesystem().stat(Resource::new_borrow(entry.rep())).await;
            guest.ctx().table.delete(entry).map_or(Err(ErrorCode::Io.into()), |_| stat)
        };
        "metadata-hash-at" => |guest, at: Handle, how: PathFlags, path: String| {
            let entry = guest.look_up(&at, how, &path)?;
            let hash = guest.filesystem().metadata_hash(Resource::new_borrow(entry.rep())).await;
            guest.ctx().table.delete(entry).map_or(Err(ErrorCode::Io.into()), |_| hash)
        };
        "read-directory" => |guest, at: Handle| {
            guest.find(&at, true, ".").and_then(|found| guest.may_use(&found.path, Access::READ)).map_err(code)?;
            guest.filesystem().read_directory(at).await
        };
        "readlink-at" => |guest, at: Handle, path: String| guest.read_link(&at, &path).map_err(code);
        "set-times-at" => |guest, at: Handle, how: PathFlags, path: String, accessed: NewTimestamp, modified: NewTimestamp| {
            guest.set_times(&at, how, &path, &Timestamps { last_access: time(accessed), last_modification: time(modified) }).map_err(code)
        };
        "create-directory-at" => |guest, at: Handle, path: String| {
            guest.find(&at, false, &path).and_then(|it| guest.files.make(&it, FileType::Directory, Mode::from(0o777))).map_err(code)
        };
        "symlink-at" => |guest, at: Handle, target: String, path: String| {
            guest.find(&at, false, &path).and_then(|found| guest.files.make_link(&found, target.as_ref())).map_err(code)
        };
        "link-at" => |guest, at: Handle, how: PathFlags, old: String, to: Handle, new: String| {
            let old = guest.find(&at, follows(how), &old).map_err(code)?;
            guest.find(&to, false, &new).and_then(|new| guest.files.link(&old, &new)).map_err(code)
        };
        "rename-at" => |guest, at: Handle, old: String, to: Handle, new: String| {
            let old = guest.find(&at, false, &old).map_err(code)?;
            guest.find(&to, false, &new).and_then(|new| guest.files.rename(&old, &new, RenameFlags::empty())).map_err(code)
        };
        "unlink-file-at" => |guest, at: Handle, path: String| {
            guest.find(&at, false, &path).and_then(|found| guest.files.remove(&found, AtFlags::empty())).map_err(code)
        };
        "remove-directory-at" => |guest, at: Handle, path: String| {
            guest.find(&at, false, &path).and_then(|found| guest.files.remove(&found, AtFlags::REMOVEDIR)).map_err(code)
        };
        "set-size" => |guest, file: Handle, size: u64| {
            let writer = guest.writer(&file, None)?;
            Ok(writer.admit(size).and_then(|()| writer.file.set_len(size)).map_err(ErrorCode::from)?)
        };
        "write" => |guest, file: Handle, bytes: Vec<u8>, offset: u64| {
            Ok(guest.writer(&file, Some(offset))?.put(&bytes).map(|()| bytes.len() as u64).map_err(ErrorCode::from)?)
        };
        "write-via-stream" => |guest, file: Handle, offset: u64| guest.stream(&file, Some(offset));
        "append-via-stream" => |guest, file: Handle| guest.stream(&file, None);
    }
    Ok(())
}

fn follows(how: PathFlags) -> bool {
    how.contains(PathFlags::SYMLINK_FOLLOW)
}

fn time(new: NewTimestamp) -> Timespec {
    match new {
        NewTimestamp::NoChange => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        NewTimestamp::Now => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        NewTimestamp::Timestamp(at) => Timespec { tv_sec: at.seconds.cast_signed(), tv_nsec: at.nanoseconds.into() },
    }
}

/// A folder is read-only to wasmtime, so that a call which is left to that changes nothing in it.
fn descriptor(file: OwnedFd, kind: FileType, access: Access) -> Descriptor {
    let modes = [(Access::READ, OpenMode::READ), (Access::WRITE, OpenMode::WRITE)];
    let mode = modes.into_iter().filter(|(its, _)| access.contains(*its)).map(|(_, mode)| mode).collect();
    let is_writable = access.contains(Access::WRITE) && kind == FileType::RegularFile;
    let rights = if is_writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
    match kind {
        FileType::Directory => Descriptor::Dir(wasi::Dir::new(file.into(), rights, mode, true)),
        _ => Descriptor::File(wasi::File::new(file.into(), rights, mode, true)),
    }
}

impl Guest {
    fn find(&mut self, at: &Handle, follows_last: bool, path: &str) -> Result<Found> {
        let Ok(Descriptor::Dir(folder)) = self.ctx().table.get(at) else { return Err(Errno::NOTDIR) };
        let folder = fs::open(path_of(&*folder.dir), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        (!path.is_empty()).then_some(()).ok_or(Errno::NOENT)?;
        self.files.follow(&self.files.of(folder)?.path.join(path), follows_last, &Nobody)
    }

    fn may_use(&self, path: &Path, wanted: Access) -> Result<()> {
        if is_the_kernels(path) { Err(Errno::ACCESS) } else { self.files.warden.may_use(path, wanted) }
    }

    fn open(
        &mut self,
        at: &Handle,
        how: PathFlags,
        path: &str,
        open: OpenFlags,
        asked: DescriptorFlags,
    ) -> Result<Descriptor> {
        let is_exclusive = open.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE);
        let mut flags = match (asked.contains(DescriptorFlags::READ), asked.contains(DescriptorFlags::WRITE)) {
            (true, true) => OFlags::RDWR,
            (false, true) => OFlags::WRONLY,
            (_, false) => OFlags::RDONLY,
        };
        flags.set(OFlags::TRUNC, open.contains(OpenFlags::TRUNCATE));
        flags.set(OFlags::DIRECTORY, open.contains(OpenFlags::DIRECTORY));
        let found = self.find(at, follows(how) && !is_exclusive, path)?;
        let (file, kind) = match found.existing() {
            Err(Errno::NOENT) if open.contains(OpenFlags::CREATE) => {
                (self.files.create(&found, flags, Mode::from(0o666), is_exclusive)?, FileType::RegularFile)
            }
            Ok(_) if is_exclusive => return Err(Errno::EXIST),
            Ok((_, FileType::Symlink)) => return Err(Errno::LOOP),
            Ok((file, kind @ (FileType::RegularFile | FileType::Directory))) => {
                (self.may_use(&found.path, wanted(flags)).and_then(|()| reopen(file, flags))?, kind)
            }
            // Anything else could keep this thread waiting, or is the user's terminal.
            Ok((file, kind))
                if DEVICES.iter().any(|name| *name != "tty" && found.path == Path::new("/dev").join(name)) =>
            {
                (self.files.warden.may_use(&found.path, wanted(flags)).and_then(|()| reopen(file, flags))?, kind)
            }
            existing => return existing.and(Err(Errno::ACCESS)),
        };
        Ok(descriptor(file, kind, wanted(flags)))
    }

    /// A handle that shows what is kept about an entry, and nothing more.
    fn look_up(&mut self, at: &Handle, how: PathFlags, path: &str) -> FsResult<Handle> {
        let found = self.find(at, follows(how), path).and_then(|found| self.visible(found)).map_err(code)?;
        let (file, _) = found.entry.ok_or(ErrorCode::NoEntry)?;
        Ok(self.ctx().table.push(descriptor(file, FileType::RegularFile, Access::empty()))?)
    }

    /// What is in a folder that a deny names isn't there to be seen.
    fn visible(&self, found: Found) -> Result<Found> {
        let warden = &self.files.warden;
        let is_closed = |path: &Path| warden.is_singled_out(path, Access::READ);
        let is_hidden =
            found.path.parent().is_some_and(is_closed) && is_closed(&found.path) && !warden.leads_on(&found.path);
        if is_hidden || found.path.starts_with("/proc") {
            Err(Errno::ACCESS)
        } else {
            found.existing().map(drop).map(|()| found)
        }
    }

    fn read_link(&mut self, at: &Handle, path: &str) -> Result<String> {
        let found = self.find(at, false, path).and_then(|found| self.visible(found))?;
        self.files.target(&found.path, &Nobody)?.into_os_string().into_string().map_err(|_| Errno::ILSEQ)
    }

    fn set_times(&mut self, at: &Handle, how: PathFlags, path: &str, times: &Timestamps) -> Result<()> {
        let found = self.find(at, follows(how), path)?;
        let (file, _) = found.existing()?;
        self.may_use(&found.path, Access::WRITE)?;
        fs::utimensat(CWD, path_of(file), times, AtFlags::empty())
    }

    fn writer(&mut self, file: &Handle, offset: Option<u64>) -> FsResult<Writer> {
        let (limit, report) = (self.max_file_size, Arc::clone(&self.report));
        match self.ctx().table.get(file)? {
            Descriptor::File(file) => Ok(Writer { file: Arc::clone(&file.file), offset, limit, report }),
            Descriptor::Dir(_) => Err(ErrorCode::IsDirectory.into()),
        }
    }

    fn stream(&mut self, file: &Handle, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let stream: DynOutputStream = Box::new(self.writer(file, offset)?);
        Ok(self.ctx().table.push(stream)?)
    }
}
