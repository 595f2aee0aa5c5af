//! The workspace snapshots of a store on disk, in its `snapshots` folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use hame_core::state::State;
use hame_snapshot::{Id, Live, LocalStore, Options};
use hame_store::{Filter, Head, Store};

use crate::text::redact::Secrets;
use crate::workspace::snapshots::Snapshots;
use crate::{Context, Error, Result, Rewind, SkippedFile};

/// Opened at first use, so that sessions without a workspace never pay for it.
pub(super) struct LocalSnapshots {
    folder: PathBuf,
    opened: OnceLock<LocalStore>,
}

/// Takes the snapshots of one session, which it knows by its key since an id can be used again.
struct Taker {
    snapshots: Arc<LocalSnapshots>,
    key: u64,
}

#[async_trait]
impl Snapshots for Taker {
    async fn take(&self, context: &Context, folder: &Path) -> Result<Option<String>> {
        match self.snapshots.take(self.key, folder, context.scope.snapshot_options()).await? {
            Err(error @ hame_snapshot::Error::TooBig(_)) => {
                context.notice(format!("rewind will not restore this turn's files: {error}"));
                Ok(None)
            }
            taken => Ok(Some(taken?.to_string())),
        }
    }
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

impl LocalSnapshots {
    pub fn in_store(store: &Path) -> Option<Arc<Self>> {
        Some(Arc::new(Self { folder: store.join("snapshots"), opened: OnceLock::new() }))
    }

    pub fn taker(self: &Arc<Self>, key: u64) -> Arc<dyn Snapshots> {
        Arc::new(Taker { snapshots: Arc::clone(self), key })
    }

    /// Runs `work` where it may block.
    async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&LocalStore) -> T + Send + 'static,
    ) -> Result<T> {
        let snapshots = Arc::clone(self);
        let working = tokio::task::spawn_blocking(move || match snapshots.opened.get() {
            Some(store) => Ok(work(store)),
            None => LocalStore::open(&snapshots.folder).map(|store| work(snapshots.opened.get_or_init(|| store))),
        });
        Ok(working.await.map_err(|error| Error::failed(format!("work on snapshots stopped: {error}")))??)
    }

    async fn take(self: &Arc<Self>, key: u64, folder: &Path, options: Options) -> Result<hame_snapshot::Result<Id>> {
        let folder = folder.to_owned();
        self.with(move |store| store.take(&key.to_string(), &folder, &options)).await
    }

    /// A snapshot of a session's workspace without the help of its agent: as it is, or as it was at `until`.
    pub async fn take_for(self: &Arc<Self>, head: &Head, until: Option<u64>) -> Result<Option<String>> {
        let Some(folder) = &head.header.workspace else { return Ok(None) };
        let secrets = Secrets::from_variables(&head.header.secrets).values().clone();
        let mut options = Options::new().hide(&head.header.hidden).secrets(secrets);
        if let Some(millis) = until {
            options = options.until(SystemTime::UNIX_EPOCH + Duration::from_millis(millis));
        }
        match self.take(head.key, folder.as_ref(), options).await? {
            Err(hame_snapshot::Error::TooBig(_)) => Ok(None),
            Err(hame_snapshot::Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            taken => Ok(Some(taken?.to_string())),
        }
    }

    pub async fn undo(self: &Arc<Self>, folder: PathBuf, spans: &[(String, String)]) -> Result<Rewind> {
        let spans = spans.iter().map(|(before, after)| Ok((before.parse()?, after.parse()?)));
        let spans: Vec<(Id, Id)> = spans.collect::<hame_snapshot::Result<_>>()?;
        let report = self.with(move |store| hame_snapshot::undo(store, &folder, &spans)).await??;
        let failed = report.failed.into_iter().map(|(path, reason)| SkippedFile { path, reason });
        let unrestored = report.unrestored.into_iter().map(skipped_file).chain(failed).collect();
        let (restored, kept, unwatched) = (report.restored, report.kept, report.unwatched);
        Ok(Rewind { restored, kept, unrestored, unwatched, ..Rewind::default() })
    }

    pub async fn write_out(self: &Arc<Self>, snapshot: &str, folder: PathBuf) -> Result<Vec<SkippedFile>> {
        let snapshot = snapshot.parse()?;
        let skipped = self.with(move |store| hame_snapshot::write_out(store, snapshot, &folder)).await??;
        Ok(skipped.into_iter().map(skipped_file).collect())
    }

    /// Frees what no session of `sessions` needs, also what an earlier deletion left when it was killed.
    pub async fn collect(self: &Arc<Self>, sessions: Arc<dyn Store>) -> Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let runtime = tokio::runtime::Handle::current();
        self.with(move |store| store.collect(|| runtime.block_on(live(sessions)))).await?
    }
}

pub fn skipped_file(skipped: hame_snapshot::Skipped) -> SkippedFile {
    SkippedFile { path: skipped.path, reason: skipped.reason.to_string() }
}

/// The sessions, and every snapshot to which one of them can still rewind. What is damaged leads to none.
async fn live(store: Arc<dyn Store>) -> Result<Live> {
    let reader = Arc::clone(&store).reader();
    'afresh: loop {
        let (mut live, mut seen) = (Live::default(), HashSet::new());
        for session in store.list(&Filter::default()).await? {
            live.owners.insert(session.key.to_string());
            let mut state = match store.head(&session.id).await {
                Ok(Some(head)) => head.state,
                // It was deleted meanwhile, and may have been forked first.
                Ok(None) => continue 'afresh,
                Err(hame_store::Error::Damaged(_)) => continue,
                Err(error) => return Err(error.into()),
            };
            loop {
                let spans = state.machine.spans().iter().flat_map(|(before, after)| [before.as_str(), after]);
                for snapshot in spans.chain(state.machine.open_span()).chain(state.machine.snapshot()) {
                    live.snapshots.push(snapshot.parse()?);
                }
                let Some(earlier) = state.journal.before_turn.filter(|earlier| seen.insert(*earlier)) else { break };
                let bytes = match reader.read(earlier).await.and_then(|record| record.verified(earlier)) {
                    Ok(bytes) => bytes,
                    Err(_) if store.head(&session.id).await?.is_none() => continue 'afresh,
                    Err(hame_store::Error::Damaged(_)) => break,
                    Err(error) => return Err(error.into()),
                };
                let Ok(earlier) = serde_json::from_slice::<State>(&bytes) else { break };
                state = earlier;
            }
        }
        return Ok(live);
    }
}
