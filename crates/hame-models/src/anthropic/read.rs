//! Reads a Messages stream.

use hame_core::message::Usage;
use serde::Deserialize;
use serde_json::Value;

use crate::draft::{Draft, Ending};
use crate::echo::Kind;
use crate::json::Field;
use crate::{ModelError, ModelErrorKind, failure};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Field<'a>,
    index: Field<'a>,
    message: Field<'a>,
    content_block: Field<'a>,
    delta: Field<'a>,
    usage: Field<'a>,
    error: Field<'a>,
}

/// The start of a block, or a change to one, or to the message.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Block<'a> {
    r#type: Field<'a>,
    text: Field<'a>,
    thinking: Field<'a>,
    signature: Field<'a>,
    id: Field<'a>,
    name: Field<'a>,
    input: Field<'a>,
    partial_json: Field<'a>,
    stop_reason: Field<'a>,
    stop_details: Field<'a>,
}

pub fn event(text: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
    let event: Event<'_> = serde_json::from_str(text).map_err(failure::unreadable)?;
    match &*event.r#type.text() {
        "message_start" => read_usage(&event.message.parse::<Value>().unwrap_or_default()["usage"], &mut draft.usage),
        "content_block_start" => start_block(&event, draft),
        "content_block_delta" => extend_block(&event, draft),
        "message_delta" => {
            read_usage(&event.usage.parse().unwrap_or_default(), &mut draft.usage);
            return read_stop(&event.delta.parse().unwrap_or_default(), draft);
        }
        "message_stop" => {
            draft.ending.get_or_insert(Ending::Whole);
            draft.closed = true;
        }
        kind if kind == "error" || event.error.is_present() => return Err(failure::of_event(text)),
        _ => {}
    }
    Ok(())
}

fn start_block(event: &Event<'_>, draft: &mut Draft<'_>) {
    let block: Block<'_> = event.content_block.parse().unwrap_or_default();
    match &*block.r#type.text() {
        "text" => {
            draft.begin(Kind::Text);
            draft.text(&block.text.text());
        }
        "thinking" => {
            draft.begin(Kind::Reasoning);
            draft.reasoning(&block.thinking.text());
            sign(&block.signature.text(), draft);
        }
        "redacted_thinking" => {
            draft.count(event.content_block.raw().len());
            *draft.begin(Kind::Item) = event.content_block.parse().unwrap_or_default();
        }
        "tool_use" => {
            // The input is an empty object here, except from gateways that send it whole.
            let is_whole = block.input.raw().contains('"');
            let position = draft.begin_call(event.index.number());
            let input = if is_whole { block.input.raw() } else { "" };
            draft.extend_call(position, &block.id.text(), &block.name.text(), input);
        }
        _ => {}
    }
}

fn extend_block(event: &Event<'_>, draft: &mut Draft<'_>) {
    let change: Block<'_> = event.delta.parse().unwrap_or_default();
    match &*change.r#type.text() {
        "text_delta" => draft.text(&change.text.text()),
        "thinking_delta" => draft.reasoning(&change.thinking.text()),
        "signature_delta" => sign(&change.signature.text(), draft),
        "input_json_delta" => {
            if let Some(position) = event.index.number().and_then(|index| draft.call_at(index)) {
                draft.extend_call(position, "", "", &change.partial_json.text());
            }
        }
        _ => {}
    }
}

fn sign(signature: &str, draft: &mut Draft<'_>) {
    if !signature.is_empty() {
        draft.count(signature.len());
        if let Value::String(so_far) = draft.latest(Kind::Reasoning).fields.entry("signature").or_insert("".into()) {
            so_far.push_str(signature);
        }
    }
}

fn read_stop(change: &Block<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
    draft.ending = Some(match &*change.stop_reason.text() {
        "" => return Ok(()),
        "max_tokens" => Ending::Cut,
        "pause_turn" => Ending::Paused,
        "refusal" => {
            let details: Value = change.stop_details.parse().unwrap_or_default();
            draft.refusal = details["explanation"].as_str().unwrap_or_default().into();
            Ending::Refused
        }
        reason @ "model_context_window_exceeded" => return Err(failure::of_stop(ModelErrorKind::Overflow, reason)),
        reason @ "schema_enforcement_failed" => return Err(failure::of_stop(ModelErrorKind::Retry, reason)),
        _ => Ending::Whole,
    });
    Ok(())
}

/// Counts are cumulative, and a later event may leave some out.
fn read_usage(counts: &Value, usage: &mut Usage) {
    let count = |key| counts[key].as_u64().unwrap_or(0);
    let cached = count("cache_read_input_tokens");
    let written = count("cache_creation_input_tokens");
    let input = count("input_tokens").saturating_add(written).saturating_add(cached);
    usage.input_tokens = usage.input_tokens.max(input);
    usage.cached_input_tokens = usage.cached_input_tokens.max(cached);
    usage.cache_write_tokens = usage.cache_write_tokens.max(written);
    usage.output_tokens = usage.output_tokens.max(count("output_tokens"));
}
