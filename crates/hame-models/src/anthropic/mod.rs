//! Anthropic's Messages API.

mod read;
mod write;

pub struct Anthropic;
