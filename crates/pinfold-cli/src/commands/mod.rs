//! What each command does. Each returns its exit code.

mod approvals;
mod classify;
mod gateway;
mod hook;
mod judge;
mod log;
mod mcp;
mod policy;
mod run;
mod status;

use std::io::{self, Write};

use clap::CommandFactory;
use pinfold::Answer;

use crate::arguments::{Cli, Command};

type Exit = Result<u8, Box<dyn std::error::Error>>;

pub(crate) fn dispatch(Cli { command, options }: &Cli) -> Exit {
    match command {
        Command::Init => policy::init(options),
        Command::Adopt => policy::adopt(options),
        Command::Validate => policy::validate(options),
        Command::Doctor => run::doctor(options),
        Command::Setup { runtime } => run::set_up(options, runtime),
        Command::Can(can) => judge::can(options, can),
        Command::Check(check) => judge::check(options, check),
        Command::Classify(asked) => classify::classify(options, asked),
        Command::Run(run) => run::run(options, run),
        Command::Mcp(server) => mcp::serve(options, server),
        Command::Serve(asked) => gateway::serve(options, asked),
        Command::Token(asked) => gateway::token(options, asked),
        Command::Install(agent) => hook::install(options, agent),
        Command::Uninstall(agent) => hook::uninstall(options, agent),
        Command::Hook(asked) => hook::hook(options, asked),
        Command::Approvals(asked) => approvals::list(options, asked),
        Command::Approve { id, always } => {
            approvals::answer(options, id, if *always { Answer::Always } else { Answer::Once })
        }
        Command::Reject { id } => approvals::answer(options, id, Answer::Reject),
        Command::Status => status::status(options),
        Command::Reset => status::reset(options),
        Command::Log(asked) => log::log(options, asked),
        Command::Suggest => log::suggest(options),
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
