//! Takes back what changed between snapshots, and nothing else.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::disk::{self, Place, Root};
use crate::error::Doing;
use crate::store::Download;
use crate::tree::{self, Listing, Node, Reason};
use crate::{Error, Id, Result, Skipped, Store};

/// What [`undo`] did and did not do. Paths are below the root, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// What was put back or removed.
    pub restored: Vec<PathBuf>,
    /// What keeps a change that someone else made after or between the spans.
    pub kept: Vec<PathBuf>,
    /// What the spans changed and no snapshot holds. It is left as it is.
    pub unrestored: Vec<Skipped>,
    /// Ignored folders that may have changed further down, where no snapshot looks.
    pub unwatched: Vec<PathBuf>,
    /// What the system would not let be put back, with its reason.
    pub failed: Vec<(PathBuf, String)>,
}

/// What the spans together did to one path.
struct Change {
    before: Option<Node>,
    after: Option<Node>,
    /// Someone else changed it between two spans, and `before` is their version.
    edited: bool,
}

enum Outcome {
    Untouched,
    Restored,
    Kept,
    Unrestored(Reason),
}

/// Takes back in `folder` what changed during `spans`: pairs of snapshots `(before, after)`, oldest first.
///
/// A path is put back only while it is as the last span left it. If someone else changed it between two spans,
/// it goes back to their version. Nothing that a snapshot skipped is deleted. After a crash or an error, the
/// same call finishes the work.
pub fn undo(store: &dyn Store, folder: &Path, spans: &[(Id, Id)]) -> Result<Report> {
    let (changes, last) = changes(store, spans)?;
    let mut root = Root::open(folder)?;
    let mut outcomes: BTreeMap<&Path, Result<Outcome>> = BTreeMap::new();

    // Deepest first, so that a folder is empty by the time its turn comes.
    let mut to_write = Vec::new();
    for (path, change) in changes.iter().rev() {
        let cleared = match root.place(path) {
            Ok(place) => clear(&place, change),
            Err(error) if disk::vanished(error) => Ok(without_parent(change)),
            Err(error) => Err(error).doing("reach", path),
        };
        match (cleared.transpose(), &change.before) {
            (Some(outcome), _) => _ = outcomes.insert(path, outcome),
            (None, node) => to_write.extend(node.as_ref().map(|node| (path, change, node))),
        }
    }

    to_write.reverse();
    let mut download = Download::new(store, to_write.iter().filter_map(|(_, _, node)| node.content()));
    for (path, change, node) in to_write {
        let outcome = match root.place(path) {
            Ok(place) => put_back(&place, change, node, &mut download),
            Err(error) if disk::vanished(error) => Ok(Outcome::Kept),
            Err(error) => Err(error).doing("reach", path),
        };
        match outcome {
            Err(error) if !refused(&error) => return Err(error),
            outcome => outcomes.insert(path, outcome),
        };
    }

    let mut report = Report::default();
    for (path, outcome) in outcomes {
        match outcome {
            Ok(Outcome::Unrestored(reason)) => report.unrestored.push(Skipped { path: path.into(), reason }),
            Ok(Outcome::Kept) => report.kept.push(path.into()),
            Ok(_) if changes[path].edited => report.kept.push(path.into()),
            Ok(Outcome::Restored) => report.restored.push(path.into()),
            Ok(Outcome::Untouched) => {}
            Err(error) if refused(&error) => report.failed.push((path.into(), error.to_string())),
            Err(error) => return Err(error),
        }
    }
    let ignored = |node: &Node| matches!(node, Node::Skipped(Reason::Ignored, trace) if trace.folder);
    let named = |path: &PathBuf| report.unrestored.binary_search_by(|each| each.path.cmp(path)).is_ok();
    report.unwatched =
        last.into_iter().filter(|(path, node)| ignored(node) && !named(path)).map(|(path, _)| path).collect();
    Ok(report)
}

/// Whether an error is about one path and would come again, so that the rest should go on without it.
fn refused(error: &Error) -> bool {
    let passing = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
    matches!(error, Error::Io { cause, .. }
        if !passing.contains(&cause.kind()) && !Errno::from_io_error(cause).is_some_and(disk::exhausted))
}

/// The net change of each path, and the last snapshot's listing.
///
/// Undoing one span after another would pass through states that a second try could not tell from a user's edit.
fn changes(store: &dyn Store, spans: &[(Id, Id)]) -> Result<(BTreeMap<PathBuf, Change>, Listing)> {
    let mut changes: BTreeMap<PathBuf, Change> = BTreeMap::new();
    let mut last: (Option<Id>, Listing) = (None, Listing::new());
    for (index, &(before, after)) in spans.iter().enumerate() {
        if before == after && index + 1 < spans.len() {
            continue;
        }
        let old = if last.0 == Some(before) { last.1 } else { tree::list(store, before)? };
        let new = tree::list(store, after)?;
        for path in old.keys().chain(new.keys().filter(|path| !old.contains_key(*path))) {
            let (from, to) = (old.get(path), new.get(path));
            if alike(from, to) || (from.is_none() && unseen(&old, path)) || (to.is_none() && unseen(&new, path)) {
                continue;
            }
            match changes.get_mut(path) {
                Some(change) if alike(change.after.as_ref(), from) => change.after = to.cloned(),
                earlier => {
                    let change = Change { before: from.cloned(), after: to.cloned(), edited: earlier.is_some() };
                    changes.insert(path.clone(), change);
                }
            }
        }
        last = (Some(after), new);
    }
    changes.retain(|_, change| change.edited || !alike(change.before.as_ref(), change.after.as_ref()));
    Ok((changes, last.1))
}

/// Whether two entries are the same, leaving aside what folders hold.
fn alike(a: Option<&Node>, b: Option<&Node>) -> bool {
    match (a, b) {
        (Some(Node::Folder { mode: a, .. }), Some(Node::Folder { mode: b, .. })) => a == b,
        _ => a == b,
    }
}

/// Whether `path` lies in something that was skipped, so that its absence from `listing` means nothing.
fn unseen(listing: &Listing, path: &Path) -> bool {
    path.ancestors().skip(1).any(|above| matches!(listing.get(above), Some(Node::Skipped(..))))
}

fn is_folder(node: Option<&Node>) -> bool {
    matches!(node, Some(Node::Folder { .. }))
}

/// The outcome for a path whose folder is gone, or `None` if that folder may yet be put back.
fn without_parent(change: &Change) -> Option<Outcome> {
    match change.before {
        None => Some(Outcome::Untouched),
        Some(Node::Skipped(reason, _)) => Some(Outcome::Unrestored(reason)),
        Some(_) => None,
    }
}

/// Removes what the spans made. Gives `None` if there is something to write in its place.
fn clear(place: &Place<'_>, change: &Change) -> Result<Option<Outcome>> {
    let (before, after) = (change.before.as_ref(), change.after.as_ref());
    match (before, after) {
        (_, Some(Node::Skipped(Reason::Later, _))) => {
            return Ok(Some(if place.holds(before)? { Outcome::Untouched } else { Outcome::Kept }));
        }
        (Some(Node::Skipped(reason, _)), _) | (None, Some(Node::Skipped(reason, _))) => {
            let opened_up = matches!(before, Some(Node::Skipped(_, trace)) if trace.folder) && is_folder(after);
            let same = place.holds(before)? && !opened_up;
            return Ok(Some(if same { Outcome::Untouched } else { Outcome::Unrestored(*reason) }));
        }
        (Some(node), Some(Node::Skipped(reason, trace))) if trace.folder || is_folder(Some(node)) => {
            return Ok(Some(Outcome::Unrestored(*reason)));
        }
        (Some(_), None) => return Ok(None),
        (Some(_), _) if is_folder(before) == is_folder(after) => return Ok(None),
        _ => {}
    }
    let cleared = before.is_none().then_some(Outcome::Restored);
    let Some(status) = place.status()? else { return Ok(cleared.and(Some(Outcome::Untouched))) };
    if !place.holds(after)? {
        return Ok(cleared.and(Some(Outcome::Kept)));
    }
    match place.remove(status.kind.is_dir()) {
        // It holds something that stays, which is named in its own right or is the user's.
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(Some(cleared.map_or(Outcome::Kept, |_| Outcome::Untouched))),
        removed => removed.map(|()| cleared).doing("remove", place.path),
    }
}

fn put_back(place: &Place<'_>, change: &Change, node: &Node, download: &mut Download<'_>) -> Result<Outcome> {
    if place.holds(Some(node))? {
        return Ok(Outcome::Untouched);
    }
    let after = change.after.as_ref();
    let free = if is_folder(Some(node)) == is_folder(after) {
        place.holds(after)?
    } else {
        // What was here is removed by now. A folder without its mode is one that a crash left half made.
        place.status()?.is_none_or(|status| status.kind.is_dir() && is_folder(Some(node)))
    };
    if free { place.write(node, download).map(|()| Outcome::Restored) } else { Ok(Outcome::Kept) }
}
