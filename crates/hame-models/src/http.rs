//! Builds the HTTP clients of hame: proxy variables are honoured, and the CA store is read only once TLS is used.

use std::error::Error;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::Url;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// A client builder that trusts the system's CA store, or `SSL_CERT_FILE` and `SSL_CERT_DIR` where they are set.
///
/// It gives up connecting after 30 seconds, and has no other timeout.
pub fn builder() -> reqwest::ClientBuilder {
    let mut tls = tls_config();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("hame/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
}

/// A [`builder`] for requests to `url`. A proxy has another loopback, so one on this machine's is never proxied.
pub fn builder_for(url: &Url) -> reqwest::ClientBuilder {
    if is_loopback(url) { builder().no_proxy() } else { builder() }
}

/// Whether the URL's host is this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// The TLS settings of [`builder`], with no application protocol chosen.
pub fn tls_config() -> ClientConfig {
    tls_verified_by(SystemRoots).with_no_client_auth()
}

/// The start of TLS settings with hame's ciphers and versions, and a verifier that is made for those ciphers.
pub fn tls_verified_by<V: ServerCertVerifier + 'static>(
    verifier: impl FnOnce(Arc<CryptoProvider>) -> V,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of aws-lc's time")]
    let provider = Arc::new(crypto::ring::default_provider());
    ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier(provider)))
}

/// The innermost cause of a client's error, such as `Connection refused`. The outer ones add only the URL.
pub fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// The standard verifier, built at the first handshake: reading the CA store takes longer than a whole local run.
#[derive(Debug)]
struct SystemRoots(Arc<CryptoProvider>);

impl SystemRoots {
    fn verifier(&self) -> Result<&'static WebPkiServerVerifier, rustls::Error> {
        static VERIFIER: OnceLock<Result<Arc<WebPkiServerVerifier>, String>> = OnceLock::new();
        let load = || {
            let found = rustls_native_certs::load_native_certs();
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(found.certs);
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), self.0.clone()).build().map_err(|_| {
                let why = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
                format!("no CA certificate was found{why}; install ca-certificates or set SSL_CERT_FILE")
            })
        };
        VERIFIER.get_or_init(load).as_deref().map_err(|why| rustls::Error::General(why.clone()))
    }
}

impl ServerCertVerifier for SystemRoots {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verifier()?.verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier()?.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
