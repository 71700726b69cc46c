//! What can keep pinfold from answering.

use std::io;
use std::path::{Path, PathBuf};

use pinfold_policy::{PolicyError, printable};

/// A failure of pinfold's own. A denial isn't one: it is a [`Decision`](crate::Decision).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy can't be loaded.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// An argument makes no sense.
    #[error("{}", printable(.0))]
    Input(String),
    /// The policy at this path was found rather than named, and has not been adopted.
    #[error(
        "{} was found, not named, and may have come with a cloned repository, so nothing was run; \
         read it, then run `pinfold adopt`",
        show(.0)
    )]
    NotAdopted(PathBuf),
    /// The sandbox can't be set up, or can't enforce a rule. Nothing was run.
    #[error("{}", printable(.0))]
    Sandbox(String),
    /// The state or the audit log can't be used.
    #[error("{}", printable(.0))]
    State(String),
    /// One of pinfold's own files can't be used.
    #[error("{}: {cause}", show(path))]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

#[doc(hidden)]
impl From<pinfold_store::StoreError> for Error {
    fn from(error: pinfold_store::StoreError) -> Self {
        Self::State(error.to_string())
    }
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}

fn show(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
