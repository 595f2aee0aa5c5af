//! The keys of tools and hooks that are commands.

use std::path::PathBuf;
use std::time::Duration;

use hame_core::Risk;
use hame_sandbox::Grants;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Seconds, strings};

/// A command as a tool. It reads its arguments as JSON on standard input, and its output is the result.
///
/// With a network, secrets or variables of its own, it runs in a sandbox of its own on the same files, so that the
/// shell never has them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct CommandTool {
    #[serde(skip)]
    pub(crate) name: String,
    /// What it does, for the model.
    #[serde(default)]
    pub(crate) description: String,
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub(crate) command: Vec<String>,
    /// A JSON Schema of its arguments.
    #[serde(default = "no_parameters")]
    #[schemars(with = "Map<String, Value>")]
    pub(crate) parameters: Value,
    /// How much harm it can do. An irreversible tool asks first, unless a rule allows it.
    #[serde(default)]
    pub(crate) risk: Risk,
    /// Whether it runs outside the sandbox. With no sandbox, this must be true.
    #[serde(default)]
    pub(crate) on_host: bool,
    /// How long it may take. Default: `limits.tool_seconds`.
    pub(crate) seconds: Option<Seconds>,
    #[serde(flatten)]
    pub(crate) grants: Grants,
    #[serde(skip, default = "current_folder")]
    pub(crate) host_folder: PathBuf,
    #[serde(skip)]
    pub(crate) is_function: bool,
}

fn no_parameters() -> Value {
    json!({})
}

pub(super) fn current_folder() -> PathBuf {
    ".".into()
}

impl CommandTool {
    /// A tool that runs `command` in the sandbox.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            command: strings(command),
            parameters: no_parameters(),
            risk: Risk::Write,
            on_host: false,
            seconds: None,
            grants: Grants::default(),
            host_folder: current_folder(),
            is_function: false,
        }
    }

    /// Sets the name by which the model calls it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets the JSON Schema of its arguments.
    pub fn parameters(mut self, schema: Value) -> Self {
        self.parameters = schema;
        self
    }

    /// Sets its risk. The default is [`Risk::Write`].
    pub fn risk(mut self, risk: Risk) -> Self {
        self.risk = risk;
        self
    }

    /// Sets how long a call may take, in place of the agent's limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.seconds = Some(Seconds(timeout));
        self
    }

    /// Runs it outside the sandbox, in this folder, with the whole network and environment.
    pub fn on_host(mut self, folder: impl Into<PathBuf>) -> Self {
        self.on_host = true;
        self.host_folder = folder.into();
        self
    }

    /// Has it stand for a function: its standard output alone is the result, and any exit but 0 is a failure.
    pub fn function(mut self) -> Self {
        self.is_function = true;
        self
    }

    /// Lets it reach these hosts.
    pub fn network(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.network.extend(strings(hosts));
        self
    }

    /// Gives it a placeholder in this variable, which becomes the real value in requests to these hosts.
    pub fn secret(mut self, variable: impl Into<String>, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.secrets.insert(variable.into(), strings(hosts));
        self
    }

    /// Passes these environment variables in.
    pub fn env(mut self, variables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.env.extend(strings(variables));
        self
    }
}

/// When a [`CommandHook`] runs. See the methods of [`Hook`](crate::Hook).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum HookEvent {
    PreAgentTurn,
    PreLlmCall,
    PostLlmCall,
    PreToolCall,
    PostToolCall,
    PostAgentTurn,
}

/// A command that reads one JSON object on standard input. Exit 0 goes on, and any other refuses.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandHook {
    /// When it runs.
    pub(crate) on: HookEvent,
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub(crate) command: Vec<String>,
    /// For tool hooks: globs for the tools that it sees. Default: all.
    #[schemars(length(min = 1))]
    pub(crate) tools: Option<Vec<String>>,
    /// Whether it runs outside the sandbox. With no sandbox, this must be true.
    #[serde(default)]
    pub(crate) on_host: bool,
    /// How long it may take. Default: `limits.tool_seconds`.
    pub(crate) seconds: Option<Seconds>,
    #[serde(skip, default = "current_folder")]
    pub(crate) host_folder: PathBuf,
}

impl CommandHook {
    /// A hook that runs `command` in the sandbox at this event.
    pub fn new(on: HookEvent, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let command = strings(command);
        Self { on, command, tools: None, on_host: false, seconds: None, host_folder: current_folder() }
    }

    /// Runs it outside the sandbox, in this folder.
    pub fn on_host(mut self, folder: impl Into<PathBuf>) -> Self {
        self.on_host = true;
        self.host_folder = folder.into();
        self
    }

    /// Runs a tool hook only for the tools whose names match one of these globs.
    pub fn tools(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tools = Some(strings(globs));
        self
    }

    /// Sets how long it may take, in place of the agent's limit for tools.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.seconds = Some(Seconds(timeout));
        self
    }
}
