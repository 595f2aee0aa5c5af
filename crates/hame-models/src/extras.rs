//! The parts of a request that some servers refuse and hame can do without, and how a refusal names each.

use std::collections::BTreeSet;
use std::sync::Arc;

use hame_core::message::ToolSpec;
use serde_json::json;

use crate::media::{self, MediaId};
use crate::{ModelError, ModelErrorKind, Request};

/// Something that a request has unless the server refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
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
    /// The effort `none`, which models that always think refuse.
    NoEffort,
    /// Thinking by effort, and not by a budget of tokens.
    AdaptiveThinking,
    /// A summary of the reasoning, which OpenAI gives only to verified organisations.
    ReasoningSummary,
    /// The request for encrypted reasoning, which models that do not reason refuse.
    EncryptedReasoning,
    /// A `max_tokens` of hame's choice, which only recent models allow.
    LongOutput,
    /// The name `max_tokens`, where OpenAI's models that reason want `max_completion_tokens`.
    OldLimitName,
    /// The request that a call's arguments come as they are made.
    EagerArguments,
    /// Tools' schemas with all of their keywords.
    FullSchemas,
}

/// The words by which a refusal blames each extra, the most specific first.
const BLAME: &[(Extra, &[&str])] = &[
    (Extra::UsageOption, &["stream_options", "include_usage"]),
    (Extra::CacheHint, &["prompt_cache_key", "cache_control"]),
    (Extra::EagerArguments, &["eager_input_streaming"]),
    (Extra::AdjacentRoles, &["must alternate", "successive user", "after role", "consecutive user"]),
    (Extra::NoReasoningField, &["missing `reasoning_content`", "reasoning_content is missing", "must be passed back"]),
    (Extra::NoEffort, &["disabled", "effort", "'none'", "\"none\"", "reasoning is mandatory"]),
    (Extra::AdaptiveThinking, &["adaptive", "effort parameter", "output_config.effort"]),
    (Extra::ReasoningSummary, &["reasoning.summary", "reasoning summaries"]),
    (Extra::EncryptedReasoning, &["encrypted content is not supported"]),
    (Extra::OldLimitName, &["max_completion_tokens"]),
    (Extra::LongOutput, &["max_tokens"]),
    (
        Extra::OutputMode,
        &["response_format", "json_schema", "output_config", "text.format", "output format", "grammar"],
    ),
];
const SCHEMA_SIGNS: [&str; 4] = ["schema", "parameters", "function_declarations", "grammar"];
const MEDIA_SIGNS: [&str; 7] = ["image", " vision", "multimodal", "multi-modal", "media", "pdf", "document"];
const REASONING_SIGNS: [&str; 6] =
    ["signature", "different conversation", "encrypted", "thinking", "reasoning", "'rs_"];
/// What comes before a tool's position in a refusal: Anthropic's, OpenAI's and Gemini's. Gemini's has `tools[0]` too.
const TOOL_POSITIONS: [&str; 3] = ["function_declarations[", "tools.", "tools["];

/// What a conversation's server has refused, and which extras its request now holds.
#[derive(Clone, Default)]
pub struct Extras {
    refused: u16,
    sent: u16,
    /// One stale signature says nothing of later ones, so they are refused up to a message only.
    reasoning_from: usize,
    /// The tools whose schemas were refused, and now stand in their descriptions.
    loosened_tools: Vec<String>,
    /// The tools that were refused even so.
    dropped_tools: Vec<String>,
    dropped_media: BTreeSet<MediaId>,
    /// While the media at fault are looked for: those that are left out on trial, then those to try after them.
    media_trials: Vec<Vec<MediaId>>,
}

impl Extras {
    /// Whether the message at `position` may have the extra. If so, it counts as sent.
    pub fn allow(&mut self, extra: Extra, position: usize) -> bool {
        let allowed = match extra {
            Extra::PastReasoning => position >= self.reasoning_from,
            _ => self.refused & bit(extra) == 0,
        };
        if allowed {
            self.sent |= bit(extra);
        }
        allowed
    }

    pub fn allows_media(&self, id: MediaId) -> bool {
        !self.dropped_media.contains(&id) && self.media_trials.first().is_none_or(|ids| ids.binary_search(&id).is_err())
    }

    /// The tools as the server takes them.
    pub fn tools(&self, tools: &[Arc<ToolSpec>]) -> Vec<Arc<ToolSpec>> {
        let offered = tools.iter().filter(|tool| !self.dropped_tools.contains(&tool.name));
        let adapt = |tool: &Arc<ToolSpec>| {
            if !self.loosened_tools.contains(&tool.name) {
                return Arc::clone(tool);
            }
            let description =
                format!("{}\n\nIts arguments must fit this schema: {}", tool.description, tool.parameters);
            Arc::new(ToolSpec::new(&tool.name, description, json!({"type": "object", "properties": {}})))
        };
        offered.map(adapt).collect()
    }

    /// The extras for a fresh try, without what `error` blames. Each try has less, so tries come to an end.
    pub fn without_blamed(&self, error: &ModelError, request: &Request<'_>) -> Option<Self> {
        let words = error.message.to_lowercase();
        let says = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
        let named = BLAME.iter().find(|(extra, signs)| self.was_sent(*extra) && says(signs)).map(|(extra, _)| *extra);
        let of_media = says(&MEDIA_SIGNS).then_some(words.as_str());
        match error.kind {
            ModelErrorKind::BadRequest => {}
            // llama.cpp and Ollama answer 500, or fail the stream, when a model's template cannot take the request.
            ModelErrorKind::Retry | ModelErrorKind::Busy if matches!(error.status, Some(200 | 500)) => {
                return match named {
                    Some(Extra::AdjacentRoles) => self.without(Extra::AdjacentRoles, request),
                    _ => self.without_media(request, Some(of_media?)),
                };
            }
            ModelErrorKind::Refusal => return self.without_media(request, Some(of_media?)),
            _ => return None,
        }
        // Servers describe their dislike of the last two in too many ways to list, so any refusal is tried without.
        let if_named = |signs: &[&str], extra| says(signs).then(|| self.without(extra, request)).flatten();
        (named.and_then(|extra| self.without(extra, request)))
            .or_else(|| self.without_tool(&words, request))
            .or_else(|| self.without_media(request, Some(of_media?)))
            .or_else(|| if_named(&REASONING_SIGNS, Extra::PastReasoning))
            .or_else(|| if_named(&SCHEMA_SIGNS, Extra::FullSchemas))
            .or_else(|| self.without(Extra::OutputMode, request))
            .or_else(|| self.without_media(request, None))
    }

    fn was_sent(&self, extra: Extra) -> bool {
        self.sent & bit(extra) != 0
    }

    fn unsent(&self) -> Self {
        Self { sent: 0, ..self.clone() }
    }

    fn without(&self, extra: Extra, request: &Request<'_>) -> Option<Self> {
        let mut fewer = self.was_sent(extra).then(|| self.unsent())?;
        match extra {
            Extra::PastReasoning => fewer.reasoning_from = request.messages.len(),
            _ => fewer.refused |= bit(extra),
        }
        Some(fewer)
    }

    fn without_tool(&self, words: &str, request: &Request<'_>) -> Option<Self> {
        let sent = self.tools(request.tools);
        let by_position = TOOL_POSITIONS.iter().find_map(|before| {
            let after = words.split_once(before)?.1;
            sent.get(after.split(|character: char| !character.is_ascii_digit()).next()?.parse::<usize>().ok()?)
        });
        let is_quoted = |tool: &&Arc<ToolSpec>| {
            ['\'', '"', '`'].iter().any(|quote| words.contains(&format!("{quote}{}{quote}", tool.name.to_lowercase())))
        };
        let by_name = || sent.iter().find(is_quoted).filter(|_| SCHEMA_SIGNS.iter().any(|sign| words.contains(sign)));
        let name = by_position.or_else(by_name)?.name.clone();
        let mut fewer = self.unsent();
        if !self.loosened_tools.contains(&name) {
            fewer.loosened_tools.push(name);
        } else if sent.len() > 1 {
            fewer.dropped_tools.push(name);
        } else {
            // With no tool left, the model would answer as though it could not act.
            return None;
        }
        Some(fewer)
    }

    fn without_media(&self, request: &Request<'_>, words: Option<&str>) -> Option<Self> {
        let mut fewer = self.unsent();
        if self.media_trials.is_empty() {
            fewer.media_trials = media::suspects(request.messages, &self.dropped_media, words);
        } else {
            fewer.media_trials.remove(0);
        }
        (!fewer.media_trials.is_empty()).then_some(fewer)
    }

    /// Keeps what the server has just accepted, and gives what a person should know of the change from `before`.
    pub fn settle(&mut self, before: &Self, model: &str) -> Vec<String> {
        let mut notices = Vec::new();
        if let Some(left_out) = std::mem::take(&mut self.media_trials).into_iter().next() {
            notices.push(media::notice(model, left_out.len()));
            self.dropped_media.extend(left_out);
        }
        for tool in &self.loosened_tools {
            if self.dropped_tools.contains(tool) && !before.dropped_tools.contains(tool) {
                notices.push(format!("{model} refused the tool {tool}, so it is not offered"));
            } else if !before.loosened_tools.contains(tool) {
                notices.push(format!("{model} refused the schema of {tool}, so it is told that schema as text"));
            }
        }
        if self.refused & !before.refused & bit(Extra::NoEffort) != 0 {
            notices.push(format!("{model} cannot do without reasoning, so its effort is \"low\""));
        }
        notices
    }

    /// What holds for every conversation with this model. Another may have a different tool of the same name.
    pub fn lasting(&self) -> Self {
        Self { refused: self.refused & !bit(Extra::FullSchemas), ..Self::default() }
    }
}

fn bit(extra: Extra) -> u16 {
    1 << extra as u16
}
