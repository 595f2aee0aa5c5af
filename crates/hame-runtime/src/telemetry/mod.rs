//! Traces and logs. Neither holds a prompt, an argument, a result or a secret.

mod caller;
mod export;
mod logs;
mod span;

pub(crate) use caller::current_trace;
pub use caller::within_trace;
pub use logs::log_to_stderr;
pub(crate) use span::{Span, are_spans_wanted};
