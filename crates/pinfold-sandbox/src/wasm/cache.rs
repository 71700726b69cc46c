//! Compiled code. It is native, so it is kept where no sandbox can write.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use wasmtime::component::Component;
use wasmtime::{Config, Engine, Result, bail};

use super::module::as_component;
use super::{Program, between_forks, python};
use crate::executor::ExecutorError;
use crate::scratch::private_folder;

/// The largest module, and the most that the compiled ones may take together, in bytes.
const MAX_MODULE: u64 = 256 << 20;
const MAX_KEPT: u64 = 1 << 30;

/// As much as a process has, in bytes.
const STACK: usize = 8 << 20;

pub(super) struct Cache(pub PathBuf);

pub(super) fn engine() -> Result<&'static Engine, ExecutorError> {
    static ENGINE: OnceLock<Result<Engine>> = OnceLock::new();
    let make = || {
        Engine::new(Config::new().epoch_interruption(true).max_wasm_stack(STACK).async_stack_size(STACK + (2 << 20)))
    };
    let made = between_forks(|| ENGINE.get_or_init(make));
    made.as_ref().map_err(|error| ExecutorError::Unavailable(format!("wasmtime doesn't start: {error:#}")))
}

/// Puts a file in place only once it is whole and on the disk.
pub(super) fn keep(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let draft = path.with_extension(format!("{:x}.cwasm", RandomState::new().hash_one(0)));
    private_folder(path.parent().unwrap_or(path))?;
    let written = File::create_new(&draft).and_then(|mut file| file.write_all(content).and_then(|()| file.sync_all()));
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let (file, mut code) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() > MAX_MODULE {
        bail!("a module may have {} MiB at most", MAX_MODULE >> 20);
    }
    file.take(MAX_MODULE).read_to_end(&mut code)?;
    Ok(code)
}

impl Cache {
    pub(super) fn load(&self, engine: &Engine, program: &Program) -> Result<Component> {
        let (name, code) = match program {
            Program::Python => (python::name(), None),
            Program::File(path) => read(path).map(|code| (digest(&code), Some(code)))?,
        };
        let settings = BuildHasherDefault::<DefaultHasher>::default().hash_one(engine.precompile_compatibility_hash());
        let path = self.0.join(format!("{name}-{settings:x}.cwasm"));
        // SAFETY: Only `keep` writes these files, from what wasmtime has compiled, and it changes none in place.
        let cached = || unsafe { Component::deserialize_file(engine, &path) };
        if let Ok(component) = between_forks(cached) {
            File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).ok();
            return Ok(component);
        }
        let code = code.map_or_else(|| read(&python::find(self)?), as_component)?;
        // The shared pool would outlive the work, and have no threads in the child of a fork.
        let compiled = rayon::ThreadPoolBuilder::new().build()?.install(|| engine.precompile_component(&code))?;
        self.make_room();
        keep(&path, &compiled).ok();
        // SAFETY: This engine has just compiled it.
        between_forks(|| unsafe { Component::deserialize(engine, &compiled) })
    }

    /// Removes what has been unused for longest.
    fn make_room(&self) {
        let all = self
            .0
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| it.path().extension().is_some_and(|it| it == "cwasm"));
        let mut all: Vec<_> = all
            .filter_map(|it| it.metadata().and_then(|about| Ok((about.modified()?, about.len(), it.path()))).ok())
            .collect();
        all.sort();
        let mut total: u64 = all.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in all {
            if total > MAX_KEPT && fs::remove_file(path).is_ok() {
                total -= size;
            }
        }
    }
}

pub(super) fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().take(20).map(|byte| format!("{byte:02x}")).collect()
}
