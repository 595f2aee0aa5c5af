//! The state machine and the permission rules: no I/O, no async and no clock.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

pub mod display;
pub mod machine;
pub mod message;
pub mod rules;
pub mod size;
pub mod state;
pub mod text;

mod lock;
mod prompt;
mod reference;
mod risk;
mod status;
mod words;

pub use lock::lock;
pub use prompt::{ImageFormat, Part, Prompt, PromptError};
pub use reference::Ref;
pub use risk::{Risk, Verdict};
pub use status::Status;
pub use words::{count, did_you_mean, nearest};
