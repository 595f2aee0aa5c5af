//! Stands in for the snapshots of a store on disk when the `store` feature is off, and so no store has any.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hame_store::{Head, Store};

use crate::workspace::snapshots::Snapshots;
use crate::{Result, Rewind, SkippedFile};

pub(super) enum LocalSnapshots {}

impl LocalSnapshots {
    pub fn in_store(_store: &Path) -> Option<Arc<Self>> {
        None
    }

    pub fn taker(&self, _key: u64) -> Arc<dyn Snapshots> {
        match *self {}
    }

    pub async fn take_for(&self, _head: &Head, _until: Option<u64>) -> Result<Option<String>> {
        match *self {}
    }

    pub async fn undo(&self, _folder: PathBuf, _spans: &[(String, String)]) -> Result<Rewind> {
        match *self {}
    }

    pub async fn write_out(&self, _snapshot: &str, _folder: PathBuf) -> Result<Vec<SkippedFile>> {
        match *self {}
    }

    pub async fn collect(&self, _sessions: Arc<dyn Store>) -> Result<()> {
        match *self {}
    }
}
