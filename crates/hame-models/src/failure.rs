//! Maps every provider's errors to the few kinds that hame acts on, and keeps the provider's own words.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::{ModelError, ModelErrorKind};

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "maximum context length",
    "prompt is too long",
    "input is too long",
    "request_too_large",
    "exceeds the maximum number of tokens",
    "input token count",
    "exceeds the available context size",
    "exceed_context_size",
    "exceeds the context",
    "exceed context limit",
    "context length exceeded",
    "context window exceeded",
    "context too long",
    "context is too long",
    "maximum prompt length",
    "longer than the maximum model length",
    "reduce the length of the messages",
];
const BAD_KEY: &[&str] =
    &["authentication_error", "invalid_api_key", "api key not valid", "valid api key", "api key expired"];
const REFUSAL: &[&str] = &["content_filter", "_policy", "invalid_prompt", "requires moderation", "guardrail"];

/// The error for a reply whose status is not a success.
pub fn of_response(status: StatusCode, headers: &HeaderMap, body: &str) -> ModelError {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let parsed = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
    let words = match header("location") {
        Some(location) if status.is_redirection() => {
            // A redirect repeats the query of `base_url`, which may hold a key.
            let place = location.split_once('?').map_or(location, |(place, _)| place);
            format!("the key is not sent on to {place}; correct base_url")
        }
        _ => words(&parsed),
    };
    let kind = match (status.as_u16(), kind_in(&words), header("x-should-retry")) {
        (429, _, Some("false")) => ModelErrorKind::BadRequest,
        // A rate limit's text often speaks of tokens, and waiting is still the remedy.
        (429, ..) => ModelErrorKind::Retry,
        (_, Some(kind), _) => kind,
        (401 | 403, ..) => ModelErrorKind::BadKey,
        (413, ..) => ModelErrorKind::Overflow,
        (_, _, Some("false")) => ModelErrorKind::BadRequest,
        (408 | 409 | 500.., ..) | (_, _, Some("true")) => ModelErrorKind::Retry,
        _ => ModelErrorKind::BadRequest,
    };
    let message = format!("HTTP {}: {words}", status.as_u16());
    let mut error = ModelError::new(kind, message.trim_end_matches([':', ' ']));
    error.retry_after = header("retry-after-ms")
        .and_then(seconds)
        .map(|wait| wait / 1000)
        .or_else(|| header("retry-after").and_then(|text| seconds(text).or_else(|| until(text))))
        .or_else(|| delay_in(&parsed));
    error
}

/// The error for an event that reports a failure after the status said success.
pub fn of_event(event: &str) -> ModelError {
    let words = words(&serde_json::from_str(event).unwrap_or_else(|_| Value::from(event)));
    ModelError::new(kind_in(&words).unwrap_or(ModelErrorKind::Retry), format!("the stream failed: {words}"))
}

/// The error for an event that is not the JSON that it should be.
pub fn unreadable(error: serde_json::Error) -> ModelError {
    ModelError::new(ModelErrorKind::Retry, format!("the stream had an unreadable event: {error}"))
}

/// The error for a stop reason that means that there is no reply.
pub fn of_stop(kind: ModelErrorKind, reason: &str) -> ModelError {
    ModelError::new(kind, format!("the reply stopped with the reason {reason:?}"))
}

fn kind_in(words: &str) -> Option<ModelErrorKind> {
    let words = words.to_lowercase();
    [(OVERFLOW, ModelErrorKind::Overflow), (BAD_KEY, ModelErrorKind::BadKey), (REFUSAL, ModelErrorKind::Refusal)]
        .into_iter()
        .find_map(|(signs, kind)| signs.iter().any(|sign| words.contains(sign)).then_some(kind))
}

/// What an error's body says, from whichever of the usual wrappers it has.
fn words(body: &Value) -> String {
    match body {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(errors) => errors.iter().map(words).collect::<Vec<_>>().join("; "),
        Value::Object(members) => {
            let inner = ["error", "message", "detail", "msg"].into_iter().map(|key| words(&body[key]));
            let mut text = inner.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(": ");
            if text.is_empty() && !members.is_empty() {
                return body.to_string();
            }
            if let Some(place) = body["loc"].as_array() {
                text = format!("{}: {text}", place.iter().map(words).collect::<Vec<_>>().join("."));
            }
            // OpenRouter keeps the words of the provider behind it here.
            if let Some(upstream) = body["metadata"]["raw"].as_str() {
                text = format!("{text}: {upstream}");
            }
            let labels = ["code", "type", "param"].into_iter().filter_map(|key| body[key].as_str());
            let labels: Vec<_> = labels.filter(|label| !["", "error"].contains(label)).collect();
            if labels.is_empty() { text } else { format!("{text} ({})", labels.join(", ")) }
        }
        other => other.to_string(),
    }
}

fn seconds(text: &str) -> Option<Duration> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0)?;
    // A year is as good as for ever, and can still be added to a clock.
    Some(Duration::from_secs_f64(seconds.min(365.0 * 86_400.0)))
}

fn until(date: &str) -> Option<Duration> {
    Some(httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
}

/// Gemini gives the wait in the body, which it may wrap in a list.
fn delay_in(body: &Value) -> Option<Duration> {
    let details = body.get(0).unwrap_or(body)["error"]["details"].as_array()?;
    details.iter().find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
}
