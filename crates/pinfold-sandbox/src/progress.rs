//! The steps of setting an executor up, and showing a person what they are waiting for.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};

/// Says `what` on standard error. The bar is drawn only on a terminal, and goes when it is dropped.
pub(crate) fn announce(what: &str, bar: ProgressBar) -> ProgressBar {
    writeln!(std::io::stderr(), "pinfold: {what}").ok();
    bar.with_finish(ProgressFinish::AndClear)
}

#[cfg_attr(not(any(feature = "wasm", feature = "microvm")), expect(dead_code))]
pub(crate) fn step<T>(what: &str, work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let spinner = announce(what, ProgressBar::new_spinner());
    spinner.enable_steady_tick(Duration::from_millis(100));
    work().map_err(|why| format!("{what} failed: {why}"))
}

/// What a program prints, or the last of what it says if it fails.
#[cfg_attr(not(any(feature = "wasm", feature = "microvm")), expect(dead_code))]
pub(crate) fn output_of(command: &mut Command) -> Result<Vec<u8>, String> {
    let ran = command.output().map_err(|error| format!("can't run {}: {error}", command.get_program().display()))?;
    let said = String::from_utf8_lossy(&ran.stderr);
    let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
    if ran.status.success() {
        Ok(ran.stdout)
    } else if lines.is_empty() {
        // As `venv` does, where Debian has left `ensurepip` out.
        Err(Vec::from_iter(String::from_utf8_lossy(&ran.stdout).split_whitespace()).join(" "))
    } else {
        Err(lines.rchunks(3).next().unwrap_or_default().join(" "))
    }
}
