//! Builds the usher. It has no C library, so that it runs in any container image.

use std::env::{var, var_os};
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=usher");
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let options =
        "panic=abort opt-level=s lto=fat strip=symbols relocation-model=static link-arg=-nostdlib link-arg=-static";
    let bare = (var("CARGO_CFG_TARGET_ENV")? == "musl").then(|| "-Clink-self-contained=no".to_owned());
    let linker = var("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}"));
    let built = Command::new(var_os("RUSTC").ok_or("RUSTC isn't set")?)
        .args(["usher/main.rs", "--edition=2024", "--crate-name=usher", "--target", &var("TARGET")?])
        .args(["--out-dir", &var("OUT_DIR")?])
        .args(options.split_whitespace().map(|option| format!("-C{option}")).chain(linker).chain(bare))
        .status()?;
    if built.success() { Ok(()) } else { Err("the usher didn't build".into()) }
}
