//! Sessions in a folder or on S3, which all workers and clients of durable sessions reach.
//!
//! ```text
//! format                     the version of this layout
//! sessions/NAMESPACE/HASH    a session's head; the one kind of object that is ever replaced
//! names/NAMESPACE/HASH       enough to list and delete a session whose head is damaged
//! records/WRITER/PACK        messages, results and the journal
//! areas/AREA/XX/HASH         the objects of workspace snapshots; version 1 kept all under files/
//! uses/, users/              which sessions need which records and areas
//! live/WRITER-TICKET-N       events of work that is still running; deleted when it ends
//! locks/                     in a folder, what stands in for a conditional update
//! ```

mod bucket;
mod packs;
mod uses;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hame_core::state::State;
use hame_core::{Ref, Status};
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use bucket::Bucket;
pub use object_store::path::Path;
pub use packs::PACK;

use crate::{Body, Commit, Error, Filter, Head, Header, RecordReader, Result, Store, Summary, now_millis, unique};

/// How many requests are made side by side.
pub const AT_ONCE: usize = 32;

/// The sessions of one namespace.
pub struct Objects {
    bucket: Arc<Bucket>,
    heads: Path,
}

/// A head as it is stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredHead {
    id: String,
    /// Version 1 had none.
    key: Option<u64>,
    version: u64,
    updated: u64,
    header: Header,
    state: State,
    /// Version 1 had these three beside the header.
    #[serde(skip_serializing)]
    agent: Option<String>,
    #[serde(skip_serializing)]
    secrets: Vec<String>,
    #[serde(skip_serializing)]
    priced: bool,
}

/// Where the snapshots of an area are.
pub fn files_of(area: Option<u64>) -> Path {
    area.map_or_else(|| "files".into(), |area| format!("areas/{area:x}").into())
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("stored values have only string keys")
}

/// The key of a session that has none of its own, or whose head cannot be read.
fn key_of_name(path: &Path) -> u64 {
    path.filename().and_then(|name| u64::from_str_radix(name.get(..16)?, 16).ok()).unwrap_or_default()
}

impl Objects {
    /// `place` is a folder, which is made if it is missing, or `s3://BUCKET/PREFIX`.
    pub async fn open(place: &std::path::Path, namespace: &str) -> Result<Self> {
        Ok(Self { bucket: Arc::new(Bucket::open(place).await?), heads: Path::from_iter(["sessions", namespace]) })
    }

    pub fn bucket(&self) -> &Bucket {
        &self.bucket
    }

    /// Stores records ahead of the head that will name them. The first must be numbered with a multiple of [`PACK`].
    /// After a failure it can be called again with the same records.
    pub async fn append(&self, key: u64, records: Vec<(Ref, Body)>) -> Result<()> {
        if let Some((Ref { writer, number: 0 }, _)) = records.first() {
            uses::add(&self.bucket, key, *writer).await?;
        }
        packs::write(&self.bucket, &crate::record::encoded(records)).await
    }

    /// Finds the records of a session that version 1 began, so that they can be shared with a fork, or erased.
    /// `roots` is what is known to name them.
    pub async fn discover_records(&self, key: u64, roots: &[Value]) -> Result<()> {
        uses::discover(&self.bucket, key, roots).await
    }

    /// An id may be too long for a file's name, and may differ from another only in case.
    fn path(&self, id: &str) -> Path {
        self.heads.clone().join(blake3::hash(id.as_bytes()).to_hex().as_str())
    }

    fn decode(&self, path: &Path, bytes: &[u8]) -> Result<Head> {
        let stored: StoredHead = serde_json::from_slice(bytes).map_err(|error| self.bucket.damaged(path, error))?;
        let mut header = stored.header;
        if stored.key.is_none() {
            header = Header { agent: stored.agent, secrets: stored.secrets, priced: stored.priced, ..header };
        }
        Ok(Head {
            id: stored.id,
            key: stored.key.unwrap_or_else(|| key_of_name(path)),
            version: stored.version,
            next: Ref { writer: unique(), number: 0 },
            updated: stored.updated.max(header.created),
            header,
            // Temporal never lets go of a running turn.
            is_claimed: stored.state.machine.is_running(),
            state: stored.state,
        })
    }

    async fn summary(&self, path: Path) -> Result<Option<Summary>> {
        let Some(bytes) = self.bucket.get(&path).await? else { return Ok(None) };
        if let Ok(head) = self.decode(&path, &bytes) {
            return Ok(Some(head.summary()));
        }
        let named = self.bucket.get(&name_path(&path)).await?;
        let Some(Name { id, key, owner }) = named.and_then(|bytes| serde_json::from_slice(&bytes).ok()) else {
            return Ok(None);
        };
        Ok(Some(Summary { id, key, status: Status::Failed, turns: 0, updated: 0, header: Header::damaged(owner) }))
    }

    async fn key_of(&self, id: &str) -> Result<u64> {
        let path = self.path(id);
        let summary = self.summary(path.clone()).await?;
        if summary.is_none() && !self.bucket.has(&path).await? {
            return Err(Error::NotFound(id.into()));
        }
        Ok(summary.map_or_else(|| key_of_name(&path), |summary| summary.key))
    }
}

/// What it takes to list and delete a session whose head is damaged. It never changes.
#[derive(Serialize, Deserialize)]
struct Name {
    id: String,
    key: u64,
    owner: Option<String>,
}

/// Where the [`Name`] of the head at `path` is.
fn name_path(path: &Path) -> Path {
    ["names".into()].into_iter().chain(path.parts().skip(1)).collect()
}

fn stored(head: &Head, version: u64) -> Bytes {
    let Head { id, key, updated, header, state, .. } = head.clone();
    encode(&StoredHead { id, key: Some(key), version, updated, header, state, ..StoredHead::default() }).into()
}

#[async_trait]
impl Store for Objects {
    async fn create(&self, id: &str, header: Header, state: State, origin: Option<&Head>) -> Result<Option<Head>> {
        let key = unique();
        let next = Ref { writer: unique(), number: 0 };
        let head =
            Head { id: id.into(), key, version: 0, next, header, state, updated: now_millis(), is_claimed: false };
        match (origin, head.header.files_area) {
            (Some(origin), _) => uses::share(&self.bucket, origin.key, key).await?,
            (None, Some(area)) => uses::add(&self.bucket, key, area).await?,
            (None, None) => {}
        }
        if !self.bucket.put_if(&self.path(id), stored(&head, 0), PutMode::Create).await? {
            uses::remove(&self.bucket, key).await?;
            return Ok(None);
        }
        let name = Name { id: id.into(), key, owner: head.header.owner.clone() };
        self.bucket.put(&name_path(&self.path(id)), encode(&name)).await?;
        Ok(Some(head))
    }

    async fn head(&self, id: &str) -> Result<Option<Head>> {
        let path = self.path(id);
        self.bucket.get(&path).await?.map(|bytes| self.decode(&path, &bytes)).transpose()
    }

    /// Records that no head names do no harm, so they are simply written first.
    async fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let new = commit.head;
        let conflict = || Error::Conflict(new.id.clone());
        let path = self.path(&new.id);
        let _lock = self.bucket.lock(key_of_name(&path) as u8).await?;
        let (bytes, version) = self.bucket.get_versioned(&path).await?.ok_or_else(conflict)?;
        let old = self.decode(&path, &bytes)?;
        if (old.key, old.version) != (new.key, new.version) {
            return Err(conflict());
        }
        self.append(new.key, commit.records).await?;
        let swapped = self.bucket.put_if(&path, stored(new, new.version + 1), PutMode::Update(version)).await?;
        if swapped { Ok(()) } else { Err(conflict()) }
    }

    fn alignment(&self) -> u64 {
        PACK
    }

    fn reader(self: Arc<Self>) -> Arc<dyn RecordReader> {
        Arc::new(packs::Reader::new(Arc::clone(&self.bucket)))
    }

    /// Object storage has no index, so this reads every head.
    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>> {
        let reading = stream::iter(self.bucket.list(&self.heads).await?).map(|path| self.summary(path));
        let summaries: Vec<Option<Summary>> = reading.buffer_unordered(AT_ONCE).try_collect().await?;
        filter.page(summaries.into_iter().flatten().collect())
    }

    /// The head goes last, so that a deletion that was cut short can be done again.
    async fn delete(&self, ids: &[String]) -> Result<()> {
        let mut keys = Vec::new();
        for id in ids {
            keys.push(self.key_of(id).await?);
        }
        for (id, key) in ids.iter().zip(keys) {
            uses::remove(&self.bucket, key).await?;
            let _lock = self.bucket.lock(key_of_name(&self.path(id)) as u8).await?;
            self.bucket.delete(vec![self.path(id), name_path(&self.path(id))]).await?;
        }
        Ok(())
    }
}
