//! The builders that describe an MCP server or a connector.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hame_sandbox::Grants;

use crate::Context;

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

/// What every kind of server can be told.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub optional: bool,
    pub tools: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    pub accept_defaults: bool,
}

impl Kind {
    pub fn settings(&self) -> &Settings {
        let (Self::Remote(RemoteMcp { settings, .. })
        | Self::Local(LocalMcp { settings, .. })
        | Self::Connector(Connector { settings, .. })) = self;
        settings
    }
}

macro_rules! settings {
    () => {
        /// Goes on without it, with a notice, if it cannot be reached. Otherwise the turn fails.
        pub fn optional(mut self) -> Self {
            self.settings.optional = true;
            self
        }

        /// Offers only the tools whose names match one of these globs.
        pub fn tools(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.settings.tools = Some(globs.into_iter().map(Into::into).collect());
            self
        }

        /// Sets how long a call may take, in place of the agent's limit.
        pub fn timeout(mut self, timeout: Duration) -> Self {
            self.settings.timeout = Some(timeout);
            self
        }

        /// Answers a form that the server sends in mid-call with the form's own defaults, if they fill it.
        /// Otherwise every form is declined.
        pub fn accept_defaults(mut self) -> Self {
            self.settings.accept_defaults = true;
            self
        }
    };
}

/// An MCP server that speaks Streamable HTTP. With no `Authorization` header, it gets the tokens of `hame login`.
#[derive(Clone)]
pub struct RemoteMcp {
    pub(super) url: String,
    pub(super) header_variables: BTreeMap<String, String>,
    pub(super) header_fn: Option<Arc<HeaderFn>>,
    pub(super) client_id: Option<String>,
    pub(super) client_secret_variable: Option<String>,
    pub(super) redirect_port: Option<u16>,
    settings: Settings,
}

impl RemoteMcp {
    /// The server at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            header_variables: BTreeMap::new(),
            header_fn: None,
            client_id: None,
            client_secret_variable: None,
            redirect_port: None,
            settings: Settings::default(),
        }
    }

    /// Sends a header whose whole value is in this environment variable.
    pub fn auth_header_env_var(mut self, header: impl Into<String>, variable: impl Into<String>) -> Self {
        self.header_variables.insert(header.into(), variable.into());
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
        self.client_id = Some(id.into());
        self
    }

    /// Names the environment variable that holds that client's secret.
    pub fn oauth_client_secret_env(mut self, variable: impl Into<String>) -> Self {
        self.client_secret_variable = Some(variable.into());
        self
    }

    /// Fixes the port in that client's redirect address, `http://127.0.0.1:PORT/callback`.
    pub fn oauth_port(mut self, port: u16) -> Self {
        self.redirect_port = Some(port);
        self
    }

    settings!();
}

impl fmt::Debug for RemoteMcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Some services put a key in the URL.
        f.debug_struct("RemoteMcp").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// An MCP server that is a program, spoken to on its standard input and output. It never outlives hame.
#[derive(Clone, Debug)]
pub struct LocalMcp {
    pub(super) command: Vec<String>,
    pub(super) folder: PathBuf,
    pub(super) sandboxed: bool,
    pub(super) grants: Grants,
    settings: Settings,
}

impl LocalMcp {
    /// A server that runs on the host, in the current folder. All of an agent's sessions share one process.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let command = command.into_iter().map(Into::into).collect();
        Self { command, folder: ".".into(), sandboxed: false, grants: Grants::default(), settings: Settings::default() }
    }

    /// Sets the folder in which it starts on the host.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = folder.into();
        self
    }

    /// Runs it in each session's sandbox. With variables, a network or secrets of its own, it gets a sandbox of its
    /// own on the same files, so that the shell never has them.
    pub fn sandboxed(mut self) -> Self {
        self.sandboxed = true;
        self
    }

    /// Passes these environment variables in, beside `PATH`, `HOME` and the locale.
    pub fn env(mut self, variables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.env.extend(variables.into_iter().map(Into::into));
        self
    }

    /// Lets a sandboxed server reach these hosts.
    pub fn network(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.network.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// Gives a sandboxed server a placeholder in this variable, which becomes the real value in requests to these hosts.
    pub fn secret(mut self, variable: impl Into<String>, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.grants.secrets.insert(variable.into(), hosts.into_iter().map(Into::into).collect());
        self
    }

    settings!();
}

/// A Mistral Studio Connector, reached with `MISTRAL_API_KEY`. A plain name turns into one.
#[derive(Clone, Debug)]
pub struct Connector {
    pub(super) name: String,
    pub(super) credentials_name: Option<String>,
    settings: Settings,
}

impl Connector {
    /// The connector of this name or id.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), credentials_name: None, settings: Settings::default() }
    }

    /// Chooses among the credentials that Studio holds for it.
    pub fn credentials_name(mut self, name: impl Into<String>) -> Self {
        self.credentials_name = Some(name.into());
        self
    }

    settings!();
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
