//! Where calls run: sandboxes, programs and snapshots.

pub(crate) mod program;
pub(crate) mod sandboxes;
pub(crate) mod secrets;
#[cfg_attr(not(feature = "sandbox"), allow(dead_code, unused_imports))]
pub(crate) mod shell;
pub(crate) mod snapshots;
mod terminal;
