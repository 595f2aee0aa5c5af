//! The host of durable sessions, as any process has it.

mod turn;
pub(crate) mod view;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use hame_core::machine::Input;
use hame_runtime::host::{Change, Control, Cursor, Events, Host, Profile, SnapshotReader, Turn};
use hame_runtime::{Agent, Error, ErrorKind, Event, Result, RunResult, Status};
use hame_store::{Filter, Head, Header, Store, Summary, unique};

use crate::Cluster;
use crate::files::Files;
use crate::workflow::wire::Order;
use crate::writer::Writer;
use view::View;
use watch::Watch;

const READS_AT_ONCE: usize = 16;
/// How long a change waits for a turn that has stopped to let go of its worker.
const RELEASE_TIME: Duration = Duration::from_secs(15);

pub(crate) struct TemporalHost(pub Cluster);

impl TemporalHost {
    /// The session once no turn is under way.
    async fn at_rest(&self, id: &str) -> Result<View> {
        let began = Instant::now();
        loop {
            let view = View::read(&self.0, id).await?;
            if !view.head.state.is_under_way() {
                // Version 1 did not list which records are whose, and a fork or a deletion must know.
                if view.head.header.files_area.is_none() {
                    self.0.objects.discover_records(view.head.key, &view.all_payloads(&self.0).await).await?;
                }
                return Ok(view);
            }
            if view.head.state.machine.is_running() || began.elapsed() > RELEASE_TIME {
                return Err(hame_store::Error::Busy(id.into()).into());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// A head is behind while no worker has taken its turn up, and for good if its workflow was terminated.
    async fn refreshed(&self, stored: Summary) -> Result<Summary> {
        if !matches!(stored.status, Status::New | Status::Running) {
            return Ok(stored);
        }
        match self.head(&stored.id).await {
            Ok(head) => Ok(head.summary()),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Store) => Ok(stored),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl Host for TemporalHost {
    fn store(&self) -> Arc<dyn Store> {
        Arc::clone(&self.0.objects) as _
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn describe(&self, id: &str, agent: &Agent, header: &mut Header) -> Result<()> {
        let name = Profile::of(agent)?.name;
        match &header.agent {
            Some(stored) if *stored != name => {
                let problem = format!("session {id} belongs to the agent {stored:?}, not {name:?}");
                return Err(Error::new(ErrorKind::Refused, format!("{problem}; choose another id")));
            }
            Some(_) => {}
            None => {
                header.agent = Some(name);
                header.generation = Some(unique());
                header.files_area = Some(unique());
            }
        }
        header.harness = agent.digests();
        header.restrictions = serde_json::json!(agent.restrictions());
        Ok(())
    }

    fn share_secrets(&self, agent: &Agent) -> Result<()> {
        self.0.hide_secrets_from(agent)
    }

    async fn upload(&self, session: &hame_runtime::Session, head: &Head) -> Result<Option<String>> {
        let executor = hame_runtime::host::client_executor(session, head, Writer::new(&self.0.objects, head).records)?;
        let Some(folder) = executor.folder() else { return Ok(None) };
        Files::new(&self.0.objects, &head.header).take(folder.into(), executor.upload_options().await).await.map(Some)
    }

    async fn head(&self, id: &str) -> Result<Head> {
        Ok(View::read(&self.0, id).await?.head)
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>> {
        let whatever_status = Filter { status: None, after: None, limit: None, ..filter.clone() };
        let stored = self.0.objects.list(&whatever_status).await?;
        let reading = stream::iter(stored).map(|summary| self.refreshed(summary)).buffer_unordered(READS_AT_ONCE);
        Ok(filter.page(reading.try_collect().await?)?)
    }

    async fn claim(&self, id: &str, change: Change) -> Result<Head> {
        if change == Change::Description {
            return self.head(id).await;
        }
        let mut head = self.at_rest(id).await?.head;
        head.header.generation = Some(unique());
        Ok(head)
    }

    fn release(&self, _: &Head) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    async fn delete(&self, ids: &[String]) -> Result<()> {
        for id in ids {
            match self.at_rest(id).await {
                // It is damaged.
                Err(error) if error.kind() == ErrorKind::Store => {}
                at_rest => drop(at_rest?),
            }
        }
        for id in ids {
            self.0.terminate(id, None, "the session was deleted").await?;
        }
        Ok(self.0.objects.delete(ids).await?)
    }

    async fn run(self: Arc<Self>, turn: Turn) -> Result<RunResult> {
        turn::run(&self.0, turn).await
    }

    async fn control(&self, id: &str, control: Control) -> Result<bool> {
        let head = self.head(id).await?;
        if !head.state.machine.is_running() {
            return Ok(false);
        }
        let Control::Steer(message) = control else { return self.0.send_cancel(id, None).await.map(|()| true) };
        let writer = Writer::new(&self.0.objects, &head);
        let input = Input::Steer { prompt: writer.records.put_prompt(&message) };
        writer.save().await?;
        match turn::send(&self.0, id, &Order { id: unique(), input }).await {
            Ok(Ok(was_open)) => Ok(was_open),
            Ok(Err(status)) => Err(self.0.failure(format_args!("no worker took the message: {}", status.message()))),
            Err(error) if error.kind() == ErrorKind::Refused => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn watch(&self, id: &str, after: Option<u64>, out: &Events) -> Result<()> {
        let mut view = View::read(&self.0, id).await?;
        let records = Writer::new(&self.0.objects, &view.head).records;
        let mut cursor = Cursor::new(&view.head, Arc::clone(&records), after);
        let last = match cursor.read(&view.head.state.journal, out).await? {
            Some(result) => Some(result),
            None if view.head.state.is_under_way() => {
                Some(Watch::new(&self.0, &view.head, records, out, None).follow(&mut view, cursor, None).await?)
            }
            None => cursor.unstored_end(&view.head).await?,
        };
        if let Some(result) = last {
            out.send(Event::Finished(result)).await;
        }
        Ok(())
    }

    async fn snapshots(&self, head: &Head) -> Result<Option<SnapshotReader>> {
        Ok(Some(Files::new(&self.0.objects, &head.header).reader()))
    }
}
