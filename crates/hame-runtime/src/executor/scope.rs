//! What the executor knows of a session beyond what its tools and hooks may know: the whole agent, and its tools.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use hame_core::machine::Transcript;

use super::hooks::Hooks;
use crate::agent::assembly::Assembly;
use crate::agent::toolbox::Toolbox;
use crate::workspace::scope::SessionScope;
use crate::workspace::shell::ScriptGate;
use crate::{Context, Result};

pub(crate) struct Scope {
    pub agent: Arc<Assembly>,
    pub(super) toolbox: tokio::sync::Mutex<Option<Arc<Toolbox>>>,
    /// The toolbox that the hooks were last shown, and what they left of it.
    pub(super) chosen_tools: std::sync::Mutex<Option<(Arc<Toolbox>, Arc<Toolbox>)>>,
    pub(super) shared: Arc<SessionScope>,
}

impl Deref for Scope {
    type Target = SessionScope;

    fn deref(&self) -> &SessionScope {
        &self.shared
    }
}

impl Scope {
    #[cfg(feature = "traces")]
    pub async fn knows_tool(&self, name: &str) -> bool {
        self.toolbox.lock().await.as_ref().is_some_and(|toolbox| toolbox.find(None, name).is_some())
    }

    /// The tools that the hooks let this session have.
    pub async fn toolbox(&self, context: &WorkContext) -> Result<Arc<Toolbox>> {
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
        let fresh = Box::pin(Toolbox::gather(&self.agent, context)).await?;
        let known = |notice: &&String| toolbox.as_ref().is_some_and(|old| old.notices.contains(notice));
        fresh.notices.iter().filter(|notice| !known(notice)).for_each(|notice| context.notice(notice));
        Ok(Arc::clone(toolbox.insert(fresh)))
    }
}

/// The context of one piece of the executor's work. Tools and hooks get only its public part.
#[derive(Clone)]
pub(crate) struct WorkContext {
    pub scope: Arc<Scope>,
    pub public: Context,
}

impl Deref for WorkContext {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.public
    }
}

impl WorkContext {
    pub fn for_call(self, id: &str, timeout: Option<Duration>, transcript: Transcript) -> Self {
        Self { public: self.public.for_call(id, timeout, transcript), ..self }
    }

    pub fn for_script(self) -> Self {
        Self { public: self.public.for_script(), ..self }
    }

    pub fn with_script_gate(self, gate: Arc<dyn ScriptGate>) -> Self {
        Self { public: self.public.with_script_gate(gate), ..self }
    }
}
