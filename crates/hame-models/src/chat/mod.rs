//! Chat completions: one adapter, and each server's differences as data.

mod dialect;
mod read;
mod write;

pub use dialect::{Dialect, GEMINI, MISTRAL, STANDARD};
