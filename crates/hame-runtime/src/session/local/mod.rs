//! The host that runs turns in this process.

mod runner;
mod running;
#[cfg_attr(not(feature = "store"), path = "no_snapshots.rs")]
mod snapshots;
mod watch;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::machine::Input;
use hame_core::state::State;
use hame_store::{Claims, Filter, Head, Summary};

#[cfg(feature = "store")]
pub use snapshots::skipped_file;

use super::controls::Control;
use super::host::{Change, Host, Turn};
use crate::event::Events;
use crate::workspace::snapshots::Snapshots;
use crate::{Error, ErrorKind, Result, Rewind, RunResult, SkippedFile};
use running::Running;
use snapshots::LocalSnapshots;

pub(super) struct LocalHost {
    store: Arc<dyn Claims>,
    running: Arc<Running>,
    snapshots: Option<Arc<LocalSnapshots>>,
}

impl LocalHost {
    /// With a `folder`, it keeps snapshots there, and other processes may share the store.
    pub fn new(store: Arc<dyn Claims>, folder: Option<&Path>) -> Self {
        let running = Arc::new(Running::new(Arc::clone(&store), folder.is_some()));
        Self { store, running, snapshots: folder.and_then(LocalSnapshots::in_store) }
    }

    /// What takes a session's snapshots, unless the store is in memory.
    pub fn snapshots(&self, head: &Head) -> Option<Arc<dyn Snapshots>> {
        self.snapshots.as_ref().map(|snapshots| snapshots.taker(head.key))
    }

    /// The input that ends the span which a dead run left open, so that what changed since is not the turn's.
    async fn seal(&self, head: &Head) -> Result<Option<Input>> {
        let Some(snapshots) = self.snapshots.as_ref().filter(|_| head.state.machine.open_span().is_some()) else {
            return Ok(None);
        };
        let end = snapshots.take_for(head, Some(head.state.alive_until)).await?;
        Ok(Some(Input::Sealed { end, latest: snapshots.take_for(head, None).await? }))
    }
}

#[async_trait]
impl Host for LocalHost {
    fn store(&self) -> Arc<dyn hame_store::Store> {
        Arc::clone(&self.store) as _
    }

    fn is_durable(&self) -> bool {
        false
    }

    async fn head(&self, id: &str) -> Result<Head> {
        Ok(self.store.head(id).await?.ok_or_else(|| hame_store::Error::NotFound(id.into()))?)
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>> {
        Ok(self.store.list(filter).await?)
    }

    async fn claim(&self, id: &str, _: Change) -> Result<Head> {
        Ok(self.store.claim(id).await?)
    }

    fn release(&self, head: &Head) -> BoxFuture<'static, ()> {
        self.store.release(head.key)
    }

    async fn delete(&self, ids: &[String]) -> Result<()> {
        self.store.delete(ids).await?;
        match &self.snapshots {
            Some(snapshots) => snapshots.collect(self.store()).await,
            None => Ok(()),
        }
    }

    async fn run(self: Arc<Self>, turn: Turn) -> Result<RunResult> {
        runner::run(self, turn).await
    }

    async fn control(&self, id: &str, control: Control) -> Result<bool> {
        self.running.control(id, control).await
    }

    async fn watch(&self, id: &str, after: Option<u64>, out: &Events) -> Result<()> {
        watch::watch(self, id, after, out).await
    }

    async fn restore_files(&self, head: &Head, _earlier: &State) -> Result<Rewind> {
        let machine = &head.state.machine;
        let mut spans = machine.spans().to_vec();
        let mut unrecorded = machine.has_gap();
        let mut rewind = Rewind::default();
        if let Some((snapshots, folder)) = self.snapshots.as_ref().zip(head.header.workspace.as_ref()) {
            if let Some(before) = machine.open_span() {
                let end = snapshots.take_for(head, Some(head.state.alive_until)).await?;
                unrecorded |= end.is_none();
                spans.extend(end.map(|end| (before.to_owned(), end)));
            }
            if !spans.is_empty() {
                rewind = snapshots.undo(folder.into(), &spans).await?;
            }
        }
        Ok(Rewind { unrecorded, ..rewind })
    }

    async fn write_files(&self, head: &Head, folder: &Path) -> Result<Vec<SkippedFile>> {
        let Some((snapshots, snapshot)) = self.snapshots.as_ref().zip(head.state.machine.snapshot()) else {
            let why = "one is taken when a tool that can change files runs in a sandbox, if the store is on disk";
            let message = format!("session {} has no snapshot of its files; {why}", head.id);
            return Err(Error::new(ErrorKind::Refused, message));
        };
        snapshots.write_out(snapshot, folder.into()).await
    }
}
