//! Where sessions are kept: in memory, or in SQLite.

mod backend;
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
use std::time::SystemTime;

use serde_json::Value;

pub use backend::Header;
pub(crate) use backend::{Backend, Claim, Commit, Row, State};
pub use rewind::{Rewind, SkippedFile};
#[cfg(feature = "store")]
pub use vault::skipped_file;

use crate::records::{Records, Shelf};
use crate::session::history;
use crate::workspace::snapshots::Snapshots;
use crate::{Error, ErrorKind, History, Result, Status};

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
    pub(crate) origin: Value,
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
        Claim::take(&self.backend, id, create).await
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
