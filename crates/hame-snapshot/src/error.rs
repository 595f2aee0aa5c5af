//! What can go wrong with a snapshot.

use std::io;
use std::path::{Path, PathBuf};

/// The result of anything in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a snapshot could not be taken, read or restored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder could not be used.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// The store failed, for the reason given.
    #[error("{0}")]
    Store(String),
    /// The disk that holds the store is full.
    #[error("the disk that holds {0:?} is full; free some space")]
    Full(PathBuf),
    /// Stored data is missing or is not what was written.
    #[error("the snapshot store is damaged: {0}; restore it from a backup, or move it away to start an empty one")]
    Damaged(String),
    /// Stored data has a format that this version does not know.
    #[error("{0} was written by a newer version of hame, and is left untouched; upgrade hame")]
    Newer(String),
    /// The top folder itself has more entries than a snapshot can list.
    #[error("the workspace's top folder holds more than {0}, the limit of a snapshot")]
    TooBig(String),
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(String),
}

/// Adds the action and the path to a system error.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
