//! What the three wire formats have to supply.

use std::borrow::Cow;
use std::sync::Arc;

use hame_core::message::{Image, Reply, ToolResult, ToolSpec};
use serde_json::{Map, Value};

use crate::draft::Draft;
use crate::transcript::Transcript;
use crate::{ModelError, Request, legal};

/// A wire format: how a request is written and how a stream is read.
pub trait Format: Send + Sync + 'static {
    /// What follows the base URL.
    fn path(&self) -> &'static str;

    /// The header that carries the key, and what comes before the key in it.
    fn key_header(&self) -> (&'static str, &'static str) {
        ("authorization", "Bearer ")
    }

    fn other_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// A tool's name as the server takes it.
    fn tool_name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        legal::tool_name(name)
    }

    /// The request's settings: all but the tools, the instructions and the messages. `extra_body` can change them.
    fn settings(&self, request: &Request<'_>, out: &mut Transcript) -> Map<String, Value>;

    /// Writes the tools and the instructions, ending with the opening of the list of messages.
    fn open(&self, request: &Request<'_>, tools: &[Arc<ToolSpec>], out: &mut Transcript);

    /// Writes a message of the user's.
    fn user(&self, content: &[Content<'_>], out: &mut Transcript);

    /// Writes a reply that has text or calls.
    fn assistant(&self, reply: &Reply, out: &mut Transcript);

    /// Writes all the results of one reply.
    fn results(&self, results: &[SentResult<'_>], out: &mut Transcript);

    /// Reads the data of one event.
    fn read(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError>;
}

/// One part of a user's message, as it is sent.
pub enum Content<'a> {
    /// Never blank.
    Text(Cow<'a, str>),
    Image(&'a Image),
    Pdf {
        name: &'a str,
        base64: &'a str,
    },
}

/// A result as it is sent: with the images that the server takes, and a text that tells of any others.
pub struct SentResult<'a> {
    pub result: &'a ToolResult,
    pub text: Cow<'a, str>,
    pub images: Vec<&'a Image>,
}
