//! A request that was refused or failed, as its answer.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use hame_runtime::{Error, ErrorKind};
use serde_json::json;

pub type Answer<T> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    /// For programs to tell failures apart by.
    pub kind: &'static str,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Self {
        Self { status, kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub fn no_token() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", "send the server's token as `Authorization: Bearer TOKEN`")
    }

    pub fn forbidden(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn no_session(id: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("there is no session {id:?}"))
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", "there is no such route; /openapi.json lists them")
    }

    pub fn wrong_method() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", "this route takes another method; see /openapi.json")
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "refused", message)
    }

    pub fn at_limit(message: String) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "limit", message)
    }

    pub fn draining() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "draining", "the server is shutting down, and begins no turn")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, kind) = match error.kind() {
            ErrorKind::Config => (StatusCode::BAD_REQUEST, "invalid"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            ErrorKind::Busy => (StatusCode::CONFLICT, "busy"),
            ErrorKind::Refused => (StatusCode::CONFLICT, "refused"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        };
        Self::new(status, kind, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self { status, kind, message } = self;
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::warn!(message, "request failed");
        }
        let may_pass = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let retry = may_pass.then_some([(RETRY_AFTER, "5")]);
        (status, retry, Json(json!({ "error": { "kind": kind, "message": message } }))).into_response()
    }
}
