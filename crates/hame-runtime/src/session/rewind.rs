//! Going back: taking back a session's last turn, and taking that back in turn.
//!
//! Either is three commits. The first notes that it has begun, the second follows the files and changes the
//! conversation, and the third notes that the caller has the report. One that is killed anywhere is finished by the
//! same call, which therefore never goes back twice.

use std::path::PathBuf;

use hame_core::Ref;
use hame_core::state::{Direction, GoingBack, Rewound, State};
use hame_store::now_millis;
use serde::{Deserialize, Serialize, Serializer};

use super::Store;
use super::claim::{Claim, CommitOptions};
use super::host::Change;
use crate::SkippedFile;
use crate::records::Records;
use crate::workspace::snapshots::Span;
use crate::{Error, ErrorKind, Result};

/// Of how many rewinds the files can still be written out.
const REWINDS_REMEMBERED: usize = 100;

/// What taking back a turn did, or taking back a rewind. Paths start at the workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rewind {
    /// How many turns the session has now.
    pub turns: u64,
    /// The files, links and folders that were put back or removed, and git's references.
    #[serde(serialize_with = "lossy_paths")]
    pub restored: Vec<PathBuf>,
    /// Those of `restored` that were removed from a local session's workspace, in order.
    #[serde(serialize_with = "lossy_paths")]
    pub removed: Vec<PathBuf>,
    /// Those that stay, because they were changed outside the turn's calls and hooks, or were moved in from elsewhere.
    #[serde(serialize_with = "lossy_paths")]
    pub kept: Vec<PathBuf>,
    /// The new names of files that were in the way of an earlier version, and that may be the only copy.
    #[serde(serialize_with = "lossy_paths")]
    pub set_aside: Vec<PathBuf>,
    /// Those that the turn changed and that could not be put back.
    pub unrestored: Vec<SkippedFile>,
    /// Folders that snapshots leave out, such as `node_modules`. Whatever the turn changed inside is still there.
    #[serde(serialize_with = "lossy_paths")]
    pub unwatched: Vec<PathBuf>,
    /// Whether the turn could change files while no snapshot was kept. Such changes are still there.
    pub unrecorded: bool,
    /// Whether this is the report of an earlier call that was killed before it could give it. Nothing more was done.
    pub repeated: bool,
}

fn lossy_paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

impl Store {
    /// Takes back a session's last turn, finished or not, with what it did to the workspace's files and to git's
    /// references. Call it again for the turn before.
    ///
    /// What someone else has changed since stays as it is. Whatever it replaces or removes is kept for
    /// [`undo_rewind`](Self::undo_rewind) and [`write_files_before_rewind`](Self::write_files_before_rewind).
    pub async fn rewind(&self, id: &str) -> Result<Rewind> {
        self.rewind_with(id, |_| {}).await
    }

    /// As [`rewind`](Self::rewind), for a program that may be killed before it has shown the result, and be run again.
    /// Until `show` has returned, the next call gives the same result and takes back no second turn.
    pub async fn rewind_with(&self, id: &str, show: impl FnOnce(&Rewind)) -> Result<Rewind> {
        self.go(id, Direction::Rewind, show).await
    }

    /// Takes back the session's last rewind, conversation and files. It is refused once the session has gone on.
    pub async fn undo_rewind(&self, id: &str) -> Result<Rewind> {
        self.undo_rewind_with(id, |_| {}).await
    }

    /// As [`undo_rewind`](Self::undo_rewind), in the way of [`rewind_with`](Self::rewind_with).
    pub async fn undo_rewind_with(&self, id: &str, show: impl FnOnce(&Rewind)) -> Result<Rewind> {
        self.go(id, Direction::Undo, show).await
    }

    async fn go(&self, id: &str, direction: Direction, show: impl FnOnce(&Rewind)) -> Result<Rewind> {
        let mut claim = Claim::take(self.host(), id, Change::State).await?;
        let records = claim.records();
        let report = match claim.head().state.going_back.clone() {
            Some(GoingBack::Unreported { direction: earlier, report }) if earlier == direction => {
                Rewind { repeated: true, ..records.get(report).await? }
            }
            Some(GoingBack::Begun { direction: earlier, .. }) if earlier != direction => {
                let what = if earlier == Direction::Rewind { "a rewind" } else { "the undoing of a rewind" };
                return Err(refused(format!("{what} of session {id} was cut short; run that again first")));
            }
            _ => {
                let mut report = match direction {
                    Direction::Rewind => Box::pin(self.take_back_turn(&mut claim, &records)).await?,
                    Direction::Undo => Box::pin(self.take_back_rewind(&mut claim, &records)).await?,
                };
                report.turns = claim.head().state.machine.turns();
                claim.state().going_back = Some(GoingBack::Unreported { direction, report: records.put(&report) });
                claim.commit(&records, CommitOptions::default()).await?;
                report
            }
        };
        show(&report);
        claim.state().going_back = None;
        claim.commit(&records, CommitOptions::default()).await?;
        claim.release().await;
        Ok(report)
    }

    async fn take_back_turn(&self, claim: &mut Claim, records: &Records) -> Result<Rewind> {
        let id = claim.head().id.clone();
        let Some(earlier) = state_before_turn(records, &claim.head().state).await? else {
            return Err(refused(format!("session {id} has no turn to take back")));
        };
        if let Some(sealed) = self.seal(claim.head()).await? {
            claim.state().step(now_millis(), sealed, None).map_err(|why| Error::refused(&id, why))?;
        }
        let machine = &claim.head().state.machine;
        let (spans, began, has_gap) = (machine.spans().to_vec(), machine.stretch().turn_began, machine.has_gap());
        let (mut report, span) = if self.is_durable() {
            (self.swap_files(claim, &earlier).await?, None)
        } else {
            self.undo_files(claim, records, Direction::Rewind, &spans, Some(began)).await?
        };
        // A durable session's snapshots are not the machine's.
        report.unrecorded |= has_gap && !self.is_durable();

        let before = match &span {
            Some((before, _)) => Some(before.clone()),
            None if report.restored.is_empty() => None,
            None => claim.head().state.files.clone(),
        };
        if let Some(snapshot) = before {
            let snapshots = &mut claim.header().before_rewinds;
            snapshots.insert(0, snapshot);
            snapshots.truncate(REWINDS_REMEMBERED);
        }

        let later = store_state(claim, records);
        let title = claim.head().header.title.clone();
        claim.state().go_back(earlier, now_millis()).map_err(|why| Error::refused(&id, why))?;
        claim.state().rewound = Some(Rewound { later, span, title: records.put_text(&title) });
        if claim.head().state.machine.turns() == 0 {
            claim.header().title.clear();
        }
        Ok(report)
    }

    async fn take_back_rewind(&self, claim: &mut Claim, records: &Records) -> Result<Rewind> {
        let Some(Rewound { later, span, title }) = claim.head().state.rewound.clone() else {
            let id = &claim.head().id;
            let mut message = format!("session {id} has no rewind to undo: it has had none, or has gone on since");
            if !claim.head().header.before_rewinds.is_empty() {
                let durable = if self.is_durable() { " --durable" } else { "" };
                let command = format!("hame files{durable} {id} FOLDER --before-rewind");
                message = format!("{message}; `{command}` writes out its files as they were before the last one");
            }
            return Err(refused(message));
        };
        let later: State = records.get(later).await?;
        let title = records.text(title).await?;
        let report = if self.is_durable() {
            self.swap_files(claim, &later).await?
        } else {
            self.undo_files(claim, records, Direction::Undo, span.as_slice(), None).await?.0
        };
        claim.state().replace_with(later);
        if claim.head().header.title.is_empty() {
            claim.header().title = title;
        }
        Ok(report)
    }

    /// Takes back `spans` in a local session's workspace. Also gives the span of this work, if there was any.
    async fn undo_files(
        &self,
        claim: &mut Claim,
        records: &Records,
        direction: Direction,
        spans: &[Span],
        since: Option<u64>,
    ) -> Result<(Rewind, Option<Span>)> {
        let Some(snapshots) = self.local_snapshots().filter(|_| !spans.is_empty()) else {
            return Ok((Rewind::default(), None));
        };
        let start = match &claim.head().state.going_back {
            Some(GoingBack::Begun { start, .. }) => start.clone(),
            _ => {
                let Some(start) = snapshots.take_for(claim.head(), None).await? else {
                    let folder = claim.head().header.workspace.as_deref().unwrap_or_default();
                    let cause = if std::path::Path::new(folder).is_dir() {
                        "has too many files for a snapshot"
                    } else {
                        "is gone (if it was moved, move it back first)"
                    };
                    return Err(Error::failed(format!("the workspace {folder} {cause}; nothing was changed")));
                };
                claim.state().going_back = Some(GoingBack::Begun { direction, start: start.clone() });
                claim.commit(records, CommitOptions::default()).await?;
                start
            }
        };
        let (report, span) = snapshots.undo(claim.head(), spans, since, &start).await?;
        Ok((report, Some(span)))
    }

    /// A durable session's state names its snapshot, from which the next worker makes its copy. So there is only
    /// something to report.
    async fn swap_files(&self, claim: &Claim, other: &State) -> Result<Rewind> {
        let span = claim.head().state.files.clone().zip(other.files.clone());
        let Some((reader, span)) = self.host().snapshots(claim.head()).await?.zip(span) else {
            return Ok(Rewind::default());
        };
        Ok(Rewind { restored: reader.changed(&[span]).await?, ..Rewind::default() })
    }
}

/// The state from just before the last turn of `state`, if it has had one.
pub async fn state_before_turn(records: &Records, state: &State) -> Result<Option<State>> {
    match (&state.journal.unwritten_before_turn, state.journal.before_turn) {
        (Some(earlier), _) => Ok(Some((**earlier).clone())),
        (None, Some(record)) => records.get(record).await.map(Some),
        (None, None) => Ok(None),
    }
}

/// Makes a record of the session's state as it stands.
fn store_state(claim: &mut Claim, records: &Records) -> Ref {
    let state = claim.state();
    state.going_back = None;
    state.journal.mark_written(records.put_journal(&state.journal));
    records.put(state)
}

fn refused(message: String) -> Error {
    Error::new(ErrorKind::Refused, message)
}
