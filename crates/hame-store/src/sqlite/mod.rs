//! Sessions in one SQLite file.

mod database;
mod holder;
mod rows;
mod writer;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::Ref;
use hame_core::state::State;
use rusqlite::{Connection, OptionalExtension, params};

use crate::head::json;
use crate::{Claims, Command, Commit, Error, Filter, Head, Header, Record, RecordReader, Result, Store, Summary};
use crate::{lock, now_millis};
use database::{connect, failure};
use holder::Holder;
use rows::{NUMBER_BITS, Row, record_id};
use writer::{Durability, Writer};

/// The sessions in a folder on a local disk, which any number of processes can share.
pub struct Sqlite {
    path: PathBuf,
    /// Reading a record takes microseconds and never waits for a writer, so it is done in place.
    reader: Mutex<Connection>,
    writer: Writer,
    holder: Arc<Holder>,
}

impl Sqlite {
    /// The folder is made if it is missing.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("sessions.db");
        std::fs::DirBuilder::new().mode(0o700).recursive(true).create(folder).map_err(|error| failure(&path, error))?;
        let connection = database::open(&path)?;
        let reader = Mutex::new(connect(&path).map_err(|error| failure(&path, error))?);
        let writer = Writer::start(connection, path.clone()).map_err(|error| failure(&path, error))?;
        Ok(Self { path, reader, writer, holder: Holder::new(folder) })
    }

    fn query<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&lock(&self.reader)).map_err(|error| failure(&self.path, error))
    }

    async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.write(durability, work).await.map_err(|error| failure(&self.path, error))
    }

    fn decode(&self, row: Row, is_claimed: bool) -> Result<Head> {
        let unreadable = |error| Error::damaged_session(&row.id, self.path.display(), error);
        let header = serde_json::from_slice(&row.header).map_err(unreadable)?;
        let state = serde_json::from_slice(&row.state).map_err(unreadable)?;
        let Row { id, key, version, next, updated, .. } = row;
        Ok(Head { id, key, version, next: Ref { writer: key, number: next }, header, state, updated, is_claimed })
    }
}

#[async_trait]
impl RecordReader for Sqlite {
    async fn read(&self, name: Ref) -> Result<Record> {
        let found = self.query(|connection| {
            let mut select = connection.prepare_cached("SELECT sum, body FROM records WHERE id = ?")?;
            let record = |row: &rusqlite::Row<'_>| {
                Ok(Record { sum: Some(row.get::<_, i32>(0)? as u32), body: row.get_ref(1)?.as_bytes()?.into() })
            };
            select.query_row([record_id(name)], record).optional()
        })?;
        found.ok_or_else(|| Error::damaged_record(name, "it is missing"))
    }

    async fn overwrite(&self, name: Ref, record: Record) -> Result<()> {
        let updating = self.write(Durability::Erase, move |connection| {
            let values = params![record.checksum() as i32, &*record.body, record_id(name)];
            connection.execute("UPDATE records SET sum = ?, body = ? WHERE id = ?", values)
        });
        updating.await.map(drop)
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn create(&self, id: &str, header: Header, state: State, origin: Option<&Head>) -> Result<Option<Head>> {
        let id = id.to_owned();
        let origin = origin.map(|origin| (origin.id.clone(), origin.next));
        let creating = self.write(Durability::Usual, move |connection| {
            if let Some((origin, end)) = &origin
                && Row::find(connection, origin)?.is_none_or(|row| row.key != end.writer)
            {
                return Ok(Err(Error::NotFound(origin.clone())));
            }
            let insert = "INSERT INTO sessions (id, next, updated, owner, status, turns, header, state)
                VALUES (?, 0, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING";
            let updated = now_millis();
            let (status, turns) = (state.machine.status().name(), state.machine.turns() as i64);
            let values = params![id, updated as i64, header.owner, status, turns, json(&header), json(&state)];
            if connection.prepare_cached(insert)?.execute(values)? == 0 {
                return Ok(Ok(None));
            }
            let key = connection.last_insert_rowid();
            if let Some((_, end)) = origin {
                let borrow = "INSERT INTO borrows
                    SELECT ?1, lender, below FROM borrows WHERE session = ?2 UNION SELECT ?1, ?2, ?3";
                connection.execute(borrow, [key, end.writer as i64, end.number as i64])?;
            }
            let next = Ref { writer: key as u64, number: 0 };
            Ok(Ok(Some(Head { id, key: next.writer, version: 0, next, header, state, updated, is_claimed: false })))
        });
        creating.await?
    }

    async fn head(&self, id: &str) -> Result<Option<Head>> {
        let Some(row) = self.query(|connection| Row::find(connection, id))? else { return Ok(None) };
        if row.is_claimed(&self.holder) {
            return self.decode(row, true).map(Some);
        }
        // Its holder may have finished the turn and let go since the row was read, which is no interruption.
        let again = if row.holder.is_some() { self.query(|connection| Row::find(connection, id))? } else { Some(row) };
        let Some(row) = again else { return Ok(None) };
        let is_claimed = row.is_claimed(&self.holder);
        self.decode(row, is_claimed).map(Some)
    }

    async fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let Commit { head, records, summary_changed, taken, flush } = commit;
        let records = crate::record::encoded(records);
        let (key, version, next) = (head.key as i64, head.version as i64, head.next.number as i64);
        let state = json(&head.state);
        let machine = &head.state.machine;
        let summary = summary_changed.then(|| {
            let owner = head.header.owner.clone();
            (json(&head.header), owner, machine.status().name(), machine.turns() as i64, head.updated as i64, key)
        });
        let durability = if flush { Durability::Flush } else { Durability::Usual };
        let committing = self.write(durability, move |connection| {
            let swap = "UPDATE sessions SET version = version + 1, next = ?, state = ? WHERE key = ? AND version = ?";
            if connection.prepare_cached(swap)?.execute(params![next, state, key, version])? == 0 {
                return Ok(false);
            }
            // Apart from the state, since naming an indexed column costs a write to its index.
            if let Some(summary) = summary {
                let update =
                    "UPDATE sessions SET header = ?, owner = ?, status = ?, turns = ?, updated = ? WHERE key = ?";
                connection.prepare_cached(update)?.execute(summary)?;
            }
            let mut insert = connection.prepare_cached("INSERT INTO records VALUES (?, ?, ?)")?;
            for (name, record) in records {
                insert.execute(params![record_id(name), record.checksum() as i32, &*record.body])?;
            }
            if let Some(number) = taken {
                connection.execute("DELETE FROM commands WHERE number = ?", [number as i64])?;
            }
            Ok(true)
        });
        if committing.await? { Ok(()) } else { Err(Error::Conflict(head.id.clone())) }
    }

    fn reader(self: Arc<Self>) -> Arc<dyn RecordReader> {
        self
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>> {
        self.query(|connection| rows::list(connection, filter, &self.holder))?
    }

    async fn delete(&self, ids: &[String]) -> Result<()> {
        let ids = ids.to_vec();
        let holder = Arc::clone(&self.holder);
        let deleting = self.write(Durability::Erase, move |connection| {
            let mut keys = Vec::new();
            for id in ids {
                match Row::find(connection, &id)? {
                    None => return Ok(Err(Error::NotFound(id))),
                    Some(row) if row.is_claimed(&holder) => return Ok(Err(Error::Busy(id))),
                    Some(row) => keys.push(row.key as i64),
                }
            }
            for key in keys {
                erase(connection, key)?;
            }
            Ok(Ok(()))
        });
        deleting.await?
    }
}

fn erase(connection: &Connection, key: i64) -> rusqlite::Result<()> {
    connection.prepare_cached("DELETE FROM sessions WHERE key = ?")?.execute([key])?;
    connection.prepare_cached("DELETE FROM commands WHERE session = ?")?.execute([key])?;
    let mut unborrow = connection.prepare_cached("DELETE FROM borrows WHERE session = ? RETURNING lender")?;
    let lenders: Vec<i64> = unborrow.query_map([key], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    let free = "DELETE FROM records WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE key = ?1)
        AND id >= (?1 << ?2) + (SELECT coalesce(max(below), 0) FROM borrows WHERE lender = ?1)
        AND id < (?1 + 1) << ?2";
    for writer in lenders.into_iter().chain([key]) {
        connection.prepare_cached(free)?.execute([writer, NUMBER_BITS.into()])?;
    }
    Ok(())
}

#[async_trait]
impl Claims for Sqlite {
    async fn claim(&self, id: &str) -> Result<Head> {
        let id = id.to_owned();
        let holder = Arc::clone(&self.holder);
        let path = self.path.clone();
        let claiming = self.write(Durability::Usual, move |connection| {
            let Some(mut row) = Row::find(connection, &id)? else { return Ok(Err(Error::NotFound(id))) };
            if row.is_claimed(&holder) {
                return Ok(Err(Error::Busy(id)));
            }
            if let Some(dead) = &row.holder {
                holder.remove_dead(dead);
            }
            let holding = match holder.hold(row.key) {
                Ok(holding) => holding,
                Err(error) => return Ok(Err(failure(&path, error))),
            };
            let take = "UPDATE sessions SET holder = ?, version = version + 1 WHERE key = ?";
            connection.prepare_cached(take)?.execute(params![holder.name, row.key as i64])?;
            connection.prepare_cached("DELETE FROM commands WHERE session = ?")?.execute([row.key as i64])?;
            row.version += 1;
            Ok(Ok((row, holding)))
        });
        let (row, holding) = claiming.await??;
        let head = self.decode(row, true)?;
        holding.keep();
        Ok(head)
    }

    fn release(&self, key: u64) -> BoxFuture<'static, ()> {
        let name = self.holder.name.clone();
        // Queued before anything that a later claim could queue. If it fails, the claim lapses with the process.
        let releasing = self.writer.write(Durability::Usual, move |connection| {
            let release = "UPDATE sessions SET holder = NULL WHERE key = ? AND holder = ?";
            connection.prepare_cached(release)?.execute(params![key as i64, name])
        });
        self.holder.let_go(key);
        Box::pin(async { drop(releasing.await) })
    }

    async fn send(&self, key: u64, command: String) -> Result<u64> {
        let sending = self.write(Durability::Usual, move |connection| {
            connection
                .prepare("INSERT INTO commands (session, body) VALUES (?, ?)")?
                .insert(params![key as i64, command])
        });
        Ok(sending.await? as u64)
    }

    async fn commands(&self) -> Result<Vec<Command>> {
        self.query(|connection| {
            let select = "SELECT number, session, body FROM commands CROSS JOIN sessions ON key = session
                WHERE holder = ? ORDER BY number";
            let command = |row: &rusqlite::Row<'_>| {
                Ok(Command {
                    number: row.get::<_, i64>(0)? as u64,
                    key: row.get::<_, i64>(1)? as u64,
                    body: row.get(2)?,
                })
            };
            connection.prepare_cached(select)?.query_map([&self.holder.name], command)?.collect()
        })
    }

    async fn is_pending(&self, command: u64) -> Result<bool> {
        self.query(|connection| connection.prepare("SELECT 1 FROM commands WHERE number = ?")?.exists([command as i64]))
    }

    async fn withdraw(&self, command: u64) -> Result<bool> {
        let withdrawing = self.write(Durability::Usual, move |connection| {
            connection.execute("DELETE FROM commands WHERE number = ?", [command as i64])
        });
        Ok(withdrawing.await? > 0)
    }
}
