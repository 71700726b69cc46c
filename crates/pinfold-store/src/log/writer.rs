//! The way into a log. Records that wait at the same time share one write, one sync or one transaction.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pinfold_policy::take_turn;

use super::{Draft, Log, MAX_RECORD, Rotation};
use crate::store::{Result, StoreError};

/// Writes one process's records to a log, in the order in which they are posted.
pub struct Writer {
    log: Arc<dyn Log>,
    rotation: Rotation,
    waiting: Mutex<VecDeque<Group>>,
    /// The process's threads queue here, since to wait for the log's own lock is to sleep.
    turn: Mutex<()>,
}

#[derive(Default)]
struct Group {
    drafts: Vec<Draft>,
    size: u64,
    outcome: Arc<OnceLock<Result<()>>>,
}

/// Stands for a record that may not be in the log yet. Dropping it writes the record too, and says nothing.
#[must_use]
pub struct Receipt {
    writer: Arc<Writer>,
    outcome: Arc<OnceLock<Result<()>>>,
}

impl Writer {
    /// Nothing is touched before the first record.
    pub fn new(log: Arc<dyn Log>, rotation: Rotation) -> Arc<Self> {
        Arc::new(Self { log, rotation, waiting: Mutex::default(), turn: Mutex::default() })
    }

    /// Its log.
    pub fn log(&self) -> &dyn Log {
        &*self.log
    }

    /// Gives a record its place in the queue.
    pub fn post(self: &Arc<Self>, draft: Draft) -> Receipt {
        let (mut waiting, size) = (self.waiting(), draft.size());
        // One write is no larger than a record may be, and takes a part no further past its size than its own.
        let room = MAX_RECORD.min(self.rotation.max_size);
        let mut group = waiting.pop_back_if(|group| group.size + size <= room).unwrap_or_default();
        group.drafts.push(draft);
        group.size += size;
        let outcome = Arc::clone(&waiting.push_back_mut(group).outcome);
        Receipt { writer: Arc::clone(self), outcome }
    }

    fn waiting(&self) -> MutexGuard<'_, VecDeque<Group>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Receipt {
    /// Returns when the record is in the log, or says why it isn't.
    pub fn confirm(&self) -> Result<()> {
        let writer = &*self.writer;
        let _turn = self.outcome.get().is_none().then(|| take_turn(&writer.turn));
        loop {
            if let Some(outcome) = self.outcome.get() {
                return outcome.clone();
            }
            let lost = || StoreError::new("writing the log failed, which is a bug in pinfold");
            let Group { drafts, outcome, .. } = writer.waiting().pop_front().ok_or_else(lost)?;
            outcome.set(writer.log.append(&drafts, writer.rotation)).ok();
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.outcome.get().is_none() {
            self.confirm().ok();
        }
    }
}
