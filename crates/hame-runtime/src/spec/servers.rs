//! The keys of MCP servers and Studio Connectors.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use hame_sandbox::Grants;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Seconds;
use super::commands::current_folder;

/// An MCP server, with either `url` or `command`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct McpSpec {
    /// The address of a remote server.
    pub(crate) url: Option<String>,
    /// For each header, the variable that holds its whole value.
    pub(crate) auth_header_env_vars: BTreeMap<String, String>,
    /// The OAuth client that you registered, for a server that takes no registration from hame.
    pub(crate) oauth_client_id: Option<String>,
    /// The variable that holds that client's secret.
    pub(crate) oauth_client_secret_env: Option<String>,
    /// The port in that client's redirect address.
    #[schemars(range(min = 1))]
    pub(crate) oauth_port: Option<u16>,
    /// The program and arguments of a local server.
    #[schemars(length(min = 1))]
    pub(crate) command: Option<Vec<String>>,
    /// Whether the command runs in the sandbox. Default: on the host.
    pub(crate) sandboxed: bool,
    #[serde(flatten)]
    pub(crate) grants: Grants,
    #[serde(flatten)]
    pub(crate) settings: ServerSettings,
    #[serde(skip)]
    pub(crate) host_folder: Option<PathBuf>,
    /// Variables that the program gives a command on the host.
    #[serde(skip)]
    #[cfg_attr(not(feature = "mcp"), allow(dead_code))]
    pub(crate) env_values: BTreeMap<String, String>,
}

#[cfg_attr(not(feature = "mcp"), allow(dead_code))]
impl McpSpec {
    pub(crate) fn url(&self) -> &str {
        self.url.as_deref().unwrap_or_default()
    }

    pub(crate) fn command(&self) -> &[String] {
        self.command.as_deref().unwrap_or_default()
    }

    /// Where its command starts on the host.
    pub(crate) fn folder(&self) -> PathBuf {
        self.host_folder.clone().unwrap_or_else(current_folder)
    }
}

impl fmt::Debug for McpSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Some services put a key in the URL.
        let mut fields = f.debug_struct("McpSpec");
        fields.field("command", &self.command).field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// What every kind of server can be told.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ServerSettings {
    /// Whether to answer its forms with their own defaults. Otherwise all are declined.
    pub accept_defaults: bool,
    /// Whether to go on without it if it cannot be reached.
    pub optional: bool,
    /// Globs for the tools to offer. Default: all.
    pub tools: Option<Vec<String>>,
    /// How long a call may take. Default: `limits.tool_seconds`.
    pub seconds: Option<Seconds>,
}

/// One builder method for each key of the [`ServerSettings`] in this field.
macro_rules! server_builder_methods {
    ($($field:ident).+) => {
        /// Goes on without it, with a notice, if it cannot be reached. Otherwise the turn fails.
        pub fn optional(mut self) -> Self {
            self.$($field).+.optional = true;
            self
        }

        /// Offers only the tools whose names match one of these globs.
        pub fn tools(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.$($field).+.tools = Some(globs.into_iter().map(Into::into).collect());
            self
        }

        /// Sets how long a call may take, in place of the agent's limit.
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self.$($field).+.seconds = Some($crate::spec::Seconds(timeout));
            self
        }

        /// Answers a form that the server sends in mid-call with the form's own defaults, if they fill it.
        /// Otherwise every form is declined.
        pub fn accept_defaults(mut self) -> Self {
            self.$($field).+.accept_defaults = true;
            self
        }
    };
}
#[cfg(feature = "mcp")]
pub(crate) use server_builder_methods;

/// A Mistral Studio Connector, reached with `MISTRAL_API_KEY`. A plain name turns into one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Connector {
    /// Its name or id.
    #[schemars(length(min = 1))]
    pub(crate) name: String,
    /// Which of the credentials that Studio holds for it to use.
    pub(crate) credentials_name: Option<String>,
    #[serde(flatten)]
    pub(crate) settings: ServerSettings,
}

impl Connector {
    /// The connector of this name or id.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), credentials_name: None, settings: ServerSettings::default() }
    }

    /// Chooses among the credentials that Studio holds for it.
    pub fn credentials_name(mut self, name: impl Into<String>) -> Self {
        self.credentials_name = Some(name.into());
        self
    }

    server_builder_methods!(settings);
}

impl From<&str> for Connector {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Connector {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum ConnectorEntry {
    /// A connector's name or id.
    Name(#[schemars(length(min = 1))] String),
    Table(Connector),
}

impl ConnectorEntry {
    pub fn connector(&self) -> Connector {
        match self {
            Self::Name(name) => Connector::new(name),
            Self::Table(connector) => connector.clone(),
        }
    }
}
