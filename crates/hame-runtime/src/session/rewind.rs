//! Going back: taking back a session's last turn, and writing out its files.

use std::path::{Path, PathBuf};

use hame_store::now_millis;

use super::Store;
use super::claim::{Claim, CommitOptions};
use super::host::Change;
use crate::{Error, ErrorKind, Result};

/// What taking back a turn did. Paths start at the workspace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rewind {
    /// How many turns the session has left.
    pub turns: u64,
    /// The files, links and folders that were put back or removed.
    pub restored: Vec<PathBuf>,
    /// Those that were left alone because someone else has changed them since.
    pub kept: Vec<PathBuf>,
    /// Those that the turn changed and that could not be put back.
    pub unrestored: Vec<SkippedFile>,
    /// Ignored folders. Whatever the turn changed inside them is still there.
    pub unwatched: Vec<PathBuf>,
    /// Whether the turn could change files while no snapshot was kept, because the store is in memory or the
    /// workspace is too large. Such changes are still there.
    pub unrecorded: bool,
}

/// A file or folder that was not written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedFile {
    /// Its path, from the workspace.
    pub path: PathBuf,
    /// Why, such as `ignored`, `hidden` or `too large`.
    pub reason: String,
}

impl Store {
    /// Takes back a session's last turn, finished or not, with what it did to the workspace's files.
    ///
    /// Files that someone else has changed since stay as they are. Call it again for the turn before.
    pub async fn rewind(&self, id: &str) -> Result<Rewind> {
        let mut claim = Claim::take(self.host(), id, Change::State).await?;
        let records = claim.records();
        let journal = &claim.head().state.journal;
        let earlier = match (&journal.unwritten_before_turn, journal.before_turn) {
            (Some(state), _) => (**state).clone(),
            (None, Some(record)) => records.get(record).await?,
            (None, None) => {
                return Err(Error::new(ErrorKind::Refused, format!("session {id} has no turn to take back")));
            }
        };
        // Files first: if this process dies among them, the turn is still there to be taken back again.
        let rewind = self.host().restore_files(claim.head(), &earlier).await?;

        claim.state().go_back(earlier, now_millis()).map_err(|why| Error::refused(id, why))?;
        let turns = claim.head().state.machine.turns();
        let header = claim.header();
        if turns == 0 {
            header.title.clear();
        }
        claim.commit(&records, CommitOptions::default()).await?;
        claim.release().await;
        Ok(Rewind { turns, ..rewind })
    }

    /// Writes a session's last workspace snapshot into `folder`, which must be new or empty. Returns what the
    /// snapshot left out.
    pub async fn write_files(&self, id: &str, folder: impl AsRef<Path>) -> Result<Vec<SkippedFile>> {
        self.host().write_files(&self.host().head(id).await?, folder.as_ref()).await
    }
}
