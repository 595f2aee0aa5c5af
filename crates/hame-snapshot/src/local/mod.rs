//! The store that all sessions on one machine share.
//!
//! Its folder holds `format` (the version), `objects.db` (SQLite: small objects, and who owns which snapshot),
//! `large/` (a file for each other object), `cache/` (stat caches) and `lock`, which a snapshot in progress holds
//! shared and a collection holds alone. Snapshots may hold secrets, so only the owner can read any of them.

mod collect;
mod folder;
mod objects;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use rusqlite::Connection;

use crate::changes::Changes;
use crate::error::Doing;
use crate::{Error, Id, Options, Report, Result, Span, Store, Taken, Undo, listing};
use objects::Objects;

/// The most that a store holds. Past it, the oldest snapshots are dropped.
const CAPACITY: u64 = 10 << 30;
/// What a store leaves free on its disk, or a tenth of the room that it could have if that is less.
const RESERVE: u64 = 1 << 30;
/// So much may be written into the reserve, so that a turn which has filled the disk can still be taken back.
const SMALL_WRITE: u64 = 1 << 20;

/// A [`Store`] in a folder. Any number of processes may use it at once, and be killed at any moment.
pub struct LocalStore {
    folder: PathBuf,
    database: Mutex<Connection>,
    capacity: u64,
    /// Declared after the database, which must be closed before its folder is removed.
    _temporary: Option<folder::Temporary>,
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
        let database = Mutex::new(folder::open(&folder)?);
        Ok(Self { folder, database, capacity: CAPACITY, _temporary: None })
    }

    /// Makes a store below `parent` that is removed when it is dropped or, if its process is killed, by the next.
    pub fn temporary(parent: &Path) -> Result<Self> {
        let temporary = folder::Temporary::new(parent)?;
        let mut store = Self::open(temporary.path())?;
        store._temporary = Some(temporary);
        Ok(store)
    }

    /// Holds at most `bytes`, in place of 10 GB. One snapshot may take half.
    pub fn capacity(mut self, bytes: u64) -> Self {
        self.capacity = bytes;
        self
    }

    /// Takes a snapshot of all in `folder` that cannot be made again, and keeps it while `owner` is [`Live`] and
    /// there is room.
    ///
    /// That is what makes [`collect`](Self::collect) safe while a snapshot's id is on its way into a record.
    pub fn take(&self, owner: &str, folder: &Path, options: &Options) -> Result<Taken> {
        let taken = match self.snapshot_or_nothing(owner, folder, options) {
            Err(Error::Full(_)) => {
                self.drop_oldest(self.room()?.capacity / 2, 0)?;
                self.snapshot_or_nothing(owner, folder, options)?
            }
            taken => taken?,
        };
        let room = self.room()?;
        if room.used > room.capacity {
            // This snapshot and the one before it may be the two ends of a span.
            self.drop_oldest(room.capacity / 4 * 3, 2)?;
        }
        Ok(taken)
    }

    fn snapshot_or_nothing(&self, owner: &str, folder: &Path, options: &Options) -> Result<Taken> {
        let noting = Noting { store: self, written: Mutex::default() };
        let shared = folder::lock(&self.folder, File::lock_shared)?;
        let taken = self.record(&noting, owner, folder, options);
        drop(shared);
        if taken.is_err() {
            // The first error is the one to tell. What stays if this fails too goes with the next collection.
            let _ = self.remove_unowned(noting.written.into_inner().unwrap_or_else(PoisonError::into_inner));
        }
        taken
    }

    /// The caller holds the lock, shared.
    fn record(&self, store: &dyn Store, owner: &str, folder: &Path, options: &Options) -> Result<Taken> {
        let mut options = options.clone().hide([&self.folder]).cache(self.folder.join("cache"));
        options.local = true;
        options.budget = options.budget.min(self.room()?.capacity / 2);
        let taken = crate::take::record(store, folder, &options)?;
        self.own(owner, taken.id)?;
        Ok(taken)
    }

    fn own(&self, owner: &str, snapshot: Id) -> Result<()> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        let insert = "INSERT OR REPLACE INTO owned (owner, snapshot, taken) VALUES (?, ?, ?)";
        self.with(|database| database.prepare_cached(insert)?.execute((owner, snapshot.0, now)))?;
        Ok(())
    }

    /// Takes back in `folder` what changed during some spans. Also gives the span of its own work, which another
    /// undo takes back in turn.
    ///
    /// A path is put back only while it is as the last span left it. If someone else changed it between two spans,
    /// it goes back to their version. Nothing is removed or replaced that a snapshot does not hold. After a crash
    /// or an error, the same call finishes the work.
    pub fn undo(&self, owner: &str, folder: &Path, options: &Options, undo: &Undo) -> Result<(Report, Span)> {
        let _shared = folder::lock(&self.folder, File::lock_shared)?;
        if !self.is_sound(&undo.spans)? {
            // Every file is then read again, and mends the objects that it shares with the spans.
            self.remove_caches(|_| false)?;
        }
        let now = self.record(self, owner, folder, options)?.id;
        let (report, undone) = crate::undo::run(self, folder, undo, now)?;
        let end = self.record(self, owner, folder, options)?.id;
        let start = if self.has(&[undo.start])? == [true] { undo.start } else { now };
        let start = self.graft(end, start, &undone)?;
        self.own(owner, start)?;
        Ok((report, (start, end)))
    }

    /// Whether all that an undo of `spans` would write, and all that it would replace, can be read.
    fn is_sound(&self, spans: &[Span]) -> Result<bool> {
        let changes = Changes::during(self, spans)?;
        let nodes = || changes.paths.values().flat_map(|change| change.before.iter().chain(&change.after));
        let contents = || nodes().filter_map(|node| node.content());
        let mut download = crate::store::Download::new(self, contents());
        for chunk in contents().flat_map(|content| &content.chunks) {
            match download.chunk(chunk.id) {
                Err(Error::Damaged(_)) => return Ok(false),
                read => read?,
            };
        }
        Ok(changes.lost.is_empty())
    }

    /// The snapshot `base`, but with these `paths` as they are in `other`.
    fn graft(&self, base: Id, other: Id, paths: &BTreeSet<PathBuf>) -> Result<Id> {
        let changes = Changes::during(self, &[(base, other)])?;
        let chosen = changes.paths.iter().filter(|(path, _)| paths.contains(*path));
        let edits: Vec<_> = chosen.map(|(path, change)| (path.as_path(), change.after.as_ref())).collect();
        listing::edited(self, Some(base), &edits)
    }

    fn room(&self) -> Result<Room> {
        let used = self.objects().bytes()?;
        let disk = rustix::fs::statvfs(&self.folder).doing("examine", &self.folder)?;
        // Some file systems do not say how large they are.
        let free = if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) };
        let possible = used.saturating_add(free);
        let reserve = RESERVE.min(possible / 10);
        Ok(Room { used, capacity: self.capacity.min(possible - reserve), spare: free.saturating_sub(reserve) })
    }

    fn objects(&self) -> Objects<'_> {
        Objects(self)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut database = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut database).map_err(|error| folder::explain(&self.folder, error))
    }
}

/// How large a store is, and may be.
struct Room {
    used: u64,
    capacity: u64,
    /// What is free on its disk, beyond the reserve.
    spare: u64,
}

impl Store for LocalStore {
    fn has(&self, ids: &[Id]) -> Result<Vec<bool>> {
        self.objects().has(ids)
    }

    fn get(&self, ids: &[Id]) -> Result<Vec<Option<Vec<u8>>>> {
        self.objects().get(ids)
    }

    fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> Result<()> {
        let bytes: u64 = objects.iter().map(|(_, bytes)| bytes.len() as u64).sum();
        if bytes > SMALL_WRITE && bytes > self.room()?.spare {
            return Err(Error::Full(self.folder.clone()));
        }
        self.objects().put(objects)
    }
}

/// Notes what a snapshot writes, so that it can be removed if the snapshot fails.
struct Noting<'a> {
    store: &'a LocalStore,
    written: Mutex<Vec<Id>>,
}

impl Store for Noting<'_> {
    fn has(&self, ids: &[Id]) -> Result<Vec<bool>> {
        self.store.has(ids)
    }

    fn get(&self, ids: &[Id]) -> Result<Vec<Option<Vec<u8>>>> {
        self.store.get(ids)
    }

    fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> Result<()> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner).extend(objects.iter().map(|(id, _)| *id));
        self.store.put(objects)
    }
}
