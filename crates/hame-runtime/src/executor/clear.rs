//! Takes old results out of the context, each leaving a line that says how to read it again.
//!
//! A provider's cache holds only up to the first message that changed, so results go in large batches and seldom.

use std::sync::Arc;

use hame_core::message::Message;
use hame_core::rules::Rules;
use hame_core::{Ref, Risk, Verdict};

use super::Executor;
use super::conversation::{Conversation, Item};
use crate::records::{Entry, Floor, Link};
use crate::tools::read_output;

/// The results of this many steps stay, as far as they fit in [`KEPT_TOKENS`]. Those of the last step always stay.
const KEPT_STEPS: usize = 10;
const KEPT_TOKENS: u64 = 24_000;
const SMALLEST_BATCH: u64 = 16_000;
/// A smaller result is not worth the line that would take its place.
const SMALLEST_RESULT: u64 = 100;

/// The results that may go.
pub(super) struct Batch {
    /// They lie before this item.
    end: usize,
    pub tokens: u64,
}

impl Batch {
    /// `window` is the most that the context may hold.
    pub fn of(conversation: &Conversation, window: u64) -> Self {
        let (mut end, mut steps, mut kept, mut seen) = (conversation.items.len(), 0, 0, 0);
        for (at, (_, entry)) in conversation.items.iter().enumerate().rev() {
            seen += clearable_tokens(entry);
            if matches!(*entry.message, Message::Assistant(_)) {
                if steps == KEPT_STEPS || (steps > 0 && seen > KEPT_TOKENS.min(window / 5)) {
                    break;
                }
                (end, kept) = (at, seen);
                steps += 1;
            }
        }
        Self { end, tokens: conversation.clearable_tokens - kept }
    }
}

/// How much of the context this message takes, if it is a result that may be cleared. A subagent's answer stays,
/// since it is already the short form of much work.
pub(super) fn clearable_tokens(entry: &Entry) -> u64 {
    let Message::Tool(_) = &*entry.message else { return 0 };
    let stays = entry.pinned || entry.call.as_ref().is_some_and(|call| call.thread.is_some() && !call.by_script);
    if stays || entry.tokens() < SMALLEST_RESULT { 0 } else { entry.tokens() }
}

impl Executor {
    /// Clears old results once that will soon have paid for the cache that it breaks. Where the model may not read
    /// them again unasked, they stay until the context is full.
    pub(super) fn clear_if_it_pays(&self, conversation: &mut Conversation) {
        let agent = &self.scope.agent;
        if conversation.clearable_tokens < SMALLEST_BATCH {
            return;
        }
        let batch = Batch::of(conversation, agent.plan().window().unwrap_or(u64::MAX));
        let left = conversation.tokens() - batch.tokens;
        let allows = |rules: &Rules| matches!(rules.summary(read_output::NAME, None, Risk::Read), Verdict::Allow(_));
        if batch.tokens >= SMALLEST_BATCH.max(left / 2) && self.scope.rules().all(allows) {
            self.clear(conversation, &batch);
        }
    }

    /// Starts the context afresh, from a link that holds the same messages with the batch cleared. Gives that link.
    pub(super) fn clear(&self, conversation: &mut Conversation, batch: &Batch) -> Ref {
        let mut items = conversation.items.clone();
        for item in items[..batch.end].iter_mut().filter(|item| clearable_tokens(&item.1) > 0) {
            *item = self.cleared(item);
        }
        let mut unlocked = conversation.unlocked.clone();
        if !unlocked.iter().any(|name| name == read_output::NAME) {
            unlocked.push(read_output::NAME.into());
        }
        let context = items.iter().map(|(piece, _)| piece.clone()).collect();
        let floor = Floor { context, unlocked: unlocked.clone(), ids: conversation.archived_ids.clone() };
        let at = conversation.transcript().clone();
        let head = self.records().put(&Link { parent: at.head, pieces: at.tail, floor: Some(floor) });
        conversation.start_from(head, items, unlocked);
        head
    }

    fn cleared(&self, item: &Item) -> Item {
        let Message::Tool(result) = &*item.1.message else { return item.clone() };
        let mut result = result.clone();
        result.output = format!("[cleared; {}(call={:?}) shows it again]", read_output::NAME, result.call);
        if !std::mem::take(&mut result.images).is_empty() {
            result.output += " [its images are gone]";
        }
        self.stored(Entry { message: Arc::new(Message::Tool(result)), ..Entry::clone(&item.1) })
    }
}
