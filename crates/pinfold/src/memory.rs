//! A guard's clock, store and log.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use pinfold_policy::{Had, Past, Policy, Terms, Upkeep, Work};
use pinfold_store::{Ledger, Log, Owner, Postgres, Rotation, Sqlite, Store, StoreError, Time, Writer};

pub(crate) type Stored<T> = Result<T, StoreError>;
pub(crate) type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

const TRIGGER: &str = "after ";

#[derive(Clone)]
pub(crate) struct Memory {
    /// The workspace, as the store and the log know it.
    pub workspace: String,
    /// Neither is touched before it is needed.
    kept: Stored<(Arc<dyn Store>, Arc<Writer>)>,
    /// Whether there is a store, even if it can't be used.
    has_store: bool,
    clock: Clock,
}

/// What becomes of the `[store]` in the workspace's policy.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Choice {
    /// It is used.
    Shared,
    /// It is refused: the policy may be a stranger's, and its URL may carry off any variable.
    Unadopted,
    /// It is the gateway's, and this machine keeps its own.
    Own,
}

/// One agent's ledger, which is opened only if something asks for it.
pub(crate) struct Books<'a> {
    store: Stored<&'a dyn Store>,
    owner: Owner<'a>,
    session: &'a str,
    memory: &'a Memory,
    open: Option<Ledger<'a>>,
    /// It lasts as long as a call is judged, which takes other locks too.
    _work: Work,
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("workspace", &self.workspace).finish_non_exhaustive()
    }
}

impl Memory {
    pub(crate) fn new(policy: &Policy, upkeep: &Upkeep, clock: Option<Clock>, choice: Choice) -> Self {
        let (machine, database) = (policy.machine(), policy.database(choice == Choice::Shared));
        let is_refused = choice == Choice::Unadopted && database.is_none() && policy.database(true).is_some();
        let store: Stored<Arc<dyn Store>> = match (&database, &machine.state) {
            (Some((url, _)), _) => {
                let url = machine.fill(url).map_err(|why| StoreError::new(format!("the store's URL {why}")));
                url.and_then(|url| Ok(Arc::new(Postgres::new(&url)?) as _))
            }
            _ if is_refused => {
                Err(StoreError::new("a policy that was found uses its [store] only after `pinfold adopt`"))
            }
            (None, Some(state)) => Ok(Arc::new(Sqlite::new(state))),
            (None, None) => Err(StoreError::no_folder()),
        };
        let has_store = database.is_some() || store.is_ok();
        let workspace = database.map_or_else(|| policy.workspace().to_string_lossy().into_owned(), |(_, name)| name);
        let rotation = Rotation { max_size: upkeep.log_size, keep: upkeep.log_files, sync: upkeep.syncs_log };
        let kept = store.map(|store| (Arc::clone(&store), Writer::new(store.log(&workspace), rotation)));
        Self { workspace, kept, has_store, clock: clock.unwrap_or_else(|| Arc::new(SystemTime::now)) }
    }

    pub(crate) fn clock(&self) -> Clock {
        Arc::clone(&self.clock)
    }

    pub(crate) fn now(&self) -> Time {
        pinfold_store::later(0, (self.clock)().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }

    pub(crate) fn store(&self) -> Stored<&dyn Store> {
        self.kept.as_ref().map(|(store, _)| &**store).map_err(Clone::clone)
    }

    pub(crate) fn log(&self) -> Stored<&dyn Log> {
        self.writer().map(|writer| writer.log())
    }

    pub(crate) fn writer(&self) -> Stored<&Arc<Writer>> {
        self.kept.as_ref().map(|(_, writer)| writer).map_err(Clone::clone)
    }

    /// Whether nothing has been stored yet.
    pub(crate) fn is_new(&self) -> bool {
        self.store().map_or(!self.has_store, Store::is_new)
    }

    pub(crate) fn books<'a>(&'a self, agent: &'a str, session: &'a str) -> Books<'a> {
        Books {
            store: self.store(),
            owner: Owner { workspace: &self.workspace, agent },
            session,
            memory: self,
            open: None,
            _work: Work::start(),
        }
    }

    /// Lends books that leave nothing behind, not even an empty store. `look` must not ask for them unless `is_needed`.
    pub(crate) fn peek<T>(
        &self,
        agent: &str,
        session: &str,
        is_needed: bool,
        look: impl FnOnce(&mut Books<'_>) -> Stored<T>,
    ) -> Stored<T> {
        let (_work, blank) = (Work::start(), (is_needed && self.is_new()).then(Sqlite::blank).transpose()?);
        let mut books = self.books(agent, session);
        if let Some(blank) = &blank {
            books.store = Ok(blank);
        }
        look(&mut books)
    }
}

impl<'a> Books<'a> {
    pub(crate) fn ledger(&mut self) -> Stored<&mut Ledger<'a>> {
        let ledger = match self.open.take() {
            Some(ledger) => ledger,
            None => {
                Ledger { store: self.store.clone()?.begin(self.owner)?, session: self.session, now: self.memory.now() }
            }
        };
        Ok(self.open.insert(ledger))
    }

    pub(crate) fn are_open(&self) -> bool {
        self.open.is_some()
    }

    /// Keeps what has been changed, and lets others have their turn.
    pub(crate) fn close(&mut self) -> Stored<()> {
        self.open.take().map_or(Ok(()), |ledger| ledger.store.commit())
    }

    pub(crate) fn past(&mut self, policy: &Policy, terms: &Terms) -> Stored<Past> {
        let mut past = Past::default();
        for trigger in policy.triggers() {
            let had = self.ledger()?.store.number(&format!("{TRIGGER}{trigger}"))?;
            past.had.extend(had.map(|had| (trigger.to_owned(), if had > 1 { Had::Surely } else { Had::Perhaps })));
        }
        for trust in &terms.trusts {
            past.scores.push((trust.layer, self.ledger()?.score(trust)?));
        }
        Ok(past)
    }

    pub(crate) fn note_triggers(&mut self, triggers: &[(String, Had)]) -> Stored<()> {
        for (trigger, had) in triggers {
            let (store, name) = (&mut self.ledger()?.store, format!("{TRIGGER}{trigger}"));
            let known = store.number(&name)?.unwrap_or(0);
            store.set(&name, known.max(if *had == Had::Surely { 2 } else { 1 }))?;
        }
        Ok(())
    }
}

/// Sixteen hexadecimal digits that no other call is likely to get.
pub(crate) fn new_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}
