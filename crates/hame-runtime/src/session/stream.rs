//! A reader of a session's events.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::Stream;
use futures_util::future::BoxFuture;

use super::Store;
use crate::event::Events;
use crate::{Event, Result};

/// A session's events, up to the end of its latest turn. Read them with [`next`](Self::next) or as a `Stream`.
///
/// Any number of readers can follow one turn, from any process. A slow one holds nothing up and misses no stored
/// event, and dropping one does nothing to the turn. Text, reasoning and progress are not stored: they reach readers of a
/// durable turn, and those that share a [`Store`] value with a local one, from the moment that they begin to read.
/// Of a turn that was [started](crate::Session::start), they also get the reply that is being written from its beginning.
///
/// ```no_run
/// # async fn example(session: hame_runtime::Session) -> hame_runtime::Result<()> {
/// session.start("Run the tests.").await?;
/// let mut events = session.events(None);
/// while let Some(event) = events.next().await {
///     println!("{:?}", event?);
/// }
/// # Ok(()) }
/// ```
pub struct EventStream {
    events: Events,
    reading: Option<BoxFuture<'static, Result<()>>>,
    ended: Result<()>,
}

impl EventStream {
    pub(super) fn new(store: &Store, id: &str, after: Option<u64>) -> Self {
        let events = Events::default();
        let (host, id, out) = (store.host(), id.to_owned(), events.clone());
        Self { events, reading: Some(Box::pin(async move { host.watch(&id, after, &out).await })), ended: Ok(()) }
    }

    /// The next event. After an error there are no more.
    #[allow(clippy::should_implement_trait)]
    pub async fn next(&mut self) -> Option<Result<Event>> {
        futures_util::StreamExt::next(self).await
    }
}

impl Stream for EventStream {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.listen(context.waker());
        if self.events.is_empty()
            && let Some(Poll::Ready(ended)) = self.reading.as_mut().map(|reading| reading.as_mut().poll(context))
        {
            self.reading = None;
            self.ended = ended;
        }
        match self.events.pop() {
            Some(event) => Poll::Ready(Some(Ok(event))),
            None if self.reading.is_some() => Poll::Pending,
            None => Poll::Ready(std::mem::replace(&mut self.ended, Ok(())).err().map(Err)),
        }
    }
}
