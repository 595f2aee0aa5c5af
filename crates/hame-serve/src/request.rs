//! The parts of a request, read so that each mistake gets the same kind of answer.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use base64::Engine;
use serde::de::DeserializeOwned;

use crate::failure::{Answer, Failure};

pub const LONGEST_BODY: usize = 64 << 20;

/// A body in JSON. An empty one is an empty object.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let too_long = || {
            let message = format!("the body is over the limit of {} MB", LONGEST_BODY >> 20);
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "limit", message)
        };
        let length = request.headers().get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if length.is_some_and(|length| length > LONGEST_BODY as u64) {
            return Err(too_long());
        }
        let bytes = Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => too_long(),
            _ => Failure::invalid(rejection.body_text()),
        })?;
        let json = if bytes.is_empty() { b"{}" } else { bytes.trim_ascii_start() };
        // Serde would take a list for the fields in their order.
        if !json.starts_with(b"{") {
            return Err(Failure::invalid("the body must be a JSON object"));
        }
        serde_json::from_slice(json).map(Self).map_err(|error| Failure::invalid(format!("the body is wrong: {error}")))
    }
}

/// The session's id in the path.
pub struct Id(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let id = Path::from_request_parts(parts, state).await;
        id.map(|Path(id)| Self(id)).map_err(|rejection| Failure::invalid(rejection.body_text()))
    }
}

pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Failure::invalid(rejection.body_text()))
    }
}

pub fn from_base64(text: &str) -> Answer<Vec<u8>> {
    let decoded = base64::engine::general_purpose::STANDARD.decode(text);
    decoded.map_err(|error| Failure::invalid(format!("a file is not in standard base64: {error}")))
}
