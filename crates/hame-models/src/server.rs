//! One exchange with a provider's server: the request goes out, and the stream is read until it ends, tears or stalls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hame_core::size;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use crate::draft::{Draft, Ending};
use crate::format::Format;
use crate::key::Key;
use crate::sse::Events;
use crate::{ModelError, ModelErrorKind, OpenError, failure, http};

/// How long a server may send nothing. It doubles each time that it runs out, since some models think in silence.
const SILENCE: Duration = Duration::from_secs(120);
/// How long a server may send only signs of life, and the most that [`SILENCE`] grows to.
const NO_PROGRESS: Duration = Duration::from_secs(16 * 60);
/// How long to wait for the usage once the reply is whole.
const USAGE_WAIT: Duration = Duration::from_secs(5);
/// How long to wait for the end of the body after the last event, so that the connection can be used again.
const END_WAIT: Duration = Duration::from_millis(100);
/// How long a question beside the conversation may take.
const ASIDE_WAIT: Duration = Duration::from_secs(2);
const ERROR_BODY_BYTES: usize = 256 * 1024;
const ERROR_MESSAGE_BYTES: usize = 2000;

pub struct Server {
    url: Url,
    key: Option<Key>,
    /// The secret values among the headers that the user set.
    header_secrets: Vec<Arc<str>>,
    format: Box<dyn Format>,
    client: Client,
    silence: Duration,
    /// How often `silence` has been doubled.
    silences: AtomicU32,
    /// Whether the client may hold a connection from an earlier exchange.
    may_be_connected: AtomicBool,
    /// Whether the address is known to be right, so that a lost connection is worth waiting for.
    has_answered: AtomicBool,
}

impl Server {
    /// `url` is the base URL, and `chosen` the headers that the user set, which replace hame's own.
    pub fn new(mut url: Url, key: Option<Key>, chosen: HeaderMap, format: Box<dyn Format>) -> Result<Self, OpenError> {
        let base = url.path().trim_end_matches('/').trim_end_matches(format.path());
        url.set_path(&format!("{base}{}", format.path()));

        let secret = chosen.values().filter(|value| value.is_sensitive());
        let header_secrets = secret.map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect();
        let key = key.filter(|_| !chosen.contains_key(format.key_header().0));
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        for &(name, value) in format.other_headers() {
            headers.insert(name, HeaderValue::from_static(value));
        }
        headers.extend(chosen);
        // A redirect could take the key to another host.
        let client = http::builder_for(&url).default_headers(headers).redirect(redirect::Policy::none()).build();
        Ok(Self {
            client: client.map_err(|error| OpenError::new("model", http::cause(&error)))?,
            url,
            key,
            header_secrets,
            format,
            silence: SILENCE,
            silences: 0.into(),
            may_be_connected: false.into(),
            has_answered: false.into(),
        })
    }

    pub fn format(&self) -> &dyn Format {
        &*self.format
    }

    /// The key that was sent last, and the secret headers.
    fn secrets(&self) -> Vec<Arc<str>> {
        self.header_secrets.iter().cloned().chain(self.key.as_ref().and_then(Key::latest)).collect()
    }

    /// Sends one request, and reads its reply into `draft`. After a 401 it sends it again, if a new key can be had.
    pub async fn exchange(&self, session: &str, body: Bytes, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let patience = NO_PROGRESS.min(self.silence * (1 << self.silences.load(Ordering::Relaxed).min(8)));
        for secret in &self.header_secrets {
            draft.secret(secret);
        }
        let key = self.key(session, None, draft).await?;
        let mut response = self.send(&body, key.as_deref(), patience).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let renewed = self.key(session, key.as_deref(), draft).await?;
            if renewed != key {
                response = Box::pin(self.send(&body, renewed.as_deref(), patience)).await?;
            }
        }
        let content_type = response.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let whole = [&b"application/json"[..], b"text/html"].iter().any(|kind| content_type.starts_with(kind));
        if whole || !response.status().is_success() {
            return Box::pin(self.read_whole(response, body.len(), draft, patience)).await;
        }
        self.read_stream(response, draft, patience).await
    }

    async fn key(
        &self,
        session: &str,
        refused: Option<&str>,
        draft: &mut Draft<'_>,
    ) -> Result<Option<Arc<str>>, ModelError> {
        let Some(source) = &self.key else { return Ok(None) };
        let key = Box::pin(source.get(session, refused)).await;
        let key = key.map_err(|why| ModelError::new(ModelErrorKind::BadKey, why))?;
        draft.secret(&key);
        Ok(Some(key))
    }

    fn signed(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let (name, scheme) = self.format.key_header();
        let Some(Ok(mut value)) = key.map(|key| HeaderValue::try_from(format!("{scheme}{key}"))) else {
            return request;
        };
        value.set_sensitive(true);
        request.header(name, value)
    }

    async fn send(&self, body: &Bytes, key: Option<&str>, patience: Duration) -> Result<Response, ModelError> {
        loop {
            let request = self.signed(self.client.post(self.url.clone()), key).body(body.clone());
            match timeout(patience, request.send()).await.map_err(|_| self.silent(patience))? {
                Ok(response) => {
                    self.may_be_connected.store(true, Ordering::Relaxed);
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok(response);
                }
                // A server may close an idle connection just as it is used again. That is worth no wait and no notice.
                Err(error) if !error.is_connect() && self.may_be_connected.swap(false, Ordering::Relaxed) => {}
                Err(error) => return Err(self.unreachable(&error)),
            }
        }
    }

    /// The JSON at `path` beside the API's own `/v1`, if the server gives it quickly.
    pub async fn get_beside(&self, path: &str) -> Option<Value> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().strip_suffix(self.format.path())?.trim_end_matches("/v1")));
        let key = self.key.as_ref().and_then(Key::latest);
        let request = self.signed(self.client.get(url), key.as_deref()).timeout(ASIDE_WAIT);
        let mut response = request.send().await.ok()?;
        serde_json::from_slice(&read_body(&mut response, ERROR_BODY_BYTES, ASIDE_WAIT).await).ok()
    }

    async fn read_stream(
        &self,
        mut response: Response,
        draft: &mut Draft<'_>,
        patience: Duration,
    ) -> Result<(), ModelError> {
        let mut events = Events::default();
        let (mut progress, mut progress_at) = ((0, None, false), Instant::now());
        let interruption = loop {
            let now = Instant::now();
            if progress != (draft.size(), draft.ending, draft.closed) {
                (progress, progress_at) = ((draft.size(), draft.ending, draft.closed), now);
            }
            let deadline = match (draft.closed, draft.ending) {
                (true, _) => progress_at + END_WAIT,
                (false, Some(_)) => progress_at + USAGE_WAIT,
                (false, None) => (now + patience).min(progress_at + NO_PROGRESS),
            };
            match timeout_at(deadline, response.chunk()).await {
                Ok(Ok(Some(bytes))) if now < deadline => {
                    events.feed(&bytes, &mut |event| self.read_event(event, draft))?;
                    draft.check_size(events.pending())?;
                }
                Ok(Ok(None)) => break events.finish(&mut |event| self.read_event(event, draft)).err(),
                Ok(Err(error)) => break Some(torn(&http::cause(&error))),
                _ if draft.ending.is_some() || draft.closed => break None,
                _ => break Some(self.silent(patience)),
            }
        };
        match draft.ending {
            Some(_) => Ok(()),
            None => Err(interruption.unwrap_or_else(|| torn("no finish reason came"))),
        }
    }

    /// Reads an error, or the reply of a server that does not stream or does not say that it does.
    async fn read_whole(
        &self,
        mut response: Response,
        request_bytes: usize,
        draft: &mut Draft<'_>,
        patience: Duration,
    ) -> Result<(), ModelError> {
        let status = response.status();
        let (limit, wait) =
            if status.is_success() { (2 * size::REPLY, patience) } else { (ERROR_BODY_BYTES, USAGE_WAIT) };
        let body = read_body(&mut response, limit, wait).await;
        let text = String::from_utf8_lossy(&body);
        if !status.is_success() {
            let mut error = failure::of_response(status, response.headers(), &text, request_bytes);
            // From a service, a 500 is an outage. A local server answers so to a request that it can never take.
            if status == StatusCode::INTERNAL_SERVER_ERROR
                && error.kind == ModelErrorKind::Retry
                && self.url.scheme() == "https"
            {
                error.kind = ModelErrorKind::Busy;
            }
            return Err(error);
        }
        draft.check_size(body.len())?;
        match text.trim_start().as_bytes().first() {
            Some(b'{') => self.read_event(&text, draft)?,
            Some(b'<') => {
                let message = format!("{} answered with a web page; correct base_url", self.place());
                return Err(ModelError::new(ModelErrorKind::BadRequest, message));
            }
            _ => {
                let (mut events, mut each) = (Events::default(), |event: &str| self.read_event(event, draft));
                events.feed(&body, &mut each)?;
                events.finish(&mut each)?;
            }
        }
        draft.ending.map(drop).ok_or_else(|| torn("no finish reason came"))
    }

    fn read_event(&self, event: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let event = event.trim_ascii();
        if draft.closed {
            return Ok(());
        } else if event.starts_with('{') {
            self.format.read(event, draft)?;
        } else if event == "[DONE]" {
            // Some servers give no finish reason, and this says as much.
            draft.ending = draft.ending.or((draft.size() > 0).then_some(Ending::Whole));
            draft.closed = true;
        }
        draft.check_size(0)
    }

    /// The URL without the parts that may hold a secret.
    fn place(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    fn silent(&self, patience: Duration) -> ModelError {
        self.silences.fetch_max(patience.div_duration_f32(self.silence).log2() as u32 + 1, Ordering::Relaxed);
        ModelError::new(ModelErrorKind::Retry, format!("{} was silent for {patience:?}", self.place()))
    }

    fn unreachable(&self, error: &reqwest::Error) -> ModelError {
        let (cause, place) = (http::cause(error), self.place());
        if cause.contains("certificate") {
            let message = format!("cannot trust {place}: {cause}; for a private CA, set SSL_CERT_FILE");
            return ModelError::new(ModelErrorKind::BadRequest, message);
        }
        let is_outage = error.is_connect() && self.has_answered.load(Ordering::Relaxed);
        let kind = if is_outage { ModelErrorKind::Busy } else { ModelErrorKind::Retry };
        ModelError::new(kind, format!("no answer from {place}: {cause}"))
    }

    /// Makes an error fit for a person: whose it is, no key, one short line, and the remedy.
    pub fn explain(&self, model: &str, mut error: ModelError) -> ModelError {
        let mut words = std::mem::take(&mut error.message);
        for secret in self.secrets() {
            words = words.replace(&*secret, "[redacted]");
        }
        if words.len() > ERROR_MESSAGE_BYTES {
            words.truncate(words.floor_char_boundary(ERROR_MESSAGE_BYTES));
            words.push('…');
        }
        let words = words.split(char::is_control).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        let remedy = match (error.kind, &self.key) {
            (ModelErrorKind::BadKey, Some(key)) => format!("; check {}", key.origin),
            (ModelErrorKind::BadKey, None) if !self.header_secrets.is_empty() => "; check header_env_vars".into(),
            (ModelErrorKind::BadKey, None) => "; if it needs a key, name its variable in api_key_env".into(),
            _ if error.status == Some(404) => format!("; check the model's name, and {}", self.place()),
            _ => String::new(),
        };
        error.message = format!("{model}: {words}{remedy}");
        error
    }
}

/// As much of a body as comes within `wait`, up to a little over `limit` bytes.
async fn read_body(response: &mut Response, limit: usize, wait: Duration) -> Vec<u8> {
    let (mut body, deadline) = (Vec::new(), Instant::now() + wait);
    while body.len() <= limit
        && let Ok(Ok(Some(bytes))) = timeout_at(deadline, response.chunk()).await
    {
        body.extend_from_slice(&bytes);
    }
    body
}

fn torn(cause: &str) -> ModelError {
    ModelError::new(ModelErrorKind::Retry, format!("the stream ended before the reply did: {cause}"))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_silent_server_is_given_up_on_and_then_given_longer() {
        for opening in ["", "HTTP/1.1 200 OK\r\n\r\ndata: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n"] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
            tokio::spawn(async move {
                let mut held = Vec::new();
                while let Ok((mut socket, _)) = listener.accept().await {
                    _ = socket.readable().await;
                    _ = socket.write_all(opening.as_bytes()).await;
                    held.push(socket);
                }
            });
            let mut server = Server::new(url, None, HeaderMap::new(), Box::new(crate::chat::STANDARD)).unwrap();
            server.silence = Duration::from_millis(50);
            for waited in ["silent for 50ms", "silent for 100ms"] {
                let error = server.exchange("s", Bytes::new(), &mut Draft::new(&mut |_| {})).await.unwrap_err();
                assert!(error.kind == ModelErrorKind::Retry && error.message.ends_with(waited), "{error}");
            }
        }
    }
}
