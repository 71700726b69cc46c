//! Finds out what this machine can enforce, by really running a sandbox.

use pinfold_policy::SafetyPolicy;

use super::Native;
use crate::executor::ExecutorError::Unavailable;
use crate::executor::{Executor, Feature, Job};
use crate::outcome::Status;

const DELEGATE: &str = "for exact limits, log in under systemd with cgroup v2, or run in a delegated cgroup";
const FASTER: &str = "For the faster tier, allow them: on Ubuntu, give pinfold an AppArmor profile with \
    `userns,`; in a container, loosen its seccomp profile and unmask /proc; elsewhere, see `user.max_user_namespaces`";

pub(super) fn features(native: Native, policy: &SafetyPolicy) -> Vec<Feature> {
    let mut features = vec![Feature::of("landlock", true, native.landlock().map(|abi| format!("ABI {}", abi.0)))];
    let Ok(abi) = native.landlock() else { return features };

    let mut policy = policy.clone();
    (policy.max_memory, policy.max_cpus, policy.max_processes) = (Some(256 << 20), Some(1.0), Some(64));
    let command = ["/bin/sh", "-c", "exit 7"].map(Into::into).into();
    let ran = native.run(&Job { command, folder: "/".into(), ..Job::default() }, &policy);
    let enforced = ran.and_then(|outcome| match (outcome.status, outcome.exit_code, outcome.enforced) {
        (Status::Exited, 7, Some(enforced)) => Ok(enforced),
        _ => Err(Unavailable(outcome.reason.unwrap_or_else(|| String::from_utf8_lossy(&outcome.stderr).into_owned()))),
    });
    let enforced = match enforced {
        Ok(enforced) => enforced,
        Err(error) => return [features, vec![Feature::of("sandbox", true, Err(error))]].concat(),
    };
    features.push(Feature::of("sandbox", true, Ok(format!("a program ran under {}", enforced.layers.join(", ")))));
    let restriction = enforced.notes.iter().find(|note| note.starts_with(super::ushered::NO_NAMESPACES));
    let tier = match restriction {
        None => Ok("namespaces, in which the kernel holds the rules".to_owned()),
        Some(note) => {
            Err(Unavailable(format!("the fallback, which brokers each call on a file, since {note}. {FASTER}")))
        }
    };
    features.push(Feature::of("tier", false, tier));

    let sockets = match abi.guards_sockets() && restriction.is_none() {
        true => Ok("guarded by Landlock".to_owned()),
        false => {
            Err("guarded by pinfold, which refuses datagram sockets; namespaces and Landlock ABI 9 would let them work")
        }
    };
    features.push(Feature::of("unix sockets", false, sockets.map_err(|fix| Unavailable(fix.to_owned()))));
    for (limit, means) in enforced.limits.into_iter().filter(|(limit, _)| *limit != "timeout") {
        let found =
            if means.starts_with("cgroup") { Ok(means.to_owned()) } else { Err(format!("{means}; {DELEGATE}")) };
        features.push(Feature::of(limit, false, found.map_err(Unavailable)));
    }
    features
}
