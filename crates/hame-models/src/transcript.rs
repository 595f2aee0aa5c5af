//! A conversation's request, kept between steps so that each message is encoded once.
//!
//! The request is one buffer with the messages last. A step takes the buffer back from the HTTP client, removes the
//! two closing brackets and adds the new messages, so nothing of the history is copied.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use hame_core::message::{Message, Reply, ToolResult};
use hame_core::{Part, Prompt};
use serde_json::{Map, Value, json};

use crate::echo::{self, Echo, Piece};
use crate::extras::{Extra, Extras};
use crate::format::{Content, Format, SentResult};
use crate::json::{self, Writer};
use crate::schema::{self, Subset};
use crate::{Request, legal};

const CLOSING: &str = "]}";
/// Below this size, moving the buffer at each step costs next to nothing.
const SMALL: usize = 16 * 1024;

/// What stands in for an image or a PDF that is not sent.
const NO_IMAGE: &str = "\n[This result had an image, which was left out because the model cannot read it.]";
const NO_ATTACHMENT: &str = "[An image or a PDF was attached here, and was left out because the model cannot read it.]";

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
    /// An empty request to the model of this full name, which must be opened next.
    pub fn new(model: &Arc<str>, extras: Extras) -> Self {
        Self { model: model.clone(), extras, ..Self::default() }
    }

    /// Writes all that comes before the messages. `remote_name` is the model's name at its provider.
    pub fn open(
        &mut self,
        format: &dyn Format,
        request: &Request<'_>,
        remote_name: &str,
        extra_body: &Map<String, Value>,
    ) {
        let mut settings =
            json::members_of(json!({"model": remote_name, "stream": true, "temperature": request.temperature}));
        settings.extend(format.settings(request, self));
        json::merge(&mut settings, extra_body);
        self.json.raw("{").members(Some(&settings));
        format.open(request, &self.extras.tools(request.tools), self);
        self.close();
    }

    /// The model's full name.
    pub fn model(&self) -> &str {
        &self.model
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
                format.user(&[Content::Text(legal::not_blank(text).into())], self);
                self.previous = Some(Role::User);
            }
            Message::UserParts(prompt) => {
                format.user(&self.content(prompt), self);
                self.previous = Some(Role::User);
            }
            Message::Assistant(reply) if !reply.calls.is_empty() || !reply.text.trim().is_empty() => {
                format.assistant(reply, self);
                self.previous = Some(Role::Assistant);
            }
            Message::Tool(_) => {
                let results = rest.iter().zip(self.position..).map_while(|(message, position)| match &**message {
                    Message::Tool(result) => Some(self.sent_result(result, position)),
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

    /// The effort to ask for. Where a model has refused `none`, that is the lowest that all take.
    pub fn effort<'a>(&mut self, request: &Request<'a>) -> Option<&'a str> {
        request
            .reasoning_effort
            .map(|effort| if effort == "none" && !self.allow(Extra::NoEffort) { "low" } else { effort })
    }

    /// Whether to ask the provider to cache the request.
    pub fn wants_cache(&mut self, request: &Request<'_>) -> bool {
        !request.one_off && self.allow(Extra::CacheHint)
    }

    /// A tool's schema in this subset, or in the smallest if the server has refused a schema without saying whose.
    pub fn tool_schema<'a>(&mut self, parameters: &'a Value, subset: Subset) -> Cow<'a, Value> {
        let is_simple = subset == Subset::OpenApi || !self.allow(Extra::FullSchemas);
        schema::for_tool(parameters, if is_simple { Subset::OpenApi } else { subset })
    }

    fn content<'a>(&self, prompt: &'a Prompt) -> Vec<Content<'a>> {
        let content = prompt.parts().iter().enumerate().filter_map(|(index, part)| match part {
            _ if !self.extras.allows_media((self.position, index)) => Some(Content::Text(NO_ATTACHMENT.into())),
            Part::Image(image) => Some(Content::Image(image)),
            Part::Pdf { name, base64 } => Some(Content::Pdf { name, base64 }),
            _ => part.text().filter(|text| !text.trim().is_empty()).map(Content::Text),
        });
        content.collect()
    }

    fn sent_result<'a>(&self, result: &'a ToolResult, position: usize) -> SentResult<'a> {
        let mut sent = SentResult { result, text: result.output.as_str().into(), images: Vec::new() };
        for (index, image) in result.images.iter().enumerate() {
            if legal::is_readable(image) && self.extras.allows_media((position, index)) {
                sent.images.push(image);
            }
        }
        if sent.images.len() < result.images.len() {
            sent.text.to_mut().push_str(NO_IMAGE);
        }
        sent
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
