//! The facts about this machine and user that a policy is read against.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use crate::path::ResolvedPath;

/// The user's environment, taken once so that nothing later depends on the process's.
#[derive(Clone, Default)]
pub struct Machine {
    /// The environment variables.
    pub variables: BTreeMap<OsString, OsString>,
    /// The home folder, without symlinks.
    pub home: Option<PathBuf>,
    /// pinfold's state, which no guarded call may read or change.
    pub state: Option<PathBuf>,
    /// Where the user's own policy is, or would be.
    pub user_policy: Option<PathBuf>,
    /// Further files that no guarded call may change: pinfold's binary and the adopted policies.
    pub sealed: Vec<PathBuf>,
}

/// Without the variables, which may hold secrets.
impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").field("home", &self.home).field("state", &self.state).finish_non_exhaustive()
    }
}

impl Machine {
    /// Reads the home, state and configuration folders from environment variables.
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut machine = Self { variables: variables.into_iter().collect(), ..Self::default() };
        let home = machine.folder("HOME").or_else(std::env::home_dir).filter(|home| home.is_absolute());
        machine.home =
            home.and_then(|home| Some(ResolvedPath::resolve(&home, Path::new("")).ok()?.as_path().to_owned()));
        let named = machine.variable("PINFOLD_STATE_DIR").and_then(|state| std::path::absolute(state).ok());
        machine.state = named.or_else(|| Some(machine.folder_or("XDG_STATE_HOME", ".local/state")?.join("pinfold")));
        machine.user_policy = machine.folder_or("XDG_CONFIG_HOME", ".config").map(|c| c.join("pinfold/pinfold.toml"));
        machine
    }

    /// A variable that is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// `text` with each `${NAME}` filled in. The error goes on from the name of what `text` is, and shows no value.
    pub fn fill(&self, text: &str) -> Result<String, String> {
        let mut parts = text.split("${");
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (variable, rest) = part.split_once('}').ok_or("has a `${` without its `}`")?;
            let found = self.variable(variable).and_then(|value| value.to_str());
            filled.extend([found.ok_or_else(|| format!("needs the variable {variable}, which isn't set"))?, rest]);
        }
        Ok(filled)
    }

    /// The absolute folder that a variable names.
    pub fn folder(&self, variable: &str) -> Option<PathBuf> {
        self.variable(variable).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// The folder that a variable names, or else its usual place under the home folder.
    pub fn folder_or(&self, variable: &str, under_home: &str) -> Option<PathBuf> {
        self.folder(variable).or_else(|| Some(self.home.as_ref()?.join(under_home)))
    }

    /// The absolute folders on `PATH`. A relative one means something else in each folder, so it doesn't count.
    pub fn path(&self) -> impl Iterator<Item = PathBuf> {
        let path = self.variable("PATH").unwrap_or(OsStr::new("/usr/local/bin:/usr/bin:/bin"));
        std::env::split_paths(path).filter(|folder| folder.is_absolute())
    }

    /// The program that `name` starts.
    pub fn find_program(&self, name: &OsStr) -> Option<PathBuf> {
        self.path().map(|folder| folder.join(name)).find(|path| is_program(path))
    }

    /// Puts the home folder in place of a leading `~`.
    pub fn expand_home(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        }
    }
}

#[cfg(unix)]
fn is_program(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(not(unix))]
fn is_program(path: &Path) -> bool {
    path.is_file()
}
