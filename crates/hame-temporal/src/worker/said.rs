//! Carries the events of running work to its watchers, by way of the store.

use std::convert::Infallible;
use std::task::Waker;
use std::time::Duration;

use hame_core::Ref;
use hame_runtime::Event;
use hame_runtime::driver::Events;

use crate::store::{Feed, Store, Writer};

/// Work that takes longer than this has its events sent ahead, this often.
const LIVE: Duration = Duration::from_millis(150);
/// One piece of work's further reports of progress are dropped, since all are kept in memory and then stored.
const MOST_REPORTS: usize = 50_000;

/// The events of one piece of work, in the batches in which they reach its watchers.
pub(super) struct Said {
    pub events: Events,
    batches: Vec<Vec<Event>>,
    reports: usize,
    store: Store,
    feed: Feed,
}

impl Said {
    pub fn new(store: &Store, feed: Feed) -> Self {
        let events = Events::default();
        events.listen(Waker::noop());
        Self { events, batches: Vec::new(), reports: 0, store: store.clone(), feed }
    }

    pub async fn send_ahead(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(LIVE).await;
            let (place, batch) = (self.batches.len(), self.next_batch());
            if !batch.is_empty() {
                self.batches.push(batch);
                self.store.put_live(self.feed, place, &self.batches[place]).await;
            }
        }
    }

    fn next_batch(&mut self) -> Vec<Event> {
        let mut batch = Vec::new();
        while let Some(event) = self.events.pop() {
            self.reports += usize::from(matches!(event, Event::Progress { .. }));
            match (batch.last_mut(), &event) {
                (Some(Event::Text { text, .. }), Event::Text { text: more, .. })
                | (Some(Event::Reasoning { text, .. }), Event::Reasoning { text: more, .. }) => text.push_str(more),
                (_, Event::Progress { .. }) if self.reports > MOST_REPORTS => {}
                _ => batch.push(event),
            }
        }
        batch
    }

    /// Puts every batch into one record, if there is any.
    pub fn record(mut self, writer: &Writer) -> Option<Ref> {
        let last = self.next_batch();
        let all: Vec<_> = self.batches.iter().chain((!last.is_empty()).then_some(&last)).collect();
        (!all.is_empty()).then(|| writer.records.put(&all))
    }
}

impl Drop for Said {
    fn drop(&mut self) {
        let (store, feed, sent) = (self.store.clone(), self.feed, self.batches.len());
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| sent > 0) {
            runtime.spawn(async move { store.delete_live(feed, sent).await });
        }
    }
}
