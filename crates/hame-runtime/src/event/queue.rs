//! Events on their way from where they happen to whoever takes them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use futures_util::task::AtomicWaker;

use crate::{Event, lock};

/// Whoever has this many events waiting lets them be taken before making more.
const BATCH: usize = 64;

/// Until someone listens, no event is even made.
#[derive(Clone, Default)]
pub struct Events(Arc<Queue>);

#[derive(Default)]
struct Queue {
    wants_all: AtomicBool,
    /// Those that are to be stored are kept, whether or not anyone listens.
    is_recording: AtomicBool,
    events: Mutex<VecDeque<Event>>,
    waker: AtomicWaker,
}

impl Events {
    pub(crate) fn recording() -> Self {
        let events = Self::default();
        events.0.is_recording.store(true, Ordering::Relaxed);
        events
    }

    /// From now on events are kept, and `waker` is woken at the next.
    pub fn listen(&self, waker: &Waker) {
        self.0.waker.register(waker);
        self.want_live(true);
    }

    pub(crate) fn want_live(&self, is_wanted: bool) {
        self.0.wants_all.store(is_wanted, Ordering::Relaxed);
    }

    /// Drops what is waiting, and keeps no more.
    pub(crate) fn close(&self) {
        self.want_live(false);
        self.0.is_recording.store(false, Ordering::Relaxed);
        lock(&self.0.events).clear();
    }

    /// Whether those that are live only are worth making.
    pub fn is_wanted(&self) -> bool {
        self.0.wants_all.load(Ordering::Relaxed)
    }

    pub fn emit(&self, event: impl FnOnce() -> Event) {
        let wants_all = self.is_wanted();
        if !wants_all && !self.0.is_recording.load(Ordering::Relaxed) {
            return;
        }
        let event = event();
        if wants_all || !event.is_live_only() {
            lock(&self.0.events).push_back(event);
            self.0.waker.wake();
        }
    }

    /// Emits `event`, for a sender that is polled by the task that takes the events.
    pub async fn send(&self, event: Event) {
        self.emit(|| event);
        if lock(&self.0.events).len() >= BATCH {
            tokio::task::yield_now().await;
        }
    }

    /// Ends once an event is waiting.
    pub(crate) async fn arrival(&self) {
        std::future::poll_fn(|context| {
            self.0.waker.register(context.waker());
            if self.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    pub fn pop(&self) -> Option<Event> {
        lock(&self.0.events).pop_front()
    }

    pub(crate) fn take(&self) -> VecDeque<Event> {
        std::mem::take(&mut lock(&self.0.events))
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0.events).is_empty()
    }
}
