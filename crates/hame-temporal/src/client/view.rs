//! A session as its history in Temporal tells it. Reading it needs no worker.

use std::collections::BTreeMap;

use futures_util::stream::{self, BoxStream, StreamExt};
use hame_core::Ref;
use hame_core::machine::{Effect, Input, Machine, Note, Work};
use hame_runtime::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use temporalio_client::NamespacedClient;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Status};
use temporalio_common::protos::temporal::api::common::v1::{Payloads, WorkflowExecution};
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::workflowservice::v1::GetWorkflowExecutionHistoryRequest;

use crate::store::Feed;
use crate::workflow::course::Course;
use crate::workflow::wire::{Entry, Job, Report, Task};
use crate::{Cluster, workflow};

#[derive(Default)]
pub(super) struct View {
    pub machine: Machine,
    pub files: Option<String>,
    /// Whether there is a workflow to take orders. If not, the next order starts one from this state.
    pub is_open: bool,
    /// When it last changed, in milliseconds since 1970.
    pub updated: u64,
    /// The activities that have not ended, by the event that scheduled them.
    pub flights: BTreeMap<i64, Flight>,
    /// Whether a workflow task is waiting for a worker.
    pub needs_worker: bool,
    /// The run that is being read, and its latest event that has been taken in.
    pub run: String,
    seen: i64,
    /// The machine has moved since it was last known to be at rest.
    is_astir: bool,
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

/// What a watcher may care to know.
pub(super) enum Sign {
    /// What follows came of this order.
    Order(u64),
    Note(Note),
    /// A worker with this fingerprint has the session.
    Leased(BTreeMap<String, u64>),
    /// An activity's events, of which so many batches have been shown.
    Said(Ref, usize),
    Lost(Flight),
    /// The turn stopped in this state, and its worker has let go.
    Stopped(Box<Machine>),
}

impl View {
    /// The session as it stands.
    pub async fn read(cluster: &Cluster, session: &str) -> Result<Self> {
        let mut view = Self::default();
        let mut pages = view.pages(cluster, session, false);
        while let Some(page) = pages.next().await {
            match page {
                Ok(events) => events.into_iter().try_for_each(|event| view.absorb(event).map(drop))?,
                Err(status) if is_no_workflow(&status) => break,
                Err(status) => return Err(cluster.failure(status.message())),
            }
        }
        Ok(view)
    }

    /// The history from the start of the run that is being read, and through the runs that follow it.
    /// After an error it goes on from the same place.
    pub fn pages(
        &self,
        cluster: &Cluster,
        session: &str,
        wait_new_event: bool,
    ) -> BoxStream<'static, Result<Vec<HistoryEvent>, Status>> {
        let request = GetWorkflowExecutionHistoryRequest {
            namespace: cluster.client.namespace(),
            execution: Some(WorkflowExecution { workflow_id: workflow::id_of(session), run_id: self.run.clone() }),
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

    pub fn absorb(&mut self, event: HistoryEvent) -> Result<Vec<Sign>> {
        let mut signs = Vec::new();
        let Some(attributes) = event.attributes.filter(|_| event.event_id > self.seen) else { return Ok(signs) };
        self.needs_worker = matches!(attributes, Attributes::WorkflowTaskScheduledEventAttributes(_));
        match attributes {
            Attributes::WorkflowExecutionStartedEventAttributes(started) => {
                if started.workflow_type.is_none_or(|kind| kind.name != workflow::TYPE) {
                    return Err(unreadable("it is another kind of workflow"));
                }
                let course: Course = decode(started.input)?;
                (self.machine, self.files, self.is_open) = (course.machine, course.files, true);
                (self.run, self.is_astir) = (started.original_execution_run_id, self.machine.is_running());
            }
            Attributes::ActivityTaskScheduledEventAttributes(scheduled) => {
                let job: Job = decode(scheduled.input)?;
                self.step(job.news, &mut signs);
                self.files = job.files;
                self.flights.insert(event.event_id, Flight::of(job.task));
            }
            Attributes::ActivityTaskCompletedEventAttributes(completed) => {
                let flight = self.flights.remove(&completed.scheduled_event_id);
                match (decode(completed.result)?, flight) {
                    (Report::Leased { harness, .. }, _) => signs.push(Sign::Leased(harness)),
                    (Report::Done { said, .. } | Report::Released { said, .. }, Some(flight)) => {
                        signs.extend(said.map(|said| Sign::Said(said, flight.shown)));
                    }
                    _ => {}
                }
            }
            Attributes::ActivityTaskFailedEventAttributes(it) => signs.extend(self.lose(it.scheduled_event_id)),
            Attributes::ActivityTaskTimedOutEventAttributes(it) => signs.extend(self.lose(it.scheduled_event_id)),
            Attributes::ActivityTaskCancelRequestedEventAttributes(it) => _ = self.lose(it.scheduled_event_id),
            Attributes::WorkflowExecutionContinuedAsNewEventAttributes(ended) => {
                let course: Course = decode(ended.input)?;
                self.step(course.news, &mut signs);
                // A job that is cancelled in the task that made it never enters the history, and nor does its news.
                signs.extend(course.orders.into_iter().map(Sign::Order));
                (self.machine, self.files) = (course.machine, course.files);
                self.rest(&mut signs);
                (self.run, self.seen) = (ended.new_execution_run_id, 0);
                self.flights.clear();
                return Ok(signs);
            }
            Attributes::WorkflowExecutionCanceledEventAttributes(_)
            | Attributes::WorkflowExecutionTerminatedEventAttributes(_)
            | Attributes::WorkflowExecutionTimedOutEventAttributes(_)
            | Attributes::WorkflowExecutionFailedEventAttributes(_) => {
                let cancel = Entry { now: self.updated, input: Input::Cancel, order: None };
                self.step(Vec::from_iter(self.machine.is_running().then_some(cancel)), &mut signs);
                (self.is_open, self.is_astir) = (false, true);
                self.rest(&mut signs);
            }
            // The server may show a workflow task that it later takes back, and give its number to another event.
            _ => return Ok(signs),
        }
        self.seen = event.event_id;
        self.updated = event.event_time.map_or(0, |at| (at.seconds * 1_000 + i64::from(at.nanos) / 1_000_000) as u64);
        Ok(signs)
    }

    fn step(&mut self, news: Vec<Entry>, signs: &mut Vec<Sign>) {
        for Entry { now, input, order } in news {
            self.rest(signs);
            signs.extend(order.map(Sign::Order));
            let effects = self.machine.step(now, input).into_iter().flatten();
            signs.extend(
                effects.filter_map(|it| if let Effect::Tell(note) = it { Some(Sign::Note(note)) } else { None }),
            );
            self.is_astir = true;
        }
    }

    fn rest(&mut self, signs: &mut Vec<Sign>) {
        if !self.machine.is_running() && std::mem::take(&mut self.is_astir) {
            signs.push(Sign::Stopped(Box::new(self.machine.clone())));
        }
    }

    fn lose(&mut self, scheduled: i64) -> Option<Sign> {
        self.flights.remove(&scheduled).map(Sign::Lost)
    }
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
