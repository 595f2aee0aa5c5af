//! Workspace snapshots in the store.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, TryStreamExt, stream};
use hame_runtime::host::SnapshotReader;
use hame_runtime::{Error, ErrorKind, Result};
use hame_snapshot::{Id, Options, Reason};
use hame_store::Header;
use hame_store::objects::{AT_ONCE, Objects, Path, files_of};
use tokio::runtime::Handle;

use crate::lock;

const NAMES_LISTED: usize = 5;

/// Takes and restores snapshots. Clones share what they know of the store.
#[derive(Clone)]
pub(crate) struct Files {
    objects: Arc<Objects>,
    area: Path,
    runtime: Handle,
    /// Objects that are known to be stored, so that the first snapshot after a restore need not ask for each.
    known: Arc<Mutex<HashSet<Id>>>,
}

impl Files {
    /// Those of the session that has this header.
    pub fn new(objects: &Arc<Objects>, header: &Header) -> Self {
        Self {
            objects: Arc::clone(objects),
            area: files_of(header.files_area),
            runtime: Handle::current(),
            known: Arc::default(),
        }
    }

    pub async fn take(&self, folder: PathBuf, options: Options) -> Result<String> {
        let options = options.hide(self.objects.bucket().folder());
        Ok(self.blocking(move |store| hame_snapshot::take(store, &folder, &options)).await?.to_string())
    }

    pub fn reader(&self) -> SnapshotReader {
        SnapshotReader::new(Arc::new(self.clone()))
    }

    /// A sentence on the files that a snapshot left out for a reason that `matters`, if there are any.
    pub async fn left_out(&self, snapshot: &str, matters: fn(Reason) -> bool) -> Result<Option<String>> {
        let snapshot = snapshot.parse()?;
        let mut skipped = self.blocking(move |store| hame_snapshot::skipped(store, snapshot)).await?;
        skipped.retain(|file| matters(file.reason));
        let named = skipped.iter().take(NAMES_LISTED).map(|file| format!("{:?} ({})", file.path, file.reason));
        let more = (skipped.len() > NAMES_LISTED).then(|| format!("and {} more", skipped.len() - NAMES_LISTED));
        let list = named.chain(more).collect::<Vec<_>>().join(", ");
        Ok((!skipped.is_empty()).then(|| format!("the session's snapshot leaves out {list}")))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> hame_snapshot::Result<T> + Send + 'static,
    ) -> Result<T> {
        let files = self.clone();
        let ended = tokio::task::spawn_blocking(move || work(&files)).await;
        Ok(ended.map_err(|error| Error::new(ErrorKind::Failed, format!("work on snapshots stopped: {error}")))??)
    }

    /// Runs requests side by side, and gives their results in order.
    fn all<T>(
        &self,
        requests: impl Iterator<Item = impl Future<Output = hame_store::Result<T>>>,
    ) -> hame_snapshot::Result<Vec<T>> {
        let results = self.runtime.block_on(stream::iter(requests).buffered(AT_ONCE).try_collect());
        results.map_err(|error| hame_snapshot::Error::Store(error.to_string()))
    }

    fn path(&self, id: Id) -> Path {
        let name = id.to_string();
        self.area.clone().join(&name[..2]).join(&name[2..])
    }

    fn note(&self, id: Id, is_stored: bool) -> bool {
        lock(&self.known).extend(is_stored.then_some(id));
        is_stored
    }
}

impl hame_snapshot::Store for Files {
    fn has(&self, ids: &[Id]) -> hame_snapshot::Result<Vec<bool>> {
        self.all(ids.iter().map(async |&id| {
            let is_known = lock(&self.known).contains(&id);
            Ok(is_known || self.note(id, self.objects.bucket().has(&self.path(id)).await?))
        }))
    }

    fn get(&self, ids: &[Id]) -> hame_snapshot::Result<Vec<Option<Vec<u8>>>> {
        self.all(ids.iter().map(async |&id| {
            let bytes = self.objects.bucket().get(&self.path(id)).await?;
            self.note(id, bytes.is_some());
            Ok(bytes.map(Vec::from))
        }))
    }

    fn put(&self, objects: Vec<(Id, Vec<u8>)>) -> hame_snapshot::Result<()> {
        let put =
            async |(id, bytes)| self.objects.bucket().put(&self.path(id), bytes).await.map(|()| self.note(id, true));
        self.all(objects.into_iter().map(put)).map(drop)
    }
}
