//! A remote server's address and credentials: sends them only where they belong, and keeps them out of errors.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Method, Response};
use url::Url;

use crate::error::with_causes;
use crate::oauth::Tokens;
use crate::{Error, Refusal, invisible};

const DETAIL: usize = 300;
const REDIRECTS: usize = 5;
const RETRIES: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Shorter values would match ordinary text.
const SHORTEST_SECRET: usize = 8;

/// A remote server's address, with one set of credentials.
#[derive(Clone)]
pub struct Endpoint {
    http: reqwest::Client,
    url: Arc<Url>,
    headers: Arc<HeaderMap>,
    tokens: Option<Tokens>,
}

/// Whether a header or a variable of this name probably holds a credential.
pub fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "credential", "key", "password", "secret", "token"].iter().any(|word| name.contains(word))
        && !["_path", "_file", "_dir", "_sock"].iter().any(|ending| name.ends_with(ending))
}

impl Endpoint {
    /// `http` must not follow redirects: this follows only those that keep credentials at their origin.
    pub fn new(http: reqwest::Client, url: &str, headers: &[(String, String)]) -> Result<Self, Error> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::Failed("its url must start with https:// or http:// and name a host".into()))?;
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            let header =
                HeaderName::try_from(name).map_err(|_| Error::Failed(format!("{name:?} is not a header's name")))?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
                Error::Failed(format!("the value for the header {name} has a line break or a control character"))
            })?;
            value.set_sensitive(true);
            map.insert(header, value);
        }
        Ok(Self { http, url: Arc::new(url), headers: Arc::new(map), tokens: None })
    }

    /// Sends the OAuth tokens of `hame login`, unless a header already carries an authorization.
    pub fn with_tokens(self, tokens: Tokens) -> Self {
        Self { tokens: Some(tokens).filter(|_| !self.headers.contains_key(AUTHORIZATION)), ..self }
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    /// Removes the credentials that a server may echo. The gate knows only those that come from variables.
    pub(crate) fn redact(&self, mut text: String) -> String {
        let headers = self.headers.iter().filter(|(name, _)| looks_secret(name.as_str()));
        let values = headers.filter_map(|(_, value)| value.to_str().ok()).flat_map(|value| value.split(';'));
        let values = values.filter_map(|value| value.rsplit(' ').next().map(str::to_owned));
        for secret in values.chain(self.tokens.iter().flat_map(Tokens::sent)) {
            if secret.len() >= SHORTEST_SECRET && text.contains(&secret) {
                text = text.replace(&secret, "[redacted]");
            }
        }
        text
    }

    /// Sends a request, and sends it again only after an answer that says that it was not acted on.
    pub(crate) async fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: Vec<u8>,
        harmless: bool,
    ) -> Result<Response, Error> {
        let mut url = Url::clone(&self.url);
        let mut token = match &self.tokens {
            Some(tokens) => tokens.current().await?,
            None => None,
        };
        let (mut redirects, mut retries, mut renewed) = (0, 0, false);
        loop {
            let mut request = self.http.request(method.clone(), url.clone()).headers(HeaderMap::clone(&self.headers));
            if let Some(token) = &token {
                request = request.bearer_auth(token);
            }
            let response =
                request.headers(headers.clone()).body(body.clone()).send().await.map_err(|e| self.lost(e))?;
            let status = response.status().as_u16();
            let elsewhere = header(&response, LOCATION).and_then(|location| url.join(location).ok());
            match (status, &self.tokens, &token, elsewhere) {
                (307 | 308, .., Some(next)) if next.origin() == url.origin() && redirects < REDIRECTS => {
                    (url, redirects) = (next, redirects + 1);
                }
                (401, Some(tokens), Some(refused), _) if !renewed => match tokens.renew(refused).await? {
                    Some(fresh) => (token, renewed) = (Some(fresh), true),
                    None => return Ok(response),
                },
                _ if retries < RETRIES && (status == 429 || (harmless && matches!(status, 502..=504))) => {
                    let asked = header(&response, RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
                    let wait = asked.map_or(Duration::from_millis(250 << retries), Duration::from_secs);
                    if wait > LONGEST_WAIT {
                        return Ok(response);
                    }
                    tokio::time::sleep(wait).await;
                    retries += 1;
                }
                _ => return Ok(response),
            }
        }
    }

    fn lost(&self, error: reqwest::Error) -> Error {
        // The path and the query are left out, since some services put a key there.
        let origin = self.url.origin().ascii_serialization();
        let error = error.without_url();
        if error.is_connect() {
            Error::Unreachable(format!("cannot connect to {origin} ({})", with_causes(&error)))
        } else {
            Error::Lost(format!("lost the connection to {origin} ({})", with_causes(&error)))
        }
    }

    /// The body, cut a little after `limit` bytes.
    pub(crate) async fn body(&self, response: &mut Response, limit: usize) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.lost(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                break;
            }
        }
        Ok(body)
    }

    pub(crate) async fn refusal(&self, response: &Response, body: &[u8]) -> Error {
        let challenge = header(response, WWW_AUTHENTICATE).map(str::to_owned);
        if let (Some(tokens), Some(challenge)) = (&self.tokens, &challenge) {
            tokens.remember(challenge).await;
        }
        // A redirect repeats the path and the query, and with them any key that is there.
        let moved = header(response, LOCATION).and_then(|to| self.url.join(to).ok()).map(|to| {
            let origin = to.origin().ascii_serialization();
            format!("a redirect to {origin}/…, which is not followed; correct url")
        });
        let gateway = gateway_detail(response);
        let detail = self.redact(gateway.or(moved).unwrap_or_else(|| String::from_utf8_lossy(body).into_owned()));
        let mut detail: String =
            detail.split_whitespace().flat_map(|word| word.chars().chain([' '])).take(DETAIL).collect();
        invisible::strip(&mut detail);
        Error::Refused(Refusal { status: response.status().as_u16(), detail: detail.trim_end().into(), challenge })
    }
}

pub(crate) fn header(response: &Response, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// The `details` of a `Proxy-Status` header (RFC 9209), or else its `error`.
pub(crate) fn gateway_detail(response: &Response) -> Option<String> {
    let status = header(response, "proxy-status")?;
    let (_, value) = status.split_once("details=").or_else(|| status.split_once("error="))?;
    let Some(quoted) = value.strip_prefix('"') else {
        return value.split([';', ',']).next().map(str::to_owned);
    };
    let (mut detail, mut characters) = (String::new(), quoted.chars());
    while let Some(character) = characters.next().filter(|&character| character != '"') {
        detail.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    Some(detail)
}
