//! The keys above the first table, with `[limits]` and `[price]`.

use hame_models::Endpoint;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Limits, Price};

/// An agent's own keys: all but those of its harness.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct AgentSpec {
    /// The agent's name in traces, and its durable task queue.
    #[schemars(length(min = 1))]
    pub(crate) name: String,
    /// PROVIDER/NAME, such as "mistral/mistral-medium-3-5". Default: that of the first provider whose key is set.
    #[schemars(length(min = 1))]
    pub(crate) model: Option<String>,
    /// Where the provider's API is.
    pub(crate) base_url: Option<String>,
    /// The name of the environment variable that holds the key.
    pub(crate) api_key_env: Option<String>,
    /// The system prompt.
    pub(crate) instructions: String,
    /// With a sandbox, tell the model its folder, system, date, network and time limits.
    pub(crate) briefing: bool,
    /// Give the model the AGENTS.md files that apply.
    pub(crate) agents_md: bool,
    /// Sent only when set.
    #[schemars(range(min = 0))]
    pub(crate) temperature: Option<f64>,
    /// Sent only when set, such as "high".
    #[schemars(length(min = 1))]
    pub(crate) reasoning_effort: Option<String>,
    /// A JSON Schema file. The answer must be JSON that fits it.
    // A file names the schema's file, and loading it puts the schema itself here.
    #[serde(skip_serializing)]
    #[schemars(with = "Option<String>", length(min = 1))]
    pub(crate) output_schema: Option<Value>,
    pub(crate) limits: Limits,
    pub(crate) price: Option<Price>,
}

impl Default for AgentSpec {
    fn default() -> Self {
        Self {
            name: "hame".into(),
            model: None,
            base_url: None,
            api_key_env: None,
            instructions: String::new(),
            briefing: true,
            agents_md: true,
            temperature: None,
            reasoning_effort: None,
            output_schema: None,
            limits: Limits::default(),
            price: None,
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
        self.model.as_deref()
    }

    /// The schema that answers must fit.
    pub fn output_schema(&self) -> Option<&Value> {
        self.output_schema.as_ref()
    }

    /// Where a turn stops.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        Endpoint { base_url: self.base_url.clone(), api_key_env: self.api_key_env.clone() }
    }
}
