//! Runs a harness's hooks in order, so that a crash or a hang is a refusal.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hame_core::message::{Message, Reply};

use crate::executor::WorkContext;
use crate::hooks::{Flow, Hook};
use crate::{HookEvent, Output, ToolCall, text};

const LONGEST_REASON: usize = 30_000;

/// Runs user code, and turns its error, its panic or the end of its time into a sentence without credentials.
pub(crate) fn guarded<T>(
    time: Duration,
    work: impl Future<Output = anyhow::Result<T>>,
) -> impl Future<Output = Result<T, String>> {
    guarded_verbatim(time, work).map(|ended| ended.map_err(|fault| text::without_credentials(&fault)))
}

/// The same for hame's own tools, whose errors quote files that the model must see as they are.
pub(crate) async fn guarded_verbatim<T>(
    time: Duration,
    work: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, String> {
    match tokio::time::timeout(time, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(Ok(value))) => Ok(value),
        Ok(Ok(Err(error))) => Err(format!("{error:#}")),
        Ok(Err(panic)) => {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(format!("it panicked: {}", message.unwrap_or("no message")))
        }
        Err(_) => Err(text::timed_out(time)),
    }
}

/// The hooks of a context's harness. Each method gives the reason of the first that refuses.
pub(crate) struct Hooks<'a>(pub &'a WorkContext);

impl Hooks<'_> {
    fn all(&self) -> &[Arc<dyn Hook>] {
        &self.0.scope.agent.harness.hooks
    }

    /// The replacement that one hook made, if any.
    async fn ask<T>(
        &self,
        hook: &Arc<dyn Hook>,
        event: HookEvent,
        asking: impl Future<Output = anyhow::Result<Flow<T>>>,
    ) -> Result<Option<T>, String> {
        let asking = guarded(self.time_for(hook), asking);
        let answer = if hook.changes_files(event) {
            let tracked = Box::pin(self.0.scope.tracker.around_hook(self.0, asking)).await;
            tracked.unwrap_or_else(|error| Err(error.to_string()))
        } else {
            asking.await
        };
        self.heed(event.name(), answer)
    }

    fn time_for(&self, hook: &Arc<dyn Hook>) -> Duration {
        hook.timeout().unwrap_or(self.0.scope.agent.limits.call_time())
    }

    fn heed<T>(&self, event: &str, answer: Result<Flow<T>, String>) -> Result<Option<T>, String> {
        let reason = match answer {
            Ok(Flow::Continue) => return Ok(None),
            Ok(Flow::Replace(replacement)) => return Ok(Some(replacement)),
            Ok(Flow::Refuse(reason)) => format!("a {event} hook refused: {reason}"),
            Err(fault) => format!("a {event} hook failed, which counts as refusing: {fault}"),
        };
        Err(text::clip(&self.0.redact(&reason), LONGEST_REASON).into_owned())
    }

    pub async fn pre_agent_turn(&self, mut prompt: String) -> Result<String, String> {
        for hook in self.all() {
            prompt =
                self.ask(hook, HookEvent::PreAgentTurn, hook.pre_agent_turn(self.0, &prompt)).await?.unwrap_or(prompt);
        }
        Ok(prompt)
    }

    pub async fn offer_tools(&self, mut tools: Vec<String>) -> Result<Vec<String>, String> {
        for hook in self.all() {
            let answer = guarded(self.time_for(hook), hook.offer_tools(self.0, &tools)).await;
            if let Some(chosen) = self.heed("offer_tools", answer)? {
                let chosen: HashSet<String> = chosen.into_iter().collect();
                tools.retain(|tool| chosen.contains(tool));
            }
        }
        Ok(tools)
    }

    pub async fn validate_answer(&self, answer: &str) -> Result<(), String> {
        for hook in self.all() {
            let flow = guarded(self.time_for(hook), hook.validate_answer(self.0, answer)).await;
            self.heed("validate_answer", flow)?;
        }
        Ok(())
    }

    pub async fn pre_llm_call(&self, messages: &[Arc<Message>]) -> Result<(), String> {
        for hook in self.all() {
            self.ask(hook, HookEvent::PreLlmCall, hook.pre_llm_call(self.0, messages)).await?;
        }
        Ok(())
    }

    pub async fn post_llm_call(&self, reply: &Reply) -> Result<(), String> {
        for hook in self.all() {
            self.ask(hook, HookEvent::PostLlmCall, hook.post_llm_call(self.0, reply)).await?;
        }
        Ok(())
    }

    pub async fn pre_tool_call(&self, call: &mut ToolCall) -> Result<(), String> {
        for hook in self.all() {
            if let Some(arguments) = self.ask(hook, HookEvent::PreToolCall, hook.pre_tool_call(self.0, call)).await? {
                call.arguments = arguments;
            }
        }
        Ok(())
    }

    pub async fn post_tool_call(&self, call: &ToolCall, result: &mut Output) -> Result<(), String> {
        for hook in self.all() {
            if let Some(text) =
                self.ask(hook, HookEvent::PostToolCall, hook.post_tool_call(self.0, call, result)).await?
            {
                result.text = self.0.redact(&text);
            }
        }
        Ok(())
    }

    pub async fn post_agent_turn(&self, mut answer: String) -> Result<String, String> {
        for hook in self.all() {
            answer = self
                .ask(hook, HookEvent::PostAgentTurn, hook.post_agent_turn(self.0, &answer))
                .await?
                .unwrap_or(answer);
        }
        Ok(answer)
    }
}
