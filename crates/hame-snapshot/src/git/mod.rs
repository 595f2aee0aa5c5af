//! The formats of git that snapshots must understand: its index, its references and its patches.
//!
//! The `git` program is never run. It may not be installed, and a repository's config can make it start others.

pub(crate) mod index;
pub(crate) mod patch;
pub(crate) mod repository;
