//! Writes a chat-completions request.

use std::borrow::Cow;
use std::sync::Arc;

use hame_core::message::{Reply, ToolSpec};
use serde_json::{Map, Value, json};

use super::dialect::{Caching, Dialect, PdfPart};
use super::read::REASONING_FIELD;
use crate::draft::Draft;
use crate::echo::{Fields, OPENING_TAG, Piece};
use crate::extras::Extra;
use crate::format::{Content, Format, SentResult};
use crate::json::{Writer, members_of};
use crate::legal::{self, Ids};
use crate::transcript::{Role, Transcript};
use crate::{ModelError, Request, schema, think};

impl Format for Dialect {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn tool_name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.letter_first && name.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
            return legal::tool_name(&format!("_{name}")).into_owned().into();
        }
        legal::tool_name(name)
    }

    fn settings(&self, request: &Request<'_>, out: &mut Transcript) -> Map<String, Value> {
        let mut settings = json!({});
        if out.allow(Extra::UsageOption) {
            settings["stream_options"] = json!({"include_usage": true});
        }
        match self.caching {
            Caching::Key if out.wants_cache(request) => {
                settings["prompt_cache_key"] = Ids::Plain.spell(request.session).into();
            }
            Caching::Mark if out.wants_cache(request) => settings["cache_control"] = json!({"type": "ephemeral"}),
            _ => {}
        }
        if let Some(tokens) = request.max_output_tokens {
            let name = if out.allow(Extra::OldLimitName) { "max_tokens" } else { "max_completion_tokens" };
            settings[name] = tokens.into();
        }
        match out.effort(request) {
            Some(effort) if self.nested_effort => settings["reasoning"] = json!({"effort": effort}),
            effort => settings["reasoning_effort"] = effort.into(),
        }
        // These servers bind every token to the schema, which would leave no way to call a tool.
        if let Some(answer) = request.output_schema
            && request.tools.is_empty()
            && out.allow(Extra::OutputMode)
        {
            let format = json!({"name": "answer", "schema": schema::adapt(answer, self.schemas)});
            settings["response_format"] = json!({"type": "json_schema", "json_schema": format});
        }
        members_of(settings)
    }

    fn open(&self, request: &Request<'_>, tools: &[Arc<ToolSpec>], out: &mut Transcript) {
        if !tools.is_empty() {
            out.json.raw(r#","tools":["#);
            for tool in tools {
                let parameters = out.tool_schema(&tool.parameters, self.schemas);
                out.json.next().raw(r#"{"type":"function","function":{"#).member("name", &self.tool_name(&tool.name));
                out.json.member("description", &tool.description).member("parameters", &parameters).raw("}}");
            }
            out.json.raw("]");
        }
        out.json.raw(r#","messages":["#);
        if !request.instructions.is_empty() {
            out.json.raw(r#"{"role":"system","content":"#).value(request.instructions).raw("}");
        }
    }

    fn user(&self, content: &[Content<'_>], out: &mut Transcript) {
        self.begin_user(out);
        if let [Content::Text(text)] = content {
            out.json.value(text).raw("}");
            return;
        }
        out.json.raw("[");
        for part in content {
            self.write_part(part, out.json.next());
        }
        out.json.raw("]}");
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
        let noted = |key| thought.flatten().and_then(|fields| fields.get(key)).and_then(Value::as_str);
        let field = noted(REASONING_FIELD);

        out.json.next().raw(r#"{"role":"assistant","content":"#);
        if let Some((opening, closing)) = noted(OPENING_TAG).and_then(think::tags_of).filter(|_| field.is_none()) {
            out.json.value(&format!("{opening}{}{closing}\n\n{}", reply.reasoning, reply.text));
        } else if thought.is_some() && field.is_none() {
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

    fn results(&self, results: &[SentResult<'_>], out: &mut Transcript) {
        let mut shown = Vec::new();
        for SentResult { result, text, images } in results {
            let id = self.ids.spell(&result.call);
            out.json.next().raw(r#"{"role":"tool","tool_call_id":"#).value(&id);
            out.json.optional("name", self.name_in_result.then(|| self.tool_name(&result.tool)));
            if self.parses_results && text.contains("\"$ref\"") {
                out.json.member("content", &format!("The result, as text:\n{text}")).raw("}");
            } else {
                out.json.member("content", text).raw("}");
            }
            if !images.is_empty() {
                shown.push(Content::Text(format!("From the result of {} (call {id}):", result.tool).into()));
                shown.extend(images.iter().copied().map(Content::Image));
            }
        }
        // A tool message holds only text, so its images follow in the user's name.
        if !shown.is_empty() {
            self.user(&shown, out);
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

    fn write_part(&self, part: &Content<'_>, json: &mut Writer) {
        const IMAGE: &str = r#"{"type":"image_url","image_url":{"url":"#;
        match (part, self.pdfs) {
            (Content::Text(text), _) => json.raw(r#"{"type":"text","text":"#).value(text).raw("}"),
            (Content::Image(image), _) => json.raw(IMAGE).value(&legal::data_url(image)).raw("}}"),
            (Content::Pdf { base64, .. }, PdfPart::ImageUrl) => {
                json.raw(IMAGE).value(&legal::pdf_url(base64)).raw("}}")
            }
            (Content::Pdf { name, base64 }, PdfPart::DocumentUrl) => {
                json.raw(r#"{"type":"document_url""#).member("document_name", name);
                json.member("document_url", &legal::pdf_url(base64)).raw("}")
            }
            (Content::Pdf { name, base64 }, PdfPart::File) => {
                json.raw(r#"{"type":"file","file":{"#).member("filename", name);
                json.member("file_data", &legal::pdf_url(base64)).raw("}}")
            }
        };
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
            out.json.raw(r#","function":{"name":"#).value(&self.tool_name(&call.tool));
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
