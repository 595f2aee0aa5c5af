//! Opens the SQLite file: makes a new one, migrates an older one, and refuses a damaged or newer one untouched.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use hame_core::state::State;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, TransactionBehavior, params};

use super::holder;
use crate::{Error, Result};

/// The version of the tables, and of the JSON of the records and the machine in them.
const FORMAT: i64 = 2;
/// "hame" in ASCII.
const APPLICATION: i64 = 0x6861_6d65;
const PATIENCE: Duration = Duration::from_secs(60);
/// A file of up to this many pages is checked whole when it is opened. In a larger one, where that would slow every
/// command, damage is found when it is read.
const CHECKED_PAGES: i64 = 512;
const DAMAGED: &str = "it is damaged, so restore it from a backup or move it away";

/// Version 1. A new file is made as that, and migrated, so that there is one way to the current tables.
const TABLES: &str = "
    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, owner TEXT,
        next INTEGER NOT NULL, updated INTEGER NOT NULL, header TEXT NOT NULL, state TEXT NOT NULL);
    CREATE TABLE records (id INTEGER PRIMARY KEY, sum INTEGER NOT NULL, body BLOB NOT NULL);
    -- A fork uses the records of `lender` that are numbered below `below`.
    CREATE TABLE borrows (
        session INTEGER NOT NULL, lender INTEGER NOT NULL, below INTEGER NOT NULL,
        PRIMARY KEY (session, lender)) WITHOUT ROWID;";

const TO_VERSION_2: &str = "
    ALTER TABLE sessions RENAME COLUMN owner TO holder;
    ALTER TABLE sessions ADD COLUMN owner TEXT;
    ALTER TABLE sessions ADD COLUMN version INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN status TEXT NOT NULL DEFAULT 'failed';
    ALTER TABLE sessions ADD COLUMN turns INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX latest ON sessions (updated);
    CREATE INDEX latest_by_status ON sessions (status, updated);
    CREATE INDEX latest_by_owner ON sessions (owner, updated) WHERE owner IS NOT NULL;
    CREATE INDEX lent ON borrows (lender, below);
    CREATE TABLE commands (number INTEGER PRIMARY KEY AUTOINCREMENT, session INTEGER NOT NULL, body TEXT NOT NULL);";

/// The connection that writes.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let began = Instant::now();
    loop {
        match try_open(path) {
            Ok(opened) => return opened.map_err(|problem| Error::Failed(format!("{} {problem}", path.display()))),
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
        (APPLICATION, 1..=FORMAT, _) if !is_sound(&connection)? => {
            return Ok(Err(format!("fails its check; {DAMAGED}")));
        }
        (APPLICATION, FORMAT, _) => {}
        (APPLICATION, 1, _) if path.parent().is_some_and(holder::version_1_is_at_work) => {
            return Ok(Err("is in use by an older hame; let that end, and this one will upgrade the store".into()));
        }
        (APPLICATION, 1, _) => {
            make_private(path);
            upgrade(&mut connection)?;
            // Version 1 left deleted text in its free space. If there is no room for this, that stays as it was.
            let _ = connection.execute_batch("VACUUM");
        }
        (APPLICATION, format, _) if format > FORMAT => {
            return Ok(Err(format!(
                "has format {format}, from a newer hame than this, which reads {FORMAT}; upgrade hame"
            )));
        }
        (0, 0, 0) => {
            make_private(path);
            create(&mut connection)?;
        }
        _ => return Ok(Err("is not a store of hame's, or is damaged; move it away, or use another folder".into())),
    }
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    let settings = "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = ON;";
    connection.execute_batch(settings)?;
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
    upgrade(connection)?;
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()))
}

/// Brings the tables to the current version, unless another process has just done so.
fn upgrade(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let (_, format, _) = identify(&transaction)?;
    if format < 1 {
        transaction.execute_batch(TABLES)?;
        transaction.pragma_update(None, "application_id", APPLICATION)?;
    }
    if format < 2 {
        transaction.execute_batch(TO_VERSION_2)?;
        fill_summaries(&transaction)?;
        transaction.pragma_update(None, "user_version", 2)?;
    }
    transaction.commit()
}

/// A session whose state cannot be read stays listed as failed.
fn fill_summaries(connection: &Connection) -> rusqlite::Result<()> {
    let mut select = connection.prepare("SELECT key, state FROM sessions")?;
    let mut summaries = Vec::new();
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        if let Ok(state) = serde_json::from_slice::<State>(row.get_ref(1)?.as_bytes().unwrap_or_default()) {
            summaries.push((row.get::<_, i64>(0)?, state.machine.status(), state.machine.turns()));
        }
    }
    let mut update = connection.prepare("UPDATE sessions SET status = ?, turns = ? WHERE key = ?")?;
    for (key, status, turns) in summaries {
        update.execute(params![status.name(), turns as i64, key])?;
    }
    Ok(())
}

/// SQLite gives a new log the mode of its file. A file of someone else's keeps its mode.
fn make_private(path: &Path) {
    for extension in ["db", "db-wal", "db-shm"] {
        let _ = fs::set_permissions(path.with_extension(extension), Permissions::from_mode(0o600));
    }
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
    Error::Failed(format!("the store {} failed: {error}{remedy}", path.display()))
}
