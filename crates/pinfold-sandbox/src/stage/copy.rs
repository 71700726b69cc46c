//! Copies of the staged trees, for a sandbox that can't have an overlay.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use pinfold_policy::SafetyPolicy;

use crate::executor::ExecutorError;

/// The most that is copied for one run.
const MAX_ENTRIES: usize = 500_000;
const MAX_BYTES: u64 = 4 << 30;
/// The largest text file in which a copy's path is looked for.
const MAX_RELOCATED: u64 = 1 << 20;

/// An entry's inode, mode, size and time of change. A folder has its mode alone.
type Stamp = (u64, u32, u64, (i64, i64));

fn stamp(about: &Metadata) -> Stamp {
    match about.is_dir() {
        true => (0, about.mode(), 0, (0, 0)),
        false => (about.ino(), about.mode(), about.size(), (about.ctime(), about.ctime_nsec())),
    }
}

/// What each folder of the copies held before the run, by the path of the original.
#[derive(Default)]
pub(super) struct Baseline(HashMap<PathBuf, HashMap<OsString, Stamp>>);

impl Baseline {
    pub(super) fn entries_of(&self, folder: &Path) -> Vec<OsString> {
        self.0.get(folder).into_iter().flat_map(HashMap::keys).cloned().collect()
    }

    pub(super) fn knows(&self, path: &Path) -> bool {
        path.parent()
            .zip(path.file_name())
            .is_some_and(|(folder, name)| self.0.get(folder).is_some_and(|it| it.contains_key(name)))
    }

    /// Whether the entry is as it was.
    pub(super) fn has(&self, path: &Path, about: &Metadata) -> bool {
        path.parent().zip(path.file_name()).and_then(|(folder, name)| self.0.get(folder)?.get(name))
            == Some(&stamp(about))
    }
}

/// Lists the trees before it copies them, so that one which is too large is refused at once.
pub(super) fn make(copies: &[(PathBuf, PathBuf)], policy: &SafetyPolicy) -> Result<Baseline, ExecutorError> {
    let (mut listed, mut bytes, mut baseline) = (Vec::new(), 0, Baseline::default());
    let mut pending: Vec<_> =
        copies.iter().map(|(tree, copy)| (tree.clone(), copy.clone(), policy.allow_filesystem.at(tree))).collect();
    while let Some((path, copy, rules)) = pending.pop() {
        let Ok(about) = path.symlink_metadata() else { continue };
        // What may be changed and not read is there in full too, or a change would be made to what stands in for it.
        let is_open = !rules.access.is_empty();
        if about.is_dir() && (is_open || !rules.could_open_beneath().is_empty()) {
            let names = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
            pending.extend(names.map(|name| (path.join(&name), copy.join(&name), rules.entry(&name))));
        }
        bytes += if is_open && about.is_file() { about.len() } else { 0 };
        listed.push((path, copy, about, is_open));
        if listed.len() > MAX_ENTRIES || bytes > MAX_BYTES {
            let limits = format!("{MAX_ENTRIES} entries and {}", ByteSize(MAX_BYTES));
            let why = format!(
                "`--stage` here: it must copy the workspace, which may have {limits}; deny its largest folders"
            );
            return Err(ExecutorError::Unenforceable(why));
        }
    }
    copies.iter().filter_map(|(_, copy)| copy.parent()).try_for_each(fs::create_dir_all)?;
    for (path, copy, about, is_open) in &listed {
        let failed = |error| io::Error::other(format!("can't copy {} to the stage: {error}", policy.show(path)));
        match about.file_type() {
            kind if kind.is_dir() => fs::create_dir(copy),
            kind if kind.is_symlink() => path.read_link().and_then(|target| symlink(target, copy)),
            kind if kind.is_file() => copy_file(path, copy, about, *is_open),
            _ => Ok(()),
        }
        .map_err(failed)?;
    }
    for (path, copy, about, _) in listed.iter().rev() {
        about.is_dir().then(|| fs::set_permissions(copy, about.permissions())).transpose()?;
        if let (Ok(made), Some(folder), Some(name)) = (copy.symlink_metadata(), path.parent(), path.file_name()) {
            baseline.0.entry(folder.to_owned()).or_default().insert(name.to_owned(), stamp(&made));
        }
    }
    Ok(baseline)
}

/// A closed file is there with its size and without its content, so that git doesn't take it for removed.
fn copy_file(path: &Path, copy: &Path, about: &Metadata, is_open: bool) -> io::Result<()> {
    let mut file = File::create_new(copy)?;
    let is_writable = || rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    match is_open.then(|| File::open(path)) {
        Some(Ok(mut source)) => io::copy(&mut source, &mut file).map(drop),
        Some(Err(error)) if is_writable() => Err(error),
        _ => file.set_len(about.len()),
    }?;
    file.set_permissions(about.permissions())?;
    file.set_modified(about.modified()?)
}

/// A program that has run in a copy may have written that copy's path into a script or a setting. It would lead nowhere.
pub(super) fn relocate(file: &Path, about: &Metadata, (copy, tree): (&Path, &Path)) -> io::Result<()> {
    let text =
        (about.len() <= MAX_RELOCATED).then(|| fs::read_to_string(file).ok()).flatten().filter(|it| !it.contains('\0'));
    if let Some(((text, copy), tree)) =
        text.zip(copy.to_str()).zip(tree.to_str()).filter(|((text, copy), _)| text.contains(copy))
    {
        fs::set_permissions(file, PermissionsExt::from_mode(0o600))?;
        fs::write(file, text.replace(copy, tree))?;
    }
    Ok(())
}
