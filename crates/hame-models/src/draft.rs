//! A reply while it arrives, whatever its wire format.

use std::collections::HashSet;

use hame_core::message::{Call, Reply, Usage};
use hame_core::size;
use serde_json::Value;

use crate::echo::{self, Fields, Kind, Part};
use crate::repeat::Repeat;
use crate::think::{self, Split, Splitter};
use crate::{Delta, ModelError, ModelErrorKind, json};

/// The most calls, blocks of text and blocks of reasoning in one reply.
const PARTS: usize = 10_000;

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// It reached the output limit.
    Cut,
    /// It goes on if it is sent what it has said so far.
    Paused,
    /// It declined, for the reason in [`Draft::refusal`].
    Refused,
}

/// Where a call is: among the provider's numbering, and among the parts.
struct Slot {
    index: Option<u64>,
    part: usize,
}

pub struct Draft<'a> {
    reply: Reply,
    parts: Vec<Part>,
    slots: Vec<Slot>,
    bytes: usize,
    stream: &'a mut (dyn for<'b> FnMut(Delta<'b>) + Send),
    pub usage: Usage,
    pub refusal: String,
    pub ending: Option<Ending>,
    /// Whether the stream's last event has come.
    pub closed: bool,
    /// Why the reply is void, if its finish said so.
    pub failure: Option<ModelError>,
    /// Set once text has come that may hold reasoning between tags.
    splitter: Option<Splitter>,
    /// The latest event that only added to one string.
    pub repeat: Repeat,
}

impl<'a> Draft<'a> {
    pub fn new(stream: &'a mut (dyn for<'b> FnMut(Delta<'b>) + Send)) -> Self {
        Self {
            reply: Reply::default(),
            parts: Vec::new(),
            slots: Vec::new(),
            bytes: 0,
            stream,
            usage: Usage::default(),
            refusal: String::new(),
            ending: None,
            closed: false,
            failure: None,
            splitter: None,
            repeat: Repeat::default(),
        }
    }

    /// Starts a part, even if the last one is of the same kind.
    pub fn begin(&mut self, kind: Kind) -> &mut Fields {
        &mut self.parts.push_mut(Part { kind, bytes: 0, fields: Fields::new() }).fields
    }

    /// The latest part of this kind, which is started if there is none.
    pub fn latest(&mut self, kind: Kind) -> &mut Part {
        let position = self.parts.iter().rposition(|part| part.kind == kind).unwrap_or_else(|| {
            self.begin(kind);
            self.parts.len() - 1
        });
        &mut self.parts[position]
    }

    pub fn text(&mut self, text: &str) {
        if !text.is_empty() {
            self.grow(Kind::Text, text);
            self.reply.text.push_str(text);
            (self.stream)(Delta::Text(text));
        }
    }

    /// Adds text from a server that may send reasoning in it, between tags.
    pub fn tagged_text(&mut self, text: &str) {
        let splitter = self.splitter.get_or_insert_default();
        if splitter.is_done() {
            return self.text(text);
        }
        let split = splitter.feed(text);
        self.add_split(split);
    }

    fn add_split(&mut self, split: Split) {
        if let Some((tags, reasoning)) = split.reasoning {
            self.reasoning(&reasoning);
            self.latest(Kind::Reasoning).fields.entry(echo::OPENING_TAG).or_insert_with(|| tags.0.into());
        }
        self.text(&split.text);
    }

    pub fn secret(&mut self, value: &str) {
        (self.stream)(Delta::Secret(value));
    }

    pub fn notice(&mut self, message: &str) {
        (self.stream)(Delta::Notice(message));
    }

    pub fn reasoning(&mut self, text: &str) {
        if !text.is_empty() {
            self.grow(Kind::Reasoning, text);
            self.reply.reasoning.push_str(text);
            (self.stream)(Delta::Reasoning(text));
        }
    }

    fn grow(&mut self, kind: Kind, text: &str) {
        self.latest(kind).bytes += text.len();
        self.bytes += text.len();
    }

    /// Starts a call, and gives its position.
    pub fn begin_call(&mut self, index: Option<u64>) -> usize {
        self.slots.push(Slot { index, part: self.parts.len() });
        self.begin(Kind::Call);
        self.reply.calls.push(Call::new("", "", ""));
        self.slots.len() - 1
    }

    /// The position of the latest call that the provider gave this index.
    pub fn call_at(&self, index: u64) -> Option<usize> {
        self.slots.iter().rposition(|slot| slot.index == Some(index))
    }

    pub fn calls(&self) -> &[Call] {
        &self.reply.calls
    }

    /// Adds to a call. Its first id stays, and a name may come in pieces or be repeated.
    pub fn extend_call(&mut self, position: usize, id: &str, name: &str, arguments: &str) {
        let call = &mut self.reply.calls[position];
        let before = call.id.len() + call.tool.len();
        if call.id.is_empty() {
            call.id.push_str(id);
        }
        if call.tool != name {
            call.tool.push_str(name);
        }
        call.arguments.push_str(arguments);
        self.bytes += call.id.len() + call.tool.len() - before + arguments.len();
    }

    pub fn clear_arguments(&mut self, position: usize) {
        self.bytes -= std::mem::take(&mut self.reply.calls[position].arguments).len();
    }

    pub fn call_fields(&mut self, position: usize) -> &mut Fields {
        &mut self.parts[self.slots[position].part].fields
    }

    /// Counts what was put into fields or the refusal towards the size limit.
    pub fn count(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// How much has come so far, in bytes and parts.
    pub fn size(&self) -> usize {
        self.bytes + self.parts.len()
    }

    /// Fails if the reply, with an event of `pending` bytes that is still arriving, is beyond the limits.
    pub fn check_size(&self, pending: usize) -> Result<(), ModelError> {
        let limit = if self.parts.len() > PARTS {
            format!("{PARTS} calls and blocks")
        } else if self.bytes > size::REPLY || pending > 2 * size::REPLY {
            size::describe(size::REPLY)
        } else {
            return Ok(());
        };
        Err(ModelError::new(ModelErrorKind::BadRequest, format!("the reply is larger than the limit of {limit}")))
    }

    /// What has come so far, to be sent back to a model that paused.
    pub fn so_far(&self, model: &str, prefix: Option<String>) -> Reply {
        let mut reply = self.reply.clone();
        reply.opaque = echo::store(model, prefix, &self.parts);
        reply
    }

    /// What a failed attempt used. A stream that tears has not counted its output, so that is estimated.
    pub fn spent(&self) -> Usage {
        let mut usage = self.usage;
        if (self.ending.is_none() && usage.output_tokens <= 1) || usage.total() == 0 {
            usage.output_tokens = usage.output_tokens.max(self.bytes.div_ceil(4) as u64);
        }
        usage
    }

    pub fn finish(&mut self, model: &str, prefix: Option<String>) -> Result<Reply, ModelError> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if let Some(mut splitter) = self.splitter.take() {
            self.add_split(splitter.finish());
            self.split_unopened_reasoning();
        }
        if self.ending == Some(Ending::Refused) || !self.refusal.is_empty() {
            let words = if self.refusal.is_empty() { &self.reply.text } else { &self.refusal };
            let message = format!("the provider declined to answer: {words}");
            return Err(ModelError::new(ModelErrorKind::Refusal, message.trim_end_matches([':', ' '])));
        }
        self.reply.cut = self.ending == Some(Ending::Cut);
        if self.reply.calls.is_empty() {
            self.set_commentary_aside();
        } else {
            self.finish_calls();
        }
        let mut reply = std::mem::take(&mut self.reply);
        reply.usage = self.usage;
        reply.opaque = echo::store(model, prefix, &self.parts);
        Ok(reply)
    }

    fn split_unopened_reasoning(&mut self) {
        let split = think::split_unopened(&self.reply.text).filter(|_| self.reply.reasoning.is_empty());
        let Some((tags, reasoning, text)) = split else { return };
        self.reply.reasoning = reasoning.into();
        self.reply.text = text.into();
        self.latest(Kind::Text).bytes = self.reply.text.len();
        self.latest(Kind::Reasoning).bytes = self.reply.reasoning.len();
        self.latest(Kind::Reasoning).fields.insert(echo::OPENING_TAG.into(), tags.0.into());
    }

    /// In a reply that ends the turn, what the model said that it would do is no part of the answer.
    fn set_commentary_aside(&mut self) {
        if !self.parts.iter().any(|part| echo::is_commentary(Some(&part.fields))) {
            return;
        }
        let said = std::mem::take(&mut self.reply);
        self.reply.cut = said.cut;
        let (mut text, mut reasoning) = (said.text.as_str(), said.reasoning.as_str());
        for part in &mut self.parts {
            let source = if part.kind == Kind::Text { &mut text } else { &mut reasoning };
            let piece = echo::take(source, part.bytes).unwrap_or_default();
            if echo::is_commentary(Some(&part.fields)) {
                part.kind = Kind::Reasoning;
            }
            if part.kind == Kind::Text {
                self.reply.text += piece;
            } else {
                self.reply.reasoning += piece;
            }
        }
    }

    fn finish_calls(&mut self) {
        let (cut, count) = (self.reply.cut, self.reply.calls.len());
        for (position, call) in self.reply.calls.iter_mut().enumerate() {
            let cut_before_its_arguments = cut && position + 1 == count;
            if call.arguments.trim().is_empty() && !cut_before_its_arguments {
                call.arguments = "{}".into();
            }
            // A stream may give the arguments in pieces, and then whole.
            if let Some((first, second)) = call.arguments.split_at_checked(call.arguments.len() / 2)
                && first == second
                && json::is_object(first)
            {
                call.arguments = first.into();
            }
            call.unfinished = cut && !json::is_object(&call.arguments);
        }
        if count > 1 {
            self.drop_restated_calls();
        }
        self.reply.calls.shrink_to_fit();
    }

    /// A call is restated if all of it is the same as an earlier one's: its id or else its index, too.
    fn drop_restated_calls(&mut self) {
        let (mut seen, mut restated_parts) = (HashSet::new(), HashSet::new());
        let mut slots = std::mem::take(&mut self.slots).into_iter();
        self.reply.calls.retain(|call| {
            let Some(slot) = slots.next().filter(|slot| slot.index.is_some() || !call.id.is_empty()) else {
                return true;
            };
            let Ok(arguments) = serde_json::from_str::<Value>(&call.arguments) else { return true };
            let index = slot.index.filter(|_| call.id.is_empty());
            let is_new = seen.insert((call.id.clone(), index, call.tool.clone(), arguments));
            if !is_new {
                restated_parts.insert(slot.part);
            }
            is_new
        });
        let parts = std::mem::take(&mut self.parts).into_iter().enumerate();
        self.parts = parts.filter(|(position, _)| !restated_parts.contains(position)).map(|(_, part)| part).collect();
    }
}
