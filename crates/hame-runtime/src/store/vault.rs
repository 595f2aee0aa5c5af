//! The workspace snapshots of a store on disk, in its `snapshots` folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use hame_snapshot::{Id, Live, LocalStore, Options};

use super::{Rewind, Row, SkippedFile, State, Store};
use crate::text::redact::Secrets;
use crate::workspace::snapshots::Snapshots;
use crate::{Context, Error, Result};

/// Opened at first use, so that sessions without a workspace never pay for it.
pub(super) struct Vault {
    folder: PathBuf,
    opened: OnceLock<LocalStore>,
}

/// Takes the snapshots of one session, which it knows by its key since an id can be used again.
struct Taker {
    vault: Arc<Vault>,
    key: u64,
}

#[async_trait]
impl Snapshots for Taker {
    async fn take(&self, context: &Context, folder: &Path) -> Result<Option<String>> {
        match self.vault.take(self.key, folder, context.scope.snapshot_options()).await? {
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

impl Vault {
    pub fn new(store: &Path) -> Arc<Self> {
        Arc::new(Self { folder: store.join("snapshots"), opened: OnceLock::new() })
    }

    pub fn taker(self: &Arc<Self>, key: u64) -> Arc<dyn Snapshots> {
        Arc::new(Taker { vault: Arc::clone(self), key })
    }

    /// Runs `work` where it may block.
    async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&LocalStore) -> T + Send + 'static,
    ) -> Result<T> {
        let vault = Arc::clone(self);
        let working = tokio::task::spawn_blocking(move || match vault.opened.get() {
            Some(store) => Ok(work(store)),
            None => LocalStore::open(&vault.folder).map(|store| work(vault.opened.get_or_init(|| store))),
        });
        Ok(working.await.map_err(|error| Error::failed(format!("work on snapshots stopped: {error}")))??)
    }

    async fn take(self: &Arc<Self>, key: u64, folder: &Path, options: Options) -> Result<hame_snapshot::Result<Id>> {
        let folder = folder.to_owned();
        self.with(move |store| store.take(&key.to_string(), &folder, &options)).await
    }

    /// A snapshot of a session's workspace without the help of its agent: as it is, or as it was at `until`.
    pub async fn take_for(self: &Arc<Self>, row: &Row, until: Option<u64>) -> Result<Option<String>> {
        let Some(folder) = &row.header.workspace else { return Ok(None) };
        let secrets = Secrets::from_variables(&row.header.secrets).values().clone();
        let mut options = Options::new().hide(&row.header.hidden).secrets(secrets);
        if let Some(millis) = until {
            options = options.until(SystemTime::UNIX_EPOCH + Duration::from_millis(millis));
        }
        match self.take(row.next.writer, folder.as_ref(), options).await? {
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
    pub async fn collect(self: &Arc<Self>, sessions: &Store) -> Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let (sessions, runtime) = (sessions.clone(), tokio::runtime::Handle::current());
        self.with(move |store| store.collect(|| runtime.block_on(live(&sessions)))).await?
    }
}

pub fn skipped_file(skipped: hame_snapshot::Skipped) -> SkippedFile {
    SkippedFile { path: skipped.path, reason: skipped.reason.to_string() }
}

/// The sessions, and every snapshot to which one of them can still rewind.
async fn live(store: &Store) -> Result<Live> {
    'afresh: loop {
        let (mut live, mut seen) = (Live::default(), HashSet::new());
        for row in store.backend.rows().await? {
            live.owners.insert(row.next.writer.to_string());
            let (records, mut state) = (store.records(&row), row.state);
            loop {
                let spans = state.machine.spans().iter().flat_map(|(before, after)| [before.as_str(), after]);
                for snapshot in spans.chain(state.machine.open_span()).chain(state.machine.snapshot()) {
                    live.snapshots.push(snapshot.parse()?);
                }
                let Some(earlier) = state.before_turn.filter(|earlier| seen.insert(*earlier)) else { break };
                state = match records.get::<State>(earlier).await {
                    Ok(state) => state,
                    // It was deleted meanwhile, and may have been forked first.
                    Err(_) if store.backend.row(&row.id).await?.is_none() => continue 'afresh,
                    Err(error) => return Err(error),
                };
            }
        }
        return Ok(live);
    }
}
