//! What this machine can enforce.

use std::path::Path;
use std::sync::Arc;

use pinfold_policy::{Caller, ExecutorName, Machine, Policy, SafetyPolicy};
use pinfold_sandbox::{Feature, executor};

use crate::error::Error;
use crate::guard::Guard;

impl Guard {
    /// Tries each feature that the sandbox relies on, by running one. No policy of the user's is involved.
    pub fn doctor() -> Result<Vec<Feature>, Error> {
        // A workspace that holds nothing, so that there is nothing to search or to open.
        let policy = Arc::new(Policy::fallback(Path::new("/dev/pts"), Machine::default())?);
        let native = executor(ExecutorName::Native).map_err(|error| Error::Sandbox(error.to_string()))?;
        Ok(native.probe(&SafetyPolicy::new(&policy, Caller::agent("doctor"))))
    }
}
