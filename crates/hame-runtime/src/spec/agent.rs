//! The keys above the first table, with `[limits]` and `[[fallback]]`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Limits, ModelSpec};

/// An agent's own keys: all but those of its harness.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct AgentSpec {
    /// The agent's name in traces, and its durable task queue.
    #[schemars(length(min = 1))]
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) model: ModelSpec,
    /// The system prompt.
    pub(crate) instructions: String,
    /// With a sandbox, tell the model its folder, system, date, network and time limits.
    pub(crate) briefing: bool,
    /// Give the model the AGENTS.md files that apply.
    pub(crate) agents_md: bool,
    /// A JSON Schema file. The answer must be JSON that fits it.
    // A file names the schema's file, and loading it puts the schema itself here.
    #[serde(skip_serializing)]
    #[schemars(with = "Option<String>", length(min = 1))]
    pub(crate) output_schema: Option<Value>,
    pub(crate) limits: Limits,
    /// Models to try, in order, when the agent's own fails. Each has a model's keys, and inherits none.
    pub(crate) fallback: Vec<ModelSpec>,
}

impl Default for AgentSpec {
    fn default() -> Self {
        Self {
            name: "hame".into(),
            model: ModelSpec::default(),
            instructions: String::new(),
            briefing: true,
            agents_md: true,
            output_schema: None,
            limits: Limits::default(),
            fallback: Vec::new(),
        }
    }
}

impl AgentSpec {
    /// The agent's name, which is also its durable task queue.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The model's name, unless the agent was given a model of your own.
    pub fn model(&self) -> Option<&str> {
        self.model.name.as_deref()
    }

    /// The model, with its address, key and settings.
    pub fn model_spec(&self) -> &ModelSpec {
        &self.model
    }

    /// The schema that answers must fit.
    pub fn output_schema(&self) -> Option<&Value> {
        self.output_schema.as_ref()
    }

    /// Where a turn stops.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Takes over what data cannot hold, such as a function for a key, for each model that is the same in `old`.
    /// If this names no model, that of `old` stays.
    pub(crate) fn keep_unwritten(&mut self, old: &Self) {
        if self.model.name.is_none() {
            self.model.name.clone_from(&old.model.name);
        }
        let fallbacks = self.fallback.iter_mut().zip(&old.fallback);
        for (new, old) in std::iter::once((&mut self.model, &old.model)).chain(fallbacks) {
            if new.name == old.name {
                new.unwritten = old.unwritten.clone();
            }
        }
    }
}
