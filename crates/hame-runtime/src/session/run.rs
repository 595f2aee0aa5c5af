//! A turn in progress, to be awaited, watched, or left to itself.

use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use schemars::JsonSchema;
use serde_json::Value;
use tokio::sync::oneshot;

use super::controls::{Control, Controls};
use super::host::{Begun, Start, Turn};
use super::{EventStream, Session};
use crate::event::Events;
use crate::schema::{self, Schema};
use crate::{Error, Event, FailureKind, Result, RunResult, Status, lock};

/// A turn in progress. Await it for the result, or first read its events with [`next`](Self::next) or as a `Stream`.
///
/// Awaiting gives an error if the turn could not start or failed. Waiting, a limit and a cancel are results.
///
/// A local turn advances only while it is polled. Dropping it ends its commands, and leaves the session to be resumed.
/// A durable turn goes on. [`start`](Self::start) lets either go on by itself.
#[must_use = "a run does nothing until it is awaited"]
pub struct Run {
    id: String,
    events: Events,
    under_way: Option<UnderWay>,
    outcome: Option<Result<RunResult>>,
}

struct UnderWay {
    /// Until the first poll.
    unpolled: Option<Box<Turn>>,
    /// From then on, or once it is known that the turn cannot start.
    turn: Option<BoxFuture<'static, Result<RunResult>>>,
    has_failed: bool,
    session: Session,
    controls: Arc<Controls>,
    begun: Option<oneshot::Receiver<u64>>,
}

impl Run {
    pub(super) fn new(session: &Session, start: Result<Start>) -> Self {
        // Made before the first poll, so that a cancel straight after `run` is not missed.
        let controls = Arc::new(Controls::default());
        let mut current = lock(&session.0.controls);
        let is_second = Weak::upgrade(&current).is_some_and(|first| first.is_open());
        if !is_second {
            *current = Arc::downgrade(&controls);
            for message in lock(&session.0.unstored_steering).drain(..) {
                controls.send(Control::Steer(message), None);
            }
        }
        let events = Events::default();
        let (sender, begun) = oneshot::channel();
        let turn = start.map(|start| Turn {
            session: session.clone(),
            start,
            controls: Arc::clone(&controls),
            is_second,
            events: events.clone(),
            begun: Begun(Some(sender)),
        });
        let mut under_way = UnderWay {
            unpolled: None,
            turn: None,
            has_failed: false,
            session: session.clone(),
            controls,
            begun: Some(begun),
        };
        match turn {
            Ok(turn) => under_way.unpolled = Some(Box::new(turn)),
            Err(error) => under_way.fail(error),
        }
        Self { id: session.id().into(), events, under_way: Some(under_way), outcome: None }
    }

    /// Demands an answer that fits `T` for this turn alone, in place of the agent's [`output`](crate::Agent::output).
    /// [`RunResult::output`] then reads it.
    ///
    /// ```no_run
    /// # async fn example(session: hame_runtime::Session) -> hame_runtime::Result<()> {
    /// let files: Vec<String> = session.run("Which files did you change?").output::<Vec<String>>().await?.output()?;
    /// # Ok(()) }
    /// ```
    pub fn output<T: JsonSchema>(self) -> Self {
        self.output_schema(schema::of::<T>())
    }

    /// Demands an answer in JSON that fits this schema, for this turn alone. The schema is stored with the prompt, so it
    /// holds wherever the turn goes on. The run fails unless it has a prompt and has not begun.
    pub fn output_schema(mut self, schema: Value) -> Self {
        if let Some(under_way) = &mut self.under_way
            && let Err(error) = under_way.set_output_schema(schema)
        {
            under_way.fail(error);
        }
        self
    }

    /// The id of its session.
    pub fn session(&self) -> &str {
        &self.id
    }

    /// The next event. The last is always [`Event::Finished`].
    #[allow(clippy::should_implement_trait)]
    pub async fn next(&mut self) -> Option<Event> {
        futures_util::StreamExt::next(self).await
    }

    /// Lets the turn go on by itself, on a task of its own. This returns once its start is stored, or with the reason
    /// why it could not start. The reader that it gives may be dropped.
    pub async fn start(mut self) -> Result<EventStream> {
        let (session, begun) = self.prepare_for_readers()?;
        session.0.is_kept.store(true, Ordering::Relaxed);
        let task = tokio::spawn(self);
        if let Ok(position) = begun.await {
            return Ok(session.events(Some(position)));
        }
        task.await.map_err(|error| Error::failed(format!("the turn did not start: {error}")))??;
        Ok(session.events(None))
    }

    /// Advances the turn until its start is stored, for a caller that drives it while others read its events. Gives the
    /// position after which these begin, or `None` if there was nothing to go on with.
    pub async fn begin(&mut self) -> Result<Option<u64>> {
        let (_, begun) = self.prepare_for_readers()?;
        let mut begun = begun.fuse();
        std::future::poll_fn(|context| {
            self.drive(context);
            match (begun.poll_unpin(context), &self.outcome) {
                (Poll::Ready(Ok(position)), _) => Poll::Ready(Ok(Some(position))),
                (_, Some(outcome)) => Poll::Ready(outcome.clone().map(|_| None)),
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Gives its session, and what tells of its start.
    fn prepare_for_readers(&mut self) -> Result<(Session, oneshot::Receiver<u64>)> {
        let has_begun = || Error::config("this run has begun already");
        let under_way = self.under_way.as_mut().ok_or_else(has_begun)?;
        under_way.controls.expects_readers.store(true, Ordering::Relaxed);
        Ok((under_way.session.clone(), under_way.begun.take().ok_or_else(has_begun)?))
    }

    fn drive(&mut self, context: &mut Context<'_>) {
        let Some(under_way) = &mut self.under_way else { return };
        if let Some(turn) = under_way.unpolled.take() {
            under_way.turn = Some(Box::pin(carry_out(*turn)));
        }
        let Some(Poll::Ready(outcome)) = under_way.turn.as_mut().map(|turn| turn.poll_unpin(context)) else { return };
        self.under_way = None;
        self.events.emit(|| Event::Finished(outcome.clone().unwrap_or_else(|error| self.failure(&error))));
        self.outcome = Some(outcome);
    }

    fn failure(&self, error: &Error) -> RunResult {
        let reason = Some(error.to_string());
        RunResult {
            session: self.id.clone(),
            status: Status::Failed,
            reason,
            failure: Some(FailureKind::Harness.into()),
            ..RunResult::default()
        }
    }
}

async fn carry_out(mut turn: Turn) -> Result<RunResult> {
    let session = turn.session.clone();
    let host = session.0.store.host();
    let was_stored = !session.0.is_unstored.load(Ordering::Relaxed);
    if !was_stored {
        Box::pin(session.store_for_first_turn()).await?;
    }
    Box::pin(session.pass_expired(&mut turn.start)).await?;
    let result = Arc::clone(&host).run(turn).await;
    let waits = result.as_ref().is_ok_and(|result| result.status == Status::Waiting);
    if !was_stored && !waits && !session.0.is_kept.load(Ordering::Relaxed) {
        host.store().delete(&[session.id().into()]).await?;
    }
    result
}

impl UnderWay {
    fn fail(&mut self, error: Error) {
        self.unpolled = None;
        self.has_failed = true;
        self.turn = Some(Box::pin(std::future::ready(Err(error))));
    }

    fn set_output_schema(&mut self, mut schema: Value) -> Result<()> {
        Schema::compile(&schema).map_err(|why| Error::config(format!("the output schema is invalid: {why}")))?;
        match self.unpolled.as_mut().map(|turn| &mut turn.start) {
            Some(Start::Prompt { output_schema, .. }) => {
                self.session.0.agent.assembly()?.secrets.scrub_json(&mut schema);
                *output_schema = Some(Box::new(schema));
                Ok(())
            }
            // Its own error stands.
            None if self.has_failed => Ok(()),
            _ => Err(Error::config("the answer's type is chosen with the prompt, before the run begins")),
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.controls.close();
        lock(&self.session.0.unstored_steering).extend(self.controls.hand_over_steering());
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
            None if self.under_way.is_none() => Poll::Ready(None),
            None => Poll::Pending,
        }
    }
}

impl Future for Run {
    type Output = Result<RunResult>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.events.close();
        self.drive(context);
        match self.outcome.clone() {
            Some(Ok(result)) if result.status == Status::Failed => Poll::Ready(Err(result.into_error())),
            Some(outcome) => Poll::Ready(outcome),
            None => Poll::Pending,
        }
    }
}
