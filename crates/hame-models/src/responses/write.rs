//! Writes a Responses request.

use std::sync::Arc;

use hame_core::message::{Image, Reply, ToolSpec};
use serde_json::{Map, Value, json};

use super::Responses;
use crate::draft::Draft;
use crate::echo::{self, Piece};
use crate::extras::Extra;
use crate::format::{Content, Format, SentResult};
use crate::json::{Writer, members_of};
use crate::legal::{self, Ids};
use crate::schema::{self, Subset};
use crate::transcript::Transcript;
use crate::{ModelError, Request};

impl Format for Responses {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn settings(&self, request: &Request<'_>, out: &mut Transcript) -> Map<String, Value> {
        let reasoning = out.effort(request).map(|effort| {
            let summary = (effort != "none" && out.allow(Extra::ReasoningSummary)).then_some("auto");
            members_of(json!({"effort": effort, "summary": summary}))
        });
        let answer = request.output_schema.filter(|answer| answer["type"] == "object" && out.allow(Extra::OutputMode));
        let text = answer.map(|answer| {
            let answer = schema::adapt(answer, Subset::PlainRoot);
            // Strict mode would make every optional field required.
            json!({"format": {"type": "json_schema", "name": "answer", "schema": answer, "strict": false}})
        });
        members_of(json!({
            "store": false,
            "include": out.allow(Extra::EncryptedReasoning).then_some(["reasoning.encrypted_content"]),
            "prompt_cache_key": out.wants_cache(request).then(|| Ids::Plain.spell(request.session)),
            "max_output_tokens": request.max_output_tokens,
            "reasoning": reasoning,
            "text": text,
        }))
    }

    fn open(&self, request: &Request<'_>, tools: &[Arc<ToolSpec>], out: &mut Transcript) {
        out.json.optional("instructions", Some(request.instructions).filter(|text| !text.is_empty()));
        if !tools.is_empty() {
            out.json.raw(r#","tools":["#);
            for tool in tools {
                let parameters = out.tool_schema(&tool.parameters, Subset::PlainRoot);
                out.json.next().raw(r#"{"type":"function","strict":false"#).member("name", &tool.name);
                out.json.member("description", &tool.description).member("parameters", &parameters).raw("}");
            }
            out.json.raw("]");
        }
        out.json.raw(r#","input":["#);
    }

    fn user(&self, content: &[Content<'_>], out: &mut Transcript) {
        out.json.next().raw(r#"{"type":"message","role":"user","content":"#);
        if let [Content::Text(text)] = content {
            out.json.value(text).raw("}");
            return;
        }
        out.json.raw("[");
        for part in content {
            match part {
                Content::Text(text) => {
                    out.json.next().raw(r#"{"type":"input_text","text":"#).value(text).raw("}");
                }
                Content::Image(image) => write_image(image, &mut out.json),
                Content::Pdf { name, base64 } => {
                    out.json.next().raw(r#"{"type":"input_file""#).member("filename", name);
                    out.json.member("file_data", &legal::pdf_url(base64)).raw("}");
                }
            }
        }
        out.json.raw("]}");
    }

    fn assistant(&self, reply: &Reply, out: &mut Transcript) {
        let mut pieces = out.pieces(reply);
        // A reasoning item is refused without its encrypted content, and then so are the ids of the items after it.
        let is_bare = |item: &echo::Fields| item.get("encrypted_content").is_none_or(|content| !content.is_string());
        let keep_ids = !pieces.iter().any(|piece| matches!(piece, Piece::Item(item) if is_bare(item)));
        pieces.retain(|piece| match piece {
            Piece::Item(_) => keep_ids,
            Piece::Text(text, _) => !text.is_empty(),
            Piece::Reasoning(text, fields) => !text.is_empty() && echo::is_commentary(*fields),
            Piece::Call(..) => true,
        });
        // It is also refused with nothing after it.
        while pieces.pop_if(|piece| matches!(piece, Piece::Item(_))).is_some() {}

        for piece in pieces {
            out.json.next();
            let fields = match piece {
                Piece::Text(text, fields) | Piece::Reasoning(text, fields) => {
                    out.json.raw(r#"{"type":"message","role":"assistant","content":[{"type":"output_text","text":"#);
                    out.json.value(text).raw(r#","annotations":[]}]"#);
                    fields
                }
                Piece::Call(call, fields) => {
                    out.json.raw(r#"{"type":"function_call","call_id":"#).value(&Ids::Plain.spell(&call.id));
                    out.json.member("name", &legal::tool_name(&call.tool)).member("arguments", legal::arguments(call));
                    fields
                }
                Piece::Item(item) => {
                    out.json.raw("{");
                    Some(item)
                }
            };
            for (key, value) in fields.into_iter().flatten().filter(|(key, _)| keep_ids || *key != "id") {
                out.json.member(key, value);
            }
            out.json.raw("}");
        }
    }

    fn results(&self, results: &[SentResult<'_>], out: &mut Transcript) {
        for SentResult { result, text, images } in results {
            out.json.next().raw(r#"{"type":"function_call_output","call_id":"#).value(&Ids::Plain.spell(&result.call));
            if images.is_empty() {
                out.json.member("output", text).raw("}");
                continue;
            }
            out.json.raw(r#","output":[{"type":"input_text","text":"#).value(text).raw("}");
            for image in images {
                write_image(image, &mut out.json);
            }
            out.json.raw("]}");
        }
    }

    fn read(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        super::read::event(event, draft)
    }
}

fn write_image(image: &Image, json: &mut Writer) {
    json.next().raw(r#"{"type":"input_image","image_url":"#).value(&legal::data_url(image)).raw("}");
}
