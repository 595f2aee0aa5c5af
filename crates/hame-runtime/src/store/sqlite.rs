//! Sessions in one SQLite file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::Ref;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use serde::Serialize;

use super::owner::Owner;
use super::writer::{Care, Writer};
use super::{Backend, Commit, Header, Row, State, busy, not_found, taken};
use crate::records::{Shelf, damaged, now_millis};
use crate::{Error, Result, lock};

/// The version of the tables, and of the JSON of the records and the machine in them.
const FORMAT: i64 = 1;
/// "hame" in ASCII.
const APPLICATION: i64 = 0x6861_6d65;
const PATIENCE: Duration = Duration::from_secs(60);
/// A record's row id is its session's key, then this many bits for its number.
const NUMBER_BITS: u32 = 32;

const TABLES: &str = "
    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, owner TEXT,
        next INTEGER NOT NULL, updated INTEGER NOT NULL, header TEXT NOT NULL, state TEXT NOT NULL);
    CREATE TABLE records (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    -- A fork uses the records of `lender` that are numbered below `below`.
    CREATE TABLE borrows (
        session INTEGER NOT NULL, lender INTEGER NOT NULL, below INTEGER NOT NULL,
        PRIMARY KEY (session, lender)) WITHOUT ROWID;";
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
        let began = Instant::now();
        let connection = loop {
            match connect(&path).and_then(|mut connection| Ok((prepare(&mut connection)?, connection))) {
                Ok((None, connection)) => break connection,
                Ok((Some(problem), _)) => return Err(Error::store(format!("{} {problem}", path.display()))),
                // Processes that make the file together can deadlock, and SQLite then does not wait by itself.
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && began.elapsed() < PATIENCE =>
                {
                    std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
                }
                Err(error) => return Err(failure(&path, error)),
            }
        };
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

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    Ok(connection)
}

/// Makes the tables of a new store. Of a file that must be left alone, it says why.
fn prepare(connection: &mut Connection) -> rusqlite::Result<Option<String>> {
    let identity = "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_schema)";
    let identify = |connection: &Connection| {
        connection
            .query_row(identity, [], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?, row.get::<_, i64>(2)?)))
    };
    match identify(connection)? {
        (APPLICATION, FORMAT, _) => {}
        (APPLICATION, format, _) if format > FORMAT => {
            return Ok(Some(format!(
                "has format {format}, from a newer hame than this, which reads {FORMAT}; upgrade hame"
            )));
        }
        (0, 0, 0) => {
            connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
            let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            if identify(&transaction)? == (0, 0, 0) {
                transaction.execute_batch(TABLES)?;
                transaction.pragma_update(None, "application_id", APPLICATION)?;
                transaction.pragma_update(None, "user_version", FORMAT)?;
            }
            transaction.commit()?;
        }
        _ => return Ok(Some("is not a store of hame's, or is damaged; move it away, or use another folder".into())),
    }
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;")?;
    Ok(None)
}

fn failure(path: &Path, error: impl std::fmt::Display) -> Error {
    let error = error.to_string();
    let remedy = if error.contains("full") || error.contains("space") {
        "; free some disk space, then resume"
    } else if error.contains("malformed") || error.contains("not a database") {
        "; it is damaged, so restore it from a backup or move it away"
    } else {
        ""
    };
    Error::store(format!("the store {} failed: {error}{remedy}", path.display()))
}

fn row_id(record: Ref) -> i64 {
    (record.writer << NUMBER_BITS | record.number) as i64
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
            let mut select = connection.prepare_cached("SELECT body FROM records WHERE id = ?")?;
            select.query_row([row_id(record)], |row| Ok(Arc::from(row.get_ref(0)?.as_bytes()?))).optional()
        })?;
        body.ok_or_else(|| damaged(record, "it is missing"))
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
            let mut insert = connection.prepare_cached("INSERT INTO records VALUES (?, ?)")?;
            for (record, body) in records {
                insert.execute(params![row_id(record), &*body])?;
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
