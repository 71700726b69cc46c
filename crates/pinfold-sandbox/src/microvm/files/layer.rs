//! The host's files with a run's changes over them. It knows no rules, and writes only to files of its own, by number.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use pinfold_policy::Access;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use crate::files::{Listing, copy_content, entries, path_of, reopen};
use crate::scratch::Scratch;
use crate::stage::{Entries, Entry, MAX_ENTRIES};

/// The most that a run's changed files may come to, and roughly the most memory that their names may take.
const MAX_BYTES: u64 = 16 << 30;
const MAX_WEIGHT: usize = 128 << 20;
/// The guest has its own of these. The host's are never served.
const KERNELS: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Clone)]
pub(super) enum Item {
    /// As the host has it.
    Host(Stat),
    /// Each of the others has its mode, or where it leads.
    File(Arc<Blob>, u32),
    /// If it is in the place of one that the run has removed, the host's entries don't show through.
    Folder {
        mode: u32,
        is_opaque: bool,
    },
    Link(PathBuf),
    /// A socket or a FIFO, which lasts only for the run.
    Special(u32),
}

/// A changed file's content.
pub(super) struct Blob {
    pub path: PathBuf,
    size: AtomicU64,
    store: Arc<Store>,
}

struct Store {
    scratch: Scratch,
    bytes: AtomicU64,
    last_id: AtomicU64,
}

pub(super) struct Layer {
    host: OwnedFd,
    /// The guest's own system, and the trees that are the host's all the same.
    system: Option<(OwnedFd, Vec<PathBuf>)>,
    /// What pinfold puts there, and can't be changed.
    fixtures: BTreeMap<PathBuf, Item>,
    /// `None` is a removal.
    changed: BTreeMap<PathBuf, Option<Item>>,
    weight: usize,
    store: Arc<Store>,
    /// When `changed` last ceased to be clear.
    pub first_change: Option<SystemTime>,
}

pub(super) fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

pub(super) fn weight_of(path: &Path) -> usize {
    path.as_os_str().len() + 256
}

/// The entries at `top` and beneath it.
pub(super) fn beneath<'a, K: Borrow<Path> + Ord, V>(
    map: &'a BTreeMap<K, V>,
    top: &'a Path,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    map.range::<Path, _>((Bound::Included(top), Bound::Unbounded))
        .take_while(move |(path, _)| (*path).borrow().starts_with(top))
}

impl Item {
    /// With its kind.
    pub(super) fn mode(&self) -> u32 {
        match self {
            Self::Host(stat) => stat.st_mode,
            Self::File(_, mode) => libc::S_IFREG | mode & 0o7777,
            Self::Folder { mode, .. } => libc::S_IFDIR | mode & 0o7777,
            Self::Link(_) => libc::S_IFLNK | 0o777,
            Self::Special(mode) => *mode,
        }
    }

    pub(super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode())
    }

    fn weight(&self) -> usize {
        if let Self::Link(target) = self { weight_of(target) } else { 0 }
    }
}

impl Blob {
    /// Opens it for writing, once it has been let to have `size` bytes.
    pub(super) fn resize(&self, size: impl FnOnce(u64) -> u64) -> Result<File> {
        let old = self.size.load(Relaxed);
        let (new, others) = (size(old), self.store.bytes.load(Relaxed) - old);
        (others.saturating_add(new) <= MAX_BYTES).then_some(()).ok_or(Errno::NOSPC)?;
        self.store.bytes.store(others + new, Relaxed);
        self.size.store(new, Relaxed);
        File::options().write(true).open(&self.path).map_err(errno)
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.store.bytes.fetch_sub(*self.size.get_mut(), Relaxed);
        std::fs::remove_file(&self.path).ok();
    }
}

impl Layer {
    pub(super) fn new(scratch: Scratch, system: Option<(&Path, Vec<PathBuf>)>) -> io::Result<Self> {
        let open = |root: &Path| fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let mut layer = Self {
            host: open(Path::new("/"))?,
            system: system.map(|(root, shared)| open(root).map(|root| (root, shared))).transpose()?,
            fixtures: BTreeMap::new(),
            changed: BTreeMap::new(),
            weight: 0,
            store: Arc::new(Store { scratch, bytes: 0.into(), last_id: 0.into() }),
            first_change: None,
        };
        let shared = layer.system.iter().flat_map(|(_, shared)| shared).flat_map(|tree| tree.ancestors().skip(1));
        let ways = shared.chain(["/etc", "/tmp"].map(Path::new)).filter(|way| layer.is_the_systems(way));
        let missing =
            ways.filter(|way| !layer.below(way).is_ok_and(|it| it.is_some_and(|it| it.kind() == FileType::Directory)));
        for folder in Vec::from_iter(missing.chain(KERNELS.map(Path::new)).map(Path::to_owned)) {
            layer.fixtures.insert(folder, Item::Folder { mode: 0o755, is_opaque: true });
        }
        Ok(layer)
    }

    /// Puts a file there for good.
    pub(super) fn fix(&mut self, path: PathBuf, content: &[u8]) -> Result<()> {
        let blob = self.new_blob()?;
        io::Write::write_all(&mut blob.resize(|_| content.len() as u64)?, content).map_err(errno)?;
        self.fixtures.insert(path, Item::File(blob, 0o644));
        Ok(())
    }

    pub(super) fn is_a_fixture(&self, path: &Path) -> bool {
        self.fixtures.contains_key(path)
    }

    pub(super) fn leads_to_a_fixture(&self, path: &Path) -> bool {
        beneath(&self.fixtures, path).next().is_some()
    }

    fn is_the_systems(&self, path: &Path) -> bool {
        self.system.as_ref().is_some_and(|(_, shared)| !shared.iter().any(|tree| path.starts_with(tree)))
    }

    pub(super) fn is_read_only(&self, path: &Path) -> bool {
        let is_in_tmp = path.parent().is_some_and(|folder| folder.starts_with("/tmp"));
        self.is_a_fixture(path)
            || self.is_the_systems(path) && !is_in_tmp
            || KERNELS.iter().any(|tree| path.starts_with(tree))
    }

    pub(super) fn new_id(&self) -> u64 {
        self.store.last_id.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn new_blob(&self) -> Result<Arc<Blob>> {
        let path = self.store.scratch.path.join(self.new_id().to_string());
        fs::open(&path, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?;
        Ok(Arc::new(Blob { path, size: 0.into(), store: Arc::clone(&self.store) }))
    }

    fn locate(&self, path: &Path) -> Result<OwnedFd> {
        let root = self.system.as_ref().filter(|_| self.is_the_systems(path)).map_or(&self.host, |(root, _)| root);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)?;
        // Wherever it is mounted, it would show pinfold's own memory and variables.
        if fs::fstatfs(&file)?.f_type == fs::PROC_SUPER_MAGIC { Err(Errno::ACCESS) } else { Ok(file) }
    }

    /// What is there unless this very path has been changed.
    fn below(&self, path: &Path) -> Result<Option<Item>> {
        let covers = |folder: &Path| {
            let own = self.changed.get(folder).map(Option::as_ref).or(self.fixtures.get(folder).map(Some));
            own.is_some_and(|item| !matches!(item, Some(Item::Folder { is_opaque: false, .. })))
        };
        // A way that pinfold has made leads on to the trees that are shared.
        let is_shared =
            |folder: &&Path| self.system.is_none() || self.is_the_systems(path) || !self.is_the_systems(folder);
        if path.ancestors().skip(1).take_while(is_shared).any(covers) {
            return Ok(None);
        }
        match self.locate(path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            file => fs::fstat(file?).map(|stat| Some(Item::Host(stat))),
        }
    }

    pub(super) fn get(&self, path: &Path) -> Result<Option<Item>> {
        let own = self.fixtures.get(path).cloned().map(Some).or_else(|| self.changed.get(path).cloned());
        own.map_or_else(|| self.below(path), Ok)
    }

    pub(super) fn list(&self, folder: &Path) -> Result<Listing> {
        let is_opaque = matches!(self.get(folder)?.ok_or(Errno::NOENT)?, Item::Folder { is_opaque: true, .. });
        let has_the_hosts = !is_opaque && self.below(folder)?.is_some_and(|item| item.kind().is_dir());
        let mut all = BTreeMap::from_iter(if has_the_hosts { entries(self.locate(folder)?)? } else { Vec::new() });
        let shared = self.system.iter().flat_map(|(_, shared)| shared).filter(|tree| tree.parent() == Some(folder));
        let own = beneath(&self.changed, folder)
            .map(|(path, _)| path)
            .chain(beneath(&self.fixtures, folder).map(|(path, _)| path));
        for (path, name) in
            own.chain(shared).filter(|path| path.parent() == Some(folder)).filter_map(|it| Some((it, it.file_name()?)))
        {
            match self.get(path)? {
                Some(item) => all.insert(name.to_owned(), item.kind()),
                None => all.remove(name),
            };
        }
        Ok(all.into_iter().collect())
    }

    pub(super) fn target(&self, path: &Path, item: &Item) -> Result<Option<PathBuf>> {
        match item {
            Item::Link(target) => Ok(Some(target.clone())),
            _ if item.kind() != FileType::Symlink => Ok(None),
            _ => fs::readlinkat(self.locate(path)?, "", Vec::new())
                .map(|it| Some(OsString::from_vec(it.into_bytes()).into())),
        }
    }

    /// Opens a regular file for reading, and nothing else.
    pub(super) fn read(&self, path: &Path, item: &Item) -> Result<File> {
        if let Item::File(blob, _) = item {
            return File::open(&blob.path).map_err(errno);
        }
        let file = matches!(item, Item::Host(_)).then(|| self.locate(path)).ok_or(Errno::INVAL)??;
        FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_file().then_some(()).ok_or(Errno::INVAL)?;
        reopen(file, OFlags::RDONLY | OFlags::NONBLOCK).map(File::from)
    }

    /// Whether its mode lets this user read or write it.
    pub(super) fn permits(&self, path: &Path, item: &Item, wanted: Access) -> Result<()> {
        let mut bits = fs::Access::empty();
        bits.set(fs::Access::READ_OK, wanted.contains(Access::READ));
        bits.set(fs::Access::WRITE_OK, wanted.contains(Access::WRITE));
        match item {
            Item::Host(_) if self.is_the_systems(path) => Ok(()),
            Item::Host(_) => fs::accessat(CWD, path_of(&self.locate(path)?), bits, AtFlags::EACCESS),
            _ if rustix::process::geteuid().is_root() || item.mode() >> 6 & bits.bits() == bits.bits() => Ok(()),
            _ => Err(Errno::ACCESS),
        }
    }

    /// The same, as an item that can be changed or moved. A file is copied, unless it `is_emptied`.
    pub(super) fn detach(&self, path: &Path, item: Item, is_emptied: bool) -> Result<Item> {
        let Item::Host(stat) = item else { return Ok(item) };
        Ok(match (item.kind(), self.target(path, &item)?) {
            (_, Some(target)) => Item::Link(target),
            (FileType::Directory, _) => Item::Folder { mode: stat.st_mode, is_opaque: false },
            (FileType::RegularFile, _) if is_emptied => Item::File(self.new_blob()?, stat.st_mode),
            (FileType::RegularFile, _) => {
                let (source, blob) = (self.read(path, &item)?, self.new_blob()?);
                let about = source.metadata().map_err(errno)?;
                copy_content(&source, &about, &blob.resize(|_| about.len())?).map_err(errno)?;
                Item::File(blob, stat.st_mode)
            }
            _ => return Err(Errno::PERM),
        })
    }

    /// How many blocks of 4 KiB its files may have, and how many of them are free.
    pub(super) fn blocks(&self) -> [u64; 2] {
        [MAX_BYTES, MAX_BYTES - self.store.bytes.load(Relaxed)].map(|bytes| bytes >> 12)
    }

    /// Says whether so many more entries, with paths of that weight in all, can be put.
    pub(super) fn has_room(&self, count: usize, weight: usize) -> Result<()> {
        (self.changed.len() + count <= MAX_ENTRIES && self.weight + weight <= MAX_WEIGHT)
            .then_some(())
            .ok_or(Errno::NOSPC)
    }

    /// Puts an item at `path`, or removes what is there with all beneath it.
    pub(super) fn put(&mut self, path: &Path, mut item: Option<Item>) {
        if let (Some(Item::Folder { is_opaque, .. }), Some(None)) = (&mut item, self.changed.get(path)) {
            *is_opaque = true;
        }
        let is_kept = |inner: &Path| item.is_some() && inner != path;
        let gone = Vec::from_iter(
            beneath(&self.changed, path).map(|(inner, _)| inner.clone()).take_while(|inner| !is_kept(inner)),
        );
        gone.iter().for_each(|inner| drop(self.take(inner)));
        if item.is_some() || !matches!(self.below(path), Ok(None)) {
            self.weight += weight_of(path) + item.as_ref().map_or(0, Item::weight);
            self.first_change.get_or_insert_with(SystemTime::now);
            self.changed.insert(path.to_owned(), item);
        }
    }

    fn take(&mut self, path: &Path) -> Option<Item> {
        let item = self.changed.remove(path)?;
        self.weight -= weight_of(path) + item.as_ref().map_or(0, Item::weight);
        item
    }

    /// The changes at the paths that are `wanted`.
    pub(super) fn entries(&self, is_wanted: impl Fn(&Path) -> bool) -> Entries {
        let of = |item: &Option<Item>| match item {
            Some(Item::File(blob, mode)) => vec![Entry::File(blob.path.clone(), *mode)],
            Some(Item::Folder { mode, is_opaque: true, .. }) => vec![Entry::Removal, Entry::Folder(*mode)],
            Some(Item::Folder { mode, .. }) => vec![Entry::Folder(*mode)],
            Some(Item::Link(target)) => vec![Entry::Link(target.clone())],
            _ => vec![Entry::Removal],
        };
        let wanted = self.changed.iter().filter(|(path, _)| is_wanted(path));
        wanted.flat_map(|(path, item)| of(item).into_iter().map(|entry| (path.clone(), entry))).collect()
    }

    /// Lets the host's files show again at those paths. The files of their entries last as long as what it gives.
    pub(super) fn clear(&mut self, is_wanted: impl Fn(&Path) -> bool) -> Vec<Item> {
        let is_lasting = |item: &Option<Item>| matches!(item, Some(Item::Special(_)));
        let wanted = self.changed.iter().filter(|(path, item)| is_wanted(path) && !is_lasting(item));
        self.first_change = None;
        Vec::from_iter(wanted.map(|(path, _)| path.clone())).iter().filter_map(|path| self.take(path)).collect()
    }
}
