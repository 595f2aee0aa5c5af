//! OAuth for remote servers: signing in once, in a browser, and keeping the tokens fresh afterwards.

mod login;
mod tokens;

use std::net::IpAddr;

pub use login::Login;
use rmcp::transport::auth::{AuthError, AuthorizationManager, InMemoryCredentialStore};
pub use tokens::Tokens;
use url::{Host, Url};

use crate::Error;
use crate::error::with_causes;

/// A client that the user has registered with the authorization server, for servers that do not register them.
#[derive(Clone, Default)]
pub struct Registration {
    /// Its id, or the URL of its metadata document.
    pub client_id: Option<String>,
    /// Its secret, which is never stored.
    pub client_secret: Option<String>,
    /// The port of its redirect address. The default is any free one.
    pub port: Option<u16>,
}

/// Whether an address is fit to be opened in a browser, or sent a code: HTTPS, or HTTP on this machine.
pub fn is_safe_address(address: &str) -> bool {
    Url::parse(address).is_ok_and(|url| match (url.scheme(), url.host()) {
        ("https", _) => true,
        ("http", Some(Host::Domain(name))) => name == "localhost",
        ("http", Some(Host::Ipv4(address))) => address.is_loopback(),
        ("http", Some(Host::Ipv6(address))) => address.is_loopback(),
        _ => false,
    })
}

/// A manager for the server at `url`. It keeps its credentials in `store`, from which the caller saves them.
async fn manager(url: &Url, store: &InMemoryCredentialStore) -> Result<AuthorizationManager, Error> {
    // `rmcp` builds HTTP clients of its own here. An error means that a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
    rustls::crypto::ring::default_provider().install_default().ok();
    // A server on the internet may not send hame to private addresses; one on an intranet has to.
    let mut manager = if is_private(url).await {
        AuthorizationManager::new_allowing_private_addresses(url.clone()).await?
    } else {
        AuthorizationManager::new(url.clone()).await?
    };
    manager.set_credential_store(store.clone());
    Ok(manager)
}

async fn is_private(url: &Url) -> bool {
    let Some(Host::Domain(name)) = url.host() else { return false };
    tokio::net::lookup_host((name, 0)).await.is_ok_and(|mut found| {
        found.all(|address| match address.ip() {
            IpAddr::V4(address) => address.is_private() || matches!(address.octets(), [100, 64..128, ..]),
            IpAddr::V6(address) => address.is_unique_local(),
        })
    })
}

impl From<AuthError> for Error {
    fn from(error: AuthError) -> Self {
        Self::Failed(with_causes(&error))
    }
}
