//! Finds and loads the policy for a [`Guard`].

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_analyze::Catalog;
use pinfold_policy::{Machine, Policy};

use crate::adoption::Adopted;
use crate::error::Error;
use crate::guard::Guard;

const POLICY_FILE: &str = "pinfold.toml";
const STARTER: &str = include_str!("starter.toml");

/// The options of a [`Guard`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    policy: Option<PathBuf>,
    agent: Option<String>,
    session: Option<String>,
    folder: Option<PathBuf>,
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

    /// Loads the policy, as it is now.
    pub fn build(self) -> Result<Guard, Error> {
        let (mut machine, folder) = (Machine::new(std::env::vars_os()), self.real_folder()?);
        let named = self.named(&machine);
        let nearest =
            || folder.ancestors().map(|above| above.join(POLICY_FILE)).find(|file| file.symlink_metadata().is_ok());
        let file = named.clone().or_else(nearest);
        let adopted = Adopted::read(&machine)?;
        let is_found = named.is_none() && file.is_some();
        let is_adopted = is_found && file.as_ref().is_some_and(|file| adopted.policies.contains(file));
        machine.sealed = adopted.policies.into_iter().chain(adopted.parts).chain(std::env::current_exe()).collect();
        let policy = match &file {
            Some(file) => Policy::load(file, machine)?,
            None => Policy::fallback(&folder, machine)?,
        };
        let default = || "default".to_owned();
        Ok(Guard {
            file: file.as_deref().and_then(Path::file_name).map(|name| policy.workspace().join(name)),
            policy: Arc::new(policy),
            is_found,
            is_adopted,
            agent: self.agent.unwrap_or_else(default),
            session: self.session.unwrap_or_else(default),
            folder,
            catalog: Catalog::default(),
        })
    }

    /// Writes a starter policy, to the named file or else in the folder, and adopts it. It replaces nothing.
    pub fn init(self) -> Result<Guard, Error> {
        let file = self.named(&Machine::new(std::env::vars_os())).unwrap_or(self.real_folder()?.join(POLICY_FILE));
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

    fn named(&self, machine: &Machine) -> Option<PathBuf> {
        self.policy.clone().or_else(|| machine.variable("PINFOLD_POLICY").map(PathBuf::from))
    }

    fn real_folder(&self) -> Result<PathBuf, Error> {
        let folder = self.folder.as_deref().unwrap_or(Path::new("."));
        fs::canonicalize(folder).map_err(Error::file(folder))
    }
}
