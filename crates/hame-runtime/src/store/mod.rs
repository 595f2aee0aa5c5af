//! Where sessions are kept: in memory, or in SQLite.

#[cfg(feature = "store")]
mod database;
mod memory;
#[cfg(feature = "store")]
mod owner;
mod rewind;
#[cfg(feature = "store")]
mod sqlite;
#[cfg_attr(not(feature = "store"), path = "no_vault.rs")]
mod vault;
#[cfg(feature = "store")]
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use hame_core::Ref;
use hame_core::machine::Machine;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use rewind::{Rewind, SkippedFile};
#[cfg(feature = "store")]
pub use vault::skipped_file;

use crate::executor::status_of;
use crate::records::{Records, Shelf};
use crate::snapshots::Snapshots;
use crate::{Error, ErrorKind, History, Result, Status, history};

const LONGEST_ID: usize = 200;

/// Where sessions are kept. Clones share them.
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    folder: Option<Arc<Path>>,
    vault: Option<Arc<vault::Vault>>,
}

/// What is known of a session without reading its messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: String,
    /// Where it stands.
    pub status: Status,
    /// The start of its first prompt.
    pub title: String,
    /// How many turns have begun.
    pub turns: u64,
    /// When it was made.
    pub created: SystemTime,
    /// When it last changed.
    pub updated: SystemTime,
    /// Its stored context, which the model never sees.
    pub context: Value,
    /// The folder in which it last worked.
    pub workspace: Option<PathBuf>,
    /// What the command line remembers of it.
    #[doc(hidden)]
    pub origin: Value,
}

/// What seldom changes of a session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub created: u64,
    pub title: String,
    pub context: Value,
    pub workspace: Option<String>,
    /// What its snapshots leave out, for one that must be taken without its agent.
    pub hidden: Vec<String>,
    /// The variables whose values its snapshots leave out, for the same purpose.
    pub secrets: Vec<String>,
    /// The digest of the `setup` that has run, and of the folder in which it did.
    pub set_up: Option<u64>,
    pub origin: Value,
}

/// What is saved with each input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub machine: Machine,
    /// The latest [`JournalEntry`](crate::records::JournalEntry).
    pub journal: Option<Ref>,
    /// The `State` from just before the last turn, to which a rewind goes back.
    pub before_turn: Option<Ref>,
    /// If the run dies, what changes in the workspace after this time is not its doing. In milliseconds since 1970.
    pub alive_until: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub id: String,
    /// The name of its next record. Its `writer` is the session's key.
    pub next: Ref,
    pub header: Header,
    pub state: State,
    pub updated: u64,
    /// Whether a living process has claimed it.
    pub owned: bool,
}

/// All that one input adds. It is stored whole or not at all.
pub(crate) struct Commit<'a> {
    pub next: Ref,
    pub records: Vec<(Ref, Arc<[u8]>)>,
    pub state: &'a State,
    pub header: Option<&'a Header>,
    /// It must outlast a power cut, not only the process.
    #[cfg_attr(not(feature = "store"), allow(dead_code))]
    pub flush: bool,
}

#[async_trait]
pub(crate) trait Backend: Shelf {
    async fn row(&self, id: &str) -> Result<Option<Row>>;

    async fn rows(&self) -> Result<Vec<Row>>;

    /// Makes the caller the session's one writer, first making the session if `create` allows.
    async fn claim(&self, id: &str, create: bool) -> Result<Row>;

    async fn commit(&self, commit: Commit<'_>) -> Result<()>;

    /// Gives a claim up at once for this process. Other processes see it when the future ends, which need not be awaited.
    fn release(&self, key: u64) -> futures_util::future::BoxFuture<'static, ()>;

    /// Makes a session that shares the records of a claimed one.
    async fn fork(&self, row: &Row, id: &str) -> Result<()>;

    /// Removes a claimed session, and the records that no fork shares.
    async fn delete(&self, row: &Row) -> Result<()>;
}

/// The right to write one session. Dropping it gives it up.
pub(crate) struct Claim {
    backend: Arc<dyn Backend>,
    pub row: Row,
    released: bool,
}

impl Claim {
    pub async fn commit(&mut self, records: &Records, header_changed: bool, flush: bool) -> Result<()> {
        let (next, header) = (records.next(), header_changed.then_some(&self.row.header));
        self.backend.commit(Commit { next, records: records.unsaved(), state: &self.row.state, header, flush }).await?;
        records.saved(next.number);
        self.row.next = next;
        Ok(())
    }

    pub async fn release(mut self) {
        self.released = true;
        self.backend.release(self.row.next.writer).await;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.released {
            drop(self.backend.release(self.row.next.writer));
        }
    }
}

impl Store {
    /// Sessions that last as long as the store.
    pub fn memory() -> Self {
        Self { backend: Arc::new(memory::Memory::default()), folder: None, vault: None }
    }

    /// The sessions in this folder, which is made if it is missing. Any number of processes can share it.
    #[cfg(feature = "store")]
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let unusable = |error| Error::store(format!("{} cannot hold a store: {error}", folder.as_ref().display()));
        let folder = std::path::absolute(&folder).map_err(unusable)?;
        let backend = Arc::new(sqlite::Sqlite::open(&folder)?);
        Ok(Self { backend, vault: Some(vault::Vault::new(&folder)), folder: Some(folder.into()) })
    }

    /// Where the command line keeps its state: `HAME_HOME`, or else `hame` in the platform's data folder.
    pub fn default_folder() -> Result<PathBuf> {
        let named = std::env::var_os("HAME_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let folder = named.or_else(|| Some(dirs::data_dir()?.join("hame"))).and_then(|it| std::path::absolute(it).ok());
        folder.ok_or_else(|| Error::config("there is no home folder to keep hame's state in; set HAME_HOME"))
    }

    /// Its folder, unless it is in memory.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The sessions that have this status, or all of them; the latest first.
    pub async fn sessions(&self, status: impl Into<Option<Status>>) -> Result<Vec<SessionInfo>> {
        let status = status.into();
        let mut rows = self.backend.rows().await?;
        rows.sort_by_key(|row| std::cmp::Reverse((row.updated, row.next.writer)));
        Ok(rows.into_iter().map(Row::into_info).filter(|info| status.is_none_or(|it| it == info.status)).collect())
    }

    /// What is known of one session.
    pub async fn info(&self, id: &str) -> Result<SessionInfo> {
        Ok(self.row(id).await?.into_info())
    }

    /// One session whole, with uncut results.
    pub async fn history(&self, id: &str) -> Result<History> {
        let row = self.row(id).await?;
        let mut history = history::read(&self.records(&row), &row.state.machine, id).await?;
        history.last_turn.status = row.status();
        Ok(history)
    }

    /// Makes a session that goes on from where another stands. It copies nothing, and shares the workspace.
    pub async fn fork(&self, id: &str, new_id: &str) -> Result<()> {
        check_id(new_id)?;
        let claim = self.claim(id, false).await?;
        self.backend.fork(&claim.row, new_id).await?;
        claim.release().await;
        Ok(())
    }

    /// Removes a session, and frees the space that only it used.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let claim = self.claim(id, false).await?;
        self.backend.delete(&claim.row).await?;
        match &self.vault {
            Some(vault) => vault.collect(self).await,
            None => Ok(()),
        }
    }

    /// What takes a session's snapshots, unless the store is in memory.
    pub(crate) fn snapshots(&self, row: &Row) -> Option<Arc<dyn Snapshots>> {
        self.vault.as_ref().map(|vault| vault.taker(row.next.writer))
    }

    pub(crate) async fn row(&self, id: &str) -> Result<Row> {
        self.backend.row(id).await?.ok_or_else(|| not_found(id))
    }

    pub(crate) async fn claim(&self, id: &str, create: bool) -> Result<Claim> {
        check_id(id)?;
        Ok(Claim { row: self.backend.claim(id, create).await?, backend: Arc::clone(&self.backend), released: false })
    }

    pub(crate) fn records(&self, row: &Row) -> Records {
        Records::new(Arc::clone(&self.backend) as Arc<dyn Shelf>, row.next)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("folder", &self.folder).finish()
    }
}

impl Row {
    fn status(&self) -> Status {
        match status_of(&self.state.machine) {
            Status::Running if !self.owned => Status::Interrupted,
            status => status,
        }
    }

    fn into_info(self) -> SessionInfo {
        let status = self.status();
        SessionInfo { status, ..self.header.into_info(self.id, &self.state.machine, self.updated) }
    }
}

impl Header {
    pub fn into_info(self, id: String, machine: &Machine, updated: u64) -> SessionInfo {
        let time = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        let (status, turns) = (status_of(machine), machine.turns());
        let Header { created, title, context, workspace, origin, .. } = self;
        let (created, updated, workspace) = (time(created), time(updated), workspace.map(PathBuf::from));
        SessionInfo { id, status, title, turns, created, updated, context, workspace, origin }
    }
}

/// Whether `id` can name a session.
pub fn check_id(id: &str) -> Result<()> {
    if id.is_empty() || id.len() > LONGEST_ID || id.chars().any(char::is_control) {
        return Err(Error::config(format!(
            "a session's id must be 1 to {LONGEST_ID} bytes, with no control character"
        )));
    }
    Ok(())
}

pub fn not_found(id: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no session {id:?}"))
}

pub fn busy(id: &str) -> Error {
    Error::new(ErrorKind::Busy, format!("session {id} is in use by another run; wait for it to end, or cancel it"))
}

fn taken(id: &str) -> Error {
    Error::new(ErrorKind::Refused, format!("there is already a session {id:?}; choose another id"))
}
