//! The events of one run, on their way to its watcher.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures_util::task::AtomicWaker;

use crate::{Event, lock};

/// Until someone listens, no event is even made.
#[derive(Clone, Default)]
pub struct Events(Arc<Queue>);

#[derive(Default)]
struct Queue {
    listening: AtomicBool,
    events: Mutex<VecDeque<Event>>,
    waker: AtomicWaker,
}

impl Events {
    /// From now on events are kept, and `waker` is woken at the next.
    pub fn listen(&self, waker: &Waker) {
        self.0.waker.register(waker);
        self.0.listening.store(true, Ordering::Relaxed);
    }

    pub fn stop_listening(&self) {
        self.0.listening.store(false, Ordering::Relaxed);
        lock(&self.0.events).clear();
    }

    pub fn is_wanted(&self) -> bool {
        self.0.listening.load(Ordering::Relaxed)
    }

    pub fn emit(&self, event: impl FnOnce() -> Event) {
        if self.is_wanted() {
            let event = event();
            lock(&self.0.events).push_back(event);
            self.0.waker.wake();
        }
    }

    pub fn pop(&self) -> Option<Event> {
        lock(&self.0.events).pop_front()
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0.events).is_empty()
    }
}
