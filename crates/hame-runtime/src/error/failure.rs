//! Why a turn failed, in a form that a program can act on. These types are stored, so variants are only added.

use serde::{Deserialize, Serialize};

/// Why a turn failed. The words for a person are in [`RunResult::reason`](crate::RunResult::reason).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// What kind of thing went wrong.
    pub kind: FailureKind,
    /// The HTTP status with which the model's provider refused the request, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// A hook refused the prompt or the request, or crashed, which counts as refusing.
    Guard,
    /// The provider did not accept the key, or no key could be had.
    BadKey,
    /// The provider's rate limit outlasted `retry_seconds`.
    RateLimit,
    /// The provider could not be reached, was overloaded, or kept failing.
    Unavailable,
    /// The provider will never take this request, such as one for a model that it does not have.
    BadRequest,
    /// The model, or the provider's filter, declined to answer.
    Refusal,
    /// The model's replies stayed empty, cut short, or calls written as text.
    Incomplete,
    /// The model's answers did not fit the output schema.
    InvalidAnswer,
    /// Something on hame's side failed, such as the sandbox, a server or a function for instructions.
    Harness,
}

impl Failure {
    /// Whether the provider is at fault, rather than anything that the model or the harness did.
    pub(crate) fn is_outage(self) -> bool {
        use FailureKind::{BadKey, BadRequest, RateLimit, Unavailable};
        matches!(self.kind, BadKey | RateLimit | Unavailable | BadRequest)
    }
}

impl From<FailureKind> for Failure {
    fn from(kind: FailureKind) -> Self {
        Self { kind, status: None }
    }
}
