//! Signs in with an authorization code and PKCE, which the browser brings back to a port on loopback.

use std::net::Ipv4Addr;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use rmcp::transport::auth::{
    AuthorizationCallback, AuthorizationManager, InMemoryCredentialStore, OAuthClientConfig, WWWAuthenticateParams,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::tokens::{Grant, Stored};
use super::{Tokens, is_safe_address};
use crate::{Client, Endpoint, Error, Options, Transport, invisible};

const LONGEST_REQUEST: u64 = 64 * 1024;

/// A sign-in that waits for the user.
pub struct Login {
    address: String,
    state: Option<String>,
    redirect: Url,
    listener: TcpListener,
    manager: AuthorizationManager,
    store: InMemoryCredentialStore,
    tokens: Tokens,
    challenge: Option<String>,
    registered_secret: Option<String>,
}

impl Login {
    /// Finds the server's authorization server and registers with it. There is no login if the server wants none.
    /// `endpoint` is the one without tokens.
    pub fn begin(endpoint: Endpoint, tokens: Tokens) -> BoxFuture<'static, Result<Option<Self>, Error>> {
        Box::pin(Self::register(endpoint, tokens))
    }

    async fn register(endpoint: Endpoint, tokens: Tokens) -> Result<Option<Self>, Error> {
        let stored: Stored = tokens.file.read()?;
        let client = Client::new(Transport::Http(endpoint), Options::default());
        let (refused, challenge) = match client.tools().await {
            Err(Error::Refused(refusal)) if matches!(refusal.status, 401 | 403) => (true, refusal.challenge),
            Err(error) => return Err(error),
            // Some servers list their tools to anyone, and ask only when one is called.
            Ok(_) => (stored.challenge.is_some(), stored.challenge.clone()),
        };
        client.close().await;

        let store = InMemoryCredentialStore::new();
        let mut manager = super::manager(&tokens.url, &store).await?;
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await?;
        if !refused && !found.source.is_discovered() {
            return Ok(None);
        }
        for address in [&found.metadata.authorization_endpoint, &found.metadata.token_endpoint] {
            if !is_safe_address(address) {
                return Err(Error::Failed(format!("it would sign in at {address:?}, which is not HTTPS")));
            }
        }
        manager.set_metadata(found.metadata);
        let mut scopes = manager.select_initial_scopes(&[]).await;
        let asked = stored.challenge.and_then(|challenge| WWWAuthenticateParams::parse(&challenge, &tokens.url).scope);
        let held = stored.grant.into_iter().flat_map(|grant| grant.scopes);
        for scope in held.chain(asked.iter().flat_map(|scopes| scopes.split_whitespace().map(str::to_owned))) {
            if !scopes.contains(&scope) {
                scopes.push(scope);
            }
        }
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();

        let (listener, redirect) = listen(tokens.registration.port.unwrap_or(0)).await?;
        let registered_secret = match &tokens.registration.client_id {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, redirect.as_str());
                client.client_secret = tokens.registration.client_secret.clone();
                manager.configure_client(client)?;
                None
            }
            None => {
                let client = manager.register_client("hame", redirect.as_str(), &scopes).await.map_err(|error| {
                    let remedy =
                        "register a client with the service and set oauth_client_id, or use auth_header_env_vars";
                    Error::Failed(format!("it did not register hame as a client ({error}); {remedy}"))
                })?;
                client.client_secret
            }
        };
        let address = manager.get_authorization_url(&scopes).await?;
        let state = Url::parse(&address).ok().and_then(|address| parameter(&address, "state"));
        Ok(Some(Self { address, state, redirect, listener, manager, store, tokens, challenge, registered_secret }))
    }

    /// The page that the user must open.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits for the browser to come back, and gives the address that it came to.
    pub async fn redirected(&self) -> Result<String, Error> {
        // Browsers open spare connections and ask for icons, so no one connection is waited on.
        let mut visits = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    let (stream, _) = accepted.map_err(|error| Error::Failed(format!("cannot hear the browser: {error}")))?;
                    visits.push(self.serve(stream));
                }
                Some(visit) = visits.next() => {
                    if let Some(address) = visit {
                        return Ok(address);
                    }
                }
            }
        }
    }

    async fn serve(&self, mut stream: TcpStream) -> Option<String> {
        let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
        let first = lines.next_line().await.ok()??;
        while !lines.next_line().await.ok()??.is_empty() {}
        let address = self.redirect.join(first.split(' ').nth(1)?).ok();
        let address = address.filter(|address| parameter(address, "state") == self.state);
        let (status, text) = match address {
            Some(_) => ("200 OK", "hame has the answer. You can close this page and go back to the terminal.\n"),
            None => ("404 Not Found", ""),
        };
        let head = format!("content-type: text/plain\r\ncontent-length: {}\r\nconnection: close", text.len());
        stream.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{text}").as_bytes()).await.ok();
        address.map(String::from)
    }

    /// Trades the code in the address that the browser came back to for tokens, and stores them.
    pub fn finish(self, redirected: &str) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.trade(redirected))
    }

    async fn trade(self, redirected: &str) -> Result<(), Error> {
        let url = Url::parse(redirected.trim())
            .map_err(|_| Error::Failed(format!("that is not an address; it should start with {}", self.redirect)))?;
        if let Some(error) = parameter(&url, "error") {
            let reason = invisible::reveal(&parameter(&url, "error_description").unwrap_or(error));
            return Err(Error::Failed(format!("the sign-in was refused: {reason}")));
        }
        let answer = AuthorizationCallback::from_redirect_url(url.as_str())?;
        self.manager
            .exchange_code_for_token_with_issuer(&answer.code, &answer.csrf_token, answer.issuer.as_deref())
            .await?;
        let grant = Grant::take(&self.store, self.registered_secret).await?;
        let _lock = self.tokens.file.lock().await?;
        self.tokens.file.write(&Stored { grant: Some(grant), challenge: self.challenge })
    }
}

async fn listen(port: u16) -> Result<(TcpListener, Url), Error> {
    let bind = async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let redirect =
            Url::parse(&format!("http://{}/callback", listener.local_addr()?)).map_err(std::io::Error::other)?;
        Ok((listener, redirect))
    };
    bind.await.map_err(|error: std::io::Error| {
        Error::Failed(format!("cannot listen for the browser on port {port}: {error}"))
    })
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
