//! A conversation's request, kept between steps so that each message is encoded once.
//!
//! The request is one buffer with the messages last. A step takes the buffer back from the HTTP client, removes the
//! two closing brackets and adds the new messages, so nothing of the history is copied.

use std::sync::Arc;

use bytes::Bytes;
use hame_core::message::{Image, Message, Reply, ToolResult};

use crate::echo::{self, Echo, Piece};
use crate::extras::{Extra, Extras};
use crate::format::Format;
use crate::json::Writer;
use crate::{Request, legal};

const CLOSING: &str = "]}";
/// Below this size, moving the buffer at each step costs next to nothing.
const SMALL: usize = 16 * 1024;

/// What stands in for an image that is not sent.
pub const NO_IMAGE: &str = "\n[This result had an image, which was left out because the model cannot read it.]";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    User,
    Assistant,
    Tool,
}

/// A digest of all that a signature binds: the instructions, the tools and the messages so far.
struct Binding {
    hasher: blake3::Hasher,
    hashed: usize,
}

#[derive(Default)]
pub struct Transcript {
    /// Holds the buffer while messages are added.
    pub json: Writer,
    /// Holds it at all other times.
    body: Bytes,
    /// The model's full name, by which it knows its own replies.
    model: Arc<str>,
    /// How many messages the buffer has.
    position: usize,
    /// The role of the last one that was not left out.
    pub previous: Option<Role>,
    pub extras: Extras,
    binding: Option<Box<Binding>>,
}

impl Transcript {
    /// A request with no messages yet. `remote_name` is the model's name at its provider.
    pub fn new(
        format: &dyn Format,
        model: &Arc<str>,
        remote_name: &str,
        request: &Request<'_>,
        extras: Extras,
    ) -> Self {
        let mut transcript = Self { model: model.clone(), extras, ..Self::default() };
        transcript.json.raw("{").member("model", remote_name).member("stream", &true);
        transcript.json.optional("temperature", request.temperature);
        format.open(request, &mut transcript);
        transcript.close();
        transcript
    }

    /// Whether this is the start of a request for these messages to this very model.
    pub fn leads_to(&self, model: &Arc<str>, messages: &[Arc<Message>]) -> bool {
        Arc::ptr_eq(&self.model, model) && self.position <= messages.len()
    }

    /// The whole request, once the messages that are new have been added.
    pub fn extend(&mut self, format: &dyn Format, messages: &[Arc<Message>]) -> Bytes {
        if self.position < messages.len() {
            self.json.0 = std::mem::take(&mut self.body).into();
            self.json.0.truncate(self.json.0.len() - CLOSING.len());
            while let Some(message) = messages.get(self.position) {
                self.position += self.add(format, message, &messages[self.position..]);
            }
            self.close();
        }
        self.body.clone()
    }

    /// Adds a message, or all the results of one reply, and says how many messages that was.
    fn add(&mut self, format: &dyn Format, message: &Message, rest: &[Arc<Message>]) -> usize {
        match message {
            Message::User(text) => {
                format.user(legal::not_blank(text), self);
                self.previous = Some(Role::User);
            }
            Message::Assistant(reply) if !reply.calls.is_empty() || !reply.text.trim().is_empty() => {
                format.assistant(reply, self);
                self.previous = Some(Role::Assistant);
            }
            Message::Tool(_) => {
                let results = rest.iter().map_while(|message| match &**message {
                    Message::Tool(result) => Some(result),
                    _ => None,
                });
                let results: Vec<_> = results.collect();
                self.previous = Some(Role::Tool);
                format.results(&results, self);
                return results.len();
            }
            // Providers refuse an empty reply, though their models give them.
            _ => {}
        }
        1
    }

    fn close(&mut self) {
        self.hash();
        self.json.raw(CLOSING);
        // Thousands of short conversations may be open at once, and doubling would leave much of each one unused.
        if self.json.0.len() < SMALL {
            self.json.0.shrink_to_fit();
        }
        self.body = std::mem::take(&mut self.json.0).into();
    }

    /// Whether the request may have this extra here.
    pub fn allow(&mut self, extra: Extra) -> bool {
        self.extras.allow(extra, self.position)
    }

    /// The images of a result that can be sent, and whether any cannot.
    pub fn images<'a>(&mut self, result: &'a ToolResult) -> (Vec<&'a Image>, bool) {
        let sendable = |image: &&Image| legal::is_readable(image) && self.allow(Extra::Images);
        let images: Vec<_> = result.images.iter().filter(sendable).collect();
        let some_left_out = images.len() < result.images.len();
        (images, some_left_out)
    }

    /// A reply's pieces, with its reasoning and signatures if this model made them and would still accept them.
    pub fn pieces<'a>(&mut self, reply: &'a Reply) -> Vec<Piece<'a>> {
        let own = Echo::of(reply, &self.model).filter(|echo| echo.prefix() == self.prefix().as_deref());
        let pieces = own.and_then(|echo| echo.pieces()).filter(|_| self.allow(Extra::PastReasoning));
        pieces.unwrap_or_else(|| echo::plain(reply))
    }

    /// Says that signatures bind everything that is written from here on.
    pub fn bind(&mut self) {
        self.binding = Some(Box::new(Binding { hasher: blake3::Hasher::new(), hashed: self.json.0.len() }));
    }

    /// The digest of what signatures bind, if this format's do.
    pub fn prefix(&mut self) -> Option<String> {
        self.hash();
        self.binding.as_ref().map(|binding| binding.hasher.finalize().to_hex()[..32].to_owned())
    }

    fn hash(&mut self) {
        if let Some(binding) = &mut self.binding
            && let Some(new) = self.json.0.get(binding.hashed..)
        {
            binding.hasher.update(new);
            binding.hashed += new.len();
        }
    }
}
