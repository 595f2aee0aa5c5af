//! The store that all sessions on one machine share.
//!
//! Its folder holds `format` (the version), `objects.db` (SQLite), `cache/` (stat caches) and `lock`, which a
//! snapshot in progress holds shared and a collection holds alone.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};

use crate::error::Doing;
use crate::store::fetch;
use crate::tree::{self, Node};
use crate::{Error, Id, Options, Result, Store, cache};

const FORMAT: &str = "hame snapshots ";
const VERSION: u32 = 1;

const SCHEMA: &str = "
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE IF NOT EXISTS objects (id BLOB NOT NULL UNIQUE, bytes BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS owned (owner TEXT, snapshot BLOB, PRIMARY KEY (owner, snapshot)) WITHOUT ROWID;
    COMMIT;";

/// A [`Store`] in a folder. Any number of processes may use it at once, and be killed at any moment.
pub struct LocalStore {
    folder: PathBuf,
    database: Mutex<Connection>,
}

/// What a collection must keep.
#[derive(Debug, Default)]
pub struct Live {
    /// The owners that still exist. Every snapshot that they took stays.
    pub owners: HashSet<String>,
    /// Other snapshots that are in use, such as those that a fork inherited.
    pub snapshots: Vec<Id>,
}

impl LocalStore {
    /// Opens the store in `folder`, making it if need be. One that is damaged or newer is refused untouched.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = std::path::absolute(folder.as_ref()).doing("find", folder.as_ref())?;
        if !exists(&folder)? {
            create(&folder)?;
        }
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE | rusqlite::OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let database = Connection::open_with_flags(folder.join("objects.db"), flags).and_then(|database| {
            database.busy_timeout(Duration::from_secs(120))?;
            database.execute_batch(
                "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 33554432;",
            )?;
            database.prepare("SELECT 1 FROM objects, owned")?;
            Ok(database)
        });
        Ok(Self { database: Mutex::new(database.map_err(|error| explain(&folder, error))?), folder })
    }

    /// Takes a snapshot of `folder` with this store's stat cache, and keeps it while `owner` is [`Live`].
    ///
    /// That is what makes [`collect`](Self::collect) safe while a snapshot's id is on its way into a record.
    pub fn take(&self, owner: &str, folder: &Path, options: &Options) -> Result<Id> {
        let _shared = lock(&self.folder, File::lock_shared)?;
        let options = options.clone().hide([&self.folder]).cache(self.folder.join("cache"));
        let snapshot = crate::take(self, folder, &options)?;
        self.with(|database| database.execute("INSERT OR IGNORE INTO owned VALUES (?, ?)", (owner, snapshot.0)))?;
        Ok(snapshot)
    }

    /// Deletes every object that nothing [`Live`] needs, and gives the space back to the system.
    ///
    /// It waits for snapshots in progress, and only then asks `live`, so that the answer stays true meanwhile.
    pub fn collect<E: From<Error>>(
        &self,
        live: impl FnOnce() -> std::result::Result<Live, E>,
    ) -> std::result::Result<(), E> {
        let _alone = lock(&self.folder, File::lock)?;
        let Live { owners, snapshots: mut roots } = live()?;
        let owned: Vec<(String, Id)> = self.with(|database| {
            let mut owned = database.prepare("SELECT owner, snapshot FROM owned")?;
            owned.query_map([], |row| Ok((row.get(0)?, Id(row.get(1)?))))?.collect()
        })?;
        let (staying, gone): (Vec<_>, Vec<_>) = owned.into_iter().partition(|(owner, _)| owners.contains(owner));
        roots.extend(staying.into_iter().map(|(_, snapshot)| snapshot));
        let needed = self.reachable(roots)?;
        self.with(|database| {
            // One transaction, so that a tree is never there without all that it names.
            let sweep = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (owner, _) in gone {
                sweep.prepare_cached("DELETE FROM owned WHERE owner = ?")?.execute([owner])?;
            }
            let mut stored = sweep.prepare("SELECT id FROM objects")?;
            for id in stored.query_map([], |row| row.get(0).map(Id))?.collect::<rusqlite::Result<Vec<_>>>()? {
                if !needed.contains(&id) {
                    sweep.prepare_cached("DELETE FROM objects WHERE id = ?")?.execute([id.0])?;
                }
            }
            drop(stored);
            sweep.commit()?;
            database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        })?;
        for file in fs::read_dir(self.folder.join("cache")).into_iter().flatten().flatten() {
            let path = file.path();
            let current = cache::open(&path).is_some_and(|(head, _)| needed.contains(&head.snapshot));
            if !current || path.extension().is_some() {
                fs::remove_file(&path).doing("remove", &path)?;
            }
        }
        Ok(())
    }

    fn reachable(&self, mut level: Vec<Id>) -> Result<HashSet<Id>> {
        // A root that a power cut lost must not make every later collection fail.
        let mut present = self.has(&level)?.into_iter();
        level.retain(|_| present.next() == Some(true));
        // Apart, since a file may have the very bytes of a tree.
        let (mut trees, mut chunks) = (HashSet::new(), HashSet::new());
        while !level.is_empty() {
            level.retain(|id| trees.insert(*id));
            fetch(self, &std::mem::take(&mut level), |id, bytes| {
                for (_, node) in tree::decode(id, &bytes)? {
                    match node {
                        Node::Folder { tree, .. } => level.push(tree),
                        Node::File { content, .. } => chunks.extend(content.chunks),
                        Node::Link(_) | Node::Skipped(..) => {}
                    }
                }
                Ok(())
            })?;
        }
        chunks.extend(trees);
        Ok(chunks)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut database = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut database).map_err(|error| explain(&self.folder, error))
    }
}

impl Store for LocalStore {
    fn has(&self, ids: &[Id]) -> Result<Vec<bool>> {
        self.with(|database| {
            let batch = database.transaction()?;
            let mut query = batch.prepare_cached("SELECT 1 FROM objects WHERE id = ?")?;
            ids.iter().map(|id| query.exists([id.0])).collect()
        })
    }

    fn get(&self, ids: &[Id]) -> Result<Vec<Option<Vec<u8>>>> {
        self.with(|database| {
            let batch = database.transaction()?;
            let mut query = batch.prepare_cached("SELECT bytes FROM objects WHERE id = ?")?;
            ids.iter().map(|id| query.query_row([id.0], |row| row.get(0)).optional()).collect()
        })
    }

    fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> Result<()> {
        self.with(|database| {
            let batch = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (id, bytes) in objects {
                batch.prepare_cached("INSERT OR IGNORE INTO objects VALUES (?, ?)")?.execute((id.0, bytes))?;
            }
            batch.commit()
        })
    }
}

/// Whether `folder` holds a store. The version has a file of its own because merely opening SQLite can write.
fn exists(folder: &Path) -> Result<bool> {
    let path = folder.join("format");
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        bytes => bytes.doing("read", &path)?,
    };
    match String::from_utf8_lossy(&bytes).trim_end().strip_prefix(FORMAT).map(str::parse::<u32>) {
        Some(Ok(VERSION)) => Ok(true),
        Some(Ok(version)) if version > VERSION => Err(Error::Newer(format!("the snapshot store {folder:?}"))),
        _ => Err(Error::Damaged(format!("{path:?} does not give its version"))),
    }
}

fn create(folder: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).doing("make the folder", folder)?;
    let _alone = lock(folder, File::lock)?;
    if exists(folder)? {
        return Ok(());
    }
    let made = Connection::open(folder.join("objects.db")).and_then(|database| database.execute_batch(SCHEMA));
    made.map_err(|error| explain(folder, error))?;
    // Last and in one step, so that a crash leaves a store that the next process finishes making.
    let (draft, path) = (folder.join("format.new"), folder.join("format"));
    let mut file = File::create(&draft).doing("write", &path)?;
    let written = writeln!(file, "{FORMAT}{VERSION}").and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&draft, &path)).doing("write", &path)
}

fn lock(folder: &Path, how: fn(&File) -> std::io::Result<()>) -> Result<File> {
    let path = folder.join("lock");
    let file = File::options().read(true).append(true).create(true).open(&path).doing("open", &path)?;
    how(&file).map(|()| file).doing("lock", &path)
}

fn explain(folder: &Path, error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::Full(folder.to_owned()),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
            Error::Damaged(format!("{:?}: {error}", folder.join("objects.db")))
        }
        // With no room for its shared memory or its log, SQLite speaks only of an I/O error.
        _ if rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bavail < 16) => Error::Full(folder.to_owned()),
        _ => Error::Store(format!("cannot use the snapshot store {folder:?}: {error}")),
    }
}
