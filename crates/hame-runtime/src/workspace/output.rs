//! What a tool gives back.

use hame_core::message::Image;
use serde::Serialize;
use serde_json::Value;

use crate::Edit;

/// The longest text of an [`Edit`], in bytes.
const LONGEST_EDIT: usize = 1 << 20;

/// What a tool gives back.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Output {
    /// The text for the model, which sees only the head and the tail of a long one.
    pub text: String,
    /// Images, which reach the model as images.
    pub images: Vec<Image>,
    /// Whether the tool failed. The model then sees the text after `error: `.
    pub is_error: bool,
    /// Of the command that it ran.
    pub(crate) exit_code: Option<i32>,
    pub(crate) edit: Option<Box<Edit>>,
    /// The deferred tools that are on offer from now on.
    pub(crate) unlocks: Vec<String>,
    /// It is never cut, and compaction keeps it word for word.
    pub(crate) pinned: bool,
    /// The file that it showed to the model, or wrote for it.
    pub(crate) seen: Option<crate::records::Seen>,
    /// The call waited for something that is still at work, so to repeat it is not to circle.
    pub(crate) is_waiting: bool,
    /// For a job's output, the shell line that made it.
    pub(crate) shell_line: Option<String>,
    /// The plan that the call set.
    pub(crate) plan: Option<Vec<crate::PlanStep>>,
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

    /// Says with which code its command exited. That is for events; the model sees only the text.
    pub fn exited(mut self, code: i32) -> Self {
        self.exit_code = Some(code);
        self
    }

    /// Says how it changed a file, so that front ends can show a diff. `old` is `None` for a new file. The model sees
    /// only the text, and an edit with a text of over 1 MB is left out.
    pub fn edited(mut self, path: impl Into<String>, old: Option<String>, new: String) -> Self {
        let fits = old.iter().chain([&new]).all(|text| text.len() <= LONGEST_EDIT);
        self.edit = fits.then(|| Box::new(Edit { path: path.into(), old, new }));
        self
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
