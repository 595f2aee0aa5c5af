//! The keys of a harness, with those of subagents and skills.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hame_core::rules::Permissions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{CommandHook, CommandTool, ConnectorEntry, McpSpec, ModelSpec, SandboxSpec, strings};

/// The parts of a harness that are data. Code can add functions beside them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct HarnessSpec {
    /// Mistral Studio Connectors, by name.
    pub connectors: Vec<ConnectorEntry>,
    /// Skills, folders of skills, and registry skills.
    pub skills: Vec<SkillSpec>,
    /// Where commands run. Without this table there is no shell and no file tool.
    pub sandbox: Option<SandboxSpec>,
    /// Which calls run. Deny beats ask beats allow beats the default.
    pub permissions: Permissions,
    /// Commands as tools, by name.
    pub tools: BTreeMap<String, CommandTool>,
    /// MCP servers, by name.
    pub mcp: BTreeMap<String, McpSpec>,
    /// Commands that run at set points of a turn, in this order.
    pub hooks: Vec<CommandHook>,
    /// Subagents, by name. Each is a tool that takes a task.
    pub subagents: BTreeMap<String, Subagent>,
}

impl HarnessSpec {
    /// Whether the model gets any tool that can do something.
    #[cfg(feature = "config")]
    pub fn offers_tools(&self) -> bool {
        let has_built_in = self.sandbox.as_ref().is_some_and(|sandbox| sandbox.access != hame_sandbox::Access::None);
        let others = [self.tools.len(), self.mcp.len(), self.connectors.len(), self.skills.len(), self.subagents.len()];
        has_built_in || others.iter().any(|count| *count > 0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum SkillSpec {
    /// A skill's folder, or a folder of skills.
    Local(#[serde(serialize_with = "lossy")] PathBuf),
    /// A skill in Mistral's registry.
    Registry {
        /// Its id.
        #[schemars(length(min = 1))]
        id: String,
        /// Default: the latest.
        #[schemars(range(max = u32::MAX))]
        version: Option<u32>,
    },
}

/// A path need not be UTF-8, and is written out only to be checked.
fn lossy<S: Serializer>(path: &std::path::Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// An agent that the model can hand a task to. It has a context of its own, and may have a model of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Subagent {
    #[serde(skip)]
    pub(crate) name: String,
    /// What it is for, for the model.
    pub(crate) description: String,
    /// Its system prompt.
    pub(crate) instructions: String,
    /// Globs for the tools that it gets. Default: all, but for other subagents.
    pub(crate) tools: Option<Vec<String>>,
    #[serde(flatten)]
    pub(crate) model: ModelSpec,
}

impl Subagent {
    /// A subagent that has all of the harness's tools, but for other subagents.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self { name: name.into(), description: description.into(), ..Self::default() }
    }

    /// Sets the name by which the model calls it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets its instructions, which stand in place of the agent's.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.instructions = instructions.into();
        self
    }

    /// Gives it a model of its own, with no fallback. One of the agent's provider that has no address, key or header
    /// uses the agent's.
    pub fn model(mut self, model: impl Into<ModelSpec>) -> Self {
        self.model = model.into();
        self
    }

    /// Gives it only the tools whose names match one of these globs.
    pub fn tools(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tools = Some(strings(globs));
        self
    }
}
