//! The requests of Streamable HTTP.
//!
//! `rmcp` runs the transport, but its own HTTP client drops the headers of a refusal, where a gateway gives the cause.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE,
};
use reqwest::{Method, Response, StatusCode};
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, RequestId, ServerJsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};
use url::Url;

use crate::error::with_causes;
use crate::oauth::Tokens;
use crate::{Error, Refusal, invisible, limits};

const SESSION: &str = "mcp-session-id";
const ERROR_BODY: usize = 64 * 1024;
const DETAIL: usize = 300;
const REDIRECTS: usize = 5;
const RETRIES: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Shorter values would match ordinary text.
const SHORTEST_SECRET: usize = 8;

type Failure = StreamableHttpError<Error>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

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

    pub(crate) fn transport(&self) -> StreamableHttpClientTransport<Self> {
        let mut backoff = ExponentialBackoff::default();
        (backoff.max_times, backoff.base_duration) = (Some(4), Duration::from_millis(500));
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str()).max_concurrent_requests(1024);
        config.retry_config = Arc::new(backoff);
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    /// Removes the credentials that a server may echo. The gate knows only those that come from variables.
    pub(crate) fn redact(&self, mut text: String) -> String {
        let headers = self.headers.iter().filter(|(name, _)| looks_secret(name.as_str()));
        let values = headers.filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next().map(str::to_owned));
        for secret in values.chain(self.tokens.iter().flat_map(Tokens::sent)) {
            if secret.len() >= SHORTEST_SECRET && text.contains(&secret) {
                text = text.replace(&secret, "[redacted]");
            }
        }
        text
    }

    /// Sends a request, and sends it again only after an answer that says that it was not acted on.
    async fn send(&self, method: Method, headers: HeaderMap, body: Vec<u8>, harmless: bool) -> Result<Response, Error> {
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
    async fn body(&self, response: &mut Response, limit: usize) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.lost(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                break;
            }
        }
        Ok(body)
    }

    async fn refusal(&self, response: &Response, body: &[u8]) -> Error {
        let challenge = header(response, WWW_AUTHENTICATE).map(str::to_owned);
        if let (Some(tokens), Some(challenge)) = (&self.tokens, &challenge) {
            tokens.remember(challenge).await;
        }
        let moved = header(response, LOCATION).map(|to| format!("a redirect to {to}, which is not followed"));
        let gateway = header(response, "proxy-status").and_then(gateway_detail);
        let detail = self.redact(gateway.or(moved).unwrap_or_else(|| String::from_utf8_lossy(body).into_owned()));
        let mut detail: String =
            detail.split_whitespace().flat_map(|word| word.chars().chain([' '])).take(DETAIL).collect();
        invisible::strip(&mut detail);
        Error::Refused(Refusal { status: response.status().as_u16(), detail: detail.trim_end().into(), challenge })
    }

    async fn post(
        &self,
        message: ClientJsonRpcMessage,
        mut headers: HeaderMap,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let request = match &message {
            ClientJsonRpcMessage::Request(request) => Some(request),
            _ => None,
        };
        let probing = request.is_some_and(|request| matches!(request.request, ClientRequest::DiscoverRequest(_)));
        let harmless = !probing && request.is_some_and(|request| request.request.method() != "tools/call");
        let in_session = headers.contains_key(SESSION);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut response = self.send(Method::POST, headers, serde_json::to_vec(&message)?, harmless).await?;
        let (status, session) = (response.status(), header(&response, SESSION).map(str::to_owned));
        let answer = |error, id: &RequestId| {
            StreamableHttpPostResponse::Json(ServerJsonRpcMessage::error(error, Some(id.clone())), None)
        };

        if !status.is_success() {
            let body = self.body(&mut response, ERROR_BODY).await.unwrap_or_default();
            if in_session && session_is_gone(status, &body) {
                return Err(Failure::SessionExpired);
            }
            let unauthorized = matches!(status.as_u16(), 401 | 403);
            let from_gateway = header(&response, "proxy-status").and_then(gateway_detail).is_some();
            return match (request, serde_json::from_slice(&body)) {
                (Some(request), Ok(ServerJsonRpcMessage::Error(error))) if !unauthorized && !from_gateway => {
                    Ok(answer(error.error, &request.id))
                }
                // However an older server turns the probe down, `initialize` is next.
                (Some(request), _) if probing && !unauthorized => {
                    Ok(answer(ErrorData::invalid_request(status.to_string(), None), &request.id))
                }
                _ => Err(self.refusal(&response, &body).await.into()),
            };
        }
        let Some(request) = request.filter(|_| probing || status != StatusCode::ACCEPTED) else {
            return Ok(StreamableHttpPostResponse::Accepted);
        };
        let kind = header(&response, CONTENT_TYPE).unwrap_or("no content type").to_ascii_lowercase();
        if kind.starts_with("text/event-stream") {
            return Ok(StreamableHttpPostResponse::Sse(events(response, Some(request.id.clone())), session));
        }
        let body = self.body(&mut response, limits::MESSAGE).await?;
        if body.len() > limits::MESSAGE {
            return Err(Error::too_large().into());
        }
        match serde_json::from_slice(&body) {
            // Some servers leave the id out of an error. The answer to a POST can only be to its request.
            Ok(ServerJsonRpcMessage::Error(error)) => Ok(answer(error.error, &request.id)),
            Ok(message) => Ok(StreamableHttpPostResponse::Json(message, session)),
            Err(_) => {
                Err(Error::Failed(format!("its answer ({kind}) is not MCP; check that url is the MCP endpoint")).into())
            }
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

impl StreamableHttpClient for Endpoint {
    type Error = Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        self.post(message, protocol_headers(headers, session.as_deref(), None)).await
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<(), Failure> {
        self.send(Method::DELETE, protocol_headers(headers, Some(&session), None), Vec::new(), false).await?;
        Ok(())
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<Events, Failure> {
        let headers = protocol_headers(headers, session.as_deref(), last_event.as_deref());
        let response = self.send(Method::GET, headers, Vec::new(), false).await?;
        let is_stream = header(&response, CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/event-stream"));
        match response.status().as_u16() {
            200 if is_stream => Ok(events(response, None)),
            404 if session.is_some() && last_event.is_some() => Err(Failure::SessionExpired),
            // Servers with no such stream say so in many ways besides 405.
            200..500 => Err(Failure::ServerDoesNotSupportSse),
            _ => Err(self.refusal(&response, &[]).await.into()),
        }
    }
}

fn protocol_headers(
    given: HashMap<HeaderName, HeaderValue>,
    session: Option<&str>,
    last_event: Option<&str>,
) -> HeaderMap {
    let mut headers: HeaderMap = given.into_iter().collect();
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    for (name, value) in [(SESSION, session), ("last-event-id", last_event)] {
        if let Some(value) = value.and_then(|value| HeaderValue::from_str(value).ok()) {
            headers.insert(name, value);
        }
    }
    headers
}

fn header(response: &Response, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// The protocol says 404, but servers built from the SDK's examples answer 400 "No valid session ID".
fn session_is_gone(status: StatusCode, body: &[u8]) -> bool {
    status == StatusCode::NOT_FOUND
        || (status == StatusCode::BAD_REQUEST
            && String::from_utf8_lossy(body).to_lowercase().contains("valid session id"))
}

/// The `details` of a `Proxy-Status` header (RFC 9209), or else its `error`.
fn gateway_detail(status: &str) -> Option<String> {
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

/// A response's events. One that is too large ends the stream, with an error for the request that waits on it.
fn events(response: Response, waiting: Option<RequestId>) -> Events {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| std::io::Error::other(error.without_url()))?;
        match counted.fetch_add(chunk.len(), Ordering::Relaxed) {
            ..=limits::MESSAGE => Ok(chunk),
            _ => Err(std::io::Error::other(Error::too_large())),
        }
    });
    let events = SseStream::from_bytes_stream(bytes).scan(false, move |over, event| {
        let was_over = std::mem::replace(over, event.is_err());
        let too_large = unparsed.swap(0, Ordering::Relaxed) > limits::MESSAGE;
        let event = match (event, &waiting) {
            (Err(_), Some(id)) if too_large => {
                let error = ErrorData::internal_error(Error::too_large().to_string(), None);
                let message = ServerJsonRpcMessage::error(error, Some(id.clone()));
                Ok(Sse::default().data(serde_json::to_string(&message).unwrap_or_default()))
            }
            (event, _) => event,
        };
        std::future::ready((!was_over).then_some(event))
    });
    events.boxed()
}
