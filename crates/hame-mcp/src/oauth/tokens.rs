//! A server's tokens: stored for the owner alone, and refreshed by one process at a time.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use rmcp::transport::auth::{
    AuthError, CredentialStore, InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::Registration;
use crate::Error;
use crate::state_file::StateFile;

/// A token is refreshed this many seconds before it expires, or at half its life if that is shorter.
const MARGIN: u64 = 30;

/// The stored form, so fields are only added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stored {
    pub grant: Option<Grant>,
    /// The server's last `WWW-Authenticate`, which can ask for more scopes than the grant has.
    pub challenge: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub client_id: String,
    /// Only one that dynamic registration gave.
    pub client_secret: Option<String>,
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
    /// In seconds since 1970.
    pub received: u64,
    /// The token response of RFC 6749.
    pub token: Value,
}

impl Grant {
    /// What `rmcp` has just put in `store`.
    pub async fn take(store: &InMemoryCredentialStore, client_secret: Option<String>) -> Result<Self, Error> {
        let stored = store.load().await?.ok_or(AuthError::AuthorizationRequired)?;
        Ok(Self {
            client_id: stored.client_id,
            client_secret,
            issuer: stored.issuer,
            scopes: stored.granted_scopes,
            received: now(),
            token: serde_json::to_value(stored.token_response).unwrap_or_default(),
        })
    }

    fn access_token(&self) -> &str {
        self.token["access_token"].as_str().unwrap_or_default()
    }

    fn is_expiring(&self) -> bool {
        let age = now().saturating_sub(self.received);
        self.token["expires_in"].as_u64().is_some_and(|life| age.saturating_add(MARGIN.min(life / 2)) >= life)
    }
}

/// The tokens that `hame login` got for one server.
#[derive(Clone)]
pub struct Tokens {
    pub(super) file: StateFile,
    pub(super) url: Arc<Url>,
    pub(super) registration: Arc<Registration>,
    /// The latest few access tokens, for redaction.
    sent: Arc<Mutex<Vec<String>>>,
}

impl Tokens {
    /// The tokens, under hame's state folder, for the server at `endpoint`. No other address ever gets them.
    pub fn new(home: &Path, endpoint: &crate::Endpoint, registration: Registration) -> Self {
        let url = Arc::new(endpoint.url().clone());
        let file = StateFile::new(home.join("mcp/tokens"), url.as_str());
        Self { file, url, registration: Arc::new(registration), sent: Arc::default() }
    }

    /// The file that holds them.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// The access token to send, if the user has signed in. The file is read each time, so a new login counts at once.
    pub(crate) async fn current(&self) -> Result<Option<String>, Error> {
        let Some(grant) = self.file.read::<Stored>()?.grant else { return Ok(None) };
        let renewed = if grant.is_expiring() { self.renew(grant.access_token()).await? } else { None };
        Ok(Some(renewed.unwrap_or_else(|| self.note(&grant))))
    }

    /// A token to use in place of `stale`, or none if the user must sign in again.
    pub(crate) async fn renew(&self, stale: &str) -> Result<Option<String>, Error> {
        // A refresh token may work only once, so its successor must be saved even if the caller is cancelled.
        let (tokens, stale) = (self.clone(), stale.to_owned());
        let renewing = tokio::spawn(async move { tokens.refresh(&stale).await });
        renewing.await.map_err(|error| Error::Failed(error.to_string()))?
    }

    async fn refresh(&self, stale: &str) -> Result<Option<String>, Error> {
        let _lock = self.file.lock().await?;
        let mut stored: Stored = self.file.read()?;
        let Some(grant) = stored.grant.take() else { return Ok(None) };
        if grant.access_token() != stale {
            return Ok(Some(self.note(&grant)));
        }
        if !grant.token["refresh_token"].is_string() {
            return Ok(None);
        }
        let store = InMemoryCredentialStore::new();
        let token = serde_json::from_value(grant.token).ok();
        let credentials = StoredCredentials::new(grant.client_id.clone(), token, grant.scopes, Some(grant.received));
        // With the issuer, `rmcp` refuses to send the refresh token to any other authorization server.
        store.save(credentials.with_issuer(grant.issuer)).await?;
        let mut manager = super::manager(&self.url, &store).await?;
        let found = manager.resolve_metadata_from_challenge(stored.challenge.as_deref()).await?;
        manager.set_metadata(found.metadata);
        let mut client = OAuthClientConfig::new(grant.client_id, self.url.as_str());
        client.client_secret = grant.client_secret.clone().or_else(|| self.registration.client_secret.clone());
        manager.configure_client(client)?;
        match manager.refresh_token().await {
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => return Ok(None),
            outcome => {
                outcome.map_err(|error| Error::Failed(format!("{error}; if this lasts, run `hame login` again")))?
            }
        };
        let token = self.note(stored.grant.insert(Grant::take(&store, grant.client_secret).await?));
        self.file.write(&stored)?;
        Ok(Some(token))
    }

    /// Keeps a challenge for the next login. Losing it costs only that login's extra scopes.
    pub(crate) async fn remember(&self, challenge: &str) {
        if let (Ok(_lock), Ok(stored)) = (self.file.lock().await, self.file.read::<Stored>()) {
            self.file.write(&Stored { challenge: Some(challenge.to_owned()), ..stored }).ok();
        }
    }

    pub(crate) fn sent(&self) -> Vec<String> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn note(&self, grant: &Grant) -> String {
        let token = grant.access_token().to_owned();
        let mut sent = self.sent.lock().unwrap_or_else(PoisonError::into_inner);
        if !sent.contains(&token) {
            sent.insert(0, token.clone());
            sent.truncate(4);
        }
        token
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
