//! Writes a Messages request.

use std::sync::Arc;

use hame_core::message::{CallStatus, Image, Reply, ToolSpec};
use serde_json::{Map, Value, json};

use super::Anthropic;
use crate::draft::Draft;
use crate::echo::Piece;
use crate::extras::Extra;
use crate::format::{Content, Format, SentResult};
use crate::json::{Writer, members_of};
use crate::legal::{self, Ids};
use crate::schema::{self, Subset};
use crate::transcript::Transcript;
use crate::{ModelError, Request, known};

/// The output limit, which Anthropic demands, for a model that is not well known; and for one that refuses that.
const LONG_OUTPUT_TOKENS: u64 = 64_000;
const SHORT_OUTPUT_TOKENS: u64 = 8_192;
const SMALLEST_THINKING_BUDGET: u64 = 1_024;

impl Format for Anthropic {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        if self.takes_bearer { ("authorization", "Bearer ") } else { ("x-api-key", "") }
    }

    fn other_headers(&self) -> &'static [(&'static str, &'static str)] {
        // Later versions refuse any temperature.
        &[("anthropic-version", "2023-06-01")]
    }

    fn settings(&self, request: &Request<'_>, out: &mut Transcript) -> Map<String, Value> {
        let max_tokens = match request.max_output_tokens {
            Some(tokens) => tokens,
            None if !out.allow(Extra::LongOutput) => SHORT_OUTPUT_TOKENS,
            None => known(out.model()).map_or(LONG_OUTPUT_TOKENS, |known| known.max_output_tokens),
        };
        let mut config = Map::new();
        let thinking = match out.effort(request) {
            None => None,
            Some("none") => Some(json!({"type": "disabled"})),
            Some(effort) if out.allow(Extra::AdaptiveThinking) => {
                config.insert("effort".into(), if effort == "minimal" { "low" } else { effort }.into());
                Some(json!({"type": "adaptive", "display": "summarized"}))
            }
            Some(effort) => Some(json!({"type": "enabled", "budget_tokens": thinking_budget(effort, max_tokens)})),
        };
        if let Some(answer) = request.output_schema
            && schema::can_be_closed(answer)
            && out.allow(Extra::OutputMode)
        {
            let answer = schema::adapt(answer, Subset::Grammar);
            config.insert("format".into(), json!({"type": "json_schema", "schema": answer}));
        }
        members_of(json!({
            "max_tokens": max_tokens,
            "thinking": thinking,
            "output_config": (!config.is_empty()).then_some(config),
            // This mark follows the last message as the conversation grows.
            "cache_control": out.wants_cache(request).then(cache_mark),
        }))
    }

    fn open(&self, request: &Request<'_>, tools: &[Arc<ToolSpec>], out: &mut Transcript) {
        out.bind();
        if !tools.is_empty() {
            // Without this, an argument is held back until it is whole, and a long one looks like a dead stream.
            let eager = out.allow(Extra::EagerArguments).then_some(true);
            out.json.raw(r#","tools":["#);
            for tool in tools {
                let parameters = out.tool_schema(&tool.parameters, Subset::PlainRoot);
                out.json.next().raw("{").member("name", &tool.name).member("description", &tool.description);
                out.json.member("input_schema", &parameters).optional("eager_input_streaming", eager).raw("}");
            }
            out.json.raw("]");
        }
        if !request.instructions.trim().is_empty() {
            // This mark lets other sessions, and this one after a compaction, share the tools and the instructions.
            let mark = out.wants_cache(request).then(cache_mark);
            out.json.raw(r#","system":[{"type":"text","text":"#).value(request.instructions);
            out.json.optional("cache_control", mark).raw("}]");
        }
        out.json.raw(r#","messages":["#);
    }

    fn user(&self, content: &[Content<'_>], out: &mut Transcript) {
        out.json.next().raw(r#"{"role":"user","content":["#);
        for part in content {
            match part {
                Content::Text(text) => {
                    out.json.next().raw(r#"{"type":"text","text":"#).value(text).raw("}");
                }
                Content::Image(image) => write_image(image, &mut out.json),
                Content::Pdf { name, base64 } => {
                    out.json.next().raw(r#"{"type":"document""#).optional("title", (!name.is_empty()).then_some(name));
                    out.json.raw(r#","source":{"type":"base64","media_type":"application/pdf""#);
                    out.json.member("data", base64).raw("}}");
                }
            }
        }
        out.json.raw("]}");
    }

    fn assistant(&self, reply: &Reply, out: &mut Transcript) {
        let pieces = out.pieces(reply);
        out.json.next().raw(r#"{"role":"assistant","content":["#);
        for piece in pieces {
            match piece {
                Piece::Text(text, _) if !text.trim().is_empty() => {
                    out.json.next().raw(r#"{"type":"text","text":"#).value(text).raw("}");
                }
                Piece::Reasoning(text, signature @ Some(_)) => {
                    out.json.next().raw(r#"{"type":"thinking","thinking":"#).value(text).members(signature).raw("}");
                }
                Piece::Call(call, _) => {
                    out.json.next().raw(r#"{"type":"tool_use","id":"#).value(&Ids::Plain.spell(&call.id));
                    out.json.member("name", &legal::tool_name(&call.tool));
                    out.json.raw(r#","input":"#).raw(legal::arguments(call)).raw("}");
                }
                Piece::Item(block) => {
                    out.json.next().value(block);
                }
                Piece::Text(..) | Piece::Reasoning(_, None) => {}
            }
        }
        out.json.raw("]}");
    }

    fn results(&self, results: &[SentResult<'_>], out: &mut Transcript) {
        out.json.next().raw(r#"{"role":"user","content":["#);
        for SentResult { result, text, images } in results {
            out.json.next().raw(r#"{"type":"tool_result","tool_use_id":"#).value(&Ids::Plain.spell(&result.call));
            out.json.optional("is_error", (result.status != CallStatus::Ok).then_some(true));
            out.json.raw(r#","content":[{"type":"text","text":"#).value(legal::not_blank(text)).raw("}");
            for image in images {
                write_image(image, &mut out.json);
            }
            out.json.raw("]}");
        }
        out.json.raw("]}");
    }

    fn read(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        super::read::event(event, draft)
    }
}

fn cache_mark() -> Value {
    json!({"type": "ephemeral"})
}

/// For the models that think by a budget of tokens. Half of the output is left for the answer.
fn thinking_budget(effort: &str, max_tokens: u64) -> u64 {
    let budget = match effort {
        "minimal" | "low" => 2_048,
        "medium" => 8_192,
        _ => 32_000,
    };
    budget.min(max_tokens / 2).max(SMALLEST_THINKING_BUDGET)
}

fn write_image(image: &Image, json: &mut Writer) {
    json.next().raw(r#"{"type":"image","source":{"type":"base64""#);
    json.member("media_type", &image.media_type).member("data", &image.base64).raw("}}");
}
