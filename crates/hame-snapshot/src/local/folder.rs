//! Makes, upgrades and locks a local store's folder.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};
use tempfile::TempDir;

use crate::error::Doing;
use crate::{Error, Result};

const FORMAT: &str = "hame snapshots ";
const VERSION: u32 = 2;
const DATABASE: &str = "objects.db";

const SCHEMA_1: &str = "
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE IF NOT EXISTS objects (id BLOB NOT NULL UNIQUE, bytes BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS owned (owner TEXT, snapshot BLOB, PRIMARY KEY (owner, snapshot)) WITHOUT ROWID;
    COMMIT;";
/// `taken` is in microseconds since 1970. The one row of `large` has the size of the objects that are files.
const SCHEMA_2: &str = "
    BEGIN;
    ALTER TABLE owned ADD COLUMN taken INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE large (bytes INTEGER NOT NULL);
    INSERT INTO large VALUES (0);
    COMMIT;";

pub(super) fn open(folder: &Path) -> Result<Connection> {
    if version(folder)? != Some(VERSION) {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).doing("make the folder", folder)?;
        let _alone = lock(folder, File::lock)?;
        match version(folder)? {
            Some(VERSION) => {}
            found => upgrade(folder, found.is_none())?,
        }
    }
    let opened = connect(folder).and_then(|database| {
        database.prepare("SELECT 1 FROM objects, owned, large")?;
        Ok(database)
    });
    opened.map_err(|error| explain(folder, error))
}

fn connect(folder: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags(folder.join(DATABASE), flags)?;
    database.busy_timeout(Duration::from_secs(120))?;
    database.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 33554432;",
    )?;
    Ok(database)
}

/// The version of the store in `folder`, if there is one. It has a file of its own because opening SQLite can write.
fn version(folder: &Path) -> Result<Option<u32>> {
    let path = folder.join("format");
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.doing("read", &path)?,
    };
    match String::from_utf8_lossy(&bytes).trim_end().strip_prefix(FORMAT).map(str::parse::<u32>) {
        Some(Ok(version @ 1..=VERSION)) => Ok(Some(version)),
        Some(Ok(version)) if version > VERSION => Err(Error::Newer(format!("the snapshot store {folder:?}"))),
        _ => Err(Error::Damaged(format!("{path:?} does not give its version"))),
    }
}

fn upgrade(folder: &Path, is_new: bool) -> Result<()> {
    let path = folder.join(DATABASE);
    if is_new && !path.exists() {
        // SQLite gives its other files the mode of this one.
        private().open(&path).doing("make", &path)?;
    }
    let upgraded = connect(folder).and_then(|database| {
        if is_new {
            database.execute_batch(SCHEMA_1)?;
        }
        if !database.table_exists(None, "large")? {
            database.execute_batch(SCHEMA_2)?;
        }
        Ok(())
    });
    upgraded.map_err(|error| explain(folder, error))?;
    // Some file systems have no modes.
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    for name in [DATABASE, "objects.db-wal", "objects.db-shm", "lock"] {
        let _ = fs::set_permissions(folder.join(name), Permissions::from_mode(0o600));
    }
    // Last and in one step, so that a crash leaves a store that the next process finishes making.
    let (draft, path) = (folder.join("format.new"), folder.join("format"));
    let mut file = private().truncate(true).open(&draft).doing("write", &path)?;
    let written = writeln!(file, "{FORMAT}{VERSION}").and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&draft, &path)).doing("write", &path)
}

fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub(super) fn lock(folder: &Path, how: fn(&File) -> std::io::Result<()>) -> Result<File> {
    let path = folder.join("lock");
    let file = private().open(&path).doing("open", &path)?;
    how(&file).map(|()| file).doing("lock", &path)
}

pub(super) fn explain(folder: &Path, error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::Full(folder.to_owned()),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
            Error::Damaged(format!("{:?}: {error}", folder.join(DATABASE)))
        }
        // With no room for its shared memory or its log, SQLite speaks only of an I/O error.
        _ if rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail < 16) => Error::Full(folder.to_owned()),
        _ => Error::Store(format!("cannot use the snapshot store {folder:?}: {error}")),
    }
}

/// The folder of a store that lasts as long as its process.
pub(super) struct Temporary {
    folder: TempDir,
    /// The folder itself, locked. The kernel releases it if the process dies.
    _in_use: File,
}

impl Temporary {
    const PREFIX: &str = "hame-snapshots-";

    pub fn new(parent: &Path) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(parent).doing("make the folder", parent)?;
        for entry in fs::read_dir(parent).doing("list", parent)?.flatten() {
            // A folder is locked before it gets its version, so one that is just being made is not taken for dead.
            let is_store = entry.file_name().as_encoded_bytes().starts_with(Self::PREFIX.as_bytes())
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && entry.path().join("format").exists();
            if is_store && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let made =
            tempfile::Builder::new().prefix(Self::PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(parent);
        let folder = made.doing("make a folder in", parent)?;
        let in_use = File::open(&folder).and_then(|file| file.lock().map(|()| file)).doing("lock", folder.path())?;
        Ok(Self { folder, _in_use: in_use })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
