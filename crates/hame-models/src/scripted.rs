//! A model that plays replies given in code, for tests that need no network.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use async_trait::async_trait;
use hame_core::message::{Message, Reply, ToolSpec};
use serde_json::Value;

use crate::{Delta, Model, ModelError, ModelErrorKind, Request};

/// A model that gives the replies it was handed, in order, and keeps the requests it saw.
///
/// Clones share the replies and the requests, so give the agent one clone and keep another. Sessions and subagents
/// that share the model take from the same list. A request with no reply left fails the turn.
#[derive(Clone, Debug, Default)]
pub struct ScriptedModel(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    steps: VecDeque<Result<Reply, ModelError>>,
    /// Requests that extend one another share their messages, so a long test takes no quadratic memory.
    conversations: Vec<SeenRequest>,
    /// Each request's conversation, and how many of its messages it had.
    requests: Vec<(usize, usize)>,
}

/// The model that last used a cache, and the conversation that it was.
#[derive(Default)]
struct Bookmark(Weak<Mutex<State>>, usize);

/// A request that a [`ScriptedModel`] saw.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SeenRequest {
    /// The session's id.
    pub session: String,
    /// The system prompt.
    pub instructions: String,
    /// The tools on offer.
    pub tools: Vec<Arc<ToolSpec>>,
    /// The conversation.
    pub messages: Vec<Arc<Message>>,
    /// The JSON Schema of the answer, if one was set.
    pub output_schema: Option<Value>,
    /// The temperature, if one was set.
    pub temperature: Option<f64>,
    /// The reasoning effort, if one was set.
    pub reasoning_effort: Option<String>,
    /// The most tokens of the reply, if that was set.
    pub max_output_tokens: Option<u64>,
}

impl From<&Request<'_>> for SeenRequest {
    fn from(request: &Request<'_>) -> Self {
        Self {
            session: request.session.into(),
            instructions: request.instructions.into(),
            tools: request.tools.to_vec(),
            messages: request.messages.to_vec(),
            output_schema: request.output_schema.cloned(),
            temperature: request.temperature,
            reasoning_effort: request.reasoning_effort.map(String::from),
            max_output_tokens: request.max_output_tokens,
        }
    }
}

impl SeenRequest {
    /// The text of each result in the conversation, in order.
    pub fn results(&self) -> Vec<&str> {
        self.messages.iter().filter(|message| matches!(***message, Message::Tool(_))).map(|m| m.text()).collect()
    }
}

impl ScriptedModel {
    /// A model that gives these replies.
    pub fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        let model = Self::default();
        model.state().steps.extend(replies.into_iter().map(Ok));
        model
    }

    /// Adds a reply.
    pub fn then(self, reply: Reply) -> Self {
        self.state().steps.push_back(Ok(reply));
        self
    }

    /// Adds a failed attempt.
    pub fn then_fail(self, error: ModelError) -> Self {
        self.state().steps.push_back(Err(error));
        self
    }

    /// The requests so far, oldest first.
    pub fn requests(&self) -> Vec<SeenRequest> {
        let state = self.state();
        let seen = |&(conversation, messages): &(usize, usize)| {
            let mut request = state.conversations[conversation].clone();
            request.messages.truncate(messages);
            request
        };
        state.requests.iter().map(seen).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_step(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        let mut state = self.state();
        let bookmark = request.cache.get::<Bookmark>();
        let known = state.conversations.get(bookmark.1).filter(|_| bookmark.0.as_ptr() == Arc::as_ptr(&self.0));
        if known.is_none_or(|known| known.messages.len() > request.messages.len()) {
            *bookmark = Bookmark(Arc::downgrade(&self.0), state.conversations.len());
        }
        let place = bookmark.1;
        if place == state.conversations.len() {
            state.conversations.push(SeenRequest::from(&request));
        }
        let messages = &mut state.conversations[place].messages;
        messages.extend_from_slice(&request.messages[messages.len()..]);
        state.requests.push((place, request.messages.len()));
        state.steps.pop_front().unwrap_or_else(|| {
            let message = format!("the scripted model has no reply left for request {}", state.requests.len());
            Err(ModelError::new(ModelErrorKind::BadRequest, message))
        })
    }
}

#[async_trait]
impl Model for ScriptedModel {
    fn name(&self) -> &str {
        "scripted"
    }

    fn takes_attachments(&self) -> bool {
        true
    }

    async fn reply(
        &self,
        request: Request<'_>,
        stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        self.next_step(request).inspect(|reply| play(reply, stream))
    }
}

/// Streams a reply that is whole already.
pub fn play(reply: &Reply, stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send)) {
    if !reply.reasoning.is_empty() {
        stream(Delta::Reasoning(&reply.reasoning));
    }
    if !reply.text.is_empty() {
        stream(Delta::Text(&reply.text));
    }
}
