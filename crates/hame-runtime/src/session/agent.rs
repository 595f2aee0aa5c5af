//! The methods by which an agent begins and finds its sessions.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use hame_core::Prompt;

use crate::agent::StoreSlot;
use crate::{Agent, Result, Run, SessionBuilder, SessionFilter, SessionInfo, Store};

impl Agent {
    /// Sets where sessions are kept, and so where they run. The default is memory.
    pub fn store(self, store: Store) -> Self {
        let folder = store.folder().map(Path::to_owned);
        let store: Box<dyn Any + Send + Sync> = Box::new(store);
        self.change(|agent| agent.store = StoreSlot { store: Arc::new(store.into()), folder, is_given: true })
    }

    /// Runs one turn in a new session. Unless the agent was given a store, that session is kept only if it waits
    /// for an approval.
    pub fn run(&self, prompt: impl Into<Prompt>) -> Run {
        self.session().unchecked_for_one_turn().run(prompt)
    }

    /// Begins a session, or opens one again.
    pub fn session(&self) -> SessionBuilder {
        SessionBuilder::new(self.clone())
    }

    /// The stored sessions that pass a [`SessionFilter`] or have a status, or with `None` all of them; the latest first.
    pub async fn sessions(&self, filter: impl Into<SessionFilter>) -> Result<Vec<SessionInfo>> {
        self.session_store().sessions(filter.into().agent(&self.definition.spec.name)).await
    }

    /// Where its sessions are kept.
    pub fn session_store(&self) -> &Store {
        let store = self.definition.store.store.get_or_init(|| Box::new(Store::memory()));
        store.downcast_ref().expect("only this module fills the slot")
    }
}
