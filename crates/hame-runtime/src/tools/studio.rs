//! Requests to Mistral Studio, which serves connectors and registry skills.

use std::time::Duration;

use hame_core::size;
use reqwest::Url;
use serde_json::Value;

use crate::{Error, Result, text};

/// The variable that holds the key, whatever the model.
pub(crate) const KEY: &str = "MISTRAL_API_KEY";
const TIME: Duration = Duration::from_secs(60);
const RETRIES: u32 = 2;

/// The value of a variable that holds a secret.
pub(crate) fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::config(format!("{name} is not set; the harness needs it as a secret")))
}

/// A client that follows no redirect, so that a credential goes only where it was meant to.
pub(crate) fn http() -> Result<reqwest::Client> {
    let client = hame_models::http::builder().redirect(reqwest::redirect::Policy::none()).build();
    client.map_err(|error| Error::failed(format!("cannot make an HTTP client: {}", hame_models::http::cause(&error))))
}

/// Studio's address with these parts as its path. Each is encoded, so a name stays one part.
pub(crate) fn url(parts: &[&str]) -> Result<Url> {
    if let Some(part) = parts.iter().find(|part| matches!(**part, "" | "." | "..")) {
        return Err(Error::config(format!("{part:?} is no name of anything in Studio")));
    }
    let wrong = || Error::config("MISTRAL_SERVER_URL must be an address such as https://api.mistral.ai");
    let mut url = Url::parse(&hame_models::mistral_origin()).map_err(|_| wrong())?;
    url.path_segments_mut().map_err(|()| wrong())?.pop_if_empty().extend(parts);
    Ok(url)
}

/// The JSON at `url`, or nothing if Studio has no such thing.
pub(crate) async fn get(url: Url) -> Result<Option<Value>> {
    let origin = url.origin().ascii_serialization();
    let lost =
        |error: reqwest::Error| Error::failed(format!("cannot reach {origin}: {}", hame_models::http::cause(&error)));
    let (http, key, mut retries) = (http()?, variable(KEY)?, 0);
    let mut response = loop {
        let response = http.get(url.clone()).bearer_auth(&key).timeout(TIME).send().await.map_err(lost)?;
        if retries == RETRIES || !matches!(response.status().as_u16(), 408 | 429 | 500..) {
            break response;
        }
        let asked = response.headers().get("retry-after").and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        tokio::time::sleep(asked.map_or(Duration::from_millis(250 << retries), Duration::from_secs).min(TIME / 6))
            .await;
        retries += 1;
    };
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        body.extend_from_slice(&chunk);
        if body.len() > size::RESULT {
            return Err(Error::failed(format!(
                "Studio's answer is larger than the limit of {}",
                size::describe(size::RESULT)
            )));
        }
    }
    match response.status().as_u16() {
        200 => serde_json::from_slice(&body)
            .map_err(|error| Error::failed(format!("Studio's answer is not JSON: {error}"))),
        404 => Ok(None),
        status @ (401 | 403) => Err(Error::failed(format!("Studio answered HTTP {status}; check {KEY}"))),
        status => {
            let detail = String::from_utf8_lossy(&body).replace(&key, "[redacted]");
            Err(Error::failed(format!("Studio answered HTTP {status}: {}", text::clip(&detail, 300).escape_debug())))
        }
    }
}
