//! A reply's opaque part: the order of its pieces, and the fields that its model wants to see on them again.
//!
//! It refers to text by length and to calls by position, so it repeats neither, and outlives a change of call ids.

use hame_core::message::{Call, Reply};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// An opaque part of any other version is left alone, as another provider's is.
const VERSION: u64 = 1;

pub type Fields = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Text,
    Reasoning,
    Call,
    /// Something that only the provider understands.
    Item,
}

/// One piece of a reply, as it is stored.
#[derive(Debug, Serialize)]
pub struct Part {
    pub kind: Kind,
    /// How much of the reply's text or reasoning it covers.
    pub bytes: usize,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub fields: Fields,
}

/// The field of a reasoning part that holds the tag which opened it, if it came between tags in the text.
pub const OPENING_TAG: &str = "tag";

/// Whether a part came as one of OpenAI's messages that tell what the model is about to do.
pub fn is_commentary(fields: Option<&Fields>) -> bool {
    fields.and_then(|fields| fields.get("phase")).is_some_and(|phase| phase == "commentary")
}

/// The opaque part for these parts, if they hold anything to send back.
pub fn store(model: &str, prefix: Option<String>, parts: &[Part]) -> Option<Value> {
    let needed = parts.iter().any(|part| part.kind == Kind::Reasoning || !part.fields.is_empty());
    needed.then(|| json!({"version": VERSION, "model": model, "prefix": prefix, "parts": parts}))
}

/// One piece of a past reply, as it is sent back.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Text(&'a str, Option<&'a Fields>),
    Reasoning(&'a str, Option<&'a Fields>),
    Call(&'a Call, Option<&'a Fields>),
    Item(&'a Fields),
}

/// The opaque part of a reply that the present model gave.
pub struct Echo<'a> {
    reply: &'a Reply,
    opaque: &'a Value,
}

impl<'a> Echo<'a> {
    pub fn of(reply: &'a Reply, model: &str) -> Option<Self> {
        let opaque = reply.opaque.as_ref().filter(|opaque| opaque["version"] == VERSION && opaque["model"] == model)?;
        Some(Self { reply, opaque })
    }

    /// The digest of the request that the reply answered, where signatures bind it.
    pub fn prefix(&self) -> Option<&'a str> {
        self.opaque["prefix"].as_str()
    }

    /// The pieces, unless the reply has been changed so that they no longer fit it.
    pub fn pieces(&self) -> Option<Vec<Piece<'a>>> {
        let (mut text, mut reasoning) = (self.reply.text.as_str(), self.reply.reasoning.as_str());
        let mut calls = self.reply.calls.iter();
        let parts = self.opaque["parts"].as_array()?;
        let last_text = parts.iter().rposition(|part| part["kind"] == "text");
        let mut pieces = Vec::with_capacity(parts.len());
        for (position, part) in parts.iter().enumerate() {
            let (bytes, fields) = (usize::try_from(part["bytes"].as_u64()?).ok()?, part["fields"].as_object());
            pieces.push(match Kind::deserialize(&part["kind"]).ok()? {
                // Redaction changes the text's length, and no signature covers it.
                Kind::Text if Some(position) == last_text => Piece::Text(std::mem::take(&mut text), fields),
                Kind::Text => Piece::Text(take(&mut text, bytes)?, fields),
                Kind::Reasoning => Piece::Reasoning(take(&mut reasoning, bytes)?, fields),
                Kind::Call => Piece::Call(calls.next()?, fields),
                Kind::Item => Piece::Item(fields?),
            });
        }
        (text.is_empty() && reasoning.is_empty() && calls.next().is_none()).then_some(pieces)
    }
}

/// The pieces that any provider takes: the text, then the calls.
pub fn plain(reply: &Reply) -> Vec<Piece<'_>> {
    let calls = reply.calls.iter().map(|call| Piece::Call(call, None));
    std::iter::once(Piece::Text(&reply.text, None)).chain(calls).collect()
}

/// The first `bytes` of `text`, which is left with the rest.
pub fn take<'a>(text: &mut &'a str, bytes: usize) -> Option<&'a str> {
    let (taken, rest) = text.split_at_checked(bytes)?;
    *text = rest;
    Some(taken)
}
