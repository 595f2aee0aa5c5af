//! Writes a chat-completions request.

use hame_core::message::{Reply, ToolResult};
use serde_json::{Value, json};

use super::dialect::{Caching, Dialect};
use super::read::REASONING_FIELD;
use crate::draft::Draft;
use crate::echo::{Fields, Piece};
use crate::extras::Extra;
use crate::format::Format;
use crate::legal::{self, Ids};
use crate::transcript::{NO_IMAGE, Role, Transcript};
use crate::{ModelError, Request, schema};

impl Format for Dialect {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn open(&self, request: &Request<'_>, out: &mut Transcript) {
        if self.ask_for_usage && out.allow(Extra::UsageOption) {
            out.json.raw(r#","stream_options":{"include_usage":true}"#);
        }
        match self.caching {
            Caching::Key if out.allow(Extra::CacheHint) => {
                out.json.member("prompt_cache_key", &Ids::Plain.spell(request.session));
            }
            Caching::Mark if out.allow(Extra::CacheHint) => {
                out.json.raw(r#","cache_control":{"type":"ephemeral"}"#);
            }
            _ => {}
        }
        match self.nested_effort {
            true => out.json.optional("reasoning", request.reasoning_effort.map(|effort| json!({"effort": effort}))),
            false => out.json.optional("reasoning_effort", request.reasoning_effort),
        };
        if !request.tools.is_empty() {
            out.json.raw(r#","tools":["#);
            for tool in request.tools {
                out.json.next().raw(r#"{"type":"function","function":{"#).member("name", &tool.name);
                out.json.member("description", &tool.description);
                out.json.member("parameters", &schema::for_tool(&tool.parameters, self.schemas)).raw("}}");
            }
            out.json.raw("]");
        } else if let Some(answer) = request.output_schema.filter(|_| out.allow(Extra::OutputMode)) {
            // These servers bind every token to the schema, which would leave no way to call a tool.
            let format = json!({"name": "answer", "schema": schema::adapt(answer, self.schemas)});
            out.json.member("response_format", &json!({"type": "json_schema", "json_schema": format}));
        }
        out.json.raw(r#","messages":["#);
        if !request.instructions.is_empty() {
            out.json.raw(r#"{"role":"system","content":"#).value(request.instructions).raw("}");
        }
    }

    fn user(&self, text: &str, out: &mut Transcript) {
        self.begin_user(out);
        out.json.value(text).raw("}");
    }

    fn assistant(&self, reply: &Reply, out: &mut Transcript) {
        let pieces = out.pieces(reply);
        let mut item = Fields::new();
        let mut thought = None;
        for piece in &pieces {
            match *piece {
                Piece::Item(fields) => item.extend(fields.clone()),
                Piece::Reasoning(_, fields) => thought = Some(fields),
                _ => {}
            }
        }
        let field = thought.flatten().and_then(|fields| fields.get(REASONING_FIELD)).and_then(Value::as_str);

        out.json.next().raw(r#"{"role":"assistant","content":"#);
        if thought.is_some() && field.is_none() {
            write_chunks(&pieces, out);
        } else {
            out.json.value(&Some(&reply.text).filter(|text| !text.trim().is_empty()));
        }
        if let Some(field) = field.filter(|_| !item.contains_key("reasoning_details")) {
            out.json.member(field, &reply.reasoning);
        }
        if field != Some("reasoning_content") {
            self.write_empty_reasoning(out);
        }
        if !reply.calls.is_empty() {
            self.write_calls(&pieces, item.shift_remove("extra_content"), out);
        }
        out.json.members(Some(&item)).raw("}");
    }

    fn results(&self, results: &[&ToolResult], out: &mut Transcript) {
        let mut shown = Vec::new();
        for result in results {
            let (images, some_left_out) = out.images(result);
            out.json.next().raw(r#"{"role":"tool","tool_call_id":"#).value(&self.ids.spell(&result.call));
            out.json.optional("name", self.name_in_result.then(|| legal::tool_name(&result.tool)));
            match some_left_out {
                true => out.json.member("content", &format!("{}{NO_IMAGE}", result.output)).raw("}"),
                false => out.json.member("content", &result.output).raw("}"),
            };
            if !images.is_empty() {
                shown.push((result, images));
            }
        }
        // A tool message holds only text, so its images follow in the user's name.
        if !shown.is_empty() {
            self.begin_user(out);
            out.json.raw("[");
            for (result, images) in shown {
                let label = format!("From the result of {} (call {}):", result.tool, self.ids.spell(&result.call));
                out.json.next().raw(r#"{"type":"text","text":"#).value(&label).raw("}");
                for image in images {
                    out.json
                        .raw(r#",{"type":"image_url","image_url":{"url":"#)
                        .value(&legal::data_url(image))
                        .raw("}}");
                }
            }
            out.json.raw("]}");
            out.previous = Some(Role::User);
        }
    }

    fn read(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        super::read::chunk(event, draft)
    }
}

impl Dialect {
    /// Writes a user message up to its content, after a short reply if the server wants one first.
    fn begin_user(&self, out: &mut Transcript) {
        let needs_reply = match out.previous {
            Some(Role::Tool) if self.no_user_after_result => true,
            Some(Role::Tool | Role::User) => !out.allow(Extra::AdjacentRoles),
            _ => false,
        };
        if needs_reply {
            out.json.raw(r#",{"role":"assistant","content":"Noted.""#);
            self.write_empty_reasoning(out);
            out.json.raw("}");
        }
        out.json.next().raw(r#"{"role":"user","content":"#);
    }

    fn write_empty_reasoning(&self, out: &mut Transcript) {
        if self.always_reasoning_content || !out.allow(Extra::NoReasoningField) {
            out.json.raw(r#","reasoning_content":"""#);
        }
    }

    /// `loose_signature` came outside any call, and belongs to the first.
    fn write_calls(&self, pieces: &[Piece<'_>], mut loose_signature: Option<Value>, out: &mut Transcript) {
        let mut signed = false;
        out.json.raw(r#","tool_calls":["#);
        for piece in pieces {
            let Piece::Call(call, fields) = *piece else { continue };
            out.json.next().raw(r#"{"type":"function","id":"#).value(&self.ids.spell(&call.id));
            out.json.raw(r#","function":{"name":"#).value(&legal::tool_name(&call.tool));
            out.json.raw(r#","arguments":"#).value(legal::arguments(call)).raw("}");
            let loose = loose_signature.take();
            if let Some(signature) = fields.and_then(|fields| fields.get("extra_content")).or(loose.as_ref()) {
                out.json.member("extra_content", signature);
                signed = true;
            } else if let Some(stand_in) = self.unsigned_call.filter(|_| !signed) {
                out.json.raw(r#","extra_content":"#).raw(stand_in);
            }
            out.json.raw("}");
        }
        out.json.raw("]");
    }
}

/// Writes content as the list of thinking and text that it came as.
fn write_chunks(pieces: &[Piece<'_>], out: &mut Transcript) {
    out.json.raw("[");
    for piece in pieces {
        match *piece {
            Piece::Reasoning(text, fields) if !text.is_empty() || fields.is_some() => {
                out.json.next().raw(r#"{"type":"thinking","thinking":[{"type":"text","text":"#).value(text).raw("}]");
                out.json.members(fields).raw("}");
            }
            Piece::Text(text, _) => {
                out.json.next().raw(r#"{"type":"text","text":"#).value(text).raw("}");
            }
            _ => {}
        }
    }
    out.json.raw("]");
}
