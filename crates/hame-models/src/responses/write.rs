//! Writes a Responses request.

use hame_core::message::{Reply, ToolResult};
use serde_json::json;

use super::Responses;
use crate::draft::Draft;
use crate::echo::{self, Piece};
use crate::extras::Extra;
use crate::format::Format;
use crate::legal::{self, Ids};
use crate::schema::{self, Subset};
use crate::transcript::{NO_IMAGE, Transcript};
use crate::{ModelError, Request};

impl Format for Responses {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn open(&self, request: &Request<'_>, out: &mut Transcript) {
        out.json.member("store", &false);
        if out.allow(Extra::EncryptedReasoning) {
            out.json.member("include", &["reasoning.encrypted_content"]);
        }
        if out.allow(Extra::CacheHint) {
            out.json.member("prompt_cache_key", &Ids::Plain.spell(request.session));
        }
        if let Some(effort) = request.reasoning_effort {
            let summary = (effort != "none" && out.allow(Extra::ReasoningSummary)).then_some("auto");
            out.json.raw(r#","reasoning":{"#).member("effort", effort).optional("summary", summary).raw("}");
        }
        // Strict mode would make every optional field required.
        if let Some(answer) = request.output_schema
            && answer["type"] == "object"
            && out.allow(Extra::OutputMode)
        {
            let answer = schema::adapt(answer, Subset::PlainRoot);
            let format = json!({"type": "json_schema", "name": "answer", "schema": answer, "strict": false});
            out.json.member("text", &json!({"format": format}));
        }
        out.json.optional("instructions", Some(request.instructions).filter(|text| !text.is_empty()));
        if !request.tools.is_empty() {
            out.json.raw(r#","tools":["#);
            for tool in request.tools {
                out.json.next().raw(r#"{"type":"function","strict":false"#).member("name", &tool.name);
                out.json.member("description", &tool.description);
                out.json.member("parameters", &schema::for_tool(&tool.parameters, Subset::PlainRoot)).raw("}");
            }
            out.json.raw("]");
        }
        out.json.raw(r#","input":["#);
    }

    fn user(&self, text: &str, out: &mut Transcript) {
        out.json.next().raw(r#"{"type":"message","role":"user","content":"#).value(text).raw("}");
    }

    fn assistant(&self, reply: &Reply, out: &mut Transcript) {
        let mut pieces = out.pieces(reply);
        // A reasoning item is refused without its encrypted content, and then so are the ids of the items after it.
        let is_bare = |item: &echo::Fields| item.get("encrypted_content").is_none_or(|content| !content.is_string());
        let keep_ids = !pieces.iter().any(|piece| matches!(piece, Piece::Item(item) if is_bare(item)));
        pieces.retain(|piece| match piece {
            Piece::Item(_) => keep_ids,
            Piece::Text(text, _) => !text.is_empty(),
            Piece::Reasoning(..) => false,
            Piece::Call(..) => true,
        });
        // It is also refused with nothing after it.
        while pieces.pop_if(|piece| matches!(piece, Piece::Item(_))).is_some() {}

        for piece in pieces {
            out.json.next();
            let fields = match piece {
                Piece::Text(text, fields) => {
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
                Piece::Reasoning(..) => continue,
            };
            for (key, value) in fields.into_iter().flatten().filter(|(key, _)| keep_ids || *key != "id") {
                out.json.member(key, value);
            }
            out.json.raw("}");
        }
    }

    fn results(&self, results: &[&ToolResult], out: &mut Transcript) {
        for result in results {
            let (images, some_left_out) = out.images(result);
            let noted = some_left_out.then(|| format!("{}{NO_IMAGE}", result.output));
            let text = noted.as_ref().unwrap_or(&result.output);
            out.json.next().raw(r#"{"type":"function_call_output","call_id":"#).value(&Ids::Plain.spell(&result.call));
            if images.is_empty() {
                out.json.member("output", text).raw("}");
                continue;
            }
            out.json.raw(r#","output":[{"type":"input_text","text":"#).value(text).raw("}");
            for image in images {
                out.json.raw(r#",{"type":"input_image","image_url":"#).value(&legal::data_url(image)).raw("}");
            }
            out.json.raw("]}");
        }
    }

    fn read(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        super::read::event(event, draft)
    }
}
