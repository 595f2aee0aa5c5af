//! What every [`Context`] of one session shares: its agent, records, sandboxes, folder and tools.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hame_core::rules::Rules;
use serde_json::Value;

use super::Toolbox;
use crate::agent::assembly::Assembly;
use crate::hooks::Hooks;
use crate::records::Records;
use crate::tools::context::Deps;
use crate::workspace::sandboxes::Sandboxes;
use crate::workspace::secrets::WorkspaceSecrets;
use crate::workspace::shell::Shell;
use crate::workspace::snapshots::Tracker;
use crate::{Context, Result, real};

pub(crate) struct Scope {
    pub agent: Arc<Assembly>,
    pub session: String,
    pub context: Value,
    pub deps: Deps,
    /// What the harness's functions have made for this session.
    pub made_deps: std::sync::Mutex<Deps>,
    pub owner: Option<String>,
    /// The toolbox that the hooks were last shown, and what they left of it.
    pub(super) chosen_tools: std::sync::Mutex<Option<(Arc<Toolbox>, Arc<Toolbox>)>>,
    /// Set when a function starts that a cancel lets finish.
    pub must_finish: std::sync::atomic::AtomicBool,
    pub records: Arc<Records>,
    /// On a worker, the rules of the session's client, which hold beside the agent's.
    pub client_rules: Option<Rules>,
    /// Before `sandboxes`, so that its jobs are dropped before their sandbox is.
    pub shell: Shell,
    pub sandboxes: Sandboxes,
    #[cfg(feature = "sandbox")]
    pub seen_files: crate::tools::builtin::SeenFiles,
    pub tracker: Tracker,
    pub secrets: Arc<WorkspaceSecrets>,
    pub folder: Option<PathBuf>,
    pub(super) toolbox: tokio::sync::Mutex<Option<Arc<Toolbox>>>,
}

impl Scope {
    /// Every set of rules that holds.
    pub fn rules(&self) -> impl Iterator<Item = &Rules> {
        [&self.agent.rules].into_iter().chain(&self.client_rules)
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
        crate::Store::default_folder().ok().into_iter().chain(self.agent.store.folder().map(Path::to_owned))
    }

    #[cfg(feature = "traces")]
    pub async fn knows_tool(&self, name: &str) -> bool {
        self.toolbox.lock().await.as_ref().is_some_and(|toolbox| toolbox.find(None, name).is_some())
    }

    /// The tools that the hooks let this session have.
    pub async fn toolbox(&self, context: &Context) -> Result<Arc<Toolbox>> {
        let all = self.all_tools(context).await?;
        if self.agent.harness.hooks.is_empty() {
            return Ok(all);
        }
        if let Some((shown, chosen)) = &*crate::lock(&self.chosen_tools)
            && Arc::ptr_eq(shown, &all)
        {
            return Ok(Arc::clone(chosen));
        }
        let names = Box::pin(Hooks(context).offer_tools(all.names(None).map(String::from).collect())).await;
        let chosen = all.narrowed_to(&names.map_err(crate::Error::failed)?);
        *crate::lock(&self.chosen_tools) = Some((all, Arc::clone(&chosen)));
        Ok(chosen)
    }

    pub fn choose_tools_again(&self) {
        *crate::lock(&self.chosen_tools) = None;
    }

    /// The agent's tools. The first call asks the sources, and so does one after a source has changed.
    pub async fn all_tools(&self, context: &Context) -> Result<Arc<Toolbox>> {
        let mut toolbox = self.toolbox.lock().await;
        if let Some(toolbox) = toolbox.as_ref().filter(|toolbox| !toolbox.is_stale()) {
            return Ok(Arc::clone(toolbox));
        }
        let fresh = Box::pin(Toolbox::gather(context)).await?;
        let known = |notice: &&String| toolbox.as_ref().is_some_and(|old| old.notices.contains(notice));
        fresh.notices.iter().filter(|notice| !known(notice)).for_each(|notice| context.notice(notice));
        Ok(Arc::clone(toolbox.insert(fresh)))
    }
}
