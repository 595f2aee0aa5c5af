//! What a thread does when a request gets no reply: wait, move to another model, shrink the context, or give up.

use serde::{Deserialize, Serialize};

use super::turn::Turn;
use super::{Fault, Setback, Transcript, Unanswered};

/// How often a passing fault is tried again. A model that is busy is tried for as long as the plan allows.
const RETRIES: u32 = 4;
/// The same while there is a fallback to try, and the longest single wait then.
const RETRIES_BEFORE_FALLBACK: u32 = 2;
const WAIT_BEFORE_FALLBACK_MILLIS: u64 = 10_000;
const FIRST_BACKOFF_MILLIS: u64 = 500;
const LONGEST_BACKOFF_MILLIS: u64 = 30_000;
/// For a plan that was stored without `retry_millis`.
const DEFAULT_RETRY_MILLIS: u64 = 300_000;
/// The longest wait that a [`Fault::Passing`] may ask for.
const LONGEST_FAULT_WAIT_MILLIS: u64 = 120_000;
/// By how much each compaction in a row divides the budget, before the context counts as too small. The steps grow
/// since a session can move to a model whose context is a small part of the last one's.
pub(super) const SQUEEZES: [u64; 4] = [1, 2, 8, 48];

/// What has gone wrong since the last reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trouble {
    retries: u32,
    /// The wait before the next request.
    pub delay_millis: u64,
    pub squeezes: u32,
    /// The provider refused the request as too long, and no compaction has followed yet.
    pub overflowed: bool,
    #[serde(skip_serializing_if = "super::is_default")]
    waited_millis: u64,
    /// How often the thread has moved on to the next model.
    #[serde(skip_serializing_if = "super::is_default")]
    moves: usize,
    /// The first model that was left because it was busy. It is waited for if no other answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    busy_model: Option<usize>,
    /// The transcript and its size before it was compacted on a guess. They come back if that does not help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_guess: Option<(Transcript, u64)>,
}

/// What to do about a request that got no reply.
pub(super) enum Remedy {
    /// Ask again after [`Trouble::delay_millis`].
    Wait,
    /// Ask the model at this position.
    Move(usize),
    /// Compact, since the request is too large.
    Shrink,
    /// Compact, since the request may be too large.
    Guess,
    GiveUp,
}

impl Trouble {
    /// Takes a failed attempt on the model at position `model`.
    pub fn remedy(&mut self, attempt: &Unanswered, model: usize, turn: &Turn) -> Remedy {
        let has_fallback = self.moves + 1 < attempt.models;
        let is_busy = matches!(attempt.setback, Setback::Busy { .. });
        match attempt.setback {
            Setback::Overflow { .. } => {
                self.overflow();
                return Remedy::Shrink;
            }
            Setback::Final => return Remedy::GiveUp,
            Setback::Passing { retry_after_millis } | Setback::Busy { retry_after_millis } => {
                if self.wait(retry_after_millis.unwrap_or(0), is_busy, has_fallback, turn) {
                    return Remedy::Wait;
                }
            }
            Setback::Rejected => {}
        }
        if has_fallback {
            if is_busy {
                self.busy_model.get_or_insert(model);
            }
            self.moves += 1;
            self.retries = 0;
            return Remedy::Move((model + 1) % attempt.models);
        }
        if let Some(busy_model) = self.busy_model.take().filter(|_| !is_busy) {
            self.retries = 0;
            return Remedy::Move(busy_model);
        }
        if attempt.may_be_too_large {
            self.overflow();
            if !self.is_squeezed_out() {
                return Remedy::Guess;
            }
        }
        Remedy::GiveUp
    }

    /// Sets the wait before another try, if there is to be one.
    fn wait(&mut self, asked_millis: u64, is_busy: bool, has_fallback: bool, turn: &Turn) -> bool {
        let left = turn.plan.retry_millis.unwrap_or(DEFAULT_RETRY_MILLIS).saturating_sub(self.waited_millis);
        let is_worth_it = if has_fallback {
            self.retries < RETRIES_BEFORE_FALLBACK && asked_millis <= WAIT_BEFORE_FALLBACK_MILLIS
        } else {
            is_busy || self.retries < RETRIES
        };
        if !is_worth_it || left == 0 || asked_millis > left {
            return false;
        }
        self.delay_millis = self.backoff(turn).min(left).max(asked_millis);
        self.waited_millis += self.delay_millis;
        self.retries = self.retries.saturating_add(1);
        true
    }

    fn backoff(&self, turn: &Turn) -> u64 {
        (FIRST_BACKOFF_MILLIS << self.retries.min(16)).min(LONGEST_BACKOFF_MILLIS) + turn.jitter()
    }

    /// The remedy for [`Outcome::Failed`](super::Outcome::Failed), by which stored histories tell of failed attempts.
    pub fn remedy_for_fault(&mut self, fault: Fault, turn: &Turn) -> Remedy {
        match fault {
            Fault::Passing { retry_after_millis: asked }
                if self.retries < RETRIES && asked.is_none_or(|wait| wait <= LONGEST_FAULT_WAIT_MILLIS) =>
            {
                self.delay_millis = asked.unwrap_or(0).max(self.backoff(turn));
                self.retries += 1;
                Remedy::Wait
            }
            Fault::Overflow => {
                self.overflow();
                Remedy::Shrink
            }
            _ => Remedy::GiveUp,
        }
    }

    fn overflow(&mut self) {
        // With `overflowed` still set, it was the request for a summary that did not fit.
        self.squeezes += u32::from(self.overflowed);
        self.overflowed = true;
    }

    pub fn is_squeezed_out(&self) -> bool {
        self.squeezes as usize >= SQUEEZES.len()
    }

    /// A compaction has succeeded. The time that was waited, and the models that were tried, still count.
    pub fn compacted(&mut self) {
        self.retries = 0;
        self.squeezes += 1;
        self.overflowed = false;
    }
}
