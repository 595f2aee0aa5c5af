//! Sessions in a Postgres database, which processes on any number of machines can share.
//!
//! What must be atomic is a function in `migrations/`.

mod lease;
mod migrations;
mod pool;
mod reader;
mod settings;
mod tls;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::state::State;
use hame_core::{Ref, Status};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type};

use crate::head::{json, status_if};
use crate::{Claims, Command, Commit, Error, Filter, Head, Header, RecordReader, Result, Store, Summary};
use crate::{now_millis, unique};
use lease::{Lease, Standing};
use pool::{Parameters, Pool};
use reader::Reader;
use settings::Settings;

/// The sessions in one schema of a database.
pub struct Postgres {
    pool: Arc<Pool>,
    lease: Lease,
}

impl Postgres {
    /// Reads the URL. The first use connects, and makes or migrates the tables.
    pub fn open(url: &str) -> Result<Self> {
        let unusable = |problem| Error::Config(format!("the store's Postgres URL cannot be used: {problem}"));
        let settings = Arc::new(Settings::parse(url).map_err(unusable)?);
        let pool = Arc::new(Pool::new(Arc::clone(&settings), settings.connections));
        Ok(Self { pool, lease: Lease::new(settings) })
    }

    /// A name for the database and schema that can be a folder's.
    pub fn digest(&self) -> String {
        let Settings { place, config, .. } = &*self.pool.settings;
        let identity = format!("{place} {}", config.get_options().unwrap_or_default());
        blake3::hash(identity.as_bytes()).to_hex()[..16].into()
    }

    /// The password, in each form in which it may turn up.
    pub fn secrets(&self) -> &[String] {
        &self.pool.settings.secrets
    }

    fn column<'a, T: FromSql<'a>>(&self, row: &'a Row, name: &str) -> Result<T> {
        row.try_get(name).map_err(|error| self.pool.failed(pool::describe(&error)))
    }

    fn number(&self, row: &Row, name: &str) -> Result<u64> {
        Ok(self.column::<i64>(row, name)? as u64)
    }

    /// The row of a statement that always gives one.
    fn only<'a>(&self, rows: &'a [Row]) -> Result<&'a Row> {
        rows.first().ok_or_else(|| self.pool.failed("a statement gave no row"))
    }

    fn decode(&self, row: &Row, is_claimed: bool) -> Result<Head> {
        let id: String = self.column(row, "id")?;
        let place = &self.pool.settings.place;
        let unreadable = |error| Error::damaged_session(&id, place, error);
        let key = self.number(row, "key")?;
        Ok(Head {
            header: serde_json::from_slice(self.column::<&str>(row, "header")?.as_bytes()).map_err(unreadable)?,
            state: serde_json::from_slice(self.column::<&str>(row, "state")?.as_bytes()).map_err(unreadable)?,
            version: self.number(row, "version")?,
            next: Ref { writer: key, number: self.number(row, "next")? },
            updated: self.number(row, "updated")?,
            id,
            key,
            is_claimed,
        })
    }

    fn summary(&self, row: &Row) -> Result<Summary> {
        let status = serde_json::from_value(self.column::<&str>(row, "status")?.into()).unwrap_or(Status::Failed);
        let owner = self.column(row, "owner")?;
        Ok(Summary {
            id: self.column(row, "id")?,
            key: self.number(row, "key")?,
            status: status_if(status, self.column(row, "is_claimed")?),
            turns: self.number(row, "turns")?,
            updated: self.number(row, "updated")?,
            header: serde_json::from_slice(self.column::<&str>(row, "header")?.as_bytes())
                .unwrap_or_else(|_| Header::damaged(owner)),
        })
    }

    /// The time and key below which a page begins.
    async fn page_start(&self, filter: &Filter) -> Result<(i64, i64)> {
        let Some(after) = &filter.after else { return Ok((i64::MAX, i64::MAX)) };
        let select = "SELECT updated, key FROM hame_sessions WHERE id = $1 AND ($2 IS NULL OR owner = $2)";
        let owner = filter.owner.as_deref().map(searchable);
        let rows = self.pool.query(select, &[(&searchable(after), Type::TEXT), (&owner, Type::TEXT)]).await?;
        let row = rows.first().ok_or_else(|| Error::NotFound(after.clone()))?;
        Ok((self.column(row, "updated")?, self.column(row, "key")?))
    }
}

/// Postgres refuses text with a NUL. No id or owner has any control character, so another finds as little.
fn searchable(name: &str) -> String {
    name.replace('\0', "\x01")
}

#[async_trait]
impl Store for Postgres {
    async fn create(&self, id: &str, header: Header, state: State, origin: Option<&Head>) -> Result<Option<Head>> {
        let updated = now_millis();
        let parameters: &Parameters<'_> = &[
            (&id, Type::TEXT),
            (&header.owner, Type::TEXT),
            (&state.machine.status().name(), Type::TEXT),
            (&(state.machine.turns() as i64), Type::INT8),
            (&(updated as i64), Type::INT8),
            (&json(&header), Type::TEXT),
            (&json(&state), Type::TEXT),
            (&origin.map(|origin| origin.key as i64), Type::INT8),
            (&origin.map(|origin| origin.next.number as i64), Type::INT8),
        ];
        let create = "SELECT * FROM hame_create($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let rows = self.pool.query_once(create, parameters).await?;
        let row = self.only(&rows)?;
        if let Some(origin) = origin
            && self.column(row, "lacks_origin")?
        {
            return Err(Error::NotFound(origin.id.clone()));
        }
        let Some(key) = self.column::<Option<i64>>(row, "new_key")? else { return Ok(None) };
        let next = Ref { writer: key as u64, number: 0 };
        Ok(Some(Head { id: id.into(), key: next.writer, version: 0, next, header, state, updated, is_claimed: false }))
    }

    async fn head(&self, id: &str) -> Result<Option<Head>> {
        let Standing { latest, held } = self.lease.standing_for(id);
        let select = "SELECT id, key, version, next, updated, header, state,
            hame_is_claimed(holder, claim, $2, $3, $4) AS is_claimed FROM hame_sessions WHERE id = $1";
        let parameters: &Parameters<'_> = &[
            (&searchable(id), Type::TEXT),
            (&self.lease.host, Type::INT8),
            (&latest, Type::INT8),
            (&held, Type::INT8_ARRAY),
        ];
        let rows = self.pool.query(select, parameters).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        self.decode(row, self.column(row, "is_claimed")?).map(Some)
    }

    async fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let Commit { head, records, summary_changed, taken, flush } = commit;
        let records = crate::record::encoded(records);
        let numbers: Vec<i64> = records.iter().map(|(name, _)| name.number as i64).collect();
        let sums: Vec<i32> = records.iter().map(|(_, record)| record.checksum() as i32).collect();
        let bodies: Vec<&[u8]> = records.iter().map(|(_, record)| &*record.body).collect();
        let parameters: &Parameters<'_> = &[
            (&(head.key as i64), Type::INT8),
            (&(head.version as i64), Type::INT8),
            (&(unique() as i64), Type::INT8),
            (&(head.next.number as i64), Type::INT8),
            (&json(&head.state), Type::TEXT),
            (&summary_changed.then(|| json(&head.header)), Type::TEXT),
            (&head.header.owner, Type::TEXT),
            (&head.state.machine.status().name(), Type::TEXT),
            (&(head.state.machine.turns() as i64), Type::INT8),
            (&(head.updated as i64), Type::INT8),
            (&numbers, Type::INT8_ARRAY),
            (&sums, Type::INT4_ARRAY),
            (&bodies, Type::BYTEA_ARRAY),
            (&taken.map(|number| number as i64), Type::INT8),
            (&flush, Type::BOOL),
        ];
        let call = "SELECT hame_commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) AS is_made";
        let rows = self.pool.query(call, parameters).await?;
        if self.column(self.only(&rows)?, "is_made")? { Ok(()) } else { Err(Error::Conflict(head.id.clone())) }
    }

    fn reader(self: Arc<Self>) -> Arc<dyn RecordReader> {
        Arc::new(Reader::new(self))
    }

    /// No session here names an agent, so all pass that part of the filter.
    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>> {
        let (updated, key) = self.page_start(filter).await?;
        let (status, is_claimed) = match filter.status {
            Some(Status::Running) => (Some(Status::Running), Some(true)),
            Some(Status::Interrupted) => (Some(Status::Running), Some(false)),
            other => (other, None),
        };
        let Standing { latest, held } = self.lease.standing();
        let select = "SELECT id, key, status, turns, updated, owner, header,
                hame_is_claimed(holder, claim, $1, $2, $3) AS is_claimed
            FROM hame_sessions
            WHERE (updated, key) < ($4, $5)
                AND ($6 IS NULL OR status = $6)
                AND ($7 IS NULL OR hame_is_claimed(holder, claim, $1, $2, $3) = $7)
                AND ($8 IS NULL OR owner = $8)
                AND ($9 IS NULL OR starts_with(id, $9))
            ORDER BY updated DESC, key DESC LIMIT $10";
        let parameters: &Parameters<'_> = &[
            (&self.lease.host, Type::INT8),
            (&latest, Type::INT8),
            (&held, Type::INT8_ARRAY),
            (&updated, Type::INT8),
            (&key, Type::INT8),
            (&status.map(Status::name), Type::TEXT),
            (&is_claimed, Type::BOOL),
            (&filter.owner.as_deref().map(searchable), Type::TEXT),
            (&filter.prefix.as_deref().map(searchable), Type::TEXT),
            (&filter.limit.and_then(|limit| i64::try_from(limit).ok()), Type::INT8),
        ];
        self.pool.query(select, parameters).await?.iter().map(|row| self.summary(row)).collect()
    }

    async fn delete(&self, ids: &[String]) -> Result<()> {
        let Standing { latest, held } = self.lease.standing();
        let ids: Vec<String> = ids.iter().map(|id| searchable(id)).collect();
        let parameters: &Parameters<'_> = &[
            (&ids, Type::TEXT_ARRAY),
            (&self.lease.host, Type::INT8),
            (&latest, Type::INT8),
            (&held, Type::INT8_ARRAY),
        ];
        let rows = self.pool.query_once("SELECT * FROM hame_delete($1, $2, $3, $4)", parameters).await?;
        let row = self.only(&rows)?;
        if let Some(id) = self.column(row, "missing")? {
            return Err(Error::NotFound(id));
        }
        if let Some(id) = self.column(row, "busy")? {
            return Err(Error::Busy(id));
        }
        Ok(())
    }
}

#[async_trait]
impl Claims for Postgres {
    async fn claim(&self, id: &str) -> Result<Head> {
        let attempt = self.lease.attempt(id)?;
        let parameters: &Parameters<'_> = &[
            (&searchable(id), Type::TEXT),
            (&self.lease.host, Type::INT8),
            (&attempt.number, Type::INT8),
            (&self.lease.millis(), Type::INT8),
        ];
        let claim = "SELECT *, holder = $2 AND claim = $3 AS is_granted FROM hame_claim($1, $2, $3, $4)";
        let rows = self.pool.query(claim, parameters).await?;
        let row = rows.first().ok_or_else(|| Error::NotFound(id.into()))?;
        if !self.column::<bool>(row, "is_granted")? {
            return Err(Error::Busy(id.into()));
        }
        let head = self.decode(row, true)?;
        attempt.keep(head.key);
        Ok(head)
    }

    fn release(&self, key: u64) -> BoxFuture<'static, ()> {
        let number = self.lease.let_go(key);
        let renewal = self.lease.renewal();
        let pool = Arc::clone(&self.pool);
        let host = self.lease.host;
        Box::pin(async move {
            let release = "UPDATE hame_sessions SET holder = NULL WHERE key = $1 AND holder = $2 AND claim = $3";
            let parameters: &Parameters<'_> =
                &[(&(key as i64), Type::INT8), (&host, Type::INT8), (&number, Type::INT8)];
            if pool.query_once(release, parameters).await.is_ok() {
                renewal.call_off();
            }
        })
    }

    async fn send(&self, key: u64, command: String) -> Result<u64> {
        // With the session locked, its commands become visible in the order of their numbers.
        let insert = "INSERT INTO hame_commands (session, body)
            SELECT key, $2 FROM hame_sessions WHERE key = $1 FOR NO KEY UPDATE RETURNING number";
        let rows = self.pool.query_once(insert, &[(&(key as i64), Type::INT8), (&command, Type::TEXT)]).await?;
        self.number(rows.first().ok_or_else(|| self.pool.failed("the session has just been deleted"))?, "number")
    }

    async fn commands(&self) -> Result<Vec<Command>> {
        let select = "SELECT number, session, body FROM hame_commands JOIN hame_sessions ON key = session
            WHERE holder = $1 ORDER BY number";
        let rows = self.pool.query(select, &[(&self.lease.host, Type::INT8)]).await?;
        let command = |row| {
            let (number, key) = (self.number(row, "number")?, self.number(row, "session")?);
            Ok(Command { number, key, body: self.column(row, "body")? })
        };
        rows.iter().map(command).collect()
    }

    async fn is_pending(&self, command: u64) -> Result<bool> {
        let select = "SELECT number FROM hame_commands WHERE number = $1";
        Ok(!self.pool.query(select, &[(&(command as i64), Type::INT8)]).await?.is_empty())
    }

    async fn withdraw(&self, command: u64) -> Result<bool> {
        let delete = "DELETE FROM hame_commands WHERE number = $1 RETURNING number";
        Ok(!self.pool.query_once(delete, &[(&(command as i64), Type::INT8)]).await?.is_empty())
    }
}
