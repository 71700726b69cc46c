//! Hooks for coding agents. One process judges a call before it runs, and another records it afterwards.
//!
//! A shell command is rewritten to start a third, which charges it and runs it in the sandbox.

mod after;
mod before;
mod client;
mod event;
mod install;
mod own_files;
mod patch;
mod permissions;
mod search;
mod settings;
mod wrapper;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pinfold::{Builder, Error, Guard};

pub use self::client::Client;
use self::event::{Event, Phase};
pub use self::install::Change;
pub(crate) use self::wrapper::join;
use crate::MAX_MESSAGE;

/// How long a client gives a hook. A call may wait for a person meanwhile.
const TIMEOUT: Duration = Duration::from_mins(10);

/// A hook's command line.
#[derive(Clone, Debug)]
pub struct Hook {
    /// Whose hook it is.
    pub client: Client,
    /// The policy, if it is named.
    pub policy: Option<PathBuf>,
    /// The agent, likewise.
    pub agent: Option<String>,
    /// The session, if it isn't to be the client's own.
    pub session: Option<String>,
    /// The state folder, whatever the client's environment says.
    pub state: Option<PathBuf>,
    /// If the hook is in the user's own settings, the folder whose sessions it guards.
    pub within: Option<PathBuf>,
}

impl Hook {
    /// Reads an event, and gives all that is to be printed. After an error the process must exit with 2.
    pub fn answer(&self, input: impl Read) -> Result<String, Error> {
        if self.client == Client::Gemini {
            std::thread::spawn(give_up_in_time);
        }
        let mut text = String::new();
        let unreadable =
            |cause: &dyn std::fmt::Display| Error::Input(format!("the hook's input can't be read: {cause}"));
        if input.take(MAX_MESSAGE as u64 + 1).read_to_string(&mut text).map_err(|error| unreadable(&error))?
            > MAX_MESSAGE
        {
            return Err(unreadable(&format!("it may be {} MiB at most", MAX_MESSAGE >> 20)));
        }
        // The event's own `cwd` is the call's, which the model chooses.
        let is_elsewhere = |folder: &PathBuf| std::env::current_dir().is_ok_and(|here| !here.starts_with(folder));
        if self.within.as_ref().is_some_and(is_elsewhere) {
            return Ok(self.client.no_objection());
        }
        let event = Event::read(self.client, text.trim_start_matches('\u{feff}')).map_err(|why| unreadable(&why))?;
        let session = self.session.as_ref().or(event.session.as_ref());
        let guard = |folder: &Path| session.into_iter().fold(self.builder(), Builder::session).folder(folder).build();
        match event.phase {
            Phase::Before => before::judge(self, &event, &guard),
            Phase::After { has_worked } => after::record(&event, has_worked, &guard(&event.folder)?),
        }
    }

    fn builder(&self) -> Builder {
        let builder = self.policy.iter().fold(Guard::builder(), Builder::policy);
        let builder = self.agent.iter().fold(builder, Builder::agent);
        self.state.iter().fold(builder, |builder, state| {
            builder.environment(std::env::vars_os().chain([("PINFOLD_STATE_DIR".into(), state.into())]))
        })
    }

    /// The words that start this hook again, under the guard's policy.
    fn words(&self, guard: &Guard) -> Result<Vec<String>, Error> {
        let text = |path: &Path| {
            let text = path.to_str().map(str::to_owned);
            text.ok_or_else(|| Error::Input(format!("a hook can't name {}, which isn't UTF-8", path.display())))
        };
        let program = pinfold::entry::own_program().map_err(|cause| Error::File { path: "pinfold".into(), cause })?;
        let options = [
            ("--policy", guard.policy_file().map(text).transpose()?),
            ("--state", self.state.as_deref().map(text).transpose()?),
        ];
        let options = options.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
        let agent = self.agent.iter().map(|agent| format!("--agent={agent}"));
        Ok([text(&program)?, "hook".to_owned(), self.client.to_string()]
            .into_iter()
            .chain(options)
            .chain(agent)
            .collect())
    }
}

/// Gemini CLI runs a call whose hook has timed out.
fn give_up_in_time() {
    std::thread::sleep(TIMEOUT - Duration::from_secs(30));
    crate::remark("the hook has run out of time, so the call is refused");
    std::process::exit(2);
}
