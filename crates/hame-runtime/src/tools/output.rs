//! What a tool gives back.

use hame_core::message::Image;
use serde::Serialize;
use serde_json::Value;

/// What a tool gives back.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// The text.
    pub text: String,
    /// Images, which reach the model as images.
    pub images: Vec<Image>,
    /// Whether the tool failed. The model then sees the text after `error: `.
    pub is_error: bool,
    /// The deferred tools that are on offer from now on.
    pub(crate) unlocks: Vec<String>,
    /// It is never cut, and compaction keeps it word for word.
    pub(crate) pinned: bool,
}

impl Output {
    /// A result.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A failure, for the model to read.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// Adds an image.
    pub fn image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }
}

/// What a tool can return: an [`Output`], a string as it is, or anything else that serialises, as JSON.
pub trait IntoOutput {
    /// Converts it.
    fn into_output(self) -> anyhow::Result<Output>;
}

impl IntoOutput for Output {
    fn into_output(self) -> anyhow::Result<Output> {
        Ok(self)
    }
}

impl<T: Serialize> IntoOutput for T {
    fn into_output(self) -> anyhow::Result<Output> {
        Ok(Output::text(match serde_json::to_value(self)? {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }))
    }
}
