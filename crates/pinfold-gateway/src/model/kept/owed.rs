//! Stores the outputs that a provider waits for. The client can't stand in for one that is lost, since it has never
//! seen the call. So what the store doesn't take is held in memory, until a request names its conversation.

use std::collections::VecDeque;
use std::sync::Mutex;

use pinfold::Error;
use pinfold::entry::{Entry, digest};

use super::STORED_TIME;
use crate::{json, lock};

const KIND: &str = "unanswered";
/// Past this many lists, the oldest is dropped.
const MAX_UNSTORED: usize = 1000;

/// Each list under the digest of its agent and its id.
static UNSTORED: Mutex<VecDeque<(String, String)>> = Mutex::new(VecDeque::new());

pub(super) fn keep(id: &str, list: String, entry: Entry<'_>) -> Result<(), Error> {
    let (stored, key) = (entry.keep_note([KIND, id], &list, STORED_TIME), digest([entry.agent(), id]));
    let mut unstored = lock(&UNSTORED);
    unstored.retain(|(its, _)| *its != key);
    if stored.is_err() {
        unstored.truncate(MAX_UNSTORED - 1);
        unstored.push_front((key, list));
    }
    stored
}

pub(super) fn recall(id: &str, entry: Entry<'_>) -> Result<Vec<String>, Error> {
    let key = digest([entry.agent(), id]);
    let unstored = lock(&UNSTORED).iter().find(|(its, _)| *its == key).map(|(_, list)| list.clone());
    unstored.map_or(Ok(()), |list| keep(id, list, entry))?;
    let list = entry.read_note([KIND, id], false)?.unwrap_or_default();
    Ok(json::items(&list).into_iter().flatten().map(Into::into).collect())
}
