//! Notices when Ollama has cut a conversation. It drops the oldest messages, the task first, and reports no error.

use std::sync::atomic::{AtomicU64, Ordering};

use hame_core::message::Message;
use serde_json::Value;

use crate::Request;
use crate::server::Server;

/// Ollama's usual port, by which it is known under `compatible/` too.
pub const PORT: u16 = 11434;
/// No context is this small, so a lower count of input was not cut to fit one.
const FEWEST_TOKENS: u64 = 1_000;
/// Whole conversations take three to five bytes a token.
const MOST_BYTES_A_TOKEN: u64 = 8;
/// The same for one step, which may be all padding.
const MOST_NEW_BYTES_A_TOKEN: u64 = 16;
/// A step smaller than this says too little about the count.
const SMALLEST_STEP_BYTES: u64 = 200;

/// The size of the context that the server gave the model, once it has said.
#[derive(Default)]
pub struct Window(AtomicU64);

impl Window {
    pub fn tokens(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Relaxed)).filter(|&tokens| tokens > 0)
    }

    /// Asks the server, which knows only while the model is loaded. Older servers and gateways do not say.
    pub async fn learn(&self, server: &Server, model: &str) {
        let Some(running) = server.get_beside("/api/ps").await else { return };
        let is_model = |each: &&Value| {
            each["name"].as_str().is_some_and(|name| name == model || name.strip_suffix(":latest") == Some(model))
        };
        let loaded = running["models"].as_array().and_then(|models| models.iter().find(is_model));
        if let Some(tokens) = loaded.and_then(|loaded| loaded["context_length"].as_u64()) {
            self.0.store(tokens, Ordering::Relaxed);
        }
    }
}

/// What one conversation has sent so far, and what the server counted of it.
#[derive(Default)]
pub struct Counts {
    messages: usize,
    bytes: u64,
    input_tokens: u64,
}

impl Counts {
    pub fn is_new(&self) -> bool {
        self.messages == 0
    }

    /// Takes the count of input for a request. If it shows that part was dropped, gives the most that was ever read.
    pub fn was_cut(&mut self, request: &Request<'_>, input_tokens: u64, window: Option<u64>) -> Option<u64> {
        let new = request.messages.get(self.messages..).unwrap_or_default();
        let mut new_bytes: u64 = new.iter().map(|message| bytes_of(message)).sum();
        if self.is_new() {
            new_bytes += request.instructions.len() as u64;
        }
        // Templates leave earlier thinking out once the user has spoken again, which lowers the count.
        let is_same_turn = new.iter().all(|message| matches!(**message, Message::Assistant(_) | Message::Tool(_)));
        let before = std::mem::replace(&mut self.input_tokens, input_tokens);
        self.messages = request.messages.len();
        self.bytes += new_bytes;

        // No token is shorter than a byte.
        let surely_fits = window.is_some_and(|window| before.saturating_add(new_bytes) < window);
        if before.max(input_tokens) < FEWEST_TOKENS || input_tokens == 0 || surely_fits {
            return None;
        }
        let too_few = input_tokens < self.bytes / MOST_BYTES_A_TOKEN;
        let stopped_growing = is_same_turn
            && new_bytes >= SMALLEST_STEP_BYTES
            && input_tokens < before.saturating_add(new_bytes / MOST_NEW_BYTES_A_TOKEN);
        (too_few || stopped_growing).then_some(before.max(input_tokens))
    }
}

/// What every template puts into the prompt, so neither reasoning nor images.
fn bytes_of(message: &Message) -> u64 {
    let calls = if let Message::Assistant(reply) = message { reply.calls.as_slice() } else { &[] };
    (message.text().len() + calls.iter().map(|call| call.arguments.len()).sum::<usize>()) as u64
}
