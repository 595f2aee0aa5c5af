//! Content-addressed snapshots of a workspace. Internal to hame: this API may change in any release.
//!
//! [`take`] records a folder in a [`Store`] and returns its [`Id`], and [`write_out`] makes a new folder from it. A
//! [`Span`] is a pair of snapshots: [`changed`] and [`patch`] say what happened in some spans, and
//! [`LocalStore::undo`] takes it back. [`LocalStore`] is the store that the sessions of one machine share.
//!
//! A sandboxed process may be swapping paths in the workspace at any moment, so everything below the root is
//! reached one name at a time from an open folder, and no link is followed. Every call blocks.

mod budget;
mod cache;
mod changes;
mod chunks;
mod disk;
mod error;
mod files;
mod filter;
mod git;
mod listing;
mod local;
mod options;
mod scan;
mod store;
mod take;
mod tree;
mod undo;
mod write_out;

pub use changes::{Span, changed, differing, each_former_version, each_version};
pub use error::{Error, Result};
pub use files::{read_file, with_file, with_upload};
pub use git::patch::{Patch, patch};
pub use listing::skipped;
pub use local::{Live, LocalStore};
pub use options::Options;
pub use store::{Id, Store};
pub use take::{Taken, take};
pub use tree::{Reason, Skipped};
pub use undo::{Report, Undo};
pub use write_out::write_out;
