//! What every [`Context`] of one session shares: its ids, secrets, records and sandboxes.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hame_core::rules::Rules;
use hame_sandbox::{Sandbox, Traits};
use serde_json::Value;

use crate::Limits;
use crate::records::Records;
use crate::text::redact::Secrets;
use crate::workspace::context::Deps;
use crate::workspace::folders::state_folder;
use crate::workspace::program::Demands;
use crate::workspace::sandboxes::Sandboxes;
use crate::workspace::secrets::WorkspaceSecrets;
use crate::workspace::shell::Shell;
use crate::workspace::snapshots::Tracker;
use crate::{Context, Result, real};

/// Gives the folders that a sandbox must show read-only, such as those of skills.
pub(crate) type ReadableFolders = dyn Fn(Context) -> BoxFuture<'static, Result<Vec<PathBuf>>> + Send + Sync;

/// What a running call may know of its agent. It has no model, tool or hook.
pub(crate) struct AgentScope {
    pub limits: Limits,
    pub rules: Arc<Rules>,
    pub secrets: Arc<Secrets>,
    /// The harness's live objects.
    pub state: Deps,
    /// What starts a sandbox, and what is known of one before it starts.
    pub sandbox_kind: Option<Arc<dyn Sandbox>>,
    pub sandbox: Option<Traits>,
    pub readable: Box<ReadableFolders>,
    pub protected: Vec<PathBuf>,
    pub demands: Vec<Demands>,
    pub is_read_only: bool,
    pub has_throwaway_workspace: bool,
    pub start_folder: Option<PathBuf>,
    pub store_folder: Option<PathBuf>,
}

pub(crate) struct SessionScope {
    pub agent: Arc<AgentScope>,
    pub session: String,
    pub context: Value,
    pub deps: Deps,
    /// What the harness's functions have made for this session.
    pub made_deps: std::sync::Mutex<Deps>,
    pub owner: Option<String>,
    /// Set when a function starts that a cancel lets finish.
    pub must_finish: std::sync::atomic::AtomicBool,
    pub records: Arc<Records>,
    /// On a worker, the rules of the session's client, which hold beside the agent's.
    pub client_rules: Option<Rules>,
    /// Before `sandboxes`, so that its jobs are dropped before their sandbox is.
    pub shell: Shell,
    pub sandboxes: Sandboxes,
    #[cfg(feature = "sandbox")]
    pub seen_files: super::seen_files::SeenFiles,
    pub tracker: Tracker,
    pub secrets: Arc<WorkspaceSecrets>,
    pub folder: Option<PathBuf>,
}

impl SessionScope {
    /// Every set of rules that holds.
    pub fn rules(&self) -> impl Iterator<Item = &Rules> {
        [&*self.agent.rules].into_iter().chain(&self.client_rules)
    }

    /// The folder on this machine that holds the workspace's files.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref().or(self.agent.sandbox.as_ref()?.folder.as_deref())
    }

    /// `text` without the agent's secrets and the workspace's.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.agent.secrets.redact(text);
        match self.secrets.redact(&text) {
            Cow::Owned(redacted) => redacted.into(),
            Cow::Borrowed(_) => text,
        }
    }

    /// Looks for secrets in the workspace's files.
    pub async fn find_secrets(&self) {
        if let Some(folder) = self.folder() {
            self.secrets.refresh(folder).await;
        }
    }

    /// Leaves out what is hidden, and each file that holds a secret.
    #[cfg(feature = "store")]
    pub fn snapshot_options(&self) -> hame_snapshot::Options {
        hame_snapshot::Options::new().hide(self.hidden()).secrets(self.agent.secrets.values().clone())
    }

    /// The paths that no snapshot may hold: the sandbox's hidden paths, and hame's own state.
    pub fn hidden(&self) -> Vec<PathBuf> {
        let configured = self.agent.sandbox.as_ref().map_or(&[][..], |sandbox| &sandbox.hidden);
        configured.iter().cloned().chain(self.in_copy(configured)).chain(self.state_folders()).collect()
    }

    /// Where those of `paths` that are in the configured workspace lie in the private copy, if there is one.
    pub fn in_copy(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let original = self.agent.sandbox.as_ref().and_then(|sandbox| sandbox.folder.as_deref());
        let Some((original, copy)) = original.zip(self.folder.as_deref()) else { return Vec::new() };
        let inside = |path: &PathBuf| {
            let plain = path.strip_prefix(original).ok().map(Path::to_owned);
            plain.or_else(|| Some(real(path).strip_prefix(real(original)).ok()?.to_owned()))
        };
        paths.iter().filter(|path| path.is_absolute()).filter_map(inside).map(|path| copy.join(path)).collect()
    }

    pub fn state_folders(&self) -> impl Iterator<Item = PathBuf> {
        state_folder().ok().into_iter().chain(self.agent.store_folder.clone())
    }
}
