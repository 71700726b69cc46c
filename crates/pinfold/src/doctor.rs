//! What this machine can enforce, and getting it more.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pinfold_policy::{Caller, ExecutorName, Machine, Policy, SafetyPolicy};
use pinfold_sandbox::{Executor, Feature, GuestRecipe, executor};

use crate::error::Error;
use crate::guard::Guard;

fn probe(executor: &dyn Executor, machine: Machine) -> Result<Vec<Feature>, Error> {
    // A workspace that holds nothing, so that there is nothing to search or to open.
    let policy = Arc::new(Policy::fallback(Path::new("/dev/pts"), machine)?);
    Ok(executor.probe(&SafetyPolicy::new(&policy, Caller::agent("doctor"))))
}

fn this_machine() -> Machine {
    Machine { user_policy: None, ..Machine::new(std::env::vars_os()) }
}

impl Guard {
    /// Tries each feature that the executors rely on. No policy of the user's is involved.
    pub fn doctor() -> Result<Vec<Feature>, Error> {
        let native = executor(ExecutorName::Native).map_err(|error| Error::Sandbox(error.to_string()))?;
        let mut features = probe(&*native, Machine::default())?;
        for other in [ExecutorName::Docker, ExecutorName::Wasm, ExecutorName::Firecracker, ExecutorName::Qemu]
            .into_iter()
            .flat_map(executor)
        {
            features.extend(probe(&*other, this_machine())?);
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

/// Builds the microVMs' guest in the same way. Also gives how each launcher has fared in starting it.
pub fn set_up_microvm(recipe: &GuestRecipe) -> Result<(PathBuf, Vec<Feature>), Error> {
    #[cfg(all(target_os = "linux", feature = "microvm"))]
    {
        use pinfold_sandbox::{Launcher, MicroVm};
        let [firecracker, qemu] = [Launcher::Firecracker, Launcher::Qemu].map(MicroVm::new);
        let mut tried = Ok(Vec::new());
        let boots = || {
            eprintln!("pinfold: booting it");
            tried = probe(&firecracker, this_machine())
                .and_then(|first| Ok([first, probe(&qemu, this_machine())?].concat()));
            tried.iter().flatten().any(|launcher| launcher.works)
        };
        let folder = qemu.set_up(recipe, &Machine::new(std::env::vars_os()), boots).map_err(Error::Sandbox)?;
        Ok((folder, tried?))
    }
    #[cfg(not(all(target_os = "linux", feature = "microvm")))]
    Err(Error::Sandbox(format!("this pinfold was built without the microVM executor, so it has no use for {recipe:?}")))
}
