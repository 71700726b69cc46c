//! The policies that the user has accepted, and the other files that those are read from. No run may change either.
//!
//! They are kept in the state folder: a header, then `policy PATH` or `part PATH` on each line.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pinfold_policy::{Machine, Policy, unless_absent};

use crate::error::Error;

const FILE: &str = "adopted";
const HEADER: &str = "pinfold adopted policies, format 1";

#[derive(Debug, Default)]
pub(crate) struct Adopted {
    pub policies: Vec<PathBuf>,
    pub parts: Vec<PathBuf>,
}

impl Adopted {
    pub(crate) fn read(machine: &Machine) -> Result<Self, Error> {
        let Some(path) = machine.state.as_ref().map(|state| state.join(FILE)) else { return Ok(Self::default()) };
        let text = unless_absent(&path, fs::read_to_string(&path)).map_err(Error::file(&path))?.unwrap_or_default();
        if text.lines().next().is_some_and(|header| header != HEADER) {
            return Err(Error::file(&path)(io::Error::other("it is damaged, or a later pinfold wrote it")));
        }
        let of = |kind| text.lines().filter_map(|line| line.strip_prefix(kind)).map(PathBuf::from).collect();
        Ok(Self { policies: of("policy "), parts: of("part ") })
    }
}

/// The files that `policy` is read from and that aren't sealed under other policies yet.
pub(crate) fn unsealed_parts(policy: &Policy) -> Vec<PathBuf> {
    let machine = policy.machine();
    let named = policy.files().iter().filter(|file| machine.user_policy.as_ref() != Some(file));
    // A link, and where it leads.
    let both = |file: &PathBuf| {
        let entry =
            file.parent().zip(file.file_name()).and_then(|(folder, name)| Some(folder.canonicalize().ok()?.join(name)));
        [entry, file.canonicalize().ok()]
    };
    let mut parts: Vec<PathBuf> =
        named.flat_map(both).flatten().filter(|file| !machine.sealed.contains(file)).collect();
    parts.dedup();
    parts
}

/// Records `policy`, which was loaded from `file`.
pub(crate) fn adopt(policy: &Policy, file: &Path) -> Result<(), Error> {
    let state = policy.machine().state.as_ref().ok_or_else(pinfold_store::StoreError::no_folder)?;
    pinfold_store::private_folder(state).map_err(Error::file(state))?;
    let path = state.join(FILE);
    let mut list = File::options().create(true).append(true).open(&path).map_err(Error::file(&path))?;
    list.lock().map_err(Error::file(&path))?;

    let known = Adopted::read(policy.machine())?;
    let is_new = list.metadata().map_err(Error::file(&path))?.len() == 0;
    let mut text = if is_new { format!("{HEADER}\n") } else { String::new() };
    if !known.policies.iter().any(|known| known == file) {
        text += &line("policy", file)?;
    }
    for part in unsealed_parts(policy).iter().filter(|part| *part != file && !known.parts.contains(part)) {
        text += &line("part", part)?;
    }
    list.write_all(text.as_bytes()).map_err(Error::file(&path))
}

fn line(kind: &str, path: &Path) -> Result<String, Error> {
    let text = path.to_str().filter(|text| !text.contains(['\n', '\r'])).map(|text| format!("{kind} {text}\n"));
    text.ok_or_else(|| {
        Error::Input(format!("the path {} isn't one line of UTF-8; use --policy instead", path.display()))
    })
}
