//! Stands in for a store's snapshots when the `store` feature is off, and so no store has any.

use std::path::Path;
use std::sync::Arc;

use hame_store::{Head, Store};

use crate::workspace::snapshots::{SnapshotReader, Snapshots, Span};
use crate::{Result, Rewind};

pub(crate) enum LocalSnapshots {}

impl LocalSnapshots {
    pub fn new(_store: Option<&Path>) -> Option<Arc<Self>> {
        None
    }

    pub fn taker(&self, _key: u64) -> Arc<dyn Snapshots> {
        match *self {}
    }

    pub async fn reader(&self) -> Result<SnapshotReader> {
        match *self {}
    }

    pub async fn take_for(&self, _head: &Head, _until: Option<u64>) -> Result<Option<String>> {
        match *self {}
    }

    pub async fn undo(
        &self,
        _head: &Head,
        _spans: &[Span],
        _since: Option<u64>,
        _start: &str,
    ) -> Result<(Rewind, Span)> {
        match *self {}
    }

    pub async fn collect(&self, _sessions: Arc<dyn Store>) -> Result<()> {
        match *self {}
    }
}
