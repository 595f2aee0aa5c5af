//! Reads the snapshots of a local or a durable session, away from the threads that must not block.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hame_core::Ref;
use hame_snapshot::{Skipped, Store};

use super::Span;
use super::report::Diff;
use crate::records::Records;
use crate::text::redact::Secrets;
use crate::workspace::secrets::{LARGEST_SETTINGS_FILE, WorkspaceSecrets, may_hold_secrets};
use crate::{Error, Result, SkippedFile};

/// Reads the snapshots in one store.
#[derive(Clone)]
pub struct SnapshotReader(Arc<dyn Store>);

impl SnapshotReader {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self(store)
    }

    /// The files that changed during `spans`, as a patch would show them.
    pub async fn changed(&self, spans: &[Span]) -> Result<Vec<PathBuf>> {
        let spans = parse_spans(spans)?;
        self.with(move |store| hame_snapshot::changed(store, &spans)).await
    }

    /// The same as a new record, for [`Input::Listed`](hame_core::machine::Input::Listed).
    pub async fn list_changed(&self, spans: &[Span], records: &Records) -> Result<Ref> {
        let changed = self.changed(spans).await?;
        Ok(records.put(&changed.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>()))
    }

    /// The files that differ between two snapshots, ignored ones included and `.git` aside.
    pub async fn differing(&self, before: &str, after: &str) -> Result<Vec<PathBuf>> {
        let span = (before.parse()?, after.parse()?);
        self.with(move |store| hame_snapshot::differing(store, span)).await
    }

    /// The patch of `spans`. It shows no value of these variables, and no secret of the workspace's.
    pub(crate) async fn diff(&self, spans: &[Span], variables: &[String], workspace: Option<&Path>) -> Result<Diff> {
        let spans = parse_spans(spans)?;
        let named = Secrets::from_variables(variables);
        let workspace = workspace.map(Path::to_owned);
        let patch = self.with(move |store| {
            let found = workspace.as_deref().map(WorkspaceSecrets::find).unwrap_or_default();
            hame_snapshot::each_version(store, &spans, LARGEST_SETTINGS_FILE, |path, bytes| found.learn(path, bytes))?;
            hame_snapshot::patch(store, &spans, |text| named.redact(text) != text || found.redact(text) != text)
        });
        let patch = patch.await?;
        Ok(Diff { patch: patch.text, left_out: patch.left_out.into_iter().map(skipped_file).collect() })
    }

    /// Adds to `secrets` those of each file that one of `snapshots` holds and the next has changed or lacks. An error
    /// comes only after the other snapshots have been searched.
    pub(crate) async fn learn_former_secrets(
        &self,
        snapshots: &[String],
        secrets: Arc<WorkspaceSecrets>,
    ) -> Result<()> {
        let ids = snapshots.iter().map(|id| Ok(id.parse()?)).collect::<Result<Vec<hame_snapshot::Id>>>()?;
        self.with(move |store| {
            let mut outcome = Ok(());
            for pair in ids.windows(2) {
                let learn = |path: &Path, bytes: &[u8]| secrets.learn(path, bytes);
                let searched = hame_snapshot::each_former_version(store, (pair[0], pair[1]), may_hold_secrets, learn);
                outcome = outcome.and(searched);
            }
            outcome
        })
        .await
    }

    /// Writes a snapshot into a new folder, and gives what it left out.
    pub async fn write_out(&self, snapshot: &str, folder: &Path) -> Result<Vec<SkippedFile>> {
        let (snapshot, folder) = (snapshot.parse()?, folder.to_owned());
        let skipped = self.with(move |store| hame_snapshot::write_out(store, snapshot, &folder)).await?;
        Ok(skipped.into_iter().map(skipped_file).collect())
    }

    /// A file of a snapshot, if it is there.
    pub(crate) async fn read_file(&self, snapshot: &str, path: &Path, limit: usize) -> Result<Option<Vec<u8>>> {
        let (snapshot, path) = (snapshot.parse()?, path.to_owned());
        self.with(move |store| hame_snapshot::read_file(store, snapshot, &path, limit as u64)).await
    }

    /// Stores a copy of a snapshot that has this file.
    pub(crate) async fn with_file(&self, snapshot: &str, path: &Path, content: Vec<u8>) -> Result<String> {
        let (snapshot, path) = (snapshot.parse()?, path.to_owned());
        Ok(self.with(move |store| hame_snapshot::with_file(store, snapshot, &path, &content)).await?.to_string())
    }

    /// Stores a copy of a snapshot that has what `upload` changed since the `earlier` one.
    pub(crate) async fn with_upload(&self, snapshot: &str, earlier: Option<&str>, upload: &str) -> Result<String> {
        let (snapshot, earlier, upload) = (snapshot.parse()?, earlier.map(str::parse).transpose()?, upload.parse()?);
        Ok(self.with(move |store| hame_snapshot::with_upload(store, snapshot, earlier, upload)).await?.to_string())
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Store) -> hame_snapshot::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = Arc::clone(&self.0);
        Ok(blocking(move || work(&*store)).await??)
    }
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::failed(format!("work on snapshots stopped: {error}")))
}

pub(crate) fn parse_spans(spans: &[Span]) -> Result<Vec<hame_snapshot::Span>> {
    spans.iter().map(|(before, after)| Ok((before.parse()?, after.parse()?))).collect()
}

pub(crate) fn skipped_file(skipped: Skipped) -> SkippedFile {
    SkippedFile { path: skipped.path, reason: skipped.reason.to_string() }
}

impl From<hame_snapshot::Error> for Error {
    fn from(error: hame_snapshot::Error) -> Self {
        use hame_snapshot::Error::{Full, Invalid, Io, TooBig};
        match error {
            Invalid(message) => Self::config(message),
            Io { ref cause, .. } if cause.kind() == std::io::ErrorKind::StorageFull => {
                Self::store(format!("{error}; the disk is full, so free some space and try again"))
            }
            Io { .. } | TooBig(_) => Self::failed(error.to_string()),
            Full(_) => Self::store(format!("{error}, then resume")),
            _ => Self::store(error.to_string()),
        }
    }
}
