//! What hame needs of a model.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hame_core::message::{Message, Reply, ToolSpec, Usage};
use serde_json::Value;

/// A language model. One call is one attempt: hame does the retrying, and drops the future to cancel.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The name in records and traces, such as `mistral/mistral-large-4`.
    fn name(&self) -> &str;

    /// Whether it reads [`Message::UserParts`]. If not, a prompt with an image or a PDF fails, and is not sent without.
    fn takes_attachments(&self) -> bool {
        false
    }

    /// The most tokens that a request may have, if it knows. hame compacts before a request would pass that.
    fn context_tokens(&self) -> Option<u64> {
        None
    }

    /// Gives the next reply, passing its pieces to `stream` as they come.
    async fn reply(
        &self,
        request: Request<'_>,
        stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError>;
}

/// What a model is asked.
#[non_exhaustive]
pub struct Request<'a> {
    /// The session's id, which serves as a key for the provider's cache.
    pub session: &'a str,
    /// The system prompt. It may be empty.
    pub instructions: &'a str,
    /// The tools on offer, in a stable order.
    pub tools: &'a [Arc<ToolSpec>],
    /// The conversation. Call ids are unique, and each call is followed by its result, in order.
    pub messages: &'a [Arc<Message>],
    /// The JSON Schema that the final answer must fit. hame also states it in the instructions, and checks the answer.
    pub output_schema: Option<&'a Value>,
    /// Sent only when set.
    pub temperature: Option<f64>,
    /// Sent only when set.
    pub reasoning_effort: Option<&'a str>,
    /// The most tokens of the reply, if the agent sets that.
    pub max_output_tokens: Option<u64>,
    /// Whether no later request will start as this one does, so that a write to the provider's cache would be wasted.
    pub one_off: bool,
    /// Room for work that need not be done again at the next step.
    pub cache: &'a mut RequestCache,
}

impl<'a> Request<'a> {
    /// A request with no instructions, tools or options.
    pub fn new(session: &'a str, messages: &'a [Arc<Message>], cache: &'a mut RequestCache) -> Self {
        Self {
            session,
            instructions: "",
            tools: &[],
            messages,
            output_schema: None,
            temperature: None,
            reasoning_effort: None,
            max_output_tokens: None,
            one_off: false,
            cache,
        }
    }
}

/// A model's own state for one conversation, such as messages that it has already encoded.
///
/// It is emptied whenever the next request is anything other than the last one with zero or more messages added.
#[derive(Default)]
pub struct RequestCache(Option<Box<dyn Any + Send + Sync>>);

impl RequestCache {
    /// The state, which starts as `T::default()`.
    pub fn get<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        if !self.0.as_deref().is_some_and(|state| state.is::<T>()) {
            self.0 = Some(Box::<T>::default());
        }
        self.0.as_deref_mut().and_then(|state| state.downcast_mut()).expect("it was just made a T")
    }
}

/// A piece of a reply that is still arriving.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Delta<'a> {
    /// More of the text.
    Text(&'a str),
    /// More of the reasoning.
    Reasoning(&'a str),
    /// Something that a person should know, such as that an image was left out. It is no part of the reply.
    Notice(&'a str),
    /// A key or a token that the model is about to use, which hame then redacts wherever it turns up.
    Secret(&'a str),
}

/// Why a model gave no reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// What hame should do about it.
    pub kind: ModelErrorKind,
    /// For a person, with the provider's own words.
    pub message: String,
    /// How long the provider asked hame to wait.
    pub retry_after: Option<Duration>,
    /// The HTTP status of the provider's answer. It is 200 if the error came inside the stream.
    pub status: Option<u16>,
    /// What the attempt used all the same. It counts toward the turn's cost and limits.
    pub usage: Usage,
    /// For an overflow, how many tokens would fit, if the provider said.
    pub context_tokens: Option<u64>,
}

impl ModelError {
    /// An error that has only a kind and words.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            retry_after: None,
            status: None,
            usage: Usage::default(),
            context_tokens: None,
        }
    }
}

/// The kinds that every provider's errors map to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// A passing fault: hame asks again, a few times.
    Retry,
    /// A rate limit or an overload: hame waits and asks again, for as long as `retry_seconds` allows.
    Busy,
    /// The request does not fit the context: hame compacts and asks again.
    Overflow,
    /// The key is wrong or lacks the right.
    BadKey,
    /// The provider declined to answer.
    Refusal,
    /// Asking again would fail in the same way.
    BadRequest,
}
