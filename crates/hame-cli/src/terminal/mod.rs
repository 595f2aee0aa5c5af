//! What a person sees and types. All text from a model, a tool or a file passes through [`visible`].

pub mod approval;
pub mod call;
pub mod editor;
pub mod paths;
pub mod progress;
pub mod streams;
pub mod visible;
