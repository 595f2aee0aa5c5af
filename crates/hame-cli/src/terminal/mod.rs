//! What a person sees and types. All text from a model, a tool or a file passes through [`visible`].

pub mod call;
pub mod chat;
mod code;
mod completion;
mod console;
mod diff;
mod editor;
mod keyboard;
mod line;
mod markdown;
pub mod paths;
pub mod progress;
mod prompt;
pub mod question;
mod screen;
pub mod streams;
pub mod visible;
