//! One finished span, which goes to the collector and, at `debug`, to the log.
//!
//! Ids are worked out from the session and the machine's own times, so the workers of a durable turn agree on them
//! without passing anything along. That is why spans are made whole here, rather than opened and closed by a tracer.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hame_core::machine::Stretch;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId};
use opentelemetry_sdk::trace::SpanData;

use super::caller::context_of;
use super::export::Exporter;

/// Whether a span would go anywhere.
pub(crate) fn are_spans_wanted() -> bool {
    Exporter::get().is_some() || tracing::enabled!(tracing::Level::DEBUG)
}

/// A span that ends now.
pub(crate) struct Span<'a> {
    session: &'a str,
    stretch: Stretch,
    data: SpanData,
}

impl<'a> Span<'a> {
    /// A span of work that the agent on this thread began at `start`.
    pub fn of_work(session: &'a str, stretch: Stretch, thread: u64, start: SystemTime) -> Self {
        let mut span = Self::new(session, stretch, start);
        span.data.parent_span_id = span.agent_id(thread);
        span.set_id(SpanId::from_bytes(hame_store::unique().to_le_bytes()));
        span
    }

    /// The span of a turn, since it began or last went on.
    pub fn of_turn(session: &'a str, stretch: Stretch) -> Self {
        let mut span = Self::new(session, stretch, UNIX_EPOCH + Duration::from_millis(stretch.began));
        if let Some(parent) = stretch.trace_parent {
            span.data.parent_span_id = SpanId::from_bytes(parent.span);
            span.data.parent_span_is_remote = true;
        }
        span.set_id(span.agent_id(0));
        span
    }

    fn new(session: &'a str, stretch: Stretch, start: SystemTime) -> Self {
        let end_time = SystemTime::now();
        let data = SpanData {
            span_context: SpanContext::NONE,
            parent_span_id: SpanId::INVALID,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: "".into(),
            start_time: start.min(end_time),
            end_time,
            attributes: vec![KeyValue::new("gen_ai.conversation.id", session.to_owned())],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("hame")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        };
        Self { session, stretch, data }
    }

    /// Makes it the span of the subagent on this thread, which has run for `time`.
    pub fn set_subagent(&mut self, thread: u64, time: Duration) {
        self.set_id(self.agent_id(thread));
        self.data.start_time = self.data.end_time.checked_sub(time).unwrap_or(UNIX_EPOCH);
    }

    /// Names it as the GenAI conventions do.
    pub fn set_name(&mut self, operation: &'static str, subject: &str, agent: &str) {
        self.data.name = format!("{operation} {subject}").into();
        if operation == "chat" {
            self.data.span_kind = SpanKind::Client;
        }
        self.add_text("gen_ai.operation.name", operation);
        self.add_text("gen_ai.agent.name", agent);
    }

    pub fn add_text(&mut self, key: &'static str, text: &str) {
        self.data.attributes.push(KeyValue::new(key, text.to_owned()));
    }

    pub fn add_count(&mut self, key: &'static str, count: u64) {
        self.data.attributes.push(KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX)));
    }

    /// With no description, since an error's words can quote a message.
    pub fn fail(&mut self, kind: &str) {
        self.add_text("error.type", kind);
        self.data.status = Status::error("");
    }

    pub fn send(self) {
        let data = self.data;
        if tracing::enabled!(tracing::Level::DEBUG) {
            let millis = data.end_time.duration_since(data.start_time).unwrap_or_default().as_millis() as u64;
            let pairs: Vec<_> =
                data.attributes.iter().map(|it| format!("{}={:?}", it.key, it.value.as_str())).collect();
            tracing::debug!(millis, "{} {}", data.name.escape_debug(), pairs.join(" "));
        }
        let Some(exporter) = Exporter::get() else { return };
        if exporter.samples(&context_of(self.stretch.trace_parent), data.span_context.trace_id()) {
            exporter.send(data);
        }
    }

    fn set_id(&mut self, id: SpanId) {
        let Stretch { turn, turn_began, trace_parent, .. } = self.stretch;
        let trace =
            trace_parent.map_or_else(|| self.derive_id(&format!("[{turn}, {turn_began}]")), |parent| parent.trace);
        self.data.span_context =
            SpanContext::new(TraceId::from_bytes(trace), id, TraceFlags::SAMPLED, false, TraceState::NONE);
    }

    /// A subagent has one span however often its turn stops, and the agent itself has one for each stretch.
    fn agent_id(&self, thread: u64) -> SpanId {
        let began = if thread == 0 { self.stretch.began } else { self.stretch.turn_began };
        SpanId::from_bytes(self.derive_id(&format!("[{}, {thread}, {began}]", self.stretch.turn)))
    }

    fn derive_id<const BYTES: usize>(&self, from: &str) -> [u8; BYTES] {
        let mut id = [0; BYTES];
        blake3::Hasher::new().update(self.session.as_bytes()).update(from.as_bytes()).finalize_xof().fill(&mut id);
        id
    }
}
