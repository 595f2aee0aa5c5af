//! The workflow of one session: it schedules what its [`Schedule`] says is due, and takes orders from clients.
//!
//! Running sessions are replayed by later releases, so a change to the order or kind of its commands, here or in the
//! machine, needs a patch marker. The recorded histories in the tests fail without one.

pub(crate) mod payload;
pub(crate) mod schedule;
#[cfg(test)]
mod simulation;
pub(crate) mod wire;

use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use hame_core::machine::Input;
use hame_runtime::{Error, ErrorKind, Result};
use temporalio_common::RetryPolicy;
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};
use temporalio_sdk::{
    ActivityExecutionError, ActivityOptions, CancellableFuture, SyncWorkflowContext, TimeoutType, TimerOptions,
    TimerResult, WaitConditionOptions, WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
    WorkflowTermination,
};

use crate::worker::Activities;
use payload::Json;
use schedule::{Due, Ending, Schedule};
use wire::{Job, Order, Report, Task};

/// The workflow's type, which carries the version of [`Schedule`].
pub(crate) const TYPE: &str = "hame.session.v1";
/// How long a worker may hold a workflow task. One that is paused delays a takeover by this much for each that it took.
pub(crate) const TASK_TIME: Duration = Duration::from_secs(5);
/// How long a lease's worker may leave an activity unclaimed, or without a heartbeat.
const SILENCE: Duration = Duration::from_secs(10);
/// Shorter, since a paused worker can swallow this task too, and giving it to another costs nothing.
const ACQUIRE_SILENCE: Duration = Duration::from_secs(3);
/// Tools and models keep to limits of their own.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// Half of what a server suggests by default, so that a successor replays a run well within [`TASK_TIME`].
const MOST_EVENTS: u32 = 2_000;

pub(crate) fn id_of(session: &str) -> String {
    format!("hame/{session}")
}

#[workflow]
pub struct SessionWorkflow {
    schedule: Schedule,
    /// A client has changed the schedule.
    has_order: bool,
}

#[workflow_methods]
impl SessionWorkflow {
    #[init]
    fn new(_ctx: &WorkflowContextView, schedule: Json<Schedule>) -> Self {
        Self { schedule: schedule.0, has_order: false }
    }

    #[run(name = "hame.session.v1")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        Driver { ctx, flights: Vec::new(), timer: None, is_closing: false }.run().await
    }

    #[update_validator(order)]
    fn validate_order(
        &self,
        _ctx: &WorkflowContextView,
        order: &Json<Order>,
    ) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.schedule.admits(&order.0).map_err(wire::code_of)?)
    }

    #[update]
    pub fn order(&mut self, ctx: &mut SyncWorkflowContext<Self>, order: Json<Order>) {
        self.schedule.obey(millis(ctx.workflow_time()), order.0);
        self.has_order = true;
    }

    /// A signal, since it must be kept even while there is no worker.
    #[signal]
    pub fn cancel(&mut self, ctx: &mut SyncWorkflowContext<Self>, order: Option<u64>) {
        self.schedule.cancel(millis(ctx.workflow_time()), order);
        self.has_order = true;
    }
}

type Pending<'a, T> = Pin<Box<dyn CancellableFuture<Output = T> + 'a>>;

struct Flight<'a> {
    /// `None` once it has been cancelled.
    task: Option<Task>,
    activity: Pending<'a, std::result::Result<Json<Report>, ActivityExecutionError>>,
}

struct Driver<'a> {
    ctx: &'a WorkflowContext<SessionWorkflow>,
    flights: Vec<Flight<'a>>,
    timer: Option<(u64, Pending<'a, TimerResult>)>,
    /// Temporal itself was asked to cancel the workflow.
    is_closing: bool,
}

impl Driver<'_> {
    async fn run(mut self) -> WorkflowResult<()> {
        let ctx = self.ctx;
        loop {
            if !self.is_closing && ctx.cancellation_token().is_cancelled() {
                self.is_closing = true;
                self.change(|schedule, now| schedule.cancel(now, None));
            }
            if self.change(|schedule, _| std::mem::take(&mut schedule.aborted)) {
                self.abort();
            }
            let long = ctx.continue_as_new_suggested() || ctx.history_length() >= MOST_EVENTS;
            match self.change(|schedule, now| schedule.due(now, self.flights.is_empty(), long)) {
                Due::Jobs(queue, jobs) => jobs.into_iter().for_each(|job| self.start_activity(queue.clone(), job)),
                Due::ContinueAsNew | Due::Nothing if self.is_closing && self.flights.is_empty() => {
                    return Err(WorkflowTermination::Cancelled { details: None });
                }
                Due::ContinueAsNew => {
                    ctx.wait_condition_with_options(|_| ctx.all_handlers_finished(), detached()).await?;
                    match ctx.continue_as_new(Json(ctx.state(|state| state.schedule.clone())), Default::default())? {}
                }
                Due::Nothing => {}
            }
            self.set_timer();
            self.take_what_happens().await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Schedule, u64) -> T) -> T {
        let now = millis(self.ctx.workflow_time());
        self.ctx.state_mut(|state| change(&mut state.schedule, now))
    }

    fn start_activity(&mut self, queue: Option<String>, job: Job) {
        let mut options = ActivityOptions::start_to_close_timeout(FOREVER);
        options.cancellation_token = Some(WorkflowCancellationToken::new());
        options.do_not_eagerly_execute = true;
        // Under a lease nothing is retried: it is the machine that knows what may be done again.
        (options.schedule_to_start_timeout, options.heartbeat_timeout, options.retry_policy) = match queue {
            Some(_) => (Some(SILENCE), Some(SILENCE), Some(RetryPolicy::builder().maximum_attempts(1).build())),
            None => {
                let retry = RetryPolicy::builder().initial_interval(Duration::from_millis(100));
                (None, Some(ACQUIRE_SILENCE), Some(retry.maximum_interval(Duration::from_secs(2)).build()))
            }
        };
        options.task_queue = queue;
        let task = job.task.clone();
        let job = Json(job);
        let activity: Pending<'_, _> = match task {
            Task::Acquire { .. } => Box::pin(self.ctx.execute_activity(Activities::acquire, job, options)),
            Task::Perform { .. } => Box::pin(self.ctx.execute_activity(Activities::perform, job, options)),
            Task::Release { .. } => Box::pin(self.ctx.execute_activity(Activities::release, job, options)),
        };
        self.flights.push(Flight { task: Some(task), activity });
    }

    fn abort(&mut self) {
        for flight in &mut self.flights {
            if flight.task.take_if(|task| !matches!(task, Task::Release { .. })).is_some() {
                flight.activity.cancel();
            }
        }
    }

    fn set_timer(&mut self) {
        let deadline = self.ctx.state(|state| state.schedule.deadline());
        if let Some((_, timer)) = self.timer.take_if(|(set_for, _)| Some(*set_for) != deadline) {
            timer.cancel();
        }
        if let (Some(deadline), None) = (deadline, &self.timer) {
            let wait = deadline.saturating_sub(millis(self.ctx.workflow_time())).max(1);
            let mut options = TimerOptions::from(Duration::from_millis(wait).min(FOREVER));
            options.cancellation_token = Some(WorkflowCancellationToken::new());
            self.timer = Some((deadline, Box::pin(self.ctx.timer(options))));
        }
    }

    /// Waits for an order, an activity or the timer. They are tried in a fixed order, as a replay needs.
    async fn take_what_happens(&mut self) {
        let options = if self.is_closing { detached() } else { WaitConditionOptions::default() };
        let mut has_order = pin!(self.ctx.wait_condition_with_options(|state| state.has_order, options));
        std::future::poll_fn(|context| {
            if has_order.as_mut().poll(context).is_ready() {
                self.ctx.state_mut(|state| state.has_order = false);
                return Poll::Ready(());
            }
            for place in 0..self.flights.len() {
                if let Poll::Ready(result) = self.flights[place].activity.as_mut().poll(context) {
                    if let Some(task) = self.flights.remove(place).task {
                        self.change(|schedule, now| schedule.settle(now, task, ending_of(result)));
                    }
                    return Poll::Ready(());
                }
            }
            if self.timer.take_if(|(_, timer)| timer.as_mut().poll(context).is_ready()).is_some() {
                self.change(|schedule, now| schedule.feed(now, Input::Tick));
                return Poll::Ready(());
            }
            Poll::Pending
        })
        .await;
    }
}

fn ending_of(result: std::result::Result<Json<Report>, ActivityExecutionError>) -> Ending {
    match result {
        Ok(Json(report)) => Ending::Reported(report),
        Err(error) if error.as_timeout().is_some_and(|it| it.timeout_type() == TimeoutType::ScheduleToStart) => {
            Ending::NeverStarted
        }
        Err(_) => Ending::Vanished,
    }
}

fn detached() -> WaitConditionOptions {
    WaitConditionOptions::builder().cancellation_token(WorkflowCancellationToken::new()).build()
}

fn millis(time: Option<SystemTime>) -> u64 {
    time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).map_or(0, |since| since.as_millis() as u64)
}

/// Checks that this release could go on with a run, given its history.
pub async fn replay(history: History) -> Result<()> {
    let replaying = async {
        let options = WorkflowReplayerOptions::new().register_workflow::<SessionWorkflow>()?.build();
        WorkflowReplayer::new(options)?.replay_workflow(history.into()).await?;
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    replaying.await.map_err(|error| Error::new(ErrorKind::Failed, format!("the history does not replay: {error}")))
}
