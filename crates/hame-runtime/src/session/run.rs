//! A turn in progress, to be awaited or watched.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use futures_util::future::BoxFuture;

use super::Session;
use super::runner::{self, Start};
use crate::event::Events;
use crate::{Error, Event, Result, RunResult, Status};

/// A turn in progress. Await it for the result, or first read its events with [`next`](Self::next) or as a `Stream`.
///
/// Awaiting gives an error if the turn could not start or failed. Waiting, a limit and a cancel are results.
/// The turn advances only while it is polled. Dropping it ends its commands, and leaves the session to be resumed.
#[must_use = "a run does nothing until it is awaited"]
pub struct Run {
    session: String,
    events: Events,
    turn: Option<BoxFuture<'static, Result<RunResult>>>,
    outcome: Option<Result<RunResult>>,
}

impl Run {
    pub(super) fn new(session: &Session, start: Start) -> Self {
        // Opened before the first poll, so that a cancel straight after `run` is not missed.
        let opened = runner::Opened::new(session);
        Self::driven_by(session.id(), |events| Box::pin(runner::run(opened, start, events)))
    }

    pub(crate) fn driven_by(
        session: &str,
        driver: impl FnOnce(Events) -> BoxFuture<'static, Result<RunResult>>,
    ) -> Self {
        let events = Events::default();
        Self { session: session.into(), turn: Some(driver(events.clone())), events, outcome: None }
    }

    /// The id of its session.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// The next event. The last is always [`Event::Finished`].
    #[allow(clippy::should_implement_trait)]
    pub async fn next(&mut self) -> Option<Event> {
        futures_util::StreamExt::next(self).await
    }

    fn drive(&mut self, context: &mut Context<'_>) {
        let Some(Poll::Ready(outcome)) = self.turn.as_mut().map(|turn| turn.as_mut().poll(context)) else { return };
        self.turn = None;
        self.events.emit(|| Event::Finished(outcome.clone().unwrap_or_else(|error| self.failure(&error))));
        self.outcome = Some(outcome);
    }

    fn failure(&self, error: &Error) -> RunResult {
        let (answer, usage, cost_usd, steps, pending) = Default::default();
        let (session, reason) = (self.session.clone(), Some(error.to_string()));
        RunResult { session, status: Status::Failed, answer, usage, cost_usd, steps, reason, outage: false, pending }
    }
}

impl Stream for Run {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.events.listen(context.waker());
        if self.events.is_empty() {
            self.drive(context);
        }
        match self.events.pop() {
            Some(event) => {
                if matches!(event, Event::Finished(_)) {
                    self.events = Events::default();
                }
                Poll::Ready(Some(event))
            }
            None if self.turn.is_none() => Poll::Ready(None),
            None => Poll::Pending,
        }
    }
}

impl Future for Run {
    type Output = Result<RunResult>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.events.stop_listening();
        self.drive(context);
        match self.outcome.clone() {
            Some(Ok(result)) if result.status == Status::Failed => {
                Poll::Ready(Err(Error::failed(result.reason.unwrap_or_default())))
            }
            Some(outcome) => Poll::Ready(outcome),
            None => Poll::Pending,
        }
    }
}
