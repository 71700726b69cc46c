//! FUSE's requests and replies, as version 7.31 has them. A request may hold anything.

use std::ffi::OsStr;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pinfold_policy::Access;
use pinfold_wire::{Fields, MAX_TRANSFER, Record};
use rustix::fs::{self, FileType, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{getegid, geteuid};

use super::layer::{Item, errno};
use super::{MAX_PATH, View};
use crate::files::wanted;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const SETATTR: u32 = 4;
const READLINK: u32 = 5;
const SYMLINK: u32 = 6;
const MKNOD: u32 = 8;
const MKDIR: u32 = 9;
const UNLINK: u32 = 10;
const RMDIR: u32 = 11;
const RENAME: u32 = 12;
const LINK: u32 = 13;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const INIT: u32 = 26;
const OPENDIR: u32 = 27;
const READDIR: u32 = 28;
const RELEASEDIR: u32 = 29;
const ACCESS: u32 = 34;
const CREATE: u32 = 35;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const RENAME2: u32 = 45;

/// Reading ahead, truncating on open, large writes, dropping the pages of a file that has changed, and keeping links.
const FEATURES: u32 = 1 | 1 << 3 | 1 << 5 | 1 << 12 | 1 << 23;
const KEEP_PAGES: u32 = 2;
/// For how many seconds the guest may go by an answer on the system's files, and on others.
const LASTING: u64 = 600;
const BRIEF: u64 = 1;
/// How many entries all listings together may hold. Each counts for a hundred more.
const MAX_LISTED: usize = 1 << 20;

struct Arguments<'a>(Fields<'a>);

impl<'a> Arguments<'a> {
    fn u32s<const N: usize>(&mut self) -> Result<[u32; N]> {
        let mut fields = Fields(self.0.take(4 * N).ok_or(Errno::INVAL)?);
        Ok([(); N].map(|()| fields.u32().unwrap_or(0)))
    }

    fn u64s<const N: usize>(&mut self) -> Result<[u64; N]> {
        let mut fields = Fields(self.0.take(8 * N).ok_or(Errno::INVAL)?);
        Ok([(); N].map(|()| fields.u64().unwrap_or(0)))
    }

    fn name(&mut self) -> Result<&'a OsStr> {
        let length =
            self.0.0.iter().position(|byte| *byte == 0).filter(|length| *length < MAX_PATH).ok_or(Errno::INVAL)?;
        self.0.take(length + 1).and_then(|name| name.get(..length)).map(OsStr::from_bytes).ok_or(Errno::INVAL)
    }
}

fn nothing<T>(_: T) -> Record {
    Record::default()
}

impl View {
    /// The reply, if the request is to have one.
    pub(crate) fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let mut arguments = Arguments(Fields(request));
        let ([_, operation], [unique, node, _, _]) = (arguments.u32s().ok()?, arguments.u64s().ok()?);
        match operation {
            FORGET => arguments.u64s().into_iter().for_each(|[times]| self.nodes.forget(node, times)),
            BATCH_FORGET => {
                arguments.u64s::<1>().ok()?;
                std::iter::from_fn(|| arguments.u64s().ok()).for_each(|[node, times]| self.nodes.forget(node, times));
            }
            INTERRUPT => {}
            _ => {
                let (error, body) = match self.carry_out(operation, node, arguments) {
                    Ok(body) => (0, body.0),
                    Err(errno) => (-errno.raw_os_error(), Vec::new()),
                };
                return Some(
                    Record::default()
                        .u32s(&[16 + body.len() as u32, error.cast_unsigned()])
                        .u64s(&[unique])
                        .bytes(&body)
                        .0,
                );
            }
        }
        None
    }

    fn carry_out(&mut self, operation: u32, node: u64, mut it: Arguments<'_>) -> Result<Record> {
        let (reply, unopened) = (Record::default(), (Access::empty(), false));
        let (path, item) = match operation {
            LOOKUP => match self.find(node, it.name()?)? {
                (path, Some(item)) => (path, item),
                (path, None) if self.lifetime(&path) == LASTING => {
                    return Ok(reply.u64s(&[0, 0, LASTING]).bytes(&[0; 104]));
                }
                _ => return Err(Errno::NOENT),
            },
            SYMLINK => self.add((node, it.name()?), Item::Link(it.name()?.into()), unopened)?,
            MKDIR => {
                let [mode, _] = it.u32s()?;
                self.add((node, it.name()?), Item::Folder { mode, is_opaque: false }, unopened)?
            }
            MKNOD => {
                let [mode, ..] = it.u32s::<4>()?;
                let item = match FileType::from_raw_mode(mode) {
                    FileType::RegularFile => Item::File(self.layer.new_blob()?, mode),
                    FileType::Fifo | FileType::Socket => Item::Special(mode),
                    _ => return Err(Errno::PERM),
                };
                self.add((node, it.name()?), item, unopened)?
            }
            LINK => self.link(it.u64s::<1>()?[0], (node, it.name()?))?,
            CREATE => {
                let [flags, mode, ..] = it.u32s::<4>()?;
                let flags = OFlags::from_bits_retain(flags);
                let is_temporary = flags.contains(OFlags::EXCL) && mode & 0o777 == 0o600;
                let file = Item::File(self.layer.new_blob()?, mode);
                let (path, item) = self.add((node, it.name()?), file, (wanted(flags), is_temporary))?;
                return Ok(self.entry(&path, &item, wanted(flags))?.u64s(&[0]).u32s(&[KEEP_PAGES, 0]));
            }
            UNLINK | RMDIR => return self.remove((node, it.name()?), operation == RMDIR).map(nothing),
            RENAME | RENAME2 => {
                let ([folder], [flags, _]) = (it.u64s()?, if operation == RENAME { [0; 2] } else { it.u32s()? });
                (flags <= libc::RENAME_NOREPLACE).then_some(()).ok_or(Errno::INVAL)?;
                return self.rename((node, it.name()?), (folder, it.name()?), flags == 0).map(nothing);
            }
            _ => return self.use_file(operation, node, it),
        };
        self.entry(&path, &item, Access::empty())
    }

    /// The requests that change no name.
    fn use_file(&mut self, operation: u32, node: u64, mut it: Arguments<'_>) -> Result<Record> {
        let reply = Record::default();
        match operation {
            INIT => Ok(reply.u32s(&[7, 31, MAX_TRANSFER as u32, FEATURES, 0, MAX_TRANSFER as u32, 1]).bytes(&[0; 36])),
            GETATTR | SETATTR => {
                (operation == SETATTR).then(|| self.set_attributes(node, it)).transpose()?;
                let (path, item) = self.item(node)?;
                self.attributes(reply.u64s(&[self.lifetime(&path), 0]), node, &item)
            }
            READLINK => {
                let (path, item) = self.item(node)?;
                (!self.warden.is_singled_out(&path, Access::READ)).then_some(()).ok_or(Errno::ACCESS)?;
                Ok(reply.bytes(self.layer.target(&path, &item)?.ok_or(Errno::INVAL)?.as_os_str().as_bytes()))
            }
            ACCESS => {
                let ([bits], (path, item), mut access) = (it.u32s()?, self.item(node)?, Access::empty());
                access.set(Access::READ, bits & 4 != 0);
                access.set(Access::WRITE, bits & 2 != 0);
                (bits & 1 == 0 || item.kind().is_dir() || item.mode() & 0o111 != 0)
                    .then_some(())
                    .ok_or(Errno::ACCESS)?;
                let is_for_names = item.kind().is_dir() && path == Path::new("/tmp");
                if access.is_empty() || is_for_names {
                    Ok(reply)
                } else {
                    self.may_use(&path, &item, access).map(nothing)
                }
            }
            OPEN => self
                .open(node, OFlags::from_bits_retain(it.u32s::<1>()?[0]))
                .map(|()| reply.u64s(&[0]).u32s(&[KEEP_PAGES, 0])),
            READ => {
                let ([_, offset], [size], (path, item)) = (it.u64s()?, it.u32s()?, self.item(node)?);
                self.nodes.get(node)?.granted.contains(Access::READ).then_some(()).ok_or(Errno::BADF)?;
                let (mut file, mut bytes) =
                    (self.layer.read(&path, &item)?, Vec::with_capacity(MAX_TRANSFER.min(size as usize)));
                file.seek(SeekFrom::Start(offset))
                    .and_then(|_| file.take(MAX_TRANSFER.min(size as usize) as u64).read_to_end(&mut bytes))
                    .map_err(errno)?;
                Ok(Record(bytes))
            }
            WRITE => {
                let ([_, offset, ..], bytes) = (it.u64s::<5>()?, it.0.0);
                let end = offset.saturating_add(bytes.len() as u64);
                self.may_have(end)?;
                self.content(node, false, |size| size.max(end))?.write_all_at(bytes, offset).map_err(errno)?;
                Ok(reply.u32s(&[bytes.len() as u32, 0]))
            }
            OPENDIR => {
                let (path, item) = self.item(node)?;
                self.may_use(&path, &item, Access::READ)?;
                let dots = [".", ".."].map(|name| (name.into(), FileType::Directory));
                let (listing, handle) =
                    (Vec::from_iter(dots.into_iter().chain(self.layer.list(&path)?)), self.layer.new_id());
                (self.listings.values().map(|other| other.len() + 100).sum::<usize>() < MAX_LISTED)
                    .then_some(())
                    .ok_or(Errno::NFILE)?;
                self.listings.insert(handle, listing);
                Ok(reply.u64s(&[handle, 0]))
            }
            READDIR => {
                let ([handle, offset], [size]) = (it.u64s()?, it.u32s()?);
                let (listing, mut reply) = (self.listings.get(&handle).ok_or(Errno::BADF)?, reply);
                for (at, (name, kind)) in listing.iter().enumerate().skip(offset as usize) {
                    let end = (reply.0.len() + 24 + name.len()).next_multiple_of(8);
                    if end > MAX_TRANSFER.min(size as usize) {
                        break;
                    }
                    let head = reply
                        .u64s(&[u32::MAX.into(), at as u64 + 1])
                        .u32s(&[name.len() as u32, kind.as_raw_mode() >> 12]);
                    reply = head.bytes(name.as_bytes());
                    reply.0.resize(end, 0);
                }
                Ok(reply)
            }
            RELEASEDIR => Ok(nothing(self.listings.remove(&it.u64s::<1>()?[0]))),
            RELEASE => Ok(reply),
            STATFS => {
                let [total, free] = self.layer.blocks();
                Ok(reply.u64s(&[total, free, free, 1 << 20, 1 << 20]).u32s(&[4096, 255, 4096]).bytes(&[0; 28]))
            }
            // The guest's kernel then does without, and doesn't ask again.
            _ => Err(Errno::NOSYS),
        }
    }

    fn set_attributes(&mut self, node: u64, mut it: Arguments<'_>) -> Result<()> {
        let ([valid, _], [_, size, _, _, seconds, _]) = (it.u32s()?, it.u64s()?);
        let [_, nanoseconds, _, mode, _, user, group] = it.u32s()?;
        let has = |bit: u32| valid & 1 << bit != 0;
        // Root may say anything of an owner, as in unpacking an archive. The files stay its own.
        if !geteuid().is_root() && (has(1) && user != geteuid().as_raw() || has(2) && group != getegid().as_raw()) {
            return Err(Errno::PERM);
        } else if has(3) {
            (!self.nodes.get(node)?.granted.contains(Access::WRITE))
                .then(|| self.open(node, OFlags::WRONLY))
                .transpose()?;
            self.truncate(node, size)?;
        }
        let given =
            UNIX_EPOCH + Duration::new(seconds.cast_signed().clamp(0, 1 << 40) as u64, nanoseconds % 1_000_000_000);
        let time = has(5).then(|| if has(8) { SystemTime::now() } else { given });
        if has(0) || time.is_some() { self.amend(node, has(0).then_some(mode), time) } else { Ok(()) }
    }

    fn lifetime(&self, path: &Path) -> u64 {
        let is_the_systems = crate::shares::is_the_systems(path) && !path.starts_with(self.policy.workspace());
        if is_the_systems && !self.is_a_servers { LASTING } else { BRIEF }
    }

    /// Gives the guest a number for what is at `path`, which has been opened for `access`.
    fn entry(&mut self, path: &Path, item: &Item, access: Access) -> Result<Record> {
        // Git compares the low half with what it has seen on the host.
        let inode = if let Item::Host(stat) = item { Some(stat.st_ino ^ stat.st_dev << 40) } else { None };
        let (node, lifetime) = (self.nodes.give(path, self.layer.target(path, item)?, inode)?, self.lifetime(path));
        self.nodes.get_mut(node)?.granted |= access;
        self.attributes(Record::default().u64s(&[node, 0, lifetime, lifetime, 0]), node, item)
    }

    fn attributes(&self, reply: Record, node: u64, item: &Item) -> Result<Record> {
        let node = self.nodes.get(node)?;
        let of_time =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or((0, 0), |it| (it.as_secs(), it.subsec_nanos()));
        let stat = match item {
            Item::Host(stat) => Some(*stat),
            Item::File(blob, _) => Some(fs::stat(&blob.path)?),
            _ => None,
        };
        let links = if node.orphan.is_some() { 0 } else { node.names().count() as u32 };
        let size = if let Item::Link(target) = item {
            target.as_os_str().len() as u64
        } else {
            stat.map_or(0, |it| it.st_size as u64)
        };
        let original = node.original.as_deref().filter(|_| !matches!(item, Item::Host(_)));
        let own = original
            .or(stat.as_ref())
            .map(|it| [(it.st_mtime as u64, it.st_mtime_nsec as u32), (it.st_ctime as u64, it.st_ctime_nsec as u32)]);
        let [modified, changed] =
            node.touched.map(|time| [of_time(time); 2]).or(own).unwrap_or([of_time(self.started); 2]);
        let owner = match item {
            Item::Host(stat) => [stat.st_uid, stat.st_gid],
            _ => [geteuid().as_raw(), getegid().as_raw()],
        };
        let reply = reply.u64s(&[node.inode, size, size.div_ceil(512), modified.0, modified.0, changed.0]);
        Ok(reply.u32s(&[modified.1, modified.1, changed.1, item.mode(), links]).u32s(&owner).u32s(&[0, 4096, 0]))
    }
}

#[cfg(test)]
mod tests;
