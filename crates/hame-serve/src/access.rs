//! Who gets an answer: only a request for one of the server's own names, from no other site, with the token.
//!
//! The token travels in a header and never in a cookie, which a browser would also send to any other port on the
//! loopback, such as that of a server which the model has written.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY};
use axum::http::header::{WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hame_runtime::{Error, ErrorKind, Result};

use crate::app;
use crate::failure::Failure;

const SHORTEST_TOKEN: usize = 16;

pub struct Access {
    /// Comparing two of these takes the same time wherever they differ.
    token: blake3::Hash,
    hosts: Vec<String>,
}

impl Access {
    pub fn new(token: &str, hosts: Vec<String>) -> Result<Self> {
        let is_plain = token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte));
        if token.len() < SHORTEST_TOKEN || !is_plain {
            let rule = format!("at least {SHORTEST_TOKEN} characters, out of letters, digits and -._~+/=");
            return Err(Error::new(ErrorKind::Config, format!("the server's token must be {rule}")));
        }
        if let Some(wrong) = hosts.iter().find(|name| !name.parse().is_ok_and(|it: Authority| it.host() == *name)) {
            return Err(Error::new(
                ErrorKind::Config,
                format!("{wrong:?} is no host's name; give it with no scheme or port"),
            ));
        }
        Ok(Self { token: blake3::hash(token.as_bytes()), hosts })
    }

    /// A name that leads to the loopback only for now may be another site's.
    fn is_own_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
            || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    fn check_place(&self, headers: &HeaderMap) -> Result<(), Failure> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        if !self.is_own_host(host) {
            return Err(Failure::forbidden("this is not one of the server's names; it takes others by --public-host"));
        }
        let is_same = |origin: &HeaderValue| {
            let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            authority.is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
        };
        if !headers.get_all(ORIGIN).iter().all(is_same) {
            return Err(Failure::forbidden("requests from another origin are refused"));
        }
        Ok(())
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && blake3::hash(token.trim_start().as_bytes()) == self.token
        })
    }
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let [is_health, is_page] =
        ["/health", "/"].map(|path| request.method() == Method::GET && request.uri().path() == path);
    let mut response = if is_health {
        next.run(request).await
    } else if let Err(refusal) = access.check_place(request.headers()) {
        refusal.into_response()
    } else if access.has_token(request.headers()) {
        next.run(request).await
    } else {
        // A browser cannot send the token with its first request. The refusal is the empty page, which then does.
        let body = if is_page { app::shell().into_response() } else { Failure::no_token().into_response() };
        (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], body).into_response()
    };
    let headers = response.headers_mut();
    headers
        .entry(CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static("default-src 'none'; frame-ancestors 'none'"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
