//! What all of the gateway's connections share.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use pinfold::entry::{Admitted, Entry, Offer, digest};
use pinfold::{Call, Classification, Decision, Error, Guard, Verdict};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::Metrics;
use super::access::Access;
use super::metrics::Counted;
use super::policy::Loaded;
use crate::mcp::Sessions;
use crate::{blocking, client, lock, remark};

/// How often a waiting call looks for its answer, which may be given at another replica.
const POLL: Duration = Duration::from_millis(100);
/// How many tools one process keeps for the console, and how many runs may be under way.
const MAX_SEEN: usize = 5000;
const MAX_RUNS: usize = 64;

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
    /// For providers on this machine, and for the others.
    clients: [OnceLock<Result<reqwest::Client, String>>; 2],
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
            clients: Default::default(),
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

    pub(crate) fn client(&self, is_far: bool) -> Result<&reqwest::Client, Error> {
        let build =
            || client::builder(is_far).redirect(reqwest::redirect::Policy::none()).build().map_err(client::cause);
        let [near, far] = &self.clients;
        let built = if is_far { far } else { near }.get_or_init(build).as_ref();
        built.map_err(|why| Error::State(format!("no connection can be made: {why}")))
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
    pub(crate) async fn admit(&self, offer: &Offer, call: &Call, wraps: bool, waits: &mut bool) -> Admitted {
        let entry = Entry(offer.guard());
        let deadline = Instant::now() + entry.patience();
        loop {
            let mut admitted = blocking(|| offer.admit(call, wraps));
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
