//! The store in one SQLite file. It is opened at its first use, and one that is damaged is left as it is.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pinfold_policy::{Work, slowly, take_turn};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, params};

use crate::approval::Approval;
use crate::disk::{self, Locked, PATIENCE};
use crate::forks::{Connected, watched};
use crate::log::{Log, LogFiles};
use crate::store::{MAX_AMOUNT, Owner, Result, Store, StoreError, Time, Transaction, Wanted};

/// Each takes the schema from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 2] = [include_str!("schema-1.sql"), include_str!("schema-2.sql")];
/// "pinf", which marks the file as pinfold's.
const APPLICATION: i64 = 0x7069_6e66;

const OWN: &str = "workspace = ?1 AND agent = ?2";
const PREFIXED: &str = "name >= ?3 AND name < ?3 || x'ff'";
const LIVE: &str = "FROM amounts WHERE workspace = ?1 AND agent = ?2 AND series = ?3 AND expires > ?4";

/// The embedded store.
#[derive(Debug)]
pub struct Sqlite {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

struct Open<'a> {
    path: &'a Path,
    connection: MutexGuard<'a, Option<Connection>>,
    owner: Owner<'a>,
    _turn: Option<Locked>,
    _work: Work,
}

impl Connected for Mutex<Option<Connection>> {
    fn disconnect(&self) {
        *take_turn(self) = None;
    }
}

impl Sqlite {
    /// The store in this state folder.
    pub fn new(folder: &Path) -> Self {
        Self { path: folder.join("state.db"), connection: watched(Mutex::default()) }
    }

    /// A store in memory, to look into in place of one that doesn't exist yet.
    pub fn blank() -> Result<Self> {
        let path = PathBuf::new();
        let connection =
            Connection::open_in_memory().and_then(|new| new.execute_batch(&MIGRATIONS.concat()).map(|()| new));
        Ok(Self { connection: Mutex::new(Some(connection.map_err(failure(&path))?)).into(), path })
    }

    fn open(&self) -> Result<Connection> {
        let failed = failure(&self.path);
        // SQLite takes an emptied file for a new one. So the lock file has a length once the store has been set up.
        let lock = self.path.with_extension("lock");
        let mark = |length| disk::open(&lock).and_then(|file| file.set_len(length)).map_err(StoreError::at(&lock));
        let has_length = |path: &Path| path.metadata().is_ok_and(|file| file.len() > 0);
        if !self.is_new() && !has_length(&self.path) && has_length(&lock) {
            return Err(StoreError::at(&self.path)(
                "it has been emptied; restore it, or remove it to count from nothing",
            ));
        } else if self.is_new() {
            mark(0)?;
            // SQLite would make it readable to others.
            disk::open(&self.path).map_err(StoreError::at(&self.path))?;
        }
        let mut connection = Connection::open(&self.path).map_err(&failed)?;
        connection.busy_handler(Some(wait_for_a_stranger)).map_err(&failed)?;
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0)).map_err(&failed);
        let version = usize::try_from(pragma("user_version")?).unwrap_or(usize::MAX);
        if pragma("application_id")? != APPLICATION && pragma("schema_version")? != 0 {
            return Err(StoreError::at(&self.path)("it isn't pinfold's"));
        }
        let later = || StoreError::at(&self.path)(format!("a later pinfold wrote it, in format {version}; upgrade"));
        let missing = MIGRATIONS.get(version..).ok_or_else(later)?;
        if !missing.is_empty() {
            let (steps, version) = (missing.concat(), MIGRATIONS.len());
            let marks = format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {version};");
            connection
                .execute_batch(&format!("PRAGMA journal_mode = WAL; BEGIN; {steps} {marks} COMMIT;"))
                .map_err(&failed)?;
            mark(1)?;
        }
        // A power cut may then lose the last changes, and can't damage the file.
        connection.execute_batch("PRAGMA synchronous = NORMAL").map_err(&failed)?;
        Ok(connection)
    }
}

/// For another program that has the file open, and knows nothing of its lock file. Says whether to try again.
fn wait_for_a_stranger(tries: i32) -> bool {
    const PAUSE: Duration = Duration::from_millis(10);
    slowly(|| std::thread::sleep(PAUSE));
    PAUSE.saturating_mul(tries.unsigned_abs()) < PATIENCE
}

fn failure(path: &Path) -> impl Fn(rusqlite::Error) -> StoreError {
    move |error| match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StoreError::at(path)(format!(
            "it is damaged ({error}); restore it, or move it aside with its -wal file to count from nothing"
        )),
        _ => StoreError::at(path)(error),
    }
}

fn without<T>(prefix: &str, found: Vec<(String, T)>) -> Vec<(String, T)> {
    found.into_iter().filter_map(|(name, value)| Some((name.strip_prefix(prefix)?.to_owned(), value))).collect()
}

impl Store for Sqlite {
    fn begin<'a>(&'a self, owner: Owner<'a>) -> Result<Box<dyn Transaction + 'a>> {
        let (work, mut connection) = (Work::start(), take_turn(&self.connection));
        // SQLite's own waiting sleeps for up to 100 ms at a time, and doesn't cover setting a new file up.
        let lock = self.path.with_extension("lock");
        let turn = self.path.file_name().map(|_| disk::open(&lock).and_then(Locked::new));
        let turn = turn.transpose().map_err(StoreError::at(&lock))?;
        if connection.is_none() {
            *connection = Some(slowly(|| self.open())?);
        }
        let open = Open { path: &self.path, connection, owner, _turn: turn, _work: work };
        open.change("BEGIN IMMEDIATE", [])?;
        Ok(Box::new(open))
    }

    fn is_new(&self) -> bool {
        self.path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    }

    fn log(&self, workspace: &str) -> Arc<dyn Log> {
        Arc::new(LogFiles::new(self.path.parent().unwrap_or(&self.path), workspace))
    }
}

impl Open<'_> {
    fn with<T>(&self, sql: &str, run: impl FnOnce(&mut rusqlite::Statement<'_>) -> rusqlite::Result<T>) -> Result<T> {
        let connection = self.connection.as_ref().ok_or_else(|| StoreError::at(self.path)("it isn't open"))?;
        let mut statement = connection.prepare_cached(sql).map_err(failure(self.path))?;
        let result = run(&mut statement).map_err(failure(self.path));
        #[cfg(test)]
        tests::STEPS.set(tests::STEPS.get() + statement.reset_status(rusqlite::StatementStatus::VmStep));
        result
    }

    fn change(&self, sql: &str, values: impl Params) -> Result<()> {
        self.with(sql, |statement| statement.execute(values)).map(drop)
    }

    fn first<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.with(sql, |statement| statement.query_row(values, read).optional())
    }

    fn all<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.with(sql, |statement| statement.query_map(values, read)?.collect())
    }

    /// The series' total before its first live amount.
    fn expired_total(&self, series: &str, now: Time) -> Result<Option<i64>> {
        let sql = format!("SELECT total - amount {LIVE} ORDER BY expires, total LIMIT 1");
        self.first(&sql, params![self.owner.workspace, self.owner.agent, series, now], |row| row.get(0))
    }

    /// The expiry and the total of the series' last amount.
    fn last(&self, series: &str) -> Result<Option<(Time, i64)>> {
        let sql = format!("SELECT expires, total {LIVE} ORDER BY expires DESC, total DESC LIMIT 1");
        self.first(&sql, params![self.owner.workspace, self.owner.agent, series, Time::MIN], |row| row.try_into())
    }
}

impl Transaction for Open<'_> {
    fn number(&mut self, name: &str) -> Result<Option<i64>> {
        let sql = format!("SELECT value FROM numbers WHERE {OWN} AND name = ?3");
        self.first(&sql, [self.owner.workspace, self.owner.agent, name], |row| row.get(0))
    }

    fn numbers(&mut self, prefix: &str) -> Result<Vec<(String, i64)>> {
        let sql = format!("SELECT name, value FROM numbers WHERE {OWN} AND {PREFIXED} ORDER BY name");
        Ok(without(prefix, self.all(&sql, [self.owner.workspace, self.owner.agent, prefix], |row| row.try_into())?))
    }

    fn set(&mut self, name: &str, value: i64) -> Result<()> {
        self.change(
            "REPLACE INTO numbers VALUES (?1, ?2, ?3, ?4)",
            params![self.owner.workspace, self.owner.agent, name, value],
        )
    }

    fn add(&mut self, series: &str, amount: u64, now: Time, expires: Time) -> Result<()> {
        // A few at a time, so that no call pays for a long window's end.
        let old = "SELECT workspace, agent, series, expires, total FROM amounts WHERE expires <= ?1 LIMIT 16";
        // One statement with `IN` would read the whole table.
        for key in self.all::<(String, String, String, Time, i64)>(old, [now], |row| row.try_into())? {
            self.change(
                &format!("DELETE FROM amounts WHERE {OWN} AND series = ?3 AND expires = ?4 AND total = ?5"),
                key,
            )?;
        }
        let (amount, (latest, total)) =
            (amount.min(MAX_AMOUNT).cast_signed(), self.last(series)?.unwrap_or((expires, 0)));
        // The order holds even if the clock has gone back.
        let row = params![
            self.owner.workspace,
            self.owner.agent,
            series,
            expires.max(latest),
            total.saturating_add(amount),
            amount
        ];
        if amount == 0 { Ok(()) } else { self.change("INSERT INTO amounts VALUES (?1, ?2, ?3, ?4, ?5, ?6)", row) }
    }

    fn sum(&mut self, series: &str, now: Time) -> Result<u64> {
        let ends = self.expired_total(series, now)?.zip(self.last(series)?);
        Ok(ends.map_or(0, |(before, (_, total))| total.abs_diff(before)))
    }

    fn freed_at(&mut self, series: &str, now: Time, amount: u64) -> Result<Option<Time>> {
        let Some(before) = self.expired_total(series, now)? else { return Ok(None) };
        let sql = format!("SELECT expires {LIVE} AND total >= ?5 ORDER BY expires, total LIMIT 1");
        let enough = before.saturating_add_unsigned(amount);
        self.first(&sql, params![self.owner.workspace, self.owner.agent, series, now, enough], |row| row.get(0))
    }

    fn clear(&mut self) -> Result<bool> {
        let owner = [self.owner.workspace, self.owner.agent];
        let clear =
            |table| self.with(&format!("DELETE FROM {table} WHERE {OWN}"), |statement| statement.execute(owner));
        Ok(clear("numbers")? + clear("amounts")? > 0)
    }

    fn note(&mut self, name: &str, now: Time) -> Result<Option<String>> {
        let sql = format!("SELECT text FROM notes WHERE {OWN} AND name = ?3 AND +expires > ?4");
        self.first(&sql, params![self.owner.workspace, self.owner.agent, name, now], |row| row.get(0))
    }

    fn notes(&mut self, prefix: &str, now: Time) -> Result<Vec<(String, String)>> {
        let sql = format!("SELECT name, text FROM notes WHERE {OWN} AND {PREFIXED} AND +expires > ?4 ORDER BY name");
        let found = self.all(&sql, params![self.owner.workspace, self.owner.agent, prefix, now], |row| row.try_into());
        Ok(without(prefix, found?))
    }

    fn keep(&mut self, name: &str, text: &str, now: Time, expires: Time) -> Result<()> {
        let row = params![self.owner.workspace, self.owner.agent, name, text, expires];
        self.change("REPLACE INTO notes VALUES (?1, ?2, ?3, ?4, ?5)", row)?;
        self.change("DELETE FROM notes WHERE rowid IN (SELECT rowid FROM notes WHERE expires <= ?1 LIMIT 16)", [now])
    }

    fn approvals(&mut self, wanted: Wanted<'_>, now: Time) -> Result<Vec<Approval>> {
        let (condition, value) = match wanted {
            Wanted::Id(id) => ("id = ?2", id),
            Wanted::Call(digest) => ("digest = ?2 AND +state != 'remembered'", digest),
            Wanted::Remembered => ("state = 'remembered' AND workspace = ?2", self.owner.workspace),
            Wanted::Pending => ("state = ?2", "pending"),
        };
        let sql = format!("SELECT json FROM approvals WHERE +expires > ?1 AND {condition} ORDER BY rowid");
        let texts: Vec<String> = self.all(&sql, params![now, value], |row| row.get(0))?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(StoreError::at(self.path))).collect()
    }

    fn put(&mut self, approval: &Approval, now: Time) -> Result<()> {
        self.change("DELETE FROM approvals WHERE expires <= ?1", [now])?;
        let json = serde_json::to_string(approval).map_err(StoreError::at(self.path))?;
        let row = params![approval.id, approval.workspace, approval.digest, approval.expires, json];
        self.change("REPLACE INTO approvals VALUES (?1, ?2, ?3, ?5 ->> 'state', ?4, ?5)", row)
    }

    fn remove(&mut self, id: &str) -> Result<()> {
        self.change("DELETE FROM approvals WHERE id = ?1", [id])
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.change("COMMIT", [])
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let is_unfinished = self.connection.as_ref().is_some_and(|connection| !connection.is_autocommit());
        // Closing undoes it too.
        if is_unfinished && self.change("ROLLBACK", []).is_err() {
            *self.connection = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    thread_local! {
        /// How many instructions SQLite has carried out.
        pub(super) static STEPS: std::cell::Cell<i32> = const { std::cell::Cell::new(0) };
    }

    #[test]
    fn a_full_window_takes_no_more_steps_than_a_nearly_empty_one() {
        let store = Sqlite::blank().unwrap();
        let mut open = store.begin(Owner { workspace: "w", agent: "a" }).unwrap();
        let mut steps = |now| {
            STEPS.set(0);
            open.add("calls", 1, now, now + 10_000).unwrap();
            assert_eq!(open.sum("calls", now).unwrap(), now.unsigned_abs() + 1);
            assert_eq!(open.freed_at("calls", now, 1).unwrap(), Some(10_000));
            STEPS.get()
        };
        let all: Vec<_> = (0..1000).map(&mut steps).collect();
        assert_eq!(all.last(), all.get(2));
    }
}
