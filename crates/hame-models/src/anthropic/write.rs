//! Writes a Messages request.

use hame_core::message::{CallStatus, Reply, ToolResult};
use serde_json::{Map, json};

use super::Anthropic;
use crate::draft::Draft;
use crate::echo::Piece;
use crate::extras::Extra;
use crate::format::Format;
use crate::legal::{self, Ids};
use crate::schema::{self, Subset};
use crate::transcript::{NO_IMAGE, Transcript};
use crate::{ModelError, Request};

const CACHE_MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;

impl Format for Anthropic {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn key_header(&self) -> (&'static str, &'static str) {
        ("x-api-key", "")
    }

    fn other_headers(&self) -> &'static [(&'static str, &'static str)] {
        // Later versions refuse any temperature.
        &[("anthropic-version", "2023-06-01")]
    }

    fn open(&self, request: &Request<'_>, out: &mut Transcript) {
        write_options(request, out);
        // This mark follows the last message as the conversation grows.
        let mark = if out.allow(Extra::CacheHint) { CACHE_MARK } else { "" };
        out.json.raw(mark);

        out.bind();
        if !request.tools.is_empty() {
            out.json.raw(r#","tools":["#);
            for tool in request.tools {
                out.json.next().raw("{").member("name", &tool.name).member("description", &tool.description);
                out.json.member("input_schema", &schema::for_tool(&tool.parameters, Subset::PlainRoot)).raw("}");
            }
            out.json.raw("]");
        }
        if !request.instructions.trim().is_empty() {
            // This one lets other sessions, and this one after a compaction, share the tools and the instructions.
            out.json.raw(r#","system":[{"type":"text","text":"#).value(request.instructions).raw(mark).raw("}]");
        }
        out.json.raw(r#","messages":["#);
    }

    fn user(&self, text: &str, out: &mut Transcript) {
        out.json.next().raw(r#"{"role":"user","content":[{"type":"text","text":"#).value(text).raw("}]}");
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

    fn results(&self, results: &[&ToolResult], out: &mut Transcript) {
        out.json.next().raw(r#"{"role":"user","content":["#);
        for result in results {
            let (images, some_left_out) = out.images(result);
            out.json.next().raw(r#"{"type":"tool_result","tool_use_id":"#).value(&Ids::Plain.spell(&result.call));
            out.json.optional("is_error", (result.status != CallStatus::Ok).then_some(true));
            out.json.raw(r#","content":[{"type":"text","text":"#).value(legal::not_blank(&result.output)).raw("}");
            if some_left_out {
                out.json.raw(r#",{"type":"text","text":"#).value(NO_IMAGE).raw("}");
            }
            for image in images {
                out.json.raw(r#",{"type":"image","source":{"type":"base64""#);
                out.json.member("media_type", &image.media_type).member("data", &image.base64).raw("}}");
            }
            out.json.raw("]}");
        }
        out.json.raw("]}");
    }

    fn read(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        super::read::event(event, draft)
    }
}

fn write_options(request: &Request<'_>, out: &mut Transcript) {
    let max_tokens: u32 = if out.allow(Extra::LongOutput) { 64_000 } else { 8_192 };
    out.json.member("max_tokens", &max_tokens);
    let mut config = Map::new();
    match request.reasoning_effort {
        None => {}
        Some("none") => {
            out.json.raw(r#","thinking":{"type":"disabled"}"#);
        }
        Some(effort) if out.allow(Extra::AdaptiveThinking) => {
            out.json.raw(r#","thinking":{"type":"adaptive","display":"summarized"}"#);
            config.insert("effort".into(), if effort == "minimal" { "low" } else { effort }.into());
        }
        Some(effort) => {
            let budget = match effort {
                "minimal" | "low" => 2_048,
                "medium" => 8_192,
                _ => 32_000,
            };
            out.json.member("thinking", &json!({"type": "enabled", "budget_tokens": budget.min(max_tokens / 2)}));
        }
    }
    if let Some(answer) = request.output_schema
        && schema::can_be_closed(answer)
        && out.allow(Extra::OutputMode)
    {
        config
            .insert("format".into(), json!({"type": "json_schema", "schema": schema::adapt(answer, Subset::Grammar)}));
    }
    out.json.optional("output_config", (!config.is_empty()).then_some(config));
}
