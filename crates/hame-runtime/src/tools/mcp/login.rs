//! What `hame login` does, for a remote server or a connector.

use std::time::Duration;

use hame_mcp::oauth::Login;

use super::connector;
use super::server::{self, Server};
use super::servers::Kind;
use crate::spec::Connector;
use crate::{Error, Result};

/// How long the user has, unless Studio says otherwise.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_secs(1);

/// How a sign-in ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignIn {
    /// The user signed in.
    Done,
    /// The server asks for none.
    NotNeeded,
    /// Studio holds credentials already, so the page was shown but there was nothing to wait for.
    Already,
}

/// Signs in to the server or connector of this name.
pub(crate) async fn sign_in(
    mcps: &super::Mcps,
    name: &str,
    show: impl AsyncFnOnce(&str) -> Option<String>,
) -> Result<SignIn> {
    let servers = &mcps.servers;
    let Some((_, kind)) = servers.iter().find(|(known, _)| known == name) else {
        let hint = hame_core::nearest(name, servers.iter().map(|(known, _)| known.as_str()));
        let hint =
            hint.map_or_else(|| "add it under [mcp] or connectors".into(), |hint| format!("did you mean {hint:?}?"));
        return Err(Error::config(format!("the config has no MCP server or connector {name:?}; {hint}")));
    };
    let server = Server::new(name, kind);
    let outcome = match kind {
        Kind::Local(_) => Err(Error::config("it is a local program, which needs no login; pass it a token with env")),
        Kind::Connector(connector) => with_studio(connector, show).await,
        Kind::Remote(remote)
            if remote.spec.auth_header_env_vars.keys().any(|name| name.eq_ignore_ascii_case("authorization")) =>
        {
            Err(Error::config("it gets its Authorization from auth_header_env_vars; remove that to use OAuth"))
        }
        Kind::Remote(remote) => {
            let endpoint = server.endpoint(remote.spec.url(), &server::fixed_headers(remote)?)?;
            let tokens = server::tokens(remote, &endpoint)?;
            with_oauth(endpoint, tokens, show).await.map_err(|error| Error::failed(error.to_string()))
        }
    };
    outcome.map_err(|error| Error::new(error.kind(), format!("{}: {error}", server.title())))
}

/// The command that signs in to this server, as it can be pasted into a shell.
pub(super) fn command(name: &str) -> String {
    format!("`hame login {}`", crate::text::shell_word(name))
}

async fn with_oauth(
    endpoint: hame_mcp::Endpoint,
    tokens: hame_mcp::oauth::Tokens,
    show: impl AsyncFnOnce(&str) -> Option<String>,
) -> Result<SignIn, hame_mcp::Error> {
    let Some(login) = Login::begin(endpoint, tokens).await? else { return Ok(SignIn::NotNeeded) };
    let redirected = tokio::select! {
        Some(pasted) = show(login.address()) => pasted,
        redirected = login.redirected() => redirected?,
        () = tokio::time::sleep(PATIENCE) => return Err(hame_mcp::Error::Failed(too_late(PATIENCE))),
    };
    login.finish(&redirected).await.map(|()| SignIn::Done)
}

async fn with_studio(connector: &Connector, show: impl AsyncFnOnce(&str) -> Option<String>) -> Result<SignIn> {
    let already = connector::is_authenticated(connector).await.unwrap_or(false);
    let (page, time) = match connector::sign_in_page(connector).await {
        Err(_) if already => return Ok(SignIn::NotNeeded),
        page => page?,
    };
    let time = time.unwrap_or(PATIENCE);
    let waiting = async {
        loop {
            tokio::time::sleep(POLL).await;
            if already || connector::is_authenticated(connector).await? {
                return Ok(if already { SignIn::Already } else { SignIn::Done });
            }
        }
    };
    // Studio takes the answer itself, so there is nothing to paste.
    let showing = async { (show(&page).await, std::future::pending().await).1 };
    tokio::select! {
        outcome = waiting => outcome,
        outcome = showing => outcome,
        () = tokio::time::sleep(time) => Err(Error::failed(too_late(time))),
    }
}

fn too_late(time: Duration) -> String {
    format!("nobody signed in within {} seconds; run `hame login` again", time.as_secs())
}
