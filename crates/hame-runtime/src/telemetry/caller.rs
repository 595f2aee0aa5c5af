//! The trace that a turn's caller is in.

use std::collections::HashMap;
use std::sync::LazyLock;

use hame_core::machine::TraceParent;
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState};
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// Has the turns that `begin` makes join a trace, given as a W3C `traceparent` header. One that is malformed is ignored.
///
/// Without this, a turn joins the current span of the `opentelemetry` crate, or else the trace in `TRACEPARENT`.
pub fn within_trace<T>(traceparent: &str, begin: impl FnOnce() -> T) -> T {
    let _attached = parse(traceparent).map(|parent| context_of(Some(parent)).attach());
    begin()
}

/// The span under which a turn that begins now belongs.
pub(crate) fn current_trace() -> Option<TraceParent> {
    static OF_PROCESS: LazyLock<Option<TraceParent>> = LazyLock::new(|| parse(&std::env::var("TRACEPARENT").ok()?));
    Context::map_current(parent_in).or(*OF_PROCESS)
}

fn parse(traceparent: &str) -> Option<TraceParent> {
    let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    parent_in(&TraceContextPropagator::new().extract_with_context(&Context::new(), &headers))
}

fn parent_in(context: &Context) -> Option<TraceParent> {
    let span = context.span();
    let span = span.span_context();
    span.is_valid().then(|| TraceParent {
        trace: span.trace_id().to_bytes(),
        span: span.span_id().to_bytes(),
        is_sampled: span.is_sampled(),
    })
}

pub(super) fn context_of(parent: Option<TraceParent>) -> Context {
    let Some(parent) = parent else { return Context::new() };
    let trace = opentelemetry::TraceId::from_bytes(parent.trace);
    let span = opentelemetry::SpanId::from_bytes(parent.span);
    let flags = TraceFlags::default().with_sampled(parent.is_sampled);
    Context::new().with_remote_span_context(SpanContext::new(trace, span, flags, true, TraceState::NONE))
}
