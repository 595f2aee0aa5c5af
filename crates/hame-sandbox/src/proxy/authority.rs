//! The certificate authority with which the proxy ends TLS for a secret's hosts. Its key never leaves memory.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa};
use rcgen::{Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::hosts::Host;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A wildcard matches endless names.
const MOST_KEPT: usize = 256;

type Failure = Box<dyn Error + Send + Sync>;

pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Self, Failure> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut parameters = parameters("hame sandbox authority", Vec::new())?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let pem = parameters.self_signed(&key)?.pem();
        Ok(Self { issuer: Issuer::new(parameters, key), pem, servers: Mutex::default() })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// What it takes to answer as `host`.
    pub fn server(&self, host: &Host) -> Result<Arc<ServerConfig>, Failure> {
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut parameters = parameters("hame sandbox proxy", vec![host.bare()])?;
        // Strict verifiers, such as Python's since 3.13, need both.
        parameters.use_authority_key_identifier_extension = true;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        let mut server = ServerConfig::builder_with_provider(super::cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        server.alpn_protocols = vec![b"http/1.1".to_vec()];
        if servers.len() == MOST_KEPT {
            servers.clear();
        }
        Ok(servers.entry(host.clone()).or_insert(Arc::new(server)).clone())
    }
}

fn parameters(name: &str, hosts: Vec<String>) -> Result<CertificateParams, Failure> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    (parameters.not_before, parameters.not_after) = (now - DAY, now + 365 * DAY);
    Ok(parameters)
}
