//! What the three wire formats have to supply.

use hame_core::message::{Reply, ToolResult};

use crate::draft::Draft;
use crate::transcript::Transcript;
use crate::{ModelError, Request};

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

    /// Writes the request's members, ending with the opening of its list of messages.
    fn open(&self, request: &Request<'_>, out: &mut Transcript);

    fn user(&self, text: &str, out: &mut Transcript);

    /// Writes a reply that has text or calls.
    fn assistant(&self, reply: &Reply, out: &mut Transcript);

    /// Writes all the results of one reply.
    fn results(&self, results: &[&ToolResult], out: &mut Transcript);

    /// Reads the data of one event.
    fn read(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError>;
}
