//! Going back: taking back a session's last turn, and writing out its files.

use std::path::{Path, PathBuf};

use hame_core::machine::Input;

use super::{Row, State, Store};
use crate::records::{JournalEntry, now_millis};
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
        let mut claim = self.claim(id, false).await?;
        let (records, row) = (self.records(&claim.row), &mut claim.row);
        let no_turn = || Error::new(ErrorKind::Refused, format!("session {id} has no turn to take back"));
        let mut earlier: State = records.get(row.state.before_turn.ok_or_else(no_turn)?).await?;

        // Files first: if this process dies among them, the turn is still there to be taken back again.
        let (machine, mut rewind) = (&row.state.machine, Rewind::default());
        let (mut spans, mut unrecorded) = (machine.spans().to_vec(), machine.has_gap());
        if let Some((vault, folder)) = self.vault.as_ref().zip(row.header.workspace.as_ref()) {
            if let Some(before) = machine.open_span() {
                let end = vault.take_for(row, Some(row.state.alive_until)).await?;
                unrecorded |= end.is_none();
                spans.extend(end.map(|end| (before.to_owned(), end)));
            }
            if !spans.is_empty() {
                rewind = vault.undo(folder.into(), &spans).await?;
            }
        }

        // Untrusted text may have left its mark on files that stay, so the session is still treated as having read it.
        let (now, input) = (now_millis(), Input::Rewound { tainted_by: machine.tainted_by().map(str::to_owned) });
        earlier.journal = Some(records.put(&JournalEntry { previous: earlier.journal, now, input: &input }));
        earlier.machine.step(now, input).map_err(|refusal| Error::refused(id, refusal))?;
        let turns = earlier.machine.turns();
        if turns == 0 {
            row.header.title.clear();
        }
        row.state = earlier;
        claim.commit(&records, true, false).await?;
        claim.release().await;
        Ok(Rewind { turns, unrecorded, ..rewind })
    }

    /// Writes a session's last workspace snapshot into `folder`, which must be new or empty. Returns what the
    /// snapshot left out.
    pub async fn write_files(&self, id: &str, folder: impl AsRef<Path>) -> Result<Vec<SkippedFile>> {
        let row = self.row(id).await?;
        let Some((vault, snapshot)) = self.vault.as_ref().zip(row.state.machine.snapshot()) else {
            let why = "one is taken when a tool that can change files runs in a sandbox, if the store is on disk";
            return Err(Error::new(ErrorKind::Refused, format!("session {id} has no snapshot of its files; {why}")));
        };
        vault.write_out(snapshot, folder.as_ref().into()).await
    }

    /// The input that ends the span which a dead run left open, so that what changed since is not the turn's.
    pub(crate) async fn seal(&self, row: &Row) -> Result<Option<Input>> {
        let Some(vault) = self.vault.as_ref().filter(|_| row.state.machine.open_span().is_some()) else {
            return Ok(None);
        };
        let end = vault.take_for(row, Some(row.state.alive_until)).await?;
        Ok(Some(Input::Sealed { end, latest: vault.take_for(row, None).await? }))
    }
}
