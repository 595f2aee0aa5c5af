//! The three activities, and the leases that one worker holds.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use hame_runtime::host::Profile;
use hame_runtime::{Error, ErrorKind, Restrictions, Result, Session};
use hame_store::{Head, Store};
use serde::Deserialize;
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
use crate::workflow::payload::Json;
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
pub(super) struct Shared {
    pub settings: Worker,
    /// The task queue that only this worker polls.
    pub queue: String,
    /// It ends all work at once.
    pub dead: CancellationToken,
    draining: CancellationToken,
    pub profile: Profile,
    places: Arc<Semaphore>,
    leases: Mutex<HashMap<u64, Arc<Lease>>>,
    folder: Folder,
}

pub struct Activities(pub(super) Arc<Shared>);

#[activities]
impl Activities {
    #[activity(name = "acquire")]
    pub async fn acquire(self: Arc<Self>, ctx: ActivityContext, job: Json<Job>) -> Result<Json<Report>, ActivityError> {
        self.0.run(&ctx, job.0).await.map(Json)
    }

    #[activity(name = "perform")]
    pub async fn perform(self: Arc<Self>, ctx: ActivityContext, job: Json<Job>) -> Result<Json<Report>, ActivityError> {
        self.0.run(&ctx, job.0).await.map(Json)
    }

    #[activity(name = "release")]
    pub async fn release(self: Arc<Self>, ctx: ActivityContext, job: Json<Job>) -> Result<Json<Report>, ActivityError> {
        self.0.run(&ctx, job.0).await.map(Json)
    }
}

impl Shared {
    pub fn new(settings: Worker) -> Result<Self> {
        let unusable = |error| {
            let message = format!("the worker has no folder for its workspaces: {error}; check TMPDIR");
            Error::new(ErrorKind::Failed, message)
        };
        let profile = Profile::of(&settings.agent)?;
        Ok(Self {
            queue: format!("{}@{}", profile.name, Session::generate_id()),
            dead: CancellationToken::new(),
            draining: CancellationToken::new(),
            profile,
            places: Arc::new(Semaphore::new(settings.max_sessions)),
            leases: Mutex::default(),
            folder: Folder::new().map_err(unusable)?,
            settings,
        })
    }

    /// Does a job while its heart beats, unless Temporal says that it is no longer wanted.
    async fn run(&self, ctx: &ActivityContext, job: Job) -> Result<Report, ActivityError> {
        let interval = ctx.info().heartbeat_timeout.map_or(HEARTBEAT, |silence| silence / 2);
        let beating = async {
            loop {
                tokio::time::sleep(interval).await;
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
        let state = job.state();
        match job.task {
            Task::Acquire { session, generation, moved, losses } => {
                let (lease, head) = self.admit(&session).await?;
                let mut is_current = head.header.generation == generation;
                if let Some(state) = state.as_ref().filter(|_| is_current) {
                    is_current = lease.writer.publish(state).await?;
                }
                let hopeless = if !is_current {
                    Some("the session was rewound or changed just as this turn began; send the prompt again".into())
                } else if losses >= MOST_LOSSES {
                    Some(format!("{losses} workers in a row were lost over the same work; see their logs, then resume"))
                } else {
                    match lease.restore(job.files.as_deref()).await {
                        Err(error) if ctx.info().attempt < MOST_RESTORES => return Err(error),
                        restored => restored.err().map(|error| format!("the workspace cannot be restored: {error}")),
                    }
                };
                match hopeless {
                    Some(reason) => give_up(&lease, reason).await,
                    None => self.settle_in(lease, moved).await,
                }
            }
            Task::Perform { lease, ticket, work } => {
                let Some(lease) = lock(&self.leases).get(&lease).cloned() else { return Ok(Report::Expired) };
                if self.draining.is_cancelled() {
                    return Ok(Report::Declined);
                }
                if !work.is_repeatable() && !self.is_still_ours(ctx).await {
                    return Ok(Report::Expired);
                }
                lease.perform(ticket, *work, job.journal.as_ref()).await
            }
            Task::Release { lease } => {
                let Some((lease, state)) = lock(&self.leases).remove(&lease).zip(state) else {
                    return Ok(Report::Expired);
                };
                lease.release(state).await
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
                Err(AsyncActivityError::Rpc(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
                Err(_) => return false,
            }
        }
    }

    /// An error here sends the session on to another worker, and its message reaches the client.
    async fn admit(&self, session: &str) -> Result<(Lease, Head)> {
        self.end_leases(|lease| lease.session == session && lease.idle_time().is_some()).await;
        let place = tokio::select! {
            biased;
            () = self.draining.cancelled() => return Err(failed("the worker is shutting down")),
            Ok(place) = Arc::clone(&self.places).acquire_owned() => place,
            () = tokio::time::sleep(WAIT_FOR_PLACE) => {
                return Err(failed(&format!("the worker is at its limit of {} sessions", self.settings.max_sessions)));
            }
        };
        let objects = &self.settings.cluster.objects;
        let Some(head) = objects.head(session).await? else {
            let (place, remedy) = (objects.bucket().place(), "give every worker and client the same HAME_STORE");
            return Err(failed(&format!("the worker's store, {place}, lacks the session; {remedy}")));
        };
        let client = Option::<Restrictions>::deserialize(&head.header.restrictions);
        let client = client.map_err(|error| failed(&format!("the session's restrictions cannot be read: {error}")))?;
        if let Some(how) = client.as_ref().and_then(|client| self.settings.agent.restrictions().looser_than(client)) {
            tracing::warn!(session, how, "session refused: this worker allows more than its client");
            let remedy = "start one with the client's config, or give the two agents different names";
            return Err(failed(&format!("a worker allows more than the session's client does, since {how}; {remedy}")));
        }
        Ok((Lease::new(&self.settings, &self.folder.path, &head, client.as_ref(), place)?, head))
    }

    async fn settle_in(&self, lease: Lease, moved: Option<Move>) -> Result<Report> {
        let Profile { plan, digests, .. } = &self.profile;
        let note = moved.filter(|_| plan.workspace).map(|moved| lease.writer.records.put_restart_note(note_of(moved)));
        lease.writer.save().await?;
        tracing::info!(session = lease.session, "turn running");
        let id = lease.writer.id();
        lock(&self.leases).insert(id, Arc::new(lease));
        Ok(Report::Leased { queue: self.queue.clone(), lease: id, plan: plan.clone(), note, harness: digests.clone() })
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

async fn give_up(lease: &Lease, reason: String) -> Result<Report> {
    tracing::warn!(session = lease.session, reason, "turn failed");
    let reason = lease.writer.records.put_aside(reason).record;
    lease.writer.save().await?;
    Ok(Report::Hopeless { reason })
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
