//! Where a local store keeps its objects: small ones in SQLite, and each large one in a file.
//!
//! SQLite writes everything twice and needs free space to delete, which a file does not. But making a file costs
//! more than all the rest of storing a small object.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rusqlite::{ErrorCode, OptionalExtension, TransactionBehavior};

use super::LocalStore;
use crate::error::Doing;
use crate::{Error, Id, Result};

const LARGE: usize = 64 << 10;
/// How much one transaction deletes. SQLite needs a few times as much free space to do it.
const DELETED_AT_ONCE: u64 = 512 << 10;

pub(super) struct Objects<'a>(pub &'a LocalStore);

impl Objects<'_> {
    fn path(&self, id: Id) -> PathBuf {
        let name = id.to_string();
        self.0.folder.join("large").join(&name[..2]).join(&name[2..])
    }

    pub fn has(&self, ids: &[Id]) -> Result<Vec<bool>> {
        self.0.with(|database| {
            let batch = database.transaction()?;
            let mut query = batch.prepare_cached("SELECT 1 FROM objects WHERE id = ?")?;
            ids.iter().map(|id| Ok(query.exists([id.0])? || self.path(*id).exists())).collect()
        })
    }

    pub fn get(&self, ids: &[Id]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut found: Vec<Option<Vec<u8>>> = self.0.with(|database| {
            let batch = database.transaction()?;
            let mut query = batch.prepare_cached("SELECT CAST(bytes AS BLOB) FROM objects WHERE id = ?")?;
            let get = |id: &Id| match query.query_row([id.0], |row| row.get(0)).optional() {
                // A damaged page costs the objects on it, and no others.
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => Ok(None),
                found => found,
            };
            ids.iter().map(get).collect()
        })?;
        for (id, bytes) in ids.iter().zip(&mut found).filter(|(_, bytes)| bytes.is_none()) {
            let path = self.path(*id);
            match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                read => *bytes = Some(read.doing("read", &path)?),
            }
        }
        Ok(found)
    }

    pub fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> Result<()> {
        let mut large_bytes = 0;
        for (id, bytes) in objects.iter().filter(|(_, bytes)| bytes.len() >= LARGE) {
            let path = self.path(*id);
            match write_whole(&path, bytes) {
                Err(error) if error.kind() == ErrorKind::StorageFull => return Err(Error::Full(self.0.folder.clone())),
                written => written.doing("write", &path)?,
            }
            large_bytes += bytes.len() as i64;
        }
        self.0.with(|database| {
            let batch = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (id, bytes) in objects {
                if bytes.len() < LARGE {
                    batch.prepare_cached("INSERT OR REPLACE INTO objects VALUES (?, ?)")?.execute((id.0, bytes))?;
                } else {
                    // Version 1 kept large objects here too, and this one would hide the file that mends it.
                    batch.prepare_cached("DELETE FROM objects WHERE id = ?")?.execute([id.0])?;
                }
            }
            if large_bytes > 0 {
                batch.execute("UPDATE large SET bytes = bytes + ?", [large_bytes])?;
            }
            batch.commit()
        })
    }

    /// The space that all objects take.
    pub fn bytes(&self) -> Result<u64> {
        let query = "SELECT page_count * page_size + bytes FROM pragma_page_count, pragma_page_size, large";
        self.0.with(|database| database.prepare_cached(query)?.query_row([], |row| row.get(0)).map(i64::unsigned_abs))
    }

    /// Deletes each object that `goes`, and gives the space back to the system. The caller holds the lock alone.
    pub fn remove(&self, goes: impl Fn(Id) -> bool) -> Result<()> {
        // Files first, since that needs no free space and makes some.
        let mut large_bytes = 0;
        for folder in fs::read_dir(self.0.folder.join("large")).into_iter().flatten().flatten() {
            for file in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
                let name = format!("{}{}", folder.file_name().display(), file.file_name().display());
                // What has no id for a name is a draft that a killed process left.
                if name.parse().ok().is_none_or(&goes) {
                    fs::remove_file(file.path()).doing("remove", &file.path())?;
                } else {
                    large_bytes += file.metadata().doing("examine", &file.path())?.len() as i64;
                }
            }
            // This fails unless it is empty.
            let _ = fs::remove_dir(folder.path());
        }
        self.0.with(|database| {
            database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            database.execute("UPDATE large SET bytes = ?", [large_bytes])?;
            // The latest first: they lie at the file's end, so that the fewest pages are moved to fill the gaps.
            let mut stored = database.prepare("SELECT id, length(bytes) FROM objects ORDER BY rowid DESC")?;
            let rows = stored.query_map([], |row| Ok((Id(row.get(0)?), row.get::<_, i64>(1)?.unsigned_abs())))?;
            let mut going = rows.collect::<rusqlite::Result<Vec<_>>>()?;
            going.retain(|(id, _)| goes(*id));
            drop(stored);

            let mut going = going.into_iter().peekable();
            while going.peek().is_some() {
                let batch = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
                let mut bytes = 0;
                while let Some((id, size)) = going.next_if(|_| bytes < DELETED_AT_ONCE) {
                    batch.prepare_cached("DELETE FROM objects WHERE id = ?")?.execute([id.0])?;
                    // Each also changes a page of the index.
                    bytes += size + 1024;
                }
                batch.commit()?;
                if rustix::fs::statvfs(&self.0.folder).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 64 << 20) {
                    database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
                }
            }
            database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        })
    }
}

fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    let mut draft = match tempfile::NamedTempFile::new_in(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            tempfile::NamedTempFile::new_in(folder)?
        }
        draft => draft?,
    };
    draft.write_all(bytes)?;
    draft.persist(path)?;
    Ok(())
}
