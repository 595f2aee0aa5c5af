//! Records in packs: all that was written at once is one object, and a record's number says which.
//!
//! A pack is four bytes of 0xff, and then its records in order, each after its length and its checksum, as four
//! little-endian bytes each. A pack of version 1 has neither the first four bytes nor checksums.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::join_all;
use hame_core::Ref;
use object_store::path::Path;

use super::{AT_ONCE, Bucket};
use crate::{Record, RecordReader, Result, lock};

/// How many numbers each pack has to itself. What is appended at once must begin at a multiple of it.
pub const PACK: u64 = 0x100;
const WITH_CHECKSUMS: [u8; 4] = [0xff; 4];
const CACHED_BYTES: usize = 32 << 20;

/// A writer, and the place of one of its packs.
type Key = (u64, u64);
type Pack = Arc<[Record]>;

pub(super) fn of_writer(writer: u64) -> Path {
    format!("records/{writer:x}").into()
}

fn path((writer, place): Key) -> Path {
    of_writer(writer).join(format!("{place:x}"))
}

pub(super) async fn write(bucket: &Bucket, records: &[(Ref, Record)]) -> Result<()> {
    for pack in records.chunk_by(|a, b| a.0.number / PACK == b.0.number / PACK) {
        let mut bytes = Vec::with_capacity(4 + pack.iter().map(|(_, record)| 8 + record.body.len()).sum::<usize>());
        bytes.extend(WITH_CHECKSUMS);
        for (_, record) in pack {
            bytes.extend((record.body.len() as u32).to_le_bytes());
            bytes.extend(record.checksum().to_le_bytes());
            bytes.extend_from_slice(&record.body);
        }
        let (first, _) = pack[0];
        bucket.put(&path((first.writer, first.number / PACK)), bytes).await?;
    }
    Ok(())
}

pub(super) fn unpack(bytes: &[u8]) -> Option<Pack> {
    let has_checksums = bytes.starts_with(&WITH_CHECKSUMS);
    let mut rest = bytes.strip_prefix(&WITH_CHECKSUMS).unwrap_or(bytes);
    let mut records = Vec::new();
    while !rest.is_empty() {
        let length = take_number(&mut rest)?;
        let sum = if has_checksums { Some(take_number(&mut rest)?) } else { None };
        records.push(Record { body: rest.split_off(..length as usize)?.into(), sum });
    }
    Some(records.into())
}

fn take_number(bytes: &mut &[u8]) -> Option<u32> {
    bytes.split_off(..4)?.try_into().ok().map(u32::from_le_bytes)
}

/// Reads records, and keeps their packs.
pub(super) struct Reader {
    bucket: Arc<Bucket>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    packs: HashMap<Key, Pack>,
    bytes: usize,
}

impl Reader {
    pub fn new(bucket: Arc<Bucket>) -> Self {
        Self { bucket, cache: Mutex::default() }
    }

    fn cached(&self, key: Key) -> Option<Pack> {
        lock(&self.cache).packs.get(&key).cloned()
    }

    async fn fetch(&self, key: Key) -> Result<Pack> {
        let damaged = |why| self.bucket.damaged(&path(key), why);
        let bytes = self.bucket.get(&path(key)).await?.ok_or_else(|| damaged("it is missing"))?;
        let pack = unpack(&bytes).ok_or_else(|| damaged("it is cut short"))?;
        let mut cache = lock(&self.cache);
        if cache.bytes > CACHED_BYTES {
            *cache = Cache::default();
        }
        cache.packs.insert(key, Arc::clone(&pack));
        cache.bytes += bytes.len();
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
impl RecordReader for Reader {
    async fn read(&self, name: Ref) -> Result<Record> {
        let key = (name.writer, name.number / PACK);
        let pack = match self.cached(key) {
            Some(pack) => pack,
            None => self.fetch_with_earlier(key).await?,
        };
        let found = pack.get((name.number % PACK) as usize).cloned();
        found.ok_or_else(|| self.bucket.damaged(&path(key), "a record is missing"))
    }

    async fn overwrite(&self, name: Ref, record: Record) -> Result<()> {
        let key = (name.writer, name.number / PACK);
        let mut records = Vec::new();
        for (number, old) in (key.1 * PACK..).zip(&*self.fetch(key).await?) {
            records.push((Ref { number, ..name }, if number == name.number { record.clone() } else { old.clone() }));
        }
        write(&self.bucket, &records).await?;
        lock(&self.cache).packs.remove(&key);
        Ok(())
    }
}
