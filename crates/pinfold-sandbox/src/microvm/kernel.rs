//! Takes a guest's kernel and its modules from a distribution's package, or from the user's own files.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use pinfold_wire::Fields;

use crate::executor::GuestRecipe;
use crate::progress::{output_of, step};
use crate::scratch::remove;

/// The kernel as it came, and the same as ELF, which is all that Firecracker boots.
pub(super) const IMAGE: &str = "vmlinuz";
pub(super) const ELF: &str = "vmlinux";
/// Their names are in the order of loading.
pub(super) const MODULES: &str = "modules";

/// What leads to the newest kernel for virtual machines, on Debian and on Ubuntu.
const PACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];
/// Each module, and a text that a kernel has if that is built in. Of the last two, one launcher needs each.
const NEEDED: [(&str, &str); 4] = [
    ("fuse", "fusectl"),
    ("virtio_mmio", "virtio-mmio"),
    ("virtio_console", "vport%up%u"),
    ("vmw_vsock_virtio_transport", "vmw_vsock_virtio_transport"),
];
/// Each form of compression by its first bytes, and the program that undoes it.
const FORMS: [(&[u8], &str); 3] = [(b"\x1f\x8b", "gzip"), (b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd")];
const LZ4: &[u8] = b"\x02\x21\x4c\x18";

fn at<T>(path: &Path, result: std::io::Result<T>) -> Result<T, String> {
    result.map_err(|error| format!("{}: {error}", path.display()))
}

pub(super) fn install(recipe: &GuestRecipe, to: &Path) -> Result<(), String> {
    let work = to.join("work");
    at(&work, fs::create_dir(&work).and_then(|()| fs::create_dir(to.join(MODULES))))?;
    let packages = match &recipe.kernel {
        None => step("fetching the distribution's kernel", || fetch(&work))?,
        Some(file) => Vec::from_iter(Some(file.clone()).filter(|file| file.extension().is_some_and(|it| it == "deb"))),
    };
    step("unpacking the kernel", || {
        packages.iter().try_for_each(|package| {
            output_of(Command::new("dpkg-deb").args(["-x", "--"]).arg(package).arg(&work)).map(drop)
        })?;
        let is_an_image =
            |file: &PathBuf| file.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"vmlinuz"));
        let (image, modules) = match recipe.kernel.clone().filter(|_| packages.is_empty()) {
            Some(image) => (at(&image, image.canonicalize())?, None),
            None => (
                files_in(&work).into_iter().find(is_an_image).ok_or("the package holds no kernel")?,
                Some(work.clone()),
            ),
        };
        let beside = || {
            let version = image.file_name()?.to_str()?.split_once('-')?.1;
            Some(image.parent()?.parent()?.join("lib/modules").join(version))
        };
        recipe.modules.iter().try_for_each(|folder| at(folder, folder.read_dir()).map(drop))?;
        let bytes = at(&image, fs::read(&image))?;
        let elf = expand(payload(&bytes).unwrap_or(&bytes), &work)?;
        elf.starts_with(b"\x7fELF")
            .then_some(())
            .ok_or(format!("{} is no Linux kernel for x86-64", image.display()))?;
        at(to, fs::write(to.join(IMAGE), &bytes).and_then(|()| fs::write(to.join(ELF), &elf)))?;

        let files = recipe.modules.clone().or(modules).or_else(beside).map(|folder| files_in(&folder));
        let named = |file: PathBuf| Some((file.file_name()?.to_str()?.split_once(".ko")?.0.replace('-', "_"), file));
        let mut modules =
            Modules { unused: files.into_iter().flatten().filter_map(named).collect(), to, work: &work, count: 0 };
        let has = |(name, sign): (&str, &str)| {
            modules.unused.contains_key(name) || memchr::memmem::find(&elf, sign.as_bytes()).is_some()
        };
        if let found @ ([false, ..] | [_, false, ..] | [.., false, false]) = NEEDED.map(has) {
            let lacking = Vec::from_iter(NEEDED.iter().zip(found).filter(|(_, has)| !has).map(|((name, _), _)| *name));
            return Err(format!("it lacks {}; name the folder of its modules with `--modules`", lacking.join(", ")));
        }
        NEEDED.iter().try_for_each(|(name, _)| modules.add(name))
    })?;
    remove(&work);
    Ok(())
}

/// The packages, without installing them. They need no root, and apt checks their signatures.
fn fetch(to: &Path) -> Result<Vec<PathBuf>, String> {
    let needs = |package: &str| {
        let listed =
            output_of(Command::new("apt-cache").args(["depends", package]).env("LC_ALL", "C")).unwrap_or_default();
        let names = String::from_utf8_lossy(&listed)
            .lines()
            .filter_map(|line| Some(line.split_once("Depends: ")?.1.to_owned()))
            .collect::<Vec<_>>();
        names
            .into_iter()
            .filter(|name| ["linux-image-", "linux-binary-", "linux-modules-"].iter().any(|it| name.starts_with(it)))
    };
    let mut packages =
        PACKAGES.iter().map(|package| Vec::from_iter(needs(package))).find(|found| !found.is_empty()).ok_or(
            "apt knows of none; on Debian or Ubuntu run `apt-get update`, and elsewhere name a kernel with `--kernel`",
        )?;
    packages.extend(packages.clone().iter().flat_map(|package| needs(package)));
    let fetched = output_of(Command::new("apt-get").args(["download", "-qq"]).args(packages).current_dir(to));
    fetched.map(|_| files_in(to)).map_err(|why| format!("{why} (`apt-get update` may help)"))
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let inner = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_in(&entry.path()),
        kind => Vec::from_iter(kind.is_ok_and(|kind| kind.is_file()).then(|| entry.path())),
    };
    folder.read_dir().into_iter().flatten().flatten().flat_map(inner).collect()
}

/// The compressed kernel inside a bzImage, as the boot protocol places it.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let sectors = usize::from(*image.get(0x1f1).filter(|_| image.get(0x202..0x206) == Some(b"HdrS"))?);
    let mut header = Fields(image.get(0x248..)?);
    let (offset, length) = (header.u32()? as usize, header.u32()? as usize);
    let payload = image.get((sectors + 1) * 512 + offset..)?.get(..length)?;
    // Its size follows it, which only gzip has of itself.
    if payload.starts_with(b"\x1f\x8b") { Some(payload) } else { payload.get(..length.checked_sub(4)?) }
}

fn expand(bytes: &[u8], work: &Path) -> Result<Vec<u8>, String> {
    if let Some(blocks) = bytes.strip_prefix(LZ4) {
        let (mut blocks, mut whole) = (Fields(blocks), Vec::new());
        while let Some(block) = blocks.u32().and_then(|length| blocks.take(length as usize)) {
            whole.extend(lz4_flex::block::decompress(block, 8 << 20).map_err(|error| error.to_string())?);
        }
        return Ok(whole);
    }
    let Some((_, program)) = FORMS.iter().find(|(start, _)| bytes.starts_with(start)) else {
        return Ok(bytes.to_vec());
    };
    let file = work.join("compressed");
    output_of(
        Command::new(program).arg("-dc").stdin(at(&file, fs::write(&file, bytes).and_then(|()| File::open(&file)))?),
    )
}

struct Modules<'a> {
    unused: HashMap<String, PathBuf>,
    to: &'a Path,
    work: &'a Path,
    count: usize,
}

impl Modules<'_> {
    /// Adds one after those that it depends on.
    fn add(&mut self, name: &str) -> Result<(), String> {
        let Some(file) = self.unused.remove(&name.replace('-', "_")) else { return Ok(()) };
        let module = expand(&at(&file, fs::read(&file))?, self.work)?;
        let needs = module.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        String::from_utf8_lossy(needs.unwrap_or_default()).split(',').try_for_each(|name| self.add(name))?;
        self.count += 1;
        at(self.to, fs::write(self.to.join(MODULES).join(format!("{:02}-{name}", self.count)), module))
    }
}
