//! The only way out of a sandbox: an HTTP proxy that knows the allowed hosts and the secrets.

mod authority;
mod dial;
mod forward;
mod secrets;
mod tunnel;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};

use self::authority::Authority;
use self::dial::Dialer;
use self::secrets::Secret;
use crate::hosts::{self, Pattern, Target, Zone};
use crate::outside::{Outside, Variables};
use crate::policy::Facts;
use crate::{Grants, HostAnswer, HostPrompt, SandboxError};

/// Further connections wait, so that a command cannot use up hame's descriptors.
const MOST_CONNECTIONS: usize = 256;

pub(crate) struct Proxy {
    open: bool,
    allowed: Vec<Pattern>,
    pub prompt: Option<HostPrompt>,
    secrets: Vec<Secret>,
    authority: Option<Authority>,
    dialer: Dialer,
    /// Needed of clients where other programs on the machine can reach the listener.
    password: Option<String>,
    /// The same, where a supervisor sends it ahead of each connection, so that programs inside need not know it.
    first_bytes: Vec<u8>,
    /// Where in the config the user would allow a host.
    table: &'static str,
    facts: Facts,
}

/// Stops serving a listener, and closes its connections, when dropped.
pub(crate) struct Serving(AbortHandle);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Proxy {
    pub fn new(grants: &Grants, table: &'static str, outside: &Outside, facts: Facts) -> Result<Self, SandboxError> {
        let secrets = grants.secrets.iter().map(|(name, hosts)| Secret::new(name, hosts, outside));
        let secrets = secrets.collect::<Result<Vec<_>, _>>()?;
        let authority = (!secrets.is_empty()).then(Authority::new).transpose();
        let authority = authority.map_err(|error| SandboxError::new(format!("cannot make a certificate: {error}")))?;
        let open = grants.network.iter().any(|entry| entry == hosts::OPEN);
        let dialer = Dialer::new(outside);
        let mut proxy = Self {
            open,
            allowed: Vec::new(),
            prompt: None,
            secrets,
            authority,
            dialer,
            password: None,
            first_bytes: Vec::new(),
            table,
            facts,
        };
        proxy.allow(grants.network.iter().filter(|entry| *entry != hosts::OPEN))?;
        Ok(proxy)
    }

    pub fn allow<'a>(&mut self, entries: impl IntoIterator<Item = &'a String>) -> Result<(), SandboxError> {
        for entry in entries {
            self.allowed.push(Pattern::parse(entry).map_err(|why| SandboxError::new(format!("in `network`, {why}")))?);
        }
        Ok(())
    }

    /// Ends the answers that a person gave for one command only.
    pub fn begin_command(&self) {
        if let Some(prompt) = &self.prompt {
            prompt.begin_command();
        }
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    #[cfg_attr(not(helper), allow(dead_code, reason = "only Landlock alone cannot hold a list"))]
    pub fn has_allowlist(&self) -> bool {
        !self.open && !self.allowed.is_empty()
    }

    /// With an open network, commands need the proxy only for what they must not know.
    pub fn is_needed(&self) -> bool {
        !self.open || !self.secrets.is_empty() || self.dialer.has_upstream()
    }

    /// The certificate that programs inside must trust, as PEM.
    pub fn authority(&self) -> Option<&str> {
        self.authority.as_ref().map(Authority::pem)
    }

    /// For a sandbox that shares the host's loopback. Returns the listener and its port.
    pub fn listen_on_host(&mut self) -> Result<(TcpListener, u16), SandboxError> {
        self.password = Some(secrets::random_hex()?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let listening = listener.and_then(|listener| listener.local_addr().map(|address| (listener, address.port())));
        listening.map_err(|error| SandboxError::new(format!("cannot listen for the sandbox's proxy: {error}")))
    }

    /// Has the password come as each connection's first bytes, in place of a header. Returns it.
    #[cfg_attr(not(helper), allow(dead_code, reason = "only Linux has a supervisor"))]
    pub fn take_password_first(&mut self) -> Vec<u8> {
        self.first_bytes = self.password.take().unwrap_or_default().into_bytes();
        self.first_bytes.clone()
    }

    /// What points programs at the proxy, and the secrets' placeholders.
    pub fn variables(&self, port: u16) -> Variables {
        let credentials = self.password.as_ref().map_or(String::new(), |password| format!("hame:{password}@"));
        let (url, direct) = (format!("http://{credentials}127.0.0.1:{port}"), "localhost,127.0.0.1,::1");
        let mut variables = Variables::new();
        let mut set = |name: &str, value: &str| variables.insert(name.into(), value.into());
        for (name, value) in
            [("HTTP_PROXY", url.as_str()), ("HTTPS_PROXY", &url), ("ALL_PROXY", &url), ("NO_PROXY", direct)]
        {
            set(name, value);
            set(&name.to_lowercase(), value);
        }
        if self.open || !self.allowed.is_empty() || self.prompt.is_some() {
            set("NODE_USE_ENV_PROXY", "1");
            // Java ignores the variables above. `JAVA_TOOL_OPTIONS` would reach every JVM, but each would print it.
            let java =
                ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
            set("GRADLE_OPTS", &java.join(" "));
            set("MAVEN_OPTS", &format!("{} -Daether.connector.http.useSystemProperties=true", java.join(" ")));
        }
        for secret in &self.secrets {
            set(&secret.name, &secret.placeholder);
        }
        variables
    }

    pub fn serve(self: &Arc<Self>, listener: TcpListener) -> io::Result<Serving> {
        listener.set_nonblocking(true)?;
        let (listener, proxy) = (tokio::net::TcpListener::from_std(listener)?, self.clone());
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                        Ok((client, _)) => _ = connections.spawn(tunnel::serve(proxy.clone(), client)),
                        // Out of descriptors, most likely, which passes.
                        Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                    }
                }
            }
        });
        Ok(Serving(accepting.abort_handle()))
    }

    /// The most sensitive addresses at which a target may be reached. Nothing has been looked up yet.
    async fn admit(&self, target: &Target) -> Result<Zone, Refusal> {
        if self.open {
            return Ok(Zone::LinkLocal);
        }
        if let Some(reach) = self.allowed.iter().filter(|pattern| pattern.matches(target)).map(Pattern::reach).max() {
            return Ok(reach);
        }
        let entry = target.entry();
        let remedy = match (&self.prompt, Pattern::parse(&entry)) {
            (Some(prompt), Ok(pattern)) => match prompt.answer(&entry).await {
                HostAnswer::Once | HostAnswer::Session => return Ok(pattern.reach()),
                HostAnswer::No => "The user was asked, and did not allow it. Go on without this host.".to_owned(),
            },
            _ => format!("The user can allow it by adding \"{entry}\" to `network` in {}.", self.table),
        };
        Err(Refusal::Forbidden(format!("The sandbox refused a connection to {target}. {remedy}")))
    }
}

#[allow(deprecated, reason = "the other provider needs CMake and a long C build")]
fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Why a request got no answer from its server.
enum Refusal {
    Forbidden(String),
    Unreachable(String),
}
