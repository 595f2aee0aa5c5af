//! Follows a turn along its history and tells of it, until it stops.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use hame_core::machine::Input;
use hame_core::state::State;
use hame_runtime::host::{self, Controls, Cursor, Events, Records};
use hame_runtime::{Event, Result, RunResult};
use hame_store::Head;
use temporalio_client::tonic::{Code, Status};

use super::view::{Sign, View};
use crate::Cluster;

/// How often the events of running work are fetched.
const LIVE: Duration = Duration::from_millis(150);
/// How long a wait for a worker lasts before it is explained.
pub(super) const QUIET: Duration = Duration::from_secs(4);
/// How long a worker has to carry out a cancel, before the client leaves it to be done later.
const CANCEL_TIME: Duration = Duration::from_secs(5);
/// How long a server may be away.
pub(super) const OUTAGE: Duration = Duration::from_secs(120);

pub(super) struct Watch<'a> {
    cluster: &'a Cluster,
    head: Head,
    records: Arc<Records>,
    events: &'a Events,
    /// Those of the run that this is part of, if it is not only a reader.
    controls: Option<&'a Controls>,
    /// What has been said once, and need not be said again.
    told: Vec<String>,
}

impl<'a> Watch<'a> {
    pub fn new(
        cluster: &'a Cluster,
        head: &Head,
        records: Arc<Records>,
        events: &'a Events,
        controls: Option<&'a Controls>,
    ) -> Self {
        Self { cluster, head: head.clone(), records, events, controls, told: Vec::new() }
    }

    /// Gives the result with which the turn stops. Nothing is told before `order` has been taken.
    pub async fn follow(&mut self, view: &mut View, mut cursor: Cursor, mut order: Option<u64>) -> Result<RunResult> {
        let mut pages = view.updates(self.cluster);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + LIVE, LIVE);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut heard = Instant::now();
        let mut away_since = None;
        let mut cancel_sent: Option<Instant> = None;
        loop {
            tokio::select! {
                biased;
                () = cancelled(self.controls), if cancel_sent.is_none() => {
                    self.cluster.send_cancel(&self.head.id, None).await?;
                    cancel_sent = Some(Instant::now());
                }
                _ = ticks.tick() => {
                    // The cancel lets an irreversible function finish, so no answer is due while that runs.
                    if view.head.state.machine.cancel_input() == Input::WindDown && !view.flights.is_empty() {
                        cancel_sent = cancel_sent.map(|_| Instant::now());
                    }
                    if cancel_sent.is_some_and(|sent| sent.elapsed() > CANCEL_TIME) {
                        self.tell("no worker has answered; the next one that does will end the turn".into());
                        view.close();
                        let mut result = self.result(&view.head.state).await?;
                        result.seq = None;
                        return Ok(result);
                    }
                    if self.events.is_wanted() && away_since.is_none() {
                        if order.is_none() {
                            self.show_live(view).await;
                        }
                        if heard.elapsed() > QUIET {
                            self.explain_wait(view).await;
                            heard = Instant::now();
                        }
                    }
                }
                page = pages.next() => {
                    let page = match page {
                        Some(Ok(page)) => page,
                        Some(Err(status)) => {
                            self.bear(&status, *away_since.get_or_insert_with(Instant::now)).await?;
                            continue;
                        }
                        None => return self.result(&view.head.state).await,
                    };
                    heard = Instant::now();
                    away_since = None;
                    for event in page {
                        let sign = view.absorb(event)?;
                        if let Some(position) = order.and_then(|order| position_of(order, view)) {
                            cursor.go_on_after(position);
                            order = None;
                        }
                        if order.is_none()
                            && let Some(result) = Box::pin(self.show(sign, &view.head.state, &mut cursor)).await?
                        {
                            return Ok(result);
                        }
                    }
                }
            }
        }
    }

    /// Where the last turn stands in `state`.
    pub async fn result(&self, state: &State) -> Result<RunResult> {
        let mut result = host::result_of(&self.records, &state.machine, &self.head.id, self.head.header.priced).await?;
        result.seq = Some(state.journal.seq).filter(|&seq| seq > 0);
        Ok(result)
    }

    /// Waits a little after an error that a restart of the server can cause, and gives up after any other.
    pub async fn bear(&mut self, status: &Status, since: Instant) -> Result<()> {
        use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
        let cluster = self.cluster;
        let is_silence = matches!(status.code(), Cancelled | DeadlineExceeded);
        let may_pass = matches!(status.code(), Aborted | Internal | ResourceExhausted | Unavailable | Unknown);
        if !is_silence && (!may_pass || since.elapsed() > OUTAGE) {
            let remedy = "the session is kept, and resuming attaches to it again";
            return Err(cluster.failure(format_args!("{}; {remedy}", status.message())));
        }
        if may_pass {
            self.tell(format!("Temporal at {} does not answer; trying again", cluster.address));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(())
    }

    /// Tells of what one event of the history has brought, and gives the turn's result if it has stopped.
    async fn show(&mut self, sign: Option<Sign>, state: &State, cursor: &mut Cursor) -> Result<Option<RunResult>> {
        match sign.filter(|_| self.events.is_wanted()) {
            Some(Sign::Emitted(record, shown)) => {
                let batches: Vec<Vec<Event>> = self.records.get(record).await?;
                let early = batches.iter().take(shown).flatten().filter(|event| !event.is_live_only());
                cursor.saw_early(record, early.count());
                self.emit(batches.into_iter().skip(shown).flatten().filter(Event::is_live_only));
            }
            Some(Sign::Leased(theirs)) => self.compare(&theirs),
            Some(Sign::Lost(flight)) => {
                let message = "the session's worker stopped answering, so another takes over".to_owned();
                self.emit([match flight.asker {
                    Some(subagent) => host::retry(message, subagent),
                    None => Event::notice(message),
                }]);
            }
            None => {}
        }
        match cursor.read(&state.journal, self.events).await? {
            None if !state.is_under_way() => self.result(state).await.map(Some),
            result => Ok(result),
        }
    }

    fn compare(&mut self, theirs: &BTreeMap<String, u64>) {
        let differs = |(part, ours): &(&String, &u64)| theirs.get(*part).is_some_and(|it| it != *ours);
        let parts: Vec<&str> = self.head.header.harness.iter().filter(differs).map(|(part, _)| &**part).collect();
        if !parts.is_empty() {
            let parts = parts.join(", ");
            let outcome = "the worker's is used, with both sets of permission rules";
            let remedy = "restart it with the same config if it is out of date";
            self.tell(format!("the worker's harness differs from this one in its {parts}; {outcome}, so {remedy}"));
        }
    }

    async fn show_live(&self, view: &mut View) {
        for flight in view.flights.values_mut() {
            let Some(feed) = flight.feed else { continue };
            while let Some(batch) = feed.get(self.cluster.objects.bucket(), flight.shown).await {
                flight.shown += 1;
                self.emit(batch);
            }
        }
    }

    async fn explain_wait(&mut self, view: &View) {
        if view.needs_worker {
            return self.tell_of_no_worker();
        }
        if view.flights.values().any(|flight| flight.is_acquire)
            && let Ok(Ok(described)) =
                tokio::time::timeout(QUIET, self.cluster.workflow(&self.head.id).describe(Default::default())).await
        {
            let pending = described.into_raw().pending_activities.into_iter().next().unwrap_or_default();
            match pending.last_failure {
                Some(failure) => self.tell(format!("waiting for a worker: {}", failure.message)),
                None if pending.last_started_time.is_none() => {
                    self.tell(format!("waiting for a worker of {:?} that is running and has room", self.queue()));
                }
                None => {}
            }
        }
    }

    pub fn tell_of_no_worker(&mut self) {
        let (queue, address) = (self.queue(), &self.cluster.address);
        self.tell(format!("no worker is polling the task queue {queue:?} at {address}; waiting for `hame worker`"));
    }

    pub fn tell(&mut self, message: String) {
        if !self.told.contains(&message) {
            self.told.push(message.clone());
            self.emit([Event::notice(message)]);
        }
    }

    fn emit(&self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            self.events.emit(|| event);
        }
    }

    fn queue(&self) -> &str {
        self.head.header.agent.as_deref().unwrap_or_default()
    }
}

async fn cancelled(controls: Option<&Controls>) {
    match controls {
        Some(controls) => controls.cancelled().await,
        None => std::future::pending().await,
    }
}

/// The position after which the events of `order` begin, once the workflow has taken it.
fn position_of(order: u64, view: &View) -> Option<u64> {
    let journal = &view.head.state.journal;
    let entry = journal.unwritten.iter().find(|entry| entry.order == Some(order));
    entry.map(|entry| entry.after).or_else(|| view.orders.contains(&order).then_some(journal.turn_seq))
}
