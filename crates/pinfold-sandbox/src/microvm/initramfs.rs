//! What a guest boots into: pinfold's init, the libraries that it was linked to, and the kernel's modules.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::guest::Guest;
use super::kernel::MODULES;

static INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

/// Writes it as `initramfs` in `folder`.
pub(super) fn write(guest: &Guest, folder: &Path) -> io::Result<()> {
    let init = folder.join("init");
    fs::write(&init, INIT).and_then(|()| fs::set_permissions(&init, PermissionsExt::from_mode(0o700)))?;
    let listed = Command::new("ldd").arg(&init).env_clear().env("PATH", "/usr/bin:/bin").output()?.stdout;
    let listed = String::from_utf8_lossy(&listed);
    let libraries =
        listed.split_whitespace().filter(|word| word.starts_with('/')).map(|path| (path.into(), path.into()));
    let modules = guest
        .folder
        .join(MODULES)
        .read_dir()?
        .flatten()
        .map(|it| (Path::new("/modules").join(it.file_name()), it.path()));
    let files: Vec<(PathBuf, PathBuf)> = libraries.chain(modules).chain([("/init".into(), init)]).collect();

    let mut archive = Vec::new();
    let folders = files.iter().flat_map(|(path, _)| path.ancestors().skip(1)).chain([Path::new("/modules")]);
    BTreeSet::from_iter(folders).into_iter().try_for_each(|folder| add(&mut archive, folder, 0o40_755, &[]))?;
    files.iter().try_for_each(|(path, source)| add(&mut archive, path, 0o100_755, &fs::read(source)?))?;
    add(&mut archive, Path::new("TRAILER!!!"), 0, &[])?;
    fs::write(folder.join("initramfs"), archive)
}

/// An entry in cpio's `newc` form.
fn add(archive: &mut Vec<u8>, path: &Path, mode: usize, content: &[u8]) -> io::Result<()> {
    let name = [path.as_os_str().as_bytes(), b"\0"].concat();
    archive.extend(b"070701");
    [0, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len(), 0]
        .iter()
        .try_for_each(|field| write!(archive, "{field:08x}"))?;
    for part in [&name, content] {
        archive.extend(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
    Ok(())
}
