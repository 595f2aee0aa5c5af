//! The limits on what a server sends. `docs/limits.md` states them for users.

/// One message, in bytes.
pub const MESSAGE: usize = hame_core::size::RESULT;
/// The tools of one server, and the pages that they come in.
pub const TOOLS: usize = 10_000;
/// One tool's description and schema together, in bytes.
pub const DEFINITION: usize = 1 << 20;
/// All the definitions of one server, in bytes.
pub const LISTING: usize = 64 << 20;
/// The images of one result.
pub const IMAGES: usize = 8;
