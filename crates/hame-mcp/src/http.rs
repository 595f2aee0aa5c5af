//! The requests of Streamable HTTP.
//!
//! `rmcp` runs the transport, but its own HTTP client drops the headers of a refusal, where a gateway gives the cause.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, RequestId, ServerJsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};

use crate::endpoint::{gateway_detail, header};
use crate::{Endpoint, Error, limits, unreadable};

const SESSION: &str = "mcp-session-id";
const ERROR_BODY: usize = 64 * 1024;

type Failure = StreamableHttpError<Error>;
type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

impl Endpoint {
    pub(crate) fn transport(&self) -> StreamableHttpClientTransport<Self> {
        let mut backoff = ExponentialBackoff::default();
        (backoff.max_times, backoff.base_duration) = (Some(4), Duration::from_millis(500));
        let mut config =
            StreamableHttpClientTransportConfig::with_uri(self.url().as_str()).max_concurrent_requests(1024);
        config.retry_config = Arc::new(backoff);
        StreamableHttpClientTransport::with_client(self.clone(), config)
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
            let from_gateway = gateway_detail(&response).is_some();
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
            Err(error) if kind.contains("json") && body.windows(9).any(|key| key == b"\"jsonrpc\"") => {
                Err(Error::Failed(format!("its answer cannot be read: {error}")).into())
            }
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

/// The protocol says 404, but servers built from the SDK's examples answer 400 "No valid session ID".
fn session_is_gone(status: StatusCode, body: &[u8]) -> bool {
    status == StatusCode::NOT_FOUND
        || (status == StatusCode::BAD_REQUEST
            && String::from_utf8_lossy(body).to_lowercase().contains("valid session id"))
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
            (Ok(mut event), waiting) => {
                let data = event.data.as_deref().unwrap_or_default();
                event.data = unreadable::replacement(data.as_bytes(), waiting.as_ref()).or(event.data);
                Ok(event)
            }
            (event, _) => event,
        };
        std::future::ready((!was_over).then_some(event))
    });
    events.boxed()
}
