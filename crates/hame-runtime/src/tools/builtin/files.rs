//! The sandbox's files, with errors that tell the model what would work.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use hame_core::{nearest, size};
use hame_sandbox::Workspace;
use similar::TextDiff;

use crate::Context;

/// The most that a file tool reads of one file.
pub(super) const MAX_FILE: usize = 64 << 20;
/// After this long, a diff settles for more changed lines than it needs.
const DIFF_TIME: Duration = Duration::from_secs(1);
/// How long a change waits for its turn, and how often it looks.
const LOCK_TIME: Duration = Duration::from_secs(20);
const LOCK_POLL: Duration = Duration::from_millis(5);

/// One path in the session's sandbox, as the model gave it.
pub(super) struct Target<'a> {
    pub workspace: Arc<dyn Workspace>,
    pub path: &'a Path,
}

impl<'a> Target<'a> {
    pub async fn new(context: &Context, path: &'a str) -> anyhow::Result<Self> {
        ensure!(!path.is_empty(), "the path is empty; give one relative to the workspace's root");
        ensure!(
            path != "~" && !path.starts_with("~/"),
            "`~` is not expanded here; give a path relative to the workspace's root, or an absolute one"
        );
        Ok(Self { workspace: context.workspace().await?, path: Path::new(path) })
    }

    /// The file's bytes: one more than [`MAX_FILE`] if it is larger than that.
    pub async fn read(&self) -> anyhow::Result<Vec<u8>> {
        match self.workspace.read(self.path, MAX_FILE + 1).await {
            Ok(bytes) => Ok(bytes),
            Err(error) => Err(self.explain("read", error).await),
        }
    }

    pub async fn write(&self, bytes: &[u8]) -> anyhow::Result<()> {
        match self.workspace.write(self.path, bytes).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.explain("write", error).await),
        }
    }

    /// One name for the file, however it was reached. Inside the workspace it is the same on every durable worker.
    pub async fn name(&self) -> String {
        let resolved = self.workspace.resolve(self.path).await.unwrap_or_else(|_| self.path.into());
        resolved.strip_prefix(self.workspace.root()).unwrap_or(&resolved).to_string_lossy().into()
    }

    /// Waits until no file tool of any session on this machine is changing a file in the same folder, and keeps them
    /// waiting until the result is dropped. Otherwise two could read the same text, and one's change would be lost.
    ///
    /// The lock is on the folder, since writing replaces the file. Where there can be none, the tool goes without.
    pub async fn lock(&self, context: &Context) -> anyhow::Result<Option<File>> {
        let Some(workspace) = context.scope.folder() else { return Ok(None) };
        let path = workspace.join(self.name().await);
        // The dot makes it fail for anything but a folder, such as a FIFO, which would never open.
        let Some(folder) = path.ancestors().skip(1).find_map(|folder| File::open(folder.join(".")).ok()) else {
            return Ok(None);
        };
        let began = Instant::now();
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(Some(folder)),
                Err(TryLockError::Error(_)) => return Ok(None),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
            }
            ensure!(
                began.elapsed() < LOCK_TIME,
                "another program has locked the folder of {}; nothing was changed",
                self.path.display()
            );
        }
    }

    pub async fn is_outside(&self) -> bool {
        self.workspace.resolve(self.path).await.is_ok_and(|resolved| !resolved.starts_with(self.workspace.root()))
    }

    pub fn too_large(&self) -> anyhow::Error {
        let limit = size::describe(MAX_FILE);
        anyhow!("{} is too large: the file tools change files of up to {limit}; use the shell", self.path.display())
    }

    pub async fn explain(&self, verb: &str, error: io::Error) -> anyhow::Error {
        let (path, root) = (self.path.display(), self.workspace.root());
        let advice = match error.kind() {
            ErrorKind::IsADirectory => return anyhow!("{path} is a folder; list_files shows what it holds"),
            _ if self.is_outside().await => format!("it lies outside the workspace, {}", root.display()),
            ErrorKind::NotFound => match self.nearest_path().await {
                Some(near) => format!("did you mean {near}?"),
                None => "list_files with a glob finds a file by its name".into(),
            },
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy => {
                "its mode or the sandbox protects it".into()
            }
            _ => return anyhow!("cannot {verb} {path}: {error}"),
        };
        anyhow!("cannot {verb} {path}: {error}; {advice}")
    }

    /// The likeliest spelling of the first part of the path that does not exist.
    async fn nearest_path(&self) -> Option<String> {
        for missing in self.path.ancestors().take(16) {
            let folder = missing.parent()?;
            let Ok(entries) = self.workspace.list(&self.workspace.root().join(folder)).await else { continue };
            let name = missing.file_name()?.to_str()?;
            let near = nearest(name, entries.iter().filter_map(|entry| entry.name.to_str()))?;
            return (near != name).then(|| folder.join(near).display().to_string());
        }
        None
    }
}

/// A unified diff, for the person who is asked to approve a change.
pub(super) async fn diff(path: String, before: String, after: String) -> Option<String> {
    let compare = move || {
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(before.as_str(), after.as_str());
        diff.unified_diff().header(&path, &path).to_string()
    };
    tokio::task::spawn_blocking(compare).await.ok().filter(|diff| !diff.is_empty())
}
