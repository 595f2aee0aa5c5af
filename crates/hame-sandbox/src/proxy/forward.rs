//! Passes one HTTP request to its server, with secrets swapped in, and brings back the answer.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;

use super::dial::{Route, unreachable};
use super::secrets::{Blanked, Blanker};
use super::{Proxy, Refusal};
use crate::hosts::Target;

pub(super) type Answer = Response<Either<Blanked, Full<Bytes>>>;

/// The connection on which a client's last request went, for its next one.
pub(super) type Kept = Mutex<Option<(Target, SendRequest<Incoming>, Route)>>;

impl Proxy {
    pub(super) async fn forward(
        &self,
        mut request: Request<Incoming>,
        target: &Target,
        tls: bool,
        kept: &Kept,
    ) -> Result<Answer, Refusal> {
        let reach = self.admit(target).await?;
        drop_hop_by_hop(request.headers_mut());
        let sent = self.swap_secrets(&mut request, target, tls)?;

        let mut kept = kept.lock().await;
        let mut reusable = kept.take().filter(|(last, ..)| last == target);
        if let Some((_, sender, _)) = &mut reusable
            && sender.ready().await.is_err()
        {
            reusable = None;
        }
        let (mut sender, route) = match reusable {
            Some((_, sender, route)) => (sender, route),
            None if tls => (speak_http(self.dialer.tls(target, reach).await?, target).await?, Route::Direct),
            None => {
                let (stream, route) = self.dialer.plain(target, reach).await?;
                (speak_http(stream, target).await?, route)
            }
        };
        address(&mut request, target, tls, &route).map_err(|error| unreachable(target, error))?;
        let response = sender.send_request(request).await.map_err(|error| unreachable(target, error))?;
        *kept = Some((target.clone(), sender, route));

        let ((mut head, body), blanker) = (response.into_parts(), Blanker::new(sent));
        drop_hop_by_hop(&mut head.headers);
        blanker.blank_headers(&mut head.headers);
        // The reason phrase is the server's own text too.
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        Ok(Response::from_parts(head, Either::Left(Blanked(Some(body), blanker))))
    }

    /// Returns the forms in which values now stand in the request.
    fn swap_secrets(
        &self,
        request: &mut Request<Incoming>,
        target: &Target,
        tls: bool,
    ) -> Result<Vec<Vec<u8>>, Refusal> {
        let mut sent = Vec::new();
        for secret in &self.secrets {
            if secret.goes_to(target, tls) {
                secret.swap(request.headers_mut(), &mut sent);
            } else if secret.is_in(request.headers()) {
                self.facts.add(format!(
                    "The sandbox sent {target} only a placeholder for {}: `secrets` in {} gives the value to the hosts \
                     that it lists, and without HTTPS only to those listed with a port.",
                    secret.name, self.table
                ));
            }
        }
        if !sent.is_empty() {
            if request.method() == Method::TRACE {
                return Err(Refusal::Forbidden(
                    "The sandbox refused a TRACE request, which would echo a secret.".into(),
                ));
            }
            // An echo could not be seen in a compressed answer.
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        Ok(sent)
    }

    /// Tells both the client and, through the command's result, the model.
    pub(super) fn refuse(&self, refusal: Refusal) -> Answer {
        let (status, fact) = match refusal {
            Refusal::Forbidden(fact) => (StatusCode::FORBIDDEN, fact),
            Refusal::Unreachable(fact) => (StatusCode::BAD_GATEWAY, fact),
        };
        let answer = plain_answer(status, format!("{fact}\n"));
        self.facts.add(fact);
        answer
    }
}

pub(super) fn plain_answer(status: StatusCode, text: impl Into<Bytes>) -> Answer {
    let mut answer = Response::new(Either::Right(Full::new(text.into())));
    *answer.status_mut() = status;
    answer
}

/// Names the target, whatever the client wrote: one address may serve many sites, which `Host` chooses between.
fn address(request: &mut Request<Incoming>, target: &Target, tls: bool, route: &Route) -> hyper::http::Result<()> {
    let host = if target.port == if tls { 443 } else { 80 } { target.host.to_string() } else { target.to_string() };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    *request.uri_mut() = match route {
        Route::Direct => path.parse()?,
        Route::Upstream(_) => format!("http://{host}{path}").parse()?,
    };
    if let Route::Upstream(Some(credentials)) = route {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    request.headers_mut().insert(header::HOST, host.parse()?);
    *request.version_mut() = Version::HTTP_11;
    Ok(())
}

/// `Transfer-Encoding` stays, since it tells hyper how to frame the body again.
fn drop_hop_by_hop(headers: &mut HeaderMap) {
    for name in ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "upgrade"] {
        headers.remove(name);
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    target: &Target,
) -> Result<SendRequest<Incoming>, Refusal> {
    let handshake = Builder::new().preserve_header_case(true).title_case_headers(true).handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(|error| unreachable(target, error))?;
    // It ends by itself once the sender and the last body are dropped.
    tokio::spawn(connection);
    Ok(sender)
}
