//! Finds out what this machine can enforce, by really running a sandbox.

use pinfold_policy::SafetyPolicy;

use super::Native;
use crate::executor::{Executor, ExecutorError, Feature, Job};
use crate::outcome::Status;

const DELEGATE: &str = "for exact limits, log in under systemd with cgroup v2, or run in a delegated cgroup";

pub(super) fn features(native: Native, policy: &SafetyPolicy) -> Vec<Feature> {
    let feature = |name, required, result: Result<String, String>| Feature {
        name,
        required,
        works: result.is_ok(),
        detail: result.unwrap_or_else(|fix| fix),
    };
    let cause = |error| match error {
        ExecutorError::Unavailable(cause) | ExecutorError::Unenforceable(cause) => cause,
    };
    let landlock = native.landlock().map_err(cause);
    let mut features = vec![feature("landlock", true, landlock.clone().map(|abi| format!("ABI {}", abi.0)))];
    let Ok(abi) = landlock else { return features };

    let mut policy = policy.clone();
    (policy.max_memory, policy.max_cpus, policy.max_processes) = (Some(256 << 20), Some(1.0), Some(64));
    let command = ["/bin/sh", "-c", "exit 7"].map(Into::into).into();
    let ran = native.run(&Job { command, folder: "/".into(), ..Job::default() }, &policy).map_err(cause);
    let enforced = ran.and_then(|outcome| match (outcome.status, outcome.exit_code, outcome.enforced) {
        (Status::Exited, 7, Some(enforced)) => Ok(enforced),
        _ => Err(outcome.reason.unwrap_or_else(|| String::from_utf8_lossy(&outcome.stderr).into_owned())),
    });
    let worked = enforced.as_ref().map(|_| "a program ran under namespaces, Landlock and seccomp".to_owned());
    features.push(feature("sandbox", true, worked.map_err(Clone::clone)));
    let Ok(enforced) = enforced else { return features };

    let sockets = match abi.guards_sockets() {
        true => Ok("guarded by Landlock".to_owned()),
        false => {
            Err("guarded by pinfold, which refuses datagram sockets; Landlock ABI 9 would let them work".to_owned())
        }
    };
    features.push(feature("unix sockets", false, sockets));
    for (limit, means) in enforced.limits.into_iter().filter(|(limit, _)| *limit != "timeout") {
        let result =
            if means.starts_with("cgroup") { Ok(means.to_owned()) } else { Err(format!("{means}; {DELEGATE}")) };
        features.push(feature(limit, false, result));
    }
    features
}
