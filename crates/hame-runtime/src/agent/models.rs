//! The models that an agent can ask: its own, its fallbacks, and those of its subagents.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use hame_core::machine::Spent;
use hame_core::message::Usage;
use hame_models::{Model, Rates};

use crate::spec::{AgentSpec, ModelSpec, Subagent};
use crate::{Error, Result};

/// The most that a context grows by default. Past it, each step costs much and models grow worse.
const DEFAULT_CONTEXT_TOKENS: u64 = 200_000;

pub(crate) struct Models {
    /// The agent's own, and then its fallbacks. It is never empty.
    own: Vec<Choice>,
    /// By the subagent's name. Such a model has no fallback, since it may have been chosen to keep data at home.
    of_subagents: BTreeMap<String, Choice>,
}

/// One model, with its settings.
pub(crate) struct Choice {
    pub spec: ModelSpec,
    pub rates: Option<Rates>,
    known_context_tokens: Option<u64>,
    /// Opened on first use, since listing tools, replaying and a durable client need no key.
    model: OnceLock<Arc<dyn Model>>,
}

impl Models {
    pub fn new(agent: &AgentSpec, subagents: &[Subagent]) -> Self {
        let own = std::iter::once(&agent.model).chain(&agent.fallback).cloned().map(Choice::new).collect();
        let mut of_subagents = BTreeMap::new();
        for subagent in subagents.iter().filter(|subagent| subagent.model.is_set()) {
            of_subagents.insert(subagent.name.clone(), Choice::new(subagent.model.reached_like(&agent.model)));
        }
        Self { own, of_subagents }
    }

    /// The models that the agent, or this subagent of it, tries in order. There is at least one.
    pub fn of(&self, subagent: Option<&str>) -> &[Choice] {
        subagent.and_then(|name| self.of_subagents.get(name)).map_or(&self.own, std::slice::from_ref)
    }

    pub fn first(&self) -> &Choice {
        &self.own[0]
    }

    pub fn all(&self) -> impl Iterator<Item = &Choice> {
        self.own.iter().chain(self.of_subagents.values())
    }
}

impl Choice {
    fn new(spec: ModelSpec) -> Self {
        let known_context_tokens = spec.known().map(|known| known.context_tokens);
        Self { rates: spec.rates(), known_context_tokens, spec, model: OnceLock::new() }
    }

    /// Its name in records, such as `mistral/mistral-large-4`.
    pub fn name(&self) -> &str {
        self.model.get().map_or(self.spec.name(), |model| model.name())
    }

    pub fn open(&self) -> Result<&Arc<dyn Model>> {
        if let Some(model) = self.model.get() {
            return Ok(model);
        }
        let model = self.spec.open().map_err(|error| Error::config(error.message))?;
        Ok(self.model.get_or_init(|| model))
    }

    /// The size at which its context is compacted, beside any limit of the user's.
    pub fn context_tokens(&self, has_limit: bool) -> Option<u64> {
        let told = self.model.get().and_then(|model| model.context_tokens());
        if has_limit {
            return told;
        }
        told.or(self.known_context_tokens).map(|window| window.min(DEFAULT_CONTEXT_TOKENS))
    }

    pub fn spent(&self, usage: Usage) -> Spent {
        Spent { usage, nano_usd: self.rates.map_or(0, |rates| rates.nano_usd(usage)), unpriced: self.rates.is_none() }
    }
}
