//! Spans for turns, model calls and tool calls, by OpenTelemetry's GenAI conventions. They hold no message content.
//!
//! Span ids are worked out from the session and the machine's own times, so the workers of a durable turn agree on
//! them without passing anything along.

mod export;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hame_core::machine::{CallRef, Machine, Outcome, Setback, Spent, Stop, Stretch, ThreadView, Work};
use hame_core::message::{CallStatus, Message};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};

use crate::Result;
use crate::executor::Scope;
use export::{Exporter, attribute};

/// Work whose span ends with its outcome.
pub(crate) struct Started {
    exporter: &'static Exporter,
    stretch: Stretch,
    thread: u64,
    subagent: Option<String>,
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
pub(crate) fn start(work: &Work) -> Option<Box<Started>> {
    let exporter = Exporter::get()?;
    let (thread, kind, delay_millis): (&ThreadView, _, _) = match work {
        Work::Ask { thread, delay_millis } | Work::Compact { thread, delay_millis, .. } => {
            (thread, Kind::Chat, *delay_millis)
        }
        Work::Call(work) => (&work.thread, Kind::Tool(work.call), 0),
        Work::Conclude { thread, child, .. } => (thread, Kind::Subagent(child.id), 0),
        _ => return None,
    };
    let (at, subagent) = (SystemTime::now() + Duration::from_millis(delay_millis), thread.agent.clone());
    Some(Box::new(Started { exporter, stretch: thread.stretch, thread: thread.id, subagent, at, kind }))
}

impl Started {
    /// A span is never worth failing a turn for, so one whose records cannot be read is dropped.
    pub async fn end(self: Box<Self>, scope: &Scope, outcome: &Outcome) {
        let mut span = span(scope, self.stretch, self.at);
        span.parent_span_id = agent_span_id(scope, self.stretch, self.thread);
        if let Ok(true) = self.describe(&mut span, scope, outcome).await {
            self.exporter.send(span);
        }
    }

    async fn describe(&self, span: &mut Span, scope: &Scope, outcome: &Outcome) -> Result<bool> {
        let agent = self.subagent.as_deref().unwrap_or(&scope.agent.name);
        match (&self.kind, outcome) {
            // A compaction that only cut results asked no model.
            (Kind::Chat, Outcome::Compacted { spent, .. }) if *spent == Spent::default() => return Ok(false),
            (Kind::Chat, _) => {
                let model = add_model(span, scope);
                name(span, "chat", &model, agent);
                span.kind = SpanKind::Client.into();
                match outcome {
                    Outcome::Replied(replied) => add_usage(span, replied.spent),
                    Outcome::Unanswered(attempt) => add_usage(span, attempt.spent),
                    Outcome::Compacted { spent, .. } => add_usage(span, *spent),
                    _ => {}
                }
            }
            (Kind::Tool(_), Outcome::Delegated { .. } | Outcome::Riskier(_)) => return Ok(false),
            (Kind::Tool(call), _) => {
                let call = scope.records.call(*call).await?;
                let known = scope.knows_tool(&call.tool).await;
                // The name of a tool that does not exist is the model's own text.
                let tool = if known { &call.tool } else { "unknown" };
                name(span, "execute_tool", tool, agent);
                add_text(span, "gen_ai.tool.name", tool);
                add_text(span, "gen_ai.tool.call.id", &call.id);
                add_text(span, "gen_ai.tool.type", "function");
            }
            (Kind::Subagent(thread), Outcome::Called { result, .. }) => {
                let entry = scope.records.entry(result.record).await?;
                let Message::Tool(result) = &*entry.message else { return Ok(false) };
                name(span, "invoke_agent", &result.tool, &result.tool);
                add_model(span, scope);
                span.span_id = agent_span_id(scope, self.stretch, *thread);
                span.start_time_unix_nano = span.end_time_unix_nano.saturating_sub(entry.micros * 1_000);
            }
            (Kind::Subagent(_), _) => return Ok(false),
        }
        match outcome {
            Outcome::Called { result, .. } => {
                if let Message::Tool(result) = &*scope.records.entry(result.record).await?.message {
                    add_text(span, "hame.status", &result.status.to_string());
                    (result.status == CallStatus::Error).then(|| fail(span, "tool_error"));
                }
            }
            Outcome::NeedsApproval { .. } => add_text(span, "hame.status", "waiting"),
            Outcome::Unanswered(attempt) => match attempt.setback {
                Setback::Passing { .. } | Setback::Busy { .. } => fail(span, "retryable"),
                Setback::Overflow { .. } => fail(span, "context_overflow"),
                Setback::Rejected | Setback::Final => fail(span, "_OTHER"),
            },
            Outcome::Failed { .. } => fail(span, "_OTHER"),
            _ => {}
        }
        Ok(true)
    }
}

/// Sends the span of a turn that has just stopped: of the stretch since it began, or last went on.
pub(crate) fn end_turn(scope: &Scope, machine: &Machine) {
    let Some(exporter) = Exporter::get() else { return };
    let stretch = machine.stretch();
    let mut span = span(scope, stretch, UNIX_EPOCH + Duration::from_millis(stretch.began));
    span.span_id = agent_span_id(scope, stretch, 0);
    name(&mut span, "invoke_agent", &scope.agent.name, &scope.agent.name);
    add_model(&mut span, scope);
    add_text(&mut span, "hame.status", machine.status().name());
    // Only the model calls carry tokens, so that a sum over all spans counts each once.
    span.attributes.push(attribute("hame.steps", count(machine.steps())));
    if matches!(machine.stop(), Some(Stop::Failed { .. })) {
        fail(&mut span, "_OTHER");
    }
    exporter.send(span);
}

fn span(scope: &Scope, stretch: Stretch, start: SystemTime) -> Span {
    let nanos = |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64);
    let end = nanos(SystemTime::now());
    Span {
        trace_id: id(scope, &[stretch.turn, stretch.turn_began], 16),
        span_id: hame_store::unique().to_le_bytes().into(),
        kind: SpanKind::Internal.into(),
        start_time_unix_nano: nanos(start).min(end),
        end_time_unix_nano: end,
        attributes: vec![attribute("gen_ai.conversation.id", Value::StringValue(scope.session.clone()))],
        ..Span::default()
    }
}

/// A subagent has one span however often its turn stops, and the agent itself has one for each stretch.
fn agent_span_id(scope: &Scope, stretch: Stretch, thread: u64) -> Vec<u8> {
    id(scope, &[stretch.turn, thread, if thread == 0 { stretch.began } else { stretch.turn_began }], 8)
}

fn id(scope: &Scope, numbers: &[u64], bytes: usize) -> Vec<u8> {
    blake3::hash(format!("{}{numbers:?}", scope.session).as_bytes()).as_bytes()[..bytes].into()
}

fn name(span: &mut Span, operation: &str, subject: &str, agent: &str) {
    span.name = format!("{operation} {subject}");
    add_text(span, "gen_ai.operation.name", operation);
    add_text(span, "gen_ai.agent.name", agent);
}

/// Adds the provider and the model, and gives the model's name.
fn add_model(span: &mut Span, scope: &Scope) -> String {
    let name = scope.agent.models.first().name();
    let (provider, model) = match name.split_once('/') {
        Some(("mistral", model)) => ("mistral_ai", model),
        Some(("gemini", model)) => ("gcp.gemini", model),
        Some(named) => named,
        None => ("custom", name),
    };
    add_text(span, "gen_ai.provider.name", provider);
    add_text(span, "gen_ai.request.model", model);
    model.into()
}

fn add_usage(span: &mut Span, Spent { usage, .. }: Spent) {
    span.attributes.extend([
        attribute("gen_ai.usage.input_tokens", count(usage.input_tokens)),
        attribute("gen_ai.usage.cache_read.input_tokens", count(usage.cached_input_tokens)),
        attribute("gen_ai.usage.output_tokens", count(usage.output_tokens)),
    ]);
}

fn count(number: u64) -> Value {
    Value::IntValue(number.try_into().unwrap_or(i64::MAX))
}

fn add_text(span: &mut Span, key: &str, text: &str) {
    span.attributes.push(attribute(key, Value::StringValue(text.into())));
}

/// With no description, since an error's words can quote a message.
fn fail(span: &mut Span, kind: &str) {
    add_text(span, "error.type", kind);
    span.status = Some(Status { code: StatusCode::Error.into(), ..Status::default() });
}
