//! CPython for WASI, built from its makers' package `componentize-py`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pinfold_policy::Machine;
use wasmtime::Store;
use wasmtime::component::{Instance, Linker};
use wasmtime_wasi::I32Exit;

use super::Program;
use super::cache::{self, Cache};
use super::guest::Guest;
use crate::executor::ExecutorError;
use crate::progress::{output_of, step};
use crate::scratch::Scratch;

/// What the runtime is built from. The hashes are of the wheels for x86-64 and for AArch64.
const SOURCES: [(&str, &str); 3] = [
    ("runner.py", include_str!("runner.py")),
    ("runner.wit", include_str!("runner.wit")),
    (
        "requirements.txt",
        "componentize-py==0.25.1 \
         --hash=sha256:8623cd8cab8453cb0cd8bf03f3c7103420d06f2f3d360186a280a70a1ca5e89f \
         --hash=sha256:7b6a87c520358166843af0daa86d2312d7af4cbcbbf1e598951085cf7f2991ca",
    ),
];

/// It changes with the sources, so that another pinfold's runtime isn't taken for this one's.
pub(super) fn name() -> String {
    format!("python-{}", cache::digest(SOURCES.map(|(_, text)| text).concat().as_bytes()))
}

fn place(cache: &Cache) -> PathBuf {
    cache.0.join(name()).with_extension("wasm")
}

pub(super) fn find(cache: &Cache) -> Result<PathBuf, ExecutorError> {
    let missing =
        || ExecutorError::Unavailable("Python for WASM isn't built yet; run `pinfold setup wasm-python`".to_owned());
    Some(place(cache)).filter(|path| path.is_file()).ok_or_else(missing)
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.root().func_wrap("leave", |_, (code,): (u8,)| wasmtime::Result::<()>::Err(I32Exit(code.into()).into()))
}

pub(super) async fn run(store: &mut Store<Guest>, instance: Instance) -> wasmtime::Result<i32> {
    let (code,): (u8,) = instance.get_typed_func(&mut *store, "run")?.call_async(store, ()).await?;
    Ok(code.into())
}

fn call(program: &Path, arguments: &[&str], folder: &Path) -> Result<(), String> {
    // The builder would take in the packages of an active environment.
    let mut command = Command::new(program);
    output_of(command.args(arguments).current_dir(folder).env_remove("VIRTUAL_ENV").env("RUST_BACKTRACE", "0"))
        .map(drop)
}

pub(super) fn build(cache: &Cache, machine: &Machine) -> Result<PathBuf, String> {
    if find(cache).is_err() {
        let python =
            machine.find_program("python3".as_ref()).ok_or("building it needs `python3`, 3.9 or later, with `venv`")?;
        let scratch = Scratch::new(machine, "w", |_| ()).map_err(|error| error.to_string())?;
        let (folder, own) = (&scratch.path, scratch.path.join("tools/bin/python"));
        step("fetching componentize-py (1 of 3)", || {
            SOURCES
                .iter()
                .try_for_each(|(name, text)| fs::write(folder.join(name), text))
                .map_err(|error| error.to_string())?;
            call(&python, &["-m", "venv", "tools"], folder)?;
            call(
                &own,
                &["-m", "pip", "install", "--only-binary=:all:", "--require-hashes", "-r", "requirements.txt"],
                folder,
            )
        })?;
        step("building CPython with its standard library (2 of 3)", || {
            let script = "import sys, componentize_py; sys.exit(componentize_py.script())";
            call(
                &own,
                &["-c", script, "-d", "runner.wit", "-w", "interpreter", "componentize", "runner", "-o", "python.wasm"],
                folder,
            )?;
            fs::read(folder.join("python.wasm"))
                .and_then(|built| cache::keep(&place(cache), &built))
                .map_err(|error| error.to_string())
        })?;
    }
    step("compiling it for this machine (3 of 3)", || {
        let engine = cache::engine().map_err(|error| error.to_string())?;
        cache.load(engine, &Program::Python).map(|_| place(cache)).map_err(|error| format!("{error:#}"))
    })
}
