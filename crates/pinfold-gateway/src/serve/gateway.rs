//! What all of the gateway's connections share.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinfold::entry::{Admitted, Entry, Offer, digest};
use pinfold::{Call, Classification, Decision, Guard, Verdict};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::Metrics;
use super::access::Access;
use super::metrics::Counted;
use super::outlet::give_way;
use super::policy::Loaded;
use crate::mcp::Sessions;
use crate::model::Provider;
use crate::{blocking, lock, remark};

/// How often a waiting call looks for its answer, which may be given at another replica.
const POLL: Duration = Duration::from_millis(100);
/// How many tools one process keeps for the console, and how many runs may be under way.
const MAX_SEEN: usize = 5000;
const MAX_RUNS: usize = 64;
/// Longer arguments are read off the threads that serve the others, in bytes.
const MAX_INLINE: usize = 2 << 10;

pub(crate) struct Gateway {
    pub(super) loaded: Mutex<Arc<Loaded>>,
    /// Why the policy's files can't be loaded, while they can't.
    pub(super) fault: Mutex<Option<String>>,
    pub(super) access: Access,
    pub(super) runs: Arc<Semaphore>,
    pub metrics: Metrics,
    pub sessions: Sessions,
    /// Whether it is shutting down.
    pub(super) is_closing: watch::Sender<bool>,
    seen: Mutex<HashSet<String>>,
}

impl Gateway {
    pub(super) fn new(loaded: Loaded, access: Access, metrics: Metrics) -> Self {
        Self {
            loaded: Mutex::new(loaded.into()),
            fault: Mutex::default(),
            access,
            runs: Semaphore::new(MAX_RUNS).into(),
            metrics,
            sessions: Sessions::default(),
            is_closing: watch::Sender::new(false),
            seen: Mutex::default(),
        }
    }

    pub(crate) fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&lock(&self.loaded))
    }

    /// Ends when the gateway starts to shut down.
    pub(crate) async fn closing(&self) {
        self.is_closing.subscribe().wait_for(|is_closing| *is_closing).await.ok();
    }

    /// Keeps what the console shows of these tools, unless it is kept already.
    pub(crate) fn note_tools(&self, guard: &Guard, source: &str, tools: &[&Classification]) {
        let (mut seen, agent) = (lock(&self.seen), Entry(guard).agent());
        let mut is_new = |tool: &Classification| {
            seen.len() < MAX_SEEN && seen.insert(digest([agent, &serde_json::json!(tool).to_string()]))
        };
        let new: Vec<_> = tools.iter().copied().filter(|tool| is_new(tool)).collect();
        drop(seen);
        if !new.is_empty() {
            Entry(guard).note_tools(source, &new).inspect_err(|error| remark(&error.to_string())).ok();
        }
    }

    pub(super) fn forget_tools(&self) {
        lock(&self.seen).clear();
    }

    /// Decides on a call. An `ask` is put to the queue if the call `waits`, which it no longer does if that is in vain.
    ///
    /// It is judged by the policy as that is now, for the `provider` that it has come from, or else for the API.
    pub(crate) async fn admit(
        &self,
        offer: &Offer,
        call: &Call,
        provider: Option<&Provider>,
        waits: &mut bool,
    ) -> Admitted {
        let entry = Entry(offer.guard());
        let deadline = Instant::now() + entry.patience();
        let is_small = serde_json::to_writer([0; MAX_INLINE].as_mut_slice(), &call.arguments).is_ok();
        loop {
            let loaded = self.loaded();
            let provider = provider.map(|it| loaded.providers.get(&it.name));
            let (latest, wraps) = provider.flatten().map_or((&loaded.judging, false), |it| (&it.guard, it.wraps));
            let admit = || offer.under(latest).as_ref().unwrap_or(offer).admit(call, wraps);
            let provisional = if is_small { admit() } else { blocking(admit) };
            if provisional.is_queued() {
                // The calls that have come meanwhile are judged too, and all are logged in one write.
                give_way().await;
            }
            let mut admitted = provisional.confirm();
            let decision = &mut admitted.authorization.decision;
            if decision.verdict != Verdict::Ask || !*waits {
                return admitted;
            } else if !self.is_answered(entry, decision, deadline).await {
                (*decision, *waits) = (blocking(|| entry.give_up(call, decision.clone())), false);
                return admitted;
            }
        }
    }

    /// Whether a call that has been asked about is worth another try. A failure of the store is found by that.
    pub(super) async fn is_answered(&self, entry: Entry<'_>, asked: &Decision, deadline: Instant) -> bool {
        let (Some(id), _waiting) = (&asked.approval, Counted::new(&self.metrics.waiting)) else { return false };
        while Instant::now() < deadline && !*self.is_closing.borrow() {
            tokio::time::sleep(POLL).await;
            if !blocking(|| entry.waiting(id)).is_ok_and(|call| call.is_some()) {
                return true;
            }
        }
        false
    }
}
