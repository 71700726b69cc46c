//! The guest as it is stored: its kernel, that kernel's modules, and its system if it has one of its own.
//!
//! `guest.json` names the folder that is in use, so a build that fails, or doesn't boot, leaves the last one whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pinfold_policy::{Environment, Machine};
use serde::{Deserialize, Serialize};

use super::kernel;
use crate::executor::{ExecutorError, GuestRecipe};
use crate::progress::{output_of, step};
use crate::scratch::{private_folder, remove};

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    folder: String,
    emulate: bool,
    environment: BTreeMap<String, String>,
}

pub(crate) struct System {
    pub root: PathBuf,
    /// The variables of the image that it is from.
    pub environment: Environment,
}

pub(super) struct Guest {
    pub folder: PathBuf,
    pub emulate: bool,
    /// Without one it has this machine's.
    pub system: Option<System>,
    /// Keeps a new build from removing it.
    _in_use: File,
}

impl Guest {
    pub(super) fn open(store: &Path) -> Result<Self, ExecutorError> {
        let open = || {
            let stored: Stored = serde_json::from_slice(&fs::read(store.join("guest.json")).ok()?).ok()?;
            let folder = store.join(stored.folder).canonicalize().ok().filter(|_| stored.version == 1)?;
            let in_use = File::open(&folder).ok().filter(|folder| folder.lock_shared().is_ok())?;
            let environment = stored.environment.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
            let system = Some(System { root: folder.join("root"), environment }).filter(|it| it.root.is_dir());
            Some(Self { folder, emulate: stored.emulate, system, _in_use: in_use })
        };
        open()
            .ok_or_else(|| ExecutorError::Unavailable("no guest is built yet; run `pinfold setup microvm`".to_owned()))
    }

    pub(super) fn build(
        store: &Path,
        recipe: &GuestRecipe,
        machine: &Machine,
        boots: impl FnOnce() -> bool,
    ) -> Result<(), String> {
        let failed = |error: io::Error| format!("{}: {error}", store.display());
        let turn = private_folder(store).and_then(|()| File::open(store)).map_err(failed)?;
        turn.lock().map_err(failed)?;
        let name = format!("guest-{}", std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
        let folder =
            private_folder(&store.join(&name)).and_then(|()| store.join(&name).canonicalize()).map_err(failed)?;
        let built = kernel::install(recipe, &folder).and_then(|()| copy_system(recipe, &folder.join("root"), machine));
        let built = built.and_then(|environment| {
            let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
            let environment = environment.into_iter().map(|(name, value)| (text(name), text(value))).collect();
            let stored = Stored { version: 1, folder: name, emulate: recipe.emulate, environment };
            let (draft, current) = (folder.join("guest.json"), store.join("guest.json"));
            let choose = |text: &[u8]| fs::write(&draft, text).and_then(|()| fs::rename(&draft, &current));
            let earlier = Self::open(store).ok().and_then(|_| fs::read(&current).ok());
            choose(serde_json::json!(stored).to_string().as_bytes()).map_err(failed)?;
            if boots() { Ok(()) } else { earlier.map_or(Ok(()), |earlier| choose(&earlier)).map_err(failed) }
        });
        let _in_use = Self::open(store);
        let folders =
            store.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(|it| it.is_dir());
        folders.filter(|folder| File::open(folder).is_ok_and(|it| it.try_lock().is_ok())).for_each(|it| remove(&it));
        built
    }
}

/// It is a copy, so that no run can change what the next one starts from. Gives an image's variables.
fn copy_system(recipe: &GuestRecipe, to: &Path, machine: &Machine) -> Result<Environment, String> {
    let unpack = |archive: &mut dyn io::Read| {
        fs::create_dir(to)?;
        let mut tar = Command::new("tar");
        tar.args(["-x", "--no-same-owner", "--anchored", "--exclude=dev/*", "--exclude=./dev/*", "-C"]).arg(to);
        let mut tar = tar.stdin(Stdio::piped()).spawn()?;
        let fed = tar.stdin.take().map(|mut input| io::copy(archive, &mut input)).transpose();
        tar.wait()?.success().then_some(()).ok_or(io::Error::other("tar has failed")).and(fed).map(drop)
    };
    match (&recipe.image, &recipe.root) {
        (Some(image), _) => step(&format!("unpacking {image}"), || {
            crate::docker::image::export(image, machine, unpack).map_err(|error| error.cause())
        }),
        (_, Some(root)) => step(&format!("copying {}", root.display()), || {
            let is_a_system = ["bin", "usr"].iter().any(|name| root.join(name).symlink_metadata().is_ok());
            is_a_system.then_some(()).ok_or("it has neither `bin` nor `usr`, so it is no system's root")?;
            let mut copy = Command::new("cp");
            copy.args(["-RTx", "--preserve=mode,timestamps,links", "--reflink=auto", "--"]).arg(root.join(".")).arg(to);
            output_of(&mut copy).map(|_| Environment::new())
        }),
        _ => Ok(Environment::new()),
    }
}
