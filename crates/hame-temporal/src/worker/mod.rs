//! A process that runs an agent's sessions.

mod activities;
mod emitted;
mod folder;
mod lease;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use hame_runtime::host::Deps;
use hame_runtime::{Agent, Error, ErrorKind, Result};
use serde_json::Value;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::runtime::{PollerBehavior, RuntimeOptions};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::sync::oneshot;

pub(crate) use activities::Activities;

use crate::Cluster;
use crate::workflow::SessionWorkflow;
use activities::Shared;

/// How many sessions it restores side by side. The others wait in Temporal's queue, for any worker.
const RESTORES: usize = 8;
/// The most work that one session has in flight, but for nested subagents.
const WORK_PER_SESSION: usize = 32;
const WORKFLOW_TASKS: usize = 64;
/// How long an idle worker's workflows wait for it before any other may take them.
const STICKY_TIME: Duration = Duration::from_secs(2);
/// Half of the silence after which a worker counts as lost. Temporal Cloud bills each heartbeat, and a cancel needs
/// none, since it ends the lease.
const HEARTBEAT: Duration = Duration::from_secs(5);
const LAST_WORDS: Duration = Duration::from_secs(5);

type AddDeps = Box<dyn Fn(&mut Deps, &str, &Value) + Send + Sync>;

/// Runs the sessions of one agent, from the task queue of its name.
///
/// Each running session has a private copy of its workspace in the system's temporary folder.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    cluster: Cluster,
    agent: Agent,
    max_sessions: usize,
    drain_time: Duration,
    deps: Vec<AddDeps>,
}

impl Worker {
    pub(crate) fn new(cluster: Cluster, agent: Agent) -> Self {
        Self { cluster, agent, max_sessions: 32, drain_time: Duration::from_secs(300), deps: Vec::new() }
    }

    /// Sets how many sessions it runs at once. One that is idle or waits for a person does not count. The default is 32.
    pub fn max_sessions(mut self, count: usize) -> Self {
        self.max_sessions = count;
        self
    }

    /// Sets how long running calls may take once it has been told to stop. The default is five minutes.
    pub fn drain_time(mut self, time: Duration) -> Self {
        self.drain_time = time;
        self
    }

    /// Gives each session a live object, which its tools, hooks and policies find by its type. `make` gets the
    /// session's id and its stored context, each time that the session comes to this worker.
    pub fn deps<T: Any + Send + Sync>(mut self, make: impl Fn(&str, &Value) -> T + Send + Sync + 'static) -> Self {
        self.deps.push(Box::new(move |deps, session, context| deps.insert(make(session, context))));
        self
    }

    /// Works until `stop` ends, and then drains: running calls finish, and each session moves to another worker with
    /// all of its files. Dropping this future ends running calls at once, as if the process had died.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        if !(1..=100_000).contains(&self.max_sessions) {
            return Err(Error::new(ErrorKind::Config, "a worker's limit on sessions must be from 1 to 100,000"));
        }
        self.agent.check()?;
        self.cluster.hide_secrets_from(&self.agent)?;
        let (cluster, drain_time) = (self.cluster.clone(), self.drain_time);
        let shared = Arc::new(Shared::new(self)?);
        let _dying = shared.dead.clone().drop_guard();

        // Temporal's worker is not `Send`, so it gets a thread. The activities that it starts run on the caller's runtime.
        let (runtime, (report, mut polling)) = (tokio::runtime::Handle::current(), oneshot::channel());
        let polled = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("hame-worker".into());
        let started = thread.spawn(move || report.send(poll_on(&runtime, polled)));
        started.map_err(|error| Error::new(ErrorKind::Failed, format!("the worker cannot start: {error}")))?;

        let working = async {
            tokio::select! {
                () = stop => {}
                never = shared.expire_leases() => match never {},
            }
            let _ = tokio::time::timeout(drain_time, shared.drain()).await;
        };
        let failure = tokio::select! {
            () = working => None,
            ended = &mut polling => Some(ended.ok().and_then(|it| it.err()).unwrap_or("it ended by itself".into())),
        };
        shared.close().await;
        match failure {
            Some(why) => Err(cluster.failure(format_args!("the worker stopped: {why}"))),
            None => {
                let _ = polling.await;
                Ok(())
            }
        }
    }
}

/// Not generic and not async, so that Temporal's worker is compiled here rather than in the caller's crate.
fn poll_on(runtime: &tokio::runtime::Handle, shared: Arc<Shared>) -> Result<(), String> {
    runtime.block_on(poll(shared)).map_err(|error| error.to_string())
}

/// Polls the agent's queue and this worker's own, until the worker is dead.
async fn poll(shared: Arc<Shared>) -> Result<(), Box<dyn std::error::Error>> {
    let settings = &shared.settings;
    let options = RuntimeOptions::builder().heartbeat_interval(None).disable_environment_info(true).build()?;
    let runtime = Runtime::from_current_tokio(options)?;
    let options = |queue: &str, activities, pollers| {
        let slots = FixedSizeSlotSupplier::new;
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(slots(WORKFLOW_TASKS))
            .activity_task_slot_supplier(slots(activities))
            .local_activity_task_slot_supplier(slots(1))
            .nexus_task_slot_supplier(slots(1));
        WorkerOptions::new(queue)
            .deployment_options(WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").into()))
            .tuner(tuner.build())
            .sticky_queue_schedule_to_start_timeout(STICKY_TIME)
            .max_heartbeat_throttle_interval(HEARTBEAT / 2)
            // A paused worker swallows a task with each open poll, so the shared queue gets one poll of each kind.
            .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(5))
            .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(pollers))
            .register_activities(Activities(Arc::clone(&shared)))
            .build()
    };
    let mut common = options(&shared.profile.name, RESTORES, 1);
    common.register_workflow::<SessionWorkflow>()?;
    let own = options(&shared.queue, settings.max_sessions * WORK_PER_SESSION, 8);
    let start = |options| temporalio_sdk::Worker::new(&runtime, settings.cluster.client.clone(), options);
    let (mut common, mut own) = (start(common)?, start(own)?);

    let (stop_common, stop_own) = (common.shutdown_handle(), own.shutdown_handle());
    let stopping = async {
        shared.dead.cancelled().await;
        stop_common();
        stop_own();
        tokio::time::sleep(LAST_WORDS).await;
    };
    tokio::select! {
        ended = async { tokio::try_join!(common.run(), own.run()) } => drop(ended?),
        () = stopping => {}
    }
    Ok(())
}
