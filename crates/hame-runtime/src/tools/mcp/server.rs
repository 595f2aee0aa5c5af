//! One server of an agent, and its connections: one for each set of credentials, or for each sandbox.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use hame_mcp::oauth::{Registration, Tokens};
use hame_mcp::{Client, Endpoint, Options, Pins, Transport};
use hame_sandbox::{Grants, SandboxError, Workspace};
use serde_json::json;

use super::servers::{Headers, Kind, LocalMcp, RemoteMcp};
use super::{connector, login};
use crate::spec::Seconds;
use crate::tools::studio;
use crate::workspace::folders::state_folder;
use crate::workspace::program::Demands;
use crate::{Context, Error, Result, lock};

/// Behind a proxy or a private CA, `npx` and `uvx` cannot even fetch a server without these.
const NETWORK_VARIABLES: [&str; 11] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "NODE_USE_ENV_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "UV_NATIVE_TLS",
];

/// However short the limit on a call, a server has this long to start: an older one may sit out a 10-second probe.
const SHORTEST_START: Duration = Duration::from_secs(15);

pub(super) struct Server {
    pub name: String,
    pub kind: Kind,
    /// Sessions own these, so a user's connection ends with their last session.
    clients: Mutex<HashMap<Key, Weak<Client>>>,
    /// Keeps a connection that is the same for everyone alive between sessions.
    kept: Mutex<Option<Arc<Client>>>,
    http: OnceLock<reqwest::Client>,
}

/// What two sessions must have in common to share a connection.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Host,
    /// The sandbox's address, which is not reused while the client holds a `Weak` to it.
    Sandbox(usize),
    Headers(blake3::Hash),
}

impl Server {
    pub fn new(name: &str, kind: &Kind) -> Self {
        let (clients, kept, http) = Default::default();
        Self { name: name.into(), kind: kind.clone(), clients, kept, http }
    }

    /// Such as `MCP server "docs"`.
    pub fn title(&self) -> String {
        let kind = if matches!(self.kind, Kind::Connector(_)) { "connector" } else { "MCP server" };
        format!("{kind} {:?}", self.name)
    }

    /// What its command and its secrets demand of the harness.
    pub fn demands(&self) -> Demands {
        let variables = self.secret_variables().into_iter().map(str::to_owned).collect();
        if let Kind::Local(LocalMcp { spec }) = &self.kind {
            let is_privileged = !spec.sandboxed || spec.grants != Grants::default();
            return Demands {
                sandbox: spec.sandboxed,
                privileged: if is_privileged { spec.command().to_vec() } else { Vec::new() },
                folder: (!spec.sandboxed).then(|| spec.folder()),
                secrets: spec.grants.secrets.keys().cloned().collect(),
                optional_secrets: variables,
            };
        }
        // An optional server whose token is not set is one that cannot be reached.
        if self.kind.settings().optional {
            Demands { optional_secrets: variables, ..Demands::default() }
        } else {
            Demands { secrets: variables, ..Demands::default() }
        }
    }

    /// The variables whose values the server is given and a result must not show.
    pub fn secret_variables(&self) -> Vec<&str> {
        match &self.kind {
            Kind::Connector(_) => vec![studio::KEY],
            Kind::Remote(remote) => remote
                .spec
                .auth_header_env_vars
                .values()
                .chain(&remote.spec.oauth_client_secret_env)
                .map(String::as_str)
                .collect(),
            Kind::Local(local) => {
                local.spec.grants.env.iter().map(String::as_str).filter(|name| hame_mcp::looks_secret(name)).collect()
            }
        }
    }

    /// Pins belong to a name with its address or command, so that two projects' servers of one name do not clash.
    /// Where the headers depend on the session, they belong to `client`'s too, since each user may see other tools.
    pub fn pins(&self, context: &Context, client: &Arc<Client>) -> Result<Pins> {
        let identity = match &self.kind {
            Kind::Remote(remote) => json!([self.name, remote.spec.url()]),
            Kind::Connector(connector) => json!([self.name, connector::gateway(connector)?.as_str()]),
            Kind::Local(LocalMcp { spec }) => {
                json!([self.name, spec.command(), crate::real(&spec.folder()).to_string_lossy()])
            }
        };
        let folder = context.scope.agent.store_folder.clone().map_or_else(state_folder, Ok)?;
        let Some(headers) = self.own_headers(client) else { return Ok(Pins::new(&folder, &identity.to_string())) };
        let pins = Pins::new(&folder, &format!("{identity} {headers}"));
        if let Some(owner) = context.owner() {
            let unnoted = |error| Error::failed(format!("{}: its tools cannot be pinned: {error}", self.title()));
            pins.note_owner(&folder, owner).map_err(unnoted)?;
        }
        Ok(pins)
    }

    /// The digest of a client's headers, if they depend on the session.
    fn own_headers(&self, client: &Arc<Client>) -> Option<blake3::Hash> {
        let clients = lock(&self.clients);
        match clients.iter().find(|(_, each)| each.as_ptr() == Arc::as_ptr(client))? {
            (Key::Headers(digest), _) if self.varies() => Some(*digest),
            _ => None,
        }
    }

    /// Whether a session must ask for its client again before each call.
    pub fn varies(&self) -> bool {
        matches!(&self.kind, Kind::Remote(remote) if remote.header_fn.is_some())
    }

    /// The client that this session uses now. It connects on first use.
    pub async fn client(&self, context: &Context) -> Result<Arc<Client>> {
        let (key, transport) = match &self.kind {
            Kind::Local(local) => launcher(local, context).await?,
            Kind::Connector(connector) => {
                let headers = connector::headers(connector)?;
                (key_of(&headers), Transport::Http(self.endpoint(connector::gateway(connector)?.as_str(), &headers)?))
            }
            Kind::Remote(remote) => {
                let mut headers = fixed_headers(remote)?;
                if let Some(function) = &remote.header_fn {
                    let given = tokio::time::timeout(context.timeout(), function(context.clone())).await;
                    let given = given.unwrap_or_else(|_| Err(anyhow::anyhow!("it timed out")));
                    headers.extend(
                        given.map_err(|error| Error::failed(format!("its header function failed: {error:#}")))?,
                    );
                }
                let endpoint = self.endpoint(remote.spec.url(), &headers)?;
                let tokens = tokens(remote, &endpoint)?;
                (key_of(&headers), Transport::Http(endpoint.with_tokens(tokens)))
            }
        };
        let is_common = !self.varies() && !matches!(key, Key::Sandbox(_));
        let mut clients = lock(&self.clients);
        if let Some(client) = clients.get(&key).and_then(Weak::upgrade) {
            return Ok(client);
        }
        let settings = self.kind.settings();
        let start_time = settings.seconds.map_or(context.timeout(), |Seconds(time)| time).max(SHORTEST_START);
        let client =
            Arc::new(Client::new(transport, Options { start_time, accept_defaults: settings.accept_defaults }));
        if clients.len() == clients.capacity() {
            clients.retain(|_, client| client.strong_count() > 0);
        }
        clients.insert(key, Arc::downgrade(&client));
        if is_common {
            *lock(&self.kept) = Some(Arc::clone(&client));
        }
        Ok(client)
    }

    pub fn endpoint(&self, url: &str, headers: &Headers) -> Result<Endpoint> {
        let http = match self.http.get() {
            Some(http) => http.clone(),
            None => studio::http().map(|http| self.http.get_or_init(|| http).clone())?,
        };
        Endpoint::new(http, url, headers).map_err(|error| Error::config(error.to_string()))
    }

    /// What went wrong, and what to do about it.
    pub async fn explain(&self, error: &hame_mcp::Error) -> String {
        let remedy = match (&self.kind, error.status()) {
            (Kind::Connector(connector), Some(status)) => connector::remedy(connector, status).await,
            (Kind::Remote(remote), Some(401 | 403)) if !remote.spec.auth_header_env_vars.is_empty() => {
                let variables: Vec<_> = remote.spec.auth_header_env_vars.values().map(String::as_str).collect();
                Some(format!(
                    "check {}, which must hold the header's whole value, `Bearer ` included",
                    variables.join(", ")
                ))
            }
            (Kind::Remote(_), Some(401 | 403)) if self.varies() => Some("check what its header function gives".into()),
            (Kind::Remote(_), Some(401 | 403)) => Some(format!("sign in with {}", login::command(&self.name))),
            (Kind::Remote(_), Some(404 | 405)) => {
                Some("check that url is its Streamable HTTP endpoint, often /mcp".into())
            }
            _ => None,
        };
        format!("{}: {error}{}", self.title(), remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default())
    }

    pub async fn close(&self) {
        let clients: Vec<_> = lock(&self.clients).values().filter_map(Weak::upgrade).collect();
        join_all(clients.iter().map(|client| client.close())).await;
    }
}

pub(super) fn fixed_headers(remote: &RemoteMcp) -> Result<Headers> {
    remote
        .spec
        .auth_header_env_vars
        .iter()
        .map(|(header, name)| Ok((header.clone(), studio::variable(name)?)))
        .collect()
}

pub(super) fn tokens(remote: &RemoteMcp, endpoint: &Endpoint) -> Result<Tokens> {
    let client_secret = remote.spec.oauth_client_secret_env.as_deref().map(studio::variable).transpose()?;
    let registration =
        Registration { client_id: remote.spec.oauth_client_id.clone(), client_secret, port: remote.spec.oauth_port };
    Ok(Tokens::new(&state_folder()?, endpoint, registration))
}

fn key_of(headers: &Headers) -> Key {
    // As in a request, the order does not matter and the last of a name wins.
    let headers: std::collections::BTreeMap<_, _> =
        headers.iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
    Key::Headers(blake3::hash(json!(headers).to_string().as_bytes()))
}

async fn launcher(local: &LocalMcp, context: &Context) -> Result<(Key, Transport)> {
    let command = local.spec.command().to_vec();
    if !local.spec.sandboxed {
        let is_passed = |name: &str| {
            matches!(name, "PATH" | "HOME" | "LANG" | "LANGUAGE")
                || name.starts_with("LC_")
                || NETWORK_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name))
                || local.spec.grants.env.iter().any(|named| named == name)
        };
        let mut env: HashMap<OsString, _> =
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)).collect();
        env.extend(local.spec.env_values.iter().map(|(name, value)| (name.into(), value.into())));
        let env = Vec::from_iter(env);
        let folder = local.spec.folder();
        let launch =
            move || std::future::ready(adapt(hame_sandbox::host::spawn(command.clone(), &folder, env.clone()))).boxed();
        return Ok((Key::Host, Transport::Stdio(Arc::new(launch))));
    }
    let sandbox = match &local.spec.grants {
        grants if *grants == Grants::default() => context.workspace().await?,
        grants => {
            // `setup` may be what installs the server.
            context.workspace().await?;
            context.scope.sandboxes.granted(context, grants).await?
        }
    };
    let sandbox: Weak<dyn Workspace> = Arc::downgrade(&sandbox);
    let key = Key::Sandbox(sandbox.as_ptr().addr());
    let launch = move || {
        let (sandbox, command) = (sandbox.upgrade(), command.clone());
        async move { adapt(sandbox.ok_or("its sandbox has ended")?.spawn(command).await) }.boxed()
    };
    Ok((key, Transport::Stdio(Arc::new(launch))))
}

fn adapt(started: Result<hame_sandbox::Process, SandboxError>) -> Result<hame_mcp::Process, String> {
    let hame_sandbox::Process { stdin, stdout, stderr, ending, .. } = started.map_err(|error| error.to_string())?;
    Ok(hame_mcp::Process { stdin, stdout, stderr, exit: ending.map(|ending| Some(ending.ok()?.code)).boxed() })
}
