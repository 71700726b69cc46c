//! One owner's turn, which an advisory lock keeps apart from that of every other replica.

use sha2::{Digest, Sha256};
use tokio_postgres::types::FromSqlOwned;

use super::{Postgres, Session};
use crate::approval::Approval;
use crate::disk::digest;
use crate::store::{MAX_AMOUNT, Owner, Result, StoreError, Time, Transaction, Wanted};

const OWN: &str = "workspace = $1 AND agent = $2";
const PREFIXED: &str = r"name >= $3 AND name < $3 || '\xff'::bytea";
const SERIES: &str = "FROM pinfold_amounts WHERE workspace = $1 AND agent = $2 AND series = $3";
const FIRST: &str = "ORDER BY expires, total LIMIT 1";
const LAST: &str = "ORDER BY expires DESC, total DESC LIMIT 1";

pub(super) struct Open<'a> {
    session: Session,
    owner: Owner<'a>,
}

impl<'a> Open<'a> {
    pub(super) fn new(store: &Postgres, owner: Owner<'a>) -> Result<Self> {
        let hash = Sha256::digest(digest([owner.workspace, owner.agent]));
        let lock = hash.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes) >> 1);
        Ok(Self { session: store.open(false, &format!("SELECT pg_advisory_xact_lock({lock})"))?, owner })
    }

    /// A few at a time, and none that another transaction holds, so that two never wait for each other.
    fn sweep(&mut self, table: &str, now: Time) -> Result<()> {
        let old =
            format!("SELECT ctid FROM {table} WHERE expires <= $1 ORDER BY expires LIMIT 16 FOR UPDATE SKIP LOCKED");
        self.session.change(&format!("DELETE FROM {table} WHERE ctid = ANY(ARRAY({old}))"), &[&now]).map(drop)
    }

    fn named<T: FromSqlOwned>(&mut self, sql: &str, prefix: &str, now: Option<Time>) -> Result<Vec<(String, T)>> {
        let values = [&self.owner.workspace as _, &self.owner.agent as _, &prefix.as_bytes() as _];
        let values: Vec<_> = values.into_iter().chain(now.as_ref().map(|now| now as _)).collect();
        let rest = |name: &[u8]| text(name.get(prefix.len()..).unwrap_or_default());
        self.session.all(sql, &values, |row| Ok((rest(row.try_get(0)?), row.try_get(1)?)))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Transaction for Open<'_> {
    fn number(&mut self, name: &str) -> Result<Option<i64>> {
        let sql = format!("SELECT value FROM pinfold_numbers WHERE {OWN} AND name = $3");
        self.session.first(&sql, &[&self.owner.workspace, &self.owner.agent, &name.as_bytes()])
    }

    fn numbers(&mut self, prefix: &str) -> Result<Vec<(String, i64)>> {
        let sql = format!("SELECT name, value FROM pinfold_numbers WHERE {OWN} AND {PREFIXED} ORDER BY name");
        self.named(&sql, prefix, None)
    }

    fn set(&mut self, name: &str, value: i64) -> Result<()> {
        let sql = "INSERT INTO pinfold_numbers VALUES ($1, $2, $3, $4) \
                   ON CONFLICT (workspace, agent, name) DO UPDATE SET value = $4";
        self.session.change(sql, &[&self.owner.workspace, &self.owner.agent, &name.as_bytes(), &value]).map(drop)
    }

    fn add(&mut self, series: &str, amount: u64, now: Time, expires: Time) -> Result<()> {
        self.sweep("pinfold_amounts", now)?;
        // The order holds even if this replica's clock is behind another's.
        let sql = format!(
            "INSERT INTO pinfold_amounts SELECT $1, $2, $3, greatest($4::bigint, max(expires)), \
             coalesce(max(total), 0) + $5, $5 FROM (SELECT expires, total {SERIES} {LAST}) AS last HAVING $5::bigint > 0"
        );
        let amount = amount.min(MAX_AMOUNT).cast_signed();
        let Owner { workspace, agent } = self.owner;
        self.session.change(&sql, &[&workspace, &agent, &series.as_bytes(), &expires, &amount]).map(drop)
    }

    fn sum(&mut self, series: &str, now: Time) -> Result<u64> {
        let sql = format!("SELECT (SELECT total {SERIES} {LAST}) - total + amount {SERIES} AND expires > $4 {FIRST}");
        let sum = self.session.first(&sql, &[&self.owner.workspace, &self.owner.agent, &series.as_bytes(), &now])?;
        Ok(sum.map_or(0, i64::unsigned_abs))
    }

    fn freed_at(&mut self, series: &str, now: Time, amount: u64) -> Result<Option<Time>> {
        let before = format!("SELECT total - amount {SERIES} AND expires > $4 {FIRST}");
        let sql = format!("SELECT expires {SERIES} AND expires > $4 AND total - ({before}) >= $5 {FIRST}");
        let amount = i64::try_from(amount).unwrap_or(i64::MAX);
        self.session.first(&sql, &[&self.owner.workspace, &self.owner.agent, &series.as_bytes(), &now, &amount])
    }

    fn clear(&mut self) -> Result<bool> {
        let Owner { workspace, agent } = self.owner;
        let mut clear = |table| self.session.change(&format!("DELETE FROM {table} WHERE {OWN}"), &[&workspace, &agent]);
        Ok(clear("pinfold_numbers")? + clear("pinfold_amounts")? > 0)
    }

    fn note(&mut self, name: &str, now: Time) -> Result<Option<String>> {
        let sql = format!("SELECT text FROM pinfold_notes WHERE {OWN} AND name = $3 AND expires > $4");
        let found = self.session.first(&sql, &[&self.owner.workspace, &self.owner.agent, &name.as_bytes(), &now])?;
        Ok(found.map(|bytes: Vec<u8>| text(&bytes)))
    }

    fn notes(&mut self, prefix: &str, now: Time) -> Result<Vec<(String, String)>> {
        let sql =
            format!("SELECT name, text FROM pinfold_notes WHERE {OWN} AND {PREFIXED} AND expires > $4 ORDER BY name");
        let found = self.named::<Vec<u8>>(&sql, prefix, Some(now))?;
        Ok(found.into_iter().map(|(name, bytes)| (name, text(&bytes))).collect())
    }

    fn keep(&mut self, name: &str, text: &str, now: Time, expires: Time) -> Result<()> {
        let sql = "INSERT INTO pinfold_notes VALUES ($1, $2, $3, $4, $5) \
                   ON CONFLICT (workspace, agent, name) DO UPDATE SET text = $4, expires = $5";
        let Owner { workspace, agent } = self.owner;
        self.session.change(sql, &[&workspace, &agent, &name.as_bytes(), &text.as_bytes(), &expires])?;
        self.sweep("pinfold_notes", now)
    }

    fn approvals(&mut self, wanted: Wanted<'_>, now: Time) -> Result<Vec<Approval>> {
        // An operator answers in a turn of their own, so the row itself is locked.
        let (condition, value, lock) = match wanted {
            Wanted::Id(id) => ("id = $2", id, "FOR UPDATE"),
            Wanted::Call(digest) => ("digest = $2 AND state != 'remembered'", digest, "FOR UPDATE"),
            Wanted::Remembered => ("state = 'remembered' AND workspace = $2", self.owner.workspace, ""),
            Wanted::Pending => ("state = $2", "pending", ""),
        };
        let sql =
            format!("SELECT json FROM pinfold_approvals WHERE expires > $1 AND {condition} ORDER BY position {lock}");
        let texts: Vec<String> = self.session.all(&sql, &[&now, &value], |row| row.try_get(0))?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(StoreError::at(&self.session.store.name))).collect()
    }

    fn put(&mut self, approval: &Approval, now: Time) -> Result<()> {
        self.sweep("pinfold_approvals", now)?;
        let json = serde_json::to_value(approval).map_err(StoreError::at(&self.session.store.name))?;
        let state = json.get("state").and_then(serde_json::Value::as_str);
        let sql = "INSERT INTO pinfold_approvals VALUES ($1, $2, $3, $4, $5, $6) \
                   ON CONFLICT (id) DO UPDATE SET workspace = $2, digest = $3, state = $4, expires = $5, json = $6";
        let Approval { id, workspace, digest, expires, .. } = approval;
        self.session.change(sql, &[id, workspace, digest, &state, expires, &json.to_string()]).map(drop)
    }

    fn remove(&mut self, id: &str) -> Result<()> {
        self.session.change("DELETE FROM pinfold_approvals WHERE id = $1", &[&id]).map(drop)
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.session.end("COMMIT")
    }
}
