//! The three activities, and the leases that one worker holds.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use hame_core::machine::Plan;
use hame_runtime::{Error, ErrorKind, Result, driver};
use temporalio_client::ActivityIdentifier;
use temporalio_client::errors::AsyncActivityError;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::folder::Folder;
use super::lease::Lease;
use super::{HEARTBEAT, Worker};
use crate::lock;
use crate::workflow::wire::{Job, Move, Report, Task};

/// A running turn always has work, so a lease that has had none for this long has been given up by its workflow.
const LEASE_TIME: Duration = Duration::from_secs(45);
/// How long a session waits at a full worker before it is offered to the others again.
const WAIT_FOR_PLACE: Duration = Duration::from_secs(1);
/// So many workers lost over the same work means that the work is what kills them.
const MOST_LOSSES: u32 = 10;
/// So many failed attempts to acquire, ending in a failed restore, end the turn.
const MOST_RESTORES: u32 = 10;

/// What the activities of one worker share.
pub(super) struct Host {
    pub settings: Worker,
    /// The task queue that only this worker polls.
    pub queue: String,
    /// It ends all work at once.
    pub dead: CancellationToken,
    draining: CancellationToken,
    plan: Plan,
    harness: BTreeMap<String, u64>,
    places: Arc<Semaphore>,
    leases: Mutex<HashMap<u64, Arc<Lease>>>,
    folder: Folder,
}

pub struct Activities(pub(super) Arc<Host>);

#[activities]
impl Activities {
    #[activity(name = "acquire")]
    pub async fn acquire(self: Arc<Self>, ctx: ActivityContext, job: Job) -> Result<Report, ActivityError> {
        self.0.run(&ctx, job).await
    }

    #[activity(name = "perform")]
    pub async fn perform(self: Arc<Self>, ctx: ActivityContext, job: Job) -> Result<Report, ActivityError> {
        self.0.run(&ctx, job).await
    }

    #[activity(name = "release")]
    pub async fn release(self: Arc<Self>, ctx: ActivityContext, job: Job) -> Result<Report, ActivityError> {
        self.0.run(&ctx, job).await
    }
}

impl Host {
    pub fn new(settings: Worker) -> Result<Self> {
        let unusable = |error| {
            let message = format!("the worker has no folder for its workspaces: {error}; check TMPDIR");
            Error::new(ErrorKind::Failed, message)
        };
        Ok(Self {
            queue: format!("{}@{}", driver::name(&settings.agent), hame_runtime::random_id()),
            dead: CancellationToken::new(),
            draining: CancellationToken::new(),
            plan: driver::plan(&settings.agent)?,
            harness: driver::fingerprint(&settings.agent)?,
            places: Arc::new(Semaphore::new(settings.max_sessions)),
            leases: Mutex::default(),
            folder: Folder::new().map_err(unusable)?,
            settings,
        })
    }

    /// Does a job while its heart beats, unless Temporal says that it is no longer wanted.
    async fn run(&self, ctx: &ActivityContext, job: Job) -> Result<Report, ActivityError> {
        let beating = async {
            loop {
                tokio::time::sleep(HEARTBEAT / 2).await;
                let _ = ctx.record_heartbeat(()).await;
            }
        };
        tokio::select! {
            biased;
            report = Box::pin(self.work(ctx, job)) => Ok(report?),
            () = ctx.cancelled() => Err(ActivityError::cancelled()),
            () = self.dead.cancelled() => Err(failed("the worker has stopped").into()),
            () = beating => unreachable!("it beats for ever"),
        }
    }

    async fn work(&self, ctx: &ActivityContext, job: Job) -> Result<Report> {
        match job.task {
            Task::Acquire { session, moved, losses } => {
                let lease = self.admit(&session).await?;
                self.settle_in(lease, job.files.as_deref(), moved, losses, ctx.info().attempt).await
            }
            Task::Perform { lease, ticket, work } => {
                let Some(lease) = lock(&self.leases).get(&lease).cloned() else { return Ok(Report::Expired) };
                if self.draining.is_cancelled() {
                    return Ok(Report::Declined);
                }
                if !work.is_repeatable() && !self.is_still_ours(ctx).await {
                    return Ok(Report::Expired);
                }
                lease.perform(ticket, *work).await
            }
            Task::Release { lease, stopped } => {
                let Some(lease) = lock(&self.leases).remove(&lease) else { return Ok(Report::Expired) };
                lease.release(stopped.as_deref()).await
            }
        }
    }

    /// Asks the server, since a worker that was paused may hold a task that has long been given up for lost.
    async fn is_still_ours(&self, ctx: &ActivityContext) -> bool {
        let token = ActivityIdentifier::from_task_token(ctx.info().task_token.clone().into());
        let activity = self.settings.cluster.client.get_async_activity_handle(token);
        loop {
            match activity.heartbeat(None::<()>, Default::default()).await {
                Ok(answer) => return !answer.cancel_requested,
                Err(AsyncActivityError::Rpc(_)) => tokio::time::sleep(HEARTBEAT).await,
                Err(_) => return false,
            }
        }
    }

    /// An error here sends the session on to another worker, and its message reaches the client.
    async fn admit(&self, session: &str) -> Result<Lease> {
        self.end_leases(|lease| lease.session == session && lease.idle_time().is_some()).await;
        let place = tokio::select! {
            biased;
            () = self.draining.cancelled() => return Err(failed("the worker is shutting down")),
            Ok(place) = Arc::clone(&self.places).acquire_owned() => place,
            () = tokio::time::sleep(WAIT_FOR_PLACE) => {
                return Err(failed(&format!("the worker is at its limit of {} sessions", self.settings.max_sessions)));
            }
        };
        let store = &self.settings.cluster.store;
        let Some(card) = store.card(session).await? else {
            let remedy = "give every worker and client the same HAME_STORE";
            return Err(failed(&format!("the worker's store, {}, lacks the session; {remedy}", store.place())));
        };
        Lease::new(&self.settings, &self.folder.path, session, card.header.context, place)
    }

    async fn settle_in(
        &self,
        lease: Lease,
        files: Option<&str>,
        moved: Option<Move>,
        losses: u32,
        attempt: u32,
    ) -> Result<Report> {
        let hopeless = if losses >= MOST_LOSSES {
            Some(format!("{losses} workers in a row were lost over the same work; see their logs, then resume"))
        } else {
            match lease.restore(files).await {
                Err(error) if attempt < MOST_RESTORES => return Err(error),
                restored => restored.err().map(|error| format!("the workspace cannot be restored: {error}")),
            }
        };
        let records = &lease.writer.records;
        if let Some(reason) = hopeless {
            let reason = records.put_aside(reason).record;
            return lease.writer.save().await.map(|()| Report::Hopeless { reason });
        }
        let note = moved.filter(|_| self.plan.workspace).map(|moved| records.put_aside(note_of(moved)));
        lease.writer.save().await?;
        let (id, queue, plan) = (lease.writer.id(), self.queue.clone(), self.plan.clone());
        lock(&self.leases).insert(id, Arc::new(lease));
        Ok(Report::Leased { queue, lease: id, plan, note, harness: self.harness.clone() })
    }

    async fn end_leases(&self, which: impl Fn(&Lease) -> bool) {
        let ended: Vec<_> = lock(&self.leases).extract_if(|_, lease| which(lease)).collect();
        join_all(ended.iter().map(|(_, lease)| lease.end())).await;
    }

    pub async fn expire_leases(&self) -> Infallible {
        loop {
            tokio::time::sleep(LEASE_TIME / 10).await;
            self.end_leases(|lease| lease.idle_time().is_some_and(|idle| idle > LEASE_TIME)).await;
        }
    }

    /// Declines all new work, and ends once every session has been released.
    pub async fn drain(&self) {
        self.draining.cancel();
        tokio::select! {
            _ = self.places.acquire_many(self.settings.max_sessions as u32) => {}
            never = self.expire_leases() => match never {},
        }
    }

    pub async fn close(&self) {
        self.end_leases(|_| true).await;
        self.dead.cancel();
    }
}

fn note_of(moved: Move) -> &'static str {
    match moved {
        Move::Drained => {
            "This session has moved to another machine. Running processes are gone, and so is anything outside the \
             workspace. The workspace's files are as you left them, under a new absolute path."
        }
        Move::Lost => {
            "The machine that ran this session was lost, and it goes on on another. Running processes are gone, and so \
             are ignored files, such as build output, and anything outside the workspace. The workspace's other files \
             are as your last finished call left them, under a new absolute path."
        }
    }
}

fn failed(message: &str) -> Error {
    Error::new(ErrorKind::Failed, message)
}
