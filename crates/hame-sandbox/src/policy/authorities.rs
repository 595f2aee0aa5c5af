//! Which certificate authorities programs inside trust: the user's, and the proxy's if there are secrets.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Programs;
use crate::outside::Outside;

/// Under the home.
pub(super) const BUNDLE: &str = ".hame-authorities.pem";

/// How each family of programs is told of a bundle.
pub(super) const VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "NIX_SSL_CERT_FILE",
];

/// Debian and Alpine, Fedora, SUSE, macOS.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// One file with every authority, or none if the user's variables work inside as they are.
pub(super) fn bundle(
    outside: &Outside,
    from_settings: Vec<PathBuf>,
    programs: Programs,
    own: Option<&str>,
) -> Option<Vec<u8>> {
    let mut files: Vec<_> = outside.pick(VARIABLES).into_values().map(PathBuf::from).collect();
    let visible = |file: &PathBuf| programs == Programs::Host && (file.starts_with("/etc") || file.starts_with("/usr"));
    if own.is_none() && from_settings.is_empty() && files.iter().all(visible) {
        return None;
    }
    files.extend(from_settings);
    files.extend(SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|file| file.exists()));
    files.sort();
    files.dedup();
    let mut bundle = own.unwrap_or_default().to_owned();
    for text in files.iter().filter(|file| file.is_file()).filter_map(|file| std::fs::read(file).ok()) {
        // Only certificates are copied, since a file may hold a private key beside them.
        for block in String::from_utf8_lossy(&text).split("-----BEGIN CERTIFICATE-----").skip(1) {
            if let Some((body, _)) = block.split_once("-----END CERTIFICATE-----") {
                bundle.extend(["-----BEGIN CERTIFICATE-----", body, "-----END CERTIFICATE-----\n"]);
            }
        }
    }
    Some(bundle.into_bytes())
}

pub(super) fn variables(home: &Path) -> impl Iterator<Item = (OsString, OsString)> {
    let bundle = home.join(BUNDLE);
    VARIABLES.into_iter().map(move |name| (name.into(), bundle.clone().into()))
}
