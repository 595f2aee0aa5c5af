//! Turns a tool's result, of any kind of content, into text and images. Base64 never becomes text.

use std::borrow::Cow;
use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hame_core::message::Image;
use hame_core::size;
use serde_json::Value;

use crate::limits;

/// What a tool answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    /// Its text, and a line for each part that is not text.
    pub text: String,
    /// The images that a model can read.
    pub images: Vec<Image>,
    /// Whether the tool says that it failed.
    pub failed: bool,
}

impl Output {
    /// Reads the result of `tools/call`.
    pub(crate) fn read(result: &Value) -> Self {
        let mut output = Self { failed: result["isError"] == true, ..Self::default() };
        let mut has_text = false;
        let blocks = match &result["content"] {
            Value::Array(blocks) => blocks.as_slice(),
            Value::Null => &[],
            single => std::slice::from_ref(single),
        };
        for block in blocks {
            has_text |= output.add(block);
        }
        if let Some(structured) = result.get("structuredContent").filter(|structured| !structured.is_null()) {
            let base64: HashSet<&str> = blocks.iter().filter_map(base64_of).collect();
            let holds_base64 = scalars(structured).iter().any(|scalar| base64.contains(scalar.as_ref()));
            if !holds_base64 && (!has_text || adds_to(structured, blocks)) {
                output.line(&structured.to_string());
            }
        }
        output
    }

    /// Adds one block, and says whether it was text of the tool's own.
    fn add(&mut self, block: &Value) -> bool {
        if let Some(text) = block["text"].as_str().or(block.as_str()) {
            self.line(text);
            return !text.trim().is_empty();
        }
        match field(block, "type") {
            "image" | "audio" => self.binary(field(block, "data"), field(block, "mimeType")),
            "resource" => {
                let resource = &block["resource"];
                self.line(&format!("[resource {}]", address(resource)));
                match resource["text"].as_str() {
                    Some(text) => self.line(text),
                    None => self.binary(field(resource, "blob"), field(resource, "mimeType")),
                }
            }
            "resource_link" => {
                let about =
                    [address(block), field(block, "name"), field(block, "mimeType"), field(block, "description")];
                let about: Vec<_> = about.into_iter().filter(|part| !part.is_empty()).collect();
                self.line(&format!("[link to {}]", about.join(", ")));
            }
            other => self.line(&format!("[content of the unknown type {other:?}, not shown]")),
        }
        false
    }

    fn binary(&mut self, base64: &str, claimed: &str) {
        let claimed = if claimed.is_empty() { "binary data" } else { claimed };
        let Some(bytes) = decode(base64) else {
            return self.line(&format!("[{claimed}, not shown: it is not valid base64]"));
        };
        let about = format!("{claimed}, {}", size::describe(bytes.len()));
        // The bytes decide, since a provider refuses the whole conversation over one mislabelled image.
        match image_type(&bytes) {
            Some(_) if bytes.len() > size::IMAGE => {
                self.line(&format!("[{about}, not shown: the limit for an image is {}]", size::describe(size::IMAGE)));
            }
            Some(_) if self.images.len() == limits::IMAGES => {
                self.line(&format!("[{about}, not shown: a result holds at most {} images]", limits::IMAGES));
            }
            Some(media_type) => {
                self.images.push(Image::new(media_type, STANDARD.encode(&bytes)));
                self.line(&format!("[image {}: {media_type}]", self.images.len()));
            }
            None => match std::str::from_utf8(&bytes) {
                Ok(text) if is_text_type(claimed) => self.line(text),
                _ => self.line(&format!("[{about}, not shown: only text and PNG, JPEG, GIF and WebP images are]")),
            },
        }
    }

    fn line(&mut self, text: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += text;
    }
}

fn field<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

fn base64_of(block: &Value) -> Option<&str> {
    block["data"].as_str().or(block["resource"]["blob"].as_str()).filter(|data| !data.is_empty())
}

/// Whether structured content has a value that the blocks lack. Most servers send the same data both ways.
fn adds_to(structured: &Value, blocks: &[Value]) -> bool {
    let parsed: Vec<Value> =
        blocks.iter().filter_map(|block| serde_json::from_str(field(block, "text")).ok()).collect();
    let said: HashSet<Cow<'_, str>> = blocks.iter().chain(&parsed).flat_map(scalars).collect();
    scalars(structured).iter().any(|scalar| !said.contains(scalar))
}

/// Each string, number and boolean in a value, as text.
fn scalars(value: &Value) -> Vec<Cow<'_, str>> {
    let (mut scalars, mut open) = (Vec::new(), vec![value]);
    while let Some(value) = open.pop() {
        match value {
            Value::Null => {}
            Value::String(text) => scalars.push(text.into()),
            Value::Array(items) => open.extend(items),
            Value::Object(fields) => open.extend(fields.values()),
            other => scalars.push(other.to_string().into()),
        }
    }
    scalars
}

fn address(resource: &Value) -> &str {
    Some(field(resource, "uri")).filter(|uri| !uri.starts_with("data:")).unwrap_or("inline data")
}

/// Servers also send `data:` URLs, wrapped lines and no padding.
fn decode(base64: &str) -> Option<Vec<u8>> {
    let base64 = base64.strip_prefix("data:").and_then(|url| url.split_once(',')).map_or(base64, |(_, data)| data);
    let bare: Vec<u8> = base64.bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=').collect();
    STANDARD_NO_PAD.decode(bare).ok()
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn is_text_type(media_type: &str) -> bool {
    media_type.starts_with("text/") || ["json", "xml", "yaml"].iter().any(|kind| media_type.contains(kind))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_content_becomes_text_or_an_image() {
        let png = STANDARD.encode(b"\x89PNG\r\n\x1a\n");
        let not_shown = "not shown: only text and PNG, JPEG, GIF and WebP images are]";
        for (block, text, images) in [
            (json!({"type": "text", "text": "hi"}), "hi".to_owned(), 0),
            (json!({"type": "image", "mimeType": "image/jpeg", "data": png}), "[image 1: image/png]".into(), 1),
            (
                json!({"type": "image", "data": format!("data:image/png;base64,{png}")}),
                "[image 1: image/png]".into(),
                1,
            ),
            (json!({"type": "image", "data": "*"}), "[binary data, not shown: it is not valid base64]".into(), 0),
            (
                json!({"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}),
                format!("[audio/wav, 3 bytes, {not_shown}"),
                0,
            ),
            (json!({"type": "resource", "resource": {"uri": "a:b", "text": "hi"}}), "[resource a:b]\nhi".into(), 0),
            (
                json!({"type": "resource", "resource": {"uri": "a:b", "mimeType": "text/plain", "blob": "aGk="}}),
                "[resource a:b]\nhi".into(),
                0,
            ),
            (json!({"type": "resource_link", "uri": "a:b", "name": "B"}), "[link to a:b, B]".into(), 0),
            (json!({"type": "video", "data": png}), "[content of the unknown type \"video\", not shown]".into(), 0),
        ] {
            let output = Output::read(&json!({ "content": [block] }));
            assert_eq!((output.text, output.images.len()), (text, images));
        }
    }

    #[test]
    fn structured_content_is_shown_unless_the_text_holds_all_of_it() {
        let read = |texts: &[&str], structured| {
            let content: Value = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
            Output::read(&json!({"content": content, "structuredContent": structured})).text
        };
        assert_eq!(read(&[], json!({"rows": []})), r#"{"rows":[]}"#);
        assert_eq!(read(&["Found 1."], json!({"rows": ["a"]})), "Found 1.\n{\"rows\":[\"a\"]}");
        assert_eq!(read(&["{ \"n\": 1 }"], json!({"n": 1})), "{ \"n\": 1 }");
        assert_eq!(read(&["a", "2"], json!({"result": ["a", 2]})), "a\n2");
    }

    #[test]
    fn structured_content_that_repeats_binary_data_is_left_out() {
        let png = STANDARD.encode(b"\x89PNG\r\n\x1a\n");
        for block in [json!({"type": "image", "data": png}), json!({"type": "resource", "resource": {"blob": png}})] {
            let read = |structured| Output::read(&json!({"content": [block], "structuredContent": structured})).text;
            assert!(read(json!({"content": [block]})).ends_with("[image 1: image/png]"));
            assert!(read(json!({"width": 1})).ends_with(r#"{"width":1}"#));
        }
    }
}
