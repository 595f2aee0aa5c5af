//! A reply while it arrives, whatever its wire format.

use hame_core::message::{Call, Reply, Usage};
use hame_core::size;

use crate::echo::{self, Fields, Kind, Part};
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
    /// Of the last event that brought text and nothing else.
    pub text_envelope: json::Envelope,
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
            text_envelope: json::Envelope::default(),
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

    pub fn finish(self, model: &str, prefix: Option<String>) -> Result<Reply, ModelError> {
        if self.ending == Some(Ending::Refused) || !self.refusal.is_empty() {
            let words = if self.refusal.is_empty() { &self.reply.text } else { &self.refusal };
            let message = format!("the provider declined to answer: {words}");
            return Err(ModelError::new(ModelErrorKind::Refusal, message.trim_end_matches([':', ' '])));
        }
        let mut reply = self.reply;
        reply.cut = self.ending == Some(Ending::Cut);
        reply.calls.shrink_to_fit();
        let count = reply.calls.len();
        for (position, call) in reply.calls.iter_mut().enumerate() {
            let cut_before_its_arguments = reply.cut && position + 1 == count;
            if call.arguments.trim().is_empty() && !cut_before_its_arguments {
                call.arguments = "{}".into();
            }
            call.unfinished = reply.cut && !json::is_object(&call.arguments);
        }
        reply.usage = self.usage;
        reply.opaque = echo::store(model, prefix, &self.parts);
        Ok(reply)
    }
}
