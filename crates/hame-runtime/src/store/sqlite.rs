//! Sessions in one SQLite file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::Ref;
use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use super::database::{self, connect, failure};
use super::owner::Owner;
use super::writer::{Care, Writer};
use super::{Backend, Commit, Header, Row, State, busy, not_found, taken};
use crate::records::{Shelf, damaged, now_millis};
use crate::{Result, lock};

/// A record's row id is its session's key, then this many bits for its number.
const NUMBER_BITS: u32 = 32;

const ROW: &str = "SELECT key, id, owner, next, updated, header, state FROM sessions";

pub(super) struct Sqlite {
    path: PathBuf,
    /// Reading a record takes microseconds and never waits for a writer, so it is done in place.
    reader: Mutex<Connection>,
    writer: Writer,
    owner: Arc<Owner>,
}

/// A row as it is stored.
struct Stored {
    next: Ref,
    id: String,
    owner: Option<String>,
    updated: i64,
    header: String,
    state: String,
}

impl Sqlite {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("sessions.db");
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder).map_err(|error| failure(&path, error))?;
        let connection = database::open(&path)?;
        let reader = Mutex::new(connect(&path).map_err(|error| failure(&path, error))?);
        let writer = Writer::start(connection).map_err(|error| failure(&path, error))?;
        Ok(Self { path, reader, writer, owner: Arc::new(Owner::new(folder)) })
    }

    fn query<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&lock(&self.reader)).map_err(|error| failure(&self.path, error))
    }

    async fn write<T: Send + 'static>(
        &self,
        care: Care,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.write(care, work).await.map_err(|error| failure(&self.path, error))
    }

    fn decode(&self, stored: Stored) -> Result<Row> {
        let Stored { next, id, owner, updated, header, state } = stored;
        let unreadable = |error| failure(&self.path, format_args!("session {id} is damaged: {error}"));
        let header = serde_json::from_str(&header).map_err(unreadable)?;
        let state = serde_json::from_str(&state).map_err(unreadable)?;
        let owned = owner.is_some_and(|owner| self.owner.stands(&owner, next.writer));
        Ok(Row { id, next, header, state, updated: updated as u64, owned })
    }
}

fn row_id(record: Ref) -> i64 {
    (record.writer << NUMBER_BITS | record.number) as i64
}

/// SQLite notices damage to its own structures only.
fn checksum(body: &[u8]) -> i32 {
    blake3::hash(body).as_bytes().first_chunk().copied().map_or(0, i32::from_le_bytes)
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a session's state has only string keys")
}

fn stored(row: &rusqlite::Row<'_>) -> rusqlite::Result<Stored> {
    let next = Ref { writer: row.get::<_, i64>(0)? as u64, number: row.get::<_, i64>(3)? as u64 };
    Ok(Stored {
        next,
        id: row.get(1)?,
        owner: row.get(2)?,
        updated: row.get(4)?,
        header: row.get(5)?,
        state: row.get(6)?,
    })
}

fn find(connection: &Connection, id: &str) -> rusqlite::Result<Option<Stored>> {
    connection.prepare_cached(&format!("{ROW} WHERE id = ?"))?.query_row([id], stored).optional()
}

fn insert(connection: &Connection, id: &str, header: Header, state: &State) -> rusqlite::Result<i64> {
    let (insert, now) =
        ("INSERT INTO sessions (id, next, updated, header, state) VALUES (?, 0, ?, ?, ?)", now_millis());
    connection.prepare_cached(insert)?.insert(params![
        id,
        now as i64,
        json(&Header { created: now, ..header }),
        json(state)
    ])
}

#[async_trait]
impl Shelf for Sqlite {
    async fn read(&self, record: Ref) -> Result<Arc<[u8]>> {
        let body = self.query(|connection| {
            let mut select = connection.prepare_cached("SELECT sum, body FROM records WHERE id = ?")?;
            select
                .query_row([row_id(record)], |row| {
                    Ok((row.get::<_, i32>(0)?, Arc::<[u8]>::from(row.get_ref(1)?.as_bytes()?)))
                })
                .optional()
        })?;
        let (sum, body) = body.ok_or_else(|| damaged(record, "it is missing"))?;
        if sum == checksum(&body) { Ok(body) } else { Err(damaged(record, "it is not what was written")) }
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn row(&self, id: &str) -> Result<Option<Row>> {
        self.query(|connection| find(connection, id))?.map(|stored| self.decode(stored)).transpose()
    }

    async fn rows(&self) -> Result<Vec<Row>> {
        let rows: Vec<Stored> = self.query(|connection| connection.prepare(ROW)?.query_map([], stored)?.collect())?;
        rows.into_iter().map(|stored| self.decode(stored)).collect()
    }

    async fn claim(&self, id: &str, create: bool) -> Result<Row> {
        let (id, owner, path) = (id.to_owned(), Arc::clone(&self.owner), self.path.clone());
        let claiming = self.write(Care::Usual, move |connection| {
            let mut found = find(connection, &id)?;
            if found.is_none() && create {
                insert(connection, &id, Header::default(), &State::default())?;
                found = find(connection, &id)?;
            }
            let Some(row) = found else { return Ok(Err(not_found(&id))) };
            let key = row.next.writer;
            if row.owner.as_ref().is_some_and(|name| owner.stands(name, key)) {
                return Ok(Err(busy(&id)));
            }
            row.owner.iter().for_each(|name| owner.bury(name));
            let name = match owner.name() {
                Ok(name) => name,
                Err(error) => return Ok(Err(failure(&path, error))),
            };
            connection
                .prepare_cached("UPDATE sessions SET owner = ? WHERE key = ?")?
                .execute(params![name, key as i64])?;
            owner.hold(key, true);
            Ok(Ok((row, Holding(Some((owner, key))))))
        });
        let (stored, mut holding) = claiming.await??;
        let row = self.decode(stored)?;
        holding.0 = None;
        Ok(row)
    }

    async fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let Commit { next, records, state, header, flush } = commit;
        let (state, header) = (json(state), header.map(json));
        self.write(if flush { Care::Flush } else { Care::Usual }, move |connection| {
            let mut insert = connection.prepare_cached("INSERT INTO records VALUES (?, ?, ?)")?;
            for (record, body) in records {
                insert.execute(params![row_id(record), checksum(&body), &*body])?;
            }
            let update =
                "UPDATE sessions SET next = ?, updated = ?, state = ?, header = coalesce(?, header) WHERE key = ?";
            let values = params![next.number as i64, now_millis() as i64, state, header, next.writer as i64];
            connection.prepare_cached(update)?.execute(values).map(drop)
        })
        .await
    }

    fn release(&self, key: u64) -> BoxFuture<'static, ()> {
        // Queued before anything that a later claim could queue. If it fails, the claim lapses with the process.
        let releasing = self.writer.write(Care::Usual, move |connection| {
            connection.prepare_cached("UPDATE sessions SET owner = NULL WHERE key = ?")?.execute([key as i64])
        });
        self.owner.hold(key, false);
        Box::pin(async { drop(releasing.await) })
    }

    async fn fork(&self, row: &Row, id: &str) -> Result<()> {
        let (row, id) = (row.clone(), id.to_owned());
        let forking = self.write(Care::Usual, move |connection| {
            if find(connection, &id)?.is_some() {
                return Ok(Err(taken(&id)));
            }
            let key = insert(connection, &id, row.header, &row.state)?;
            let borrow =
                "INSERT INTO borrows SELECT ?1, lender, below FROM borrows WHERE session = ?2 UNION SELECT ?1, ?2, ?3";
            connection.execute(borrow, [key, row.next.writer as i64, row.next.number as i64]).map(|_| Ok(()))
        });
        forking.await?
    }

    async fn delete(&self, row: &Row) -> Result<()> {
        let key = row.next.writer as i64;
        self.write(Care::Shrink, move |connection| {
            connection.execute("DELETE FROM sessions WHERE key = ?", [key])?;
            let mut unborrow = connection.prepare("DELETE FROM borrows WHERE session = ? RETURNING lender")?;
            let lenders: Vec<i64> = unborrow.query_map([key], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
            let free = "DELETE FROM records WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE key = ?1)
                AND id >= (?1 << ?2) + (SELECT coalesce(max(below), 0) FROM borrows WHERE lender = ?1)
                AND id < (?1 + 1) << ?2";
            lenders
                .into_iter()
                .chain([key])
                .try_for_each(|key| connection.execute(free, [key, NUMBER_BITS.into()]).map(drop))
        })
        .await
    }
}

/// A claim that its caller has not received yet. If that never happens, it lapses.
struct Holding(Option<(Arc<Owner>, u64)>);

impl Drop for Holding {
    fn drop(&mut self) {
        self.0.iter().for_each(|(owner, key)| owner.hold(*key, false));
    }
}
