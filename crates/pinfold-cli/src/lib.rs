//! The `pinfold` command: arguments and printing. Every decision is the `pinfold` crate's.

#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod print;
mod prompt;

use std::ffi::OsString;

use clap::{CommandFactory, Parser};

use crate::arguments::{Cli, Command, Hook};

/// A command of its own may exit with 2, so `run` needs another code for a failure of pinfold's.
const RUN_FAILED: u8 = 125;
const FAILED: u8 = 2;

/// Runs the command, and gives its exit code. The first word is the program's own name.
pub fn main(words: &[OsString]) -> u8 {
    let cli = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            let matches = Cli::command().ignore_errors(true).try_get_matches_from(words);
            let is_run = matches.is_ok_and(|matches| matches.subcommand_name() == Some("run"));
            return if !error.use_stderr() {
                0
            } else if is_run {
                RUN_FAILED
            } else {
                FAILED
            };
        }
    };
    let runs = matches!(cli.command, Command::Run(_) | Command::Hook(Hook { exec: Some(_), .. }));
    let failed = if runs { RUN_FAILED } else { FAILED };
    match std::panic::catch_unwind(|| commands::dispatch(&cli)) {
        Ok(Ok(code)) => code,
        Ok(Err(error)) => {
            print::failure(&*error, cli.options.json);
            failed
        }
        Err(_) => failed,
    }
}
