//! Hooks: user code at six points of a turn, and around each call.

mod command;
mod next;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hame_core::message::{Message, Reply};
use serde_json::Value;

pub use next::Next;

use crate::{Context, HookEvent, Output, ToolCall};

/// What a hook wants done with the thing that it was shown.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Flow<T = ()> {
    /// Go on.
    Continue,
    /// Go on with this in its place.
    Replace(T),
    /// Refuse it, for this reason.
    Refuse(String),
}

impl<T> Flow<T> {
    /// Refuses, for this reason.
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self::Refuse(reason.into())
    }
}

/// Your code at fixed points of a turn, to observe, replace or refuse what passes there.
///
/// Implement only the methods that you need; the others let everything through. A hook that returns an error, panics or
/// runs out of time refuses.
///
/// ```
/// # mod hame { pub use {async_trait::async_trait, hame_core::message::Reply, hame_models::ScriptedModel, hame_runtime::*}; }
/// use hame::{Agent, Context, Flow, Harness, Hook, Reply, ScriptedModel};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// struct OneLine;
///
/// #[hame::async_trait]
/// impl Hook for OneLine {
///     async fn post_agent_turn(&self, _: &Context, answer: &str) -> anyhow::Result<Flow<String>> {
///         Ok(if answer.contains('\n') { Flow::refuse("say it in one line") } else { Flow::Continue })
///     }
/// }
///
/// let model = ScriptedModel::new([Reply::say("It is\nmild."), Reply::say("It is mild.")]);
/// let agent = Agent::with_model(model).harness(Harness::new().hook(OneLine));
/// assert_eq!(agent.run("How is the weather?").await?.answer, "It is mild.");
/// # Ok(()) }
/// ```
#[async_trait]
#[allow(unused_variables)]
pub trait Hook: Send + Sync + 'static {
    /// Sees each prompt, steering included. Refusing fails the turn.
    async fn pre_agent_turn(&self, context: &Context, prompt: &str) -> anyhow::Result<Flow<String>> {
        Ok(Flow::Continue)
    }

    /// Sees the names of the tools whenever a turn begins or goes on, and can replace them with those that this
    /// session may have. The others are neither offered nor run. Refusing fails the turn.
    async fn offer_tools(&self, context: &Context, tools: &[String]) -> anyhow::Result<Flow<Vec<String>>> {
        Ok(Flow::Continue)
    }

    /// Sees the conversation before each request. Refusing fails the turn.
    async fn pre_llm_call(&self, context: &Context, messages: &[Arc<Message>]) -> anyhow::Result<Flow> {
        Ok(Flow::Continue)
    }

    /// Sees each reply. Refusing blocks its calls, and sends it back for another try.
    async fn post_llm_call(&self, context: &Context, reply: &Reply) -> anyhow::Result<Flow> {
        Ok(Flow::Continue)
    }

    /// Sees each call before the schema and the rules do, and can replace its arguments. Refusing blocks it.
    async fn pre_tool_call(&self, context: &Context, call: &ToolCall) -> anyhow::Result<Flow<Value>> {
        Ok(Flow::Continue)
    }

    /// Wraps an allowed call, to time, cache or replace its result. The first hook is the outermost.
    async fn around_tool_call(&self, context: &Context, call: &ToolCall, next: Next) -> anyhow::Result<Output> {
        Ok(next.run().await)
    }

    /// Sees each result, uncut and redacted, and can replace its text. Refusing withholds it.
    async fn post_tool_call(
        &self,
        context: &Context,
        call: &ToolCall,
        result: &Output,
    ) -> anyhow::Result<Flow<String>> {
        Ok(Flow::Continue)
    }

    /// Sees the answer, and can replace it. Refusing sends it back for another try.
    async fn post_agent_turn(&self, context: &Context, answer: &str) -> anyhow::Result<Flow<String>> {
        Ok(Flow::Continue)
    }

    /// Whether it may change the workspace's files at this event. It then runs between two snapshots, and what it
    /// changes is the turn's, to be rewound with it. Around a call that can write, that holds in any case.
    fn changes_files(&self, event: HookEvent) -> bool {
        matches!(event, HookEvent::PreAgentTurn | HookEvent::PostAgentTurn)
    }

    /// Checks of the final answer what a schema cannot state. Refusing counts as not fitting the schema: the answer
    /// goes back a few times, and then the turn fails.
    async fn validate_answer(&self, context: &Context, answer: &str) -> anyhow::Result<Flow> {
        Ok(Flow::Continue)
    }

    /// How long each of its methods may take, in place of the agent's limit for tools.
    fn timeout(&self) -> Option<Duration> {
        None
    }
}

impl HookEvent {
    /// Its name in a config, which is also that of its method.
    pub fn name(self) -> &'static str {
        match self {
            Self::PreAgentTurn => "pre_agent_turn",
            Self::PreLlmCall => "pre_llm_call",
            Self::PostLlmCall => "post_llm_call",
            Self::PreToolCall => "pre_tool_call",
            Self::PostToolCall => "post_tool_call",
            Self::PostAgentTurn => "post_agent_turn",
        }
    }
}
