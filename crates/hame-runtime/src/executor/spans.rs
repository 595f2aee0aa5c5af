//! Spans for turns, model calls and tool calls, by OpenTelemetry's GenAI conventions. They hold no message content.

use std::time::{Duration, SystemTime};

use hame_core::machine::{CallRef, Machine, Outcome, Setback, Spent, Stop, Stretch, ThreadView, Work};
use hame_core::message::{CallStatus, Message};

use super::Scope;
use crate::Result;
use crate::telemetry::{Span, are_spans_wanted};

/// Work whose span ends with its outcome.
pub(super) struct Started {
    stretch: Stretch,
    thread: u64,
    subagent: Option<String>,
    /// Which of the thread's models is asked.
    model: usize,
    at: SystemTime,
    kind: Kind,
}

enum Kind {
    Chat,
    Tool(CallRef),
    /// A subagent, by its thread.
    Subagent(u64),
}

/// Notes the start of work, if spans are wanted and it has one.
pub(super) fn start(work: &Work) -> Option<Box<Started>> {
    if !are_spans_wanted() {
        return None;
    }
    let (thread, kind, delay_millis): (&ThreadView, _, _) = match work {
        Work::Ask { thread, delay_millis, .. } | Work::Compact { thread, delay_millis, .. } => {
            (thread, Kind::Chat, *delay_millis)
        }
        Work::Call(work) => (&work.thread, Kind::Tool(work.call), 0),
        Work::Conclude { thread, child, .. } => (thread, Kind::Subagent(child.id), 0),
        _ => return None,
    };
    let at = SystemTime::now() + Duration::from_millis(delay_millis);
    Some(Box::new(Started {
        stretch: thread.stretch,
        thread: thread.id,
        subagent: thread.agent.clone(),
        model: thread.model,
        at,
        kind,
    }))
}

impl Started {
    /// A span is never worth failing a turn for, so one whose records cannot be read is dropped.
    pub async fn end(self: Box<Self>, scope: &Scope, outcome: &Outcome) {
        let mut span = Span::of_work(&scope.session, self.stretch, self.thread, self.at);
        if let Ok(true) = self.describe(&mut span, scope, outcome).await {
            span.send();
        }
    }

    async fn describe(&self, span: &mut Span<'_>, scope: &Scope, outcome: &Outcome) -> Result<bool> {
        let agent = self.subagent.as_deref().unwrap_or(&scope.agent.name);
        match (&self.kind, outcome) {
            // A compaction that only cut results asked no model.
            (Kind::Chat, Outcome::Compacted { spent, .. }) if *spent == Spent::default() => return Ok(false),
            (Kind::Chat, _) => {
                let model = add_model(span, scope, self.subagent.as_deref(), self.model);
                span.set_name("chat", &model, agent);
                match outcome {
                    Outcome::Replied(replied) => add_usage(span, replied.spent),
                    Outcome::Compacted { spent, .. } => add_usage(span, *spent),
                    Outcome::Unanswered(attempt) => add_usage(span, attempt.spent),
                    _ => {}
                }
            }
            (Kind::Tool(_), Outcome::Delegated { .. } | Outcome::Riskier(_)) => return Ok(false),
            (Kind::Tool(call), _) => {
                let call = scope.records.call(*call).await?;
                let known = scope.knows_tool(&call.tool).await;
                // The name of a tool that does not exist is the model's own text.
                let tool = if known { &call.tool } else { "unknown" };
                span.set_name("execute_tool", tool, agent);
                span.add_text("gen_ai.tool.name", tool);
                span.add_text("gen_ai.tool.call.id", &call.id);
                span.add_text("gen_ai.tool.type", "function");
            }
            (Kind::Subagent(thread), Outcome::Called { result, .. }) => {
                let entry = scope.records.entry(result.record).await?;
                let Message::Tool(result) = &*entry.message else { return Ok(false) };
                span.set_name("invoke_agent", &result.tool, &result.tool);
                add_model(span, scope, Some(&result.tool), 0);
                span.set_subagent(*thread, Duration::from_micros(entry.micros));
            }
            (Kind::Subagent(_), _) => return Ok(false),
        }
        match outcome {
            Outcome::Called { result, .. } => {
                if let Message::Tool(result) = &*scope.records.entry(result.record).await?.message {
                    span.add_text("hame.status", &result.status.to_string());
                    if result.status == CallStatus::Error {
                        span.fail("tool_error");
                    }
                }
            }
            Outcome::NeedsApproval { .. } => span.add_text("hame.status", "waiting"),
            Outcome::Unanswered(attempt) => match attempt.setback {
                Setback::Passing { .. } | Setback::Busy { .. } => span.fail("retryable"),
                Setback::Overflow { .. } => span.fail("context_overflow"),
                Setback::Rejected | Setback::Final => span.fail("_OTHER"),
            },
            Outcome::Failed { .. } | Outcome::Barred { .. } => span.fail("_OTHER"),
            _ => {}
        }
        Ok(true)
    }
}

/// Sends the span of a turn that has just stopped: of the stretch since it began, or last went on.
pub(super) fn end_turn(scope: &Scope, machine: &Machine) {
    if !are_spans_wanted() {
        return;
    }
    let mut span = Span::of_turn(&scope.session, machine.stretch());
    span.set_name("invoke_agent", &scope.agent.name, &scope.agent.name);
    add_model(&mut span, scope, None, 0);
    span.add_text("hame.status", machine.status().name());
    // Only the model calls carry tokens, so that a sum over all spans counts each once.
    span.add_count("hame.steps", machine.steps());
    if matches!(machine.stop(), Some(Stop::Failed { .. })) {
        span.fail("_OTHER");
    }
    span.send();
}

/// Adds the provider and the model, and gives the model's name.
fn add_model(span: &mut Span<'_>, scope: &Scope, subagent: Option<&str>, position: usize) -> String {
    let models = &scope.agent.models;
    let name = models.of(subagent).get(position).unwrap_or(models.first()).name();
    let (provider, model) = match name.split_once('/') {
        Some(("mistral", model)) => ("mistral_ai", model),
        Some(("gemini", model)) => ("gcp.gemini", model),
        Some(named) => named,
        None => ("custom", name),
    };
    span.add_text("gen_ai.provider.name", provider);
    span.add_text("gen_ai.request.model", model);
    model.into()
}

fn add_usage(span: &mut Span<'_>, Spent { usage, .. }: Spent) {
    span.add_count("gen_ai.usage.input_tokens", usage.input_tokens);
    span.add_count("gen_ai.usage.cache_read.input_tokens", usage.cached_input_tokens);
    span.add_count("gen_ai.usage.output_tokens", usage.output_tokens);
}
