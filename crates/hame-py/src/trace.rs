//! Puts turns inside the trace of the Python code that begins them.

use pyo3::prelude::*;

/// Calls `begin` within the current span of the `opentelemetry` package, if the program has loaded that.
pub fn within_callers_trace<T>(py: Python<'_>, begin: impl FnOnce() -> T) -> T {
    // Tracing is never worth failing a turn for.
    match traceparent(py) {
        Ok(header) => hame::telemetry::within_trace(&header, begin),
        Err(_) => begin(),
    }
}

fn traceparent(py: Python<'_>) -> PyResult<String> {
    let package = py.import("sys")?.getattr("modules")?.get_item("opentelemetry.trace")?;
    let span = package.call_method0("get_current_span")?.call_method0("get_span_context")?;
    let trace_id: u128 = span.getattr("trace_id")?.extract()?;
    let span_id: u64 = span.getattr("span_id")?.extract()?;
    let is_sampled: bool = span.getattr("trace_flags")?.getattr("sampled")?.extract()?;
    Ok(format!("00-{trace_id:032x}-{span_id:016x}-{:02x}", u8::from(is_sampled)))
}
