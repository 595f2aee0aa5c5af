//! The size limits on input, in bytes. `docs/limits.md` states them for users.

const MB: usize = 1 << 20;

/// A config file, an eval suite or a schema.
pub const CONFIG: usize = MB;
/// One prompt.
pub const PROMPT: usize = 16 * MB;
/// One reply of a model: its text, reasoning and calls together.
pub const REPLY: usize = 32 * MB;
/// One call's arguments.
pub const ARGUMENTS: usize = 8 * MB;
/// What the record keeps of one result.
pub const RESULT: usize = 64 * MB;
/// One image, before base64.
pub const IMAGE: usize = 5 * MB;
/// One PDF, before base64.
pub const PDF: usize = 32 * MB;
/// All the images and PDFs of one prompt, before base64.
pub const MEDIA: usize = 64 * MB;

/// A size as people read it, for messages about these limits.
pub fn describe(bytes: usize) -> String {
    match bytes {
        0..1024 => format!("{bytes} bytes"),
        1024..MB => format!("{} KB", bytes / 1024),
        _ => format!("{} MB", bytes / MB),
    }
}
