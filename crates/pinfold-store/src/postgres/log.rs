//! The audit log as rows. They hold the lines that its files would, in the same chain.

use std::collections::VecDeque;

use super::{Postgres, Session};
use crate::log::{Draft, Fault, Head, Line, Lines, Link, Log, Reader, Rotation, Verification};
use crate::store::{Result, StoreError};

/// How many records are fetched at once.
const PAGE: i64 = 256;

#[derive(Clone)]
pub(super) struct LogRows {
    pub store: Postgres,
    pub workspace: String,
}

struct Pages {
    log: LogRows,
    /// The `seq` of the last row that has been fetched.
    after: i64,
    fetched: VecDeque<Line>,
}

impl LogRows {
    fn head(&self, session: &mut Session, lock: &str) -> Result<Option<Head>> {
        let sql = format!("SELECT part, length, seq, hash FROM pinfold_log_heads WHERE workspace = $1 {lock}");
        let heads = session.all(&sql, &[&self.workspace], |row| {
            let number = |at| row.try_get(at).map(i64::unsigned_abs);
            Ok(Head { file: number(0)?, length: number(1)?, last: Link { seq: number(2)?, hash: row.try_get(3)? } })
        });
        Ok(heads?.pop())
    }

    fn first_part(&self, session: &mut Session) -> Result<Option<i64>> {
        session.first("SELECT min(part) FROM pinfold_log WHERE workspace = $1", &[&self.workspace])
    }

    /// Locks the head, which a new log is given first.
    fn hold_head(&self, session: &mut Session) -> Result<Head> {
        if let Some(head) = self.head(session, "FOR UPDATE")? {
            return Ok(head);
        }
        let start = "INSERT INTO pinfold_log_heads SELECT $1, 1, 0, 0, $2 \
                     WHERE NOT EXISTS (SELECT FROM pinfold_log WHERE workspace = $1) ON CONFLICT DO NOTHING";
        session.change(start, &[&self.workspace, &Head::first().last.hash])?;
        let lost = "the log's row in pinfold_log_heads has been removed; move its records aside to start a new log";
        self.head(session, "FOR UPDATE")?.ok_or_else(|| StoreError::at(&self.store.name)(lost))
    }

    fn pages(&self, after: u64) -> Pages {
        Pages { log: self.clone(), after: after.try_into().unwrap_or(i64::MAX), fetched: VecDeque::new() }
    }
}

impl Log for LogRows {
    fn append(&self, drafts: &[Draft], rotation: Rotation) -> Result<()> {
        let mut session = self.store.open(true, "")?;
        let (mut head, mut oldest) = (self.hold_head(&mut session)?, None);
        if head.length >= rotation.max_size {
            let sql = "SELECT line FROM pinfold_log WHERE workspace = $1 AND part = $2 ORDER BY seq LIMIT 1";
            let opening: Option<String> = session.first(sql, &[&self.workspace, &head.file.cast_signed()])?;
            head = Head { file: head.file + 1, length: 0, ..head };
            let kept = *oldest.insert(rotation.oldest(head.file, opening.as_deref().map(str::as_bytes)));
            let sql = "DELETE FROM pinfold_log WHERE workspace = $1 AND part < $2";
            session.change(sql, &[&self.workspace, &kept.cast_signed()])?;
        }
        let before = head.last.seq.cast_signed();
        let text = head.last.lines(oldest, drafts);
        let sql = "WITH added AS (INSERT INTO pinfold_log SELECT $1, $2 + number, $3, line \
                   FROM unnest($4::text[]) WITH ORDINALITY AS new (line, number)) \
                   UPDATE pinfold_log_heads SET part = $3, length = $5, seq = $6, hash = $7 WHERE workspace = $1";
        let [part, length, seq] = [head.file, head.length + text.len() as u64, head.last.seq].map(u64::cast_signed);
        let lines: Vec<&str> = text.lines().collect();
        session.change(sql, &[&self.workspace, &before, &part, &lines, &length, &seq, &head.last.hash])?;
        session.end("COMMIT")
    }

    fn reader(&self, after: u64) -> Result<Reader> {
        Ok(Reader(Box::new(self.pages(after))))
    }

    fn last(&self) -> Result<u64> {
        Ok(self.head(&mut self.store.open(true, "")?, "")?.map_or(0, |head| head.last.seq))
    }

    fn verify(&self) -> Result<Verification> {
        // One snapshot, so that a rotation meanwhile takes nothing away.
        let mut session = self.store.open(true, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        let (found, first) = (Verification::of(self.store.name.clone()), self.first_part(&mut session)?);
        let Some(head) = self.head(&mut session, "")? else {
            let reason = "its row in pinfold_log_heads has been removed".to_owned();
            return Ok(found.ending_in(first.map(|_| Fault { file: self.store.name.clone(), line: None, reason })));
        };
        let mut pages = self.pages(0);
        let lines = std::iter::from_fn(|| pages.next_in(&mut session).transpose());
        found.follow(&head, first.map_or(1, i64::unsigned_abs), lines, |part| {
            self.store.name.join(format!("part {part}"))
        })
    }
}

impl Pages {
    fn next_in(&mut self, session: &mut Session) -> Result<Option<Line>> {
        if self.fetched.is_empty() {
            let sql = "SELECT seq, line FROM pinfold_log WHERE workspace = $1 AND seq > $2 ORDER BY seq LIMIT $3";
            let values = [&self.log.workspace as _, &self.after as _, &PAGE as _];
            for (seq, text) in session.all(sql, &values, |row| Ok((row.try_get(0)?, row.try_get::<_, String>(1)?)))? {
                self.after = seq;
                let number = Some(seq.unsigned_abs());
                self.fetched.push_back(Line { file: self.log.store.name.clone(), number, text: text.into() });
            }
        }
        Ok(self.fetched.pop_front())
    }
}

impl Lines for Pages {
    fn next_line(&mut self) -> Result<Option<Line>> {
        match self.fetched.pop_front() {
            Some(line) => Ok(Some(line)),
            None => self.next_in(&mut self.log.store.open(true, "")?),
        }
    }
}
