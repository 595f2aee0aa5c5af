//! What hame needs of a model.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hame_core::message::{Message, Reply, ToolSpec};
use serde_json::Value;

/// A language model. One call is one attempt: hame does the retrying, and drops the future to cancel.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The name in records and traces, such as `mistral/mistral-medium-3-5`.
    fn name(&self) -> &str;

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
}

impl ModelError {
    /// An error with no `retry_after`.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }
}

/// The kinds that every provider's errors map to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// A passing fault: hame waits and asks again.
    Retry,
    /// The request does not fit the context: hame compacts and asks again.
    Overflow,
    /// The key is wrong or lacks the right.
    BadKey,
    /// The provider declined to answer.
    Refusal,
    /// Asking again would fail in the same way.
    BadRequest,
}
