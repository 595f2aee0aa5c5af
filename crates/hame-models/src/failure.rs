//! Maps every provider's errors to the few kinds that hame acts on, and keeps the provider's own words.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::{ModelError, ModelErrorKind};

/// Words that say by themselves that the request does not fit.
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "maximum context length",
    "request_too_large",
    "exceeds the maximum number of tokens",
    "input token count",
    "exceed_context_size",
    "maximum prompt length",
    "longer than the maximum model length",
    "reduce the length of the messages",
    "prompt is too long",
    "input is too long",
];
/// One word of each of these says so too. What neither finds, the runtime tries with a smaller request.
const OVERFLOW_OF: &[&str] = &[
    "context length",
    "context window",
    "context size",
    "context limit",
    "the context",
    "context is",
    "context too",
    "prompt tokens",
    "input tokens",
    "token limit",
    "prompt too",
];
const OVERFLOW_BY: &[&str] = &["exceed", "too long", "too large", "too many", "longer than", "greater than"];
const BAD_KEY: &[&str] =
    &["authentication_error", "invalid_api_key", "api key not valid", "valid api key", "api key expired"];
const REFUSAL: &[&str] = &["content_filter", "_policy", "invalid_prompt", "requires moderation", "guardrail"];
/// The server could not read what the model wrote, and another try may well go better.
const BAD_GENERATION: &[&str] =
    &["tool_use_failed", "output_parse_failed", "json_validate_failed", "error parsing tool call", "failed_generation"];
/// These come as a 429, and no wait cures them.
const NO_CREDIT: &[&str] = &["insufficient_quota", "billing_hard_limit", "insufficient balance"];
const BUSY: &[&str] = &["overloaded", "rate_limit", "rate limit", "resource_exhausted", "unavailable", "capacity"];

/// The error for a reply whose status is not a success, to a request of `request_bytes`.
pub fn of_response(status: StatusCode, headers: &HeaderMap, body: &str, request_bytes: usize) -> ModelError {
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
    let lower = words.to_lowercase();
    let budget = budget_in_words(&lower).or_else(|| untouched_budget(headers, request_bytes));
    let kind = match (status.as_u16(), kind_in(&lower), header("x-should-retry")) {
        (413 | 429, ..) if budget.is_some() => ModelErrorKind::Overflow,
        (429, _, Some("false")) => ModelErrorKind::BadRequest,
        (429, ..) if says(&lower, NO_CREDIT) => ModelErrorKind::BadRequest,
        // A rate limit's text often speaks of tokens, and waiting is still the remedy.
        (429, ..) => ModelErrorKind::Busy,
        (_, Some(kind), _) => kind,
        (401 | 403, ..) => ModelErrorKind::BadKey,
        (413, ..) => ModelErrorKind::Overflow,
        (_, _, Some("false")) => ModelErrorKind::BadRequest,
        (502.., ..) => ModelErrorKind::Busy,
        (500, ..) if says(&lower, BUSY) => ModelErrorKind::Busy,
        (408 | 409 | 500, ..) | (_, _, Some("true")) => ModelErrorKind::Retry,
        _ => ModelErrorKind::BadRequest,
    };
    let message = format!("HTTP {}: {words}", status.as_u16());
    let mut error = ModelError::new(kind, message.trim_end_matches([':', ' ']));
    error.status = Some(status.as_u16());
    error.context_tokens = budget.filter(|_| matches!(status.as_u16(), 413 | 429));
    error.retry_after = header("retry-after-ms")
        .and_then(seconds)
        .map(|wait| wait / 1000)
        .or_else(|| header("retry-after").and_then(|text| seconds(text).or_else(|| until(text))))
        .or_else(|| delay_in(&parsed));
    error
}

/// The error for an event that reports a failure after the status said success.
pub fn of_event(event: &str) -> ModelError {
    let parsed = serde_json::from_str(event).unwrap_or_else(|_| Value::from(event));
    let words = words(&parsed);
    let lower = words.to_lowercase();
    let code = parsed["error"]["code"].as_u64().or(parsed["code"].as_u64());
    let budget = budget_in_words(&lower);
    let kind = match (code, kind_in(&lower)) {
        _ if budget.is_some() => ModelErrorKind::Overflow,
        _ if says(&lower, NO_CREDIT) => ModelErrorKind::BadRequest,
        (Some(429), _) => ModelErrorKind::Busy,
        _ if says(&lower, BUSY) => ModelErrorKind::Busy,
        (_, Some(kind)) => kind,
        (Some(502..600), _) => ModelErrorKind::Busy,
        _ => ModelErrorKind::Retry,
    };
    ModelError {
        status: Some(200),
        context_tokens: budget,
        ..ModelError::new(kind, format!("the stream failed: {words}"))
    }
}

/// The error for an event that is not the JSON that it should be.
pub fn unreadable(error: serde_json::Error) -> ModelError {
    ModelError::new(ModelErrorKind::Retry, format!("the stream had an unreadable event: {error}"))
}

/// The error for a stop reason that means that there is no reply.
pub fn of_stop(kind: ModelErrorKind, reason: &str) -> ModelError {
    ModelError::new(kind, format!("the reply stopped with the reason {reason:?}"))
}

fn says(words: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| words.contains(sign))
}

/// What the words, in lower case, say by themselves.
fn kind_in(words: &str) -> Option<ModelErrorKind> {
    if says(words, OVERFLOW) || (says(words, OVERFLOW_OF) && says(words, OVERFLOW_BY)) {
        return Some(ModelErrorKind::Overflow);
    }
    let kinds = [
        (BAD_KEY, ModelErrorKind::BadKey),
        (REFUSAL, ModelErrorKind::Refusal),
        (BAD_GENERATION, ModelErrorKind::Retry),
    ];
    kinds.into_iter().find_map(|(signs, kind)| says(words, signs).then_some(kind))
}

/// The tokens of a whole minute, if the request alone is above them: `Request too large … Limit 9000, Requested 9900`.
fn budget_in_words(words: &str) -> Option<u64> {
    let (_, figures) = words.split_once("request too large")?;
    let (_, limit) = figures.split_once("limit ")?;
    limit.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok().filter(|&tokens| tokens > 0)
}

/// The same by Mistral's headers, which then show the whole budget as remaining. They also do when the limit that was
/// hit is another, so the request must be large enough, at two bytes a token.
fn untouched_budget(headers: &HeaderMap, request_bytes: usize) -> Option<u64> {
    let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u64>().ok();
    let limit = number("x-ratelimit-limit-tokens-minute").filter(|&tokens| tokens > 0)?;
    let is_untouched = number("x-ratelimit-remaining-tokens-minute")? >= limit;
    let has_requests_left = number("x-ratelimit-remaining-req-minute") != Some(0);
    (is_untouched && has_requests_left && request_bytes as u64 / 2 > limit).then_some(limit)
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
