//! Builds the two programs that the crate embeds: the usher, and a microVM's init.

use std::env::{var, var_os};
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

fn compile(source: &str, name: &str, options: &str, more: &[&str]) -> Result<(), Box<dyn Error>> {
    let options = format!("panic=abort lto=fat strip=symbols {options}");
    let linker = var("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}"));
    let built = Command::new(var_os("RUSTC").ok_or("RUSTC isn't set")?)
        .args([
            source,
            "--edition=2024",
            "--crate-name",
            name,
            "--target",
            &var("TARGET")?,
            "--out-dir",
            &var("OUT_DIR")?,
        ])
        .args(options.split_whitespace().map(|option| format!("-C{option}")).chain(linker))
        .args(more)
        .status()?;
    if built.success() { Ok(()) } else { Err(format!("{name} didn't build").into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=usher");
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    // It has no C library, so that it runs in any container image.
    let bare = (var("CARGO_CFG_TARGET_ENV")? == "musl").then_some("-Clink-self-contained=no");
    let options = "opt-level=s relocation-model=static link-arg=-nostdlib link-arg=-static";
    compile("usher/main.rs", "usher", options, bare.as_slice())?;

    if var_os("CARGO_FEATURE_MICROVM").is_some() {
        let out = var("OUT_DIR")?;
        println!("cargo::rerun-if-changed=../pinfold-wire/src\ncargo::rerun-if-changed=../pinfold-guest/src");
        compile("../pinfold-wire/src/lib.rs", "pinfold_wire", "opt-level=2", &["--crate-type=rlib"])?;
        compile("../pinfold-guest/src/main.rs", "init", "opt-level=2", &["-L", &out, "--extern=pinfold_wire"])?;
        let mut hasher = DefaultHasher::new();
        std::fs::read(format!("{out}/init"))?.hash(&mut hasher);
        println!("cargo::rustc-env=INIT_DIGEST={:x}", hasher.finish());
    }
    Ok(())
}
