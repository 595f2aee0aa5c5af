//! Stands in for the snapshots of a store on disk when the `store` feature is off, and so no store has any.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Rewind, Row, SkippedFile, Store};
use crate::Result;
use crate::workspace::snapshots::Snapshots;

pub(super) enum Vault {}

impl Vault {
    pub fn taker(&self, _key: u64) -> Arc<dyn Snapshots> {
        match *self {}
    }

    pub async fn take_for(&self, _row: &Row, _until: Option<u64>) -> Result<Option<String>> {
        match *self {}
    }

    pub async fn undo(&self, _folder: PathBuf, _spans: &[(String, String)]) -> Result<Rewind> {
        match *self {}
    }

    pub async fn write_out(&self, _snapshot: &str, _folder: PathBuf) -> Result<Vec<SkippedFile>> {
        match *self {}
    }

    pub async fn collect(&self, _sessions: &Store) -> Result<()> {
        match *self {}
    }
}
