//! One test's agent, store and workspace on the shared server.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hame_core::Risk;
use hame_core::message::Reply;
use hame_core::rules::Permissions;
use hame_models::ScriptedModel;
use hame_runtime::{Agent, Event, Harness, Result, Run, RunResult, Session, Tool};
use hame_sandbox::Unconfined;
use hame_temporal::{Cluster, Worker};
use serde_json::{Value, json};
use tempfile::TempDir;
use temporalio_client::{Client, ClientOptions, ConnectionOptions, Url, WorkflowExecutionInfo};
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use crate::server::Temporal;

/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub cluster: Cluster,
    pub agent: Agent,
    pub harness: Harness,
    pub model: ScriptedModel,
    /// The tool `slow` says that it has begun, and then waits for a permit.
    pub permits: Arc<Semaphore>,
    runs: Arc<AtomicUsize>,
    pub server: Arc<Temporal>,
    folder: TempDir,
}

/// A worker in this process. Dropping it is like its death, but that Temporal hears of it at once.
pub struct Working {
    /// The worker drops what it is sent, which tells that it has heard.
    stop: Option<oneshot::Sender<oneshot::Sender<()>>>,
    task: JoinHandle<Result<()>>,
}

impl Rig {
    pub async fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::in_folder(tempfile::tempdir().unwrap(), replies).await
    }

    pub async fn in_folder(folder: TempDir, replies: impl IntoIterator<Item = Reply>) -> Self {
        let (server, workspace) = (Temporal::shared(), folder.path().join("workspace"));
        fs::create_dir(&workspace).unwrap();
        let cluster = connect(&server, folder.path().join("store")).await.unwrap();
        let (permits, runs) = (Arc::new(Semaphore::new(0)), Arc::new(AtomicUsize::new(0)));
        let (waited, counted) = (Arc::clone(&permits), Arc::clone(&runs));
        let slow = Tool::with_schema("slow", "Takes a while.", json!({"type": "object"}), move |context, _| {
            let waited = Arc::clone(&waited);
            counted.fetch_add(1, Ordering::SeqCst);
            async move {
                context.notice("slow has begun");
                waited.acquire().await?.forget();
                Ok("finished")
            }
        });
        let whose = Tool::with_schema("whose", "Says whose.", json!({"type": "object"}), async |context, _| {
            Ok(format!("{} {:?}", context.context(), context.deps::<String>()))
        });
        let permissions = Permissions::new().allow(["*"]).ask(["bash(cat *)"]);
        let harness = Harness::new().sandbox(Unconfined::new(workspace)).permissions(permissions);
        let (harness, model) = (harness.tool(slow).tool(whose.risk(Risk::Read)), ScriptedModel::new(replies));
        let agent = Agent::with_model(model.clone()).name(Session::generate_id()).harness(harness.clone());
        Self { cluster, agent, harness, model, permits, runs, server, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn worker(&self) -> Working {
        Working::start(self.cluster.worker(&self.agent))
    }

    pub async fn session(&self) -> Session {
        self.cluster.session(&self.agent).open().await.unwrap()
    }

    /// The history of each run of a session's workflow, in order.
    pub async fn histories(&self, session: &str) -> Vec<History> {
        let server = ConnectionOptions::new(Url::parse(&format!("http://{}", self.server.address)).unwrap());
        let client = Client::connect(server.build(), ClientOptions::new("default").build()).await.unwrap();
        let (mut histories, mut run) = (Vec::new(), Some(String::new()));
        while let Some(this) = run.take() {
            let named =
                WorkflowExecutionInfo::builder().namespace("default".to_owned()).workflow_id(format!("hame/{session}"));
            let workflow = named.maybe_run_id(Some(this)).build().bind_untyped(client.clone());
            let events = workflow.fetch_history(Default::default()).into_events().await.unwrap();
            if let Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) = &events[0].attributes {
                run = Some(started.continued_execution_run_id.clone()).filter(|earlier| !earlier.is_empty());
            }
            histories.insert(0, History { events });
        }
        histories
    }

    /// How often `slow` has begun.
    pub fn slow_runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }

    /// The results in the model's last request.
    pub fn results(&self) -> Vec<String> {
        self.model.requests().last().unwrap().results().into_iter().map(Into::into).collect()
    }

    /// Whether the model's last request had these words in some message.
    pub fn was_told(&self, words: &str) -> bool {
        self.model.requests().last().unwrap().messages.iter().any(|message| message.text().contains(words))
    }
}

impl Working {
    pub fn start(worker: Worker) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self { stop: Some(stop), task: tokio::spawn(worker.run_until(async { drop(stopped.await) })) }
    }

    /// Ends once the worker declines new work: its task goes from the stop to that without yielding this thread.
    pub async fn begin_to_drain(&mut self) {
        let Some(stop) = self.stop.take() else { return };
        let (receipt, received) = oneshot::channel();
        _ = stop.send(receipt);
        _ = soon(received).await;
    }

    pub async fn drained(mut self) {
        self.begin_to_drain().await;
        soon(&mut self.task).await.unwrap().unwrap();
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn connect(server: &Temporal, store: PathBuf) -> Result<Cluster> {
    Cluster::builder().address(&server.address).namespace("default").store(store.to_str().unwrap()).connect().await
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it took too long")
}

/// The result of a run that must not fail.
pub async fn ended(run: Run) -> RunResult {
    soon(run).await.unwrap()
}

/// Reads events up to a notice with these words.
pub async fn notice(run: &mut Run, words: &str) {
    let mut seen = Vec::new();
    loop {
        match soon(run.next()).await {
            Some(Event::Notice { message, .. }) if message.contains(words) => return,
            Some(event) => seen.push(event),
            None => panic!("no notice of {words:?} in {seen:#?}"),
        }
    }
}

pub fn bash(command: &str) -> Reply {
    Reply::call("bash", json!({"command": command}))
}

pub fn call(tool: &str) -> Reply {
    Reply::call(tool, Value::Object(Default::default()))
}
