//! What went wrong with a server, in words that follow its name.

use std::fmt;

use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::limits;

/// Why a server gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// An HTTP status other than success.
    #[error("{0}")]
    Refused(Refusal),
    /// No connection could be made, so nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// The connection ended, so a request in flight may or may not have run.
    #[error("{0}")]
    Lost(String),
    /// Anything else. The connection is still good.
    #[error("{0}")]
    Failed(String),
}

/// An HTTP error, with what it says of its cause.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The status code.
    pub status: u16,
    /// The `details` of `Proxy-Status`, or else the start of the body.
    pub detail: String,
    /// `WWW-Authenticate`, if it was sent.
    pub challenge: Option<String>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it answered HTTP {}", self.status)?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, ": {}", self.detail) }
    }
}

impl Error {
    /// The HTTP status, if that is what failed.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(refusal) => Some(refusal.status),
            _ => None,
        }
    }

    pub(crate) fn too_large() -> Self {
        Self::Failed(format!("its answer is larger than the limit of {}", hame_core::size::describe(limits::MESSAGE)))
    }

    pub(crate) fn map_text(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Refused(refusal) => Self::Refused(Refusal { detail: change(refusal.detail), ..refusal }),
            Self::Unreachable(text) => Self::Unreachable(change(text)),
            Self::Lost(text) => Self::Lost(change(text)),
            Self::Failed(text) => Self::Failed(change(text)),
        }
    }
}

/// An error with its causes, which is where HTTP and TLS libraries keep the useful part.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text
}

impl From<DynamicTransportError> for Error {
    fn from(error: DynamicTransportError) -> Self {
        match error.error.downcast_ref::<StreamableHttpError<Self>>() {
            Some(StreamableHttpError::Client(ours)) => ours.clone(),
            _ => Self::Lost(format!("the connection broke ({})", with_causes(&*error.error))),
        }
    }
}

impl From<rmcp::ErrorData> for Error {
    fn from(error: rmcp::ErrorData) -> Self {
        let data = error.data.filter(|data| !data.is_null()).map(|data| format!(" {data}")).unwrap_or_default();
        Self::Failed(format!("it answered with error {}: {}{data}", error.code.0, error.message))
    }
}

impl From<ServiceError> for Error {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => error.into(),
            ServiceError::TransportSend(error) => error.into(),
            ServiceError::TransportClosed => Self::Lost("it closed the connection".into()),
            ServiceError::ResponseTooLarge { .. } => Self::too_large(),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<ClientInitializeError> for Error {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => (*fallback).into(),
            ClientInitializeError::TransportError { error, .. } => error.into(),
            ClientInitializeError::JsonRpcError(error) => error.into(),
            ClientInitializeError::ConnectionClosed(_) => Self::Lost("it closed the connection".into()),
            ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. } => {
                let versions: Vec<_> = server_supported.iter().map(|version| version.as_str()).collect();
                Self::Failed(format!("it speaks only revisions of MCP that hame does not: {}", versions.join(", ")))
            }
            ClientInitializeError::ResponseTooLarge { .. } => Self::too_large(),
            other => Self::Failed(format!("it did not open as an MCP server does ({other})")),
        }
    }
}
