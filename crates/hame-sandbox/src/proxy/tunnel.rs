//! Serves one client of the proxy: its plain requests, and the tunnel that it may ask for.

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::forward::{Answer, Kept, plain_answer};
use super::secrets::basic_credentials;
use super::{Proxy, Refusal};
use crate::hosts::{Host, Target};

/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 0x16;
const MOST_HELLO_BYTES: usize = 64 * 1024;
const PASSWORD_TIME: Duration = Duration::from_secs(30);

/// A tunnel that has been granted.
struct Tunnel {
    client: OnUpgrade,
    target: Target,
    /// None for a secret's host, where the proxy reads the requests itself.
    server: Option<TcpStream>,
}

pub(super) async fn serve(proxy: Arc<Proxy>, mut client: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut first_bytes = vec![0; proxy.first_bytes.len()];
    tokio::time::timeout(PASSWORD_TIME, client.read_exact(&mut first_bytes)).await??;
    if first_bytes != proxy.first_bytes {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (kept, granted) = (Kept::default(), Mutex::new(None));
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(proxy.answer(request, &kept, &granted).await.unwrap_or_else(|why| proxy.refuse(why)))
    });
    server().serve_connection(TokioIo::new(client), service).with_upgrades().await.map_err(io::Error::other)?;
    let Some(Tunnel { client, target, server }) = granted.into_inner().unwrap_or_else(PoisonError::into_inner) else {
        return Ok(());
    };
    let client = TokioIo::new(client.await.map_err(io::Error::other)?);
    match server {
        Some(server) => proxy.relay(client, server, &target).await,
        None => proxy.intercept(client, &target).await,
    }
}

fn server() -> Builder {
    let mut builder = Builder::new();
    builder.preserve_header_case(true).auto_date_header(false);
    builder
}

impl Proxy {
    async fn answer(
        &self,
        mut request: Request<Incoming>,
        kept: &Kept,
        granted: &Mutex<Option<Tunnel>>,
    ) -> Result<Answer, Refusal> {
        let given = request.headers().get(header::PROXY_AUTHORIZATION).and_then(basic_credentials);
        if self.password.as_ref().is_some_and(|password| given != Some(format!("hame:{password}").into_bytes())) {
            let mut answer = plain_answer(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "");
            answer.headers_mut().insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"hame\""));
            return Ok(answer);
        }
        let (url, connect) = (request.uri(), request.method() == Method::CONNECT);
        let tls = connect || url.scheme_str() == Some("https");
        let Some(host) = url.host().and_then(Host::parse) else {
            return Ok(plain_answer(
                StatusCode::BAD_REQUEST,
                "This is the sandbox's proxy. The request names no host.\n",
            ));
        };
        let target = Target { host, port: url.port_u16().unwrap_or(if tls { 443 } else { 80 }) };
        if !connect {
            // A client that asks for an https URL in the clear gets TLS from here on, on a connection of its own.
            let own = Kept::default();
            return self.forward(request, &target, tls, if tls { &own } else { kept }).await;
        }
        let reach = self.admit(&target).await?;
        let has_secret = self.secrets.iter().any(|secret| secret.goes_to(&target, true));
        let server = if has_secret { None } else { Some(self.dialer.tunnel(&target, reach).await?) };
        let tunnel = Tunnel { client: hyper::upgrade::on(&mut request), target, server };
        *granted.lock().unwrap_or_else(PoisonError::into_inner) = Some(tunnel);
        Ok(plain_answer(StatusCode::OK, ""))
    }

    /// Copies bytes both ways. The server's flow at once, since in some protocols it speaks first.
    async fn relay(&self, client: impl AsyncRead + AsyncWrite, server: TcpStream, target: &Target) -> io::Result<()> {
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (tokio::io::split(client), server.into_split());
        let outward = async {
            to_server.write_all(&self.opening(&mut from_client, target).await?).await?;
            tokio::io::copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        let inward = async {
            tokio::io::copy(&mut from_server, &mut to_client).await?;
            to_client.shutdown().await
        };
        tokio::try_join!(outward, inward).map(drop)
    }

    /// Plays the server, so that the requests' headers can be changed.
    async fn intercept(&self, client: impl AsyncRead + AsyncWrite + Unpin, target: &Target) -> io::Result<()> {
        let (mut from_client, to_client) = tokio::io::split(client);
        let opening = self.opening(&mut from_client, target).await?;
        let tls = opening.first() == Some(&HANDSHAKE);
        let client = tokio::io::join(Cursor::new(opening).chain(from_client), to_client);
        let Some(authority) = self.authority.as_ref().filter(|_| tls) else {
            return self.forward_all(client, target, false).await;
        };
        let acceptor = TlsAcceptor::from(authority.server(&target.host).map_err(io::Error::other)?);
        let client = acceptor.accept(client).await.inspect_err(|_| {
            self.facts.add(format!(
                "A program did not accept the sandbox's certificate for {target}, a host in `secrets`. \
                 It must trust the file that SSL_CERT_FILE names, and speak HTTP/1.1."
            ));
        })?;
        self.forward_all(client, target, true).await
    }

    async fn forward_all(
        &self,
        client: impl AsyncRead + AsyncWrite + Unpin,
        target: &Target,
        tls: bool,
    ) -> io::Result<()> {
        let kept = Kept::default();
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.forward(request, target, tls, &kept).await.unwrap_or_else(|why| self.refuse(why)))
        });
        server().serve_connection(TokioIo::new(client), service).await.map_err(io::Error::other)
    }

    /// The client's first bytes. If they start TLS, they must name the target: one address may serve many sites.
    async fn opening(&self, client: &mut (impl AsyncRead + Unpin), target: &Target) -> io::Result<Vec<u8>> {
        let mut opening = Vec::with_capacity(4096);
        client.read_buf(&mut opening).await?;
        if self.open || opening.first() != Some(&HANDSHAKE) {
            return Ok(opening);
        }
        let (mut acceptor, mut fed) = (Acceptor::default(), 0);
        let matches = loop {
            if fed == opening.len() && (fed > MOST_HELLO_BYTES || client.read_buf(&mut opening).await? == 0) {
                break false;
            }
            fed += acceptor.read_tls(&mut &opening[fed..])?;
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => match accepted.client_hello().server_name() {
                    Some(name) => break Host::parse(name).as_ref() == Some(&target.host),
                    None => break matches!(target.host, Host::Address(_)),
                },
                Err(_) => break false,
            }
        };
        if !matches {
            self.facts.add(format!(
                "The sandbox closed a connection to {target}: its TLS handshake did not name that host, as `network` requires."
            ));
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(opening)
    }
}
