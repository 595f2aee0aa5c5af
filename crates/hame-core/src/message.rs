//! The conversation, in a form that is neutral between providers. These types are stored, so fields are only added.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Prompt;

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Message {
    /// A prompt, or what hame tells the model in the user's place: feedback, a warning or a summary.
    User(String),
    /// What the model said.
    Assistant(Reply),
    /// The result of one call of the reply before it.
    Tool(ToolResult),
    /// A prompt that holds an image or a PDF. Any other is a [`User`](Self::User).
    UserParts(Prompt),
}

impl Message {
    /// The message's text, without reasoning or calls.
    pub fn text(&self) -> &str {
        match self {
            Self::User(text) => text,
            Self::Assistant(reply) => &reply.text,
            Self::Tool(result) => &result.output,
            Self::UserParts(prompt) => prompt.text(),
        }
    }
}

/// One reply of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reply {
    /// What it says to the user.
    pub text: String,
    /// Its reasoning, as far as the provider shows it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The calls that it proposes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// What it cost.
    pub usage: Usage,
    /// Whether the provider's output limit cut it short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// What its provider wants to see again, such as signatures. Other providers ignore it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Value>,
}

impl Reply {
    /// A reply that answers with `text`.
    pub fn say(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A reply that calls one tool.
    pub fn call(tool: impl Into<String>, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Adds a call.
    pub fn and_call(mut self, tool: impl Into<String>, arguments: Value) -> Self {
        self.calls.push(Call::new("", tool, arguments.to_string()));
        self
    }
}

/// A call as the model proposed it, before any check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// The provider's id. hame replaces one that is empty or was used before in the session.
    pub id: String,
    /// The name that the model gave, which may be no tool's.
    pub tool: String,
    /// The arguments as the model wrote them, which may not be JSON.
    pub arguments: String,
    /// Whether the provider's output limit cut the call short. Such a call never runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// Whether a secret's value was taken out of the arguments. Such a call never runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
}

impl Call {
    /// A finished call. `id` may be empty.
    pub fn new(id: impl Into<String>, tool: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), tool: tool.into(), arguments: arguments.into(), unfinished: false, redacted: false }
    }
}

/// The result of a call, as the model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call's id.
    pub call: String,
    /// The tool's name.
    pub tool: String,
    /// How the call ended.
    pub status: CallStatus,
    /// What the tool returned, or why it failed or was blocked.
    pub output: String,
    /// The images that the tool returned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

impl ToolResult {
    /// A result with no images.
    pub fn new(
        call: impl Into<String>,
        tool: impl Into<String>,
        status: CallStatus,
        output: impl Into<String>,
    ) -> Self {
        Self { call: call.into(), tool: tool.into(), status, output: output.into(), images: Vec::new() }
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// The tool ran. A command that exits non-zero is still `Ok`.
    Ok,
    /// The arguments were wrong, or the tool failed, timed out or was interrupted.
    Error,
    /// The gate refused it.
    Blocked,
}

impl fmt::Display for CallStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Blocked => "blocked",
        })
    }
}

/// An image in a prompt or a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    /// The file's bytes, in standard base64.
    pub base64: String,
}

impl Image {
    /// An image from its media type and its bytes in standard base64.
    pub fn new(media_type: impl Into<String>, base64: impl Into<String>) -> Self {
        Self { media_type: media_type.into(), base64: base64.into() }
    }
}

/// Tokens, as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// All input, cached or not.
    pub input_tokens: u64,
    /// The part of the input that the provider read from its cache.
    pub cached_input_tokens: u64,
    /// The part of the input that the provider wrote to its cache, which costs more than plain input.
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
}

impl Usage {
    /// Usage with nothing cached.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(other.cached_input_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}

fn is_zero(tokens: &u64) -> bool {
    *tokens == 0
}

/// A tool as the model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// One to 64 of `a-z A-Z 0-9 _ -`.
    pub name: String,
    /// What it does, for the model.
    pub description: String,
    /// A JSON Schema of its arguments.
    pub parameters: Value,
}

impl ToolSpec {
    /// A tool's name, description and JSON Schema.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }
}
