//! Connections from the proxy to a server, directly or through the user's own proxy.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Refusal;
use crate::hosts::{Host, Target, Zone};
use crate::outside::Outside;

const CONNECT_TIME: Duration = Duration::from_secs(30);
/// For an address that is not the last to try.
const ATTEMPT_TIME: Duration = Duration::from_secs(3);
const MOST_HEAD_BYTES: usize = 16 * 1024;

pub(super) struct Dialer {
    upstream: Option<Matcher>,
    /// `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    authorities: [Option<PathBuf>; 2],
    client: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

/// How a plain HTTP request must be written.
pub(super) enum Route {
    Direct,
    /// With a whole URL, and these credentials.
    Upstream(Option<HeaderValue>),
}

impl Dialer {
    pub fn new(outside: &Outside) -> Self {
        let get = |name: &str| {
            let value = outside.get(&name.to_uppercase()).or(outside.get(name));
            value.unwrap_or_default().to_string_lossy().into_owned()
        };
        let [all, http, https] = ["all_proxy", "http_proxy", "https_proxy"].map(get);
        let any = [&all, &http, &https].iter().any(|url| !url.is_empty());
        Self {
            upstream: any.then(|| Matcher::builder().all(all).http(http).https(https).no(get("no_proxy")).build()),
            authorities: ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| outside.get(name).map(PathBuf::from)),
            client: OnceLock::new(),
        }
    }

    pub fn has_upstream(&self) -> bool {
        self.upstream.is_some()
    }

    /// A connection on which to send plain HTTP requests.
    pub async fn plain(&self, target: &Target, reach: Zone) -> Result<(TcpStream, Route), Refusal> {
        let (stream, upstream) = self.connect("http", target, reach).await?;
        Ok((stream, upstream.map_or(Route::Direct, |upstream| Route::Upstream(upstream.basic_auth().cloned()))))
    }

    /// A connection that carries any bytes to the target.
    pub async fn tunnel(&self, target: &Target, reach: Zone) -> Result<TcpStream, Refusal> {
        let (mut stream, upstream) = self.connect("https", target, reach).await?;
        if let Some(upstream) = upstream {
            in_time(target, ask_for_tunnel(&mut stream, target, upstream.basic_auth())).await?;
        }
        Ok(stream)
    }

    /// A connection to a server that has proved to be the target.
    pub async fn tls(&self, target: &Target, reach: Zone) -> Result<TlsStream<TcpStream>, Refusal> {
        let client = self.client.get_or_init(|| self.client()).clone().map_err(|error| unreachable(target, error))?;
        let name = ServerName::try_from(target.host.bare()).map_err(|error| unreachable(target, error))?;
        in_time(target, TlsConnector::from(client).connect(name, self.tunnel(target, reach).await?)).await
    }

    fn client(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let found = match &self.authorities {
            [None, None] => rustls_native_certs::load_native_certs(),
            [file, folder] => rustls_native_certs::load_certs_from_paths(file.as_deref(), folder.as_deref()),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        let builder = ClientConfig::builder_with_provider(super::cryptography());
        Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth()))
    }

    async fn connect(
        &self,
        scheme: &str,
        target: &Target,
        reach: Zone,
    ) -> Result<(TcpStream, Option<Intercept>), Refusal> {
        let url = format!("{scheme}://{target}/").parse().ok();
        let Some(upstream) = self.upstream.as_ref().zip(url).and_then(|(matcher, url)| matcher.intercept(&url)) else {
            // The addresses that are checked are the ones that are dialled: a second look-up could differ.
            let addresses = permitted(target, in_time(target, look_up(target)).await?, reach)?;
            return Ok((in_time(target, first_to_answer(&addresses)).await?, None));
        };
        // Behind a proxy, outside names often do not resolve. One that does is still held to its reach.
        if let Ok(Ok(addresses)) = timeout(ATTEMPT_TIME, look_up(target)).await {
            permitted(target, addresses, reach)?;
        }
        let url = upstream.uri();
        let Some(host) = url.host().and_then(Host::parse).filter(|_| url.scheme_str() == Some("http")) else {
            return Err(unreachable(target, "hame's own proxy variables must name an http:// proxy"));
        };
        let proxy = Target { host, port: url.port_u16().unwrap_or(80) };
        let stream = in_time(&proxy, async { first_to_answer(&look_up(&proxy).await?).await }).await?;
        Ok((stream, Some(upstream)))
    }
}

async fn look_up(target: &Target) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host((target.host.bare(), target.port)).await?.collect())
}

fn permitted(target: &Target, mut addresses: Vec<SocketAddr>, reach: Zone) -> Result<Vec<SocketAddr>, Refusal> {
    addresses.retain(|address| Zone::of(address.ip()) <= reach);
    if !addresses.is_empty() {
        return Ok(addresses);
    }
    let why = match reach {
        Zone::Public => "a private address, which no wildcard in `network` reaches. The user can list its full name",
        _ => "a link-local address, which only that address itself in `network` reaches",
    };
    Err(Refusal::Forbidden(format!("The sandbox refused a connection to {target}: it has {why}.")))
}

async fn first_to_answer(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, earlier) = addresses.split_last().ok_or(io::ErrorKind::AddrNotAvailable)?;
    for address in earlier {
        if let Ok(Ok(stream)) = timeout(ATTEMPT_TIME, TcpStream::connect(address)).await {
            return stream.set_nodelay(true).map(|()| stream);
        }
    }
    let stream = TcpStream::connect(last).await?;
    stream.set_nodelay(true).map(|()| stream)
}

async fn ask_for_tunnel(stream: &mut TcpStream, target: &Target, credentials: Option<&HeaderValue>) -> io::Result<()> {
    let credentials = credentials.and_then(|credentials| credentials.to_str().ok());
    let credentials = credentials.map_or(String::new(), |value| format!("Proxy-Authorization: {value}\r\n"));
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{credentials}\r\n").as_bytes()).await?;
    // A byte at a time, since whatever follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MOST_HEAD_BYTES {
        head.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&head).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..300) => Ok(()),
        status => Err(io::Error::other(format!("the upstream proxy answered {}", status.unwrap_or(0)))),
    }
}

async fn in_time<T>(target: &Target, work: impl Future<Output = io::Result<T>>) -> Result<T, Refusal> {
    let outcome = timeout(CONNECT_TIME, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    outcome.map_err(|error| unreachable(target, error))
}

pub(super) fn unreachable(target: &Target, why: impl Display) -> Refusal {
    Refusal::Unreachable(format!("The sandbox allows {target}, but could not reach it: {why}."))
}
