//! Reads a Responses stream. Deltas are shown as they come, but each item counts as `output_item.done` gives it.

use hame_core::message::Usage;
use serde::Deserialize;
use serde_json::Value;

use crate::draft::{Draft, Ending};
use crate::echo::{Fields, Kind};
use crate::json::Field;
use crate::{ModelError, failure};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Field<'a>,
    output_index: Field<'a>,
    summary_index: Field<'a>,
    delta: Field<'a>,
    item: Field<'a>,
    response: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    output: Field<'a>,
    usage: Field<'a>,
    error: Field<'a>,
    incomplete_details: Field<'a>,
}

pub fn event(text: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
    let event: Event<'_> = serde_json::from_str(text).map_err(failure::unreadable)?;
    let index = event.output_index.number();
    match event.r#type.text().trim_start_matches("response.") {
        "output_text.delta" => draft.text(&event.delta.text()),
        "reasoning_summary_text.delta" | "reasoning_text.delta" => draft.reasoning(&event.delta.text()),
        "reasoning_summary_part.added" if event.summary_index.number() > Some(0) => draft.reasoning("\n\n"),
        "function_call_arguments.delta" => {
            if let Some(position) = index.map_or(draft.calls().len().checked_sub(1), |index| draft.call_at(index)) {
                draft.extend_call(position, "", "", &event.delta.text());
            }
        }
        "output_item.added" => start_item(&event.item.parse().unwrap_or_default(), index, draft),
        "output_item.done" => finish_item(event.item, index, draft),
        "completed" => finish(&event.response.parse().unwrap_or_default(), Ending::Whole, draft),
        "incomplete" => finish(&event.response.parse().unwrap_or_default(), Ending::Cut, draft),
        "failed" => {
            let response: Response<'_> = event.response.parse().unwrap_or_default();
            draft.usage = usage_of(&response);
            return Err(failure::of_event(response.error.raw()));
        }
        kind if kind == "error" || event.error.is_present() => return Err(failure::of_event(text)),
        _ => {}
    }
    Ok(())
}

fn start_item(item: &Value, index: Option<u64>, draft: &mut Draft<'_>) {
    match item["type"].as_str() {
        Some("message") => {
            draft.begin(Kind::Text);
        }
        Some("function_call") => {
            let position = draft.begin_call(index);
            draft.extend_call(position, string(&item["call_id"]), string(&item["name"]), "");
        }
        _ => {}
    }
}

fn finish_item(field: Field<'_>, index: Option<u64>, draft: &mut Draft<'_>) {
    let item: Value = field.parse().unwrap_or_default();
    match item["type"].as_str() {
        Some("reasoning") => {
            draft.count(field.raw().len());
            *draft.begin(Kind::Item) = fields(&item, &["type", "id", "summary", "content", "encrypted_content"]);
        }
        Some("message") => {
            if !draft.latest(Kind::Text).fields.is_empty() {
                draft.begin(Kind::Text);
            }
            let streamed = draft.latest(Kind::Text).bytes > 0;
            for part in item["content"].as_array().into_iter().flatten() {
                draft.text(if streamed { "" } else { string(&part["text"]) });
                draft.refusal.push_str(string(&part["refusal"]));
                draft.count(string(&part["refusal"]).len());
            }
            draft.latest(Kind::Text).fields = fields(&item, &["id", "status", "phase"]);
        }
        Some("function_call") => {
            let id = string(&item["call_id"]);
            let started = match index {
                Some(index) => draft.call_at(index),
                None => draft.calls().iter().rposition(|call| call.id == id),
            };
            let position = started.unwrap_or_else(|| draft.begin_call(index));
            if let Some(arguments) = item["arguments"].as_str() {
                draft.clear_arguments(position);
                draft.extend_call(position, id, string(&item["name"]), arguments);
            }
            *draft.call_fields(position) = fields(&item, &["id", "status", "namespace"]);
        }
        _ => {}
    }
}

/// `ending` is what the event's name says, which holds unless the response gives a reason.
fn finish(response: &Response<'_>, ending: Ending, draft: &mut Draft<'_>) {
    // Some servers give the items only here.
    if draft.size() == 0 {
        for (index, item) in (0..).zip(response.output.parse::<Vec<Field<'_>>>().into_iter().flatten()) {
            finish_item(item, Some(index), draft);
        }
    }
    draft.usage = usage_of(response);
    let details: Value = response.incomplete_details.parse().unwrap_or_default();
    draft.ending = Some(match details["reason"].as_str() {
        None => ending,
        Some("content_filter") => Ending::Refused,
        Some(_) => Ending::Cut,
    });
    draft.closed = true;
}

fn usage_of(response: &Response<'_>) -> Usage {
    let counts: Value = response.usage.parse().unwrap_or_default();
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let mut usage = Usage::new(count(&counts["input_tokens"]), count(&counts["output_tokens"]));
    usage.cached_input_tokens = count(&counts["input_tokens_details"]["cached_tokens"]);
    usage.cache_write_tokens = count(&counts["input_tokens_details"]["cache_write_tokens"]);
    usage
}

fn fields(item: &Value, keys: &[&str]) -> Fields {
    keys.iter().filter(|key| !item[key].is_null()).map(|key| ((*key).into(), item[key].clone())).collect()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
