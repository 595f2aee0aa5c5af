//! Carries steering and cancels from a session's handle to its running turn.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::Poll;

use futures_util::task::AtomicWaker;

use crate::lock;

pub(super) enum Control {
    Steer(String),
    Cancel,
}

#[derive(Default)]
pub(super) struct Controls {
    /// Present while there is a run.
    queue: Mutex<Option<VecDeque<Control>>>,
    waker: AtomicWaker,
}

impl Controls {
    /// Opens them for a run, unless another has them.
    pub fn open(&self) -> bool {
        let mut queue = lock(&self.queue);
        let free = queue.is_none();
        queue.get_or_insert_default();
        free
    }

    pub fn close(&self) {
        *lock(&self.queue) = None;
    }

    /// The next control; or, if there is none, closes them in the same step, so that none is accepted and then lost.
    pub fn next_or_close(&self) -> Option<Control> {
        let mut queue = lock(&self.queue);
        let next = queue.as_mut()?.pop_front();
        queue.take_if(|_| next.is_none());
        next
    }

    /// Says whether there is a run to receive it.
    pub fn send(&self, control: Control) -> bool {
        let sent = lock(&self.queue).as_mut().map(|queue| queue.push_back(control)).is_some();
        self.waker.wake();
        sent
    }

    pub async fn next(&self) -> Control {
        std::future::poll_fn(|context| {
            self.waker.register(context.waker());
            lock(&self.queue).as_mut().and_then(VecDeque::pop_front).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
