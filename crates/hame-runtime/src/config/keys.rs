//! The keys of `hame.toml`. The JSON Schema is made from these types, so their comments are what editors show.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::HookEvent;

/// Ten years: more than any real wait, and safe to add to a clock.
const MOST_SECONDS: u64 = 315_360_000;

/// An agent and its harness. Relative paths start at this file's folder, and `~` is the home folder.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "hame.toml")]
pub(super) struct Keys {
    /// The agent's name in traces, and its durable task queue. Default: "hame".
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// PROVIDER/NAME, such as "mistral/mistral-medium-3-5". Default: that of the first provider whose key is set.
    #[schemars(length(min = 1))]
    pub model: Option<String>,
    /// Where the provider's API is.
    pub base_url: Option<String>,
    /// The name of the environment variable that holds the key.
    pub api_key_env: Option<String>,
    /// The system prompt.
    pub instructions: Option<String>,
    /// Sent only when set.
    #[schemars(range(min = 0))]
    pub temperature: Option<f64>,
    /// Sent only when set, such as "high".
    #[schemars(length(min = 1))]
    pub reasoning_effort: Option<String>,
    /// A JSON Schema file. The answer must be JSON that fits it.
    #[schemars(length(min = 1))]
    pub output_schema: Option<String>,
    /// Mistral Studio Connectors, by name.
    #[serde(default)]
    #[schemars(inner(length(min = 1)))]
    pub connectors: Vec<ConnectorKey>,
    /// Skills, folders of skills, and registry skills.
    #[serde(default)]
    pub skills: Vec<SkillKey>,
    #[serde(default)]
    pub limits: LimitKeys,
    pub price: Option<PriceKeys>,
    pub sandbox: Option<SandboxKeys>,
    #[serde(default)]
    pub permissions: PermissionKeys,
    /// Commands as tools, by name.
    #[serde(default)]
    pub tools: BTreeMap<String, ToolKeys>,
    /// MCP servers, by name.
    #[serde(default)]
    pub mcp: BTreeMap<String, McpKeys>,
    /// Commands that run at set points of a turn, in this order.
    #[serde(default)]
    pub hooks: Vec<HookKeys>,
    /// Subagents, by name. Each is a tool that takes a task.
    #[serde(default)]
    pub subagents: BTreeMap<String, SubagentKeys>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(super) enum SkillKey {
    /// A skill's folder, or a folder of skills.
    Folder(String),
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

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum ConnectorKey {
    /// A connector's name or id.
    Name(String),
    Table(ConnectorKeys),
}

/// A connector with settings.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ConnectorKeys {
    /// Its name or id.
    pub name: String,
    /// Which of the credentials that Studio holds for it to use.
    pub credentials_name: Option<String>,
    /// Whether to answer its forms with their own defaults. Otherwise all are declined.
    #[serde(default)]
    pub accept_defaults: bool,
    /// Whether to go on without it if it cannot be reached.
    #[serde(default)]
    pub optional: bool,
    /// Globs for the tools to offer. Default: all.
    pub tools: Option<Vec<String>>,
    /// How long a call may take. Default: `limits.tool_seconds`.
    #[schemars(range(max = MOST_SECONDS), extend("exclusiveMinimum" = 0))]
    pub seconds: Option<f64>,
}

/// When a turn stops. The first four count one turn, subagents included.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LimitKeys {
    /// Model replies. Default: 200.
    #[schemars(range(min = 1))]
    pub steps: Option<u64>,
    /// Input and output tokens together. Default: none.
    #[schemars(range(min = 1))]
    pub tokens: Option<u64>,
    /// Dollars, by the `price` table. Default: none.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub cost_usd: Option<f64>,
    /// Seconds, not counting waits for approval. Default: none.
    #[schemars(range(max = MOST_SECONDS), extend("exclusiveMinimum" = 0))]
    pub seconds: Option<f64>,
    /// Compact before a request would pass this. Default: when the provider refuses one.
    #[schemars(range(min = 1))]
    pub context_tokens: Option<u64>,
    /// How long a tool, hook or MCP call may take. Default: 120.
    #[schemars(range(max = MOST_SECONDS), extend("exclusiveMinimum" = 0))]
    pub tool_seconds: Option<f64>,
    /// What the model sees of one result: its head and its tail. Default: 30000.
    #[schemars(range(min = 1))]
    pub tool_output_bytes: Option<usize>,
}

/// Dollars per million tokens.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PriceKeys {
    /// Input. Default: 0.
    #[schemars(range(min = 0))]
    pub input: Option<f64>,
    /// Input that the provider read from its cache. Default: as `input`.
    #[schemars(range(min = 0))]
    pub cached_input: Option<f64>,
    /// Output. Default: 0.
    #[schemars(range(min = 0))]
    pub output: Option<f64>,
}

/// Where commands run. Without this table there is no shell and no file tool.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SandboxKeys {
    /// Default: "local".
    #[serde(default)]
    pub kind: KindKey,
    /// The image, for `kind = "container"`.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The folder that the agent works in. Default: this file's folder.
    pub workspace: Option<String>,
    /// "full" (the default), "files" (no shell), or "none" (only for your own tools and hooks).
    #[serde(default)]
    pub access: AccessKey,
    /// More paths to read.
    #[serde(default)]
    #[schemars(inner(length(min = 1)))]
    pub read: Vec<String>,
    /// More paths to write.
    #[serde(default)]
    #[schemars(inner(length(min = 1)))]
    pub write: Vec<String>,
    /// Paths that no tool can read, the shell included.
    #[serde(default)]
    #[schemars(inner(length(min = 1)))]
    pub hide: Vec<String>,
    pub network: Option<NetworkKey>,
    /// The variables that are passed in. Nothing else is.
    #[serde(default)]
    pub env: Vec<String>,
    /// For each variable, the hosts that get its value in headers. Inside, it holds a placeholder.
    #[serde(default)]
    pub secrets: BTreeMap<String, Vec<String>>,
    /// A shell line to run once, before the first call.
    pub setup: Option<String>,
    /// How long `setup` may take. Default: 900.
    #[schemars(range(min = 1, max = MOST_SECONDS))]
    pub setup_seconds: Option<u64>,
    /// The most memory, in MB.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub memory_mb: Option<u64>,
    /// The most processes.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub processes: Option<u32>,
    /// Accepts `/` or the home folder as the workspace, which is refused otherwise.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum KindKey {
    #[default]
    Local,
    Container,
    Unconfined,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum AccessKey {
    #[default]
    Full,
    Files,
    None,
}

/// Hosts such as "example.com", "*.github.com" or "db.example.com:8080"; or "open". Default: none.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum NetworkKey {
    Hosts(Vec<String>),
    Open(Open),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Open {
    Open,
}

/// Which calls run. Deny beats ask beats allow beats the default.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PermissionKeys {
    /// For calls that no rule matches. Under "risk", the default, only irreversible tools ask.
    #[serde(default)]
    pub default: DefaultKey,
    /// Rules such as "github__list_*" or "bash(cargo test *)", for calls that run.
    #[serde(default)]
    pub allow: Vec<String>,
    /// Rules for calls that wait for a person.
    #[serde(default)]
    pub ask: Vec<String>,
    /// Rules for calls that are blocked.
    #[serde(default)]
    pub deny: Vec<String>,
    /// Tools whose results are outside text. Once one has answered, guarded tools ask.
    #[serde(default)]
    pub untrusted: Vec<String>,
    /// Tools that ask after untrusted text, even if allowed. Default: every irreversible tool.
    pub guarded: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum DefaultKey {
    #[default]
    Risk,
    Allow,
    Ask,
    Deny,
}

/// A command as a tool: it reads JSON arguments on standard input, and its output is the result.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolKeys {
    /// What it does, for the model.
    pub description: Option<String>,
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// A JSON Schema of its arguments. Default: none.
    pub parameters: Option<Map<String, Value>>,
    /// Default: "write".
    #[serde(default)]
    pub risk: RiskKey,
    /// Whether it runs outside the sandbox. With no sandbox, this must be true.
    #[serde(default)]
    pub on_host: bool,
    /// How long it may take. Default: `limits.tool_seconds`.
    #[schemars(range(max = MOST_SECONDS), extend("exclusiveMinimum" = 0))]
    pub seconds: Option<f64>,
    pub network: Option<NetworkKey>,
    /// Secrets that only this tool gets, each with its hosts.
    #[serde(default)]
    pub secrets: BTreeMap<String, Vec<String>>,
    /// Variables that only this tool gets.
    #[serde(default)]
    pub env: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum RiskKey {
    Read,
    #[default]
    Write,
    Irreversible,
}

/// An MCP server, with either `url` or `command`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct McpKeys {
    /// The address of a remote server.
    pub url: Option<String>,
    /// For each header, the variable that holds its whole value.
    #[serde(default)]
    pub auth_header_env_vars: BTreeMap<String, String>,
    /// The program and arguments of a local server.
    #[schemars(length(min = 1))]
    pub command: Option<Vec<String>>,
    /// Whether the command runs in the sandbox. Default: on the host.
    #[serde(default)]
    pub sandboxed: bool,
    /// Variables passed to the command, beside PATH, HOME and the locale.
    #[serde(default)]
    pub env: Vec<String>,
    pub network: Option<NetworkKey>,
    /// Secrets that only this server gets, each with its hosts. It must be sandboxed.
    #[serde(default)]
    pub secrets: BTreeMap<String, Vec<String>>,
    /// The OAuth client that you registered, for a server that takes no registration from hame.
    pub oauth_client_id: Option<String>,
    /// The variable that holds that client's secret.
    pub oauth_client_secret_env: Option<String>,
    /// The port in that client's redirect address.
    #[schemars(range(min = 1))]
    pub oauth_port: Option<u16>,
    /// Whether to accept a form from the server whose every field has a default. Otherwise all are declined.
    #[serde(default)]
    pub accept_defaults: bool,
    /// Whether to go on without it if it cannot start.
    #[serde(default)]
    pub optional: bool,
    /// Globs for the tools to offer. Default: all.
    pub tools: Option<Vec<String>>,
    /// How long a call may take. Default: `limits.tool_seconds`.
    #[schemars(range(max = MOST_SECONDS), extend("exclusiveMinimum" = 0))]
    pub seconds: Option<f64>,
}

/// A command that reads one JSON object on standard input. Any exit but 0 refuses.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HookKeys {
    /// When it runs.
    pub on: HookEvent,
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// For tool hooks: globs for the tools that it sees. Default: all.
    #[schemars(length(min = 1))]
    pub tools: Option<Vec<String>>,
    /// Whether it runs outside the sandbox. With no sandbox, this must be true.
    #[serde(default)]
    pub on_host: bool,
    /// How long it may take. Default: `limits.tool_seconds`.
    #[schemars(range(max = MOST_SECONDS), extend("exclusiveMinimum" = 0))]
    pub seconds: Option<f64>,
}

/// An agent with a context of its own, under the same sandbox, rules, hooks and budget.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SubagentKeys {
    /// What it is for, for the model.
    pub description: Option<String>,
    /// Its system prompt.
    pub instructions: Option<String>,
    /// Globs for the tools that it gets. Default: all, but for other subagents.
    pub tools: Option<Vec<String>>,
}
