//! Where the executor gets workspace snapshots from.

use std::path::Path;

use async_trait::async_trait;

use crate::{Context, Result};

/// Takes the snapshots that the machine asks for.
#[async_trait]
pub trait Snapshots: Send + Sync + 'static {
    /// Records `folder`, and gives the snapshot's id.
    /// `None` means that this workspace goes without. An error fails the turn before its next effect.
    async fn take(&self, context: &Context, folder: &Path) -> Result<Option<String>>;
}
