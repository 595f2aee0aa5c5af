//! OpenAI's Responses API, with nothing stored at the provider.

mod read;
mod write;

pub struct Responses;
