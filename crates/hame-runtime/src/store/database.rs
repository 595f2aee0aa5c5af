//! Opens the SQLite file: makes a new one, and refuses one that is damaged or newer without changing it.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::{Error, Result};

/// The version of the tables, and of the JSON of the records and the machine in them.
const FORMAT: i64 = 1;
/// "hame" in ASCII.
const APPLICATION: i64 = 0x6861_6d65;
const PATIENCE: Duration = Duration::from_secs(60);
/// A file of up to this many pages is checked whole when it is opened. In a larger one, where that would slow every
/// command, damage is found when it is read.
const CHECKED_PAGES: i64 = 512;
const DAMAGED: &str = "it is damaged, so restore it from a backup or move it away";

const TABLES: &str = "
    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, owner TEXT,
        next INTEGER NOT NULL, updated INTEGER NOT NULL, header TEXT NOT NULL, state TEXT NOT NULL);
    CREATE TABLE records (id INTEGER PRIMARY KEY, sum INTEGER NOT NULL, body BLOB NOT NULL);
    -- A fork uses the records of `lender` that are numbered below `below`.
    CREATE TABLE borrows (
        session INTEGER NOT NULL, lender INTEGER NOT NULL, below INTEGER NOT NULL,
        PRIMARY KEY (session, lender)) WITHOUT ROWID;";

/// The connection that writes.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let began = Instant::now();
    loop {
        match try_open(path) {
            Ok(opened) => return opened.map_err(|problem| Error::store(format!("{} {problem}", path.display()))),
            // Processes that make the file together can deadlock, and SQLite then does not wait by itself.
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
            }
            Err(error) => return Err(failure(path, error)),
        }
    }
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    Ok(connection)
}

/// Of a file that must be left alone, it says why.
fn try_open(path: &Path) -> rusqlite::Result<Result<Connection, String>> {
    let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
    let has_log = size(&path.with_extension("db-wal")) > 0;
    // SQLite would take it for a new file, and delete the log that holds the latest sessions.
    if has_log && size(path) == 0 {
        return Ok(Err(format!("is empty but has a log; {DAMAGED}")));
    }
    let mut connection = connect(path)?;
    // Closing would otherwise move the log that a crash left into a file that we are refusing.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    match identify(&connection)? {
        (APPLICATION, FORMAT, _) if is_sound(&connection)? => {}
        (APPLICATION, FORMAT, _) => return Ok(Err(format!("fails its check; {DAMAGED}"))),
        (APPLICATION, format, _) if format > FORMAT => {
            return Ok(Err(format!(
                "has format {format}, from a newer hame than this, which reads {FORMAT}; upgrade hame"
            )));
        }
        (0, 0, 0) => create(&mut connection)?,
        _ => return Ok(Err("is not a store of hame's, or is damaged; move it away, or use another folder".into())),
    }
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;")?;
    Ok(Ok(connection))
}

/// Whose file it is, its format, and how many tables and indexes it has.
fn identify(connection: &Connection) -> rusqlite::Result<(i64, i64, i64)> {
    let identity = "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_schema)";
    connection.query_row(identity, [], |row| row.try_into())
}

fn is_sound(connection: &Connection) -> rusqlite::Result<bool> {
    let pages: i64 = connection.query_row("PRAGMA page_count", [], |row| row.get(0))?;
    Ok(pages > CHECKED_PAGES
        || connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? == "ok")
}

fn create(connection: &mut Connection) -> rusqlite::Result<()> {
    // An empty store has nothing to lose, so it is flushed once, by the checkpoint, and not after each statement.
    connection.pragma_update(None, "synchronous", "OFF")?;
    connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if identify(&transaction)? == (0, 0, 0) {
        transaction.execute_batch(TABLES)?;
        transaction.pragma_update(None, "application_id", APPLICATION)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
    }
    transaction.commit()?;
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()))
}

/// The error for a person, with its remedy.
pub(super) fn failure(path: &Path, error: impl std::fmt::Display) -> Error {
    let error = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| error.contains(word));
    // With no room for its shared memory or its log, SQLite speaks only of an I/O error.
    let no_room =
        || path.ancestors().find_map(|it| rustix::fs::statvfs(it).ok()).is_some_and(|disk| disk.f_bavail < 16);
    let remedy = if says(&["malformed", "not a database", "unsupported file format", "no such "]) {
        format!("; {DAMAGED}")
    } else if says(&["disk is full", "No space", "quota"]) || (says(&["I/O error", "unable to open"]) && no_room()) {
        "; the disk is full, so free some space, then resume".into()
    } else {
        String::new()
    };
    Error::store(format!("the store {} failed: {error}{remedy}", path.display()))
}
