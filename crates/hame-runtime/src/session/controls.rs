//! Carries steering and cancels to a running turn.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::task::Poll;

use futures_util::task::AtomicWaker;
use hame_core::Prompt;
use serde::{Deserialize, Serialize};

use crate::lock;

/// What can be asked of a running turn. Between processes it travels as JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Steer(Prompt),
    Cancel,
}

/// The controls that wait for one run. Each comes with its number in the store, if it came through that.
#[derive(Default)]
pub struct Controls {
    queue: Mutex<Queue>,
    waker: AtomicWaker,
    /// Whether the run was left to itself, so that its readers come after it has begun.
    pub(super) expects_readers: AtomicBool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(Control, Option<u64>)>,
    is_closed: bool,
    refuses_steering: bool,
    /// The store gives a command again until it has been carried out.
    latest_number: Option<u64>,
}

impl Controls {
    /// Says whether the run will receive it.
    pub(super) fn send(&self, control: Control, number: Option<u64>) -> bool {
        let mut queue = lock(&self.queue);
        if queue.is_closed || (queue.refuses_steering && matches!(control, Control::Steer(_))) {
            return false;
        }
        if number.is_none() || number > queue.latest_number {
            queue.latest_number = number.or(queue.latest_number);
            queue.waiting.push_back((control, number));
        }
        drop(queue);
        self.waker.wake();
        true
    }

    pub(super) fn is_open(&self) -> bool {
        !lock(&self.queue).is_closed
    }

    pub(super) fn close(&self) {
        lock(&self.queue).is_closed = true;
    }

    pub(super) async fn next(&self) -> (Control, Option<u64>) {
        std::future::poll_fn(|context| {
            self.waker.register(context.waker());
            lock(&self.queue).waiting.pop_front().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next control; or, if there is none, closes them in the same step, so that none is accepted and then lost.
    pub(super) fn next_or_close(&self) -> Option<(Control, Option<u64>)> {
        let mut queue = lock(&self.queue);
        let next = queue.waiting.pop_front();
        queue.is_closed |= next.is_none();
        next
    }

    /// Takes no more messages, and gives those that wait: for a host that takes them by itself once the turn has begun,
    /// and for a run that ends.
    pub fn hand_over_steering(&self) -> Vec<Prompt> {
        let mut queue = lock(&self.queue);
        queue.refuses_steering = true;
        let mut messages = Vec::new();
        for (control, number) in std::mem::take(&mut queue.waiting) {
            match control {
                Control::Steer(message) => messages.push(message),
                Control::Cancel => queue.waiting.push_back((control, number)),
            }
        }
        messages
    }

    /// Ends once a cancel has come.
    pub async fn cancelled(&self) {
        std::future::poll_fn(|context| {
            self.waker.register(context.waker());
            let is_cancelled = lock(&self.queue).waiting.iter().any(|(control, _)| matches!(control, Control::Cancel));
            if is_cancelled { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
