//! Records in packs: all that one activity wrote is one object, and a record's number says which.
//!
//! A pack is its records in order, each after its length as four little-endian bytes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::join_all;
use hame_core::Ref;
use hame_runtime::Result;
use hame_runtime::driver::{Records, Shelf};
use object_store::path::Path;

use super::{AT_ONCE, Store};
use crate::lock;

/// The numbers that each pack has to itself.
const PACK: u64 = 0x100;
const CACHED_BYTES: usize = 32 << 20;

/// A session's records, with a name of its own for the new ones.
pub(crate) struct Writer {
    pub records: Arc<Records>,
    store: Store,
    saving: tokio::sync::Mutex<()>,
}

impl Writer {
    pub fn new(store: &Store) -> Self {
        let packs = Arc::new(Packs { store: store.clone(), cache: Mutex::default() });
        let records = Arc::new(Records::new(packs, Ref { writer: crate::unique(), number: 0 }));
        Self { records, store: store.clone(), saving: Default::default() }
    }

    pub fn id(&self) -> u64 {
        self.records.next().writer
    }

    /// Stores every record so far. After a failure it can be called again, and writes the same packs.
    pub async fn save(&self) -> Result<()> {
        let _alone = self.saving.lock().await;
        for pack in self.records.unsaved_batch(PACK).chunk_by(|a, b| a.0.number / PACK == b.0.number / PACK) {
            let mut bytes = Vec::with_capacity(pack.iter().map(|(_, record)| 4 + record.len()).sum());
            for (_, record) in pack {
                bytes.extend((record.len() as u32).to_le_bytes());
                bytes.extend_from_slice(record);
            }
            let Ref { writer, number } = pack[0].0;
            self.store.put(&path((writer, number / PACK)), bytes).await?;
            self.records.saved(number + PACK);
        }
        Ok(())
    }
}

/// A writer, and the place of one of its packs.
type Key = (u64, u64);
type Pack = Arc<[Arc<[u8]>]>;

struct Packs {
    store: Store,
    /// With their size in all.
    cache: Mutex<(HashMap<Key, Pack>, usize)>,
}

impl Packs {
    fn cached(&self, key: Key) -> Option<Pack> {
        lock(&self.cache).0.get(&key).cloned()
    }

    async fn fetch(&self, key: Key) -> Result<Pack> {
        let damaged = |why| self.store.damaged(&path(key), why);
        let bytes = self.store.get(&path(key)).await?.ok_or_else(|| damaged("it is missing"))?;
        let pack = unpack(&bytes).ok_or_else(|| damaged("it is cut short"))?;
        let cache = &mut *lock(&self.cache);
        if cache.1 > CACHED_BYTES {
            *cache = Default::default();
        }
        cache.0.insert(key, Arc::clone(&pack));
        cache.1 += bytes.len();
        Ok(pack)
    }

    /// A conversation is a chain that is read from its end, which would cost a round trip for each link.
    async fn fetch_with_earlier(&self, (writer, place): Key) -> Result<Pack> {
        let is_walking_back = (1..=4).any(|later| self.cached((writer, place + later)).is_some());
        let earlier = (0..place).rev().take(if is_walking_back { AT_ONCE } else { 0 }).map(|place| (writer, place));
        let ahead = earlier.take_while(|key| self.cached(*key).is_none()).map(|key| self.fetch(key));
        tokio::join!(self.fetch((writer, place)), join_all(ahead)).0
    }
}

#[async_trait]
impl Shelf for Packs {
    async fn read(&self, record: Ref) -> Result<Arc<[u8]>> {
        let key = (record.writer, record.number / PACK);
        let pack = match self.cached(key) {
            Some(pack) => pack,
            None => self.fetch_with_earlier(key).await?,
        };
        let found = pack.get((record.number % PACK) as usize).cloned();
        found.ok_or_else(|| self.store.damaged(&path(key), "a record is missing"))
    }
}

fn path((writer, place): Key) -> Path {
    format!("records/{writer:x}/{place:x}").into()
}

fn unpack(mut bytes: &[u8]) -> Option<Pack> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk()?;
        let (record, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        records.push(record.into());
        bytes = rest;
    }
    Some(records.into())
}
