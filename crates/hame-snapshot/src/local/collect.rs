//! Frees a local store's space: what nobody needs, and the oldest snapshots when it is full.

use std::collections::HashSet;
use std::fs::{self, File};

use super::{Live, LocalStore, folder};
use crate::error::Doing;
use crate::store::fetch;
use crate::tree;
use crate::{Error, Id, Result, cache};

/// Owns the snapshots that are still in use when their own owner has gone.
const HEIR: &str = "";

/// The objects of some snapshots.
#[derive(Default)]
struct Needed {
    /// Apart from the chunks, since a file may have the very bytes of a tree.
    trees: HashSet<Id>,
    chunks: HashSet<Id>,
    bytes: u64,
}

impl Needed {
    /// Adds what `snapshots` hold. A tree that is damaged or gone holds nothing that could still be found.
    fn add(&mut self, store: &LocalStore, snapshots: Vec<Id>) -> Result<()> {
        let mut level = snapshots;
        while !level.is_empty() {
            level.retain(|id| self.trees.insert(*id));
            fetch(store, &std::mem::take(&mut level), |id, bytes| {
                let Some(bytes) = bytes else { return Ok(()) };
                self.bytes += bytes.len() as u64;
                for (_, node) in tree::decode(id, &bytes)? {
                    level.extend(node.tree());
                    for chunk in node.content().iter().flat_map(|content| &content.chunks) {
                        if self.chunks.insert(chunk.id) {
                            self.bytes += u64::from(chunk.size);
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn of(store: &LocalStore, snapshots: Vec<Id>) -> Result<Self> {
        let mut needed = Self::default();
        needed.add(store, snapshots)?;
        Ok(needed)
    }

    fn contains(&self, id: Id) -> bool {
        self.trees.contains(&id) || self.chunks.contains(&id)
    }
}

impl LocalStore {
    /// Erases every object that nothing [`Live`] needs, and gives the space back to the system.
    ///
    /// It waits for snapshots in progress, and only then asks `live`, so that the answer stays true meanwhile.
    pub fn collect<E: From<Error>>(
        &self,
        live: impl FnOnce() -> std::result::Result<Live, E>,
    ) -> std::result::Result<(), E> {
        let _alone = folder::lock(&self.folder, File::lock)?;
        let Live { owners, snapshots } = live()?;
        let mut staying: HashSet<Id> = snapshots.into_iter().collect();
        let (kept, gone): (Vec<_>, Vec<_>) = self.owned()?.into_iter().partition(|(owner, _)| owners.contains(owner));
        staying.extend(kept.into_iter().map(|(_, snapshot)| snapshot));
        self.keep_only(&staying)?;
        self.with(|database| {
            let batch = database.transaction()?;
            for (owner, snapshot) in gone {
                let inherit = "UPDATE OR REPLACE owned SET owner = ? WHERE owner = ? AND snapshot = ?";
                batch.prepare_cached(inherit)?.execute((HEIR, owner, snapshot.0))?;
            }
            batch.commit()?;
            database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        })?;
        Ok(())
    }

    /// Keeps the latest snapshots that fit in `bytes` together, and at least `fewest`.
    pub(super) fn drop_oldest(&self, bytes: u64, fewest: usize) -> Result<()> {
        let _alone = folder::lock(&self.folder, File::lock)?;
        let mut needed = Needed::default();
        let mut staying = HashSet::new();
        for (_, snapshot) in self.owned()? {
            needed.add(self, vec![snapshot])?;
            if needed.bytes > bytes && staying.len() >= fewest {
                break;
            }
            staying.insert(snapshot);
        }
        self.keep_only(&staying)
    }

    /// Removes those of these objects that no snapshot has come to share.
    pub(super) fn remove_unowned(&self, objects: Vec<Id>) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let _alone = folder::lock(&self.folder, File::lock)?;
        let needed = Needed::of(self, self.owned()?.into_iter().map(|(_, snapshot)| snapshot).collect())?;
        let objects: HashSet<Id> = objects.into_iter().collect();
        self.remove_caches(|snapshot| !objects.contains(&snapshot) || needed.contains(snapshot))?;
        self.objects().remove(|id| objects.contains(&id) && !needed.contains(id))
    }

    /// The caller holds the lock alone.
    fn keep_only(&self, snapshots: &HashSet<Id>) -> Result<()> {
        let needed = Needed::of(self, snapshots.iter().copied().collect())?;
        // Before the objects, so that after a crash no cache vouches for one that is gone.
        self.remove_caches(|snapshot| needed.trees.contains(&snapshot))?;
        self.objects().remove(|id| !needed.contains(id))?;
        let owned = self.owned()?;
        self.with(|database| {
            let batch = database.transaction()?;
            for (owner, snapshot) in owned.iter().filter(|(_, snapshot)| !snapshots.contains(snapshot)) {
                batch
                    .prepare_cached("DELETE FROM owned WHERE owner = ? AND snapshot = ?")?
                    .execute((owner, snapshot.0))?;
            }
            batch.commit()
        })
    }

    /// Removes each stat cache, unless the snapshot on which it rests `stays`.
    pub(super) fn remove_caches(&self, stays: impl Fn(Id) -> bool) -> Result<()> {
        for file in fs::read_dir(self.folder.join("cache")).into_iter().flatten().flatten() {
            let path = file.path();
            if !cache::snapshot_of(&path).is_some_and(&stays) {
                match fs::remove_file(&path) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                    removed => removed.doing("remove", &path)?,
                }
            }
        }
        Ok(())
    }

    /// Each snapshot with its owner, the latest first.
    fn owned(&self) -> Result<Vec<(String, Id)>> {
        self.with(|database| {
            let mut owned = database.prepare("SELECT owner, snapshot FROM owned ORDER BY taken DESC")?;
            owned.query_map([], |row| Ok((row.get(0)?, Id(row.get(1)?))))?.collect()
        })
    }
}
