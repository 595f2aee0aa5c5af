//! One run of a durable session: it hands an order to the workflow, and watches what comes of it.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use hame_core::machine::{Input, Machine, Note, Refusal, Stop};
use hame_runtime::driver::{self, Events, Executor, Seat};
use hame_runtime::{Decision, Error, Result, RunResult, Status};
use hame_snapshot::Reason;
use temporalio_client::errors::{WorkflowStartError, WorkflowUpdateError};
use temporalio_client::{WorkflowExecuteUpdateOptions, WorkflowStartOptions, tonic};
use tokio_util::sync::CancellationToken;

use super::Session;
use super::view::View;
use super::watch::{QUIET, Watch};
use crate::store::{Files, Writer};
use crate::workflow::course::{self, Course};
use crate::workflow::wire::Order;
use crate::workflow::{self, SessionWorkflow};
use crate::{lock, unique};

pub(super) enum Start {
    Prompt(String),
    Resume,
    Decide(Option<String>, Decision),
}

/// What a session's handle can do to its run, also before the workflow has heard of it.
pub(super) struct Controls {
    pub cancelled: CancellationToken,
    /// Messages for a turn that has not begun. `None` once it has.
    pub early: Mutex<Option<Vec<String>>>,
}

/// What became of an order.
enum Handed {
    /// The workflow has it. If it has a number, the history holds other things before it.
    Taken(Option<u64>),
    Withdrawn,
}

struct Turn<'a> {
    watch: Watch<'a>,
    writer: &'a Writer,
    view: View,
}

pub(super) async fn run(session: Session, start: Start, controls: Arc<Controls>, events: Events) -> Result<RunResult> {
    let (cluster, id) = (&session.0.cluster, session.id());
    let (card, view) = tokio::try_join!(super::card_of(cluster, id), View::read(cluster, id))?;
    let (writer, cancelled) = (Writer::new(&cluster.store), &controls.cancelled);
    let watch = Watch { session: &session, card, records: &writer.records, events: &events, cancelled, told: vec![] };
    let mut turn = Turn { watch, writer: &writer, view };

    let mut start = start;
    loop {
        let handed = turn.begin(start).await?;
        let early = lock(&controls.early).take();
        let machine = match handed {
            Some(Handed::Withdrawn) => return turn.cancelled_before_it_began().await,
            Some(Handed::Taken(order)) => {
                for message in early.into_iter().flatten() {
                    if let Err(error) = session.send_steering(&message).await {
                        turn.watch.tell(format!("a message did not reach the turn: {error}"));
                    }
                }
                turn.watch.follow(&mut turn.view, order).await?
            }
            None => turn.view.machine.clone(),
        };
        let result = driver::result_of(&writer.records, &machine, id, turn.watch.card.priced).await?;
        let asked = tokio::select! {
            biased;
            () = cancelled.cancelled(), if result.status == Status::Waiting => {
                session.send_cancel(None).await?;
                return Ok(cancelled_result(result));
            }
            asked = turn.ask_approver(&result) => asked?,
        };
        let Some(decided) = asked else { return Ok(result) };
        (start, turn.view) = (decided, View::read(cluster, id).await?);
    }
}

impl Turn<'_> {
    /// `None` means that the turn has stopped and stays so, which needs no worker to tell.
    async fn begin(&mut self, start: Start) -> Result<Option<Handed>> {
        let (session, records, machine) = (self.watch.session, &self.writer.records, &self.view.machine);
        // The worker that takes the turn up puts its own plan in the place of this one.
        let plan = machine.plan().clone();
        let input = match start {
            Start::Resume if machine.is_running() => return Ok(Some(Handed::Taken(None))),
            Start::Resume if matches!(machine.stop(), Some(Stop::Completed { .. } | Stop::Waiting)) => {
                for request in machine.waiting() {
                    let event = driver::event_of(records, Note::ApprovalNeeded { request }).await?;
                    self.watch.events.emit(|| event);
                }
                return Ok(None);
            }
            Start::Resume => Input::Resume { plan },
            Start::Decide(call, decision) => {
                let decision = driver::redact_decision(&session.0.agent, decision)?;
                driver::decision_input(decision, records, machine, call.as_deref(), plan).await?
            }
            Start::Prompt(prompt) => {
                driver::check_prompt(&prompt)?;
                let prompt = driver::redact(&session.0.agent, &prompt)?;
                if self.watch.card.header.title.is_empty() {
                    self.watch.card.header.title = driver::title_of(&prompt);
                    session.0.cluster.store.put_card(&self.watch.card).await?;
                }
                Input::Prompt { prompt: records.put_text(&prompt), plan }
            }
        };
        course::admits(machine, &input).map_err(|refusal| refused(session.id(), refusal))?;

        let (order, cancelled) = (Order { id: unique(), input }, self.watch.cancelled);
        tokio::select! {
            biased;
            () = cancelled.cancelled() => {}
            handed = self.hand_over(&order) => return handed.map(Some),
        }
        session.send_cancel(Some(order.id)).await?;
        Ok(Some(Handed::Withdrawn))
    }

    async fn hand_over(&mut self, order: &Order) -> Result<Handed> {
        let session = self.watch.session;
        self.writer.save().await?;
        if self.view.machine.turns() == 0 && !self.view.is_open {
            self.view.files = self.first_snapshot().await?;
        }
        let mut failing_since = None;
        loop {
            let handed = if self.view.is_open { self.update(order).await? } else { self.start(order).await? };
            match handed {
                Ok(Some(handed)) => return Ok(handed),
                // Someone else has started or ended the workflow meanwhile.
                Ok(None) => self.view = View::read(&session.0.cluster, session.id()).await?,
                Err(status) => self.watch.bear(&status, *failing_since.get_or_insert_with(Instant::now)).await?,
            }
        }
    }

    async fn first_snapshot(&mut self) -> Result<Option<String>> {
        let session = self.watch.session;
        let executor = self.executor()?;
        let Some(folder) = executor.folder() else { return Ok(None) };
        let files = Files::new(&session.0.cluster.store);
        let snapshot = files.take(folder.into(), executor.snapshot_options()).await?;
        let matters = |reason| !matches!(reason, Reason::Ignored | Reason::Hidden | Reason::Special);
        files.left_out(&snapshot, matters).await?.into_iter().for_each(|left_out| self.watch.tell(left_out));
        Ok(Some(snapshot))
    }

    /// Starts the workflow with the order already taken, so that it is kept even while there is no worker.
    async fn start(&mut self, order: &Order) -> Result<Result<Option<Handed>, tonic::Status>> {
        let (session, view) = (self.watch.session, &self.view);
        let mut course = Course::new(session.id(), view.machine.clone(), view.files.clone());
        course.obey(driver::now_millis(), order.clone());
        let options = WorkflowStartOptions::new(&self.watch.card.agent, workflow::id_of(session.id()));
        let (cluster, options) = (&session.0.cluster, options.task_timeout(workflow::TASK_TIME).build());
        match cluster.client.start_workflow(SessionWorkflow::run, course, options).await {
            Ok(started) => {
                self.view = View::default();
                self.view.run = started.info().run_id.clone().unwrap_or_default();
                Ok(Ok(Some(Handed::Taken(None))))
            }
            Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(Ok(None)),
            Err(WorkflowStartError::Rpc(status)) => Ok(Err(status)),
            Err(error) => Err(cluster.failure(error)),
        }
    }

    async fn update(&mut self, order: &Order) -> Result<Result<Option<Handed>, tonic::Status>> {
        let mut sending = std::pin::pin!(send(self.watch.session, order));
        let sent = match tokio::time::timeout(QUIET, &mut sending).await {
            Ok(sent) => sent,
            Err(_) => {
                self.watch.tell_of_no_worker();
                sending.await
            }
        };
        Ok(sent?.map(|was_open| was_open.then_some(Handed::Taken(Some(order.id)))))
    }

    async fn ask_approver(&self, result: &RunResult) -> Result<Option<Start>> {
        let pending = result.pending.first().filter(|_| result.status == Status::Waiting);
        let Some(pending) = pending else { return Ok(None) };
        let decision = self.executor()?.ask_approver(pending.clone(), self.watch.events).await;
        Ok(decision.map(|decision| Start::Decide(Some(pending.call.clone()), decision)))
    }

    /// The client's own executor, which knows its workspace and its approver, and runs nothing.
    fn executor(&self) -> Result<Executor> {
        let (live, context) = (&self.watch.session.0, self.watch.card.header.context.clone());
        let (session, records, folder) = (live.id.clone(), Arc::clone(&self.writer.records), live.workspace.clone());
        let seat = Seat { session, context, deps: Default::default(), records, folder, snapshots: None };
        Executor::new(&live.agent, seat)
    }

    async fn cancelled_before_it_began(&self) -> Result<RunResult> {
        let (records, session) = (&self.writer.records, self.watch.session.id());
        driver::result_of(records, &Machine::default(), session, self.watch.card.priced).await.map(cancelled_result)
    }
}

/// Sends an order as an update, and says whether there was a workflow to take it. The inner error may pass.
pub(super) async fn send(session: &Session, order: &Order) -> Result<Result<bool, tonic::Status>> {
    let options = WorkflowExecuteUpdateOptions::builder().update_id(format!("{:x}", order.id)).build();
    match session.workflow().execute_update(SessionWorkflow::order, order.clone(), options).await {
        Ok(()) => Ok(Ok(true)),
        Err(WorkflowUpdateError::NotFound(_)) => Ok(Ok(false)),
        Err(WorkflowUpdateError::Rpc(status)) => Ok(Err(status)),
        Err(WorkflowUpdateError::Failed(failure)) => {
            let refusals = [Refusal::Running, Refusal::Waiting, Refusal::NotWaiting, Refusal::NoTurn];
            Err(match refusals.into_iter().find(|refusal| failure.message.contains(&refusal.to_string())) {
                Some(refusal) => refused(session.id(), refusal),
                None => session.0.cluster.failure(failure.message),
            })
        }
        Err(error) => Err(session.0.cluster.failure(error)),
    }
}

pub(super) fn refused(session: &str, refusal: Refusal) -> Error {
    if refusal == Refusal::Running { driver::busy(session) } else { driver::refused(session, refusal) }
}

fn cancelled_result(mut result: RunResult) -> RunResult {
    (result.status, result.pending) = (Status::Cancelled, Vec::new());
    result
}
