//! Where a session's snapshots come from, and what reads them.

#[cfg_attr(not(feature = "store"), path = "no_reader.rs")]
mod reader;
pub(crate) mod report;
mod tracker;

use std::path::Path;

use async_trait::async_trait;

pub use reader::SnapshotReader;
#[cfg(feature = "store")]
pub(crate) use reader::{blocking, parse_spans, skipped_file};
pub(crate) use tracker::Tracker;

use crate::{Context, Result};

/// The ids of the snapshots before and after a time in which files could change.
pub(crate) type Span = (String, String);

/// Takes the snapshots of one session.
#[async_trait]
pub trait Snapshots: Send + Sync + 'static {
    /// Records `folder`, and gives the snapshot's id.
    /// `None` means that this workspace goes without. An error fails the turn before its next effect.
    async fn take(&self, context: &Context, folder: &Path) -> Result<Option<String>>;

    /// What reads them.
    async fn reader(&self) -> Result<SnapshotReader>;

    /// Called when a turn stops, so that the next one is told afresh what its snapshots leave out.
    fn turn_stopped(&self);
}
