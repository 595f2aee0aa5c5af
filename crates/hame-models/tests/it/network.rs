//! TLS, proxies and redirects. What depends on the environment runs in a child process.

use std::sync::Arc;

use hame_models::ModelErrorKind;
use rustls::pki_types::PrivateKeyDer;
use tokio::process::Command;

use crate::conversation::{Conversation, open, start};
use crate::server::{Server, answer};

const CHILD_URL: &str = "HAME_TEST_CHILD_URL";

/// In the child, asks the model at the URL that the parent gave. Says whether this is the child.
async fn ask_if_child() -> bool {
    let Ok(url) = std::env::var(CHILD_URL) else { return false };
    Conversation::new(open("compatible/test", url), "go").step().await;
    true
}

async fn run_child(test: &str, url: &str, variable: &str, value: &str) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([test, "--exact"]).env_clear().env(CHILD_URL, url).env(variable, value);
    let output = child.env(crate::conversation::KEY_VARIABLE, "key").output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_through_ssl_cert_file() {
    if ask_if_child().await {
        return;
    }
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let provider = hame_models::http::tls_config().crypto_provider().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let server = Server::start(Some(Arc::new(config).into())).await;
    let url = format!("https://127.0.0.1:{}", server.port);

    let error = Conversation::new(open("compatible/test", url.clone()), "go").ask().await.unwrap_err();
    assert!(error.kind == ModelErrorKind::BadRequest && error.message.contains("SSL_CERT_FILE"), "{error}");
    assert!(server.seen().is_empty());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, made.cert.pem()).unwrap();
    let test = "network::a_private_ca_is_trusted_only_through_ssl_cert_file";
    run_child(test, &url, "SSL_CERT_FILE", file.path().to_str().unwrap()).await;
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn proxy_variables_are_honoured() {
    if ask_if_child().await {
        return;
    }
    let (origin, proxy) = (Server::start(None).await, Server::start(None).await);
    let (url, proxy_url) = (format!("http://127.0.0.1:{}", origin.port), format!("http://127.0.0.1:{}", proxy.port));
    run_child("network::proxy_variables_are_honoured", &url, "HTTP_PROXY", &proxy_url).await;
    assert!(origin.seen().is_empty() && proxy.last().head.starts_with(&format!("POST {url}/chat/completions ")));
}

#[tokio::test]
async fn a_redirect_does_not_take_the_key_elsewhere() {
    let ((mut conversation, server), elsewhere) = (start("anthropic/test").await, Server::start(None).await);
    server.plays([answer(307, &format!("location: http://127.0.0.1:{}/?key=s3cret\r\n", elsewhere.port), "")]);
    let error = conversation.ask().await.unwrap_err();
    assert!(error.kind == ModelErrorKind::BadRequest && error.message.contains("base_url"), "{error}");
    assert!(!error.message.contains("s3cret"), "{error}");
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_kept_connection_that_the_server_has_dropped_is_replaced_once() {
    let (mut conversation, server) = start("compatible/test").await;
    conversation.step().await;
    server.plays([String::new()]);
    assert_eq!(conversation.step().await.text, "done");
    server.plays([String::new(), String::new()]);
    assert_eq!(conversation.ask().await.unwrap_err().kind, ModelErrorKind::Retry);
    assert_eq!(server.seen().len(), 5);
}
