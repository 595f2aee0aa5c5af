//! Reads the text files that people write, however they were saved.

pub use hame_core::text::plain as decode;
