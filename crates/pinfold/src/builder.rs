//! Finds and loads the policy for a [`Guard`].

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pinfold_analyze::{Catalog, Secrets};
use pinfold_policy::{Counting, Machine, Policy};

use crate::adoption::Adopted;
use crate::approvals::{Answer, Request};
use crate::asking::Approver;
use crate::error::Error;
use crate::guard::Guard;
use crate::memory::{Choice, Clock, Memory};
use crate::voucher::Voucher;

const POLICY_FILE: &str = "pinfold.toml";
const STARTER: &str = include_str!("starter.toml");

/// The options of a [`Guard`].
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    policy: Option<PathBuf>,
    agent: Option<String>,
    session: Option<String>,
    folder: Option<PathBuf>,
    environment: Option<Vec<(OsString, OsString)>>,
    clock: Option<Clock>,
    approver: Option<Approver>,
    voucher: Option<String>,
    prepares: bool,
}

/// Without the environment, which may hold secrets.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("policy", &self.policy).field("agent", &self.agent).finish_non_exhaustive()
    }
}

impl Builder {
    /// The policy file. Otherwise it is `PINFOLD_POLICY`, or the nearest `pinfold.toml` upward, or `preset:coding`.
    pub fn policy(self, file: impl Into<PathBuf>) -> Self {
        Self { policy: Some(file.into()), ..self }
    }

    /// The agent that calls. Otherwise it is `default`.
    pub fn agent(self, name: impl Into<String>) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// The session that the calls belong to. Otherwise it is `default`.
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { session: Some(name.into()), ..self }
    }

    /// Where the calls are made, and their relative paths start. Otherwise it is the current folder.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// The variables that say where the state, the home folder and programs are. Otherwise they are this process's.
    pub fn environment(self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self { environment: Some(variables.into_iter().collect()), ..self }
    }

    /// The time for budgets, rates, locks, approvals and the log. Otherwise it is the system's.
    pub fn clock(self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self { clock: Some(Arc::new(now)), ..self }
    }

    /// Puts each `ask` to a person, who has this long to answer. `None` denies the call. Otherwise it joins the queue.
    pub fn approver(self, ask: impl Fn(&Request, Duration) -> Option<Answer> + Send + Sync + 'static) -> Self {
        Self { approver: Some(Approver(Arc::new(ask))), ..self }
    }

    /// For a command that a gateway has judged and charged, and has rewritten with this voucher.
    #[doc(hidden)]
    pub fn behind_gateway(self, voucher: impl Into<String>) -> Self {
        Self { voucher: Some(voucher.into()), ..self }
    }

    /// Has each run leave a sandbox ready for the next, until [`stop_preparing`](crate::entry::stop_preparing).
    #[doc(hidden)]
    pub fn prepare_ahead(self, prepares: bool) -> Self {
        Self { prepares, ..self }
    }

    /// Loads the policy, as it is now.
    pub fn build(self) -> Result<Guard, Error> {
        let (mut machine, folder) = (self.machine(), self.real_folder()?);
        let named = self.named(&machine);
        let nearest =
            || folder.ancestors().map(|above| above.join(POLICY_FILE)).find(|file| file.symlink_metadata().is_ok());
        let file = named.clone().or_else(nearest);
        let adopted = Adopted::read(&machine)?;
        let is_found = named.is_none() && file.is_some();
        let is_adopted = is_found && file.as_ref().is_some_and(|file| adopted.policies.contains(file));
        machine.sealed = adopted.policies.into_iter().chain(adopted.parts).chain(crate::entry::own_parts()).collect();
        let policy = match &file {
            Some(file) => Policy::load(file, machine)?,
            None => Policy::fallback(&folder, machine)?,
        };
        let (default, upkeep) = (|| "default".to_owned(), policy.upkeep());
        let agent = self.agent.unwrap_or_else(default);
        let voucher = self.voucher.map(|text| Voucher::read(&text, &policy, &agent)).transpose()?;
        // Its workspace would be whichever folder the call has chosen.
        if voucher.is_some() && file.is_none() {
            return Err(Error::Input(format!(
                "{} has no policy, so the gateway's command wasn't run",
                folder.display()
            )));
        }
        let (counting, store) = match &voucher {
            Some(_) => (Counting::BehindGateway, Choice::Own),
            None => (Counting::Local, if is_found && !is_adopted { Choice::Unadopted } else { Choice::Shared }),
        };
        Ok(Guard {
            file: file.as_deref().and_then(Path::file_name).map(|name| policy.workspace().join(name)),
            enforced: policy.observed().map(|_| Arc::new(policy.as_enforced())),
            memory: Memory::new(&policy, &upkeep, self.clock, store),
            counting,
            operator: None,
            voucher,
            prepares: self.prepares,
            approver: self.approver,
            secrets: Secrets::new(upkeep.finds_known_secrets, &upkeep.secrets),
            log_secrets: Secrets::for_the_log(&upkeep.secrets),
            upkeep,
            policy: Arc::new(policy),
            is_found,
            is_adopted,
            agent,
            session: self.session.unwrap_or_else(default),
            folder,
            catalog: Catalog::default(),
        })
    }

    /// Writes a starter policy, to the named file or else in the folder, and adopts it. It replaces nothing.
    pub fn init(self) -> Result<Guard, Error> {
        let file = self.named(&self.machine()).unwrap_or(self.real_folder()?.join(POLICY_FILE));
        match File::create_new(&file).and_then(|mut new| new.write_all(STARTER.as_bytes())) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(Error::Input(format!("{} exists already; to use it, run `pinfold adopt`", file.display())));
            }
            result => result.map_err(Error::file(&file))?,
        }
        let mut guard = self.policy(file).build()?;
        guard.adopt()?;
        Ok(guard)
    }

    fn machine(&self) -> Machine {
        self.environment.clone().map_or_else(|| Machine::new(std::env::vars_os()), Machine::new)
    }

    fn named(&self, machine: &Machine) -> Option<PathBuf> {
        self.policy.clone().or_else(|| machine.variable("PINFOLD_POLICY").map(PathBuf::from))
    }

    fn real_folder(&self) -> Result<PathBuf, Error> {
        let folder = self.folder.as_deref().unwrap_or(Path::new("."));
        fs::canonicalize(folder).map_err(Error::file(folder))
    }
}
