//! The host that runs turns in this process.

mod in_flight;
#[cfg(feature = "store")]
mod past_secrets;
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
use hame_store::{Claims, Filter, Head, Summary};

pub(super) use snapshots::LocalSnapshots;

use super::controls::Control;
use super::host::{Change, Host, Turn};
use crate::event::Events;
use crate::workspace::snapshots::SnapshotReader;
use crate::{Result, RunResult};
use running::Running;

pub(super) struct LocalHost {
    store: Arc<dyn Claims>,
    running: Arc<Running>,
    pub snapshots: Option<Arc<LocalSnapshots>>,
    /// The store's own credentials.
    secrets: Vec<String>,
}

impl LocalHost {
    /// With a `folder`, it keeps snapshots there, and other processes may share the store.
    pub fn new(store: Arc<dyn Claims>, folder: Option<&Path>) -> Self {
        let running = Arc::new(Running::new(Arc::clone(&store), folder.is_some()));
        Self { store, running, snapshots: LocalSnapshots::new(folder), secrets: Vec::new() }
    }

    #[cfg(feature = "postgres")]
    pub fn with_secrets(self, secrets: Vec<String>) -> Self {
        Self { secrets, ..self }
    }

    /// The input that ends the span which a dead run left open, so that what changed since is not the turn's.
    pub async fn seal(&self, head: &Head) -> Result<Option<Input>> {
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

    fn share_secrets(&self, agent: &crate::Agent) -> Result<()> {
        self.secrets.iter().try_for_each(|secret| agent.add_secret(secret))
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

    async fn snapshots(&self, _: &Head) -> Result<Option<SnapshotReader>> {
        match &self.snapshots {
            Some(snapshots) => snapshots.reader().await.map(Some),
            None => Ok(None),
        }
    }
}
