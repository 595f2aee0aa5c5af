//! A session as its history in Temporal tells it. Reading it needs no worker.

use std::collections::BTreeMap;

use futures_util::stream::{self, BoxStream, StreamExt};
use hame_core::Ref;
use hame_core::machine::{Input, Work};
use hame_core::state::State;
use hame_runtime::{Error, ErrorKind, Result};
use hame_store::{Head, Store};
use serde::de::DeserializeOwned;
use serde_json::Value;
use temporalio_client::NamespacedClient;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Status};
use temporalio_common::protos::temporal::api::common::v1::{Payloads, WorkflowExecution};
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::workflowservice::v1::GetWorkflowExecutionHistoryRequest;

use crate::live::Feed;
use crate::workflow::schedule::Schedule;
use crate::workflow::wire::{Job, Report, Task};
use crate::{Cluster, workflow};

pub(super) struct View {
    /// The stored head, with the workflow's state.
    pub head: Head,
    /// Whether there is a workflow to take orders. If not, the next order starts one from this state.
    pub is_open: bool,
    /// A run of the workflow from before the session was last changed at rest. It is in the way of a new one.
    pub outdated_run: Option<String>,
    /// The latest orders that had been taken when the run began.
    pub orders: Vec<u64>,
    /// The activities that have not ended, by the event that scheduled them.
    pub flights: BTreeMap<i64, Flight>,
    /// Whether a workflow task is waiting for a worker.
    pub needs_worker: bool,
    /// The run that is being read, and its latest event that has been taken in.
    run: String,
    seen: i64,
    /// The time of that event, in milliseconds since 1970.
    now: u64,
}

#[derive(Default)]
pub(super) struct Flight {
    pub is_acquire: bool,
    pub feed: Option<Feed>,
    /// How many batches of its events have been shown.
    pub shown: usize,
    /// For a request to the model: whose it is.
    pub asker: Option<Option<String>>,
}

/// What a watcher may care to know, beside the journal.
pub(super) enum Sign {
    /// A worker with these digests has the session.
    Leased(BTreeMap<String, u64>),
    /// An activity's events, of which so many batches have been shown.
    Emitted(Ref, usize),
    Lost(Flight),
}

impl View {
    /// The session as it stands.
    pub async fn read(cluster: &Cluster, session: &str) -> Result<Self> {
        let events = read_latest_run(cluster, session).await?;
        // Read second, so that a workflow of another generation is an older one.
        let missing = hame_store::Error::NotFound(session.into());
        let missing = || Error::new(ErrorKind::NotFound, format!("{missing} in {}", cluster.objects.bucket().place()));
        let head = cluster.objects.head(session).await?.ok_or_else(missing)?;
        let mut view = Self {
            now: head.updated,
            head,
            is_open: false,
            outdated_run: None,
            orders: Vec::new(),
            flights: BTreeMap::new(),
            needs_worker: false,
            run: String::new(),
            seen: 0,
        };
        if let Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) = first_attributes(&events) {
            if started.workflow_type.as_ref().is_none_or(|kind| kind.name != workflow::TYPE) {
                return Err(unreadable("it is another kind of workflow"));
            }
            if decode::<Schedule>(started.input.clone())?.generation != view.head.header.generation {
                view.outdated_run = Some(started.original_execution_run_id.clone());
            }
        }
        if events.is_empty() || view.outdated_run.is_some() {
            view.close();
            return Ok(view);
        }
        for event in events {
            view.absorb(event)?;
        }
        Ok(view)
    }

    /// Goes on with a workflow that has just been started.
    pub fn begin_run(&mut self, run: String) {
        self.run = run;
        self.seen = 0;
        self.flights.clear();
    }

    /// The session's state, and the inputs and results in every run of its workflow that Temporal still has.
    pub async fn all_payloads(&self, cluster: &Cluster) -> Vec<Value> {
        let mut payloads = vec![serde_json::json!(self.head.state)];
        let mut next = Some(self.run.clone()).filter(|run| !run.is_empty());
        while let Some(run) = next.take() {
            let mut pages = pages(cluster, &self.head.id, &run, false);
            'run: while let Some(Ok(page)) = pages.next().await {
                for attributes in page.into_iter().filter_map(|event| event.attributes) {
                    let payload = match attributes {
                        Attributes::WorkflowExecutionStartedEventAttributes(started) => {
                            next = Some(started.continued_execution_run_id).filter(|run| !run.is_empty());
                            started.input
                        }
                        Attributes::ActivityTaskScheduledEventAttributes(scheduled) => scheduled.input,
                        Attributes::ActivityTaskCompletedEventAttributes(completed) => completed.result,
                        Attributes::WorkflowExecutionContinuedAsNewEventAttributes(_) => break 'run,
                        _ => continue,
                    };
                    payloads.extend(decode(payload).ok());
                }
            }
        }
        payloads
    }

    /// What happens from now on. It also gives the run's earlier events, which [`absorb`](Self::absorb) skips.
    pub fn updates(&self, cluster: &Cluster) -> BoxStream<'static, Result<Vec<HistoryEvent>, Status>> {
        pages(cluster, &self.head.id, &self.run, true)
    }

    pub fn absorb(&mut self, event: HistoryEvent) -> Result<Option<Sign>> {
        let Some(attributes) = event.attributes.filter(|_| event.event_id > self.seen) else { return Ok(None) };
        self.needs_worker = matches!(attributes, Attributes::WorkflowTaskScheduledEventAttributes(_));
        let mut sign = None;
        match attributes {
            Attributes::WorkflowExecutionStartedEventAttributes(started) => {
                self.adopt(decode(started.input)?);
                self.run = started.original_execution_run_id;
            }
            Attributes::ActivityTaskScheduledEventAttributes(scheduled) => {
                let job: Job = decode(scheduled.input)?;
                catch_up(&mut self.head.state, &job);
                self.flights.insert(event.event_id, Flight::of(job.task));
            }
            Attributes::ActivityTaskCompletedEventAttributes(completed) => {
                let flight = self.flights.remove(&completed.scheduled_event_id);
                sign = match (decode(completed.result)?, flight) {
                    (Report::Leased { harness, .. }, _) => Some(Sign::Leased(harness)),
                    (Report::Done { saved, .. } | Report::Released { saved, .. }, Some(flight)) => {
                        saved.emitted.map(|record| Sign::Emitted(record, flight.shown))
                    }
                    _ => None,
                };
            }
            Attributes::ActivityTaskFailedEventAttributes(it) => sign = self.lose(it.scheduled_event_id),
            Attributes::ActivityTaskTimedOutEventAttributes(it) => sign = self.lose(it.scheduled_event_id),
            Attributes::ActivityTaskCancelRequestedEventAttributes(it) => _ = self.lose(it.scheduled_event_id),
            Attributes::WorkflowExecutionContinuedAsNewEventAttributes(ended) => {
                self.adopt(decode(ended.input)?);
                self.begin_run(ended.new_execution_run_id);
                return Ok(None);
            }
            Attributes::WorkflowExecutionCanceledEventAttributes(_)
            | Attributes::WorkflowExecutionTerminatedEventAttributes(_)
            | Attributes::WorkflowExecutionTimedOutEventAttributes(_)
            | Attributes::WorkflowExecutionFailedEventAttributes(_) => self.close(),
            // The server may show a workflow task that it later takes back, and give its number to another event.
            _ => return Ok(None),
        }
        self.seen = event.event_id;
        self.now = event.event_time.map_or(0, |at| (at.seconds * 1_000 + i64::from(at.nanos) / 1_000_000) as u64);
        self.head.is_claimed = self.head.state.machine.is_running();
        Ok(sign)
    }

    fn adopt(&mut self, schedule: Schedule) {
        self.head.state = schedule.state;
        self.head.is_claimed = self.head.state.machine.is_running();
        self.orders = schedule.orders.into();
        self.is_open = true;
    }

    /// With no workflow, a turn that was running counts as cancelled.
    pub fn close(&mut self) {
        let state = &mut self.head.state;
        if state.machine.is_running() {
            let _ = state.step(self.now, Input::Cancel, None);
        }
        state.finish(self.now);
        self.head.is_claimed = false;
        self.is_open = false;
    }

    fn lose(&mut self, scheduled: i64) -> Option<Sign> {
        self.flights.remove(&scheduled).map(Sign::Lost)
    }
}

/// Brings a client's copy of the state to where the workflow's was when it scheduled `job`.
pub(crate) fn catch_up(state: &mut State, job: &Job) {
    for news in &job.news {
        state.finish(news.now);
        let _ = state.step(news.now, news.input.clone(), news.order);
    }
    if let Some(journal) = &job.journal {
        for entry in journal.unwritten.iter().filter(|entry| entry.number > state.journal.length) {
            if let Some(input) = &entry.input {
                let _ = state.machine.step(entry.now, input.clone());
            }
        }
        state.journal = journal.clone();
    }
    state.files.clone_from(&job.files);
}

fn first_attributes(events: &[HistoryEvent]) -> Option<&Attributes> {
    events.first()?.attributes.as_ref()
}

/// It is empty if there is no workflow.
async fn read_latest_run(cluster: &Cluster, session: &str) -> Result<Vec<HistoryEvent>> {
    let mut events = Vec::new();
    let mut pages = pages(cluster, session, "", false);
    while let Some(page) = pages.next().await {
        match page {
            Ok(page) => events.extend(page),
            Err(status) if is_no_workflow(&status) => break,
            Err(status) => return Err(cluster.failure(status.message())),
        }
    }
    Ok(events)
}

/// The history from the start of `run`, and through the runs that follow it. After an error it goes on from the same place.
fn pages(
    cluster: &Cluster,
    session: &str,
    run: &str,
    wait_new_event: bool,
) -> BoxStream<'static, Result<Vec<HistoryEvent>, Status>> {
    let request = GetWorkflowExecutionHistoryRequest {
        namespace: cluster.client.namespace(),
        execution: Some(WorkflowExecution { workflow_id: workflow::id_of(session), run_id: run.into() }),
        wait_new_event,
        ..Default::default()
    };
    let pages = stream::unfold((cluster.client.clone(), Some(request)), async |(mut client, request)| {
        let mut request = request?;
        let page = match client.get_workflow_execution_history(request.clone().into_request()).await {
            Ok(page) => page.into_inner(),
            Err(status) => return Some((Err(status), (client, Some(request)))),
        };
        let events = page.history.unwrap_or_default().events;
        request.next_page_token = page.next_page_token;
        let goes_on = match (events.last().and_then(|it| it.attributes.as_ref()), &mut request.execution) {
            (Some(Attributes::WorkflowExecutionContinuedAsNewEventAttributes(ended)), Some(execution)) => {
                execution.run_id.clone_from(&ended.new_execution_run_id);
                request.next_page_token.clear();
                true
            }
            _ => !request.next_page_token.is_empty(),
        };
        Some((Ok(events), (client, goes_on.then_some(request))))
    });
    pages.boxed()
}

impl Flight {
    fn of(task: Task) -> Self {
        let Task::Perform { lease: writer, ticket, work } = task else {
            return Self { is_acquire: matches!(task, Task::Acquire { .. }), ..Self::default() };
        };
        let asker = if let Work::Ask { thread, .. } = *work { Some(thread.agent) } else { None };
        Self { feed: Some(Feed { writer, ticket }), asker, ..Self::default() }
    }
}

/// A missing namespace has the same code.
fn is_no_workflow(status: &Status) -> bool {
    status.code() == Code::NotFound && !status.message().starts_with("Namespace")
}

fn decode<T: DeserializeOwned>(payloads: Option<Payloads>) -> Result<T> {
    let data = payloads.and_then(|all| all.payloads.into_iter().next()).unwrap_or_default().data;
    serde_json::from_slice(&data).map_err(unreadable)
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    let remedy = "if a newer version of hame wrote it, upgrade hame";
    Error::new(ErrorKind::Store, format!("the session's history cannot be read ({why}); {remedy}"))
}
