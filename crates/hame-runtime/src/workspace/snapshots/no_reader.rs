//! Stands in for the reader when the `store` feature is off, and so no session has snapshots.

use std::path::{Path, PathBuf};

use hame_core::Ref;

use super::Span;
use super::report::Diff;
use crate::records::Records;
use crate::{Result, SkippedFile};

#[derive(Clone)]
pub enum SnapshotReader {}

impl SnapshotReader {
    pub async fn changed(&self, _spans: &[Span]) -> Result<Vec<PathBuf>> {
        match *self {}
    }

    pub async fn list_changed(&self, _spans: &[Span], _records: &Records) -> Result<Ref> {
        match *self {}
    }

    pub async fn differing(&self, _before: &str, _after: &str) -> Result<Vec<PathBuf>> {
        match *self {}
    }

    pub(crate) async fn diff(&self, _spans: &[Span], _variables: &[String], _workspace: Option<&Path>) -> Result<Diff> {
        match *self {}
    }

    pub(crate) async fn read_file(&self, _snapshot: &str, _path: &Path, _limit: usize) -> Result<Option<Vec<u8>>> {
        match *self {}
    }

    pub(crate) async fn with_file(&self, _snapshot: &str, _path: &Path, _content: Vec<u8>) -> Result<String> {
        match *self {}
    }

    pub(crate) async fn with_upload(&self, _snapshot: &str, _earlier: Option<&str>, _upload: &str) -> Result<String> {
        match *self {}
    }

    pub async fn write_out(&self, _snapshot: &str, _folder: &Path) -> Result<Vec<SkippedFile>> {
        match *self {}
    }
}
