//! The builders that describe an MCP server.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::Context;
use crate::spec::{Connector, McpSpec, ServerSettings, server_builder_methods};

pub(super) type Headers = Vec<(String, String)>;
type HeaderFn = dyn Fn(Context) -> BoxFuture<'static, anyhow::Result<Headers>> + Send + Sync;

/// Any MCP server: what a [`RemoteMcp`] or a [`LocalMcp`] turns into.
#[derive(Clone, Debug)]
pub struct Mcp(pub(super) Kind);

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Remote(RemoteMcp),
    Local(LocalMcp),
    Connector(Connector),
}

impl Kind {
    pub fn settings(&self) -> &ServerSettings {
        match self {
            Self::Remote(RemoteMcp { spec, .. }) | Self::Local(LocalMcp { spec }) => &spec.settings,
            Self::Connector(connector) => &connector.settings,
        }
    }
}

/// An MCP server that speaks Streamable HTTP. With no `Authorization` header, it gets the tokens of `hame login`.
#[derive(Clone)]
pub struct RemoteMcp {
    pub(super) spec: McpSpec,
    pub(super) header_fn: Option<Arc<HeaderFn>>,
}

impl RemoteMcp {
    /// The server at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        McpSpec { url: Some(url.into()), ..McpSpec::default() }.into()
    }

    /// Sends a header whose whole value is in this environment variable.
    pub fn auth_header_env_var(mut self, header: impl Into<String>, variable: impl Into<String>) -> Self {
        self.spec.auth_header_env_vars.insert(header.into(), variable.into());
        self
    }

    /// Sends headers that depend on the session, such as its user's token. The function is called when a session
    /// connects and before each call. Only sessions with the same headers share a connection.
    pub fn headers<F, H, K, V>(mut self, function: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<H>> + Send + 'static,
        H: IntoIterator<Item = (K, V)>,
        K: Into<String>,
        V: Into<String>,
    {
        self.header_fn = Some(Arc::new(move |context| {
            let headers = function(context);
            Box::pin(async {
                Ok(headers.await?.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
            })
        }));
        self
    }

    /// Signs in as this OAuth client, where the service does not register clients by itself.
    /// It is an id, or the URL of a client metadata document.
    pub fn oauth_client_id(mut self, id: impl Into<String>) -> Self {
        self.spec.oauth_client_id = Some(id.into());
        self
    }

    /// Names the environment variable that holds that client's secret.
    pub fn oauth_client_secret_env(mut self, variable: impl Into<String>) -> Self {
        self.spec.oauth_client_secret_env = Some(variable.into());
        self
    }

    /// Fixes the port in that client's redirect address, `http://127.0.0.1:PORT/callback`.
    pub fn oauth_port(mut self, port: u16) -> Self {
        self.spec.oauth_port = Some(port);
        self
    }

    server_builder_methods!(spec.settings);
}

impl fmt::Debug for RemoteMcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteMcp").field("spec", &self.spec).finish_non_exhaustive()
    }
}

/// An MCP server that is a program, spoken to on its standard input and output. It never outlives hame.
#[derive(Clone, Debug)]
pub struct LocalMcp {
    pub(super) spec: McpSpec,
}

impl LocalMcp {
    /// A server that runs on the host, in the current folder. All of an agent's sessions share one process.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        McpSpec { command: Some(command.into_iter().map(Into::into).collect()), ..McpSpec::default() }.into()
    }

    /// Sets the folder in which it starts on the host.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spec.host_folder = Some(folder.into());
        self
    }

    /// Runs it in each session's sandbox. With variables, a network or secrets of its own, it gets a sandbox of its
    /// own on the same files, so that the shell never has them.
    pub fn sandboxed(mut self) -> Self {
        self.spec.sandboxed = true;
        self
    }

    /// Passes these environment variables in, beside `PATH`, `HOME`, the locale, and those for proxies and CA certificates.
    pub fn env(mut self, variables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.grants.env.extend(variables.into_iter().map(Into::into));
        self
    }

    /// Sets a variable for a server on the host. [`Agent::add_secret`](crate::Agent::add_secret) keeps its value hidden.
    pub fn env_value(mut self, variable: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.env_values.insert(variable.into(), value.into());
        self
    }

    /// Lets a sandboxed server reach these hosts.
    pub fn network(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.grants.network.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// Gives a sandboxed server a placeholder in this variable, which becomes the real value in requests to these hosts.
    pub fn secret(mut self, variable: impl Into<String>, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.grants.secrets.insert(variable.into(), hosts.into_iter().map(Into::into).collect());
        self
    }

    server_builder_methods!(spec.settings);
}

impl From<McpSpec> for RemoteMcp {
    fn from(spec: McpSpec) -> Self {
        Self { spec, header_fn: None }
    }
}

impl From<McpSpec> for LocalMcp {
    fn from(spec: McpSpec) -> Self {
        Self { spec }
    }
}

impl From<McpSpec> for Mcp {
    fn from(spec: McpSpec) -> Self {
        if spec.url.is_some() { RemoteMcp::from(spec).into() } else { LocalMcp::from(spec).into() }
    }
}

impl From<RemoteMcp> for Mcp {
    fn from(server: RemoteMcp) -> Self {
        Self(Kind::Remote(server))
    }
}

impl From<LocalMcp> for Mcp {
    fn from(server: LocalMcp) -> Self {
        Self(Kind::Local(server))
    }
}
