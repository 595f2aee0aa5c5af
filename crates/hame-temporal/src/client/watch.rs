//! Follows a turn along its history and tells of it, until it stops.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use hame_core::machine::{Input, Machine};
use hame_runtime::driver::{self, Events, Records};
use hame_runtime::{Event, Result};
use temporalio_client::tonic::{Code, Status};
use tokio_util::sync::CancellationToken;

use super::Session;
use super::view::{Sign, View};
use crate::store::Card;

/// How often the events of running work are fetched.
const LIVE: Duration = Duration::from_millis(150);
/// How long a wait for a worker lasts before it is explained.
pub(super) const QUIET: Duration = Duration::from_secs(4);
/// How long a worker has to carry out a cancel, before the client leaves it to be done later.
const CANCEL_TIME: Duration = Duration::from_secs(5);
/// How long a server may be away.
pub(super) const OUTAGE: Duration = Duration::from_secs(120);

pub(super) struct Watch<'a> {
    pub session: &'a Session,
    pub card: Card,
    pub records: &'a Records,
    pub events: &'a Events,
    pub cancelled: &'a CancellationToken,
    /// What has been said once, and need not be said again.
    pub told: Vec<String>,
}

impl Watch<'_> {
    /// Gives the state in which the turn stopped. Nothing is told before `order` has been taken.
    pub async fn follow(&mut self, view: &mut View, mut order: Option<u64>) -> Result<Machine> {
        let mut pages = view.pages(&self.session.0.cluster, self.session.id(), true);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + LIVE, LIVE);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut heard, mut away_since, mut cancel_sent) = (Instant::now(), None, None::<Instant>);
        loop {
            tokio::select! {
                biased;
                () = self.cancelled.cancelled(), if cancel_sent.is_none() => {
                    self.session.send_cancel(None).await?;
                    cancel_sent = Some(Instant::now());
                }
                _ = ticks.tick() => {
                    if cancel_sent.is_some_and(|sent| sent.elapsed() > CANCEL_TIME) {
                        self.tell("no worker has answered; the next one that does will end the turn".into());
                        let _ = view.machine.step(view.updated, Input::Cancel);
                        return Ok(view.machine.clone());
                    }
                    if self.events.is_wanted() && away_since.is_none() {
                        self.show_live(view, order.is_none()).await;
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
                        None => return Ok(view.machine.clone()),
                    };
                    (heard, away_since) = (Instant::now(), None);
                    for event in page {
                        for sign in view.absorb(event)? {
                            match sign {
                                Sign::Order(taken) => order = order.filter(|&awaited| awaited != taken),
                                _ if order.is_some() => {}
                                Sign::Stopped(machine) => return Ok(*machine),
                                sign if self.events.is_wanted() => Box::pin(self.show(sign)).await?,
                                _ => {}
                            }
                        }
                    }
                }
            }
        }
    }

    /// Waits a little after an error that a restart of the server can cause, and gives up after any other.
    pub async fn bear(&mut self, status: &Status, since: Instant) -> Result<()> {
        use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
        let cluster = &self.session.0.cluster;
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

    async fn show(&mut self, sign: Sign) -> Result<()> {
        match sign {
            Sign::Note(note) => self.emit([driver::event_of(self.records, note).await?]),
            Sign::Said(record, shown) => {
                let batches: Vec<Vec<Event>> = self.records.get(record).await?;
                self.emit(batches.into_iter().skip(shown).flatten());
            }
            Sign::Leased(theirs) => {
                let differs = |(part, ours): &(&String, &u64)| theirs.get(*part).is_some_and(|it| it != *ours);
                let parts: Vec<&str> = self.card.harness.iter().filter(differs).map(|(part, _)| &**part).collect();
                if !parts.is_empty() {
                    let parts = parts.join(", ");
                    let remedy = "the worker's is used, so restart it with the same config if it is out of date";
                    self.tell(format!("the worker's harness differs from this one in its {parts}; {remedy}"));
                }
            }
            Sign::Lost(flight) => {
                let message = "the session's worker stopped answering, so another takes over".to_owned();
                self.emit([match flight.asker {
                    Some(subagent) => driver::retry(message, subagent),
                    None => driver::notice(message),
                }]);
            }
            Sign::Order(_) | Sign::Stopped(_) => {}
        }
        Ok(())
    }

    async fn show_live(&self, view: &mut View, has_begun: bool) {
        for flight in view.flights.values_mut().filter(|_| has_begun) {
            let Some(feed) = flight.feed else { continue };
            while let Some(batch) = self.session.0.cluster.store.live(feed, flight.shown).await {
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
                tokio::time::timeout(QUIET, self.session.workflow().describe(Default::default())).await
        {
            let pending = described.into_raw().pending_activities.into_iter().next().unwrap_or_default();
            match pending.last_failure {
                Some(failure) => self.tell(format!("waiting for a worker: {}", failure.message)),
                None if pending.last_started_time.is_none() => {
                    self.tell(format!("waiting for a worker of {:?} that is running and has room", self.card.agent));
                }
                None => {}
            }
        }
    }

    pub fn tell_of_no_worker(&mut self) {
        let (queue, address) = (&self.card.agent, &self.session.0.cluster.address);
        self.tell(format!("no worker is polling the task queue {queue:?} at {address}; waiting for `hame worker`"));
    }

    pub fn tell(&mut self, message: String) {
        if !self.told.contains(&message) {
            self.told.push(message.clone());
            self.emit([driver::notice(message)]);
        }
    }

    fn emit(&self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.events.emit(|| event));
    }
}
