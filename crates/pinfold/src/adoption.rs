//! The policies that the user has accepted: a file in the state folder, with a header and then one path a line.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pinfold_policy::Machine;

use crate::error::Error;

const FILE: &str = "adopted";
const HEADER: &str = "pinfold adopted policies, format 1";

pub(crate) fn adopted(machine: &Machine) -> Result<Vec<PathBuf>, Error> {
    let Some(path) = machine.state.as_ref().map(|state| state.join(FILE)) else { return Ok(Vec::new()) };
    let text = match fs::read_to_string(&path) {
        // A state that is out of reach vouches for no policy, which is the safe reading.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            String::new()
        }
        result => result.map_err(Error::file(&path))?,
    };
    let mut lines = text.lines();
    match lines.next() {
        None | Some(HEADER) => Ok(lines.map(PathBuf::from).filter(|path| path.is_absolute()).collect()),
        Some(_) => Err(Error::file(&path)(io::Error::other("it is damaged, or a later pinfold wrote it"))),
    }
}

/// Records `policy`, an absolute path in its real folder.
pub(crate) fn adopt(machine: &Machine, policy: &Path) -> Result<(), Error> {
    let no_state = || Error::Input("there is no folder for pinfold's state; set HOME or PINFOLD_STATE_DIR".to_owned());
    let state = machine.state.as_ref().ok_or_else(no_state)?;
    let line = policy.to_str().filter(|line| !line.contains(['\n', '\r'])).ok_or_else(|| {
        Error::Input(format!(
            "the path {} isn't one line of UTF-8; name the policy with --policy instead",
            policy.display()
        ))
    })?;
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(state).map_err(Error::file(state))?;
    let path = state.join(FILE);
    let mut file = File::options().create(true).append(true).open(&path).map_err(Error::file(&path))?;
    file.lock().map_err(Error::file(&path))?;
    if adopted(machine)?.iter().any(|known| known == policy) {
        return Ok(());
    }
    let is_new = file.metadata().map_err(Error::file(&path))?.len() == 0;
    let text = if is_new { format!("{HEADER}\n{line}\n") } else { format!("{line}\n") };
    file.write_all(text.as_bytes()).map_err(Error::file(&path))
}
