//! The parts of a request that some servers refuse and hame can do without, and how a refusal names each.

use crate::{ModelError, ModelErrorKind};

/// Something that a request has unless the server refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// The images of results.
    Images,
    /// Earlier reasoning and its signatures.
    PastReasoning,
    /// An assistant message with no `reasoning_content`.
    NoReasoningField,
    /// A user message that follows a result or another user message.
    AdjacentRoles,
    /// `stream_options`.
    UsageOption,
    /// A cache key or mark.
    CacheHint,
    /// The provider's own mode for answers that fit a schema.
    OutputMode,
    /// Thinking by effort, and not by a budget of tokens.
    AdaptiveThinking,
    /// A summary of the reasoning, which OpenAI gives only to verified organisations.
    ReasoningSummary,
    /// The request for encrypted reasoning, which models that do not reason refuse.
    EncryptedReasoning,
    /// A `max_tokens` that only recent models allow.
    LongOutput,
}

/// The words by which a refusal blames each extra, the most specific first.
const BLAME: &[(Extra, &[&str])] = &[
    (Extra::UsageOption, &["stream_options", "include_usage"]),
    (Extra::CacheHint, &["prompt_cache_key", "cache_control"]),
    (Extra::AdjacentRoles, &["must alternate", "successive user", "after role", "consecutive user"]),
    (Extra::NoReasoningField, &["missing `reasoning_content`", "reasoning_content is missing", "must be passed back"]),
    (Extra::AdaptiveThinking, &["adaptive", "effort parameter", "output_config.effort"]),
    (Extra::ReasoningSummary, &["reasoning.summary", "reasoning summaries"]),
    (Extra::EncryptedReasoning, &["encrypted content is not supported"]),
    (Extra::LongOutput, &["max_tokens"]),
    (
        Extra::OutputMode,
        &["response_format", "json_schema", "output_config", "text.format", "output format", "grammar"],
    ),
    (Extra::Images, &["image", " vision", "multimodal", "multi-modal"]),
    (Extra::PastReasoning, &["signature", "different conversation", "encrypted", "thinking", "reasoning", "'rs_"]),
];

/// Servers describe their dislike of these in too many ways to list, so any bad request is tried without them.
const SUSPECTS: [Extra; 2] = [Extra::OutputMode, Extra::Images];

/// Which extras a conversation's server has refused, and which its request now holds.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    refused: u16,
    sent: u16,
    /// One corrupt image or stale signature says nothing of later ones, so these are refused up to a message only.
    images_from: usize,
    reasoning_from: usize,
}

impl Extras {
    /// Whether the message at `position` may have the extra. If so, it counts as sent.
    pub fn allow(&mut self, extra: Extra, position: usize) -> bool {
        let allowed = match extra {
            Extra::Images => position >= self.images_from,
            Extra::PastReasoning => position >= self.reasoning_from,
            _ => self.refused & bit(extra) == 0,
        };
        self.sent |= if allowed { bit(extra) } else { 0 };
        allowed
    }

    /// The extras for a fresh try, without the one that `error` blames. Each try has fewer, so tries come to an end.
    pub fn without_blamed(self, error: &ModelError, messages: usize) -> Option<Self> {
        let words = error.message.to_lowercase();
        let was_sent = |extra: &Extra| self.sent & bit(*extra) != 0;
        let named = BLAME.iter().filter(|(_, signs)| signs.iter().any(|sign| words.contains(sign)));
        let mut named = named.map(|(extra, _)| *extra).filter(was_sent);
        let blamed = match error.kind {
            ModelErrorKind::BadRequest => named.chain(SUSPECTS.into_iter().filter(was_sent)).next(),
            // llama.cpp and Ollama answer 500 when a model's template cannot take the request.
            ModelErrorKind::Retry if words.starts_with("http 5") || words.starts_with("the stream failed") => {
                named.find(|extra| matches!(extra, Extra::Images | Extra::AdjacentRoles))
            }
            ModelErrorKind::Refusal => named.find(|extra| *extra == Extra::Images),
            _ => None,
        }?;
        let fewer = Self { sent: 0, ..self };
        Some(match blamed {
            Extra::Images => Self { images_from: messages, ..fewer },
            Extra::PastReasoning => Self { reasoning_from: messages, ..fewer },
            _ => Self { refused: self.refused | bit(blamed), ..fewer },
        })
    }

    /// What holds for every conversation with this model.
    pub fn lasting(self) -> Self {
        Self { refused: self.refused, ..Self::default() }
    }
}

fn bit(extra: Extra) -> u16 {
    1 << extra as u16
}
