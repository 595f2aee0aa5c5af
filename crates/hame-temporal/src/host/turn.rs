//! One run of a durable session: it hands an order to the workflow, and watches what comes of it.

use std::sync::Arc;
use std::time::Instant;

use hame_core::Prompt;
use hame_core::machine::{Input, Note, Plan, Refusal, Stop};
use hame_runtime::host::{self, Begun, Controls, Cursor, Events, Host, Start, Turn};
use hame_runtime::{Error, Result, RunResult, Session, Status};
use hame_snapshot::Reason;
use hame_store::{now_millis, unique};
use temporalio_client::errors::{WorkflowStartError, WorkflowUpdateError};
use temporalio_client::{WorkflowExecuteUpdateOptions, WorkflowStartOptions, tonic};

use super::TemporalHost;
use super::view::View;
use super::watch::{QUIET, Watch};
use crate::Cluster;
use crate::files::Files;
use crate::workflow::payload::Json;
use crate::workflow::schedule::{self, Schedule};
use crate::workflow::wire::Order;
use crate::workflow::{self, SessionWorkflow};
use crate::writer::Writer;

/// What became of a start.
enum Handed {
    /// The workflow has it, as this order; or it was running already.
    Taken(Option<u64>),
    /// It was cancelled first.
    Withdrawn,
    /// The turn has stopped and stays so, which needs no worker to tell.
    Needless,
}

struct Client<'a> {
    cluster: &'a Cluster,
    session: &'a Session,
    controls: &'a Controls,
    events: &'a Events,
    watch: Watch<'a>,
    writer: Writer,
    view: View,
}

pub(super) async fn run(cluster: &Cluster, turn: Turn) -> Result<RunResult> {
    let Turn { session, mut start, controls, events, mut begun, .. } = turn;
    loop {
        let view = View::read(cluster, session.id()).await?;
        let writer = Writer::new(&cluster.objects, &view.head);
        let watch = Watch::new(cluster, &view.head, Arc::clone(&writer.records), &events, Some(&controls));
        let mut client =
            Client { cluster, session: &session, controls: &controls, events: &events, watch, writer, view };
        let result = client.run_to_stop(start, &mut begun).await?;
        let Some(pending) = result.pending.first().filter(|_| result.status == Status::Waiting) else {
            return Ok(result);
        };
        let executor = client.executor()?;
        let decision = tokio::select! {
            biased;
            () = controls.cancelled() => {
                host::cancel_waiting(&session).await?;
                return Ok(cancelled(result));
            }
            decision = executor.ask_approver(pending.clone(), &events) => decision,
        };
        let Some(decision) = decision else { return Ok(result) };
        start = Start::Decide(Some(pending.call.clone()), decision);
    }
}

impl Client<'_> {
    async fn run_to_stop(&mut self, start: Start, begun: &mut Begun) -> Result<RunResult> {
        let position = self.view.head.state.journal.seq;
        let handed = self.begin(start).await?;
        let order = match handed {
            Handed::Taken(order) => order,
            Handed::Withdrawn => return Ok(cancelled(self.watch.result(&Default::default()).await?)),
            Handed::Needless => return self.watch.result(&self.view.head.state).await,
        };
        begun.after(position);
        self.send_early(self.controls.hand_over_steering()).await;
        let mut cursor = Cursor::new(&self.view.head, Arc::clone(&self.writer.records), None);
        cursor.go_on_after(position);
        self.watch.follow(&mut self.view, cursor, order).await
    }

    /// Sends the messages that came before the turn had begun.
    async fn send_early(&mut self, messages: Vec<Prompt>) {
        for message in messages {
            if let Err(error) = host::steer_through_host(self.session, message).await {
                self.watch.tell(format!("a message did not reach the turn: {error}"));
            }
        }
    }

    async fn begin(&mut self, start: Start) -> Result<Handed> {
        let (records, machine) = (&self.writer.records, &self.view.head.state.machine);
        // The worker that takes the turn up puts its own plan in the place of this one.
        let plan = machine.plan().clone();
        let mut id = unique();
        let input = match start {
            Start::Resume if self.view.head.state.is_under_way() => return Ok(Handed::Taken(None)),
            Start::Resume if matches!(machine.stop(), Some(Stop::Completed { .. } | Stop::Waiting)) => {
                for request in machine.waiting() {
                    self.events.send(host::event_of(records, Note::ApprovalNeeded { request }).await?).await;
                }
                return Ok(Handed::Needless);
            }
            Start::Resume => Input::Resume { plan },
            Start::Compact => Input::Compact { plan },
            Start::Decide(call, decision) => {
                host::decision_input(self.session, decision, call.as_deref(), records, machine).await?
            }
            Start::Prompt { prompt, trace_parent, order, output_schema } => {
                host::check_order(&self.view.head, order)?;
                id = order.unwrap_or(id);
                let output_schema = output_schema.map(|schema| records.put(&schema));
                let plan = Plan { trace_parent, output_schema, keeps_inbox: true, ..plan };
                let prompt = host::redacted_for_elsewhere(self.session, prompt).await?;
                Input::Prompt { prompt: records.put_prompt(&prompt), plan }
            }
        };
        schedule::admits(machine, &input).map_err(|refusal| refused(self.session.id(), refusal))?;

        let (order, controls) = (Order { id, input }, self.controls);
        tokio::select! {
            biased;
            () = controls.cancelled() => {}
            handed = self.hand_over(&order) => return handed.map(|()| Handed::Taken(Some(order.id))),
        }
        self.cluster.send_cancel(self.session.id(), Some(order.id)).await?;
        Ok(Handed::Withdrawn)
    }

    async fn hand_over(&mut self, order: &Order) -> Result<()> {
        self.writer.save().await?;
        let mut failing_since = None;
        loop {
            let sent = if self.view.is_open { self.update(order).await? } else { self.start(order).await? };
            match sent {
                Ok(true) => return Ok(()),
                // Someone else has started or ended the workflow meanwhile.
                Ok(false) => self.view = View::read(self.cluster, self.session.id()).await?,
                Err(status) => self.watch.bear(&status, *failing_since.get_or_insert_with(Instant::now)).await?,
            }
        }
    }

    async fn first_snapshot(&mut self) -> Result<Option<String>> {
        let host = TemporalHost(self.cluster.clone());
        let Some(snapshot) = host.upload(self.session, &self.view.head).await? else { return Ok(None) };
        let files = Files::new(&self.cluster.objects, &self.view.head.header);
        let matters = |reason| !matches!(reason, Reason::Ignored | Reason::Hidden | Reason::Special);
        if let Some(left_out) = files.left_out(&snapshot, matters).await? {
            self.watch.tell(left_out);
        }
        Ok(Some(snapshot))
    }

    /// Starts a workflow with the order already taken, so that it is kept even while there is no worker.
    async fn start(&mut self, order: &Order) -> Result<Result<bool, tonic::Status>> {
        let id = self.session.id();
        let mut state = self.view.head.state.clone();
        schedule::admits(&state.machine, &order.input).map_err(|refusal| refused(id, refusal))?;
        if state.machine.turns() == 0
            && !state.has_written_files
            && let Some(snapshot) = self.first_snapshot().await?
        {
            state.files = Some(snapshot.clone());
            state.uploaded = Some(snapshot);
        }
        if let Some(run) = &self.view.outdated_run {
            self.cluster.terminate(id, Some(run), "the session has been changed since").await?;
        }
        let header = &self.view.head.header;
        let mut schedule = Schedule::new(id, header.generation, state);
        schedule.obey(now_millis(), order.clone());
        let state = schedule.state.clone();
        let options = WorkflowStartOptions::new(header.agent.as_deref().unwrap_or_default(), workflow::id_of(id));
        let options = options.task_timeout(workflow::TASK_TIME).build();
        match self.cluster.client.start_workflow(SessionWorkflow::run, Json(schedule), options).await {
            Ok(started) => {
                self.view.begin_run(started.info().run_id.clone().unwrap_or_default());
                // Only so that it is listed as running before a worker has it.
                let _ = self.writer.publish(&state).await;
                Ok(Ok(true))
            }
            Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(Ok(false)),
            Err(WorkflowStartError::Rpc(status)) => Ok(Err(status)),
            Err(error) => Err(self.cluster.failure(error)),
        }
    }

    async fn update(&mut self, order: &Order) -> Result<Result<bool, tonic::Status>> {
        let mut sending = std::pin::pin!(send(self.cluster, self.session.id(), order));
        match tokio::time::timeout(QUIET, &mut sending).await {
            Ok(sent) => sent,
            Err(_) => {
                self.watch.tell_of_no_worker();
                sending.await
            }
        }
    }

    fn executor(&self) -> Result<host::Executor> {
        host::client_executor(self.session, &self.view.head, Arc::clone(&self.writer.records))
    }
}

/// Sends an order as an update, and says whether there was a workflow to take it. The inner error may pass.
pub(super) async fn send(cluster: &Cluster, session: &str, order: &Order) -> Result<Result<bool, tonic::Status>> {
    let options = WorkflowExecuteUpdateOptions::builder().update_id(format!("{:x}", order.id)).build();
    match cluster.workflow(session).execute_update(SessionWorkflow::order, Json(order.clone()), options).await {
        Ok(()) => Ok(Ok(true)),
        Err(WorkflowUpdateError::NotFound(_)) => Ok(Ok(false)),
        Err(WorkflowUpdateError::Rpc(status)) => Ok(Err(status)),
        Err(WorkflowUpdateError::Failed(failure)) => Err(match workflow::wire::refusal_in(&failure.message) {
            Some(refusal) => refused(session, refusal),
            None => cluster.failure(failure.message),
        }),
        Err(error) => Err(cluster.failure(error)),
    }
}

fn refused(session: &str, refusal: Refusal) -> Error {
    if refusal == Refusal::Running {
        hame_store::Error::Busy(session.into()).into()
    } else {
        host::refused(session, refusal)
    }
}

fn cancelled(mut result: RunResult) -> RunResult {
    result.status = Status::Cancelled;
    result.pending.clear();
    result.seq = None;
    result
}
