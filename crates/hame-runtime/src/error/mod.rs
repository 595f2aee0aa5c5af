//! The one error that the API returns.

mod failure;

use hame_core::machine::Refusal;
use hame_core::message::Usage;

pub use failure::{Failure, FailureKind};

/// The result of hame's own operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation of hame's failed. Show its message to a person, and match on its [`kind`](Self::kind) in code.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, ErrorKind, ScriptedModel};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// let agent = Agent::with_model(ScriptedModel::default());
/// let error = agent.session().existing("no-such-session").open().await.err().unwrap();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    turn: Option<Box<FailedTurn>>,
}

/// What an error knows of the turn that it ended.
#[derive(Clone, Debug)]
struct FailedTurn {
    failure: Failure,
    usage: Usage,
    cost_usd: Option<f64>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The agent's definition, or an argument, is wrong. Nothing was started.
    Config,
    /// The turn failed. It can be resumed.
    Failed,
    /// There is no such session.
    NotFound,
    /// Someone else is working on the session.
    Busy,
    /// The session is in no state for this: a new prompt while a call waits, or an approval when none does.
    Refused,
    /// The store could not be read or written.
    Store,
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), turn: None }
    }

    /// Which kind of error it is, for a program to act on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Why the turn failed, if this is of the kind [`ErrorKind::Failed`].
    pub fn failure(&self) -> Option<Failure> {
        let untyped = (self.kind == ErrorKind::Failed).then(|| FailureKind::Harness.into());
        self.turn.as_ref().map(|turn| turn.failure).or(untyped)
    }

    /// The tokens that the failed turn had used.
    pub fn usage(&self) -> Usage {
        self.turn.as_ref().map(|turn| turn.usage).unwrap_or_default()
    }

    /// What the failed turn had cost, if its models have a price.
    pub fn cost_usd(&self) -> Option<f64> {
        self.turn.as_ref()?.cost_usd
    }

    pub(crate) fn of_turn(message: String, failure: Failure, usage: Usage, cost_usd: Option<f64>) -> Self {
        Self { turn: Some(Box::new(FailedTurn { failure, usage, cost_usd })), ..Self::failed(message) }
    }

    /// A hook refused, for this reason.
    pub(crate) fn guard(reason: String) -> Self {
        Self::of_turn(reason, FailureKind::Guard.into(), Usage::default(), None)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub(crate) fn store(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Store, message)
    }

    pub(crate) fn refused(session: &str, refusal: Refusal) -> Self {
        Self::new(ErrorKind::Refused, format!("session {session}: {refusal}"))
    }
}

impl From<hame_store::Error> for Error {
    fn from(error: hame_store::Error) -> Self {
        let kind = match error {
            hame_store::Error::NotFound(_) => ErrorKind::NotFound,
            hame_store::Error::Busy(_) | hame_store::Error::Conflict(_) => ErrorKind::Busy,
            hame_store::Error::Config(_) => ErrorKind::Config,
            hame_store::Error::Damaged(_) | hame_store::Error::Failed(_) => ErrorKind::Store,
        };
        Self::new(kind, error.to_string())
    }
}
