//! What a store keeps of each session, and what it asks of the memory or the database that holds it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use hame_core::Ref;
use hame_core::machine::Machine;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::SessionInfo;
use crate::executor::status_of;
use crate::records::{Records, Shelf};
use crate::{Result, Status};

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
    pub(super) async fn take(backend: &Arc<dyn Backend>, id: &str, create: bool) -> Result<Self> {
        Ok(Self { row: backend.claim(id, create).await?, backend: Arc::clone(backend), released: false })
    }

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

impl Row {
    pub(super) fn status(&self) -> Status {
        match status_of(&self.state.machine) {
            Status::Running if !self.owned => Status::Interrupted,
            status => status,
        }
    }

    pub(super) fn into_info(self) -> SessionInfo {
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
