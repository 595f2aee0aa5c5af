//! The workspace snapshots of local sessions: in a store's `snapshots` folder, or else in a temporary one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use hame_core::state::State;
use hame_snapshot::{Live, LocalStore, Options, Skipped, Taken, Undo};
use hame_store::{Filter, Head, Store};
use tokio::sync::OnceCell;

use crate::workspace::snapshots::{SnapshotReader, Snapshots, Span, blocking, parse_spans, skipped_file};
use crate::{Context, Error, Result, Rewind, SkippedFile, lock};

/// How many of the files that a snapshot leaves out are named in a notice.
const NAMES_LISTED: usize = 50;

/// Opened at first use, so that sessions without a workspace never pay for it.
pub(crate) struct LocalSnapshots {
    /// `None` if they last only as long as this value.
    folder: Option<PathBuf>,
    opened: OnceCell<Arc<LocalStore>>,
}

impl LocalSnapshots {
    /// Those of the store in this folder, or of one that has none.
    pub fn new(store: Option<&Path>) -> Option<Arc<Self>> {
        Some(Arc::new(Self { folder: store.map(|store| store.join("snapshots")), opened: OnceCell::new() }))
    }

    pub fn taker(self: &Arc<Self>, key: u64) -> Arc<dyn Snapshots> {
        Arc::new(Taker { snapshots: Arc::clone(self), key, announced: Mutex::default() })
    }

    pub async fn reader(&self) -> Result<SnapshotReader> {
        Ok(SnapshotReader::new(self.store().await?))
    }

    async fn store(&self) -> Result<Arc<LocalStore>> {
        let folder = self.folder.clone();
        let open = async || -> Result<_> {
            let store = blocking(|| folder.map_or_else(temporary_store, LocalStore::open)).await??;
            Ok(Arc::new(store))
        };
        self.opened.get_or_try_init(open).await.cloned()
    }

    async fn take(&self, key: u64, folder: &Path, options: Options) -> Result<hame_snapshot::Result<Taken>> {
        let (store, folder) = (self.store().await?, folder.to_owned());
        blocking(move || store.take(&key.to_string(), &folder, &options)).await
    }

    /// A snapshot of a session's workspace without the help of its agent: as it is, or as it was at `until`.
    pub async fn take_for(&self, head: &Head, until: Option<u64>) -> Result<Option<String>> {
        let Some(folder) = &head.header.workspace else { return Ok(None) };
        let mut options = Options::new().hide(&head.header.hidden);
        if let Some(millis) = until {
            options = options.until(time_of(millis));
        }
        match self.take(head.key, folder.as_ref(), options).await? {
            Err(hame_snapshot::Error::TooBig(_)) => Ok(None),
            Err(hame_snapshot::Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            taken => Ok(Some(taken?.id.to_string())),
        }
    }

    /// Takes back `spans` in a session's workspace, which was as in the snapshot `start` before the first try. They
    /// began at `since`. Also gives the span of this work itself.
    pub async fn undo(&self, head: &Head, spans: &[Span], since: Option<u64>, start: &str) -> Result<(Rewind, Span)> {
        let folder = head.header.workspace.as_ref().map(PathBuf::from);
        let folder = folder.ok_or_else(|| Error::failed(format!("session {} has no workspace", head.id)))?;
        let (store, owner) = (self.store().await?, head.key.to_string());
        let options = Options::new().hide(&head.header.hidden);
        let undo = Undo { spans: parse_spans(spans)?, since: since.map(time_of), start: start.parse()? };
        let (report, (before, after)) = blocking(move || store.undo(&owner, &folder, &options, &undo)).await??;

        let failed = report.failed.into_iter().map(|(path, reason)| SkippedFile { path, reason });
        let rewind = Rewind {
            restored: report.restored,
            removed: report.removed,
            kept: report.kept,
            set_aside: report.set_aside,
            unrestored: report.unrestored.into_iter().map(skipped_file).chain(failed).collect(),
            unwatched: report.unwatched,
            ..Rewind::default()
        };
        Ok((rewind, (before.to_string(), after.to_string())))
    }

    /// Frees what no session of `sessions` needs, also what an earlier deletion left when it was killed.
    pub async fn collect(&self, sessions: Arc<dyn Store>) -> Result<()> {
        if !self.opened.initialized() && !self.folder.as_deref().is_some_and(Path::exists) {
            return Ok(());
        }
        let (store, runtime) = (self.store().await?, tokio::runtime::Handle::current());
        blocking(move || store.collect(|| runtime.block_on(live(sessions)))).await?
    }
}

/// hame's own folder comes first, since every sandbox hides it, and the system's temporary folder may be in memory.
fn temporary_store() -> hame_snapshot::Result<LocalStore> {
    let own = crate::Store::default_folder().ok().and_then(|home| LocalStore::temporary(&home.join("temporary")).ok());
    own.map_or_else(|| LocalStore::temporary(&std::env::temp_dir()), Ok)
}

fn time_of(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}

/// Takes the snapshots of one session, which it knows by its key since an id can be used again.
struct Taker {
    snapshots: Arc<LocalSnapshots>,
    key: u64,
    /// What this turn has been told is left out. `None` until its first snapshot.
    announced: Mutex<Option<HashSet<PathBuf>>>,
}

#[async_trait]
impl Snapshots for Taker {
    async fn take(&self, context: &Context, folder: &Path) -> Result<Option<String>> {
        let mut options = Options::new().hide(context.scope.hidden());
        if lock(&self.announced).is_none() {
            options = options.spot_check();
        }
        let mut taken = match self.snapshots.take(self.key, folder, options).await? {
            Err(error @ hame_snapshot::Error::TooBig(_)) => {
                context.notice(format!("rewind will not restore this turn's files: {error}"));
                return Ok(None);
            }
            taken => taken?,
        };
        let mut announced = lock(&self.announced);
        let announced = announced.get_or_insert_default();
        taken.dropped.retain(|file| announced.insert(file.path.clone()));
        if !taken.dropped.is_empty() {
            context.notice(left_out(&taken.dropped));
        }
        Ok(Some(taken.id.to_string()))
    }

    async fn reader(&self) -> Result<SnapshotReader> {
        self.snapshots.reader().await
    }

    fn turn_stopped(&self) {
        *lock(&self.announced) = None;
    }
}

fn left_out(dropped: &[Skipped]) -> String {
    let named = dropped.iter().take(NAMES_LISTED).map(|file| format!("{} ({})", file.path.display(), file.reason));
    let more = (dropped.len() > NAMES_LISTED).then(|| format!("and {} more", dropped.len() - NAMES_LISTED));
    format!(
        "snapshots leave these out, so rewind cannot bring them back: {}",
        named.chain(more).collect::<Vec<_>>().join(", ")
    )
}

/// The sessions, and every snapshot to which one of them can still go. What is damaged leads to none.
async fn live(store: Arc<dyn Store>) -> Result<Live> {
    let reader = Arc::clone(&store).reader();
    'afresh: loop {
        let (mut live, mut seen) = (Live::default(), HashSet::new());
        for session in store.list(&Filter::default()).await? {
            live.owners.insert(session.key.to_string());
            for snapshot in &session.header.before_rewinds {
                live.snapshots.push(snapshot.parse()?);
            }
            let mut states = match store.head(&session.id).await {
                Ok(Some(head)) => vec![head.state],
                // It was deleted meanwhile, and may have been forked first.
                Ok(None) => continue 'afresh,
                Err(hame_store::Error::Damaged(_)) => continue,
                Err(error) => return Err(error.into()),
            };
            while let Some(State { machine, journal, rewound, .. }) = states.pop() {
                let spans = machine.spans().iter().flat_map(|(before, after)| [before.as_str(), after]);
                for snapshot in spans.chain(machine.open_span()).chain(machine.snapshot()) {
                    live.snapshots.push(snapshot.parse()?);
                }
                for record in journal.before_turn.into_iter().chain(rewound.map(|rewound| rewound.later)) {
                    if !seen.insert(record) {
                        continue;
                    }
                    match reader.read(record).await.and_then(|stored| stored.verified(record)) {
                        Ok(bytes) => states.extend(serde_json::from_slice::<State>(&bytes).ok()),
                        Err(_) if store.head(&session.id).await?.is_none() => continue 'afresh,
                        Err(hame_store::Error::Damaged(_)) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
            }
        }
        return Ok(live);
    }
}
