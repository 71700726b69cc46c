//! What each command does. Each returns its exit code.

mod classify;
mod judge;
mod policy;
mod run;

use std::io::{self, Write};

use clap::CommandFactory;

use crate::arguments::{Cli, Command};

type Exit = Result<u8, Box<dyn std::error::Error>>;

pub(crate) fn dispatch(Cli { command, options }: &Cli) -> Exit {
    match command {
        Command::Init => policy::init(options),
        Command::Adopt => policy::adopt(options),
        Command::Validate => policy::validate(options),
        Command::Doctor => run::doctor(options),
        Command::Can(can) => judge::can(options, can),
        Command::Check(check) => judge::check(options, check),
        Command::Classify(asked) => classify::classify(options, asked),
        Command::Run(run) => run::run(options, run),
        Command::Schema => emit(pinfold::json_schema().as_bytes()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "pinfold", &mut script);
            emit(&script)
        }
    }
}

fn emit(text: &[u8]) -> Exit {
    io::stdout().write_all(text)?;
    Ok(0)
}
