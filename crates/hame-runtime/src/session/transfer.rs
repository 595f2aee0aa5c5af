//! A program's own reading and writing of a session's files: through a local sandbox, or in a durable snapshot.

use std::io;
use std::path::{Path, PathBuf};

use hame_core::size;
use hame_sandbox::Workspace;
use hame_store::Head;

use super::Session;
use super::claim::{Claim, CommitOptions};
use super::host::Change;
use crate::workspace::snapshots::SnapshotReader;
use crate::{Error, ErrorKind, Result};

const LARGEST_FILE: usize = 256 << 20;

impl Session {
    /// A file of its workspace, of up to 256 MB. A path or a link that leads out of the workspace is refused, and a
    /// missing file is [`ErrorKind::NotFound`]. In a durable session no link is followed.
    pub async fn read_file(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let path = path.as_ref();
        let content = if self.0.store.is_durable() {
            let (snapshots, snapshot) = self.durable_files(&self.head().await?).await?;
            let found = snapshots.read_file(&snapshot, path, LARGEST_FILE).await?;
            found.ok_or_else(|| file_error(path, io::ErrorKind::NotFound.into()))?
        } else {
            let workspace = self.sandbox().await?;
            let real = inside(&*workspace, path).await?;
            workspace.read(&real, LARGEST_FILE + 1).await.map_err(|error| file_error(path, error))?
        };
        check_size(path, &content)?;
        Ok(content)
    }

    /// Replaces or creates a file in its workspace, and makes its folders. The limits are those of
    /// [`read_file`](Self::read_file). A durable session takes none while a turn runs, and none that holds a secret.
    pub async fn write_file(&self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> Result<()> {
        let (path, content) = (path.as_ref(), content.into());
        check_size(path, &content)?;
        if !self.0.store.is_durable() {
            let workspace = self.sandbox().await?;
            let real = inside(&*workspace, path).await?;
            return workspace.write(&real, &content).await.map_err(|error| file_error(path, error));
        }
        let text = String::from_utf8_lossy(&content);
        if self.0.agent.assembly()?.secrets.redact(&text) != text {
            return Err(Error::new(ErrorKind::Refused, format!("{path:?} holds a secret, which no shared store may")));
        }
        let mut claim = Claim::take(self.0.store.host(), self.id(), Change::State).await?;
        let (snapshots, snapshot) = self.durable_files(claim.head()).await?;
        let written = snapshots.with_file(&snapshot, path, content).await?;
        if !has_own_files(claim.head()) {
            claim.state().uploaded = Some(snapshot);
        }
        claim.state().has_written_files = true;
        commit_files(claim, written).await
    }

    /// Gives a durable session that has begun what is new in the folder that this handle names.
    pub(super) async fn upload_changes(&self) -> Result<()> {
        if !self.0.store.is_durable() || self.0.given.folder.is_none() {
            return Ok(());
        }
        let host = self.0.store.host();
        let head = self.head().await?;
        if !has_own_files(&head) || head.state.files.is_none() {
            return Ok(());
        }
        let Some(upload) = host.upload(self, &head).await? else { return Ok(()) };
        // With nothing new, the session can be opened while a turn runs.
        if self.merged(&head, &upload).await?.is_none() {
            return Ok(());
        }
        let mut claim = Claim::take(host, self.id(), Change::State).await?;
        let Some(files) = self.merged(claim.head(), &upload).await? else { return Ok(()) };
        claim.state().uploaded = Some(upload);
        commit_files(claim, files).await
    }

    /// The session's snapshot with what is new in `upload`, unless nothing is.
    async fn merged(&self, head: &Head, upload: &str) -> Result<Option<String>> {
        let (snapshots, snapshot) = self.durable_files(head).await?;
        let merged = snapshots.with_upload(&snapshot, head.state.uploaded.as_deref(), upload).await?;
        Ok((merged != snapshot).then_some(merged))
    }

    /// A durable session's snapshot. One that has none of its own yet gets one of its folder.
    async fn durable_files(&self, head: &Head) -> Result<(SnapshotReader, String)> {
        let host = self.0.store.host();
        let snapshot = if has_own_files(head) { head.state.files.clone() } else { host.upload(self, head).await? };
        let problem = || format!("session {} has no files that hame keeps: its sandbox has no folder", self.id());
        host.snapshots(head).await?.zip(snapshot).ok_or_else(|| Error::new(ErrorKind::Refused, problem()))
    }
}

fn has_own_files(head: &Head) -> bool {
    head.state.has_written_files || head.state.machine.turns() > 0
}

async fn commit_files(mut claim: Claim, snapshot: String) -> Result<()> {
    claim.state().files = Some(snapshot);
    claim.commit(&claim.records(), CommitOptions::default()).await?;
    claim.release().await;
    Ok(())
}

/// Where `path` leads, if that is in the workspace. A sandbox can read more than that, such as the system's files.
async fn inside(workspace: &dyn Workspace, path: &Path) -> Result<PathBuf> {
    let root = workspace.resolve(workspace.root()).await.map_err(|error| file_error(path, error))?;
    let real = workspace.resolve(path).await.map_err(|error| file_error(path, error))?;
    if !real.starts_with(root) {
        return Err(Error::new(ErrorKind::Refused, format!("{path:?} leads out of the workspace")));
    }
    Ok(real)
}

fn check_size(path: &Path, content: &[u8]) -> Result<()> {
    if content.len() > LARGEST_FILE {
        return Err(Error::config(format!("{path:?} is over the limit of {}", size::describe(LARGEST_FILE))));
    }
    Ok(())
}

fn file_error(path: &Path, error: io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Failed };
    Error::new(kind, format!("{path:?}: {error}"))
}
