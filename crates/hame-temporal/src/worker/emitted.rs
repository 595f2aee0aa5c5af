//! Carries the events of running work to its watchers, by way of the store.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use hame_runtime::Event;
use hame_runtime::host::Events;
use hame_store::objects::Objects;

use crate::live::Feed;
use crate::workflow::wire::Saved;
use crate::writer::Writer;

/// Work that takes longer than this has its events sent ahead, this often.
const LIVE: Duration = Duration::from_millis(150);
/// One piece of work's further reports of progress are dropped, since all are kept in memory and then stored.
const MOST_REPORTS: usize = 50_000;

/// The events of one piece of work, in the batches in which they reach its watchers.
pub(super) struct Emitted {
    pub events: Events,
    batches: Vec<Vec<Event>>,
    reports: usize,
    objects: Arc<Objects>,
    feed: Feed,
}

impl Emitted {
    pub fn new(objects: &Arc<Objects>, feed: Feed) -> Self {
        let events = Events::default();
        events.listen(Waker::noop());
        Self { events, batches: Vec::new(), reports: 0, objects: Arc::clone(objects), feed }
    }

    pub async fn send_ahead(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(LIVE).await;
            let (place, batch) = (self.batches.len(), self.next_batch());
            if !batch.is_empty() {
                self.batches.push(batch);
                self.feed.put(self.objects.bucket(), place, &self.batches[place]).await;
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
    pub fn record(mut self, writer: &Writer) -> Saved {
        let last = self.next_batch();
        let all: Vec<_> = self.batches.iter().chain((!last.is_empty()).then_some(&last)).collect();
        let count = all.iter().copied().flatten().filter(|event| !event.is_live_only()).count() as u64;
        Saved { emitted: (!all.is_empty()).then(|| writer.records.put(&all)), count, written: None }
    }
}

impl Drop for Emitted {
    fn drop(&mut self) {
        let (objects, feed, sent) = (Arc::clone(&self.objects), self.feed, self.batches.len());
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| sent > 0) {
            runtime.spawn(async move { feed.delete(objects.bucket(), sent).await });
        }
    }
}
