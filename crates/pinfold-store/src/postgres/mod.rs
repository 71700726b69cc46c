//! The store in a PostgreSQL database. It connects at its first use, and again after any failure.
//!
//! Each operation blocks its thread, for a limited time, and may be called from inside any async runtime.

mod address;
mod log;
mod transaction;

use std::error::Error;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool};
use pinfold_policy::Work;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::address::Address;
use crate::disk::PATIENCE;
use crate::forks::{Connected, watched};
use crate::log::Log;
use crate::store::{Owner, Result, Store, StoreError, Transaction};

/// Each takes the schema from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 1] = [include_str!("schema-1.sql")];
/// "pinf", the lock under which the schema is changed.
const SCHEMA_LOCK: i64 = 0x7069_6e66;
/// How many connections there are for transactions and for the log. With one pool, those could wait for each other.
const CONNECTIONS: [usize; 2] = [8, 4];
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// The server ends a transaction whose process has hung, so that its locks hold up no other.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '15s'; \
                     SET LOCAL idle_in_transaction_session_timeout = '15s';";

/// The shared store.
#[derive(Clone)]
pub struct Postgres {
    name: PathBuf,
    pools: Arc<[Pool; 2]>,
}

/// An open transaction. Dropping it undoes its changes.
struct Session {
    store: Postgres,
    /// `None` once it has ended or failed.
    client: Option<Object>,
    _work: Work,
}

impl Connected for [Pool; 2] {
    fn disconnect(&self) {
        self.iter().for_each(|pool| drop(pool.retain(|_, _| false)));
    }
}

type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    match cause.contains("TLS") || cause.contains("certificate") {
        true => {
            format!("{cause}; in the URL, `sslrootcert=FILE` names an authority and `sslmode=disable` turns TLS off")
        }
        false => cause,
    }
}

/// Drives the connections of every store. The child of a fork lacks its thread, and so starts another.
fn runtime() -> std::io::Result<&'static Runtime> {
    static STARTED: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let (mut started, process) = (pinfold_policy::take_turn(&STARTED), std::process::id());
    if let Some((_, runtime)) = started.filter(|(owner, _)| *owner == process) {
        return Ok(runtime);
    }
    let runtime = Box::leak(Box::new(Builder::new_multi_thread().worker_threads(1).enable_all().build()?));
    Ok(started.insert((process, runtime)).1)
}

async fn migrate(client: &Client) -> std::result::Result<(), String> {
    let failed = |error: tokio_postgres::Error| describe(&error);
    let start = format!("{BEGIN} SELECT pg_advisory_xact_lock({SCHEMA_LOCK})");
    client.batch_execute(&start).await.map_err(failed)?;
    let found = client.query_one("SELECT to_regclass('pinfold_schema') IS NOT NULL", &[]).await;
    if !found.and_then(|row| row.try_get(0)).map_err(failed)? {
        let create = "CREATE TABLE pinfold_schema (version integer NOT NULL); INSERT INTO pinfold_schema VALUES (0)";
        client.batch_execute(create).await.map_err(failed)?;
    }
    let version = client.query_one("SELECT version FROM pinfold_schema", &[]).await;
    let version: i32 = version.and_then(|row| row.try_get(0)).map_err(failed)?;
    let missing = usize::try_from(version).ok().and_then(|version| MIGRATIONS.get(version..));
    let steps = match missing.ok_or_else(|| format!("a later pinfold wrote it, in format {version}; upgrade"))? {
        [] => String::new(),
        steps => format!("{} UPDATE pinfold_schema SET version = {};", steps.concat(), MIGRATIONS.len()),
    };
    client.batch_execute(&(steps + "COMMIT")).await.map_err(failed)
}

impl Postgres {
    /// The store at this URL. Nothing is sent yet.
    pub fn new(url: &str) -> Result<Self> {
        let address = Address::parse(url).map_err(StoreError)?;
        let tls = MakeRustlsConnect::new(address.tls().map_err(StoreError)?);
        let pool = |size| {
            let prepare =
                Hook::async_fn(|client, _| Box::pin(async { migrate(client).await.map_err(HookError::message) }));
            let pool =
                Pool::builder(Manager::new(address.config.clone(), tls.clone())).max_size(size).post_create(prepare);
            let pool = pool.runtime(deadpool_postgres::Runtime::Tokio1).create_timeout(Some(CONNECT_TIME));
            pool.build().map_err(|error| StoreError(error.to_string()))
        };
        let [transactions, log] = CONNECTIONS.map(pool);
        Ok(Self { name: address.name().into(), pools: watched([transactions?, log?]) })
    }

    fn wait<T, E: Error + 'static>(&self, work: impl Future<Output = std::result::Result<T, E>>) -> Result<T> {
        let (runtime, mut work) = (runtime().map_err(StoreError::at(&self.name))?, pin!(work));
        let wait = || {
            let _inside = runtime.enter();
            pollster::block_on(tokio::task::unconstrained(tokio::time::timeout(PATIENCE, work.as_mut())))
        };
        match pinfold_policy::slowly(wait) {
            Ok(done) => done.map_err(|error| describe(&error)),
            Err(_) => Err(format!("it hasn't answered for {} seconds", PATIENCE.as_secs())),
        }
        .map_err(StoreError::at(&self.name))
    }

    /// Starts a transaction, and runs `first` in it.
    fn open(&self, is_for_the_log: bool, first: &str) -> Result<Session> {
        let (work, [transactions, log]) = (Work::start(), &*self.pools);
        let client = self.wait(if is_for_the_log { log } else { transactions }.get())?;
        let mut session = Session { store: self.clone(), client: Some(client), _work: work };
        session.run(async |client| client.batch_execute(&format!("{BEGIN} {first}")).await)?;
        Ok(session)
    }
}

impl Store for Postgres {
    fn begin<'a>(&'a self, owner: Owner<'a>) -> Result<Box<dyn Transaction + 'a>> {
        Ok(Box::new(transaction::Open::new(self, owner)?))
    }

    fn is_new(&self) -> bool {
        false
    }

    fn log(&self, workspace: &str) -> Arc<dyn Log> {
        Arc::new(log::LogRows { store: self.clone(), workspace: workspace.to_owned() })
    }
}

impl Session {
    /// After a failure the connection is closed, since nothing is known of its state.
    fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&Object) -> std::result::Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let client = self.client.as_ref().ok_or_else(|| StoreError::at(&self.store.name)("the connection was lost"))?;
        let done = self.store.wait(work(client));
        self.client.take_if(|_| done.is_err()).map(Object::take);
        done
    }

    fn all<T>(
        &mut self,
        sql: &str,
        values: Values<'_>,
        read: impl Fn(&Row) -> std::result::Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        self.run(async |client| {
            client.query(&client.prepare_cached(sql).await?, values).await?.iter().map(read).collect()
        })
    }

    /// The first column of the first row, unless it is null.
    fn first<T: tokio_postgres::types::FromSqlOwned>(&mut self, sql: &str, values: Values<'_>) -> Result<Option<T>> {
        Ok(self.all(sql, values, |row| row.try_get::<_, Option<T>>(0))?.into_iter().next().flatten())
    }

    /// Gives the number of rows.
    fn change(&mut self, sql: &str, values: Values<'_>) -> Result<u64> {
        self.run(async |client| client.execute(&client.prepare_cached(sql).await?, values).await)
    }

    fn end(&mut self, how: &str) -> Result<()> {
        self.run(async |client| client.batch_execute(how).await).map(|()| self.client = None)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end("ROLLBACK").ok();
    }
}
