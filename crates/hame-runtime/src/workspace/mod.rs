//! Where calls run: sandboxes, programs and snapshots.

pub(crate) mod program;
pub(crate) mod sandboxes;
pub(crate) mod snapshots;
