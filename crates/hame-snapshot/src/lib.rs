//! Content-addressed snapshots of a workspace. Internal to hame: this API may change in any release.
//!
//! [`take`] records a folder in a [`Store`] and returns its [`Id`]. [`write_out`] makes a new folder
//! from a snapshot, and [`undo`] takes back what changed between pairs of snapshots. [`LocalStore`] is the
//! store that the sessions of one machine share.
//!
//! A sandboxed process may be swapping paths in the workspace at any moment, so everything below the root is
//! reached one name at a time from an open folder, and no link is followed. Every call blocks.

mod cache;
mod disk;
mod error;
mod filter;
mod local;
mod options;
mod scan;
mod store;
mod take;
mod tree;
mod undo;
mod write_out;

pub use error::{Error, Result};
pub use local::{Live, LocalStore};
pub use options::Options;
pub use store::{Id, Store};
pub use take::take;
pub use tree::{Reason, Skipped, skipped};
pub use undo::{Report, undo};
pub use write_out::write_out;
