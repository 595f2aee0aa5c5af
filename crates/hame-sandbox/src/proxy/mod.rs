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
use crate::{Grants, SandboxError};

/// Further connections wait, so that a command cannot use up hame's descriptors.
const MOST_CONNECTIONS: usize = 256;

pub(crate) struct Proxy {
    open: bool,
    allowed: Vec<Pattern>,
    secrets: Vec<Secret>,
    authority: Option<Authority>,
    dialer: Dialer,
    /// Needed of clients where other programs on the machine can reach the listener.
    password: Option<String>,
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
        let listed = grants.network.iter().filter(|entry| *entry != hosts::OPEN);
        let allowed = listed.map(|entry| Pattern::parse(entry)).collect::<Result<Vec<_>, _>>();
        let allowed = allowed.map_err(|why| SandboxError::new(format!("in `network`, {why}")))?;
        let secrets = grants.secrets.iter().map(|(name, hosts)| Secret::new(name, hosts, outside));
        let secrets = secrets.collect::<Result<Vec<_>, _>>()?;
        let authority = (!secrets.is_empty()).then(Authority::new).transpose();
        let authority = authority.map_err(|error| SandboxError::new(format!("cannot make a certificate: {error}")))?;
        let open = allowed.len() < grants.network.len();
        Ok(Self { open, allowed, secrets, authority, dialer: Dialer::new(outside), password: None, table, facts })
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    #[cfg_attr(not(helper), allow(dead_code, reason = "only Landlock cannot hold a list"))]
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
        if self.open || !self.allowed.is_empty() {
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
    fn admit(&self, target: &Target) -> Result<Zone, Refusal> {
        let matching = self.allowed.iter().filter(|pattern| pattern.matches(target)).map(Pattern::reach);
        matching.chain(self.open.then_some(Zone::LinkLocal)).max().ok_or_else(|| {
            let remedy =
                format!("The user can allow it by adding \"{}\" to `network` in {}.", target.entry(), self.table);
            Refusal::Forbidden(format!("The sandbox refused a connection to {target}. {remedy}"))
        })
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
