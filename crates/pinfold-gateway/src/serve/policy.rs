//! The policy in force. It is replaced when its files change, unless they then can't be loaded.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pinfold::entry::{Entry, digest};
use pinfold::{Builder, Error, Guard};
use serde_json::json;

use super::{Gateway, Metrics};
use crate::model::Provider;
use crate::{blocking, journal, lock, remark};

/// How often the files are read. A change counts once it has stood for that long, so that half a file never does.
const POLL: Duration = Duration::from_millis(200);
/// More than a policy file may have, in bytes.
const MAX_READ: u64 = 8 << 20;

pub(crate) struct Loaded {
    /// For what runs on this machine.
    pub guard: Guard,
    /// For the calls that the API judges, whose files may be elsewhere.
    pub judging: Guard,
    pub providers: HashMap<String, Arc<Provider>>,
}

impl Loaded {
    pub(super) fn new(builder: &Builder, metrics: &Metrics) -> Result<Self, Error> {
        let guard = Entry(&builder.clone().build()?).for_gateway();
        Entry(&guard).ensure_adopted()?;
        let provider =
            |(name, written)| Ok((String::from(name), Provider::new(name, written, &guard, metrics)?.into()));
        let providers = Entry(&guard).providers().into_iter().map(provider).collect::<Result<_, Error>>()?;
        Ok(Self { judging: Entry(&guard).for_files_at(None)?, providers, guard })
    }

    /// Says what its operator must know.
    pub(super) fn warn(&self) {
        if let Some(mode) = self.guard.observed() {
            remark(&format!("NOTHING IS ENFORCED of the policy that says {mode}. What it would deny is only logged"));
        }
        if self.providers.values().map(|it| &it.guard).chain([&self.judging]).any(|guard| Entry(guard).is_remote()) {
            remark("under `remote_workspace` paths are matched as text, and symlinks aren't checked");
        }
    }
}

/// Stands for what its policy's files hold now.
pub(super) fn fingerprint(guard: &Guard) -> String {
    let read = |path: &PathBuf| {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes));
        read.map_or_else(|error| error.to_string().into_bytes(), |_| bytes)
    };
    digest(Entry(guard).policy_files().iter().map(read))
}

/// Runs until the gateway ends. `taken` is the fingerprint of the policy in force.
pub(super) async fn watch(gateway: Arc<Gateway>, builder: Builder, mut taken: String) {
    let look = || blocking(|| fingerprint(&gateway.loaded().guard));
    let mut last = taken.clone();
    for round in 1_u64.. {
        tokio::time::sleep(POLL).await;
        let before = std::mem::replace(&mut last, look());
        // What is broken may be a file that the policy in force doesn't extend.
        let is_retry = lock(&gateway.fault).is_some() && round % 5 == 0;
        if last != before || last == taken && !is_retry {
            continue;
        }
        let fault = match blocking(|| Loaded::new(&builder, &gateway.metrics)) {
            // It has changed again meanwhile.
            _ if look() != last => continue,
            Ok(loaded) => {
                let loaded = Arc::new(loaded);
                *lock(&gateway.loaded) = Arc::clone(&loaded);
                blocking(|| gateway.sessions.reload(&loaded.guard));
                gateway.forget_tools();
                gateway.metrics.reloads.inc();
                journal::write("info", "the policy has been reloaded", ());
                loaded.warn();
                None
            }
            // Its line isn't quoted, since that may hold a key.
            Err(Error::Policy(error)) => {
                let place = error.location().map(|(file, line)| format!("{file}:{line}: ")).unwrap_or_default();
                Some(Entry(&gateway.loaded().guard).for_the_log(&(place + error.message())))
            }
            Err(error) => Some(error.to_string()),
        };
        taken.clone_from(&last);
        gateway.metrics.is_policy_broken.set(fault.is_some().into());
        if std::mem::replace(&mut *lock(&gateway.fault), fault.clone()) != fault && fault.is_some() {
            journal::write(
                "error",
                "the policy is broken, so the last good one stays in force",
                json!({ "error": fault }),
            );
        }
    }
}
