//! Reads a chat-completions stream. One reader takes every dialect's oddities, since none contradicts another.

use hame_core::message::{Call, Usage};
use serde::Deserialize;
use serde_json::Value;

use crate::draft::{Draft, Ending};
use crate::echo::{Fields, Kind};
use crate::json::{self, Field, First};
use crate::repeat::Target;
use crate::{ModelError, ModelErrorKind, failure};

/// The field of a reasoning part that names the member in which the reasoning came, and goes back.
pub const REASONING_FIELD: &str = "member";

/// The words in a finish reason that say that the reply is not whole, by what happened.
const CUT: [&str; 3] = ["length", "max_tokens", "max_output_tokens"];
const FULL: [&str; 3] = ["model_length", "context_window", "context_length"];
const FILTERED: [&str; 7] =
    ["content_filter", "safety", "recitation", "prohibited", "blocklist", "sensitive", "refusal"];
const BROKEN: [&str; 8] = [
    "error",
    "abort",
    "cancel",
    "fail",
    "timeout",
    "insufficient_system_resource",
    "malformed",
    "unexpected_tool_call",
];

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Chunk<'a> {
    choices: Option<First<Choice<'a>>>,
    usage: Field<'a>,
    error: Field<'a>,
    /// Only Mistral's errors have this at the top.
    message: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    delta: Option<Change<'a>>,
    /// From a server that does not stream.
    message: Field<'a>,
    finish_reason: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Change<'a> {
    content: Field<'a>,
    tool_calls: Option<Vec<CallPiece<'a>>>,
    reasoning: Field<'a>,
    reasoning_content: Field<'a>,
    reasoning_details: Field<'a>,
    extra_content: Field<'a>,
    refusal: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct CallPiece<'a> {
    index: Field<'a>,
    id: Field<'a>,
    function: Option<Function<'a>>,
    extra_content: Field<'a>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Function<'a> {
    name: Field<'a>,
    arguments: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct ContentChunk<'a> {
    r#type: Field<'a>,
    text: Field<'a>,
    thinking: Field<'a>,
    signature: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Counts<'a> {
    prompt_tokens: Field<'a>,
    completion_tokens: Field<'a>,
    total_tokens: Field<'a>,
    prompt_tokens_details: Field<'a>,
    prompt_cache_hit_tokens: Field<'a>,
    num_cached_tokens: Field<'a>,
}

pub fn chunk(event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
    if let Some((target, string)) = draft.repeat.recognise(event) {
        match target {
            Target::Text => read_content(string, draft),
            Target::Reasoning(member) => read_reasoning(member, string, draft),
            Target::Arguments(index) => {
                let function = Some(Function { arguments: string, ..Function::default() });
                read_call(index, &CallPiece { function, ..CallPiece::default() }, draft);
            }
        }
        return Ok(());
    }
    let chunk: Chunk<'_> = serde_json::from_str(event).map_err(failure::unreadable)?;
    if let Some(counts) = chunk.usage.parse() {
        read_usage(&counts, &mut draft.usage);
    }
    if chunk.error.is_present() || (chunk.message.is_present() && chunk.choices.is_none()) {
        return Err(failure::of_event(event));
    }
    let Some(First(Some(choice))) = &chunk.choices else { return Ok(()) };
    if choice.error.is_present() {
        return Err(failure::of_event(choice.error.raw()));
    }
    if let Some(change) = &choice.delta {
        read_change(change, draft);
        let has_no_more = !chunk.usage.is_present() && !choice.finish_reason.is_present();
        if let Some((target, string)) = only_string(change).filter(|_| has_no_more) {
            draft.repeat.remember(event, string, target);
        }
    } else if let Some(whole) = choice.message.parse() {
        read_change(&whole, draft);
    }
    if choice.finish_reason.is_present() {
        read_finish(&choice.finish_reason.text(), draft);
    }
    Ok(())
}

/// The one string that a change has, if it has nothing else.
fn only_string<'a>(change: &Change<'a>) -> Option<(Target, Field<'a>)> {
    let Change { content, tool_calls, reasoning, reasoning_content, reasoning_details, extra_content, refusal } =
        change;
    let (index, arguments) = match tool_calls.as_deref().unwrap_or_default() {
        [] => (None, Field::default()),
        [CallPiece { index, id, function: Some(Function { name, arguments }), extra_content }]
            if arguments.is_string() && ![id, name, extra_content].iter().any(|field| field.is_present()) =>
        {
            (index.number(), *arguments)
        }
        _ => return None,
    };
    let strings = [
        (Target::Text, *content),
        (Target::Reasoning("reasoning"), *reasoning),
        (Target::Reasoning("reasoning_content"), *reasoning_content),
        (Target::Arguments(index), arguments),
    ];
    let mut present = strings.into_iter().filter(|(_, field)| field.is_present());
    let only = present.next().filter(|(_, field)| field.is_string())?;
    let has_others = [reasoning_details, extra_content, refusal].iter().any(|field| field.is_present());
    (present.next().is_none() && !has_others).then_some(only)
}

/// A reason that voids the reply does not end the stream, since the usage may still come.
fn read_finish(reason: &str, draft: &mut Draft<'_>) {
    let lower = reason.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    if lower.is_empty() {
        return;
    }
    if says(&FULL) {
        draft.failure = Some(failure::of_stop(ModelErrorKind::Overflow, reason));
    } else if says(&BROKEN) {
        draft.failure = Some(failure::of_stop(ModelErrorKind::Retry, reason));
    }
    if says(&FILTERED) {
        draft.ending = Some(Ending::Refused);
    } else if says(&CUT) {
        draft.ending = Some(Ending::Cut);
    } else {
        // Some servers follow the real reason with a plain `stop`.
        draft.ending.get_or_insert(Ending::Whole);
    }
}

fn read_usage(counts: &Counts<'_>, usage: &mut Usage) {
    let Some(input) = counts.prompt_tokens.number() else { return };
    // Gemini counts thinking in the total only.
    let beyond_input = counts.total_tokens.number().map(|total| total.saturating_sub(input));
    *usage = Usage::new(input, counts.completion_tokens.number().max(beyond_input).unwrap_or(0));
    let details: Value = counts.prompt_tokens_details.parse().unwrap_or_default();
    usage.cache_write_tokens = details["cache_write_tokens"].as_u64().unwrap_or(0);
    let cached = details["cached_tokens"].as_u64();
    let cached = cached.or(counts.prompt_cache_hit_tokens.number()).or(counts.num_cached_tokens.number());
    usage.cached_input_tokens = cached.unwrap_or(0).min(input);
}

fn read_change(change: &Change<'_>, draft: &mut Draft<'_>) {
    // vLLM sends the same reasoning under both names.
    let named = [("reasoning_content", change.reasoning_content), ("reasoning", change.reasoning)];
    if let Some((member, text)) = named.into_iter().find(|(_, text)| has_text(*text)) {
        read_reasoning(member, text, draft);
    }
    for detail in change.reasoning_details.parse::<Vec<Fields>>().into_iter().flatten() {
        merge_detail(detail, &mut draft.latest(Kind::Item).fields);
    }
    if let Some(extra) =
        change.extra_content.parse::<Value>().filter(|extra| extra["google"]["thought_signature"].is_string())
    {
        draft.latest(Kind::Item).fields.insert("extra_content".into(), extra);
    }
    read_content(change.content, draft);
    for piece in change.tool_calls.iter().flatten() {
        read_call(piece.index.number(), piece, draft);
    }
    if change.refusal.is_present() {
        draft.refusal.push_str(&change.refusal.text());
    }
    draft.count(change.reasoning_details.raw().len() + change.refusal.raw().len());
}

fn has_text(field: Field<'_>) -> bool {
    field.is_string() && field.raw() != r#""""#
}

fn read_reasoning(member: &str, text: Field<'_>, draft: &mut Draft<'_>) {
    if !has_text(text) {
        return;
    }
    draft.reasoning(&text.text());
    let fields = &mut draft.latest(Kind::Reasoning).fields;
    if fields.is_empty() {
        fields.insert(REASONING_FIELD.into(), member.into());
    }
}

fn read_content(content: Field<'_>, draft: &mut Draft<'_>) {
    if !content.raw().starts_with('[') {
        return draft.tagged_text(&content.text());
    }
    for chunk in content.parse::<Vec<ContentChunk<'_>>>().into_iter().flatten() {
        match &*chunk.r#type.text() {
            "text" => draft.tagged_text(&chunk.text.text()),
            "thinking" => {
                // A signature closes its block, so more thinking starts another.
                if draft.latest(Kind::Reasoning).fields.contains_key("signature") {
                    draft.begin(Kind::Reasoning);
                }
                match chunk.thinking.parse::<Vec<ContentChunk<'_>>>() {
                    Some(thoughts) => thoughts.iter().for_each(|thought| draft.reasoning(&thought.text.text())),
                    None => draft.reasoning(&chunk.thinking.text()),
                }
                let signature = chunk.signature.text();
                if !signature.is_empty() {
                    draft.count(signature.len());
                    draft.latest(Kind::Reasoning).fields.insert("signature".into(), signature.into());
                }
            }
            _ => {}
        }
    }
}

/// OpenRouter streams each block of reasoning in fragments, and wants it back whole.
fn merge_detail(detail: Fields, item: &mut Fields) {
    let Value::Array(details) = item.entry("reasoning_details").or_insert(Value::Array(Vec::new())) else { return };
    let continues = |last: &&mut Fields| {
        ["type", "index"].iter().all(|key| last.get(*key) == detail.get(*key))
            && !detail.contains_key("data")
            && last.get("signature").and_then(Value::as_str).is_none_or(str::is_empty)
    };
    let Some(last) = details.last_mut().and_then(Value::as_object_mut).filter(continues) else {
        return details.push(detail.into());
    };
    for (key, value) in detail {
        match (last.get_mut(&key), value) {
            (Some(Value::String(so_far)), Value::String(more)) if key == "text" || key == "summary" => *so_far += &more,
            (_, Value::Null) => {}
            (_, value) => drop(last.insert(key, value)),
        }
    }
}

fn read_call(index: Option<u64>, piece: &CallPiece<'_>, draft: &mut Draft<'_>) {
    let function = piece.function.unwrap_or_default();
    let (name, arguments) = (function.name.text(), function.arguments.text());
    let id = piece.id.text();
    // Mistral's own type has this word as the id's default.
    let id = if id == "null" { "" } else { &id };
    let extra = piece.extra_content.parse::<Value>();
    if id.is_empty() && name.is_empty() && arguments.is_empty() && extra.is_none() {
        return;
    }

    let by_id = || draft.calls().iter().rposition(|call| !id.is_empty() && call.id == id);
    let open = match index.map(|index| draft.call_at(index)) {
        Some(Some(position)) if !id.is_empty() && draft.calls()[position].id != id => by_id().or(Some(position)),
        Some(by_index) => by_index,
        None => by_id().or(draft.calls().len().checked_sub(1)),
    };
    let open = open.filter(|&position| !starts_another(&draft.calls()[position], id, &name, &arguments));
    let position = open.unwrap_or_else(|| draft.begin_call(index));
    draft.extend_call(position, id, &name, &arguments);
    if let Some(extra) = extra {
        draft.count(piece.extra_content.raw().len());
        draft.call_fields(position).insert("extra_content".into(), extra);
    }
}

/// Neither the index nor the id can be relied on: servers leave them out, repeat them, or repeat the name.
fn starts_another(open: &Call, id: &str, name: &str, arguments: &str) -> bool {
    if name.is_empty() || open.tool.is_empty() {
        return false;
    }
    let other_id = !id.is_empty() && !open.id.is_empty() && id != open.id;
    let opens_object = arguments.trim_start().starts_with('{');
    let other_name = name != open.tool && (opens_object || !open.arguments.is_empty());
    other_id || other_name || (opens_object && json::is_object(&open.arguments))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repeat::Repeat;

    #[test]
    fn a_reply_is_the_same_whether_or_not_repeated_envelopes_are_recognised() {
        let changes = [
            r#"{"content":$}"#,
            r#"{"content":$,"reasoning":null}"#,
            r#"{"reasoning":$}"#,
            r#"{"reasoning_content":$,"content":"x"}"#,
            r#"{"content":$,"refusal":""}"#,
            r#"{"content":$},"finish_reason":"length","x":{}"#,
            r#"{"tool_calls":[{"index":0,"function":{"arguments":$}}]}"#,
            r#"{"tool_calls":[{"function":{"arguments":$}}]}"#,
            r#"{"tool_calls":[{"index":1,"id":"b","function":{"name":"f","arguments":$}}]}"#,
        ];
        let fillings = [r#""a""#, r#""""#, r#""é\n\"""#, r#""<think>""#, "null", "7", r#""a","refusal":"no""#, r#""a"#];
        let mut random = fastrand::Rng::with_seed(1);
        let mut recognised = 0;
        for _ in 0..3000 {
            let kinds = [random.choice(changes).unwrap(), random.choice(changes).unwrap()];
            let mut events = Vec::new();
            for _ in 0..8 {
                let change = random.choice(kinds).unwrap().replace('$', random.choice(fillings).unwrap());
                events.push(format!(r#"{{"id":"r","choices":[{{"delta":{change}}}]}}"#));
            }
            let mut read = |forgets: bool| {
                let mut stream = |_: crate::Delta<'_>| {};
                let mut draft = Draft::new(&mut stream);
                let mut outcomes = Vec::new();
                for event in &events {
                    if forgets {
                        draft.repeat = Repeat::default();
                    }
                    recognised += usize::from(draft.repeat.recognise(event).is_some());
                    outcomes.push(chunk(event, &mut draft).is_ok());
                }
                (outcomes, draft.ending, draft.size(), draft.finish("m", None).map_err(|error| error.message))
            };
            assert_eq!(read(false), read(true), "{events:#?}");
        }
        assert!(recognised > 1000, "{recognised}");
    }
}
