//! A session's files, from its snapshots: what it changed, and a copy of them.

use std::path::Path;

use hame_core::count;
use hame_core::state::State;

use super::Store;
use super::rewind::state_before_turn;
use crate::workspace::snapshots::Span;
use crate::workspace::snapshots::report::Diff;
use crate::{Error, ErrorKind, Result, SkippedFile};

impl Store {
    /// What one turn of a session changed, counting from 1, or with `None` what all of them did.
    pub async fn diff(&self, id: &str, turn: Option<u64>) -> Result<Diff> {
        let mut head = self.host().head(id).await?;
        let turns = head.state.machine.turns();
        if let Some(turn) = turn.filter(|turn| !(1..=turns).contains(turn)) {
            return Err(Error::config(format!(
                "session {id} has {}, so there is no turn {turn}",
                count(turns, "turn")
            )));
        }
        if let Some(sealed) = self.seal(&head).await? {
            head.state.machine.step(hame_store::now_millis(), sealed).map_err(|why| Error::refused(id, why))?;
        }

        let records = self.records(&head);
        let mut spans = Vec::new();
        let mut state = head.state.clone();
        while state.machine.turns() >= turn.unwrap_or(1) {
            let Some(earlier) = state_before_turn(&records, &state).await? else {
                if !self.is_durable() {
                    break;
                }
                let last = state.machine.turns();
                let why = "version 1 of the durable store did not record what a turn changed";
                let remedy = "ask for a later turn, or write out the session's files";
                let message = format!("session {id} has no diff up to turn {last}, since {why}; {remedy}");
                return Err(Error::new(ErrorKind::Refused, message));
            };
            if turn.is_none_or(|turn| turn == state.machine.turns()) {
                spans.extend(spans_of_turn(&earlier, &state).into_iter().rev());
            }
            state = earlier;
        }
        spans.reverse();
        if spans.is_empty() {
            return Ok(Diff::default());
        }
        let Some(reader) = self.host().snapshots(&head).await? else { return Ok(Diff::default()) };
        reader.diff(&spans, &head.header.secrets, head.header.workspace.as_ref().map(Path::new)).await
    }

    /// Writes a session's last workspace snapshot into `folder`, which must be new or empty. Returns what the
    /// snapshot left out.
    pub async fn write_files(&self, id: &str, folder: impl AsRef<Path>) -> Result<Vec<SkippedFile>> {
        let head = self.host().head(id).await?;
        if let Some(snapshot) = head.state.files.as_deref().or(head.state.machine.snapshot())
            && let Some(reader) = self.host().snapshots(&head).await?
        {
            return reader.write_out(snapshot, folder.as_ref()).await;
        }
        let why = "one is taken when a tool that can change files runs in a sandbox";
        Err(Error::new(ErrorKind::Refused, format!("session {id} has no snapshot of its files; {why}")))
    }

    /// As [`write_files`](Self::write_files), with the files as they were just before a rewind, also once the session
    /// has gone on. `nth` counts back from 1 for the latest, and skips rewinds that had no files to take back.
    pub async fn write_files_before_rewind(
        &self,
        id: &str,
        nth: usize,
        folder: impl AsRef<Path>,
    ) -> Result<Vec<SkippedFile>> {
        let head = self.host().head(id).await?;
        let snapshots = &head.header.before_rewinds;
        if let Some(snapshot) = nth.checked_sub(1).and_then(|index| snapshots.get(index))
            && let Some(reader) = self.host().snapshots(&head).await?
        {
            return reader.write_out(snapshot, folder.as_ref()).await;
        }
        let kept = count(snapshots.len() as u64, "rewind");
        Err(Error::config(format!("session {id} has the files from before {kept}, so there is no number {nth}")))
    }
}

/// Nobody else works in a durable session's copy of the files, so there the whole turn is one span.
fn spans_of_turn(before: &State, after: &State) -> Vec<Span> {
    match before.files.clone().zip(after.files.clone()) {
        Some(span) => vec![span],
        None => after.machine.spans().to_vec(),
    }
}
