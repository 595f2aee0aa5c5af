//! Why a store could not do something.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("there is no session {0:?}")]
    NotFound(String),
    #[error("session {0} is in use by another run; wait for it to end, or cancel it")]
    Busy(String),
    #[error("session {0} was changed or taken over by another process meanwhile")]
    Conflict(String),
    /// Its place or settings cannot be used.
    #[error("{0}")]
    Config(String),
    /// What it holds is not what was written. The message has the remedy.
    #[error("{0}")]
    Damaged(String),
    /// It could not be opened, read or written. The message has the remedy.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn damaged_session(id: &str, place: impl std::fmt::Display, why: serde_json::Error) -> Self {
        Self::Damaged(format!("session {id} is damaged in {place} ({why}); restore it from a backup, or delete it"))
    }
}
