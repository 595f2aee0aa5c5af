//! Where calls run: their context, sandboxes, programs and snapshots.

pub(crate) mod context;
pub(crate) mod folders;
pub(crate) mod output;
pub(crate) mod program;
pub(crate) mod sandboxes;
pub(crate) mod scope;
pub(crate) mod secrets;
#[cfg(feature = "sandbox")]
pub(crate) mod seen_files;
#[cfg_attr(not(feature = "sandbox"), allow(dead_code, unused_imports))]
pub(crate) mod shell;
pub(crate) mod snapshots;
mod terminal;
