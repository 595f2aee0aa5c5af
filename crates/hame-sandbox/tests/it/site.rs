//! A web server outside the sandbox, on a loopback address that `NO_PROXY` does not cover.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::world::World;

const HOST: &str = "127.0.0.2";

#[derive(Clone, Debug)]
pub struct Visit {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

/// The status, headers that each end in CRLF, and the body.
pub type Answer = (u16, String, Vec<u8>);

pub struct Site {
    pub address: String,
    pub url: String,
    visits: Arc<Mutex<Vec<Visit>>>,
}

pub fn hello(_: &Visit) -> Answer {
    (200, String::new(), b"hello from outside".into())
}

impl Site {
    pub fn plain(answer: impl Fn(&Visit) -> Answer + Send + Sync + 'static) -> Self {
        Self::serve(None, answer)
    }

    /// With a certificate that the world's user trusts.
    pub fn tls(world: &mut World, answer: impl Fn(&Visit) -> Answer + Send + Sync + 'static) -> Self {
        let made = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap();
        let trusted = world
            .put("../home/trusted.pem", &(world.get("../home/trusted.pem").unwrap_or_default() + &made.cert.pem()));
        ["SSL_CERT_FILE", "CURL_CA_BUNDLE"].into_iter().for_each(|name| world.set(name, &trusted));
        #[allow(deprecated, reason = "it is the provider that the crate is built with")]
        let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        Self::serve(
            Some(Arc::new(builder.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap())),
            answer,
        )
    }

    fn serve(tls: Option<Arc<ServerConfig>>, answer: impl Fn(&Visit) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((HOST, 0)).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let site = Self {
            url: format!("http{}://{address}", if tls.is_some() { "s" } else { "" }),
            address,
            visits: Arc::default(),
        };
        let visits = site.visits.clone();
        let answer = Arc::new(move |visit: Visit| {
            visits.lock().unwrap().push(visit.clone());
            answer(&visit)
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, answer) = (tls.clone(), answer.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => converse(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &*answer),
                    None => converse(stream, &*answer),
                });
            }
        });
        site
    }

    pub fn visits(&self) -> Vec<Visit> {
        self.visits.lock().unwrap().clone()
    }
}

fn converse(stream: impl Read + Write, answer: &impl Fn(Visit) -> Answer) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let Some([method, path, _]) =
            head.first().and_then(|line| <[&str; 3]>::try_from(line.split(' ').collect::<Vec<_>>()).ok())
        else {
            return Ok(());
        };
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body)?;
        let (status, headers, body) = answer(Visit { method: method.into(), path: path.into(), headers, body });
        // As a proxy it grants a tunnel, and then answers in the server's place.
        let body = if method == "CONNECT" { Vec::new() } else { body };
        let head = format!("HTTP/1.1 {status} Fine\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
        stream.get_mut().flush()?;
    }
}
