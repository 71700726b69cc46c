//! What this machine can enforce, and getting it more.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_policy::{Caller, ExecutorName, Machine, Policy, SafetyPolicy};
use pinfold_sandbox::{Executor, Feature, executor};

use crate::error::Error;
use crate::guard::Guard;

impl Guard {
    /// Tries each feature that the executors rely on. No policy of the user's is involved.
    pub fn doctor() -> Result<Vec<Feature>, Error> {
        let probe = |executor: &dyn Executor, machine| {
            // A workspace that holds nothing, so that there is nothing to search or to open.
            let policy = Arc::new(Policy::fallback(Path::new("/dev/pts"), machine)?);
            Ok::<_, Error>(executor.probe(&SafetyPolicy::new(&policy, Caller::agent("doctor"))))
        };
        let native = executor(ExecutorName::Native).map_err(|error| Error::Sandbox(error.to_string()))?;
        let mut features = probe(&*native, Machine::default())?;
        for other in [ExecutorName::Docker, ExecutorName::Wasm].into_iter().flat_map(executor) {
            features.extend(probe(&*other, Machine { user_policy: None, ..Machine::new(std::env::vars_os()) })?);
        }
        Ok(features)
    }
}

/// Builds CPython for the WASM executor, and says on standard error what it is doing. Gives where that is.
pub fn set_up_wasm_python() -> Result<PathBuf, Error> {
    #[cfg(all(target_os = "linux", feature = "wasm"))]
    return pinfold_sandbox::Wasm::default().set_up_python(&Machine::new(std::env::vars_os())).map_err(Error::Sandbox);
    #[cfg(not(all(target_os = "linux", feature = "wasm")))]
    Err(Error::Sandbox("this pinfold was built without the wasm executor".to_owned()))
}
