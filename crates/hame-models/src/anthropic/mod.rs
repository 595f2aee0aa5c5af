//! Anthropic's Messages API.

mod read;
mod write;

pub struct Anthropic {
    /// Bedrock takes its key as a bearer token.
    takes_bearer: bool,
}

impl Anthropic {
    pub fn at(host: &str) -> Self {
        Self { takes_bearer: host.ends_with(".api.aws") }
    }
}
