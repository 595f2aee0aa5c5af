//! TLS, proxies and redirects. What depends on the environment runs in a child process.

use std::sync::Arc;

use hame_models::ModelErrorKind;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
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
async fn a_proxy_is_used_for_all_but_the_loopback() {
    if ask_if_child().await {
        return;
    }
    let test = "network::a_proxy_is_used_for_all_but_the_loopback";
    let (origin, proxy) = (Server::start(None).await, Server::start(None).await);
    let proxy_url = format!("http://127.0.0.1:{}", proxy.port);
    run_child(test, "http://model.invalid", "HTTP_PROXY", &proxy_url).await;
    assert!(proxy.last().head.starts_with("POST http://model.invalid/chat/completions "));
    for host in ["127.0.0.1", "localhost"] {
        run_child(test, &format!("http://{host}:{}", origin.port), "ALL_PROXY", &proxy_url).await;
    }
    assert_eq!((origin.seen().len(), proxy.seen().len()), (2, 1));
}

#[tokio::test]
async fn a_socks_proxy_is_used() {
    if ask_if_child().await {
        return;
    }
    let (origin, listener) = (Server::start(None).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (proxy_url, port) = (format!("socks5h://{}", listener.local_addr().unwrap()), origin.port);
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        // The greeting with one method, and then the request for `model.invalid` on port 80.
        client.read_exact(&mut [0; 3]).await.unwrap();
        client.write_all(&[5, 0]).await.unwrap();
        client.read_exact(&mut [0; 20]).await.unwrap();
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
        let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    });
    run_child("network::a_socks_proxy_is_used", "http://model.invalid", "ALL_PROXY", &proxy_url).await;
    assert!(origin.last().head.contains("host: model.invalid"));
}

#[tokio::test]
async fn the_variables_of_the_providers_own_sdks_move_a_model_and_add_headers() {
    if let Ok(name) = std::env::var("HAME_TEST_CHILD_MODEL") {
        Conversation::new(hame_models::open(&name, &Default::default()).unwrap(), "go").step().await;
        return;
    }
    let server = Server::start(None).await;
    let origin = format!("http://127.0.0.1:{}", server.port);
    for (model, start) in [("anthropic/test", "POST /a/v1/messages "), ("openai/test", "POST /o/responses ")] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["network::the_variables_of_the_providers_own_sdks_move_a_model_and_add_headers", "--exact"]);
        child
            .env_clear()
            .env("HAME_TEST_CHILD_MODEL", model)
            .envs([("ANTHROPIC_API_KEY", "k"), ("OPENAI_API_KEY", "k")]);
        child.env("ANTHROPIC_BASE_URL", format!("{origin}/a/")).env("OPENAI_BASE_URL", format!("{origin}/o"));
        assert!(child.env("ANTHROPIC_CUSTOM_HEADERS", "X-One: 1\nX-Two: a:b").output().await.unwrap().status.success());
        let head = server.last().head;
        assert!(head.starts_with(start), "{head}");
        assert_eq!(head.contains("x-one: 1\r") && head.contains("x-two: a:b\r"), model == "anthropic/test");
    }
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
