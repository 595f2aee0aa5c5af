//! A hook that is a command: one JSON object in, and an exit code out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use async_trait::async_trait;
use hame_core::message::{Message, Reply};
use hame_core::rules::name_glob;
use serde_json::{Value, json};

use super::{Flow, Hook};
use crate::spec::{CommandHook, HookEvent, Seconds};
use crate::tools::tool::arguments_of;
use crate::workspace::program::Demands;
use crate::workspace::program::{Place, Program};
use crate::{Context, Output, ToolCall};

impl CommandHook {
    fn program(&self) -> Program {
        let mut program = Program::new(&self.command);
        if self.on_host {
            program.place = Place::Host(self.host_folder.clone());
        }
        program
    }

    pub(crate) fn demands(&self) -> Demands {
        self.program().demands()
    }

    fn covers(&self, on: HookEvent, call: &ToolCall) -> anyhow::Result<bool> {
        let Some(globs) = self.tools.as_ref().filter(|_| self.on == on) else { return Ok(self.on == on) };
        for glob in globs {
            let glob = name_glob(glob).map_err(|why| anyhow!("its tools have a bad glob: {why}"))?;
            if glob.is_match(&call.tool) || call.alias.as_ref().is_some_and(|alias| glob.is_match(alias)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs the command, and takes the field `replaced` of the object that it printed, if it printed one.
    async fn run(&self, context: &Context, mut input: Value, replaced: &str) -> anyhow::Result<Flow<Value>> {
        input["event"] = json!(self.on);
        input["session"] = context.session().into();
        if !context.context().is_null() {
            input["context"] = context.context().clone();
        }
        let finished = self.program().run(context, input.to_string().into_bytes(), Duration::MAX, true).await?;
        if finished.code != Some(0) {
            return Ok(Flow::Refuse(finished.report()));
        }
        // A hook that also logs must not lose its replacement, which may be what keeps a result from the model.
        let whole = finished.stdout.trim_start_matches('\u{feff}').trim_end();
        let last_line = whole.lines().next_back().unwrap_or_default();
        let printed = serde_json::from_str::<Value>(whole).or_else(|_| serde_json::from_str(last_line));
        let replacement = printed.ok().and_then(|mut printed| Some(printed.as_object_mut()?.get_mut(replaced)?.take()));
        Ok(replacement.map_or(Flow::Continue, Flow::Replace))
    }

    async fn run_on_text(&self, context: &Context, input: Value, replaced: &str) -> anyhow::Result<Flow<String>> {
        Ok(match self.run(context, input, replaced).await? {
            Flow::Continue => Flow::Continue,
            Flow::Refuse(reason) => Flow::Refuse(reason),
            Flow::Replace(Value::String(text)) => Flow::Replace(text),
            Flow::Replace(_) => bail!("the {replaced} that it printed is not a string"),
        })
    }

    async fn run_to_judge(&self, context: &Context, input: Value) -> anyhow::Result<Flow> {
        Ok(if let Flow::Refuse(reason) = self.run(context, input, "").await? {
            Flow::Refuse(reason)
        } else {
            Flow::Continue
        })
    }
}

#[async_trait]
impl Hook for CommandHook {
    async fn pre_agent_turn(&self, context: &Context, prompt: &str) -> anyhow::Result<Flow<String>> {
        if self.on != HookEvent::PreAgentTurn {
            return Ok(Flow::Continue);
        }
        self.run_on_text(context, json!({ "prompt": prompt }), "prompt").await
    }

    async fn pre_llm_call(&self, context: &Context, messages: &[Arc<Message>]) -> anyhow::Result<Flow> {
        if self.on != HookEvent::PreLlmCall {
            return Ok(Flow::Continue);
        }
        let prompt = messages.iter().rfind(|message| matches!(***message, Message::User(_) | Message::UserParts(_)));
        self.run_to_judge(context, json!({ "prompt": prompt.context("the request has no prompt")?.text() })).await
    }

    async fn post_llm_call(&self, context: &Context, reply: &Reply) -> anyhow::Result<Flow> {
        if self.on != HookEvent::PostLlmCall {
            return Ok(Flow::Continue);
        }
        let calls = reply.calls.iter().map(|call| json!({ "tool": call.tool, "arguments": arguments_of(call) }));
        self.run_to_judge(context, json!({ "answer": reply.text, "calls": calls.collect::<Value>() })).await
    }

    async fn pre_tool_call(&self, context: &Context, call: &ToolCall) -> anyhow::Result<Flow<Value>> {
        if !self.covers(HookEvent::PreToolCall, call)? {
            return Ok(Flow::Continue);
        }
        let input = json!({ "call": call.id, "tool": call.tool, "arguments": call.arguments });
        self.run(context, input, "arguments").await
    }

    async fn post_tool_call(
        &self,
        context: &Context,
        call: &ToolCall,
        result: &Output,
    ) -> anyhow::Result<Flow<String>> {
        if !self.covers(HookEvent::PostToolCall, call)? {
            return Ok(Flow::Continue);
        }
        let input = json!({ "call": call.id, "tool": call.tool, "arguments": call.arguments, "result": result.text });
        self.run_on_text(context, input, "result").await
    }

    async fn post_agent_turn(&self, context: &Context, answer: &str) -> anyhow::Result<Flow<String>> {
        if self.on != HookEvent::PostAgentTurn {
            return Ok(Flow::Continue);
        }
        self.run_on_text(context, json!({ "answer": answer }), "answer").await
    }

    fn changes_files(&self, event: HookEvent) -> bool {
        self.on == event
    }

    fn timeout(&self) -> Option<Duration> {
        self.seconds.map(|Seconds(time)| time)
    }
}
