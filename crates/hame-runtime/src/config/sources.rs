//! `[mcp.*]`, `connectors` and `skills`.

use std::time::Duration;

use super::Config;
use super::agent::Given;
use super::keys::{ConnectorKey, ConnectorKeys, McpKeys, SkillKey};
use crate::tools::mcp::{Connector, LocalMcp, Mcp, RemoteMcp};
use crate::{Harness, Result, Skill};

/// The keys that connectors and both kinds of server take. They have the same methods, but share no trait.
macro_rules! with_settings {
    ($kind:ident, $server:expr, $keys:expr) => {
        $server
            .given($keys.optional.then_some(()), |server, ()| server.optional())
            .given($keys.accept_defaults.then_some(()), |server, ()| server.accept_defaults())
            .given($keys.tools.as_ref(), $kind::tools)
            .given($keys.seconds.map(Duration::from_secs_f64), $kind::timeout)
    };
}

impl Config {
    pub(super) fn add_sources(&self, mut harness: Harness) -> Result<Harness> {
        for (name, keys) in &self.keys.mcp {
            self.globs(&["mcp", name, "tools"], keys.tools.as_deref())?;
            let server = match (&keys.url, &keys.command) {
                _ if name.trim().is_empty() => Err(self.document.error(&["mcp", name], "a server needs a name")),
                (Some(url), None) => self.remote_server(name, url, keys),
                (None, Some(command)) => self.local_server(name, command, keys),
                _ => Err(self.document.error(&["mcp", name], "give either `url` or `command`")),
            };
            harness = harness.mcp(name, server?);
        }
        let mut names: std::collections::HashSet<_> = self.keys.mcp.keys().cloned().collect();
        for (index, given) in self.keys.connectors.iter().enumerate() {
            let keys = match given {
                ConnectorKey::Name(name) => &ConnectorKeys { name: name.clone(), ..ConnectorKeys::default() },
                ConnectorKey::Table(keys) => keys,
            };
            let (name, at) = (&keys.name, ["connectors", &index.to_string(), "tools"]);
            if !names.insert(name.clone()) {
                let why = format!("another connector or server is named {name:?} too; remove or rename one");
                return Err(self.document.error(&at[..2], why));
            }
            self.globs(&at, keys.tools.as_deref())?;
            let connector = Connector::new(name).given(keys.credentials_name.as_ref(), Connector::credentials_name);
            harness = harness.connector(with_settings!(Connector, connector, keys));
        }
        for skill in &self.keys.skills {
            harness = harness.skill(match skill {
                SkillKey::Folder(folder) => Skill::local(self.document.resolve(&["skills"], folder)?),
                SkillKey::Registry { id, version } => Skill::registry(id, *version),
            });
        }
        Ok(harness)
    }

    pub(super) fn check_skills(&self) -> Result<()> {
        for (index, skill) in self.keys.skills.iter().enumerate() {
            let SkillKey::Folder(folder) = skill else { continue };
            let folder = self.document.resolve(&["skills"], folder)?;
            let missing = |why| format!("cannot read {}: {why}; make it, or remove it from the list", folder.display());
            folder.metadata().map_err(|why| self.document.error(&["skills", &index.to_string()], missing(why)))?;
        }
        Ok(())
    }

    fn remote_server(&self, name: &str, url: &str, keys: &McpKeys) -> Result<Mcp> {
        let misplaced = [
            ("sandboxed", keys.sandboxed),
            ("env", !keys.env.is_empty()),
            ("network", keys.network.is_some()),
            ("secrets", !keys.secrets.is_empty()),
        ];
        self.refuse(name, &misplaced, "it is for a server with a `command`, and this one has a `url`; remove it")?;
        if !reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(self
                .document
                .error(&["mcp", name, "url"], "it must be a URL that starts with https:// or http://"));
        }
        let mut server = RemoteMcp::new(url);
        for (header, variable) in &keys.auth_header_env_vars {
            let at = ["mcp", name, "auth_header_env_vars", header];
            reqwest::header::HeaderName::try_from(header)
                .map_err(|_| self.document.error(&at, "no header has such a name"))?;
            self.variable(&at, variable)?;
            server = server.auth_header_env_var(header, variable);
        }
        if let Some(variable) = &keys.oauth_client_secret_env {
            self.variable(&["mcp", name, "oauth_client_secret_env"], variable)?;
        }
        let server = server
            .given(keys.oauth_client_id.as_ref(), RemoteMcp::oauth_client_id)
            .given(keys.oauth_client_secret_env.as_ref(), RemoteMcp::oauth_client_secret_env)
            .given(keys.oauth_port, RemoteMcp::oauth_port);
        Ok(with_settings!(RemoteMcp, server, keys).into())
    }

    fn local_server(&self, name: &str, command: &[String], keys: &McpKeys) -> Result<Mcp> {
        let misplaced = [
            ("auth_header_env_vars", !keys.auth_header_env_vars.is_empty()),
            ("oauth_client_id", keys.oauth_client_id.is_some()),
            ("oauth_client_secret_env", keys.oauth_client_secret_env.is_some()),
            ("oauth_port", keys.oauth_port.is_some()),
        ];
        self.refuse(name, &misplaced, "it is for a server with a `url`; a command gets its tokens through `env`")?;
        if keys.sandboxed {
            let why = "there is no sandbox; add a [sandbox] table, or remove this";
            self.refuse(name, &[("sandboxed", self.keys.sandbox.is_none())], why)?;
        } else {
            let grants = [("network", keys.network.is_some()), ("secrets", !keys.secrets.is_empty())];
            self.refuse(name, &grants, "it binds only a sandboxed server; add sandboxed = true, or remove it")?;
        }
        let grants = self.grants(&["mcp", name], keys.network.as_ref(), &keys.secrets, &keys.env)?;
        let server = LocalMcp::new(self.command(&["mcp", name], command, !keys.sandboxed)?);
        let server =
            (grants.secrets.into_iter().fold(server, |server, (variable, hosts)| server.secret(variable, hosts)))
                .folder(self.document.folder())
                .network(grants.network)
                .env(grants.env)
                .given(keys.sandboxed.then_some(()), |server, ()| server.sandboxed());
        Ok(with_settings!(LocalMcp, server, keys).into())
    }

    /// Fails at the first of a server's `keys` that is marked.
    fn refuse(&self, server: &str, keys: &[(&str, bool)], why: &str) -> Result<()> {
        let marked = keys.iter().find(|(_, marked)| *marked);
        marked.map_or(Ok(()), |(key, _)| Err(self.document.error(&["mcp", server, key], why)))
    }
}
